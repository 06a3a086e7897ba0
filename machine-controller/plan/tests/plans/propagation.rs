//! Edits of a set's template that reach its Machines and their Nodes.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::{self as core, Taint};
use machine_api::{Machine, MachineSet, names};
use machine_plan::{
    machine::{
        Memory, Observed, Request, Step, concerns_machines,
        propagation::{ANNOTATION, LEDGER, VALID},
    },
    node::Node,
    record::Record,
    routing::Cluster,
    set,
};
use serde_json::json;

use crate::{
    at,
    model::{Nodes, Origin, Pools, Traits, World},
    object, patched, seeds,
};

/// Labels as `key=value` and taints as `key=value:Effect`, in the fields of a Machine's spec.
fn marks(text: &str) -> (BTreeMap<String, String>, Vec<Taint>) {
    let mut labels = BTreeMap::new();
    let mut taints = Vec::new();
    for (key, rest) in text.split_whitespace().filter_map(|word| word.split_once('=')) {
        match rest.split_once(':') {
            None => drop(labels.insert(key.into(), rest.into())),
            Some((value, effect)) => {
                taints.push(object(json!({"key": key, "value": value, "effect": effect})));
            }
        }
    }
    (labels, taints)
}

fn spelt(labels: &BTreeMap<String, String>, taints: &[Taint]) -> String {
    let taint = |t: &Taint| format!("{}={}:{}", t.key, t.value.as_deref().unwrap_or(""), t.effect);
    let labels = labels.iter().map(|(key, value)| format!("{key}={value}"));
    let mut words: Vec<String> = labels.chain(taints.iter().map(taint)).collect();
    words.sort();
    words.join(" ")
}

/// A set, one of its Machines, and that one's Node.
struct Site {
    set: MachineSet,
    machine: Machine,
    node: core::Node,
    memory: Memory,
    seconds: i64,
}

impl Site {
    /// The Machine has just been made.
    fn newborn(template: &str, propagate: Option<&str>) -> Self {
        let mut set: MachineSet = object(json!({
            "metadata": {"namespace": "ns", "name": "set", "uid": "set"}, "spec": {},
        }));
        let spec = &mut set.spec.template.spec;
        (spec.metadata.labels, spec.taints) = marks(template);
        let machine = patched(&set::new_machine(&set, "m"), &json!({"metadata": {"uid": "a"}}));
        let node =
            object(json!({"metadata": {"name": "n", "uid": "n"}, "spec": {"providerID": "id"}}));
        let mut site = Self { set, machine, node, memory: Memory::default(), seconds: 0 };
        site.ask(propagate);
        site
    }

    /// Its provider has given the label `spot`, and its Node has registered with `own`.
    fn join(&mut self, own: &str) {
        let record = r#"{"uid":"a","number":1,"state":{"settled":{}},"nodeLabels":["spot"]}"#;
        let settled = json!({
            "metadata": {"annotations": {names::ATTEMPT: record}},
            "spec": {"providerID": "id", "metadata": {"labels": {"spot": "yes"}}},
        });
        self.machine = patched(&self.machine, &settled);
        self.mark_node(own);
        self.settle();
    }

    fn running(template: &str, propagate: Option<&str>, own: &str) -> Self {
        let mut site = Self::newborn(template, propagate);
        site.settle();
        site.join(own);
        site
    }

    fn ask(&mut self, words: Option<&str>) {
        self.set = patched(&self.set, &json!({"metadata": {"annotations": {ANNOTATION: words}}}));
    }

    fn edit(&mut self, template: &str) {
        let spec = &mut self.set.spec.template.spec;
        (spec.metadata.labels, spec.taints) = marks(template);
    }

    fn mark_node(&mut self, text: &str) {
        let (labels, taints) = marks(text);
        self.node.metadata.labels.get_or_insert_default().extend(labels);
        self.node.spec.get_or_insert_default().taints.get_or_insert_default().extend(taints);
    }

