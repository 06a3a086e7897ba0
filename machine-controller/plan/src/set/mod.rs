//! What to do next about one MachineSet.

mod back_off;
mod naming;
mod ownership;
mod releases;
mod replacement;
mod round;
mod spared;
mod status;
mod victims;

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::ObjectReference,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use kit_plan::{Scope, meta, patch};
use kube::core::{Selector, SelectorExt};
pub(crate) use machine_api::available_at;
use machine_api::{
    Machine, MachineSet, MachineSpec, MachineTemplate,
    deployment::{CALLING_OFF, TEMPLATE_DIGEST},
    fence, names,
};
use machine_disruption::Outage;
use serde_json::{Value, json};

pub use self::{
    back_off::{BackOff, active_back_off, never_worked},
    ownership::adopts,
    replacement::{Replacement, replace},
    round::SetRound,
    status::{Wait, report, waiting},
    victims::deciding_nodes,
};
pub(crate) use self::{
    back_off::{BackOffDecision, check_back_off},
    naming::is_made_by,
    ownership::{is_manageable, is_off_limits, makes_control_plane, owner},
    replacement::replacement_held_until,
    spared::Spared,
    victims::{Mark, born_at, delete_priority},
};
use self::{naming::Naming, ownership::must_release, releases::Releases};
use crate::{
    Digest, deployment,
    node::{Health, Node, Nodes},
    record::Record,
};

/// The most Machines made in one round, so that a slip in `replicas` costs bounded memory.
const MOST_AT_ONCE: usize = 5000;

/// Annotations about one Machine's own history. A template that was pasted from a Machine must not pass them on.
const NOT_INHERITED: &[&str] = &[
    names::ATTEMPT,
    names::BACK_OFF,
    names::EXTERNAL_REMEDIATION,
    names::FENCINGS,
    names::REMEDIATION_REQUEST,
    fence::ANNOTATION,
    fence::PROGRESS,
    TEMPLATE_DIGEST,
];

/// A set and its surroundings.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub set: &'a MachineSet,
    /// At least the Machines of its [`scope`].
    pub machines: &'a [Arc<Machine>],
    pub nodes: &'a dyn Nodes,
}

/// The Machines that concern a set: those that it owns or selects.
pub fn scope(set: &MachineSet) -> Scope {
    let selectors = Vec::from_iter(selector(set));
    Scope { selectors, ..Scope::owned_by(meta::uid(&set.metadata)) }
}

/// One write. Those of a round are independent of each other.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Make a Machine of this name with [`new_machine`].
    Create(String),
    Delete(Arc<Machine>),
    /// Merge-patch a Machine's owners, to adopt or release it.
    PatchOwners(Arc<Machine>, Value),
}

/// The writes that bring the set to its size. [`SetRound`] says what must be read first.
pub fn plan(seen: Observed<'_>) -> Vec<Change> {
    let Ok(selector) = selector(seen.set) else { return Vec::new() };
    if !is_active(seen.set) {
        return Vec::new();
    }
    let releases = Releases::of(seen.set).unwrap_or_default();
    let leaving: Vec<_> =
        seen.machines.iter().filter(|machine| must_release(seen, &selector, machine)).collect();
    // A Machine is released only after `advance` has counted it on the set. Until then nothing is created
    // or deleted, or its replacement would escape the back-off in `releases.rs`.
    let counted = leaving.iter().filter(|machine| releases.lists(machine));
    let ownerless = seen.machines.iter().filter(|m| adopts(seen.set, &selector, m, seen.nodes));
    let owner_patches: Vec<Change> = (counted.map(|machine| ownership::release(seen.set, machine)))
        .chain(ownerless.filter_map(|machine| ownership::adopt(seen.set, machine)))
        .collect();
    if !owner_patches.is_empty() || !leaving.is_empty() {
        return owner_patches;
    }

    let members = members(seen, &selector);
    let wanted = wanted(seen.set);
    if members.len() < wanted {
        let naming = Naming::of(seen.set);
        let is_taken = taken(seen);
        let free = (naming.next..).map(|serial| naming.name(serial)).filter(|name| !is_taken(name));
        let count = (wanted - members.len()).saturating_sub(releases.withheld);
        return free.take(count.min(MOST_AT_ONCE)).map(Change::Create).collect();
    }
    let surplus = members.len() - wanted;
    victims::choose(seen, members, surplus).into_iter().cloned().map(Change::Delete).collect()
}

