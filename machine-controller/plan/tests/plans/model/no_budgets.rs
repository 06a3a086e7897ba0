//! A namespace with no budget, claim or protected pod. The suite `disruption` simulates those.

use std::sync::Arc;

use kit_plan::{Parsed, Scope};
use machine_api::{Machine, budget::MachineDisruptionBudget, deployment::MachineDeployment};
use machine_disruption::Claims;
use machine_plan::{budget::Budgets, round::Inventory};

use super::{Snapshot, cache::Cache};

pub struct NoBudgets;

/// With no budget, the gate needs no Machines but the deployment's own.
impl Inventory for NoBudgets {
    fn machines_within(&self, _: &str, _: &Scope) -> Vec<Arc<Machine>> {
        Vec::new()
    }
}

macro_rules! without_budgets {
    ($($view:ty),*) => {$(
        impl Budgets for $view {
            fn budgets_in(&self, _: &str) -> Vec<Parsed<MachineDisruptionBudget>> {
                Vec::new()
            }

            fn deployments_in(&self, _: &str) -> Vec<Arc<MachineDeployment>> {
                Vec::new()
            }

            fn claims_in(&self, _: &str) -> Claims {
                Claims::default()
            }

            fn protecting_pod(&self, _: &str) -> Option<String> {
                None
            }
        }
    )*};
}
without_budgets!(NoBudgets, Snapshot, Cache);
