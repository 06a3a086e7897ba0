//! A pass that the tracker has narrowed plans the same as a whole one. `SEEDS=FROM..TO` runs other histories.

mod events;
mod scenarios;
mod store;

use std::{ops::Range, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use machine_config_plan::{
    Cluster, drain,
    pass::{Next, Pass},
    pods::{NodePods, Readings},
    retention::Retention,
    tracker::{Due, Tracker},
};
use serde_json::json;

use self::store::{Sort, Store};

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 0..10 };
    let (from, to) = text.split_once("..").expect("SEEDS=FROM..TO");
    from.parse().expect("a seed")..to.parse().expect("a seed")
}

/// What a pass asks for, from its beginning to its end.
#[derive(Debug, PartialEq)]
enum Request {
    Write(Box<machine_config_plan::Step>),
    Claim(serde_json::Value),
    Evict(String),
    ReadPods(Vec<String>),
    Relist,
    Again,
    Rest(Duration),
}

struct History {
    rng: Rng,
    store: Store,
    now: Timestamp,
    tracker: Tracker,
    /// Those of the whole passes and of the narrowed ones.
    retentions: [Retention; 2],
    readings: Readings,
    is_fresh: bool,
    has_read: bool,
    /// The name of an object whose writes are refused.
    refusing: String,
    /// A Node whose pods cannot be evicted, and one whose pod protects it.
    stuck: String,
    protected: String,
    /// The passes that wrote though they left a pool out, and those that claimed though they left a Machine out.
    narrowed: [usize; 2],
}

impl History {
    fn plan(&mut self, cluster: &Cluster, which: usize) -> (Vec<Request>, Option<Due>) {
        let mut pass = Pass::new(cluster, &mut self.retentions[which], self.now);
        let mut requests = Vec::new();
        let end = loop {
            match pass.advance() {
                Next::Write(step) if step.name() == self.refusing => {
                    pass.refused(&step, "no".into())
                }
                Next::Write(step) => {
                    pass.changed();
                    requests.push(Request::Write(step));
                }
                Next::Claim(write) => {
                    pass.claimed(&write, Ok(()));
                    requests.push(Request::Claim(json!(write.lease)));
                }
                Next::Evict(node) => {
                    requests.push(Request::Evict(node.name().into()));
                    let outcome = match node.name() == self.stuck {
                        true => drain::Outcome::wait("Evicting", "its pods stay"),
                        false => drain::drained(node, &Default::default(), self.now),
                    };
                    pass.drain_reached(node, outcome);
                }
                Next::ReadPods(nodes) => break Request::ReadPods(Vec::from_iter(nodes)),
                Next::Relist => break Request::Relist,
                Next::Again => break Request::Again,
                Next::Rest(longest) => break Request::Rest(longest),
            }
        };
        requests.push(end);
        (requests, pass.unfinished())
    }

    /// Plans one pass in both ways, and carries it out. Whether another must follow at once.
    fn pass(&mut self, place: &str) -> bool {
        if !std::mem::take(&mut self.has_read) {
            self.readings.expire(self.now);
        }
        let is_fresh = std::mem::take(&mut self.is_fresh);
        let finish = |it| Cluster { pods: self.readings.all(), is_fresh, ..it };
        let (whole, rest) = (finish(self.store.whole()), finish(self.store.rest()));
        let narrowed = self.tracker.observe(rest, self.store.changes(), self.now);
        let (expected, _) = self.plan(&whole, 0);
        let (requests, unfinished) = self.plan(&narrowed, 1);
        assert_eq!(requests, expected, "{place}");

        let machines = |it: &Cluster| it.fleets.values().map(|it| it.machines.len()).sum::<usize>();
        let lacks_a_pool =
            narrowed.focus.as_ref().is_some_and(|it| it.pools().count() < whole.pools.len());
        let claims = requests.iter().any(|it| matches!(it, Request::Claim(_)));
        self.narrowed[0] += usize::from(lacks_a_pool && requests.len() > 1);
        self.narrowed[1] += usize::from(claims && machines(&narrowed) < machines(&whole));
        drop(narrowed);

        for request in requests {
            match request {
                Request::Write(step) => self.store.take(*step),
                Request::Claim(lease) => {
                    self.store.patch(Sort::Lease, machine_disruption::LEASE, lease)
                }
                Request::ReadPods(nodes) => {
                    for node in nodes {
                        let protector = (node == self.protected).then(|| "default/job".into());
                        self.readings.add(
                            node,
                            NodePods::new(protector, &[], Ok(vec![])),
                            self.now,
                        );
                    }
                    self.has_read = true;
                }
                Request::Relist => (self.is_fresh, self.has_read) = (true, true),
                Request::Evict(_) | Request::Again => {}
                Request::Rest(_) => {
                    self.tracker.rested(unfinished, self.now);
                    return false;
                }
            }
        }
        true
    }
}

#[test]
fn a_narrowed_pass_plans_the_same_as_a_whole_one() {
    let mut narrowed = [0; 2];
    for seed in seeds() {
        let mut history = History::new(seed);
        for round in 0..120 {
            let event = history.event();
            let place = format!("seed {seed}, round {round}, after {event}");
            // Sometimes the next event comes before the controller is at rest.
            let most = if history.rng.u8(..5) == 0 { history.rng.u8(..4) } else { 20 };
            (0..most).all(|_| history.pass(&place));
        }
        narrowed = [0, 1].map(|it| narrowed[it] + history.narrowed[it]);
    }
    println!("narrowed passes that wrote, and that claimed: {narrowed:?}");
    assert!(narrowed.iter().all(|count| *count >= seeds().count()), "{narrowed:?}");
}

#[test]
fn a_kubelets_report_makes_nothing_due_and_a_cordon_only_its_own_pool() {
    let mut history = History::new(0);
    history.settle();
    let mut due_after = |patch| {
        history.store.patch(Sort::Node, "a-1", patch);
        let cluster =
            history.tracker.observe(history.store.rest(), history.store.changes(), history.now);
        let version = &cluster.node("a-1").expect("the Node").metadata.resource_version;
        assert_eq!(
            json!(version),
            history.store.get(Sort::Node, "a-1")["metadata"]["resourceVersion"]
        );
        let pools = Vec::from_iter(cluster.focus.as_ref().expect("a narrowed pass").pools());
        let machines = cluster.fleets["ns"].machines.iter().map(|it| it.key());
        (pools.join(" "), machines.filter(|it| !it.starts_with("ns/master")).count())
    };
    assert_eq!(due_after(json!({"status": {"images": [{"names": ["a"]}]}})), (String::new(), 0));
    assert_eq!(due_after(json!({"spec": {"unschedulable": true}})), ("a".into(), 3));
}