/// The patch that the set's own records need, if any. Ask only between rounds, when every write of
/// the last has been answered or given up.
pub fn advance(seen: Observed<'_>) -> Option<Value> {
    let selector = selector(seen.set).ok().filter(|_| seen.set.other_authority().is_none())?;
    (called_off(seen.set))
        .or_else(|| next_serial(seen, &selector))
        .or_else(|| releases::note(seen, &selector))
        .or_else(|| back_off::end(seen, &selector))
}

/// The patch that shows a deployment that the set has no pending writes from an earlier size.
fn called_off(set: &MachineSet) -> Option<Value> {
    set.metadata.annotations.as_ref()?.get(CALLING_OFF)?;
    Some(patch::annotations(json!({CALLING_OFF: null}), &set.metadata))
}

/// The patch that stores the set's next serial, if it has none or Machines have been seen beyond it.
fn next_serial(seen: Observed<'_>, selector: &Selector) -> Option<Value> {
    let naming = Naming::of(seen.set);
    let taken = taken(seen);
    let is_taken = |serial: &u64| taken(&naming.name(*serial));
    let store = |next: u64| {
        patch::annotations(json!({names::NEXT_SERIAL: next.to_string()}), &seen.set.metadata)
    };
    if naming::stored_serial(seen.set).is_none() {
        return is_active(seen.set).then(|| store(naming::unused_serial(seen.set, is_taken)));
    }
    let mut next = (naming.next..).find(|serial| !is_taken(serial))?;
    // A gap is a create that may still land, so while Machines are lacking it is filled first.
    if members(seen, selector).len() >= wanted(seen.set) {
        next = (next..next + GAP).rfind(is_taken).map_or(next, |last| last + 1);
    }
    (next > naming.next).then(|| store(next))
}

/// How many creates may be under way at once, and so how far past a gap a Machine can lie.
pub const CREATES_AT_ONCE: usize = 32;
const GAP: u64 = 4 * CREATES_AT_ONCE as u64;

/// A Machine of the set. It starts with the finalizer and a clear record, which saves a write.
pub fn new_machine(set: &MachineSet, name: &str) -> Machine {
    let template = &set.spec.template;
    let mut machine = Machine {
        metadata: ObjectMeta {
            name: Some(name.into()),
            generate_name: Some(naming::generate_name(set)),
            namespace: set.metadata.namespace.clone(),
            labels: Some(template.metadata.labels.clone()),
            owner_references: Some(owner(set).into_iter().collect()),
            ..ObjectMeta::default()
        },
        // A template pasted from a live Machine would give every new Machine the same instance.
        spec: MachineSpec { provider_id: None, ..template.spec.clone() },
        status: None,
    };
    let mut annotations = template.metadata.annotations.clone();
    annotations.retain(|key, _| !NOT_INHERITED.contains(&key.as_str()));
    annotations.extend(back_off::stamp(set).map(|stamp| (names::BACK_OFF.into(), stamp)));
    if machine.other_authority().is_none() {
        annotations.insert(names::ATTEMPT.into(), Record::default().encode());
        machine.metadata.finalizers = Some(vec![names::FINALIZER.into()]);
    }
    machine.metadata.annotations = Some(annotations);
    deployment::keep_new_machine(set, &mut machine);
    machine
}

/// The set's selector, or why the set cannot act.
pub fn selector(set: &MachineSet) -> Result<Selector, String> {
    owner_selector(&set.spec.selector, &set.spec.template, set.spec.replicas)
}

/// The selector of a set or deployment, or why it cannot act.
pub(crate) fn owner_selector(
    selector: &LabelSelector,
    template: &MachineTemplate,
    replicas: i32,
) -> Result<Selector, String> {
    let selector = kit_plan::selector::read(selector)?;
    if selector.selects_all() {
        Err("spec.selector: is empty, and would claim every Machine; give it matchLabels".into())
    } else if !selector.matches(&template.metadata.labels) {
        Err(format!("spec.template.metadata.labels: do not match spec.selector ({selector})"))
    } else if replicas < 0 {
        Err(format!("spec.replicas: is {replicas}; the least allowed is 0"))
    } else {
        Ok(selector)
    }
}

