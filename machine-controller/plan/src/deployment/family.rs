//! A deployment's sets, each with its Machines counted.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kit_plan::time::{after, sooner};
use kube::ResourceExt;
use machine_api::{
    Machine, MachineSet, Phase,
    deployment::{CALLING_OFF, REVERSED_AT, REVISION, ROLLED_DOWN, TEMPLATE_DIGEST},
};

use super::{
    Observed, SETTLING, owns,
    template::{self, MARK},
};
use crate::{
    Digest,
    set::{self, Mark, Stake},
};

pub(super) struct Family<'a> {
    pub seen: Observed<'a>,
    pub now: Timestamp,
    /// Oldest revision first.
    pub groups: Vec<Group<'a>>,
    /// The index of the one that has the present template.
    pub current: Option<usize>,
}

/// One set and its Machines.
pub(super) struct Group<'a> {
    pub set: &'a Arc<MachineSet>,
    pub wanted: usize,
    pub members: Vec<Member<'a>>,
    /// Those that still cost a server, and are on their way out.
    pub leaving: Vec<&'a Arc<Machine>>,
    /// Until when writes that it was told not to make, and has given up on, may still land.
    unsettled_until: Option<Timestamp>,
}

/// A Machine that counts towards its set's size.
pub(super) struct Member<'a> {
    pub machine: &'a Arc<Machine>,
    pub ready_since: Option<Timestamp>,
    /// When it will have been Ready for long enough, if that is yet to come.
    pub available_at: Option<Timestamp>,
    pub mark: Mark,
    pub stake: Stake,
    /// Whether it is of the control plane while its set is not, and so will not be deleted.
    pub is_off_limits: bool,
}

pub(super) fn controller(set: &MachineSet) -> Option<&OwnerReference> {
    set.owner_references().iter().find(|owner| owner.controller == Some(true))
}

/// 0 if it has none.
pub(super) fn revision(set: &MachineSet) -> i64 {
    let number = set.annotations().get(REVISION).and_then(|text| text.parse::<u32>().ok());
    number.map_or(0, i64::from)
}

/// The annotation holds even if a webhook has added to the set's template.
pub(super) fn stands_for(set: &MachineSet, digest: Digest) -> bool {
    set.annotations().get(TEMPLATE_DIGEST) == Some(&digest.to_string())
        || template::digest(&set.spec.template) == digest
}

/// The digest of the template that the set was made or adopted for.
pub(super) fn own_digest(set: &MachineSet) -> Digest {
    let stored = set.annotations().get(TEMPLATE_DIGEST).cloned();
    let stored = stored.and_then(|text| Digest::try_from(text).ok());
    stored.unwrap_or_else(|| template::digest(&set.spec.template))
}

/// The deployment's sets, oldest revision first, and which has the present template.
pub(super) fn sets(seen: Observed<'_>) -> (Vec<&Arc<MachineSet>>, Option<usize>) {
    let mut sets: Vec<_> = seen.sets.iter().filter(|set| owns(seen.deployment, set)).collect();
    sets.sort_by_key(|set| (revision(set), &set.metadata.name));
    let digest = template::digest(&seen.deployment.spec.template);
    let current = sets
        .iter()
        .rposition(|set| set.metadata.deletion_timestamp.is_none() && stands_for(set, digest));
    (sets, current)
}

impl<'a> Family<'a> {
    pub fn of(seen: Observed<'a>, now: Timestamp) -> Self {
        let (sets, current) = sets(seen);
        let selectors: Vec<_> = sets.iter().map(|set| set::selector(set).ok()).collect();
        let mut groups: Vec<Group<'a>> = sets.into_iter().map(|set| Group::of(set, now)).collect();
        for machine in seen.machines {
            let selects = |i: usize| selectors[i].as_ref().is_none_or(|s| set::selects(s, machine));
            let adopts = |i: usize| {
                let (group, selector) = (&groups[i], selectors[i].as_ref());
                selector.is_some_and(|s| set::adopts(group.set, s, machine, seen.nodes))
            };
            let mut indices = (0..groups.len()).rev();
            let Some(i) = indices.find(|i| set::owns(groups[*i].set, machine) || adopts(*i)) else {
                continue;
            };
            if machine.is_deleting() || groups[i].is_deleting() || !selects(i) {
                groups[i].leaving.push(machine);
            } else {
                let member = Member::of(seen, groups[i].set, machine, now);
                groups[i].members.push(member);
            }
        }
        for group in &mut groups {
            group.members.sort_by_key(|member| &member.machine.metadata.name);
            group.leaving.sort_by_key(|machine| &machine.metadata.name);
        }
        Self { seen, now, groups, current }
    }

