//! When this process may act.

use std::{convert::Infallible, pin::pin};

use anyhow::Context;
use machine_lease::{Candidate, Mandate, incumbent::Fence};

use crate::Flags;

const LEASE: &str = "millwright-machine-controller";

/// Runs `lead` once this process may act, until `stop` completes or a Lease is lost.
pub(crate) async fn run<F: Future<Output = Infallible>>(
    flags: &Flags,
    client: &kube::Client,
    lead: impl FnOnce(Mandate) -> F,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let mut stop = pin!(stop);
    if !flags.leader_elect {
        tokio::select! {
            never = lead(Mandate::unopposed()) => match never {},
            () = stop => return Ok(()),
        }
    }
    let candidate = Candidate {
        leases: kube::Api::namespaced(client.clone(), flags.own_namespace()),
        name: LEASE.into(),
        identity: machine_lease::identity(),
    };
    let leader = tokio::select! {
        leader = candidate.acquire() => leader,
        () = &mut stop => return Ok(()),
    };
    tracing::info!(lease = LEASE, "leading");
    let behind_the_fence = async {
        let fence = Fence::raise(&leader).await;
        tokio::select! {
            never = lead(leader.mandate()) => match never {},
            lost = fence.keep() => lost,
        }
    };
    let outcome = tokio::select! {
        lost = leader.keep() => return Err(lost).context("stopped leading"),
        lost = behind_the_fence => Err(lost).context("stopped leading"),
        () = stop => Ok(()),
    };
    leader.release().await;
    outcome
}
