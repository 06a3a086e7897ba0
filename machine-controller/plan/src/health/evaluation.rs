//! One check's Machines, counted against its limit.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::{ResourceExt, core::SelectorExt};
use machine_api::{Machine, MachineSet};

use super::{Observed, policy::Policy, target::Target};
use crate::set;

pub(super) struct Evaluation<'a> {
    pub policy: Policy,
    /// In order of name.
    pub targets: Vec<Target<'a>>,
    pub healthy: usize,
    /// Machines that sets have yet to make. They count as unhealthy, or else a repair would stop counting
    /// between the old Machine's removal and the creation of its replacement.
    pub lacking: usize,
    /// The UIDs of Machines being deleted whose replacement is starting, and counts in their place.
    superseded: BTreeSet<&'a str>,
}

impl<'a> Evaluation<'a> {
    pub fn of(policy: Policy, seen: Observed<'a>, now: Timestamp) -> Self {
        let selected = seen.machines.iter().filter(|m| set::selects(&policy.selector, m));
        let mut targets: Vec<_> = selected.map(|m| Target::examine(m, &policy, seen)).collect();
        targets.sort_by_key(|target| &target.machine.metadata.name);
        let healthy = targets.iter().filter(|target| target.is_healthy()).count();
        let superseded = superseded(&targets, now);
        // A superseded Machine has its replacement already, and must not hide the lack of another.
        let mut machines = seen.machines.to_vec();
        machines.retain(|machine| !superseded.contains(machine.uid()));
        let lacking = sets(&policy, seen)
            .map(|set| set::lacking(set::Observed { set, machines: &machines, nodes: seen.nodes }))
            .sum();
        Self { policy, targets, healthy, lacking, superseded }
    }

    pub fn total(&self) -> usize {
        self.targets.len() - self.superseded.len() + self.lacking
    }

    /// The Machines that count against the limit.
    pub fn not_healthy(&self) -> impl Iterator<Item = &Target<'a>> {
        let counts = |it: &&Target<'a>| !self.superseded.contains(it.machine.uid());
        self.targets.iter().filter(|target| !target.is_healthy()).filter(counts)
    }

    pub fn unhealthy(&self) -> usize {
        self.total() - self.healthy
    }

    pub fn limit(&self) -> usize {
        self.policy.limit.rounded_down(self.total())
    }

    pub fn is_over_limit(&self) -> bool {
        self.unhealthy() > self.limit()
    }

    pub fn target(&self, machine: &Machine) -> Option<&Target<'a>> {
        let name = &&machine.metadata.name;
        let found = self.targets.binary_search_by_key(name, |target| &target.machine.metadata.name);
        self.targets.get(found.ok()?)
    }
}

/// Pairs each Machine that is being deleted with one that its owner has made since, and that is not
/// healthy yet. A replacement that is itself due for repair is a second fault, and pairs with none.
fn superseded<'a>(targets: &[Target<'a>], now: Timestamp) -> BTreeSet<&'a str> {
    let mut leaving = BTreeMap::<&str, BTreeSet<(Timestamp, &'a str)>>::new();
    for machine in targets.iter().map(|target| target.machine) {
        if let Some((owner, at)) =
            machine.controller().zip(machine.metadata.deletion_timestamp.as_ref())
        {
            leaving.entry(&owner.uid).or_default().insert((at.0, machine.uid()));
        }
    }
    let is_starting = |target: &&Target<'a>| {
        let problem = target.problem.as_ref();
        !target.is_in_flight() && problem.is_some_and(|it| it.due.is_none_or(|due| now < due))
    };
    let mut starting: Vec<_> = targets.iter().filter(is_starting).map(|it| it.machine).collect();
    starting.sort_by_key(|machine| machine.created());
    let replaced = starting.into_iter().filter_map(|new| {
        let old = leaving.get_mut(new.controller()?.uid.as_str())?;
        old.first().filter(|(deleted, _)| *deleted <= new.created())?;
        old.pop_first().map(|(_, uid)| uid)
    });
    replaced.collect()
}

/// The sets whose new Machines the check would select.
pub(super) fn sets<'a>(
    policy: &Policy,
    seen: Observed<'a>,
) -> impl Iterator<Item = &'a Arc<MachineSet>> {
    seen.sets.iter().filter(|set| policy.selector.matches(&set.spec.template.metadata.labels))
}

/// Another check of the namespace.
pub(super) struct OtherCheck<'a> {
    pub name: String,
    pub is_paused: bool,
    pub evaluation: Evaluation<'a>,
}

/// The other checks, in order of name. An invalid check is left out, and so limits no repair.
pub(super) fn other_checks(seen: Observed<'_>, now: Timestamp) -> Vec<OtherCheck<'_>> {
    let valid = seen.others.iter().filter_map(|check| {
        let evaluation = Evaluation::of(Policy::read(check, seen.config_map).ok()?, seen, now);
        Some(OtherCheck { name: check.object.name_any(), is_paused: check.is_paused(), evaluation })
    });
    let mut all: Vec<_> = valid.collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}
