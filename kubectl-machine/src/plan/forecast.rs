//! What `plan` has found, which is also its JSON.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kit_plan::pdb::{Budget, key};
use machine_api::{Machine, MachineSet, names};
use machine_plan::machine::propagation;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    apply::{Applied, LAST_APPLIED},
    simulation::{Rollout, Simulation},
};
use crate::{
    cluster::{Kind, Raw},
    drift::{self, Difference},
    fleet::{Fleet, Unlisted, controller, name, node_name, uid},
    text::{count, some_of},
};

/// Of all objects' changes together, as JSON. A tree of values can take over 100 times as much.
const MOST_LISTED_BYTES: usize = 1 << 20;

#[derive(Default, Serialize)]
pub struct Forecast {
    pub objects: Vec<Object>,
    pub made: Vec<Made>,
    pub removed: Vec<Removed>,
    pub reowned: Vec<Reowned>,
    pub rollouts: Vec<Rollout>,
    /// `None` if they may not be read.
    pub budgets: Option<Vec<Budget>>,
    /// Why a set or deployment would not get to what its spec asks for.
    pub obstacles: Vec<String>,
    pub notes: Vec<String>,
    /// What cannot be known in advance.
    pub unknowns: Vec<&'static str>,
    #[serde(skip)]
    listed_bytes: usize,
}

#[derive(Serialize)]
pub struct Object {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    /// `created`, `changed` or `unchanged`.
    pub action: &'static str,
    pub changes: Vec<Difference>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Made {
    pub namespace: String,
    /// `None` in a set that has yet to be made, since names follow from its UID.
    pub name: Option<String>,
    pub set: Option<String>,
}

#[derive(Serialize)]
pub struct Removed {
    pub namespace: String,
    pub name: String,
    pub set: Option<String>,
    pub node: Option<String>,
    pub drained: bool,
    /// The pods that its drain evicts; `None` if they may not be read.
    pub pods: Option<Vec<String>>,
    /// The lifecycle hooks that hold its deletion.
    pub hooks: Vec<String>,
}

/// A Machine or set that is adopted or released.
#[derive(Serialize)]
pub struct Reowned {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// The part of an object that a manifest sets.
fn written(raw: &Raw) -> Value {
    let mut annotations = raw.metadata.annotations.clone().unwrap_or_default();
    annotations.remove(LAST_APPLIED);
    let metadata = json!({"labels": raw.metadata.labels, "annotations": annotations});
    Value::from_iter([("metadata", metadata), ("spec", raw.part::<Value>("spec").into())])
}

fn owner(object: &impl kube::Resource) -> Option<String> {
    kit_plan::meta::controller(object.meta()).map(|owner| owner.name.clone())
}

fn reowned<K: kube::Resource>(kind: Kind, was: &K, is: &K) -> Option<Reowned> {
    (controller(was) != controller(is)).then(|| Reowned {
        kind,
        namespace: is.meta().namespace.clone().unwrap_or_default(),
        name: name(is).into(),
        from: owner(was),
        to: owner(is),
    })
}

/// The exception to the rule that a template's edit leaves a set's Machines alone.
fn propagated(old: &MachineSet, new: &MachineSet) -> Option<String> {
    let asked =
        new.metadata.annotations.as_ref()?.get(propagation::ANNOTATION)?.to_ascii_lowercase();
    let (was, is) = (&old.spec.template.spec, &new.spec.template.spec);
    let edits = [
        ("labels", was.metadata.labels != is.metadata.labels),
        ("taints", was.taints != is.taints),
    ];
    let reaching = edits.iter().filter(|(what, is_edited)| *is_edited && asked.contains(what));
    let reaching: Vec<&str> = reaching.map(|(what, _)| *what).collect();
    let evicts = reaching.contains(&"taints")
        && is.taints.iter().any(|taint| taint.effect == "NoExecute" && !was.taints.contains(taint));
    let warning = " The new NoExecute taint removes the pods that do not tolerate it, from all of them at once, whatever their budgets say.";
    (!reaching.is_empty()).then(|| {
        let what = reaching.join(" and ");
        let set = name(new);
        format!("The edited {what} reach the existing Nodes of MachineSet {set}, which propagates them.{}", if evicts { warning } else { "" })
    })
}

/// A warning for each takeover that may switch autoscaling off.
fn autoscaling_notes(applied: &Fleet, end: &Fleet) -> Vec<String> {
    let ownerless = applied.sets.iter().filter(|set| set.controller().is_none());
    let warnings = ownerless.filter_map(|was| {
        let set = end.set(name(&**was))?;
        let owner = end.deployments.iter().find(|it| machine_plan::deployment::owns(it, set))?;
        machine_plan::deployment::takeover_warning(owner, set)
    });
    warnings.map(|warning| format!("{warning}.")).collect()
}

impl Forecast {
    pub fn add_object(&mut self, kind: Kind, Applied { before, after, mut warnings }: Applied) {
        let changes =
            before.map(|before| drift::between_values(&written(&before), &written(&after)));
        let action = match changes.as_deref() {
            None => "created",
            Some([]) => "unchanged",
            Some(_) => "changed",
        };
        let mut changes = changes.unwrap_or_default();
        let total = changes.len();
        changes.retain(|change| self.make_room_for(change));
        changes.shrink_to_fit();
        if changes.len() < total {
            let left_out = count(total - changes.len(), "change");
            warnings.push(format!(
                "Not listed, since the forecast lists 1 MiB of changes: {left_out}."
            ));
        }
        self.objects.push(Object {
            kind,
            namespace: after.metadata.namespace.clone().unwrap_or_default(),
            name: after.name().into(),
            action,
            changes,
            warnings,
        });
    }

