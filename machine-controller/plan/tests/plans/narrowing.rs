//! A gate of part of a namespace answers as one of the whole would.

use std::sync::Arc;

use fastrand::Rng;
use kit_plan::{Parsed, Scope, meta};
use machine_api::{
    Machine, MachineSet, budget::MachineDisruptionBudget, deployment::MachineDeployment,
};
use machine_disruption::{
    Claim, Claims, Gate, NodeFacts, NodeState, Objects, Tally, Target, Whole, budgets_of, narrow,
};
use serde_json::{Value, json};

use crate::{at, object, seeds};

fn labels(rng: &mut Rng) -> Value {
    json!({rng.choice(["tier", "zone"]).expect("a key"): rng.char('a'..='d').to_string()})
}

/// One of `count` objects of the kind, or one that does not exist, or none.
fn metadata(rng: &mut Rng, name: String, owner_kind: &str, count: usize) -> Value {
    let uid = format!("{owner_kind}{}", rng.usize(..=count));
    let owner = json!({"apiVersion": "v1", "kind": owner_kind, "name": uid, "uid": uid, "controller": true});
    let owners = Vec::from_iter((rng.u8(..4) > 0).then_some(owner));
    let labels = labels(rng);
    json!({"name": name, "uid": name, "resourceVersion": "5", "labels": labels, "ownerReferences": owners})
}

fn spec(rng: &mut Rng) -> Value {
    let template = json!({"metadata": {"labels": labels(rng)}});
    json!({"replicas": rng.u8(..4), "selector": {}, "template": template})
}

fn node(name: &str) -> Option<NodeState> {
    let number: u8 = name.strip_prefix("Machine")?.parse().ok()?;
    let facts = NodeFacts {
        is_ready: !number.is_multiple_of(7),
        is_cordoned: false,
        is_deleting: false,
        is_terminating: false,
        is_updating: false,
    };
    (!number.is_multiple_of(5)).then(|| NodeState {
        uid: name.into(),
        version: "5".into(),
        facts,
        ready_since: Some(at(0)),
        zone: Some((number % 3).to_string()),
        protected_by: None,
    })
}

fn counts(tally: &Tally) -> String {
    let mut absences: Vec<_> = tally.absences.iter().map(ToString::to_string).collect();
    absences.sort();
    format!("{:?}", (&tally.budget.name, tally.expected, tally.out, &tally.zones, absences))
}

#[test]
fn a_narrowed_gate_gives_the_same_answers_and_keeps_others_claims() {
    let now = at(10);
    let mut narrowed = 0;
    for seed in seeds(500) {
        let rng = &mut Rng::with_seed(seed);
        let mut with_spec = |name, owners| {
            let metadata = metadata(rng, name, "MachineDeployment", owners);
            json!({"metadata": metadata, "spec": spec(rng)})
        };
        let deployments: &Vec<Arc<MachineDeployment>> =
            &(0..3).map(|n| object(with_spec(format!("MachineDeployment{n}"), 0))).collect();
        let sets: &Vec<Arc<MachineSet>> =
            &(0..8).map(|n| object(with_spec(format!("MachineSet{n}"), 3))).collect();
        let machine = |number| {
            let name = format!("Machine{number}");
            let status = json!({"nodeRef": {"name": name}});
            object(
                json!({"metadata": metadata(rng, name, "MachineSet", 8), "spec": {}, "status": status}),
            )
        };
        let machines: &Vec<Arc<Machine>> = &(0..16).map(machine).collect();
        let budget = |number| {
            let selector = json!({"matchLabels": labels(rng)});
            let spec = json!({"selector": selector, "maxUnavailable": rng.u8(1..6), "maxZones": 2});
            let object = object(json!({"metadata": {"name": format!("b{number}")}, "spec": spec}));
            Parsed { object, unreadable: (rng.u8(..20) == 0).then(|| "spec".into()) }
        };
        let budgets: &Vec<Parsed<MachineDisruptionBudget>> = &(0..3).map(budget).collect();
        let target = Target::MachineSet(format!("MachineSet{}", rng.u8(..8)));
        let claim = Claim::new(&format!("Machine{}", rng.u8(..16)), target, "5", now);
        let claims = &Claims::default().lease("ns", &[claim]).metadata.into();

        let all = Objects { machines, sets, deployments, budgets, claims, node: &node };
        let whole = Gate::new(all, now);
        let asked = &machines[rng.usize(..16)..][..1];
        let budgets = &budgets_of(asked, budgets.clone());
        let within = |scope: &Scope| scope.pick(machines);
        let part = narrow(Whole { machines: &within, sets, deployments, claims }, asked, budgets);
        narrowed += usize::from(part.machines.len() < machines.len());
        let gate =
            Gate::new(Objects { machines: &part.machines, sets: &part.sets, budgets, ..all }, now);

        let name = meta::name(&asked[0].metadata);
        let answers = |gate: &Gate| {
            let tallies: Vec<_> = gate.tallies_of(name).map(counts).collect();
            let hold = gate.check(name).map_err(|hold| hold.reason());
            (tallies, hold, gate.outage(name), gate.needs_claim(name), gate.claims_with(Vec::new()))
        };
        assert_eq!(answers(&gate), answers(&whole), "seed {seed}");
    }
    assert!(narrowed > 0, "nothing was ever left out");
}
