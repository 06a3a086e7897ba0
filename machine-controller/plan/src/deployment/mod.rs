//! What to do next about one MachineDeployment.
//!
//! ```text
//! (Observed, now) ─> plan      ─> one round of Changes; make them, let the sets act, and ask again
//!                 ─> report    ─> the status patch, and whether the rollout is complete, moving, paused or stuck
//! Observed        ─> revisions ─> the sets, with their numbers and change causes
//!                 ─> undo      ─> a merge patch for the deployment, or why there is none
//! ```
//!
//! Everything is counted from Machines and Nodes. Sets' statuses lag, so only their messages are used.

mod autoscaling;
mod change;
mod children;
mod drain_timeout;
mod drift;
mod history;
mod in_place;
mod readiness;
mod renewal;
mod revisions;
mod round;
mod rules;
mod scale_down;
mod scaling;
mod second_owner;
mod setback;
mod sizes;
mod status;
mod template;
mod upkeep;
mod waiting;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kit_plan::{Scope, meta};
use kube::core::SelectorExt;
use machine_api::{Machine, MachineSet, deployment::MachineDeployment};
use machine_disruption::Hold;

use self::children::Children;
pub use self::{
    autoscaling::takeover_warning,
    change::Change,
    drift::UP_TO_DATE,
    history::{Revision, restart, revisions, undo},
    readiness::UPDATING_IN_PLACE,
    round::DeploymentRound,
    rules::{check, selector},
    status::{AVAILABLE, PROGRESSING, Progress, Report, report},
};
pub(crate) use self::{
    rules::faults,
    second_owner::{is_deployment, keep_new_machine, lets_adopt},
    template::without_hash,
};
use crate::{
    budget::{self, Budgets},
    node::Nodes,
    round::View,
    set,
};

/// How long a create or delete may take to land once its sender has died. After a resize that
/// cancels pending creates or deletes, a rollout waits this long, and until the set reports none pending.
pub const SETTLING: Duration = Duration::from_secs(5);

/// A deployment and its surroundings.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub deployment: &'a MachineDeployment,
    /// Every set of its namespace.
    pub sets: &'a [Arc<MachineSet>],
    /// At least the Machines of its [`scope`].
    pub machines: &'a [Arc<Machine>],
    pub nodes: &'a dyn Nodes,
    pub budgets: &'a dyn Budgets,
}

impl<'a> Observed<'a> {
    fn namespace(self) -> budget::Observed<'a> {
        let Self { deployment, sets, nodes, budgets, .. } = self;
        let namespace = meta::namespace(&deployment.metadata);
        budget::Observed { namespace, sets, nodes, budgets }
    }
}

/// The Machines that concern a deployment: those that it selects or keeps, those that its sets own or may
/// adopt, and those of the sets that it may adopt. `sets` are its namespace's.
pub fn scope(deployment: &MachineDeployment, sets: &[Arc<MachineSet>]) -> Scope {
    let selector = selector(deployment).ok();
    let mut scope = Scope::owned_by(meta::uid(&deployment.metadata));
    for set in sets {
        let labels = &set.spec.template.metadata.labels;
        if owns(deployment, set) {
            scope.selectors.extend(set::selector(set));
        } else if set.controller().is_some() || !selector.iter().any(|it| it.matches(labels)) {
            continue;
        }
        scope.owners.insert(meta::uid(&set.metadata).into());
    }
    scope.selectors.extend(selector);
    scope
}

/// The next round of writes, to be made in order until one fails. [`DeploymentRound`] says what must be read first.
pub fn plan(seen: Observed<'_>, now: Timestamp) -> Vec<Change> {
    changes(&Children::of(seen, now))
}

fn changes(children: &Children<'_>) -> Vec<Change> {
    let seen = children.seen;
    let Ok(rules) = rules::Rules::of(seen.deployment) else { return Vec::new() };
    if seen.deployment.metadata.deletion_timestamp.is_some() {
        // A deletion in the foreground waits for every drain.
        return drain_timeout::give(children, &rules);
    }
    if children.obstacle().is_some() {
        return Vec::new();
    }
    let stages = [
        upkeep::adopt,
        second_owner::replace_deleted_set,
        in_place::update,
        upkeep::align,
        upkeep::create,
        setback::forget,
        setback::resize,
        scaling::note_scale_up,
        renewal::note_max_age,
        second_owner::keep,
        drain_timeout::give,
        upkeep::clean_up,
    ];
    let mut rounds = stages.into_iter().map(|stage| stage(children, &rules));
    rounds.find(|changes| !changes.is_empty()).unwrap_or_default()
}

/// When the passing of time alone may change the plan, windows and `maxAge` aside.
pub fn changes_at(seen: Observed<'_>, now: Timestamp) -> Option<Timestamp> {
    Children::of(seen, now).changes_at()
}

/// What the gate has against replacing any Machine now, if that is all that the deployment waits for.
pub fn hold(seen: Observed<'_>, now: Timestamp) -> Option<Hold> {
    waiting::at_gate(&Children::of(seen, now), &rules::Rules::of(seen.deployment).ok()?)
}

/// When `maxAge` next makes a Machine due.
pub fn next_renewal(seen: Observed<'_>, now: Timestamp) -> Option<Timestamp> {
    Children::of(seen, now).current()?.next_renewal()
}

/// Whether the deployment controls the set.
pub fn owns(deployment: &MachineDeployment, set: &MachineSet) -> bool {
    set.controller().is_some_and(|o| deployment.metadata.uid.as_ref() == Some(&o.uid))
}

/// The name of the set's deployment, if that does not exist. The set was then restored with a stale
/// owner, and the garbage collector is about to delete it, along with any Machine that it adopts.
pub(crate) fn missing_owner<'a>(set: &'a MachineSet, view: &impl View) -> Option<&'a str> {
    let owner = set.controller().filter(|owner| is_deployment(owner))?;
    let key = format!("{}/{}", meta::namespace(&set.metadata), owner.name);
    view.deployment(&key).is_none_or(|found| !owns(&found, set)).then_some(&owner.name)
}

/// Whether any deployment controls the set.
pub fn has_deployment(set: &MachineSet) -> bool {
    set.controller().is_some_and(is_deployment)
}
