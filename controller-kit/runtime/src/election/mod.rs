//! Leader election on a Kubernetes Lease.
//!
//! ```text
//! Election::run ─> acquire the Lease ─> take the rivals' Leases ─> lead, and renew ─> release
//!                                          Leadership: "may I act?", asked before each request
//! ```
//!
//! Every write is conditional on the Lease's resourceVersion, and expiry is judged on the local
//! monotonic clock alone, so the candidates' wall clocks need not agree.

mod leader;
mod lease;
mod rivals;

use std::{convert::Infallible, pin::pin};

use anyhow::Context;

use self::{leader::Candidate, rivals::RivalLeases};
pub use self::{leader::Leadership, rivals::foreign_holder};

/// When a process may act.
pub struct Election<'a> {
    /// It must not retry by itself, since a retry can outlast the leader's term.
    pub client: &'a kube::Client,
    pub namespace: &'a str,
    /// `None` to act at once, with no election.
    pub lease: Option<&'static str>,
    /// The Leases of other programs that must never run beside this one.
    pub rivals: &'static [&'static str],
}

impl Election<'_> {
    /// Runs `lead` once this process may act, until `stop` completes or a Lease is lost.
    pub async fn run<F: Future<Output = Infallible>>(
        self,
        stop: impl Future<Output = ()>,
        lead: impl FnOnce(Leadership) -> F,
    ) -> anyhow::Result<()> {
        let mut stop = pin!(stop);
        let Some(lease) = self.lease else {
            tokio::select! {
                never = lead(Leadership::uncontested()) => match never {},
                () = stop => return Ok(()),
            }
        };
        let leases = kube::Api::namespaced(self.client.clone(), self.namespace);
        let leader = tokio::select! {
            leader = Candidate::new(leases, lease).acquire() => leader,
            () = &mut stop => return Ok(()),
        };
        tracing::info!(lease, "leading");
        let without_rivals = async {
            let held = RivalLeases::acquire(&leader, self.rivals).await;
            tokio::select! {
                never = lead(leader.leadership()) => match never {},
                lost = held.keep() => lost,
            }
        };
        let outcome = tokio::select! {
            lost = leader.keep() => return Err(lost).context("stopped leading"),
            lost = without_rivals => Err(lost).context("stopped leading"),
            () = stop => Ok(()),
        };
        leader.release().await;
        outcome
    }
}
