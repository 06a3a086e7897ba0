//! A demo's flags, signals and output. `vms-demo` has this module too.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

/// Makes Nodes on a throwaway control plane. Start it with hack/demo.
#[derive(Parser)]
struct Options {
    /// Exit at the end, with 0 if it succeeded
    #[arg(long)]
    once: bool,
}

/// Runs `demo`, which is told whether `--once` was given.
pub async fn run(demo: impl AsyncFnOnce(bool) -> Result<()>) -> ExitCode {
    run_until_signal(Options::parse().once, demo).await.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "hack/demo: {error:#}");
        ExitCode::FAILURE
    })
}

/// A signal drops the demo wherever it has got to, and with it all that it has started.
async fn run_until_signal(
    once: bool,
    demo: impl AsyncFnOnce(bool) -> Result<()>,
) -> Result<ExitCode> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let cut_short = tokio::select! {
        outcome = demo(once) => return outcome.map(|()| ExitCode::SUCCESS),
        _ = hangup.recv() => 129,
        _ = interrupt.recv() => 130,
        _ = terminate.recv() => 143,
    };
    say("\nStopped; nothing is left running.");
    Ok(if once { ExitCode::from(cut_short) } else { ExitCode::SUCCESS })
}

/// A path as it must be typed into a shell.
pub fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    if path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        path.into_owned()
    } else {
        format!("'{}'", path.replace('\'', r"'\''"))
    }
}

/// Unlike `println!`, does not panic once the terminal has gone.
pub fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}
