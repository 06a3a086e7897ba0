//! One check's Machines, counted against its limit.

use std::sync::Arc;

use kube::{ResourceExt, core::SelectorExt};
use machine_api::{Machine, MachineSet};

use super::{Observed, ailment::Target, policy::Policy};
use crate::set;

pub(super) struct Census<'a> {
    pub policy: Policy,
    /// In order of name.
    pub targets: Vec<Target<'a>>,
    pub healthy: usize,
    /// Machines that sets have yet to make. Without them, a repair would stop counting between one
    /// Machine's going and the next one's coming.
    pub lacking: usize,
}

impl<'a> Census<'a> {
    pub fn take(policy: Policy, seen: Observed<'a>) -> Self {
        let selected = seen.machines.iter().filter(|m| set::selects(&policy.selector, m));
        let mut targets: Vec<_> = selected.map(|m| Target::examine(m, &policy, seen)).collect();
        targets.sort_by_key(|target| &target.machine.metadata.name);
        let healthy = targets.iter().filter(|target| target.is_healthy()).count();
        let (machines, nodes) = (seen.machines, seen.nodes);
        let lacking = sets(&policy, seen)
            .map(|set| set::lacking(set::Observed { set, machines, nodes }))
            .sum();
        Self { policy, targets, healthy, lacking }
    }

    pub fn total(&self) -> usize {
        self.targets.len() + self.lacking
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
pub(super) fn neighbours(seen: Observed<'_>) -> Vec<Neighbour<'_>> {
    let valid = seen.others.iter().filter_map(|check| {
        let census = Census::take(Policy::read(check, seen.config_map).ok()?, seen);
        Some(Neighbour { name: check.object.name_any(), is_paused: check.is_paused(), census })
    });
    let mut all: Vec<_> = valid.collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}
