//! Saying, in a Machine's status and events, where it stands and what it waits for.

use std::time::Duration;

use actuator_api::Severity;
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::Time};
use kit_plan::{
    Event, patch,
    time::{after, sooner},
};
use machine_api::{Condition, Conditions, Hook, Machine, MachineStatus, Phase, RawJson};
use serde_json::Value;

use super::{
    Fault, Flow, Found, Planner, Step, Stop, Verb, Wait, drain::DrainEnd, invalidity, is_released,
};
use crate::{
    Blocked,
    conditions::{
        self, DRAINABLE, DRAINED, INSTANCE_EXISTS, INSTANCE_MISSING, INSUFFICIENT_RESOURCES,
        INVALID_CONFIGURATION, SPEC_VALID, TERMINABLE, WAITING,
    },
};

/// A short wait is not worth a write. But one may follow another, so the status lags by this much at most.
const LONGEST_OUTDATED: Duration = Duration::from_secs(12);

#[derive(Clone, Debug, Default)]
pub(super) struct StatusTimers {
    /// The present reason to wait, if any, and when that began.
    waiting: Option<(Option<&'static str>, Timestamp)>,
    /// Since when a write of the status has been put off.
    outdated_since: Option<Timestamp>,
    is_queued: bool,
}

impl StatusTimers {
    /// Whether the Machine last rested in an account's queue.
    pub fn is_queued(&self) -> bool {
        self.is_queued
    }

    fn waiting_since(&mut self, reason: Option<&'static str>, now: Timestamp) -> Timestamp {
        self.waiting.take_if(|(earlier, _)| *earlier != reason);
        self.waiting.get_or_insert((reason, now)).1
    }
}

/// The status patch for a Machine that cannot be parsed. One with no status gets none, since its status may
/// be the part that could not be read.
pub fn report_unreadable(machine: &Machine, why: &str, now: Timestamp) -> Option<Value> {
    let old = machine.status.as_ref().filter(|_| machine.other_authority().is_none())?;
    let mut new = old.clone();
    conditions::set_unreadable(&mut new.conditions, why, now);
    patch::status(old, &new, &machine.metadata)
}

impl Planner<'_> {
    /// Brings the status up to date, unless the wait may be over in a moment, and then rests.
    pub(super) fn report_and_rest(&mut self, wait: Wait) -> Step {
        let Wait { blocked, mut until, queue, watch_pods } = wait;
        let since =
            self.memory.status.waiting_since(blocked.as_ref().map(Blocked::reason), self.now);
        let step = self.status_step(blocked.as_ref());
        let outdated_since = self.memory.status.outdated_since.take().unwrap_or(self.now);
        let latest = after(outdated_since, LONGEST_OUTDATED);
        let delayed_until = blocked.as_ref().map(|it| after(since, it.status_delay()).min(latest));
        // Someone may act on a phase of Failed, so that never stands longer than it is true.
        let delayed_until =
            delayed_until.filter(|end| self.now < *end && !self.machine.is_in(Phase::Failed));

        match step.map(|step| self.request(step)) {
            None => {}
            Some(_) if delayed_until.is_some() => {
                self.memory.status.outdated_since = Some(outdated_since);
                until = sooner(until, delayed_until);
            }
            Some(Stop::Do(step)) => return step,
            Some(Stop::Wait(refused)) => until = sooner(until, refused.until),
        }
        self.memory.status.is_queued = queue.is_some();
        Step::Rest { until, queue, watch_pods }
    }

    /// Passes once the status says all that is known, and shows no wait.
    pub(super) fn require_status_stored(&self) -> Flow<()> {
        self.status_step(None).map_or(Ok(()), |step| Err(self.request(step)))
    }

    /// The write that the status needs, if any.
    fn status_step(&self, blocked: Option<&Blocked>) -> Option<Step> {
        let blank = MachineStatus::default();
        let old = self.machine.status.as_ref().unwrap_or(&blank);
        let mut new = old.clone();
        if is_released(self.machine) {
            new.phase = Some(Phase::Deleting.as_str().into());
        } else if self.machine.is_deleting() || !self.has_failed_for_good() {
            self.set_facts(&mut new);
            self.set_conditions(&mut new.conditions, blocked);
        }
        self.set_health(&mut new);
        self.set_waiting(&mut new.conditions, blocked);
        if new == *old {
            return None;
        }
        new.last_updated = Some(Time(self.now));
        let patch = patch::status(old, &new, &self.machine.metadata)?;
        Some(Step::PatchStatus { patch, events: self.events(old, &new, blocked) })
    }

