//! Leader election on a Kubernetes Lease.
//!
//! ```text
//! Candidate ─ acquire ─> Leader ─ renew until lost, or release
//!                          └─> Mandate: "may I act?", asked before each write
//! ```
//!
//! Every write is conditional on the Lease's resourceVersion, and expiry is judged on the local
//! monotonic clock alone, so the candidates' wall clocks need not agree.

pub mod incumbent;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::Lease,
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// How long others wait for a Lease that has stopped changing.
const DURATION: Duration = Duration::from_secs(15);
/// How long a renewal entitles the leader to act. The rest of `DURATION` is for writes under way.
const MANDATE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY_EVERY: Duration = Duration::from_millis(500);
const REQUEST_LIMIT: Duration = Duration::from_secs(4);

/// The right to act, which runs out unless the Lease is renewed. A process that was frozen finds it
/// gone on waking, before its renewal task has noticed.
#[derive(Clone, Debug)]
pub struct Mandate(Option<Arc<Mutex<Instant>>>);

impl Mandate {
    /// For a process that runs without an election.
    pub fn unopposed() -> Self {
        Self(None)
    }

    pub fn holds(&self) -> bool {
        self.0.as_ref().is_none_or(|until| Instant::now() < *until.lock())
    }
}

/// Why a leader must stop.
#[derive(Debug, thiserror::Error)]
pub enum Lost {
    #[error("the Lease was not renewed within {MANDATE:?}")]
    Expired,
    #[error("the Lease is now held by {0:?}")]
    Taken(String),
}

/// A process that wants to lead.
pub struct Candidate {
    /// Its client must not retry by itself: a retry can outlast the mandate.
    pub leases: Api<Lease>,
    pub name: String,
    /// Unique to this process.
    pub identity: String,
}

/// The holder of the Lease.
pub struct Leader {
    candidate: Candidate,
    until: Arc<Mutex<Instant>>,
}

/// Tells Millwright's holders from the incumbent's.
const OURS: &str = "millwright_";

/// A name for this process as a holder.
pub fn identity() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_default();
    format!("{OURS}{host}_{:016x}", fastrand::u64(..))
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

impl Candidate {
    /// Waits until the Lease is free or has expired, and takes it.
    pub async fn acquire(self) -> Leader {
        let mut last_change = None;
        let mut said = String::new();
        loop {
            let began = Instant::now();
            let why = match timeout(REQUEST_LIMIT, self.try_acquire(&mut last_change)).await {
                Ok(Ok(None)) => {
                    return Leader {
                        candidate: self,
                        until: Arc::new(Mutex::new(began + MANDATE)),
                    };
                }
                Ok(Ok(Some(holder))) => format!("{holder} holds it"),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "the API server did not answer".into(),
            };
            if why != said {
                tracing::info!(lease = self.name, why, "waiting to lead");
                said = why;
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// Takes the Lease, or names its holder.
    async fn try_acquire(
        &self,
        last_change: &mut Option<(Lease, Instant)>,
    ) -> kube::Result<Option<String>> {
        let Some(lease) = self.leases.get_opt(&self.name).await? else {
            // A leader whose Lease was deleted acts on until it finds out.
            if let Some((lease, _)) = last_change.as_ref().filter(|(_, at)| at.elapsed() < DURATION)
            {
                return Ok(Some(holder(lease).into()));
            }
            return self.create().await.map(|()| None);
        };
        let unchanged_for = match last_change {
            Some((seen, at)) if seen.spec == lease.spec => at.elapsed(),
            _ => last_change.insert((lease.clone(), Instant::now())).1.elapsed(),
        };
        let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
        let duration = seconds.map_or(DURATION, |s| Duration::from_secs(s.unsigned_abs().into()));
        if !["", &self.identity].contains(&holder(&lease)) && unchanged_for < duration {
            return Ok(Some(holder(&lease).into()));
        }
        self.replace(self.claimed(lease)).await.map(|()| None)
    }

    fn claimed(&self, mut lease: Lease) -> Lease {
        let is_new = holder(&lease) != self.identity;
        let now = Some(MicroTime(Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        if is_new {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(DURATION.as_secs() as i32);
        lease
    }

    async fn create(&self) -> kube::Result<()> {
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let lease = self.claimed(Lease { metadata, spec: None });
        self.leases.create(&PostParams::default(), &lease).await.map(drop)
    }

    async fn replace(&self, lease: Lease) -> kube::Result<()> {
        self.leases.replace(&self.name, &PostParams::default(), &lease).await.map(drop)
    }
}

impl Leader {
    pub fn mandate(&self) -> Mandate {
        Mandate(Some(self.until.clone()))
    }

    /// Renews the Lease for as long as it can.
    pub async fn keep(&self) -> Lost {
        loop {
            let (began, until) = (Instant::now(), *self.until.lock());
            if began >= until {
                return Lost::Expired;
            }
            let pause = match timeout_at(until.min(began + REQUEST_LIMIT), self.renew()).await {
                Ok(Ok(None)) => {
                    *self.until.lock() = began + MANDATE;
                    RENEW_EVERY
                }
                Ok(Ok(Some(holder))) => {
                    *self.until.lock() = began;
                    return Lost::Taken(holder);
                }
                Ok(Err(error)) => {
                    tracing::warn!(%error, "cannot renew the Lease");
                    RETRY_EVERY
                }
                Err(_) => Duration::ZERO,
            };
            sleep(pause).await;
        }
    }

    /// Renews the Lease, or names whoever has it instead.
    async fn renew(&self) -> kube::Result<Option<String>> {
        let us = &self.candidate;
        match us.leases.get_opt(&us.name).await? {
            Some(lease) if holder(&lease) != us.identity => Ok(Some(holder(&lease).into())),
            Some(lease) => us.replace(us.claimed(lease)).await.map(|()| None),
            None => us.create().await.map(|()| None),
        }
    }

    /// Ends the mandate and frees the Lease, so that a standby need not wait for it to expire.
    pub async fn release(self) {
        *self.until.lock() = Instant::now();
        let us = &self.candidate;
        let free = async || {
            let mut lease = us.leases.get(&us.name).await?;
            if holder(&lease) != us.identity {
                return Ok(());
            }
            lease.spec.get_or_insert_default().holder_identity = None;
            us.replace(lease).await
        };
        let freed = timeout(REQUEST_LIMIT, async {
            match free().await {
                // Our own last renewal may land in between.
                Err(kube::Error::Api(status)) if status.is_conflict() => free().await,
                outcome => outcome,
            }
        });
        if !matches!(freed.await, Ok(Ok(()))) {
            tracing::warn!("cannot release the Lease; a standby will wait for it to expire");
        }
    }
}
