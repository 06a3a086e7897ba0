//! What `hack/demo` runs: the controller and kubemark on a throwaway control plane.

mod progress;
mod terminal;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use lab::{Cluster, Process, repo_root};
use tokio::time::sleep;

use crate::terminal::{quoted, say};

const NAMESPACE: &str = "openshift-machine-api";
const MACHINE_SET: &str = "workers";
const REPLICAS: usize = 10;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    terminal::run(demo).await
}

async fn demo(once: bool) -> Result<()> {
    say("Starting etcd and the Kubernetes control plane");
    let crds = repo_root().join("deploy/crds");
    let mut cluster =
        Cluster::builder().controller_manager().scheduler().crds(crds).start().await?;
    cluster.create_namespace(NAMESPACE).await?;

    say("Starting actuator-kubemark and machine-controller");
    let mut programs = start_millwright(&cluster)?;
    if let Err(error) = scale_up(&mut cluster, &mut programs).await {
        let machines = cluster.kubectl(&["-n", NAMESPACE, "get", "machinesets,machines"]).await;
        // The error already has the log of a program that ended.
        let running = programs.iter_mut().filter_map(|p| p.exited().is_none().then(|| p.tail()));
        let tails: Vec<String> = running.collect();
        return Err(anyhow!("{error:#}\n{}{}", machines.unwrap_or_default(), tails.join("\n")));
    }
    say("");
    say(cluster.kubectl(&["-n", NAMESPACE, "get", "machines", "-o=wide"]).await?.trim_end());
    if once {
        return Ok(());
    }

    say(&things_to_try(&cluster)?);
    loop {
        sleep(Duration::from_millis(500)).await;
        cluster.ensure_running()?;
        programs.iter_mut().try_for_each(Process::ensure_running)?;
    }
}

fn start_millwright(cluster: &Cluster) -> Result<[Process; 2]> {
    let socket = format!("unix://{}/kubemark.sock", cluster.dir().display());
    let kubeconfig = |user| anyhow::Ok(cluster.kubeconfig_for(user)?.display().to_string());
    let provider = ["serve", "--listen", &socket, "--kubeconfig", &kubeconfig("provider")?];
    let controller = ["--kubeconfig", &kubeconfig("machine-controller")?, "--provider", &socket];
    Ok([
        cluster.spawn("actuator-kubemark", provider)?,
        cluster.spawn("machine-controller", controller)?,
    ])
}

async fn scale_up(cluster: &mut Cluster, programs: &mut [Process]) -> Result<()> {
    let example = "examples/kubemark/machine-set.yaml";
    say(&format!("Applying {example} and scaling it to {REPLICAS}"));
    cluster.kubectl(&["apply", "-f", &repo_root().join(example).to_string_lossy()]).await?;
    let replicas = format!("--replicas={REPLICAS}");
    cluster.kubectl(&["-n", NAMESPACE, "scale", "machineset", MACHINE_SET, &replicas]).await?;
    progress::follow(cluster.client(), || {
        programs.iter_mut().try_for_each(Process::ensure_running)?;
        cluster.ensure_running()
    })
    .await
}

fn things_to_try(cluster: &Cluster) -> Result<String> {
    let example = |name| quoted(&repo_root().join("examples").join(name));
    let plugin = lab::binary("kubectl-machine")?;
    Ok(format!(
        r#"
The cluster is yours. In another terminal:

  export KUBECONFIG={kubeconfig}
  export PATH={tools}:{plugin}:"$PATH"    # for kubectl and its plugin
  kubectl config set-context --current --namespace={NAMESPACE}

  # Look around.
  kubectl machine status

  # A rollout: three Machines give way to larger ones, one at a time (docs/deployments.md).
  kubectl apply -f {deployment}
  kubectl machine rollout status web
  kubectl patch machinedeployment web --type=merge \
    -p '{{"spec":{{"template":{{"spec":{{"providerSpec":{{"value":{{"numCores":8}}}}}}}}}}}}'
  kubectl machine rollout status web

  # A repair: give a Node a fault, and within 10 s its Machine is replaced (docs/health-checks.md).
  kubectl apply -f {check}
  kubectl patch "$(kubectl get nodes -o name | grep -m1 {MACHINE_SET})" --subresource=status \
    -p '{{"status":{{"conditions":[{{"type":"KernelDeadlock","status":"True"}}]}}}}'
  kubectl machine status --watch

  # A drain: run pods under a disruption budget, and watch them move as Machines go.
  kubectl apply -n default -f {workload}
  kubectl scale machineset {MACHINE_SET} --replicas=3
  kubectl machine why {MACHINE_SET}
  kubectl get pods -n default -o wide --watch

  # Follow the controller.
  tail -f {log}

Ctrl-C stops everything and removes the cluster."#,
        kubeconfig = quoted(cluster.kubeconfig()),
        tools = quoted(cluster.tools()),
        plugin = quoted(plugin.parent().unwrap_or(&plugin)),
        deployment = example("kubemark/machine-deployment.yaml"),
        check = example("kubemark/health-check.yaml"),
        workload = example("workload.yaml"),
        log = quoted(&cluster.dir().join("machine-controller.log")),
    ))
}
