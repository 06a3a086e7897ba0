//! Edits of a set's template that reach its existing Machines and their Nodes.
//!
//! ```text
//! template ─> the Machine's spec and ledger ─> the Node ─> the ledger, once a removal is done
//! ```

mod ledger;

use std::collections::BTreeSet;

use k8s_openapi::{api::core::v1::Taint, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kit_plan::{meta, patch, time::sooner};
use kube::ResourceExt;
use machine_api::{Condition, Machine, MachineSet};
use serde_json::{Value, json};

use self::ledger::{Entries, Keys, Ledger, OnNode, entries, id};
use super::{Flow, Planner, Request, Stop};
use crate::node::Node;

/// Annotation on a MachineSet: `labels`, `taints`, or both with a comma.
pub const ANNOTATION: &str = "millwright.dev/propagate";
/// Annotation on a Machine: which of its labels and taints are its template's.
pub const LEDGER: &str = "millwright.dev/propagated";
/// Condition on a Machine, while its set's annotation has a word that means nothing.
pub const VALID: &str = "PropagationValid";

/// The words of the annotation.
#[derive(Clone, Copy, Default)]
pub(crate) struct Words<'a> {
    pub labels: bool,
    pub taints: bool,
    /// The last that means nothing.
    pub unknown: Option<&'a str>,
}

impl<'a> Words<'a> {
    pub fn of(owner: &'a ObjectMeta) -> Self {
        let text = owner.annotations.as_ref().and_then(|all| all.get(ANNOTATION));
        text.map(|text| Self::read(text)).unwrap_or_default()
    }

    pub fn read(text: &'a str) -> Self {
        let mut words = Self::default();
        for word in
            actuator_api::text::decode_str(text).split(|c: char| c == ',' || c.is_whitespace())
        {
            match word.to_ascii_lowercase().as_str() {
                "" => {}
                "labels" => words.labels = true,
                "taints" => words.taints = true,
                _ => words.unknown = Some(word),
            }
        }
        words
    }
}

/// What a set asks to be propagated.
#[derive(Default, PartialEq)]
pub(super) struct Wanted<'a> {
    labels: Option<&'a Entries>,
    taints: Option<&'a [Taint]>,
    unknown: Option<&'a str>,
}

impl<'a> Wanted<'a> {
    pub fn of(set: Option<&'a MachineSet>) -> Self {
        let Some(set) = set else { return Self::default() };
        let Words { labels, taints, unknown } = Words::of(&set.metadata);
        let template = &set.spec.template.spec;
        Self {
            labels: labels.then_some(&template.metadata.labels),
            taints: taints.then_some(&template.taints),
            unknown,
        }
    }
}

/// Records which of the Machine's labels and taints are from the set's template, where its ledger does not
/// say yet. A deployment does this before it edits that template, which would otherwise be a race.
pub(crate) fn start_ledger(machine: &mut Machine, set: &MachineSet) {
    let wanted = Wanted::of(Some(set));
    let old = ledger_of(machine);
    let in_both = |spec: &Entries, template: &Entries| {
        Keys::given(spec.keys().filter(|key| template.contains_key(*key)).cloned())
    };
    let spec = &machine.spec;
    let labels = || Some(in_both(&spec.metadata.labels, wanted.labels?));
    let taints = || Some(in_both(&entries(&spec.taints), &entries(wanted.taints?)));
    let new = Ledger {
        labels: old.labels.clone().or_else(labels),
        taints: old.taints.clone().or_else(taints),
    };
    if new != old {
        machine.annotations_mut().insert(LEDGER.into(), json!(new).to_string());
    }
}

fn ledger_of(machine: &Machine) -> Ledger {
    meta::json_annotation(&machine.metadata, LEDGER).unwrap_or_default()
}

/// The patch that removes from the Node what has left the template, and changes its taints' values.
/// The rest is `node::sync_patch`'s.
pub(super) fn node_patch(machine: &Machine, node: &Node) -> Option<Value> {
    let Ledger { labels, taints } = ledger_of(machine);
    let (label_keys, taint_keys) = (labels.unwrap_or_default(), taints.unwrap_or_default());
    let in_spec = entries(&machine.spec.taints);
    let mut labels = node.labels.clone();
    labels.retain(|key, _| {
        !label_keys.leaving.contains(key) || machine.spec.metadata.labels.contains_key(key)
    });
    let mut taints = node.taints.clone();
    taints.retain_mut(|taint| {
        let id = id(taint);
        let Some(value) = in_spec.get(&id) else { return !taint_keys.leaving.contains(&id) };
        if taint_keys.given.contains(&id) && taint.value.as_deref().unwrap_or_default() != value {
            taint.value = Some(value.clone());
        }
        true
    });
    let parts =
        |labels, taints| json!({"metadata": {"labels": labels}, "spec": {"taints": taints}});
    let mut patch =
        patch::difference(&parts(&node.labels, &node.taints), &parts(&labels, &taints))?;
    patch["metadata"]["uid"] = json!(node.uid);
    patch["metadata"]["resourceVersion"] = json!(node.resource_version);
    Some(patch).filter(|_| !node.deleting)
}

