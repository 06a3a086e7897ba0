//! How a controller program starts and ends.

use std::{path::PathBuf, process::ExitCode};

use actuator_api_process::{self as process, LogFlags};

/// The flags that every program has.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Common {
    /// How to reach the cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's own account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Serve /healthz and /readyz here, such as :9440
    #[arg(long, value_name = "ADDR")]
    pub(crate) health_addr: Option<String>,
    #[command(flatten)]
    log: LogFlags,
}

/// Starts the log. Gives a client, and a future that completes when the program is told to stop.
pub async fn start(
    flags: &Common,
) -> anyhow::Result<(kube::Client, impl Future<Output = ()> + use<>)> {
    process::start(&flags.log);
    let stop = process::stop_signal()?;
    Ok((kit_connect::client(flags.kubeconfig.as_deref()).await?, stop))
}

/// Runs a program to its end, and logs the error that ended it.
///
/// It uses one thread: a controller mostly waits, and a cache and its wake-ups then change together.
#[tokio::main(flavor = "current_thread")]
pub async fn run(program: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    match program.await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
