//! The Leases of OpenShift's own machine controllers, which must never run beside ours.
//!
//! client-go leaves a Lease alone while it has a holder and has changed within its own
//! `leaseDurationSeconds`. It compares times to the second, so renewals must be further apart than that.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::{
    Leader, Lost, OURS,
    record::{self, Sighting, holder},
};

/// One for each controller and platform.
pub const LEASES: &[&str] = &[
    "cluster-api-provider-aws-leader",
    "cluster-api-provider-azure-leader",
    "cluster-api-provider-gcp-leader",
    "cluster-api-provider-healthcheck-leader",
    "cluster-api-provider-kubevirt-leader",
    "cluster-api-provider-libvirt-leader",
    "cluster-api-provider-machineset-leader",
    "cluster-api-provider-nodelink-leader",
    "cluster-api-provider-openstack-leader",
    "cluster-api-provider-ovirt-leader",
    "cluster-api-provider-vsphere-leader",
    "controller-leader-election-capbm",
    "machine-api-provider-powervs-leader",
];

/// How long the incumbent stays out after our last renewal. It is ample for a restart of ours.
const DURATION: Duration = Duration::from_secs(137);
/// How long we go on without a renewal. The rest of `DURATION` is for calls under way.
const TERM: Duration = Duration::from_secs(100);
const RENEW_EVERY: Duration = Duration::from_secs(26);
const RETRY_EVERY: Duration = Duration::from_secs(2);
/// For reading and writing all the Leases once.
const ROUND_LIMIT: Duration = Duration::from_secs(20);

/// The Lease's holder, if it has one that is not a process of Millwright's.
pub fn foreign_holder(lease: &Lease) -> Option<&str> {
    Some(holder(lease)).filter(|holder| !holder.is_empty() && !holder.starts_with(OURS))
}

/// All of [`LEASES`], held. They are never released: they pass straight to our next leader, whose own
/// Lease shows that the last one has stopped.
pub struct Fence<'a> {
    leader: &'a Leader,
    /// When the last complete round of writes began.
    renewed: Instant,
}

/// Why a round did not end with all the Leases ours.
#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error("{holder} holds {lease}")]
    Held { lease: &'static str, holder: String },
    #[error("this process no longer leads")]
    NoMandate,
    #[error("the API server did not answer")]
    NoAnswer,
    #[error(transparent)]
    Api(#[from] kube::Error),
}

impl<'a> Fence<'a> {
    /// Waits until the incumbent has let all its Leases go or expire, and takes them.
    /// [`Leader::keep`] must run meanwhile.
    pub async fn raise(leader: &'a Leader) -> Self {
        let mut seen: Vec<_> = LEASES.iter().map(|_| Sighting::default()).collect();
        let mut said = String::new();
        loop {
            let fence = Self { leader, renewed: Instant::now() };
            let round = timeout(ROUND_LIMIT, fence.take(&mut seen)).await;
            let Err(setback) = round.unwrap_or(Err(Setback::NoAnswer)) else { return fence };
            let why = setback.to_string();
            if why != said {
                let what = match setback {
                    Setback::Held { .. } => "waiting for OpenShift's machine controllers to stop",
                    _ => "cannot take the Leases of OpenShift's machine controllers",
                };
                tracing::warn!(why, "{what}; meanwhile doing nothing");
                said = why;
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// Renews the Leases for as long as it can.
    pub async fn keep(mut self) -> Lost {
        loop {
            sleep_until(self.renewed + RENEW_EVERY).await;
            let (began, until) = (Instant::now(), self.renewed + TERM);
            if began >= until {
                return Lost::FenceExpired;
            }
            let round = timeout_at(until.min(began + ROUND_LIMIT), self.renew()).await;
            match round.unwrap_or(Err(Setback::NoAnswer)) {
                Ok(()) => self.renewed = began,
                Err(Setback::Held { lease, holder }) => return Lost::FenceTaken { lease, holder },
                Err(why) => {
                    tracing::warn!(%why, "cannot renew the Leases of OpenShift's machine controllers");
                    sleep(RETRY_EVERY).await;
                }
            }
        }
    }

    async fn take(&self, seen: &mut [Sighting]) -> Result<(), Setback> {
        let found = self.read().await?;
        seen.iter_mut().zip(&found).for_each(|(seen, found)| seen.note(found.as_ref()));
        let Some(held) = first_held(seen.iter().map(Sighting::in_force)) else {
            return self.claim(found).await;
        };
        // What a lost race or an earlier leader left with us would keep half of the incumbent from working.
        for lease in found.into_iter().flatten().filter(|lease| holder(lease).starts_with(OURS)) {
            self.require_mandate()?;
            record::free(&self.leader.candidate.leases, lease).await?;
        }
        Err(held)
    }

    async fn renew(&self) -> Result<(), Setback> {
        let found = self.read().await?;
        match first_held(found.iter().map(Option::as_ref)) {
            Some(held) => Err(held),
            None => self.claim(found).await,
        }
    }

    async fn read(&self) -> kube::Result<Vec<Option<Lease>>> {
        let mut found = Vec::new();
        for name in LEASES {
            found.push(self.leader.candidate.leases.get_opt(name).await?);
        }
        Ok(found)
    }

    async fn claim(&self, found: Vec<Option<Lease>>) -> Result<(), Setback> {
        let us = &self.leader.candidate;
        for (name, found) in LEASES.iter().zip(found) {
            self.require_mandate()?;
            record::claim(&us.leases, name, found, &us.identity, DURATION).await?;
        }
        Ok(())
    }

    /// A leader that was frozen must not take the Leases back from its successor.
    fn require_mandate(&self) -> Result<(), Setback> {
        self.leader.mandate().holds().then_some(()).ok_or(Setback::NoMandate)
    }
}

/// `leases` come in the order of [`LEASES`].
fn first_held<'a>(leases: impl Iterator<Item = Option<&'a Lease>>) -> Option<Setback> {
    LEASES.iter().zip(leases).find_map(|(&lease, found)| {
        Some(Setback::Held { lease, holder: foreign_holder(found?)?.into() })
    })
}