    pub fn current(&self) -> Option<&Group<'a>> {
        self.groups.get(self.current?)
    }

    /// The groups but the one at `index`.
    pub fn others(&self, index: Option<usize>) -> impl DoubleEndedIterator<Item = &Group<'a>> {
        self.groups.iter().enumerate().filter(move |(i, _)| Some(*i) != index).map(|(_, g)| g)
    }

    pub fn old(&self) -> impl DoubleEndedIterator<Item = &Group<'a>> {
        self.others(self.current)
    }

    /// Whether the set at `lead` grows as part of a rollout, and not just because of scaling. One
    /// that was undone at once leaves no other trace than the Machines that the set is deleting.
    pub fn is_rolling_to(&self, lead: usize) -> bool {
        let group = &self.groups[lead];
        !self.others(Some(lead)).all(Group::is_empty)
            || (group.set.annotations().contains_key(ROLLED_DOWN)
                && (group.footprint() > group.wanted || !group.is_settled()))
    }

    pub fn sum(&self, count: impl Fn(&Group<'a>) -> usize) -> usize {
        self.groups.iter().map(count).sum()
    }

    pub fn next_revision(&self) -> i64 {
        self.groups.last().map_or(0, |group| revision(group.set)) + 1
    }

    /// The revision for a set that joins the family. An old one that has lost its number, to
    /// `kubectl replace` or with its deletion, gets the lowest that is free: most likely its own.
    pub fn revision_for(&self, digest: Digest) -> i64 {
        let next = self.next_revision();
        if digest == template::digest(&self.seen.deployment.spec.template) {
            return next;
        }
        let is_free = |number: &i64| self.groups.iter().all(|group| revision(group.set) != *number);
        (1..next).find(is_free).unwrap_or(next)
    }

    /// When the passing of time alone will change the picture.
    pub fn changes_at(&self) -> Option<Timestamp> {
        let members = self.groups.iter().flat_map(|group| &group.members);
        sooner(
            members.filter_map(|member| member.available_at).min(),
            self.groups.iter().filter_map(|group| group.unsettled_until).min(),
        )
    }

    /// A set that would not do as it is told, as a reason and a message. It stops everything.
    pub fn obstacle(&self) -> Option<(&'static str, String)> {
        self.groups.iter().find_map(|group| {
            let name = group.set.name_any();
            if let Some(api) = group.set.other_authority() {
                let message = format!(
                    "MachineSet {name} is managed by {api}. The deployment goes on once its \
                     authoritativeAPI is MachineAPI, or it is gone"
                );
                return Some(("OtherAuthority", message));
            }
            if group.is_deleting() {
                // Its Machines are about to be ownerless, and its successor must find them so.
                let is_orphaning = group.set.finalizers().iter().any(|name| name == "orphan");
                let message = format!(
                    "MachineSet {name} is being deleted. The deployment goes on once the garbage \
                     collector has released its Machines"
                );
                return is_orphaning.then_some(("MachineSetUnusable", message));
            }
            let why = set::selector(group.set).err()?;
            Some(("MachineSetUnusable", format!("MachineSet {name} must be mended: {why}")))
        })
    }
}

impl<'a> Group<'a> {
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

    /// Whether all that it was told not to do after all has either landed, or never will.
    pub fn is_settled(&self) -> bool {
        // A set that is being deleted may never answer, and what it makes is collected with it.
        let is_calling_off =
            self.set.annotations().contains_key(CALLING_OFF) && !self.is_deleting();
        !is_calling_off && self.unsettled_until.is_none()
    }

    /// Whether it has no Machine, and none can turn up.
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

    pub fn available(&self) -> usize {
        self.members.iter().filter(|member| member.is_available()).count()
    }
}

impl<'a> Member<'a> {
    fn of(seen: Observed<'_>, of: &MachineSet, machine: &'a Arc<Machine>, now: Timestamp) -> Self {
        let since = set::ready_since(seen.nodes, machine).filter(|_| !machine.is_in(Phase::Failed));
        let wait = seen.deployment.spec.min_ready_seconds.try_into().unwrap_or(0);
        let available_at = since.map(|since| after(since, Duration::from_secs(wait)));
        // With no minimum, a kubelet whose clock runs ahead must not matter.
        let available_at = available_at.filter(|at| wait > 0 && now < *at);
        Self {
            machine,
            ready_since: since,
            available_at,
            mark: Mark::of(machine, seen.nodes),
            stake: Stake::of(machine, seen.nodes),
            is_off_limits: set::is_off_limits(&of.spec.template, machine, seen.nodes),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    pub fn is_available(&self) -> bool {
        self.is_ready() && self.available_at.is_none()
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
