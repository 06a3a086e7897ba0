//! A MachineDisruptionBudget's spec, checked, at one moment.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kit_plan::{Parsed, Portion, meta, selector};
use kube::core::{Selector, SelectorExt};
use machine_api::budget::{MachineDisruptionBudget, MachineDisruptionBudgetSpec};

use crate::Opening;

#[derive(Clone, Debug)]
pub struct Budget {
    pub name: String,
    selector: Selector,
    /// Or what is wrong with the spec.
    pub(crate) limits: Result<Limits, String>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    max_unavailable: Portion,
    pub max_zones: Option<usize>,
    /// `None` if it has no windows.
    pub opening: Option<Opening>,
}

impl Budget {
    pub fn of(parsed: &Parsed<MachineDisruptionBudget>, now: Timestamp) -> Self {
        let limits = match unreadable_spec(parsed) {
            Some(why) => Err(why.into()),
            None => selector::read(&parsed.spec.selector).and(Limits::of(&parsed.spec, now)),
        };
        Self { name: meta::name(&parsed.metadata).into(), selector: Self::selector(parsed), limits }
    }

    /// A budget whose selector cannot be read covers every Machine of its namespace.
    pub(crate) fn selector(parsed: &Parsed<MachineDisruptionBudget>) -> Selector {
        let selector = selector::read(&parsed.spec.selector).ok();
        selector.filter(|_| unreadable_spec(parsed).is_none()).unwrap_or_default()
    }

    /// What is wrong with the spec, if anything.
    pub fn check(budget: &MachineDisruptionBudget) -> Result<(), String> {
        selector::read(&budget.spec.selector)?;
        Limits::of(&budget.spec, Timestamp::UNIX_EPOCH).map(drop)
    }

    /// Whether it covers a Machine with these labels.
    pub fn covers(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.matches(labels)
    }

    /// `None` if it has no windows, or cannot be read.
    pub fn opening(&self) -> Option<Opening> {
        self.limits.as_ref().ok()?.opening
    }
}

/// A bad status does no harm, since the controller writes a new one.
fn unreadable_spec(parsed: &Parsed<MachineDisruptionBudget>) -> Option<&str> {
    parsed.unreadable.as_deref().filter(|it| !it.starts_with("status"))
}

impl Limits {
    fn of(spec: &MachineDisruptionBudgetSpec, now: Timestamp) -> Result<Self, String> {
        let given = spec.max_unavailable.as_ref().unwrap_or(&IntOrString::Int(1));
        let max_unavailable = Portion::read("spec.maxUnavailable", given)?;
        if matches!(max_unavailable, Portion::Percent(101..)) {
            return Err("spec.maxUnavailable: cannot be more than 100%".into());
        }
        let max_zones = match spec.max_zones {
            Some(zones @ ..=0) => {
                return Err(format!("spec.maxZones: is {zones}; the least allowed is 1"));
            }
            zones => zones.map(|zones| zones as usize),
        };
        Ok(Self { max_unavailable, max_zones, opening: Opening::of(&spec.windows, now)? })
    }

    /// A percentage of a small fleet must not stop its planned work for good.
    pub fn most_unavailable(self, expected: usize) -> usize {
        let least = usize::from(self.max_unavailable.rounded_up(1) > 0);
        self.max_unavailable.rounded_down(expected).max(least)
    }
}
