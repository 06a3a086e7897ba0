//! How a controller program starts and ends.

use std::{path::Path, process::ExitCode};

use actuator_api_process as process;
pub use actuator_api_process::LogFlags;

/// Starts the log. Gives a client, and a future that completes when the program is told to stop.
pub async fn start(
    log: &LogFlags,
    kubeconfig: Option<&Path>,
) -> anyhow::Result<(kube::Client, impl Future<Output = ()> + use<>)> {
    process::start(log);
    let stop = process::stop_signal()?;
    Ok((kit_connect::client(kubeconfig).await?, stop))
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
