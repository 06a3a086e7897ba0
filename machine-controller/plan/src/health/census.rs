//! One check's Machines, counted against its limit.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::{ResourceExt, core::SelectorExt};
use machine_api::{Machine, MachineSet};

use super::{Observed, ailment::Target, policy::Policy};
use crate::{node::born, set};

pub(super) struct Census<'a> {
    pub policy: Policy,
    /// In order of name.
    pub targets: Vec<Target<'a>>,
    pub healthy: usize,
    /// Machines that sets have yet to make. Without them, a repair would stop counting between one
    /// Machine's going and the next one's coming.
    pub lacking: usize,
    /// The UIDs of Machines being deleted whose replacement is starting, and counts in their place.
    superseded: BTreeSet<&'a str>,
}

impl<'a> Census<'a> {
    pub fn take(policy: Policy, seen: Observed<'a>, now: Timestamp) -> Self {
        let selected = seen.machines.iter().filter(|m| set::selects(&policy.selector, m));
        let mut targets: Vec<_> = selected.map(|m| Target::examine(m, &policy, seen)).collect();
        targets.sort_by_key(|target| &target.machine.metadata.name);
        let healthy = targets.iter().filter(|target| target.is_healthy()).count();
        let (machines, nodes) = (seen.machines, seen.nodes);
        let lacking = sets(&policy, seen)
            .map(|set| set::lacking(set::Observed { set, machines, nodes }))
            .sum();
        let superseded = superseded(&targets, now);
        Self { policy, targets, healthy, lacking, superseded }
    }

    pub fn total(&self) -> usize {
        self.targets.len() - self.superseded.len() + self.lacking
    }

    /// The Machines that count against the limit.
    pub fn ill(&self) -> impl Iterator<Item = &Target<'a>> {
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
        let ailment = target.ailment.as_ref();
        !target.is_in_flight() && ailment.is_some_and(|it| it.due.is_none_or(|due| now < due))
    };
    let mut starting: Vec<_> = targets.iter().filter(is_starting).map(|it| it.machine).collect();
    starting.sort_by_key(|machine| born(machine));
    let replaced = starting.into_iter().filter_map(|new| {
        let old = leaving.get_mut(new.controller()?.uid.as_str())?;
        old.first().filter(|(deleted, _)| *deleted <= born(new))?;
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
pub(super) struct Neighbour<'a> {
    pub name: String,
    pub is_paused: bool,
    pub census: Census<'a>,
}

/// In order of name. One that is invalid has no say.
pub(super) fn neighbours(seen: Observed<'_>, now: Timestamp) -> Vec<Neighbour<'_>> {
    let valid = seen.others.iter().filter_map(|check| {
        let census = Census::take(Policy::read(check, seen.config_map).ok()?, seen, now);
        Some(Neighbour { name: check.object.name_any(), is_paused: check.is_paused(), census })
    });
    let mut all: Vec<_> = valid.collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}
