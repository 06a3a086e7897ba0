//! The part of a namespace that the gate needs, to answer for some Machines and budgets.
//!
//! A budget counts the Machines that it covers, and what their deployments and sets lack. So the gate needs
//! those owners whole, and nothing of any other.

use std::{collections::HashSet, sync::Arc};

use kit_plan::{Parsed, Scope, meta};
use kube::core::{Selector, SelectorExt};
use machine_api::{
    Machine, MachineSet, budget::MachineDisruptionBudget, deployment::MachineDeployment,
};

use crate::{Budget, Claims, Target};

/// One namespace, whose Machines are looked up as they are needed.
#[derive(Clone, Copy)]
pub struct Whole<'a> {
    pub machines: &'a dyn Fn(&Scope) -> Vec<Arc<Machine>>,
    pub sets: &'a [Arc<MachineSet>],
    pub deployments: &'a [Arc<MachineDeployment>],
    pub claims: &'a Claims,
}

/// A gate of these gives the same answers as one of the whole namespace, about the Machines and budgets that
/// they were chosen for. Ask it about no others.
pub struct Part {
    pub machines: Vec<Arc<Machine>>,
    pub sets: Vec<Arc<MachineSet>>,
}

/// Those of `budgets` that cover any of the Machines.
pub fn budgets_of(
    machines: &[Arc<Machine>],
    mut budgets: Vec<Parsed<MachineDisruptionBudget>>,
) -> Vec<Parsed<MachineDisruptionBudget>> {
    budgets.retain(|budget| {
        let scope = Scope::selected_by(Budget::selector(budget));
        machines.iter().any(|machine| scope.contains(&**machine))
    });
    budgets
}

/// What the gate needs to count `budgets`, and to answer for `machines`. Those need [`budgets_of`] them.
pub fn narrow(
    whole: Whole<'_>,
    machines: &[Arc<Machine>],
    budgets: &[Parsed<MachineDisruptionBudget>],
) -> Part {
    let selectors: Vec<Selector> = budgets.iter().map(Budget::selector).collect();
    let covered = (whole.machines)(&Scope { selectors: selectors.clone(), ..Scope::default() });
    let owners = covered.iter().chain(machines).filter_map(|machine| machine.controller());
    let owners: HashSet<&str> = owners.map(|owner| owner.uid.as_str()).collect();

    // The UIDs of the deployments, and of the sets outside one, that count.
    let covers = |labels| selectors.iter().any(|selector| selector.matches(labels));
    let deployments = whole.deployments.iter();
    let deployments = deployments.filter(|it| covers(&it.spec.template.metadata.labels));
    let mut groups: HashSet<&str> = deployments.map(|it| meta::uid(&it.metadata)).collect();
    let sets = whole.sets.iter().filter(|set| {
        owners.contains(meta::uid(&set.metadata)) || covers(&set.spec.template.metadata.labels)
    });
    groups.extend(sets.map(|set| group_of(set)));

    let mut sets: Vec<_> =
        whole.sets.iter().filter(|set| groups.contains(group_of(set))).cloned().collect();
    let owners = sets.iter().map(|set| meta::uid(&set.metadata).into()).collect();
    let owned = (whole.machines)(&Scope { owners, ..Scope::default() });
    let mut known = HashSet::new();
    let all = machines.iter().chain(&covered).chain(&owned);
    let machines = all.filter(|machine| known.insert(machine.uid())).cloned().collect();

    // Others' claims are written back with ours for as long as their sets' versions say that they count.
    let is_claimed = |set: &MachineSet| {
        whole.claims.is_on(&Target::MachineSet(meta::name(&set.metadata).into()))
    };
    let others = whole.sets.iter().filter(|set| !groups.contains(group_of(set)));
    sets.extend(others.filter(|set| is_claimed(set)).cloned());
    Part { machines, sets }
}

fn group_of(set: &MachineSet) -> &str {
    set.controller().map_or(meta::uid(&set.metadata), |owner| &owner.uid)
}
