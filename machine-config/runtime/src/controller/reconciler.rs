//! Carries out one pass after another, as [`Pass`] directs.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use kit_runtime::{Api, Failure, Informer, Reconciler, Requeue};
use machine_config_plan::{
    Cluster, Kind, Step, Write,
    drain::Outcome,
    gates::ClaimWrite,
    pass::{Next, Pass},
    pods::Readings,
    retention::Retention,
    tracker::Tracker,
};
use machine_disruption::ACT_WITHIN;

use super::{cache::Cache, drains::Drains, supplies::Supplies};
use crate::AGAIN;

/// Bounds the cost of a busy cluster, and of a fight with another writer.
const BETWEEN_PASSES: Duration = Duration::from_millis(100);
/// Sources must be unchanged for this long, so that applying a folder of them makes one rollout.
const QUIET: Duration = Duration::from_secs(1);
const LONGEST_WAIT_FOR_QUIET: Duration = Duration::from_secs(10);

pub(super) struct Controller<'a> {
    api: &'a Api,
    cache: &'a Cache,
    tracker: Tracker,
    retention: Retention,
    drains: Drains<'a>,
    supplies: Supplies<'a>,
    /// Set when the planner asks, and when a write may have been made though no reply said so.
    must_relist: bool,
    /// Set when such a write was not to a Node or a pool.
    must_relist_sources: bool,
    pods: Readings,
    /// Whether the last pass only read what the next needs.
    has_read: bool,
}

impl Reconciler for Controller<'_> {
    const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

    async fn reconcile(&mut self) -> Result<Requeue, Failure> {
        self.wait_for_quiet().await;
        if !std::mem::take(&mut self.has_read) {
            self.pods.expire(Timestamp::now());
        }
        if self.must_relist_sources {
            self.cache.relist_sources(self.api).await?;
            self.must_relist_sources = false;
        }
        let listed = if self.must_relist { Some(self.cache.relist(self.api).await?) } else { None };
        self.must_relist = false;
        let cluster = self.cache.cluster(self.api, listed).await?;
        // With no wait in between, so that the Machines and Nodes are of the same moment as the sets.
        let changes = self.cache.changes();
        let cluster = self.supplies.add_to(cluster).await;
        let cluster = Cluster { pods: self.pods.all(), ..cluster };
        let cluster = self.tracker.observe(cluster, changes, Timestamp::now());
        self.drains.forget_ended(&cluster);
        let began = Instant::now();
        let mut pass = Pass::new(&cluster, &mut self.retention, Timestamp::now());
        let mut has_claimed = false;
        loop {
            match pass.advance() {
                // Its claim may be about to expire.
                Next::Write(step)
                    if step.kind == Kind::Node && has_claimed && began.elapsed() > ACT_WITHIN =>
                {
                    return Ok(AGAIN);
                }
                Next::Write(step) => self.write(&step, &mut pass).await?,
                Next::Claim(write) => {
                    has_claimed = true;
                    let ClaimWrite { lease, .. } = &*write;
                    let stored = self.api.put(&self.cache.claims, &lease.metadata, lease).await;
                    pass.claimed(&write, stored.map(drop));
                }
                Next::ReadPods(nodes) => {
                    for node in nodes {
                        let pods = self.drains.read_pods(&node).await?;
                        self.pods.add(node, pods, Timestamp::now());
                    }
                    self.has_read = true;
                    return Ok(AGAIN);
                }
                Next::Evict(node) => {
                    let outcome = self.drains.evict(&cluster, node).await;
                    pass.drain_reached(node, outcome.unwrap_or_else(request_failed));
                }
                Next::Relist => {
                    self.must_relist = true;
                    self.has_read = true;
                    return Ok(AGAIN);
                }
                Next::Again => return Ok(AGAIN),
                Next::Rest(longest) => {
                    self.tracker.rested(pass.unfinished(), Timestamp::now());
                    return Ok(Requeue::after(longest));
                }
            }
        }
    }

    fn debounce(&self, _: Duration) -> Duration {
        BETWEEN_PASSES
    }
}

impl<'a> Controller<'a> {
    pub fn new(
        api: &'a Api,
        cache: &'a Cache,
        namespace: &'a str,
        own_pod: Option<&'a str>,
    ) -> Self {
        let drains = Drains::new(api, own_pod);
        // After a panic, an earlier controller has had them.
        cache.repeat_changes();
        Self {
            api,
            cache,
            tracker: Tracker::default(),
            retention: Retention::default(),
            drains,
            supplies: Supplies::new(api, cache, namespace),
            must_relist: false,
            must_relist_sources: false,
            pods: Readings::default(),
            has_read: false,
        }
    }

    async fn wait_for_quiet(&self) {
        let began = Instant::now();
        while self.cache.source_changed_at.lock().is_some_and(|at| at.elapsed() < QUIET)
            && began.elapsed() < LONGEST_WAIT_FOR_QUIET
        {
            tokio::time::sleep(BETWEEN_PASSES).await;
        }
    }

    async fn write(&mut self, step: &Step, pass: &mut Pass<'_>) -> Result<(), Failure> {
        let written = match step.kind {
            Kind::Config => self.send(&self.cache.configs, step).await,
            Kind::Pool => self.send(&self.cache.pools, step).await,
            Kind::Kubelet => self.send(&self.cache.kubelets, step).await,
            Kind::Runtime => self.send(&self.cache.runtimes, step).await,
            Kind::Node => self.send(&self.cache.nodes, step).await,
        };
        // A write that timed out, here or in the API server, may have been made. If the cache did not
        // show it, the next pass could take out one Node more than `maxUnavailable` allows.
        let may_be_made = match &written {
            Err(Failure::Refused(status)) => status.code >= 500,
            other => matches!(other, Err(Failure::Other(_))),
        };
        self.must_relist |= may_be_made;
        self.must_relist_sources |= may_be_made && !matches!(step.kind, Kind::Node | Kind::Pool);
        match written {
            Ok(()) | Err(Failure::Stale) => pass.changed(),
            Err(failure @ Failure::Other(_)) => return Err(failure),
            Err(refusal) => {
                tracing::warn!(kind = ?step.kind, name = step.name(), "a write is refused: {refusal}");
                pass.refused(step, refusal.to_string());
            }
        }
        Ok(())
    }

    async fn send<T: Clone>(&self, cache: &Informer<T>, step: &Step) -> Result<(), Failure> {
        let api = self.api;
        let mut of = step.of.clone();
        match &step.write {
            Write::Put(it) => of = api.put(cache, &of, it).await?.metadata,
            Write::Patch(it) => api.patch(cache, &of, it).await?,
            Write::Status(it) => api.patch_subresource(cache, "status", &of, it).await?,
            Write::Delete => api.delete_unchanged(cache, &of).await?,
        }
        if let Some(event) = step.event.clone() {
            api.record_event(kit_plan::reference(cache.kind(), &of), event);
        }
        Ok(())
    }
}

/// A request that fails holds up only its own Node's drain.
fn request_failed(failure: Failure) -> Outcome {
    Outcome::wait("APIRequestFailed", failure.to_string())
}
