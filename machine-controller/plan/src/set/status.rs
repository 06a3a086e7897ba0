//! A MachineSet's status: its counts, and why its Machines are failing.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kit_plan::{
    Event, Report, meta, patch,
    text::{shorten, some_of},
    time::sooner,
};
use kube::ResourceExt;
use machine_api::{Condition, Machine, MachineSetStatus, Phase};

use super::{
    BackOff, Observed, active_back_off, available_at, is_off_limits, members, ready_since,
    releases, selector, wanted,
};
use crate::{
    Blocked,
    conditions::{self, INVALID_CONFIGURATION, REPLICA_FAILURE, WAITING},
};

/// `refusal` is why the API server refused the set's last round of changes, if it did.
pub fn report(seen: Observed<'_>, refusal: Option<&str>, now: Timestamp) -> Report {
    if seen.set.other_authority().is_some() {
        return Report::default();
    }
    let old = seen.set.status.clone().unwrap_or_default();
    let mut new = MachineSetStatus {
        observed_generation: seen.set.metadata.generation,
        error_reason: None,
        error_message: None,
        ..old.clone()
    };
    conditions::unpause(&mut new.conditions, now);

    let (trouble, again_at) = match selector(seen.set) {
        Ok(selector) => {
            let members = members(seen, &selector);
            let members: Vec<&Machine> = members.into_iter().map(AsRef::as_ref).collect();
            new.label_selector = Some(selector.to_string());
            let refused = refusal.map(|why| ("APIRequestFailed".into(), why.into()));
            (refused.or_else(|| trouble(&members)), count(seen, &members, &mut new, now))
        }
        Err(why) => (Some((INVALID_CONFIGURATION.into(), why)), None),
    };
    let failure = trouble.map(|(reason, message): (String, String)| {
        Condition::new(REPLICA_FAILURE, Some(true), now).because(&reason, message)
    });
    if let Some(invalid) = failure.as_ref().filter(|c| c.reason == INVALID_CONFIGURATION) {
        new.error_reason = Some(invalid.reason.clone());
        new.error_message = Some(invalid.message.clone());
    }
    let was = old.conditions.get(REPLICA_FAILURE).map(|condition| &condition.reason);
    let event = failure
        .as_ref()
        .filter(|c| was != Some(&c.reason))
        .map(|c| Event::warning("ReconcileError", &c.message));
    new.conditions.put(REPLICA_FAILURE, failure);

    let wait = waiting(seen, now);
    let again_at = sooner(again_at, wait.as_ref().and_then(|wait| wait.until));
    let was = old.conditions.get(WAITING).map(|condition| condition.reason.as_str());
    let begun = wait.as_ref().filter(|wait| was != Some(wait.reason));
    let event = begun.map(|wait| Event::warning(wait.reason, &wait.message)).or(event);
    new.conditions.put_waiting(wait.map(|wait| (wait.reason, wait.message)), now);

    let patch = patch::status(&old, &new, &seen.set.metadata);
    Report { patch, events: Vec::from_iter(event), again_at, warning: None }
}

/// What a set is not doing, as its condition `Waiting` says.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub reason: &'static str,
    pub message: String,
    /// `None` if only a person can end it.
    pub until: Option<Timestamp>,
}

/// What holds the set up, if anything does.
pub fn waiting(seen: Observed<'_>, now: Timestamp) -> Option<Wait> {
    let (reason, message, until) =
        if let Some((message, until)) = releases::active_back_off(seen.set, now) {
            (releases::REASON, message, Some(until))
        } else if let Some(back_off) = active_back_off(seen, now) {
            (BackOff::REASON, back_off.to_string(), Some(back_off.until))
        } else {
            ("ControlPlaneMachine", undeletable_surplus(seen)?, None)
        };
    Some(Wait { reason, message: shorten(message), until })
}

/// Why the set cannot shrink to its size, if that would take Machines of the control plane.
fn undeletable_surplus(seen: Observed<'_>) -> Option<String> {
    let mut members = members(seen, &selector(seen.set).ok()?);
    let wanted = wanted(seen.set);
    if members.len() <= wanted {
        return None;
    }
    members.retain(|machine| is_off_limits(&seen.set.spec.template, machine, seen.nodes));
    let mut names: Vec<String> = members.iter().map(|machine| machine.name_any()).collect();
    names.sort();
    (names.len() > wanted).then(|| {
        format!(
            "Its template is not of the control plane, so it deletes no Machine that is: {}. Delete \
             them yourself, or give the template the label \
             machine.openshift.io/cluster-api-machine-role: master",
            some_of(names, ", ")
        )
    })
}

/// Fills in the counts, and says when the next Machine becomes available.
fn count(
    seen: Observed<'_>,
    members: &[&Machine],
    status: &mut MachineSetStatus,
    now: Timestamp,
) -> Option<Timestamp> {
    let wanted = &seen.set.spec.template.metadata.labels;
    let labelled =
        members.iter().filter(|m| wanted.iter().all(|(key, value)| m.label(key) == Some(value)));
    let minimum = seen.set.spec.min_ready_seconds;
    let ready: Vec<Timestamp> = members.iter().filter_map(|m| ready_since(seen.nodes, m)).collect();
    let pending: Vec<_> = ready.iter().filter_map(|at| available_at(*at, minimum, now)).collect();

    let number = |count: usize| i32::try_from(count).ok();
    status.replicas = number(members.len());
    status.fully_labeled_replicas = number(labelled.count());
    status.ready_replicas = number(ready.len());
    status.available_replicas = number(ready.len() - pending.len());
    pending.into_iter().min()
}

/// The commonest trouble among the Machines, as a reason and a message.
fn trouble(members: &[&Machine]) -> Option<(String, String)> {
    let mut by_reason: BTreeMap<&str, Vec<(&str, &str)>> = BTreeMap::new();
    for machine in members {
        if let Some((reason, message)) = own_trouble(machine) {
            let name = meta::name(&machine.metadata);
            by_reason.entry(reason).or_default().push((name, message));
        }
    }
    let troubled: usize = by_reason.values().map(Vec::len).sum();
    let (reason, machines) = by_reason.into_iter().max_by_key(|(_, machines)| machines.len())?;
    let (name, message) = machines.into_iter().min()?;
    let total = members.len();
    Some((
        reason.into(),
        format!("{troubled} of {total} Machines have failed or are held up. {name}: {message}"),
    ))
}

fn own_trouble(machine: &Machine) -> Option<(&str, &str)> {
    let status = machine.status.as_ref()?;
    if machine.is_in(Phase::Failed) {
        let reason = status.error_reason.as_deref().unwrap_or("MachineFailed");
        return Some((reason, status.error_message.as_deref().unwrap_or("It has failed")));
    }
    let waiting = machine.condition(WAITING).filter(|c| Blocked::is_trouble(&c.reason))?;
    Some((&waiting.reason, &waiting.message))
}
