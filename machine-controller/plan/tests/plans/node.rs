//! Which Node a Machine takes for its own, what it gives it, and when it may cordon it.

use std::time::Duration;

use machine_api::{Machine, names};
use machine_plan::{
    machine::{Memory, Observed, Step},
    node::{Health, Node},
    routing::Cluster,
};
use serde_json::{Value, json};

use crate::{at, model::Nodes, object, patched};

const ID: &str = "cloud:///zone/i-1";
const IP: &str = "10.0.0.1";

/// A Machine whose provider has vouched for its instance, with `changes` made to it.
fn machine(changes: Value) -> Machine {
    let record = r#"{"uid":"a","number":1,"state":{"settled":{}}}"#;
    let machine = object(json!({
        "metadata": {
            "namespace": "ns", "name": "m", "uid": "a", "finalizers": [names::FINALIZER],
            "annotations": {names::ATTEMPT: record},
        },
        "spec": {"providerID": ID},
        "status": {"addresses": [{"type": "InternalIP", "address": IP}]},
    }));
    patched(&machine, &changes)
}

fn node(name: &str, provider_id: Option<&str>) -> Node {
    Node {
        name: name.into(),
        uid: format!("{name}-uid"),
        resource_version: "7".into(),
        provider_id: provider_id.map(Into::into),
        internal_ips: vec![IP.into()],
        ..Node::default()
    }
}

/// The first step after any short wait.
pub fn step(machine: &Machine, nodes: &Nodes) -> Step {
    let seen = Observed {
        machine,
        set: None,
        machines: &crate::model::Peers::default(),
        nodes,
        claims: &crate::model::Pools::default(),
        joins: &crate::join::Joins::default(),
        providers: &[],
        cluster: &Cluster::default(),
        secret_version: &|_| None,
        secret_digest: &|_| None,
        repair: &machine_plan::health::Repair::NotHeld,
        permit: None,
        slowed_by: &|_| None,
        resync: Duration::from_secs(600),
    };
    let mut memory = Memory::default();
    memory.next(seen, at(0));
    memory.next(seen, at(10))
}

/// The Node that is written to, or else the reason for waiting.
fn outcome(machine: &Machine, nodes: &Nodes) -> String {
    match step(machine, nodes) {
        Step::PatchNode { node, .. } => node.name.clone(),
        Step::PatchStatus { patch, .. } => {
            let machine = patched(machine, &patch);
            machine.condition("Waiting").map(|c| c.reason.clone()).unwrap_or_default()
        }
        step => panic!("{step:?}"),
    }
}

fn among<const N: usize>(nodes: [Node; N]) -> String {
    outcome(&machine(json!({})), &nodes.into_iter().collect())
}

#[test]
fn a_provider_id_counts_before_an_address() {
    assert_eq!(among([node("by-ip", None), node("by-id", Some(ID))]), "by-id");
    assert_eq!(among([node("by-ip", None)]), "by-ip");
}

#[test]
fn an_address_does_not_count_on_the_node_of_another_instance() {
    assert_eq!(among([node("n", Some("cloud:///zone/i-2"))]), "NodeNotJoined");
    assert_eq!(among([node("n", Some("cloud:///I-1"))]), "n");
}

#[test]
fn an_address_that_two_nodes_have_links_neither() {
    assert_eq!(among([node("a", None), node("b", None)]), "NodeAmbiguous");
}

#[test]
fn of_two_nodes_of_one_instance_the_ready_one_is_taken() {
    let ready = Node { health: Health::Ready { since: at(0) }, ..node("a", Some(ID)) };
    assert_eq!(among([ready, node("b", Some(ID))]), "a");
}

#[test]
fn a_node_is_not_taken_from_a_machine_that_exists() {
    let annotations = [(names::NODE_MACHINE.into(), "ns/other".into())].into_iter().collect();
    let mut nodes = Nodes::from_iter([Node { annotations, ..node("n", Some(ID)) }]);
    assert_eq!(outcome(&machine(json!({})), &nodes), "n");
    nodes.machines.push("ns/other".into());
    assert_eq!(outcome(&machine(json!({})), &nodes), "NodeTaken");
}

#[test]
fn a_copied_manifest_neither_claims_nor_cordons_the_original_s_node() {
    let nodes = Nodes::from_iter([node("n", Some(ID))]);
    for deleted in [None, Some(at(0))] {
        let copy = machine(json!({"metadata": {"uid": "copy", "deletionTimestamp": deleted}}));
        assert_eq!(outcome(&copy, &nodes), "NoProviderSpec");
    }
}

#[test]
fn a_later_node_with_the_same_name_and_address_is_not_cordoned() {
    let deleted = |uid| {
        machine(json!({
            "metadata": {"deletionTimestamp": at(0)},
            "status": {"nodeRef": {"name": "n", "uid": uid}},
        }))
    };
    let nodes = Nodes::from_iter([node("n", None)]);
    assert_eq!(outcome(&deleted("n-uid"), &nodes), "n");
    assert_eq!(outcome(&deleted("earlier"), &nodes), "");
}

#[test]
fn control_plane_nodes_are_cordoned_one_at_a_time() {
    let master = |name, id, cordoned| Node {
        labels: [("node-role.kubernetes.io/master".into(), String::new())].into_iter().collect(),
        cordoned,
        ..node(name, Some(id))
    };
    let nodes = |cordoned| Nodes::from_iter([master("n", ID, false), master("o", "i-2", cordoned)]);
    let deleted = machine(json!({"metadata": {"deletionTimestamp": at(0)}}));
    assert!(matches!(step(&deleted, &nodes(false)), Step::PatchNode { exclusive: true, .. }));
    assert_eq!(outcome(&deleted, &nodes(true)), "ControlPlaneBusy");
}

#[test]
fn only_what_the_node_lacks_is_carried_and_its_own_taints_stay() {
    let taint = |key| json!({"key": key, "effect": "NoSchedule"});
    let machine = machine(json!({"spec": {
        "metadata": {"labels": {"has": "1", "lacks": "2"}, "annotations": {"note": "3"}},
        "taints": [taint("ours")],
    }}));
    let mut node = Node {
        labels: object(json!({"has": "1", "theirs": "4"})),
        taints: object(json!([taint("theirs")])),
        ..node("n", Some(ID))
    };
    let Step::PatchNode { patch, .. } = step(&machine, &Nodes::from_iter([node.clone()])) else {
        panic!("nothing is carried");
    };
    let annotations = json!({"note": "3", names::NODE_MACHINE: "ns/m"});
    let metadata = json!({
        "uid": "n-uid", "resourceVersion": "7", "labels": {"lacks": "2"}, "annotations": annotations,
    });
    let taints = json!([taint("theirs"), taint("ours")]);
    assert_eq!(patch, json!({"metadata": metadata, "spec": {"taints": taints}}));

    node.labels.insert("lacks".into(), "2".into());
    (node.annotations, node.taints) = (object(annotations), object(taints));
    node.health = machine_plan::node::Health::Ready { since: at(0) };
    assert_eq!(outcome(&machine, &Nodes::from_iter([node])), "");
}