    fn next(&mut self) -> Step {
        self.seconds += 5;
        let seen = Observed {
            machine: &self.machine,
            set: Some(&self.set),
            machines: &crate::model::Peers::default(),
            nodes: &Nodes::from_iter([Node::from(self.node.clone())]),
            claims: &Pools::default(),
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
        self.memory.next(seen, at(self.seconds))
    }

    /// Makes the next write, if there is one, and tells the planner `outcome`.
    fn write(&mut self, outcome: Result<(), String>) -> Option<Request> {
        let step = self.next();
        match &step {
            Step::Patch { patch, .. } | Step::PatchStatus { patch, .. } => {
                self.machine = patched(&self.machine, patch);
            }
            Step::PatchNode { patch, .. } => self.node = patched(&self.node, patch),
            _ => {}
        }
        step.request().inspect(|request| self.memory.requested(*request, outcome, at(self.seconds)))
    }

    /// Gives the number of writes.
    fn settle(&mut self) -> usize {
        // Long enough for any back-off to end.
        let writes = (0..24).filter(|_| self.write(Ok(())).is_some()).count();
        assert!(writes < 10, "it does not settle");
        writes
    }

    fn on_node(&self) -> String {
        let node = Node::from(self.node.clone());
        spelt(&node.labels.clone().into_iter().collect(), &node.taints)
    }

    fn on_machine(&self) -> String {
        spelt(&self.machine.spec.metadata.labels, &self.machine.spec.taints)
    }
}

const BOTH: Option<&str> = Some("labels,taints");

#[test]
fn additions_changes_and_removals_reach_the_node_in_four_writes() {
    let mut site =
        Site::running("a=1 b=1 t=1:NoSchedule u=1:NoSchedule", BOTH, "k=1 k=1:NoExecute");
    site.edit("a=2 c=1 t=2:NoSchedule u=1:NoExecute");
    assert_eq!(site.settle(), 4);
    assert_eq!(site.on_machine(), "a=2 c=1 spot=yes t=2:NoSchedule u=1:NoExecute");
    assert_eq!(site.on_node(), "a=2 c=1 k=1 k=1:NoExecute spot=yes t=2:NoSchedule u=1:NoExecute");
    site.mark_node("b=1");
    site.memory = Memory::default();
    assert_eq!(site.settle(), 0);
}

#[test]
fn only_what_is_asked_for_is_propagated() {
    for (words, expected) in [
        (None, "a=1 spot=yes t=1:NoSchedule"),
        (Some(" Labels\r\n"), "spot=yes t=1:NoSchedule"),
        (Some("lables, taints"), "a=1 spot=yes"),
    ] {
        let mut site = Site::running("a=1 t=1:NoSchedule", words, "");
        site.edit("");
        site.settle();
        assert_eq!(site.on_node(), expected);
        let complaint = site.machine.condition(VALID).map(|c| c.message.contains("\"lables\""));
        assert_eq!(complaint, (words == Some("lables, taints")).then_some(true));
    }
}

#[test]
fn what_others_put_there_stays_though_the_template_had_it_too() {
    let mut site = Site::running("kubelet=1 spot=yes", BOTH, "kubelet=1");
    site.mark_node("admin=1 admin=1:NoSchedule");
    site.machine.spec.metadata.labels.insert("person".into(), "1".into());
    site.settle();
    let before = site.on_node();
    for template in ["kubelet=1 spot=no admin=1 admin=1:NoSchedule person=1", ""] {
        site.edit(template);
        site.settle();
        assert_eq!(site.on_node(), before);
    }
    assert_eq!(site.on_machine(), "person=1 spot=yes");
}

#[test]
fn the_record_says_which_labels_are_the_provider_s_at_no_extra_write() {
    let mut world = World::new(0, Traits::default(), Origin::Set);
    world.edit(json!({"spec": {"providerSpec": {"value": {"spot": true}}}}));
    world.run(60);
    let record = Record::of(world.machine()).unwrap().unwrap();
    assert_eq!(record.node_labels, ["spot".to_owned()].into());
    assert_eq!(world.writes, ["machine", "machine", "event", "node", "status"]);
}

#[test]
fn a_refused_edit_is_explained_and_does_not_hold_up_the_node() {
    let mut site = Site::running("a=1", BOTH, "");
    // So that it needs nothing of a provider, which would be the first thing to tell of.
    let status = json!({"addresses": [{"type": "Hostname", "address": "n"}], "conditions": null});
    site.machine = patched(&site.machine, &json!({"status": status}));
    site.node.status = crate::object(json!({"conditions": [{"type": "Ready", "status": "True"}]}));
    site.memory = Memory::default();
    site.settle();
    site.edit("a=2");
    assert_eq!(site.next().request(), Some(Request::Patch));
    for _ in 0..10 {
        site.memory.requested(Request::Patch, Err("denied".into()), at(site.seconds));
    }
    site.node.metadata.labels = None;
    assert_eq!([(); 2].map(|()| site.write(Ok(()))), [Some(Request::PatchNode), None]);
    assert_eq!(site.write(Ok(())), Some(Request::PatchStatus));
    assert!(site.machine.condition("Waiting").is_some_and(|c| c.message.contains("denied")));
    site.settle();
    assert_eq!(site.on_node(), "a=2 spot=yes");
}

#[test]
fn opting_in_later_takes_over_the_template_s_keys_and_opting_out_leaves_them() {
    let mut site = Site::running("a=1 b=1", None, "");
    site.ask(BOTH);
    assert_eq!(site.settle(), 1);
    site.edit("b=1");
    site.settle();
    site.ask(None);
    site.edit("");
    site.settle();
    assert_eq!((site.on_node().as_str(), site.machine.annotation(LEDGER)), ("b=1 spot=yes", None));
}

#[test]
fn an_edit_just_after_a_machine_was_made_reaches_it() {
    let mut site = Site::newborn("a=1 t=1:NoSchedule", BOTH);
    site.edit("b=1");
    site.settle();
    site.join("");
    assert_eq!(site.on_node(), "b=1 spot=yes");
}

#[test]
fn a_namesake_of_its_set_changes_nothing() {
    let mut site = Site::running("a=1", BOTH, "");
    site.set.metadata.uid = Some("another".into());
    site.edit("");
    assert_eq!(site.settle(), 0);
}

#[test]
fn machines_are_woken_only_for_what_matters_to_them() {
    let template = json!({"spec": {"template": {"spec": {"metadata": {"labels": {"b": "1"}}}}}});
    let annotated = |key: &str| json!({"metadata": {"annotations": {key: "taints"}}});
    for (words, change, wakes) in [
        (BOTH, json!({"spec": {"replicas": 9}, "status": {"replicas": 3}}), false),
        (BOTH, annotated(names::NEXT_SERIAL), false),
        (Some("taints"), template.clone(), false),
        (BOTH, template, true),
        (BOTH, annotated(ANNOTATION), true),
        (None, annotated(machine_plan::machine::fallback::ANNOTATION), true),
    ] {
        let old = Site::newborn("a=1", words).set;
        assert_eq!(concerns_machines(Some(&old), &patched(&old, &change)), wakes, "{change}");
    }
}

#[test]
fn any_edits_with_crashes_and_lost_replies_end_in_the_template_and_others_marks() {
    const OTHERS: &str = "k=1 k=1:NoExecute";
    for seed in seeds(40) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let template = |rng: &mut fastrand::Rng| {
            let slots = ["a=_", "b=_", "spot=_", "t=_:NoSchedule", "t=_:NoExecute"];
            let chosen = slots.map(|slot| (slot, rng.u8(..3))).into_iter().filter(|(_, v)| *v > 0);
            let words = Vec::from_iter(chosen.map(|(slot, v)| slot.replace('_', &v.to_string())));
            format!("{} {}", words.join(" "), if rng.bool() { OTHERS } else { "" })
        };
        let mut last = template(&mut rng);
        let mut site = Site::running(&last, BOTH, OTHERS);
        for _ in 0..rng.u8(5..40) {
            match rng.u8(..6) {
                0 | 1 => {
                    last = template(&mut rng);
                    site.edit(&last);
                }
                2 => site.memory = Memory::default(),
                3 => drop(site.write(Err("timed out".into()))),
                _ => drop(site.write(Ok(()))),
            }
            assert!(site.on_node().contains(&format!("{OTHERS} spot=yes")), "SEEDS={seed}..");
        }
        site.settle();
        let (labels, taints) = marks(&format!("{} {OTHERS} spot=yes", last.replace(OTHERS, "")));
        assert_eq!(site.on_node(), spelt(&labels, &taints), "SEEDS={seed}..");
        assert!(site.machine.annotation(LEDGER).is_some_and(|text| !text.contains("leaving")));
    }
}
