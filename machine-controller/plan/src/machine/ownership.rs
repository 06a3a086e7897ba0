//! Machines that name an instance which they may not touch: copies, and restores with a stale owner.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use actuator_api::ErrorKind;
use kit_plan::{Event, time::after};
use kube::ResourceExt;
use machine_api::{Machine, names};

use super::{Flow, Planner, Verb};
use crate::{
    Blocked,
    conditions::WAITING,
    node::{self, Node},
    record::Record,
};

/// The reason of the `Waiting` condition of a restored Machine whose owner does not exist.
const OWNER_GONE: &str = "OwnerGone";

/// Nothing wakes a Machine when another Machine or set changes, so it looks in the cache this often.
pub(super) const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// How long the garbage collector is given to delete a restored Machine whose owner cannot be looked up.
const COLLECTED_WITHIN: Duration = Duration::from_mins(5);

/// Look-ups in the cache of Machines, across all watched namespaces.
pub trait Machines {
    fn with_name(&self, name: &str) -> Vec<Arc<Machine>>;
    fn with_instance(&self, provider_id: &str) -> Vec<Arc<Machine>>;
    /// At least those that have the Node's name, provider ID or address. It may give others too.
    fn for_node(&self, node: &Node) -> Vec<Arc<Machine>>;
    /// Those for which [`machine_disruption::counts_for_quorum`] holds.
    fn of_control_plane(&self) -> Vec<Arc<Machine>>;
}

impl Machines for &[Arc<Machine>] {
    fn with_name(&self, name: &str) -> Vec<Arc<Machine>> {
        self.iter().filter(|it| it.metadata.name.as_deref() == Some(name)).cloned().collect()
    }

    fn with_instance(&self, provider_id: &str) -> Vec<Arc<Machine>> {
        self.iter().filter(|it| it.provider_id() == Some(provider_id)).cloned().collect()
    }

    fn for_node(&self, _: &Node) -> Vec<Arc<Machine>> {
        self.to_vec()
    }

    fn of_control_plane(&self) -> Vec<Arc<Machine>> {
        self.iter().filter(|it| machine_disruption::counts_for_quorum(it)).cloned().collect()
    }
}

fn record(machine: &Machine) -> Option<Record> {
    Record::of(machine).ok().flatten()
}

/// Whether `a` has a better right to an instance than `b`. Of two Machines, exactly one has.
/// `nodes` are those that have the instance's provider ID.
fn outranks(a: &Machine, b: &Machine, nodes: &[Arc<Node>]) -> bool {
    let rank = |machine: &Machine, other: &Machine| {
        let was_copied = record(other).is_some_and(|record| record.uid == machine.uid());
        let is_confirmed = record(machine).is_some_and(|record| record.confirms(machine));
        // The provider ID of an instance that has vanished may be another's by now.
        let is_live = !node::has_vanished(machine);
        (
            was_copied,
            is_live && is_named_by(nodes, machine),
            is_live && is_confirmed,
            is_confirmed,
            Reverse((machine.created(), machine.key())),
        )
    };
    rank(a, b) > rank(b, a)
}

fn is_named_by(nodes: &[Arc<Node>], machine: &Machine) -> bool {
    nodes.iter().any(|node| node.machine() == Some(&machine.key()))
}

