//! With no operator: the last release's controller is killed in mid scale-up and mid rollout, and
//! today's takes over. Each program runs under its shipped role.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use lab::{Cluster, Process, Signal};

use super::fleet::{Fleet, Snapshot};
use crate::permissions;
use crate::site::{CONTROLLER, NAMESPACE, PROVIDER};

const WORKERS: usize = 8;

#[tokio::test]
#[ignore = "slow: builds the last release"]
async fn a_fleet_is_taken_over_in_mid_scale_up_and_mid_rollout() -> Result<()> {
    let today = lab::binary(PROVIDER)?;
    take_over(&[], &today).await
}

/// On this cloud, a create that is sent again too soon makes a second instance.
#[tokio::test]
#[ignore = "slow: builds the last release"]
async fn a_fleet_is_taken_over_on_the_last_releases_provider_with_no_idempotency_tokens()
-> Result<()> {
    let released = super::last_release().await?.join("bin").join(PROVIDER);
    take_over(&["--no-tokens", "--visibility-delay=20s"], &released).await
}

/// `cloud` is kubemark's flags, and `next_provider` the program that serves after the upgrade.
async fn take_over(cloud: &[&str], next_provider: &Path) -> Result<()> {
    let release = super::last_release().await?;
    // The deletion that is left in flight ends only once the controller manager marks its Node silent.
    let cluster = Cluster::builder().controller_manager().audit_log().start().await?;
    install(&cluster, &release).await?;
    let programs = Programs { cluster: &cluster, cloud };
    let old_provider = release.join("bin").join(PROVIDER);
    let provider = programs.provider(&old_provider, &[])?;
    let mut controller = programs.controller(&release.join("bin").join(CONTROLLER))?;
    let fleet = Fleet::half_rolled(&cluster, &release).await.with_context(|| controller.tail())?;

    drop(provider);
    let mut provider = programs.provider(&old_provider, &["--lose-replies=1"])?;
    leave_calls_in_flight(&fleet, &mut provider).await.with_context(|| controller.tail())?;
    controller.kill();
    provider.kill();
    let left = fleet.snapshot().await?;

    install(&cluster, &lab::repo_root()).await?;
    let _provider = programs.provider(next_provider, &[])?;
    let controller = programs.controller(&lab::binary(CONTROLLER)?)?;
    fleet.finish(&left, WORKERS).await.with_context(|| controller.tail())?;
    permissions::none_was_forbidden(&cluster.audit()?)
}

/// Leaves creates and a delete that took effect with no reply, and creates that have yet to take effect.
async fn leave_calls_in_flight(fleet: &Fleet<'_>, provider: &mut Process) -> Result<()> {
    let held = fleet.snapshot().await?;
    let doomed = held.being_deleted().next().context("no Machine is being deleted")?;
    fleet.release(doomed).await?;
    fleet.raise_surge().await?;
    fleet.scale_workers(5).await?;
    let made = |now: &Snapshot, group| {
        now.being_created(group).filter(|machine| now.has_instance(machine)).count()
    };
    let lost = fleet.until("five lost replies", |now| {
        made(now, "workers") == 3 && made(now, "web") == 1 && !now.has_instance(doomed)
    });
    ensure!(lost.await?.being_deleted().count() == 2, "the deletion has ended");

    provider.signal(Signal::SIGSTOP)?;
    fleet.scale_workers(WORKERS).await?;
    fleet.until("a create that hangs", |now| now.being_created("workers").count() > 3).await?;
    Ok(())
}

/// The CRDs, policies and roles. With no kubelet here, the operator's Deployment runs nothing.
async fn install(cluster: &Cluster, checkout: &Path) -> Result<()> {
    cluster.kubectl(&["apply", "-k", &checkout.join("deploy").to_string_lossy()]).await?;
    cluster
        .kubectl(&["wait", "--for=condition=Established", "--timeout=3m", "crds", "--all"])
        .await?;
    Ok(())
}

struct Programs<'a> {
    cluster: &'a Cluster,
    cloud: &'a [&'a str],
}

impl Programs<'_> {
    fn provider(&self, program: &Path, more: &[&str]) -> Result<Process> {
        let args = ["serve", "--boot-time=1s", "--listen", &self.url()];
        self.start(program, PROVIDER, &[&args, self.cloud, more].concat())
    }

    fn controller(&self, program: &Path) -> Result<Process> {
        let args = ["--namespace", NAMESPACE, "--provider", &self.url()];
        self.start(program, "millwright-controller", &args)
    }

    fn url(&self) -> String {
        format!("unix://{}/kubemark.sock", self.cluster.dir().display())
    }

    fn start(&self, program: &Path, account: &str, args: &[&str]) -> Result<Process> {
        let user = format!("system:serviceaccount:{NAMESPACE}:{account}");
        let kubeconfig = self.cluster.kubeconfig_of_account(&user)?;
        let kubeconfig = format!("--kubeconfig={}", kubeconfig.display());
        let log = self.cluster.dir().join(format!("{account}.log"));
        Process::spawn(program, [args, &[&kubeconfig]].concat(), log)
    }
}
