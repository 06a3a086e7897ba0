//! What a set must not adopt or delete, and how it replaces the Machines that it releases.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use machine_api::names;
use machine_disruption::CONTROL_PLANE;
use machine_plan::{conditions::WAITING, node::Node, set};
use serde_json::{Value, json};

use crate::{at, model::Fleet, object, patched};

const ROLE: &str = "machine.openshift.io/cluster-api-machine-role";

/// Each way in which a Machine shows that it is of the control plane.
fn signs() -> [Value; 5] {
    [
        json!({"metadata": {"labels": {ROLE: "master"}}}),
        json!({"metadata": {"labels": {"machine.openshift.io/cluster-api-machine-type": "master"}}}),
        json!({"spec": {"metadata": {"labels": {CONTROL_PLANE[1]: ""}}}}),
        json!({"status": {"nodeRef": {"name": "master"}}}),
        json!({"spec": {"providerID": "master"}}),
    ]
}

fn beside_a_control_plane_node(replicas: i32) -> Fleet {
    let mut fleet = Fleet::of(replicas, 0);
    let name = "master".into();
    let provider_id = Some("master".into());
    let labels = [(CONTROL_PLANE[0].into(), String::new())].into_iter().collect();
    fleet.nodes = [Node { name, provider_id, labels, ..Node::default() }].into_iter().collect();
    fleet
}

/// Adds an ownerless Machine that the set selects, and whose name begins as the set's own do.
fn add_master(fleet: &mut Fleet, sign: &Value) {
    let metadata = json!({"name": "set-master-0", "uid": "m", "labels": {"set": "a"}});
    fleet
        .machines
        .push(Arc::new(object(patched(&json!({"metadata": metadata, "spec": {}}), sign))));
}

/// The reason and message of the set's condition `Waiting`.
fn waiting(fleet: &Fleet, now: i64) -> Option<(String, String)> {
    let set = patched(&fleet.set, &set::report(fleet.seen(), None, at(now)).patch?);
    set.status?.conditions.get(WAITING).map(|c| (c.reason.clone(), c.message.clone()))
}

#[test]
fn only_a_set_of_the_control_plane_adopts_a_machine_of_it() {
    for sign in signs() {
        let mut fleet = beside_a_control_plane_node(0);
        add_master(&mut fleet, &sign);
        assert_eq!(set::plan(fleet.seen()), [], "{sign}");

        fleet.set.spec.template.metadata.labels.insert(ROLE.into(), "master".into());
        fleet.set.spec.replicas = 1;
        fleet.settle();
        assert!(fleet.machines[0].controller().is_some() && fleet.made.is_empty(), "{sign}");
    }
}

#[test]
fn a_worker_set_releases_a_control_plane_machine_that_it_adopted_earlier() {
    for (sign, replicas) in signs().iter().flat_map(|sign| [(sign, 0), (sign, 1)]) {
        let mut fleet = beside_a_control_plane_node(0);
        add_master(&mut fleet, sign);
        let owners = set::new_machine(&fleet.set, "any").metadata.owner_references;
        fleet.edit(0, json!({"metadata": {"ownerReferences": owners}}));
        fleet.set.spec.replicas = replicas;
        fleet.settle();
        let master = &fleet.machines[0];
        assert!(master.controller().is_none() && !master.is_deleting(), "{sign}");
        assert_eq!(fleet.made.len() as i32, replicas, "{sign}");
    }
}

#[test]
fn a_worker_sets_own_machine_that_joined_the_control_plane_is_neither_replaced_nor_deleted() {
    let mut fleet = beside_a_control_plane_node(2);
    fleet.set.annotations_mut().insert(names::REPLACE_FAILED.into(), "true".into());
    fleet.edit(0, json!({"metadata": {"annotations": {names::DELETE_MACHINE[0]: "yes"}}}));
    fleet.edit(0, json!({"status": {"phase": "Failed", "nodeRef": {"name": "master"}}}));
    assert!(set::replace(fleet.seen(), at(0)).is_empty());
    for replicas in [2, 1, 0] {
        assert_eq!(waiting(&fleet, 0), None);
        fleet.set.spec.replicas = replicas;
        fleet.settle();
        let state = (fleet.made.len(), fleet.size(), fleet.machines[0].is_deleting());
        assert_eq!(state, (2, replicas.max(1), false));
    }
    let (reason, message) = waiting(&fleet, 0).unwrap();
    assert!(reason == "ControlPlaneMachine" && message.contains(&fleet.made[0]), "{message}");
}