impl Planner<'_> {
    /// Passes unless the instance is another Machine's. A provider cannot tell a copy from a restored
    /// backup, and would hand the instance over to it.
    pub(super) fn require_no_original(&mut self) -> Flow<()> {
        let Some(original) = self.original() else { return Ok(()) };
        let namesakes = self.seen.machines.with_name(self.name());
        if namesakes.iter().all(|it| it.uid() != original.uid()) {
            // The names differ, so the provider can tell whose the instance is. It may be this Machine's.
            if self.memory.calls.instance().is_some() {
                return Ok(());
            }
            let failure = self.memory.calls.failure(Verb::Exists);
            let is_anothers = failure.is_some_and(|it| it.error.kind == ErrorKind::Conflict);
            if !is_anothers && !self.memory.calls.proved_absent(Verb::Exists) {
                self.call(&self.cloud()?, Verb::Exists)?;
            }
        }
        let machine = original.key();
        if self.machine.is_deleting() {
            let why = format!("Its instance is left alone, since Machine {machine} holds it");
            return Err(self.remove_finalizer(Event::normal("InstanceKept", why)));
        }
        Err(Blocked::InstanceTaken { machine }.until(after(self.now, self.seen.resync)))
    }

    fn original(&self) -> Option<Arc<Machine>> {
        let id = self.machine.provider_id()?;
        let mut rivals = self.seen.machines.with_instance(id);
        rivals.retain(|other| other.uid() != self.machine.uid());
        if self.is_confirmed() {
            // A provider ID may be used again, as a bare-metal host's is. A provider hands an instance
            // over only to a Machine of the same name.
            rivals.retain(|other| other.metadata.name == self.machine.metadata.name);
            if rivals.is_empty() {
                return None;
            }
        }
        let nodes = self.seen.nodes.with_provider_id(id);
        // A `kubectl replace` may have taken the original's provider ID for the moment.
        let mut namesakes = self.seen.machines.with_name(self.name()).into_iter();
        rivals.extend(namesakes.find(|other| {
            let was_copied = self.record.as_ref().is_some_and(|record| record.uid == other.uid());
            other.provider_id().is_none() && (was_copied || is_named_by(&nodes, other))
        }));
        rivals.into_iter().find(|other| outranks(other, self.machine, &nodes))
    }

    /// Passes unless the Machine was restored with an owner that does not exist.
    ///
    /// 1. A backup made with `kubectl get -o yaml` is applied. Its set gets a new UID, and its Machines
    ///    still name the old one as their owner.
    /// 2. The garbage collector deletes those Machines, usually within a second.
    /// 3. Nobody asked for their instances to go, so they are kept.
    ///
    /// No call is made for such a Machine, since the reply would replace the record that tells it apart.
    /// Nor is its owner removed: a collector that has already judged the Machine may still delete it.
    pub(super) fn require_owner(&mut self) -> Flow<()> {
        let owner = self.machine.controller().or(self.machine.owner_references().first());
        let (Some(owner), Some(id)) = (owner, self.machine.provider_id()) else { return Ok(()) };
        // If the set has existed, then its deletion is what deletes the Machine, and that is meant.
        let has_set = self.own_set().is_some();
        if self.memory.history.has_ever_had_set(has_set) || !self.is_restored() {
            return Ok(());
        }
        let named = format!("{} {}", owner.kind, owner.name);
        if self.machine.is_deleting() {
            let why = format!(
                "Its instance {id} is kept, since it was restored with the UID of an earlier {named} as its \
                 owner. To take the instance back, mark any replacement with {}, and then apply the Machine \
                 again without metadata.ownerReferences",
                names::DELETE_MACHINE[0]
            );
            return Err(self.remove_finalizer(Event::warning("InstanceKept", why)));
        }
        // Whether an owner of another kind exists shows only in what the garbage collector does.
        let is_set = owner.kind == "MachineSet" && owner.controller == Some(true);
        if !is_set && after(self.machine.created(), COLLECTED_WITHIN) <= self.now {
            return Ok(());
        }
        Err(Blocked::OwnerGone { owner: named }.until(after(self.now, LOOK_AGAIN)))
    }

    /// Whether it came with its provider ID in its manifest, and the provider has yet to confirm that.
    fn is_restored(&self) -> bool {
        match &self.record {
            Some(record) => record.uid != self.machine.uid(),
            // Another implementation's Machines have no record, but they have a status until restored.
            None => {
                !self.has_phase()
                    || self.machine.condition(WAITING).is_some_and(|it| it.reason == OWNER_GONE)
            }
        }
    }
}
