//! `machine-config-controller`: renders pools, and rolls them out.

mod drains;
mod observe;
mod passes;

use std::pin::pin;

use anyhow::Context;
use clap::{ArgAction, Parser};
use machine_lease::{Candidate, Mandate};
use machine_requests::Requests;

use self::passes::Controller;
use crate::{Common, DEFAULT_NAMESPACE};

const NAME: &str = "machine-config-controller";
const LEASE: &str = "millwright-machine-config-controller";

/// Merges each pool's MachineConfigs, and has its Nodes take the result a few at a time.
#[derive(Debug, Parser)]
#[command(name = NAME, version)]
pub struct Flags {
    /// Act only while holding a Lease, so that several copies can run
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true,
          default_value_t = false, default_missing_value = "true", hide_possible_values = true)]
    leader_elect: bool,
    /// Where the Lease is
    #[arg(long, value_name = "NS", default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// The UID of its own pod, which a drain leaves, since it may have nowhere else to run
    #[arg(long, value_name = "UID", env = "POD_UID")]
    pod_uid: Option<String>,
    #[command(flatten)]
    common: Common,
}

/// Runs until it is told to stop, or loses its Lease.
pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let (client, stop) = flags.common.start().await?;
    let mut stop = pin!(stop);
    let lead = |mandate| {
        Controller::new(Requests::new(client.clone(), mandate), flags.pod_uid.clone()).run()
    };
    if !flags.leader_elect {
        tokio::select! {
            never = lead(Mandate::unopposed()) => match never {},
            () = stop => return Ok(()),
        }
    }
    let leases = kube::Api::namespaced(client.clone(), &flags.namespace);
    let candidate = Candidate { leases, name: LEASE.into(), identity: machine_lease::identity() };
    let leader = tokio::select! {
        leader = candidate.acquire() => leader,
        () = &mut stop => return Ok(()),
    };
    tracing::info!(lease = LEASE, "leading");
    tokio::select! {
        never = lead(leader.mandate()) => match never {},
        lost = leader.keep() => return Err(lost).context("stopped leading"),
        () = stop => {}
    }
    leader.release().await;
    Ok(())
}
