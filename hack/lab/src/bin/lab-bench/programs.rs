//! Starts Millwright's own programs.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::{Cluster, Process, eventually};

pub const PROVIDER: &str = "provider";
/// Each controller's program, and also its user in the audit log.
pub const CONTROLLER: &str = "machine-controller";
pub const CONFIG_CONTROLLER: &str = "machine-config-controller";

fn socket(cluster: &Cluster) -> String {
    format!("unix://{}/kubemark.sock", cluster.dir().display())
}

pub fn kubemark(cluster: &Cluster, flags: &[&str]) -> Result<Process> {
    let kubeconfig = cluster.kubeconfig_for(PROVIDER)?.display().to_string();
    let socket = socket(cluster);
    let args = ["serve", "--listen", &socket, "--kubeconfig", &kubeconfig, "--no-heartbeats"];
    cluster.spawn("actuator-kubemark", args.iter().chain(flags))
}

/// Returns once the controller serves and `provider` has answered it.
pub async fn controller(
    cluster: &Cluster,
    provider: &Process,
    kubeconfig: &Path,
    flags: &[&str],
) -> Result<Process> {
    // An earlier controller's log would already have the words that are awaited.
    fs::write(cluster.dir().join(format!("{CONTROLLER}.log")), "")?;
    let args = ["--kubeconfig", &kubeconfig.display().to_string(), "--provider", &socket(cluster)];
    let controller = cluster.spawn(CONTROLLER, args.iter().chain(flags))?;
    eventually("the controller to serve", Duration::from_secs(120), async || {
        let log = controller.log();
        let is_up = log.contains("serving") && log.contains("is answering");
        ensure!(is_up, "{}\n{}", controller.tail(), provider.tail());
        Ok(())
    })
    .await?;
    Ok(controller)
}

pub fn config_controller(cluster: &Cluster, kubeconfig: &Path) -> Result<Process> {
    cluster.spawn(CONFIG_CONTROLLER, [Path::new("--kubeconfig"), kubeconfig])
}
