//! What to do next about one MachineHealthCheck.
//!
//! ```text
//! check ─> policy ─> evaluation: each Machine's problem, and the limit ─> repair ─> steps, or holds ─> status
//! ```
//!
//! All that counts against a limit is stored on the Machines: a deletion, a fencing, the mark of an
//! external request. So another check, or another process, counts the same.

mod config_map;
mod evaluation;
mod external;
mod fencing;
mod hold;
mod policy;
mod repair;
mod round;
mod status;
mod step;
mod target;
mod zone;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use kit_plan::Event;
use kube::ResourceExt;
use machine_api::{Machine, MachineSet, health_check::MachineHealthCheck, names};
use serde_json::Value;

use self::{evaluation::Evaluation, policy::Policy, repair::Repairs};
pub use self::{
    external::{External, ObjectKind, Presence, Questions, questions},
    round::{HealthRound, HealthView},
    status::is_short_circuited,
    step::{Action, Step},
};
use crate::node::{Node, Nodes};

/// The API group that a check was written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    V1Beta1,
    V1Alpha1,
}

/// A check of either form.
#[derive(Clone, Debug)]
pub struct Check {
    pub form: Form,
    pub object: Arc<MachineHealthCheck>,
    /// The field that could not be parsed, and why.
    pub unreadable: Option<Arc<str>>,
}

impl Check {
    fn is_paused(&self) -> bool {
        self.object.annotations().contains_key(names::PAUSED)
            || self.object.metadata.deletion_timestamp.is_some()
    }
}

/// A check, and all else of its namespace.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub check: &'a Check,
    /// The other checks, of both forms.
    pub others: &'a [Check],
    pub machines: &'a [Arc<Machine>],
    /// The UIDs of Machines that could not be parsed, and so only seem to have no Node.
    pub unreadable: &'a HashSet<String>,
    pub sets: &'a [Arc<MachineSet>],
    pub nodes: &'a dyn Nodes,
    /// Lists the whole cluster's Nodes. It is called only when a repair is due.
    pub every_node: &'a dyn Fn() -> Vec<Arc<Node>>,
    /// The data of the ConfigMap `node-unhealthy-conditions`, if there is one.
    pub config_map: Option<&'a BTreeMap<String, String>>,
    pub external: &'a External,
}

/// A step that the API server refused, and what it said.
#[derive(Clone, Debug, PartialEq)]
pub struct RefusedStep {
    pub step: Step,
    pub why: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// [`HealthRound`] says what must be read first.
    pub steps: Vec<Step>,
    /// A merge patch for the status subresource, if anything has changed.
    pub patch: Option<Value>,
    /// To be recorded on the check once the patch is made.
    pub events: Vec<Event>,
    /// Events about Machines. Each is recorded once, however many plans in a row list it.
    pub notices: Vec<(Arc<Machine>, Event)>,
    /// When the plan changes though nothing else does.
    pub again_at: Option<Timestamp>,
}

/// `refusal` is the first step of the last round that the API server refused, if any.
pub fn plan(seen: Observed<'_>, refusal: Option<&RefusedStep>, now: Timestamp) -> Plan {
    let mut status = status::StatusBuilder::new(seen.check, now);
    if seen.check.is_paused() {
        status.paused();
        return status.finish(Plan::default());
    }
    let policy = match Policy::read(seen.check, seen.config_map) {
        Ok(policy) => policy,
        Err(invalid) => {
            status.invalid(&invalid);
            return status.finish(Plan::default());
        }
    };
    let evaluation = Evaluation::of(policy, seen, now);
    let Repairs { plan, holds, .. } = Repairs::choose(&evaluation, seen, now);
    let refusal = refusal.filter(|_| !plan.steps.is_empty());
    status.counts(&evaluation);
    status.effective(&evaluation, seen);
    status.external(&evaluation, seen.external, refusal);
    status.waiting(holds, refusal);
    status.finish(plan)
}
