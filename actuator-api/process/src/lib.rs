//! What every Millwright program does as it starts and stops.
//!
//! This crate is internal to Millwright, and may change in any release.

use std::io::IsTerminal;

use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// The flags that shape the log.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct LogFlags {
    /// How much to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = ["error", "warn", "info", "debug"], hide_possible_values = true)]
    log_level: String,
    /// How to write the log on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    log_format: String,
}

/// Libraries that log whole requests or replies, Secrets included, when asked for detail.
const TALKATIVE: &[&str] =
    &["aws", "google_cloud", "h2", "hyper", "kube", "reqwest", "rustls", "tonic", "tower"];

/// Starts the log, and chooses the one cryptography library that TLS will use.
pub fn start(flags: &LogFlags) {
    // An error only says that one was installed before.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let quiet: String = TALKATIVE.iter().map(|library| format!(",{library}=off")).collect();
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(format!("{}{quiet}", flags.log_level)))
        .with_writer(std::io::stderr)
        .with_target(false);
    match flags.log_format.as_str() {
        "json" => log.json().flatten_event(true).init(),
        _ => log.with_ansi(std::io::stderr().is_terminal()).init(),
    }
}

/// Catches SIGTERM and SIGINT from now on; the future completes at the first.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()> + Send> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