    fn set_facts(&self, status: &mut MachineStatus) {
        status.addresses = self.addresses();
        if let Some(node) = self.node() {
            let to = status.node_ref.get_or_insert_default();
            if to.uid.as_ref() != Some(&node.uid) {
                let (name, uid) = (Some(node.name.clone()), Some(node.uid.clone()));
                *to =
                    ObjectReference { kind: Some("Node".into()), name, uid, ..Default::default() };
            }
        }

        let stored = || status.provider_status.as_ref().and_then(RawJson::to_value);
        let latest = match &self.fault {
            // What the provider last said of the state is no longer so. These are OpenShift's keys.
            Some(Fault::Vanished) => stored().map(|mut value| {
                let fields = value.as_object_mut().into_iter().flatten();
                let states =
                    fields.filter(|(key, _)| ["instanceState", "vmState"].contains(&key.as_str()));
                states.for_each(|(_, state)| *state = "Unknown".into());
                value
            }),
            _ => self.memory.calls.details().and_then(|it| it.provider_status()),
        };
        let latest = self.with_refusal(latest.or_else(stored));
        if latest != stored() {
            status.provider_status = latest.as_ref().map(RawJson::from);
        }

        let phase = match &self.fault {
            _ if self.machine.is_deleting() => Phase::Deleting,
            Some(_) => Phase::Failed,
            None if status.node_ref.is_some() => Phase::Running,
            None if self.machine.provider_id().is_some() => Phase::Provisioned,
            None => Phase::Provisioning,
        };
        status.phase = Some(phase.as_str().into());
        status.error_reason = match self.fault {
            Some(Fault::InvalidSpec(_)) => Some(INVALID_CONFIGURATION.into()),
            Some(Fault::Shortage(_)) => Some(INSUFFICIENT_RESOURCES.into()),
            Some(Fault::Vanished) | None => None,
        };
        status.error_message = self.fault.as_ref().map(Fault::to_string);
    }

    fn set_conditions(&self, all: &mut Conditions, blocked: Option<&Blocked>) {
        let new = |type_, holds| Condition::new(type_, Some(holds), self.now);
        conditions::unpause(all, self.now);
        if let Some(condition) = self.instance_exists(blocked) {
            all.set(condition);
        }

        let hooks = &self.machine.spec.lifecycle_hooks;
        let mut set_hooks = |type_, hooks: &[Hook], blocked: fn(Vec<Hook>) -> Blocked| {
            all.set(match hooks {
                [] => new(type_, true),
                _ => new(type_, false).because("HookPresent", blocked(hooks.to_vec()).to_string()),
            });
        };
        set_hooks(DRAINABLE, &hooks.pre_drain, Blocked::PreDrainHooks);
        set_hooks(TERMINABLE, &hooks.pre_terminate, Blocked::PreTerminateHooks);
        if let Some(drained) = &self.drained {
            all.set(drained.clone());
        }

        if let Some(Ok(validation)) =
            self.memory.validation.as_ref().map(|verdict| &verdict.outcome)
        {
            let error = invalidity(validation, self.namespace()).map(|error| error.to_string());
            let invalid = error.map(|why| new(SPEC_VALID, false).because("InvalidSpec", why));
            let warnings = validation.problems.summary(Severity::Warning);
            let doubtful = warnings.map(|why| new(SPEC_VALID, true).because("Warnings", why));
            all.put(SPEC_VALID, invalid.or(doubtful));
        }
        self.set_fallback_conditions(all);
        all.put(super::propagation::VALID, self.propagation_condition());
        self.set_user_data_condition(all);
    }

