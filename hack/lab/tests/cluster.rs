//! The lab's control plane does what tests rely on, and leaves nothing behind.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::{Cluster, Process, eventually};

const DEADLINE: Duration = Duration::from_secs(120);

const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";

const SILENT_NODE: &str = "
apiVersion: v1
kind: Node
metadata: {name: silent}
status: {conditions: [{type: Ready, status: 'True'}]}
";

/// The names of the processes that work in `dir` or have it as an argument.
fn processes_using(dir: &Path) -> Result<Vec<String>> {
    let dir = dir.to_string_lossy();
    let uses = |process: &PathBuf| {
        let cwd = fs::read_link(process.join("cwd")).unwrap_or_default();
        let arguments = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
        cwd.to_string_lossy().starts_with(&*dir) || arguments.contains(&*dir)
    };
    let processes = fs::read_dir("/proc")?.flatten().map(|entry| entry.path()).filter(uses);
    let names = processes.flat_map(|process| fs::read_to_string(process.join("comm")));
    let mut names: Vec<String> = names.map(|name| name.trim_end().to_owned()).collect();
    names.sort();
    Ok(names)
}

async fn prints(cluster: &Cluster, args: &[&str], expected: &str) -> Result<()> {
    eventually(&args.join(" "), DEADLINE, async || {
        let output = cluster.kubectl(args).await?;
        ensure!(output == expected, "got {output:?} instead of {expected:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_full_control_plane_works_and_leaves_nothing_behind() -> Result<()> {
    let builder = Cluster::builder().node_monitor_grace_period(Duration::from_secs(2));
    let mut cluster = builder.scheduler().start().await?;
    let dir = cluster.dir().to_owned();
    fs::write(dir.join("widgets.yaml"), WIDGETS)?;
    cluster.install_crds(dir.join("widgets.yaml")).await?;

    cluster.kubectl(&["create", "deployment", "web", "--image=none", "--replicas=2"]).await?;
    let reasons = ["get", "pods", "-o=jsonpath={.items[*].status.conditions[*].reason}"];
    prints(&cluster, &reasons, "Unschedulable Unschedulable").await?;

    cluster.apply("apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: owner}").await?;
    let uid = cluster.kubectl(&["get", "widget/owner", "-o=jsonpath={.metadata.uid}"]).await?;
    let owner = serde_json::json!({"metadata": {"ownerReferences": [
        {"apiVersion": "example.com/v1", "kind": "Widget", "name": "owner", "uid": uid},
    ]}});
    cluster.kubectl(&["patch", "deployment/web", "--patch", &owner.to_string()]).await?;
    cluster.kubectl(&["delete", "widget/owner"]).await?;
    prints(&cluster, &["get", "deployments,replicasets,pods", "-o=name"], "").await?;

    let created = Instant::now();
    cluster.apply(SILENT_NODE).await?;
    let ready =
        ["get", "node/silent", "-o=jsonpath={.status.conditions[?(@.type=='Ready')].status}"];
    prints(&cluster, &ready, "Unknown").await?;
    assert!(created.elapsed() < Duration::from_secs(50), "the default grace period is in force");

    cluster.ensure_running()?;
    let running = ["etcd", "kube-apiserver", "kube-controller", "kube-scheduler", "sh"];
    assert_eq!(processes_using(&dir)?, running);
    drop(cluster);
    assert_eq!(processes_using(&dir)?, [""; 0]);
    assert!(!dir.exists());
    Ok(())
}

#[tokio::test]
async fn a_bare_cluster_takes_pods_and_its_audit_log_tells_users_apart() -> Result<()> {
    let cluster = Cluster::builder().audit_log().start().await?;
    let provider = format!("--kubeconfig={}", cluster.kubeconfig_for("provider")?.display());
    cluster.kubectl(&[&provider, "run", "lonely", "--image=none"]).await?;
    let refusal = cluster.kubectl(&["run", "lonely", "--image=none"]).await.unwrap_err();
    assert!(format!("{refusal:#}").contains("AlreadyExists"), "{refusal:#}");

    cluster.kubectl(&["get", "--raw=/api/v1/secrets?watch=1&timeoutSeconds=1"]).await?;

    eventually("each request in the audit log", DEADLINE, async || {
        let requests = cluster.audit()?;
        let writes = requests.iter().filter(|request| request.is_write());
        let writes: Vec<_> = writes.map(|w| (&*w.user, &*w.resource, &*w.name, w.code)).collect();
        let expected = [("provider", "pods", "lonely", 201), ("admin", "pods", "lonely", 409)];
        ensure!(writes == expected, "{writes:?}");
        let watches = requests.iter().filter(|request| request.verb == "watch").count();
        ensure!(watches == 1, "{watches} watches");
        Ok(())
    })
    .await
}

/// Runs `test` as the harness does: on a thread and a runtime that end with it. Gives the server's URL.
fn on_a_reusable_cluster(
    test: impl AsyncFnOnce(&Cluster) -> Result<()> + Send + 'static,
) -> Result<String> {
    let run = || {
        tokio::runtime::Runtime::new()?.block_on(async {
            let cluster = Cluster::builder().audit_log().reusable().start().await?;
            test(&cluster).await?;
            anyhow::Ok(cluster.server_url().to_owned())
        })
    };
    std::thread::spawn(run).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[test]
fn a_reused_cluster_shows_nothing_of_the_test_before() -> Result<()> {
    let first = on_a_reusable_cluster(async |cluster| {
        cluster.create_namespace("old").await?;
        fs::create_dir_all(cluster.dir().join("old/files"))?;
        cluster
            .apply("{apiVersion: v1, kind: Node, metadata: {name: a, finalizers: [a.b/c]}}")
            .await
    })?;
    let second = on_a_reusable_cluster(async |cluster| {
        assert!(!cluster.dir().join("old").exists());
        assert!(!cluster.audit()?.iter().any(|request| request.is_write()));
        prints(cluster, &["get", "--raw=/readyz"], "ok").await?;
        assert_eq!(cluster.kubectl(&["get", "nodes", "-o=name"]).await?, "");
        cluster.create_namespace("old").await?;
        cluster.kubectl(&["label", "namespace/default", "spoilt=yes"]).await.map(drop)
    })?;
    let third = on_a_reusable_cluster(async |cluster| {
        assert_eq!(cluster.kubectl(&["get", "namespaces", "-l=spoilt", "-o=name"]).await?, "");
        Ok(())
    })?;
    assert_eq!(first, second);
    assert_ne!(second, third);
    Ok(())
}

#[tokio::test]
async fn nothing_outlives_a_test_runner_that_is_killed() -> Result<()> {
    // The test starts a copy of itself to play the runner.
    if let Some(report) = std::env::var_os("LAB_REPORT_TO") {
        let cluster = Cluster::builder().start().await?;
        std::os::unix::fs::symlink(cluster.dir(), report)?;
        return std::future::pending().await;
    }
    let scratch = tempfile::tempdir()?;
    let report = scratch.path().join("cluster");
    let mut copy = Command::new(std::env::current_exe()?);
    copy.arg("nothing_outlives_a_test_runner_that_is_killed").env("LAB_REPORT_TO", &report);
    let mut runner = Process::from_command(copy, scratch.path().join("runner.log"))?;
    let dir = eventually("its cluster", DEADLINE, async || Ok(fs::read_link(&report)?)).await;
    let dir = dir.with_context(|| runner.tail())?;
    assert_eq!(processes_using(&dir)?, ["etcd", "kube-apiserver", "sh"]);

    runner.signal(lab::Signal::SIGKILL)?;
    eventually("the clean-up", DEADLINE, async || {
        let left = processes_using(&dir)?;
        ensure!(left.is_empty() && !dir.exists(), "left: {left:?}");
        Ok(())
    })
    .await
}
