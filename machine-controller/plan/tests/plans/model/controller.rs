//! One controller process, and so all that a crash loses: its cache, workers and queues.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use machine_api::{Machine, MachineSet, ipam::Claim};
use machine_plan::{
    machine::{concerns_machines, fallback::Misses},
    node::{self, Node},
    pace::{Account, Admission, Pace},
};

use super::{
    World,
    api::Api,
    pools,
    set_worker::SetWorker,
    table::{Object, View},
    worker::Worker,
};

/// So few that a set of three must queue.
const CALLS_AT_ONCE: usize = 2;

pub(super) struct Cache {
    pub machines: View<Machine>,
    pub sets: View<MachineSet>,
    pub nodes: View<Node>,
    pub claims: View<Claim>,
}

impl Cache {
    pub fn set(&self) -> Option<&Arc<MachineSet>> {
        self.sets.rows.values().next()
    }

    fn nodes_that(&self, test: impl Fn(&Node) -> bool) -> Vec<Arc<Node>> {
        self.nodes.rows.values().filter(|node| test(node)).cloned().collect()
    }

    pub fn stalls(&self) -> [Timestamp; 4] {
        let Self { machines, sets, nodes, claims } = self;
        [machines.stalled_until, sets.stalled_until, nodes.stalled_until, claims.stalled_until]
    }

    /// Takes in one event of the first watch that has any, beginning with this one.
    fn follow(&mut self, api: &Api, first: usize, now: Timestamp) -> bool {
        (first..first + 4).any(|watch| match watch % 4 {
            0 => self.machines.follow(&api.machines, now),
            1 => self.sets.follow(&api.sets, now),
            2 => self.nodes.follow(&api.nodes, now),
            _ => self.claims.follow(&api.claims, now),
        })
    }
}

impl node::Nodes for Cache {
    fn named(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.rows.get(name).cloned()
    }

    fn with_provider_id(&self, provider_id: &str) -> Vec<Arc<Node>> {
        self.nodes_that(|node| node.provider_id.as_deref() == Some(provider_id))
    }

    fn with_internal_ip(&self, ip: &str) -> Vec<Arc<Node>> {
        self.nodes_that(|node| node.internal_ips.iter().any(|has| has == ip))
    }

    fn control_plane(&self) -> Vec<Arc<Node>> {
        self.nodes_that(Node::is_control_plane)
    }

    fn has_machine(&self, key: &str) -> bool {
        key.strip_prefix("ns/").is_some_and(|name| self.machines.rows.contains_key(name))
    }
}

#[derive(Default)]
pub(super) struct Paces(Vec<(Account, Pace)>);

impl Paces {
    pub fn get(&self, account: Account) -> Option<&Pace> {
        self.0.iter().find(|(known, _)| *known == account).map(|(_, pace)| pace)
    }