    fn set_waiting(&self, all: &mut Conditions, blocked: Option<&Blocked>) {
        // While the instance is being polled, the condition keeps saying what the Machine waits for. Otherwise
        // each poll would cost two writes.
        let is_polling = if self.machine.provider_id().is_some() && !self.machine.is_deleting() {
            self.node().is_some() || all.get(WAITING).is_some()
        } else {
            let answer = self.memory.calls.answer();
            let is_unseen =
                answer.is_some_and(|a| a.found == Found::Nothing && !a.to.is_conclusive);
            let is_looking_again = matches!(blocked, Some(Blocked::Calling(Verb::Exists)))
                && (self.machine.is_deleting() || self.machine.node_ref().is_some());
            (is_unseen || is_looking_again) && all.get(WAITING).is_some()
        };
        let mut blocked = blocked.cloned();
        if is_polling && matches!(blocked, Some(Blocked::Queued | Blocked::Calling(_))) {
            // A change of the Node's health is written with `Ready`, and not again once the poll is over.
            let is_about_health =
                all.get(WAITING).is_none_or(|it| Blocked::is_about_health(&it.reason));
            if self.machine.is_deleting() || self.node().is_none() || !is_about_health {
                return;
            }
            blocked = self.lack_of_node();
        }
        let shown = self.repair_wait(blocked.as_ref()).or(blocked);
        all.put_waiting(shown.map(|it| (it.reason(), self.describe(&it))), self.now);
    }

    fn describe(&self, blocked: &Blocked) -> String {
        match self.too_old_to_join(blocked) {
            Some(warning) => format!("{warning}. {blocked}"),
            None => blocked.to_string(),
        }
    }

    /// `None` leaves the condition as it is.
    fn instance_exists(&self, blocked: Option<&Blocked>) -> Option<Condition> {
        let new = |holds| Condition::new(INSTANCE_EXISTS, holds, self.now);
        match blocked {
            _ if self.machine.is_deleting() => self.instance_seen_condition(),
            _ if matches!(self.fault, Some(Fault::Vanished)) => Some(
                new(Some(false)).because(INSTANCE_MISSING, "The cloud no longer has the instance"),
            ),
            Some(
                blocked @ (Blocked::CallFailed(Verb::Exists, _) | Blocked::AbsentButReady { .. }),
            ) => Some(new(None).because("ErrorCheckingProvider", blocked.to_string())),
            _ if self.machine.provider_id().is_none() => Some(
                new(Some(false)).because("InstanceNotCreated", "No instance has been seen yet"),
            ),
            _ => {
                let is_news =
                    self.machine.node_ref().is_none() || self.memory.calls.instance().is_some();
                (self.is_confirmed() && is_news).then(|| new(Some(true)))
            }
        }
    }

    fn events(
        &self,
        old: &MachineStatus,
        new: &MachineStatus,
        blocked: Option<&Blocked>,
    ) -> Vec<Event> {
        let changed = |type_| {
            let gist = |c: &Condition| (c.status.clone(), c.reason.clone());
            new.conditions
                .get(type_)
                .filter(|c| old.conditions.get(type_).map(gist) != Some(gist(c)))
        };
        let mut events = Vec::new();
        if let Some(drained) = changed(DRAINED) {
            let message = drained.message.as_str();
            events.extend(match DrainEnd::of(drained) {
                DrainEnd::NoNode | DrainEnd::Excluded | DrainEnd::InstanceGone => {
                    Some(Event::normal("DrainSkipped", message))
                }
                end @ DrainEnd::TimedOut => Some(Event::warning(end.into(), message)),
                _ if drained.is_true() => Some(Event::normal("DrainSucceeded", message)),
                _ if old.conditions.get(DRAINED).is_some_and(|c| !c.is_true()) => None,
                _ => Some(Event::normal(
                    "DrainProceeds",
                    "Its Node is cordoned, and its pods are being evicted",
                )),
            });
        }
        events.extend(changed(WAITING).and(blocked).and_then(Blocked::event));
        match (&self.fault, &new.error_message) {
            (Some(fault), Some(message)) if old.error_message != new.error_message => {
                let is_vanished = matches!(fault, Fault::Vanished);
                let reason = if is_vanished { INSTANCE_MISSING } else { "FailedCreate" };
                events.push(Event::warning(reason, message));
            }
            (None, _) => {
                let verdict = changed(SPEC_VALID);
                events.extend(verdict.map(|it| Event::warning("FailedValidate", &it.message)));
            }
            _ => {}
        }
        events
    }
}
