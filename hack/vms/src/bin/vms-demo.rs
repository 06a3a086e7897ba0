//! What `hack/demo --real` runs: one JoinConfig and one MachineSet give a virtual machine that runs a pod.

#[path = "../../../lab/src/bin/lab-demo/terminal.rs"]
mod terminal;

use std::fs;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nodes::{BUSYBOX_IMAGE, NAMESPACE};
use serde_json::json;
use tokio::time::sleep;
use vms::{Certificate, Format, MACHINE_SET, Site};

use crate::terminal::{quoted, say};

const JOIN_CONFIG: &str = "examples/join/join-config.yaml";
const GREETING: &str = "Hello from a pod on";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    terminal::run(demo).await
}

async fn demo(once: bool) -> Result<()> {
    if let Some(why) = vms::obstacle()? {
        bail!(why);
    }
    say("Starting libvirtd and a kubeadm control plane, in a network namespace of their own");
    let mut site = Site::start(Format::CloudInit).await?;
    match &site.no_kvm {
        None => say("The guest has KVM"),
        Some(why) => say(&format!("No KVM: {why}\nThe guest is emulated, and takes a few minutes")),
    }
    if let Err(error) = make_a_node(&mut site).await {
        return Err(site.explain(error).await);
    }
    if once {
        return Ok(());
    }

    say(&things_to_try(&site)?);
    loop {
        sleep(Duration::from_millis(500)).await;
        site.ensure_running()?;
    }
}

async fn make_a_node(site: &mut Site) -> Result<()> {
    say("Starting actuator-libvirt and machine-controller");
    site.start_millwright().await?;
    say(&format!("Applying {JOIN_CONFIG}, and a MachineSet of one"));
    site.plane.apply(&fs::read_to_string(lab::repo_root().join(JOIN_CONFIG))?).await?;
    site.plane.apply(&site.machine_set()?.to_string()).await?;

    let start = Instant::now();
    let report = |line: &str| say(&format!("{:4} s  {line}", start.elapsed().as_secs()));
    let node = site.ready_node(report).await?;
    let node = node["metadata"]["name"].as_str().context("the Node has no name")?;
    report("Its Node is Ready");
    for Certificate { request, signer, approval } in site.certificates(node).await? {
        report(&format!("{request} got a certificate of {signer}\n        {approval}"));
    }
    report("Running a pod");
    let log = run_a_pod(site, node).await?;
    report("The pod has run");

    say(&format!("\n$ kubectl logs hello\n{log}\n$ kubectl get nodes -o wide"));
    say(site.kubectl("get nodes -o wide").await?.trim_end());
    Ok(())
}

/// Gives its log, which the API server reads only from a kubelet with a serving certificate.
async fn run_a_pod(site: &mut Site, node: &str) -> Result<String> {
    let script = format!("echo {GREETING} $NODE, under $(/busybox uname -sr)");
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "hello", "namespace": "default"},
        "spec": {"restartPolicy": "OnFailure", "containers": [{
            "name": "hello",
            "image": BUSYBOX_IMAGE,
            "command": ["/busybox", "sh", "-c", script],
            "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        }]},
    });
    site.plane.apply(&pod.to_string()).await?;
    site.until("the pod's log", async |site| {
        let log = site.plane.kubectl(&["logs", "hello"]).await?;
        ensure!(log.contains(&format!("{GREETING} {node},")), "it has {log:?}");
        Ok(log)
    })
    .await
}

fn things_to_try(site: &Site) -> Result<String> {
    let plugin = lab::binary("kubectl-machine")?;
    Ok(format!(
        r#"
The cluster is yours. In another terminal, as root:

  export PATH={wrappers}:{plugin}:"$PATH"    # a kubectl and a virsh that reach it

  # Look around.
  kubectl machine status
  kubectl get csr
  virsh list

  # Run something. No registry can be reached, so this is the only image.
  kubectl run shell -it --rm --image={BUSYBOX_IMAGE} --command -- /busybox sh

  # Replace the Machine: its Node is drained, its guest is deleted, and a new one joins.
  kubectl -n {NAMESPACE} delete machines --all --wait=false
  kubectl machine status --watch

  # Add another.
  kubectl -n {NAMESPACE} scale machineset {MACHINE_SET} --replicas=2

  # Follow the controller, and the first guest's console.
  tail -f {log} {console}

Ctrl-C stops everything and removes the cluster and its guests."#,
        wrappers = quoted(&site.wrappers()),
        plugin = quoted(plugin.parent().unwrap_or(&plugin)),
        log = quoted(&site.plane.dir().join("machine-controller.log")),
        console = quoted(&site.console_log()),
    ))
}
