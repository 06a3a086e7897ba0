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
mod held;
mod hold;
mod policy;
mod repair;
mod round;
mod status;
mod step;
mod target;
mod zone;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use kit_plan::{Event, Scope};
use kube::ResourceExt;
use machine_api::{Machine, MachineSet, health_check::MachineHealthCheck, names};
use serde_json::Value;

use self::{evaluation::Evaluation, hold::Hold, policy::Policy, repair::Repairs};
pub use self::{
    external::{External, ObjectKind, Presence, Questions, questions},
    held::{Concerned, HeldByCheck, HeldRepair, HeldRepairs, Repair},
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
    /// Why it, or a part of it, can never act, as far as the check alone shows that.
    pub(crate) fn fault(&self) -> Option<String> {
        match Policy::read(self, None) {
            Ok(policy) => status::why_never_effective(&policy).map(|(_, message)| message),
            Err(why) => Some(format!("nothing is repaired until this is mended: {}", why.message)),
        }
    }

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
    /// Looks the namespace's Machines up.
    pub machines: &'a dyn Fn(&Scope) -> Vec<Arc<Machine>>,
    /// The UIDs of Machines that could not be parsed, and so only seem to have no Node.
    pub unreadable: &'a HashSet<String>,
    pub sets: &'a [Arc<MachineSet>],
    pub nodes: &'a dyn Nodes,
    /// Lists the whole cluster's Nodes. It is called only when a silent Node is due for repair.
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
    /// The repairs that are due and held back, as their Machines are to show them.
    pub held: HeldByCheck,
    /// The Machines, as `namespace/name`, whose repair is among the steps or waits for the next round's.
    pub to_repair: BTreeSet<String>,
    /// When the plan changes though nothing else does.
    pub again_at: Option<Timestamp>,
}

/// `refusal` is the first step of the last round that the API server refused, if any.
pub fn plan(seen: Observed<'_>, refusal: Option<&RefusedStep>, now: Timestamp) -> Plan {
    let mut status = status::StatusBuilder::new(seen.check, now);
    let policy = match Policy::read(seen.check, seen.config_map) {
        _ if seen.check.is_paused() => Err(status.paused()),
        policy => policy.map_err(|invalid| status.invalid(&invalid)),
    };
    let evaluation = match policy {
        Ok(policy) => Evaluation::of(policy, seen, now),
        Err(hold) => return plan_stopped(seen, &hold, status, now),
    };
    let mut repairs = Repairs::choose(&evaluation, seen, now);
    let refusal = refusal.filter(|_| !repairs.plan.steps.is_empty());
    if refusal.is_some() {
        repairs.note_refusal();
    }
    let Repairs { plan, holds, .. } = repairs;
    status.counts(&evaluation);
    status.effective(&evaluation, seen);
    status.external(&evaluation, seen.external, refusal);
    status.waiting(holds, refusal);
    status.finish(plan)
}

/// A check that repairs nothing still says which repairs are due, unless it is being deleted.
fn plan_stopped(
    seen: Observed<'_>,
    hold: &Hold,
    mut status: status::StatusBuilder<'_>,
    now: Timestamp,
) -> Plan {
    let is_leaving = seen.check.object.metadata.deletion_timestamp.is_some();
    let policy = Policy::of_stopped(seen.check, seen.config_map).filter(|_| !is_leaving);
    let due = policy.map(|policy| {
        let evaluation = Evaluation::of(policy, seen, now);
        let Repairs { plan, holds, .. } = Repairs::withhold(&evaluation, hold, seen, now);
        (plan, holds)
    });
    let (plan, holds) = due.unwrap_or_default();
    status.waiting(holds, None);
    status.finish(plan)
}
