//! What counts as an orphan, and that none is deleted but on request.

use std::sync::Arc;

use actuator_api::{
    Behaviour, Deletion, Description, ErrorKind, Instance, InstanceState, Listed, ProviderId,
};
use machine_api::{
    Machine,
    fleet::{Orphan, TO_DELETE},
};
use machine_plan::{
    fleet::{DeleteCall, Listing, Observed, OrphanTracker, Stored},
    node::{Node, Nodes},
    routing::Cluster,
};
use serde_json::{Value, json};

use crate::{at, object, patched, seeds};

#[derive(Default)]
struct World {
    tracker: OrphanTracker,
    stored: Stored,
    machines: Vec<Arc<Machine>>,
    nodes: Vec<Arc<Node>>,
    rows: Vec<Listed>,
    is_blind: bool,
    now: i64,
    events: Vec<&'static str>,
}

impl Nodes for World {
    fn with_provider_id(&self, id: &str) -> Vec<Arc<Node>> {
        self.nodes.iter().filter(|n| n.provider_id.as_deref() == Some(id)).cloned().collect()
    }

    fn named(&self, _: &str) -> Option<Arc<Node>> {
        None
    }

    fn with_internal_ip(&self, _: &str) -> Vec<Arc<Node>> {
        Vec::new()
    }

    fn control_plane(&self) -> Vec<Arc<Node>> {
        Vec::new()
    }

    fn has_machine(&self, _: &str) -> bool {
        false
    }
}

fn machine(uid: &str, provider_id: Option<&str>) -> Arc<Machine> {
    Arc::new(object(json!({
        "metadata": {"namespace": "ours", "name": uid, "uid": uid},
        "spec": {"providerID": provider_id, "providerSpec": {"value": {}}},
    })))
}

fn row(name: &str) -> Listed {
    let provider_id = Some(ProviderId::new(format!("id-{name}")));
    let instance = Instance { provider_id, ..Instance::default() };
    Listed { machine_uid: Some(name.into()), machine_name: name.into(), instance }
}

impl World {
    fn with(rows: Vec<Listed>) -> Self {
        Self { machines: vec![machine("kept", None)], rows, ..Self::default() }
    }

    /// A minute passes, and the controller surveys.
    fn survey(&mut self) -> Vec<DeleteCall> {
        self.now += 60;
        let mut tracker = std::mem::take(&mut self.tracker);
        let cluster = Cluster::new(Some("c".into()), Default::default());
        let places = tracker.places(&self.machines, &[], &cluster, at(self.now));
        let finding = || match self.is_blind {
            true => Listing::Failed("down".into()),
            false => {
                let behaviour = Behaviour::default();
                let provider = Description { name: "p".into(), behaviour, ..Default::default() };
                Listing::Rows(provider.into(), self.rows.clone().into())
            }
        };
        let findings = places.into_iter().map(|place| (place, finding())).collect();
        let seen = Observed { machines: &self.machines, nodes: self, namespace: "ours" };
        tracker.record_survey(findings, seen, at(self.now));
        let delete_calls = tracker.delete_calls(&self.stored.requests().unwrap_or_default());
        self.tracker = tracker;
        self.publish();
        delete_calls
    }

    fn publish(&mut self) {
        if let Some(update) = self.tracker.update(&self.stored, &[], at(self.now)) {
            self.stored.data = patched(&self.stored.data, &update.patch["data"]);
            self.events.extend(update.events.iter().map(|event| event.reason));
        }
        assert!(
            self.tracker.update(&self.stored, &[], at(self.now + 60)).is_none(),
            "a second write"
        );
    }

    fn orphans(&self) -> Vec<String> {
        self.stored.report().orphans.into_iter().map(|orphan| orphan.machine_name).collect()
    }

    fn request(&mut self, name: &str) {
        let mut all = self.stored.requests().unwrap_or_default();
        all.push(Orphan {
            provider: "p".into(),
            provider_id: format!("id-{name}"),
            machine_name: name.into(),
            machine_uid: name.into(),
            ..Orphan::default()
        });
        self.stored.data.insert(TO_DELETE.into(), json!(all).to_string());
    }
}

#[test]
fn only_a_live_instance_with_a_uid_and_no_owner_is_an_orphan() {
    let mut world = World::with(
        ["lost", "kept", "restored", "elsewhere", "installers", "terminated"].map(row).into(),
    );
    world.rows[4].machine_uid = None;
    world.rows[5].instance.state = InstanceState::Terminated;
    world.machines.push(machine("new-uid", Some("id-restored")));
    let annotations =
        [("machine.openshift.io/machine".into(), "theirs/elsewhere".into())].into_iter().collect();
    let provider_id = Some("id-elsewhere".into());
    world.nodes.push(Node { provider_id, annotations, ..Node::default() }.into());

    world.survey();
    assert!(world.orphans().is_empty(), "one listing may lag behind a deletion");
    assert!(world.survey().is_empty() && world.survey().is_empty());
    assert_eq!((world.orphans(), world.events), (vec!["lost".into()], vec!["OrphanFound"]));
}

