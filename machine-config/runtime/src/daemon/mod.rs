//! `machine-config-daemon`: brings one node to its desired config.

mod accounts;
mod files;
mod host;
mod root;
mod stages;
mod store;
mod turns;

use std::{path::PathBuf, time::Duration};

use actuator_api::GoDuration;
use anyhow::Context;
use clap::Parser;
use machine_lease::Mandate;
use machine_requests::Requests;

pub use self::{files::Files, host::run_in_root_if_asked};
use self::{host::Host, turns::Daemon};
use crate::Common;

const NAME: &str = "machine-config-daemon";

/// Applies the config that its Node's annotations name, and reports there how that went.
#[derive(Debug, Parser)]
#[command(name = NAME, version)]
pub struct Flags {
    /// The Node that it runs on
    #[arg(long, value_name = "NAME", env = "NODE_NAME", value_parser = node_name)]
    node_name: String,
    /// The node's file system. Nothing outside it is written, and its own programs are run inside it
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Run the node's programs as arguments of this one instead. Exit code 127 means "not installed"
    #[arg(long, value_name = "PROGRAM")]
    host_command: Option<PathBuf>,
    /// A file whose text changes with each boot
    #[arg(long, value_name = "FILE", default_value = "/proc/sys/kernel/random/boot_id")]
    boot_id_file: PathBuf,
    /// How often to compare the disk with the config
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    drift_period: Duration,
    #[command(flatten)]
    common: Common,
}

fn node_name(text: &str) -> Result<String, &'static str> {
    kit_plan::names::is_object_name(text)
        .then(|| text.into())
        .ok_or("is not a legal name for a Node")
}

fn period(text: &str) -> Result<Duration, String> {
    let GoDuration(period) = text.parse()?;
    if period < Duration::from_secs(1) { Err("the least allowed is 1s".into()) } else { Ok(period) }
}

/// Runs until it is told to stop, which is safe at any moment.
pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let (client, stop) = flags.common.start().await?;
    let Flags { node_name, root, host_command, boot_id_file, drift_period, .. } = flags;
    let files = Files::open(&root).with_context(|| format!("--root {}", root.display()))?;
    let host = Host { root, wrapper: host_command, boot_id: boot_id_file };
    let daemon = Daemon::new(Requests::new(client, Mandate::unopposed()), &node_name, files, host)?;
    tokio::select! {
        never = daemon.run(drift_period) => match never {},
        () = stop => Ok(()),
    }
}