    pub fn of(&mut self, account: Account) -> &mut Pace {
        let index = self.0.iter().position(|(known, _)| *known == account).unwrap_or_else(|| {
            self.0.push((account, Pace::new(CALLS_AT_ONCE)));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }
}

/// What a controller's workers share.
pub(super) struct Shared {
    pub cache: Cache,
    pub paces: Paces,
    pub misses: Misses,
    /// How far its clock is ahead.
    pub skew: Duration,
}

pub(super) struct Controller {
    pub shared: Shared,
    pub workers: Vec<Worker>,
    pub set_worker: SetWorker,
    /// When a pause of an account ends, or a place in its queue comes up.
    next_turn: Option<Timestamp>,
}

impl Controller {
    pub fn new(api: &Api, skew: Duration) -> Self {
        let cache = Cache {
            machines: View::of(&api.machines),
            sets: View::of(&api.sets),
            nodes: View::of(&api.nodes),
            claims: View::of(&api.claims),
        };
        let (paces, misses) = Default::default();
        let shared = Shared { cache, paces, misses, skew };
        let mut controller =
            Self { shared, workers: Vec::new(), set_worker: SetWorker::default(), next_turn: None };
        controller.ring();
        controller
    }

    pub fn wake_all(&mut self) {
        self.workers.iter_mut().for_each(Worker::wake);
    }

    /// Wakes whom the cache's news concern, as `runtime/src/cache/kinds.rs` does, and no others.
    pub fn ring(&mut self) {
        let Self { shared: Shared { cache, .. }, workers, set_worker, .. } = self;
        let machines = &cache.machines.rows;
        for machine in cache.machines.news.drain(..) {
            let is_cached = machines.get(machine.name()).is_some_and(|m| m.id() == machine.id());
            match workers.iter().position(|worker| worker.uid == machine.id()) {
                Some(index) if is_cached => workers[index].wake(),
                Some(index) => drop(workers.remove(index)),
                None if is_cached => workers.push(Worker::new(&machine)),
                None => {}
            }
            set_worker.wake();
        }
        for node in cache.nodes.news.drain(..) {
            // In this model, either all Nodes are of the control plane or none is.
            let is_concerned =
                |w: &&mut Worker| node.is_control_plane() || may_be_of(&node, &machines[&w.name]);
            for worker in workers.iter_mut().filter(is_concerned) {
                worker.wake();
                set_worker.wake();
            }
        }
        for claim in cache.claims.news.drain(..) {
            let is_concerned = |w: &&mut Worker| {
                pools::owner(&claim) == w.uid || claim.name().starts_with(&w.name)
            };
            workers.iter_mut().filter(is_concerned).for_each(Worker::wake);
        }
        if let [old, .., new] | [old @ new] = &std::mem::take(&mut cache.sets.news)[..] {
            set_worker.wake();
            if old.metadata.generation != new.metadata.generation
                && concerns_machines(Some(old), new)
            {
                self.wake_all();
            }
        }
    }

    /// Gives turns in the order in which they were asked for, as `runtime/src/cloud/gate.rs` does.
    fn grant_turns(&mut self, now: Timestamp) {
        self.next_turn = None;
        let queued =
            self.workers.iter().enumerate().filter_map(|(index, w)| Some((w.queue?, index)));
        let mut queued: Vec<_> = queued.collect();
        queued.sort_by_key(|((due, _), _)| *due);
        for ((due, account), index) in queued {
            let under_way = self.workers.iter().filter(|worker| worker.uses(account)).count();
            let again_at =
                match self.shared.paces.of(account).admit(under_way, now + self.shared.skew) {
                    _ if now < due => due,
                    Admission::At(time) => time - self.shared.skew,
                    Admission::Full => continue,
                    Admission::Now => {
                        self.workers[index].grant(account);
                        continue;
                    }
                };
            self.next_turn = Some(self.next_turn.map_or(again_at, |time| time.min(again_at)));
        }
    }

    pub fn alarms(&self) -> impl Iterator<Item = Timestamp> {
        let workers = self.workers.iter().flat_map(Worker::alarms).chain(self.set_worker.alarms());
        workers.chain(self.next_turn).chain(self.shared.cache.stalls())
    }
}

fn may_be_of(node: &Node, machine: &Machine) -> bool {
    (node.provider_id.is_some() && node.provider_id.as_deref() == machine.provider_id())
        || machine.node_ref().is_some_and(|to| to.name.as_ref() == Some(&node.name))
        || node::internal_ips(machine.addresses())
            .any(|ip| node.internal_ips.iter().any(|has| has == ip))
}

impl World {
    /// Lets one of the controller's workers or watches take a step, if any can.
    pub(super) fn run_controller(&mut self, controller: &mut Controller) -> bool {
        controller.grant_turns(self.now);
        // In calm times the watches wait until all workers rest, which is the latest that they can.
        let first = self.rng.usize(..4);
        let has_stepped = (self.odds > 0
            && self.rng.bool()
            && controller.shared.cache.follow(&self.api, first, self.now))
            || self.run_worker(controller)
            || self.catch_up(&mut controller.shared.cache);
        controller.ring();
        has_stepped
    }

    fn catch_up(&mut self, cache: &mut Cache) -> bool {
        let (first, mut has_heard) = (self.rng.usize(..4), false);
        while !(has_heard && self.odds > 0) && cache.follow(&self.api, first, self.now) {
            has_heard = true;
        }
        has_heard
    }

    fn run_worker(&mut self, controller: &mut Controller) -> bool {
        let Controller { shared, workers, set_worker, .. } = controller;
        let count = workers.len();
        let first = self.rng.usize(..count + 2);
        (first..first + count + 2).map(|index| index % (count + 2)).any(|index| {
            if index < count {
                self.run_machine(shared, workers, index)
            } else if index == count {
                self.keep_size(shared, set_worker)
            } else {
                self.keep_status(shared, set_worker)
            }
        })
    }
}
