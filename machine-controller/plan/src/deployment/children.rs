//! A deployment's sets, each with its Machines counted.

use std::sync::Arc;

use jiff::Timestamp;
use kit_plan::{meta, time::after};
use kube::ResourceExt;
use machine_api::{
    Machine, MachineSet, Phase,
    deployment::{CALLING_OFF, REVERSED_AT, ROLLED_DOWN},
    names,
};
use machine_disruption::{Gate, Outage};

use super::{
    Observed, SETTLING,
    renewal::MaxAge,
    revisions::{revision, sets},
    setback,
    template::{self, MARK},
};
use crate::{
    Digest,
    set::{self, Mark},
};

pub(super) struct Children<'a> {
    pub seen: Observed<'a>,
    pub now: Timestamp,
    /// Oldest revision first.
    pub sets: Vec<ChildSet<'a>>,
    /// The index of the one that has the present template.
    pub current: Option<usize>,
    /// When the first of the namespace's pending claims expires.
    claims_change_at: Option<Timestamp>,
}

/// One set and its Machines.
pub(super) struct ChildSet<'a> {
    pub set: &'a Arc<MachineSet>,
    pub wanted: usize,
    pub members: Vec<Member<'a>>,
    /// Machines that are being deleted or released, and still cost a server.
    pub leaving: Vec<&'a Arc<Machine>>,
    /// Until when creates or deletes that a resize has cancelled may still reach the API server.
    unsettled_until: Option<Timestamp>,
}

/// A Machine that counts towards its set's size.
pub(super) struct Member<'a> {
    pub machine: &'a Arc<Machine>,
    pub ready_since: Option<Timestamp>,
    /// When it will have been Ready for long enough, if that is yet to come.
    pub available_at: Option<Timestamp>,
    pub mark: Mark,
    /// The name of its Node, if it has one now.
    pub node: Option<String>,
    /// Why it is out of service, `minReadySeconds` aside.
    pub outage: Option<Outage>,
    /// Whether `maxAge` calls for its replacement.
    pub is_due: bool,
    /// When it will, if that is yet to come.
    pub due_at: Option<Timestamp>,
    /// Whether it is of the control plane while its set is not, and so will not be deleted.
    pub is_off_limits: bool,
}

impl<'a> Children<'a> {
    pub fn of(seen: Observed<'a>, now: Timestamp) -> Self {
        let (sets, current) = sets(seen);
        let selectors: Vec<_> = sets.iter().map(|set| set::selector(set).ok()).collect();
        let mut sets: Vec<_> = sets.into_iter().map(|set| ChildSet::of(set, now)).collect();
        let claims = seen.namespace().pending_claims(now);
        let ages: Vec<_> = sets.iter().map(|it| MaxAge::of(seen.deployment, it.set)).collect();
        for machine in seen.machines {
            let selects = |i: usize| selectors[i].as_ref().is_none_or(|s| set::selects(s, machine));
            let adopts = |i: usize| {
                let child = &sets[i];
                let selector = selectors[i].as_ref();
                selector.is_some_and(|s| set::adopts(child.set, s, machine, seen.nodes))
            };
            let mut indices = (0..sets.len()).rev();
            let Some(i) = indices.find(|i| set::owns(sets[*i].set, machine) || adopts(*i)) else {
                continue;
            };
            if machine.is_deleting() || sets[i].is_deleting() || !selects(i) {
                sets[i].leaving.push(machine);
            } else {
                let mut member = Member::of(seen, sets[i].set, ages[i], machine, now);
                let is_claimed = claims.iter().any(|claim| claim.machine == member.name());
                member.outage = member.outage.or(is_claimed.then_some(Outage::Claimed));
                sets[i].members.push(member);
            }
        }
        for child in &mut sets {
            child.members.sort_by_key(|member| &member.machine.metadata.name);
            child.leaving.sort_by_key(|machine| &machine.metadata.name);
        }
        let claims_change_at = claims.iter().map(|claim| claim.expires).min();
        Self { seen, now, sets, current, claims_change_at }
    }

