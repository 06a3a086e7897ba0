//! The gate as the controller sees it, and a MachineDisruptionBudget's status.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kit_plan::{Event, Parsed, Report, Scope, meta, patch};
use machine_api::{
    Condition, Machine, MachineSet,
    budget::{
        DISRUPTION_ALLOWED, MachineDisruptionBudget, MachineDisruptionBudgetStatus, OutOfService,
    },
    deployment::MachineDeployment,
};
use machine_disruption::{
    Claim, Claims, Gate, Hold, NodeState, Objects, Part, Tally, Whole, budgets_of, narrow,
};

use crate::{conditions::READY, node::Nodes, round::Inventory};

/// The most names in a status, which is rewritten whenever one of them changes.
const MOST_NAMED: usize = 50;

/// What the gate needs of the cache, besides sets and Nodes.
pub trait Budgets: Inventory {
    fn budgets_in(&self, namespace: &str) -> Vec<Parsed<MachineDisruptionBudget>>;
    fn deployments_in(&self, namespace: &str) -> Vec<Arc<MachineDeployment>>;
    fn claims_in(&self, namespace: &str) -> Claims;
    /// The pod with a do-not-disrupt annotation that the last [`Read::Pods`](crate::round::Read::Pods) of
    /// this Node found.
    fn protecting_pod(&self, node: &str) -> Option<String>;
}

/// One namespace.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub namespace: &'a str,
    pub sets: &'a [Arc<MachineSet>],
    pub nodes: &'a dyn Nodes,
    pub budgets: &'a dyn Budgets,
}

impl Observed<'_> {
    /// A gate that can answer for these Machines, and for no others.
    pub fn gate(self, machines: &[Arc<Machine>], now: Timestamp) -> Gate {
        let budgets = budgets_of(machines, self.budgets.budgets_in(self.namespace));
        self.gate_with(machines, &budgets, now)
    }

    pub(crate) fn pending_claims(self, now: Timestamp) -> Vec<Claim> {
        let node = |name: &str| self.node(name);
        let claims = &self.budgets.claims_in(self.namespace);
        let sets = self.sets;
        Objects { machines: &[], sets, deployments: &[], budgets: &[], claims, node: &node }
            .pending_claims(now)
    }

    fn gate_with(
        self,
        machines: &[Arc<Machine>],
        budgets: &[Parsed<MachineDisruptionBudget>],
        now: Timestamp,
    ) -> Gate {
        let deployments = &self.budgets.deployments_in(self.namespace);
        let claims = &self.budgets.claims_in(self.namespace);
        let within = |scope: &Scope| self.budgets.machines_within(self.namespace, scope);
        let whole = Whole { machines: &within, sets: self.sets, deployments, claims };
        let Part { machines, sets } = &narrow(whole, machines, budgets);
        let node = |name: &str| self.node(name);
        Gate::new(Objects { machines, sets, deployments, budgets, claims, node: &node }, now)
    }

    fn node(self, name: &str) -> Option<NodeState> {
        Some(self.nodes.named(name)?.state(self.budgets.protecting_pod(name).as_deref()))
    }
}

/// What the budget's status needs.
pub fn report(
    budget: &Parsed<MachineDisruptionBudget>,
    seen: Observed<'_>,
    now: Timestamp,
) -> Report {
    let gate = seen.gate_with(&[], std::slice::from_ref(budget), now);
    let Some(tally) = gate.tallies().first() else { return Report::default() };
    let old = budget.status.clone().unwrap_or_default();
    let mut new = MachineDisruptionBudgetStatus {
        observed_generation: budget.metadata.generation,
        conditions: old.conditions.clone(),
        ..counts(tally)
    };
    let condition = |type_, holds| Condition::new(type_, Some(holds), now);
    let hold = tally.places().err();
    let fault = hold.as_ref().filter(|hold| matches!(hold, Hold::Invalid { .. }));
    new.conditions.set(match fault {
        Some(fault) => condition(READY, false).because(fault.reason(), fault.to_string()),
        None if tally.expected == 0 => condition(READY, true).because(
            "NoMachines",
            format!("spec.selector: matches no Machine in {}", meta::namespace(&budget.metadata)),
        ),
        None => condition(READY, true),
    });
    new.conditions.set(match &hold {
        Some(hold) => condition(DISRUPTION_ALLOWED, false).because(hold.reason(), hold.to_string()),
        None => condition(DISRUPTION_ALLOWED, true),
    });
    Report {
        patch: patch::status(&old, &new, &budget.metadata),
        events: Vec::new(),
        warning: fault.map(|fault| Event::warning("FailedValidate", fault.to_string())),
        again_at: gate.changes_at(),
    }
}

fn counts(tally: &Tally) -> MachineDisruptionBudgetStatus {
    let number = |count: usize| Some(i32::try_from(count).unwrap_or(i32::MAX));
    let absences = tally.absences.iter().take(MOST_NAMED).map(|absence| OutOfService {
        name: absence.name.clone(),
        reason: absence.outage.map_or("MachineLacking", Into::into).into(),
    });
    let opening = tally.budget.opening();
    MachineDisruptionBudgetStatus {
        expected_machines: number(tally.expected),
        unavailable_machines: number(tally.out),
        disruptions_allowed: number(tally.places().unwrap_or(0)),
        out_of_service: absences.collect(),
        disturbed_zones: tally.zones.iter().filter(|zone| !zone.is_empty()).cloned().collect(),
        window_closes: opening.and_then(|it| it.closes).map(Time),
        next_window: opening.map(|it| Time(it.next)),
        ..MachineDisruptionBudgetStatus::default()
    }
}