    /// Counts the change as listed, if it fits.
    fn make_room_for(&mut self, change: &Difference) -> bool {
        let with_it = self.listed_bytes + serde_json::to_vec(change).unwrap_or_default().len();
        let fits = with_it <= MOST_LISTED_BYTES;
        if fits {
            self.listed_bytes = with_it;
        }
        fits
    }

    /// `applied` is the fleet just after the apply, which `simulated` began from.
    pub fn add_simulation(&mut self, before: &Fleet, applied: &Fleet, simulated: Simulation) {
        let end = &simulated.fleet;
        let namespace = || before.namespace.clone();
        let was_there = |m: &Machine| before.machine(name(m)).is_some_and(|old| uid(old) == uid(m));
        for machine in end.machines.iter().filter(|machine| !was_there(machine)) {
            let is_named =
                applied.machine(name(&**machine)).is_some() || before.set_of(machine).is_some();
            let name = is_named.then(|| name(&**machine).into());
            self.made.push(Made { namespace: namespace(), name, set: owner(&**machine) });
        }
        for machine in simulated.removed.iter().filter(|m| applied.machine(name(&***m)).is_some()) {
            let hooks = &machine.spec.lifecycle_hooks;
            let hooks = hooks.pre_drain.iter().chain(&hooks.pre_terminate);
            let has_node =
                applied.unlisted(Kind::Node).is_some() || applied.node_of(machine).is_some();
            let node = node_name(machine).filter(|_| has_node);
            self.removed.push(Removed {
                namespace: namespace(),
                name: name(&**machine).into(),
                set: owner(&**machine),
                node: node.map(Into::into),
                drained: node.is_some()
                    && machine.annotation(names::EXCLUDE_NODE_DRAINING).is_none(),
                pods: None,
                hooks: hooks.map(|hook| format!("{} (owner {})", hook.name, hook.owner)).collect(),
            });
        }
        let sets = applied
            .sets
            .iter()
            .filter_map(|was| reowned(Kind::Set, &**was, end.set(name(&**was))?));
        let machines = applied.machines.iter();
        let machines =
            machines.filter_map(|was| reowned(Kind::Machine, &**was, end.machine(name(&**was))?));
        self.reowned.extend(sets.chain(machines));
        self.rollouts.extend(simulated.rollouts.into_values());
        self.obstacles.extend(simulated.obstacles);
        self.notes.extend(simulated.notes);
        self.note_idle_edits(before, applied, end);
        self.notes.extend(autoscaling_notes(applied, end));
        self.notes.extend(simulated.paces.into_values().flatten());

        for kind in [Kind::Deployment, Kind::Set, Kind::Node, Kind::DisruptionBudget] {
            if let Some(why @ Unlisted::Forbidden(_)) = before.unlisted(kind) {
                let note = format!("{why}, so other Machines may be made or removed than these.");
                self.notes.push(note);
            }
        }
        self.unknowns = [
            (!self.made.is_empty(), "whether the cloud accepts and has room for the new Machines, and whether their Nodes join"),
            (self.made.iter().any(|made| made.name.is_none()), "the names of a new set's Machines"),
            (self.removed.iter().any(|removed| removed.drained), "where evicted pods land, and what pods and budgets there are by the time of each drain"),
            (!self.made.is_empty() || !self.removed.is_empty(), "what an autoscaler or a health check does meanwhile"),
        ]
        .into_iter()
        .filter_map(|(applies, unknown)| applies.then_some(unknown))
        .collect();
    }