/// `taints` with just the ids and values of `wanted`. New ones come from `template`.
fn retainted(taints: &[Taint], template: &[Taint], wanted: &Entries) -> Vec<Taint> {
    let mut left = wanted.clone();
    let mut take = |taint: &&Taint| {
        let value = taint.value.as_deref().unwrap_or_default();
        left.get(&id(taint)).is_some_and(|v| v == value) && left.remove(&id(taint)).is_some()
    };
    taints.iter().chain(template).filter(|taint| take(taint)).cloned().collect()
}

impl Planner<'_> {
    /// Does `work`, with the Machine's spec brought in line with its template first.
    pub(super) fn propagate_and(&mut self, work: fn(&mut Self) -> Flow) -> Flow {
        let Some(patch) = self.propagation() else { return work(self) };
        // Writes back off together, so one that a webhook keeps refusing must not always go first.
        if self.memory.refusals.of(Request::Patch).is_none() {
            return Err(self.patch(patch, None));
        }
        let Err(stop) = work(self);
        Err(match (stop, self.patch(patch, None)) {
            (Stop::Wait(mut wait), Stop::Wait(refused)) => {
                wait.until = sooner(wait.until, refused.until);
                wait.blocked = wait.blocked.or(refused.blocked);
                Stop::Wait(wait)
            }
            (Stop::Wait(_), step) | (step, _) => step,
        })
    }

    /// The patch that the Machine's spec and ledger need, if any.
    fn propagation(&self) -> Option<Value> {
        let machine = self.machine;
        let set = self.own_set();
        let wanted = Wanted::of(set);
        let old = ledger_of(machine);
        // Until the provider has answered, there is no telling which labels are its own.
        let is_in_doubt = (set.is_none() && machine.controller().is_some())
            || (machine.provider_id().is_some() && !self.is_confirmed())
            || self.node.is_err();
        if is_in_doubt || (wanted == Wanted::default() && old == Ledger::default()) {
            return None;
        }
        let node = self.node();
        let on_node = |read: fn(&Node) -> Entries| {
            let seen =
                |node: &Node| OnNode { entries: read(node), is_new: node.machine().is_none() };
            node.as_deref().map(seen).unwrap_or_default()
        };

        let mut labels = machine.spec.metadata.labels.clone();
        let of_provider = self.record.as_ref().map(|record| record.node_labels.clone());
        let label_keys = wanted.labels.map(|template| {
            let mut keys = self.starting_from(old.labels.as_ref(), &labels, template);
            let node = on_node(|node| node.labels.clone().into_iter().collect());
            keys.follow(template, &mut labels, &node, &of_provider.unwrap_or_default());
            keys
        });
        let mut taints = machine.spec.taints.clone();
        let taint_keys = wanted.taints.map(|template| {
            let (wanted, mut has) = (entries(template), entries(&taints));
            let mut keys = self.starting_from(old.taints.as_ref(), &has, &wanted);
            let node = on_node(|node| entries(&node.taints));
            keys.follow(&wanted, &mut has, &node, &BTreeSet::new());
            if has != entries(&taints) {
                taints = retainted(&taints, template, &has);
            }
            keys
        });

        let parts = |ledger: &Ledger, labels, taints| {
            let ledger =
                serde_json::to_string(ledger).ok().filter(|_| *ledger != Ledger::default());
            json!({
                "metadata": {"annotations": {LEDGER: ledger}},
                "spec": {"metadata": {"labels": labels}, "taints": taints},
            })
        };
        patch::difference(
            &parts(&old, &machine.spec.metadata.labels, &machine.spec.taints),
            &parts(&Ledger { labels: label_keys, taints: taint_keys }, &labels, &taints),
        )
    }

    /// The stored keys. Without any, those of `spec` that can be taken for the template's.
    fn starting_from(&self, stored: Option<&Keys>, spec: &Entries, template: &Entries) -> Keys {
        // All that a set has just given a Machine is from its template, which may have moved on.
        let is_newborn = !self.has_phase() && self.has_record_from_set();
        let given = spec.keys().filter(|key| is_newborn || template.contains_key(*key));
        stored.cloned().unwrap_or_else(|| Keys::given(given.cloned()))
    }

    pub(super) fn propagation_condition(&self) -> Option<Condition> {
        let set = self.own_set()?;
        let word = Wanted::of(Some(set)).unknown?;
        let set = set.name_any();
        let why = format!(
            "MachineSet {set}: metadata.annotations[{ANNOTATION}]: {word:?} is ignored; the words are labels and taints"
        );
        Some(Condition::new(VALID, Some(false), self.now).because("UnknownWord", why))
    }
}