    /// It looks at every Machine that shares a budget with these, so ask only when there is planned work.
    pub fn gate(&self) -> Gate {
        self.seen.namespace().gate(self.seen.machines, self.now)
    }

    pub fn current(&self) -> Option<&ChildSet<'a>> {
        self.sets.get(self.current?)
    }

    /// Every set but the one at `index`.
    pub fn others(&self, index: Option<usize>) -> impl DoubleEndedIterator<Item = &ChildSet<'a>> {
        self.sets.iter().enumerate().filter(move |(i, _)| Some(*i) != index).map(|(_, it)| it)
    }

    pub fn old(&self) -> impl DoubleEndedIterator<Item = &ChildSet<'a>> {
        self.others(self.current)
    }

    /// Whether the set at `lead` grows as part of a rollout, and not just because of scaling. A rollout
    /// that was undone at once shows only in the Machines that the set is still deleting.
    pub fn is_rolling_to(&self, lead: usize) -> bool {
        let child = &self.sets[lead];
        !self.others(Some(lead)).all(ChildSet::is_empty)
            || (child.set.annotations().contains_key(ROLLED_DOWN)
                && (child.footprint() > child.wanted || !child.is_settled()))
    }

    pub fn sum(&self, count: impl Fn(&ChildSet<'a>) -> usize) -> usize {
        self.sets.iter().map(count).sum()
    }

    pub fn next_revision(&self) -> i64 {
        self.sets.last().map_or(0, |child| revision(child.set)) + 1
    }

    /// The revision for a set that is created or adopted. An old set may have lost its number to
    /// `kubectl replace` or a deletion. It gets the lowest free number, which most likely was its own.
    pub fn revision_for(&self, digest: Digest) -> i64 {
        let next = self.next_revision();
        if digest == template::digest(&self.seen.deployment.spec.template) {
            return next;
        }
        let is_free = |number: &i64| self.sets.iter().all(|child| revision(child.set) != *number);
        (1..next).find(is_free).unwrap_or(next)
    }

    /// When the passing of time alone will change the picture.
    pub fn changes_at(&self) -> Option<Timestamp> {
        let members = self.sets.iter().flat_map(|child| &child.members);
        let available_at = members.filter_map(|member| member.available_at).min();
        let settled_at = self.sets.iter().filter_map(|child| child.unsettled_until).min();
        let times = [available_at, settled_at, self.claims_change_at, setback::changes_at(self)];
        times.into_iter().flatten().min()
    }

    /// The reason and message for a set that would ignore a resize. Such a set stops the whole deployment.
    pub fn obstacle(&self) -> Option<(&'static str, String)> {
        self.sets.iter().find_map(|child| {
            let name = child.set.name_any();
            if let Some(api) = child.set.other_authority() {
                let message = format!(
                    "MachineSet {name} is managed by {api}. The deployment goes on once its \
                     authoritativeAPI is MachineAPI, or it is gone"
                );
                return Some(("OtherAuthority", message));
            }
            if child.is_deleting() {
                // Its Machines are about to be ownerless, and its successor must find them so.
                let is_orphaning = child.set.finalizers().iter().any(|name| name == "orphan");
                let message = format!(
                    "MachineSet {name} is being deleted. The deployment goes on once the garbage \
                     collector has released its Machines"
                );
                return is_orphaning.then_some(("MachineSetUnusable", message));
            }
            let why = set::selector(child.set).err()?;
            Some(("MachineSetUnusable", format!("MachineSet {name} must be mended: {why}")))
        })
    }
}

impl<'a> ChildSet<'a> {
    fn of(set: &'a Arc<MachineSet>, now: Timestamp) -> Self {
        let reversed = set.annotations().get(REVERSED_AT).and_then(|text| text.parse().ok());
        // A time far ahead is a slip, and must not hold the rollout until then.
        let reversed = reversed.filter(|at| *at <= after(now, SETTLING));
        let wanted = if set.metadata.deletion_timestamp.is_some() { 0 } else { set.spec.replicas };
        Self {
            set,
            wanted: wanted.try_into().unwrap_or(0),
            members: Vec::new(),
            leaving: Vec::new(),
            unsettled_until: reversed.map(|at| after(at, SETTLING)).filter(|until| now < *until),
        }
    }