    /// Edits that look as if they would replace something, and do not.
    fn note_idle_edits(&mut self, before: &Fleet, applied: &Fleet, end: &Fleet) {
        for set in applied.sets.iter().map(AsRef::as_ref) {
            let Some(old) = before.set(name(set)) else { continue };
            let is_edited = !drift::between(&old.spec.template, &set.spec.template).is_empty();
            let stays = |machine: &&Machine| end.machine(name(*machine)).is_some();
            let staying = before.machines_of(old).into_iter().filter(stays).count();
            // A deployment passes such an edit on to its set only during the simulation.
            let in_the_end = end.set(name(set)).unwrap_or(set);
            self.notes.extend(propagated(old, in_the_end).filter(|_| staying > 0));
            match applied.deployment_of(set) {
                Some(deployment) if old.spec != set.spec => self.notes.push(format!(
                    "MachineSet {} belongs to MachineDeployment {}, which has the last word on it; edit that instead.",
                    name(set),
                    name(deployment)
                )),
                None if is_edited && staying > 0 => self.notes.push(format!(
                    "The edit of MachineSet {}'s template replaces nothing: it keeps {} as made, and uses the new template for new ones. To replace them, delete them, or use a MachineDeployment.",
                    name(set),
                    count(staying, "Machine")
                )),
                _ => {}
            }
        }
        let is_edited = |machine: &&std::sync::Arc<Machine>| {
            let old = before.machine(name(&***machine)).filter(|old| old.provider_id().is_some());
            old.is_some_and(|old| old.spec.provider_spec != machine.spec.provider_spec)
        };
        let edited: Vec<&str> =
            applied.machines.iter().filter(is_edited).map(|m| name(&**m)).collect();
        if !edited.is_empty() {
            self.notes.push(format!(
                "An edit of a Machine's providerSpec replaces no instance; its provider changes only what can change in place, such as tags: {}.",
                some_of(&edited, 5)
            ));
        }
    }

    pub fn add_pods(&mut self, pods: &[Pod]) {
        let mut by_node: BTreeMap<Option<String>, Vec<String>> = BTreeMap::new();
        for pod in pods {
            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
            by_node.entry(node).or_default().push(key(pod));
        }
        for machine in &mut self.removed {
            machine.pods = Some(by_node.remove(&machine.node).unwrap_or_default());
        }
        let bare: Vec<String> =
            pods.iter().filter(|pod| controller(*pod).is_none()).map(key).collect();
        if !bare.is_empty() {
            self.notes
                .push(format!("No controller would bring back these pods: {}.", some_of(&bare, 5)));
        }
    }

    pub fn is_held_up(&self) -> bool {
        !self.obstacles.is_empty()
            || self.budgets.iter().flatten().any(Budget::blocks)
            || self.removed.iter().any(|machine| !machine.hooks.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed_to(spec: &Value) -> Applied {
        let raw = |spec| serde_json::from_str(&json!({"metadata": {}, "spec": spec}).to_string());
        Applied {
            before: Some(raw(&json!({})).unwrap()),
            after: raw(spec).unwrap(),
            warnings: vec![],
        }
    }

    #[test]
    fn the_changes_that_are_listed_are_bounded_and_the_rest_are_counted() {
        let mut forecast = Forecast::default();
        forecast.add_object(Kind::Set, changed_to(&json!({"k".repeat(300): {"a": 1, "b": 2}})));
        for _ in 0..3 {
            forecast.add_object(Kind::Set, changed_to(&json!({"a": "x".repeat(400_000), "b": 1})));
        }
        let listed = Vec::from_iter(forecast.objects.iter().map(|it| it.changes.len()));
        assert_eq!(listed, [1, 2, 2, 1]);
        assert!(forecast.objects[3].warnings[0].ends_with(": 1 change."));
    }
}