/// Whether the selector matches the Machine.
pub fn selects(selector: &Selector, machine: &Machine) -> bool {
    selector.matches(kube::ResourceExt::labels(machine))
}

/// Whether the set's selector looks at this label.
pub(crate) fn selects_by(set: &MachineSet, key: &str) -> bool {
    let selector = &set.spec.selector;
    selector.match_labels.as_ref().is_some_and(|labels| labels.contains_key(key))
        || selector.match_expressions.iter().flatten().any(|expression| expression.key == key)
}

/// How many Machines the set has yet to make, beyond those that take the place of one being deleted.
pub(crate) fn lacking(seen: Observed<'_>) -> usize {
    if selector(seen.set).is_err() || !is_active(seen.set) {
        return 0;
    }
    wanted(seen.set).saturating_sub(seen.machines.iter().filter(|m| owns(seen.set, m)).count())
}

fn is_active(set: &MachineSet) -> bool {
    set.other_authority().is_none() && set.metadata.deletion_timestamp.is_none()
}

fn wanted(set: &MachineSet) -> usize {
    set.spec.replicas.try_into().unwrap_or(0)
}

/// Tells whether the template has been edited.
fn template_digest(set: &MachineSet) -> Digest {
    Digest::of([json!(set.spec.template).to_string()])
}

pub(crate) fn owns(set: &MachineSet, machine: &Machine) -> bool {
    machine.controller().is_some_and(|owner| set.metadata.uid.as_ref() == Some(&owner.uid))
}

/// The Machines that count towards the set's size.
pub(crate) fn members<'a>(seen: Observed<'a>, selector: &Selector) -> Vec<&'a Arc<Machine>> {
    let counts = |m: &&Arc<Machine>| {
        owns(seen.set, m)
            && !m.is_deleting()
            && selects(selector, m)
            && !must_release(seen, selector, m)
    };
    seen.machines.iter().filter(counts).collect()
}

/// Tells whether a Machine of the namespace has this name, be it the set's or not.
fn taken(seen: Observed<'_>) -> impl Fn(&str) -> bool {
    let namespace = meta::namespace(&seen.set.metadata);
    let own: HashSet<&str> = seen.machines.iter().map(|it| meta::name(&it.metadata)).collect();
    move |name| own.contains(name) || seen.nodes.has_machine(&format!("{namespace}/{name}"))
}

/// The Node that the Machine's status names, and not another that has since taken its name.
pub(crate) fn node_of(nodes: &dyn Nodes, machine: &Machine) -> Option<Arc<Node>> {
    referenced_node(nodes, machine.node_ref()?)
}

pub(crate) fn referenced_node(nodes: &dyn Nodes, to: &ObjectReference) -> Option<Arc<Node>> {
    nodes
        .named(to.name.as_deref()?)
        .filter(|node| to.uid.as_ref().is_none_or(|uid| *uid == node.uid))
}

/// Falls back on the Node with the Machine's provider ID, since a restored Machine has no nodeRef yet.
fn likely_node(nodes: &dyn Nodes, machine: &Machine) -> Option<Arc<Node>> {
    node_of(nodes, machine).or_else(|| {
        crate::node::with_provider_id(machine, nodes).filter(|_| machine.node_ref().is_none())
    })
}

/// Why the Machine is out of service, as far as it and its Node show.
pub(crate) fn outage(nodes: &dyn Nodes, machine: &Machine) -> Option<Outage> {
    machine_disruption::outage(Some(machine), node_of(nodes, machine).map(|node| node.facts()))
}

/// When the Machine's Node became Ready, if it is.
pub(crate) fn ready_since(nodes: &dyn Nodes, machine: &Machine) -> Option<Timestamp> {
    match node_of(nodes, machine)?.health {
        Health::Ready { since } => Some(since),
        _ => None,
    }
}
