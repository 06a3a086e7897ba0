//! One Lease, read and written as client-go's leader election does it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::Lease,
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, ResourceExt, api::PostParams};
use tokio::time::Instant;

use super::leader::DURATION;

/// Empty if the Lease is free.
pub(super) fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

/// A Lease as it was last seen, and since when it has been so.
#[derive(Default)]
pub(super) struct ObservedLease(Option<(Lease, Instant)>);

impl ObservedLease {
    /// A Lease that has gone is remembered, since its holder acts on until it finds out.
    pub fn note(&mut self, found: Option<&Lease>) {
        if let Some(lease) = found
            && self.0.as_ref().is_none_or(|(seen, _)| seen.spec != lease.spec)
        {
            self.0 = Some((lease.clone(), Instant::now()));
        }
    }

    /// The Lease, if it has a holder and has changed within its own duration.
    pub fn in_force(&self) -> Option<&Lease> {
        let (lease, since) = self.0.as_ref()?;
        let seconds = lease.spec.as_ref()?.lease_duration_seconds;
        let duration = seconds.map_or(DURATION, |s| Duration::from_secs(s.unsigned_abs().into()));
        (!holder(lease).is_empty() && since.elapsed() < duration).then_some(lease)
    }
}

/// Takes or renews the Lease `name`, unless it is no longer as it was `found`.
pub(super) async fn claim(
    leases: &Api<Lease>,
    name: &str,
    found: Option<Lease>,
    identity: &str,
    duration: Duration,
) -> kube::Result<()> {
    let exists = found.is_some();
    let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
    let mut lease = found.unwrap_or(Lease { metadata, spec: None });
    let is_new = holder(&lease) != identity;
    let now = Some(MicroTime(Timestamp::now()));
    let spec = lease.spec.get_or_insert_default();
    if is_new {
        spec.holder_identity = Some(identity.into());
        spec.acquire_time.clone_from(&now);
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
    }
    spec.renew_time = now;
    spec.lease_duration_seconds = Some(duration.as_secs() as i32);
    match exists {
        true => leases.replace(name, &PostParams::default(), &lease).await.map(drop),
        false => leases.create(&PostParams::default(), &lease).await.map(drop),
    }
}

/// Leaves the Lease with no holder, unless it has changed since it was read.
pub(super) async fn free(leases: &Api<Lease>, mut lease: Lease) -> kube::Result<()> {
    lease.spec.get_or_insert_default().holder_identity = None;
    leases.replace(&lease.name_any(), &PostParams::default(), &lease).await.map(drop)
}