    pub fn is_deleting(&self) -> bool {
        self.set.metadata.deletion_timestamp.is_some()
    }

    /// The Machines that it has, or is about to.
    pub fn size(&self) -> usize {
        self.wanted.max(self.members.len())
    }

    /// The servers that it may be costing.
    pub fn footprint(&self) -> usize {
        self.size() + self.leaving.len()
    }

    /// Whether every create or delete that a resize cancelled has either taken effect, or never will.
    pub fn is_settled(&self) -> bool {
        // A set that is being deleted may never answer, and what it makes is collected with it.
        let is_calling_off =
            self.set.annotations().contains_key(CALLING_OFF) && !self.is_deleting();
        !is_calling_off && self.unsettled_until.is_none()
    }

    /// Whether the set has no Machine, and no pending create.
    pub fn is_empty(&self) -> bool {
        self.footprint() == 0 && self.is_settled()
    }

    /// The Machines that it has yet to make.
    pub fn vacancies(&self) -> usize {
        self.size() - self.members.len()
    }

    /// The Machines that it has yet to delete.
    pub fn surplus(&self) -> usize {
        self.size() - self.wanted
    }

    pub fn next_renewal(&self) -> Option<Timestamp> {
        self.members.iter().filter_map(|member| member.due_at).min()
    }

    /// Whether a Machine shows that its template works, though that one may be cordoned or updating now.
    pub fn is_proven(&self) -> bool {
        self.members.iter().any(|member| member.is_ready() && member.available_at.is_none())
    }

    /// As [`Self::is_proven`], counting only Nodes that became Ready after `time`.
    pub fn is_proven_since(&self, time: Timestamp) -> bool {
        self.members.iter().any(|it| it.ready_since > Some(time) && it.available_at.is_none())
    }

    /// False if the template gives every Machine the delete-machine annotation.
    pub fn marks_are_meaningful(&self) -> bool {
        let annotations = &self.set.spec.template.metadata.annotations;
        !names::DELETE_MACHINE.iter().any(|key| annotations.contains_key(*key))
    }

    pub fn available(&self) -> usize {
        self.members.iter().filter(|member| member.is_available()).count()
    }
}

impl<'a> Member<'a> {
    fn of(
        seen: Observed<'_>,
        of: &MachineSet,
        max_age: Option<MaxAge>,
        machine: &'a Arc<Machine>,
        now: Timestamp,
    ) -> Self {
        let since = set::ready_since(seen.nodes, machine).filter(|_| !machine.is_in(Phase::Failed));
        let minimum = seen.deployment.spec.min_ready_seconds;
        let due_at = max_age.and_then(|it| it.due_at(machine, seen.nodes));
        Self {
            machine,
            ready_since: since,
            available_at: since.and_then(|since| set::available_at(since, minimum, now)),
            mark: Mark::of(machine, seen.nodes),
            node: set::node_of(seen.nodes, machine).map(|node| node.name.clone()),
            outage: set::outage(seen.nodes, machine),
            is_due: due_at.is_some_and(|at| at <= now),
            due_at: due_at.filter(|at| now < *at),
            is_off_limits: set::is_off_limits(&of.spec.template, machine, seen.nodes),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    pub fn is_available(&self) -> bool {
        self.outage.is_none() && self.available_at.is_none()
    }

    /// Whether it serves nothing, so that its removal costs no available Machine.
    pub fn is_down(&self) -> bool {
        !self.is_ready() || self.outage.is_some_and(Outage::is_down)
    }

    pub fn name(&self) -> &'a str {
        meta::name(&self.machine.metadata)
    }

    pub fn is_marked(&self) -> bool {
        self.mark != Mark::None
    }

    pub fn has_our_mark(&self) -> bool {
        self.machine.annotation(MARK.0) == Some(MARK.1)
    }

    pub fn is_ours(&self) -> bool {
        self.machine.other_authority().is_none()
    }
}
