//! Emptying a Node.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kit_plan::drain::{Drain, Next, Obstacle, Pod};
use machine_api::{Phase, names};
use machine_plan::{conditions::DRAINED, machine::Verb};
use serde_json::{Value, json};

use crate::{
    at,
    model::{Fault, Life, Origin, Traits, World},
    object,
};

fn pod(name: &str, mut metadata: Value) -> Pod {
    (metadata["namespace"], metadata["name"], metadata["uid"]) =
        (json!("ns"), json!(name), json!(name));
    object::<ObjectMeta>(metadata).into()
}

fn drain_of(pods: &[Pod]) -> Drain {
    let mut drain = Drain::default();
    assert_eq!(drain.next(false, at(0)), Next::List);
    drain.listed(pods.to_vec());
    drain
}

#[test]
fn daemon_set_and_mirror_pods_stay_and_ownerless_ones_go() {
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true});
    let pods = [
        pod("daemon", json!({"ownerReferences": [owner]})),
        pod("mirror", json!({"annotations": {"kubernetes.io/config.mirror": "x"}})),
        pod("ownerless", json!({})),
    ];
    let evict = Next::Evict { pods: pods[2..].to_vec(), grace_seconds: None };
    assert_eq!(drain_of(&pods).next(false, at(0)), evict);
    assert_eq!(drain_of(&pods[..2]).next(false, at(0)), Next::Done);
}

#[test]
fn a_refused_eviction_is_named_and_tried_again_later() {
    let pods = [pod("web", json!({}))];
    let mut drain = drain_of(&pods);
    drain.evicted(&pods[0], Err("budget web".into()), at(0));
    let blocked = Obstacle::Refused(vec![("ns/web".into(), "budget web".into())]);
    let retry_at = at(0) + Duration::from_millis(500);
    assert_eq!(drain.next(false, at(0)), Next::Wait(blocked, Some(retry_at)));
    assert!(matches!(drain.next(false, retry_at), Next::Evict { .. }));
}

#[test]
fn terminating_pods_are_waited_for_unless_the_node_is_unreachable() {
    let drain = drain_of(&[pod("web", json!({"deletionTimestamp": at(0)}))]);
    let leaving = Obstacle::Terminating(vec!["ns/web".into()]);
    assert_eq!(drain.next(false, at(0)), Next::Wait(leaving, None));
    assert_eq!(drain.next(true, at(0)), Next::Done);
}

/// A Machine with this annotation, whose deletion has just met a spent budget.
fn blocked(key: &str, value: &str) -> World {
    let mut world = World::new(0, Traits::default(), Origin::Set);
    world.run_to(|world| world.is_in(Phase::Running));
    world.edit(json!({"metadata": {"annotations": {key: value}}}));
    world.suffer(Fault::BudgetSpent(true));
    world.suffer(Fault::Hook("preTerminate"));
    world.suffer(Fault::Delete);
    world.run(1);
    world
}

fn drained(world: &World) -> (&str, &str) {
    let condition = world.machine().condition(DRAINED).expect("a Drained condition");
    (&condition.status, &condition.reason)
}

#[test]
fn a_drain_s_time_limit_outlasts_a_restart() {
    let mut world = blocked(names::DRAIN_TIMEOUT, "1m");
    world.run(40);
    world.suffer(Fault::Crash);
    world.run(18);
    assert_eq!(drained(&world), ("False", "DrainError"));
    world.run(3);
    assert_eq!(drained(&world), ("True", "DrainTimedOut"));
}

#[test]
fn an_unreadable_time_limit_is_no_limit_and_is_reported() {
    let mut world = blocked(names::DRAIN_TIMEOUT, "soon");
    world.run_quietly();
    assert_eq!(world.waiting(), Some("EvictionRefused"));
    assert!(world.machine().condition(DRAINED).unwrap().message.contains("is ignored"));
}

#[test]
fn an_excluded_node_is_not_cordoned() {
    let world = blocked(names::EXCLUDE_NODE_DRAINING, "");
    assert_eq!(drained(&world), ("True", "DrainExcluded"));
    assert!(!world.nodes.hosts[0].node.cordoned);
}

#[test]
fn volumes_get_a_bounded_time_to_detach() {
    let mut world = blocked("note", "");
    world.nodes.hosts[0].node.volumes_attached = 1;
    world.mend();
    world.run(100);
    assert_eq!(world.waiting(), Some("VolumesAttached"));
    world.run(30);
    assert!(world.calls.contains(&Verb::Delete));
}

fn replica(name: &str, of: &str) -> Pod {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": of, "uid": of, "controller": true});
    pod(name, json!({"ownerReferences": [owner]}))
}

#[test]
fn a_pod_that_comes_back_is_not_evicted_again() {
    let pods = [replica("web-1", "web"), replica("web-2", "web"), pod("bare-1", json!({}))];
    let mut drain = drain_of(&pods);
    drain.evicted(&pods[0], Ok(()), at(0));
    drain.evicted(&pods[2], Ok(()), at(0));
    let back = [replica("web-3", "web"), pod("bare-2", json!({}))];
    // The scheduler chose this Node for `db-1` just before the cordon.
    let due = [pods[1].clone(), replica("db-1", "db")];
    drain.listed([&back[..], &due].concat());
    assert_eq!(drain.next(false, at(0)), Next::Evict { pods: due.to_vec(), grace_seconds: None });
    drain.listed(back.to_vec());
    assert_eq!(drain.next(false, at(0)), Next::Done);
}

#[test]
fn a_budget_does_not_hold_the_pods_of_an_instance_that_is_gone() {
    let mut world = blocked("note", "");
    world.suffer(Fault::Vanish);
    world.run(60);
    assert_eq!(drained(&world), ("True", "InstanceGone"));
    world.suffer(Fault::HooksRemoved);
    world.run(10);
    assert!(world.stored().is_none() && world.nodes.hosts.is_empty());
}

#[test]
fn a_budget_holds_the_pods_of_a_silent_node_whose_instance_exists() {
    let mut world = blocked("note", "");
    world.clouds[0].servers[0].life = Life::Stopped;
    world.run(120);
    assert!(world.run_quietly().iter().all(|verb| *verb == Verb::Exists));
    assert_eq!(world.waiting(), Some("EvictionRefused"));
}