#[test]
fn an_orphan_outlasts_its_accounts_last_machine_an_outage_and_a_restart() {
    let mut world = World::with(vec![row("kept")]);
    world.survey();
    let machines = std::mem::take(&mut world.machines);
    (0..100).for_each(|_| drop(world.survey()));
    assert_eq!(world.orphans(), ["kept"]);
    drop(machines);

    world.machines.push(machine("other", None));
    (world.tracker, world.is_blind) = (OrphanTracker::resume(&world.stored), true);
    world.request("kept");
    assert!(world.survey().is_empty());
    let report = world.stored.report();
    assert_eq!((report.blind_spots, report.orphans[0].since), (vec!["down".into()], at(120)));
    assert!(report.orphans[0].error.is_some() && !world.stored.data.contains_key(TO_DELETE));
    assert_eq!(world.events, ["OrphanFound"]);
}

#[test]
fn a_deletion_goes_on_with_its_checkpoint_until_all_parts_are_gone() {
    let mut world = World::with(vec![row("a"), row("b")]);
    world.survey();
    world.request("a");
    world.request("b");
    let [a, b]: [DeleteCall; 2] = world.survey().try_into().expect("two orders");
    assert_eq!(a.request.machine.provider_id, Some(ProviderId::new("id-a")));
    let outcome = Ok(Deletion::InProgress(Instance::default()));
    world
        .tracker
        .record_reply(&a.orphan, actuator_api::Reply { outcome, checkpoint: Some("7".into()) });
    world.tracker.record_reply(&b.orphan, Err(ErrorKind::Conflict.because("protected")).into());

    world.rows.remove(0);
    let [again]: [DeleteCall; 1] = world.survey().try_into().expect("one order");
    assert_eq!(again.request.attempt.checkpoint, "7");
    world.tracker.record_reply(&again.orphan, Ok(Deletion::Gone).into());
    assert!(world.tracker.orphans().all(|orphan| !orphan.is_same(&again.orphan)));
    assert!(world.survey().is_empty() && !world.stored.data.contains_key(TO_DELETE));
    let left = world.stored.report().orphans;
    assert!(left.len() == 1 && left[0].error.as_ref().is_some_and(|e| e.contains("protected")));
    assert_eq!(world.events.last(), Some(&"OrphanDeleted"));
}

#[test]
fn an_orphan_that_is_a_ready_node_of_the_control_plane_is_not_deleted() {
    let mut world = World::with(vec![row("a")]);
    world.nodes.push(Arc::new(Node {
        provider_id: Some("id-a".into()),
        labels: [(machine_disruption::CONTROL_PLANE[0].into(), String::new())]
            .into_iter()
            .collect(),
        health: machine_plan::node::Health::Ready { since: at(0) },
        ..Node::default()
    }));
    world.survey();
    world.request("a");
    assert!(world.survey().is_empty());
    let error = world.stored.report().orphans.remove(0).error;
    assert!(error.is_some_and(|why| why.contains("control plane")));
    world.nodes.clear();
    world.survey();
    world.request("a");
    assert_eq!(world.survey().len(), 1);
}

#[test]
fn an_unreadable_request_is_reported_and_kept() {
    let mut world = World::with(vec![row("a")]);
    world.stored.data.insert(TO_DELETE.into(), Value::from("all").to_string());
    assert!(world.survey().is_empty() && world.survey().is_empty());
    assert!(world.stored.report().blind_spots[0].starts_with("delete.json is ignored"));
    assert_eq!(world.stored.data[TO_DELETE], "\"all\"");
}

#[test]
fn nothing_is_deleted_that_has_a_machine_or_was_not_asked_for() {
    let mut deletions = 0;
    for seed in seeds(200) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::with(["0", "1", "2"].map(row).into());
        for _ in 0..30 {
            let name = random.u8(..3).to_string();
            match random.u8(..7) {
                0 => world.machines.push(machine(&name, None)),
                1 => world.machines.push(machine("restored", Some(&format!("id-{name}")))),
                2 | 3 => world.machines.truncate(1),
                4 => world.request(&name),
                5 => world.is_blind = random.bool(),
                _ => world.tracker = OrphanTracker::resume(&world.stored),
            }
            let asked = world.stored.requests().unwrap_or_default();
            for DeleteCall { orphan, .. } in world.survey() {
                let owns = |m: &Arc<Machine>| {
                    m.uid() == orphan.machine_uid || m.provider_id() == Some(&orphan.provider_id)
                };
                assert!(!world.machines.iter().any(owns), "seed {seed}");
                assert!(asked.iter().any(|request| request.is_same(&orphan)), "seed {seed}");
                world.tracker.record_reply(&orphan, Err(ErrorKind::Throttled.because("")).into());
                deletions += 1;
            }
        }
    }
    assert!(deletions > 0);
}
