//! Machine config's controller: its real passes, carried out as `runtime/src/controller/reconciler.rs` does.
//! All others may act between any two of its requests.

use std::sync::Arc;

use jiff::Timestamp;
use kit_plan::Failure;
use machine_config_plan::{
    Cluster, drain,
    gates::{Everywhere, Fleet},
    pass::{Next, Pass},
    pods::{NodePods, Readings},
    retention::Retention,
    tracker::{Changes, Tracker},
};
use machine_disruption::{ACT_WITHIN, Claims};
use machine_plan::budget::Budgets;

use crate::{
    checks::Ticket,
    store::{KINDS, Kind, Store, Table, all, parsed, refresh},
    world::{Request, Safeguard, World},
};

#[derive(Default)]
pub struct Config {
    pub cache: Store,
    /// The kinds whose watches deliver nothing, and until when.
    pub stalls: Vec<(Kind, Timestamp)>,
    tracker: Tracker,
    /// The Machines and Nodes that the tracker was last told of.
    tracked: Store,
    retention: Retention,
    pods: Readings,
    must_relist: bool,
    /// Since when passes have only read what the next needs.
    reading_since: Option<Ticket>,
}

/// Brings `known` up to date, and gives what differed.
fn changed<T>(
    known: &mut Table<T>,
    now: &Table<T>,
) -> impl Iterator<Item = (String, Option<Arc<T>>)> + use<T> {
    let before = std::mem::replace(known, now.clone());
    let differs =
        |name: &&String| before.get(*name).map(Arc::as_ptr) != now.get(*name).map(Arc::as_ptr);
    let names = before.keys().chain(now.keys()).filter(differs);
    Vec::from_iter(names.map(|name| (name.clone(), now.get(name).cloned()))).into_iter()
}

impl World {
    pub fn crash_config(&mut self) {
        self.note("machine config crashes");
        self.config = Config { cache: self.api.clone(), ..Config::default() };
    }

    fn relist(&mut self) -> Claims {
        let mut claims = self.config.cache.claims.clone();
        for kind in KINDS {
            if self.without != Some(Safeguard::FreshRead) {
                self.config.cache.copy(&self.api, kind);
            }
            if kind == Kind::Claims {
                claims = self.config.cache.claims.clone();
            }
            self.let_others_act();
        }
        claims
    }

    fn cluster(&mut self) -> Arc<Cluster> {
        let listed = std::mem::take(&mut self.config.must_relist).then(|| self.relist());
        let Config { cache, pods, tracker, tracked, .. } = &mut self.config;
        let is_fresh = listed.is_some();
        let fleets = Fleet::by_namespace(Everywhere {
            machines: Vec::new(),
            sets: all(&cache.sets),
            deployments: all(&cache.deployments),
            budgets: cache.budgets_in("ns"),
            claims: vec![listed.unwrap_or_else(|| cache.claims.clone())],
        });
        let rest = Cluster {
            pools: vec![parsed(&cache.pool)],
            configs: cache.configs.clone(),
            pods: pods.all(),
            is_fresh,
            fleets,
            ..Cluster::default()
        };
        let nodes = changed(&mut tracked.nodes, &cache.nodes);
        let machines = changed(&mut tracked.machines, &cache.machines);
        let changes = Changes {
            nodes: nodes.map(|(name, it)| (name, it.map(|it| it.of_config.clone()))).collect(),
            machines: machines.map(|(name, it)| (format!("ns/{name}"), it)).collect(),
        };
        tracker.observe(rest, changes, self.now)
    }

    pub fn config_pass(&mut self) {
        // Its own kinds are not what this model is about.
        self.config.cache.copy(&self.api, Kind::Configs);
        let earlier = self.config.reading_since.take();
        if earlier.is_none() {
            self.config.pods.expire(self.now);
        }
        // Pods may have been read by an earlier pass, and all else is read by this one.
        let ticket = self.ticket().with_pods_of(earlier);
        let cluster = self.cluster();
        let began = self.now;
        let mut pass = Pass::new(&cluster, &mut self.config.retention, began);
        loop {
            self.let_others_act();
            if self.is_unlucky() && self.rng.u8(..4) == 0 {
                return self.crash_config();
            }
            match pass.advance() {
                Next::Write(_) if began + ACT_WITHIN < self.now => return,
                Next::Write(step) => {
                    let outcome = self.send(Request::OfConfig((*step).clone()), &ticket);
                    if matches!(outcome, Err(Failure::Other(_))) {
                        self.config.must_relist = true;
                        return;
                    }
                    refresh(&mut self.config.cache.nodes, &self.api.nodes, step.name());
                    pass.changed();
                }
                Next::Claim(write) => {
                    let outcome = self.send(Request::Claims(write.lease.clone()), &ticket);
                    pass.claimed(&write, outcome);
                    // Its next write may be slow.
                    (0..self.rng.u8(..5)).for_each(|_| self.let_others_act());
                }
                Next::ReadPods(nodes) => {
                    for node in nodes {
                        let pods = NodePods::new(self.api.protecting_pod(&node), &[], Ok(vec![]));
                        self.config.pods.add(node, pods, self.now);
                    }
                    self.config.reading_since = Some(ticket);
                    return;
                }
                Next::Relist => {
                    self.config.must_relist = true;
                    self.config.reading_since = Some(ticket);
                    return;
                }
                Next::Evict(_) if self.holds_drains => {}
                Next::Evict(node) => {
                    pass.drain_reached(node, drain::drained(node, &Default::default(), self.now))
                }
                Next::Again => return,
                Next::Rest(_) => return self.config.tracker.rested(pass.unfinished(), began),
            }
        }
    }
}
