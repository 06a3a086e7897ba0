//! One check's Machines, counted against its limit.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use kit_plan::{Scope, meta};
use kube::{ResourceExt, core::SelectorExt};
use machine_api::{Machine, MachineSet};

use super::{Check, Observed, policy::Policy, target::Target};
use crate::set;

pub(super) struct Evaluation {
    pub policy: Policy,
    /// In order of name.
    pub targets: Vec<Target>,
    pub healthy: usize,
    /// Machines that sets have yet to make. They count as unhealthy, or else a repair would stop counting
    /// between the old Machine's removal and the creation of its replacement.
    pub lacking: usize,
    /// The UIDs of Machines being deleted whose replacement is starting, and counts in their place.
    superseded: BTreeSet<String>,
}

impl Evaluation {
    pub fn of(policy: Policy, seen: Observed<'_>, now: Timestamp) -> Self {
        let selected = (seen.machines)(&Scope::selected_by(policy.selector.clone()));
        let mut targets: Vec<_> =
            selected.iter().map(|machine| Target::examine(machine, &policy, seen)).collect();
        targets.sort_by(|a, b| a.machine.metadata.name.cmp(&b.machine.metadata.name));
        let healthy = targets.iter().filter(|target| target.is_healthy()).count();
        let superseded = superseded(&targets, now);
        let lack_of = |set: &Arc<MachineSet>| {
            let mut machines = (seen.machines)(&Scope::owned_by(meta::uid(&set.metadata)));
            // A superseded Machine has its replacement already, and must not hide the lack of another.
            machines.retain(|machine| !superseded.contains(Machine::uid(machine)));
            set::lacking(set::Observed { set, machines: &machines, nodes: seen.nodes })
        };
        let lacking = sets(&policy, seen).map(lack_of).sum();
        Self { policy, targets, healthy, lacking, superseded }
    }

    pub fn total(&self) -> usize {
        self.targets.len() - self.superseded.len() + self.lacking
    }

    /// The Machines that count against the limit.
    pub fn not_healthy(&self) -> impl Iterator<Item = &Target> {
        let counts = |it: &&Target| !self.superseded.contains(Machine::uid(&it.machine));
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

    pub fn target(&self, machine: &Machine) -> Option<&Target> {
        let name = &&machine.metadata.name;
        let found = self.targets.binary_search_by_key(name, |target| &target.machine.metadata.name);
        self.targets.get(found.ok()?)
    }
}

/// Pairs each Machine that is being deleted with one that its owner has made since, and that is not
/// healthy yet. A replacement that is itself due for repair is a second fault, and pairs with none.
fn superseded(targets: &[Target], now: Timestamp) -> BTreeSet<String> {
    let mut leaving = BTreeMap::<&str, BTreeSet<(Timestamp, &str)>>::new();
    for machine in targets.iter().map(|target| &*target.machine) {
        if let Some((owner, at)) =
            machine.controller().zip(machine.metadata.deletion_timestamp.as_ref())
        {
            leaving.entry(&owner.uid).or_default().insert((at.0, machine.uid()));
        }
    }
    let is_starting = |target: &&Target| {
        let problem = target.problem.as_ref();
        !target.is_in_flight() && problem.is_some_and(|it| it.due.is_none_or(|due| now < due))
    };
    let mut starting: Vec<_> = targets.iter().filter(is_starting).map(|it| &it.machine).collect();
    starting.sort_by_key(|machine| machine.created());
    let replaced = starting.into_iter().filter_map(|new| {
        let old = leaving.get_mut(new.controller()?.uid.as_str())?;
        old.first().filter(|(deleted, _)| *deleted <= new.created())?;
        old.pop_first().map(|(_, uid)| uid.to_owned())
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
    pub check: &'a Check,
    pub policy: Policy,
    /// Made only for a check that selects a Machine which is due for repair.
    evaluation: OnceCell<Evaluation>,
}

impl OtherCheck<'_> {
    /// `None` unless the check selects the Machine.
    pub fn evaluation_for(
        &self,
        machine: &Machine,
        seen: Observed<'_>,
        now: Timestamp,
    ) -> Option<&Evaluation> {
        set::selects(&self.policy.selector, machine)
            .then(|| self.evaluation.get_or_init(|| Evaluation::of(self.policy.clone(), seen, now)))
    }
}

/// The other checks, in order of name. An invalid check is left out, and so limits no repair.
pub(super) fn other_checks(seen: Observed<'_>) -> Vec<OtherCheck<'_>> {
    let valid = seen.others.iter().filter_map(|check| {
        let policy = Policy::read(check, seen.config_map).ok()?;
        Some(OtherCheck { check, policy, evaluation: OnceCell::new() })
    });
    let mut all: Vec<_> = valid.collect();
    all.sort_by_cached_key(|other| other.check.object.name_any());
    all
}