/// One second of the set's work.
fn work(fleet: &mut Fleet, now: i64) {
    let known = fleet.machines.len();
    for _ in 0..2 {
        fleet.settle();
        if let Some(patch) = set::replace(fleet.seen(), at(now)).patch {
            fleet.set = patched(&fleet.set, &patch);
        }
    }
    for machine in &mut fleet.machines[known..] {
        Arc::make_mut(machine).metadata.creation_timestamp = Some(Time(at(now)));
    }
    fleet.machines.retain(|machine| !machine.is_deleting());
}

fn relabel(fleet: &mut Fleet, indices: impl IntoIterator<Item = usize>, value: &str) {
    for index in indices {
        fleet.edit(index, json!({"metadata": {"labels": {"set": value}}}));
    }
}

fn relabel_all(fleet: &mut Fleet, value: &str) {
    let count = fleet.machines.len();
    relabel(fleet, 0..count, value);
}

#[test]
fn a_label_that_keeps_being_rewritten_costs_one_machine_a_round() {
    type Meddler = fn(&mut Fleet, i64);
    let meddlers: [(&str, Meddler); 3] = [
        ("rewritten", |fleet, _| relabel_all(fleet, "b")),
        ("rewritten, and then deleted by another set", |fleet, _| {
            fleet.machines.retain(|machine| machine.controller().is_some());
            relabel_all(fleet, "b");
        }),
        ("fought over", |fleet, now| relabel_all(fleet, if now % 2 == 0 { "b" } else { "a" })),
    ];
    for (what, meddle) in meddlers {
        let mut fleet = Fleet::of(1, 0);
        for (times, most) in [(10..99, 2), (99..279, 3), (279..639, 4)] {
            for now in times {
                meddle(&mut fleet, now);
                work(&mut fleet, now);
            }
            assert_eq!(fleet.made.len(), most, "{what}");
        }
    }
}

#[test]
fn a_set_names_the_rewritten_label_and_goes_on_once_its_machine_is_back() {
    let mut fleet = Fleet::of(1, 0);
    for now in [10, 11] {
        assert_eq!(waiting(&fleet, now), None);
        relabel_all(&mut fleet, "b");
        work(&mut fleet, now);
    }
    assert!(fleet.machines.iter().all(|machine| machine.controller().is_none()));
    let (reason, message) = waiting(&fleet, 12).unwrap();
    let cause = format!("the label set of {} was set to \"b\"", fleet.made[1]);
    assert!(reason == "MachinesRelabelled" && message.contains(&cause), "{message}");
    assert_eq!(set::replace(fleet.seen(), at(12)).again_at, Some(at(100)));

    // Only the released Machine's place waits.
    fleet.set.spec.replicas = 2;
    work(&mut fleet, 12);
    assert_eq!(fleet.made.len(), 3);

    relabel(&mut fleet, [1], "a");
    work(&mut fleet, 13);
    assert_eq!((fleet.made.len(), waiting(&fleet, 13)), (3, None));
    work(&mut fleet, 100_000);
    assert_eq!(fleet.set.annotations().get(names::RELEASES), None);
}

#[test]
fn a_person_can_set_every_machine_aside_but_a_replacement_that_leaves_too_waits() {
    let mut fleet = Fleet::of(150, 0);
    relabel(&mut fleet, 0..10, "aside");
    work(&mut fleet, 200);
    relabel(&mut fleet, [150], "aside");
    work(&mut fleet, 201);
    assert_eq!(fleet.made.len(), 160);
    relabel(&mut fleet, 10..150, "aside");
    work(&mut fleet, 202);
    assert_eq!(fleet.made.len(), 300);

    fleet.set.spec.template.metadata.labels.insert("mended".into(), "yes".into());
    work(&mut fleet, 203);
    assert_eq!((fleet.made.len(), waiting(&fleet, 203)), (301, None));
}
