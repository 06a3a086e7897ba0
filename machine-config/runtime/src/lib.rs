//! The three programs that configure nodes. They watch, ask `machine-config-plan`, and do as it says.
//!
//! ```text
//! MachineConfigs ─> controller ─> rendered config ─┬─> server ─> Ignition, at a node's first boot
//!                        └─ Nodes' annotations ────┴─> daemon ─> a running node
//! ```

pub mod controller;
pub mod daemon;
mod mirror;
pub mod server;

use std::{path::PathBuf, process::ExitCode};

use actuator_api_process::{self as process, LogFlags};
use anyhow::Context;

const DEFAULT_NAMESPACE: &str = "openshift-machine-api";

/// The flags of all three.
#[derive(Debug, clap::Args)]
#[command(about = None, long_about = None)]
struct Common {
    /// How to reach the cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's own account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Serve /healthz and /readyz here, such as :9440
    #[arg(long, value_name = "ADDR")]
    health_addr: Option<String>,
    #[command(flatten)]
    log: LogFlags,
}

impl Common {
    /// Gives a client, and what completes when the program is told to stop.
    async fn start(&self) -> anyhow::Result<(kube::Client, impl Future<Output = ()> + use<>)> {
        process::start(&self.log);
        let stop = process::stop_signal()?;
        let client = kit_connect::client(self.kubeconfig.as_deref()).await?;
        if let Some(address) = &self.health_addr {
            let served = machine_health::serve(address, machine_health::probes(|| Ok(()))).await;
            served.with_context(|| format!("--health-addr {address}"))?;
        }
        Ok((client, stop))
    }
}

/// Runs a program to its end.
#[tokio::main(flavor = "current_thread")]
pub async fn exit(program: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    match program.await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// The bytes under one key of a Secret.
fn entry(secret: &kit_plan::Raw, key: &str) -> Option<Vec<u8>> {
    let mut data: std::collections::BTreeMap<String, k8s_openapi::ByteString> =
        secret.part("data")?;
    Some(data.remove(key)?.0)
}
