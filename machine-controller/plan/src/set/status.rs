//! A MachineSet's status: its counts, and why its Machines are failing.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use machine_api::{Condition, Machine, MachineSetStatus, Phase};
use serde_json::{Value, json};

use super::{Hold, Observed, holding_back, members, ready_since, selector};
use crate::{
    Blocked, Event,
    conditions::{self, INVALID_CONFIGURATION, REPLICA_FAILURE, WAITING, shorten},
    patch,
    time::{after, sooner},
};

/// What the set's status needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// A merge patch for the status subresource, if anything has changed.
    pub patch: Option<Value>,
    /// To be told once the patch is made.
    pub event: Option<Event>,
    /// When a Machine will have been Ready for long enough to count as available, or a back-off ends.
    pub again_at: Option<Timestamp>,
}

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
        Condition::new(REPLICA_FAILURE, Some(true), now).because(&reason, shorten(message))
    });
    if let Some(invalid) = failure.as_ref().filter(|c| c.reason == INVALID_CONFIGURATION) {
        (new.error_reason, new.error_message) =
            (Some(invalid.reason.clone()), Some(invalid.message.clone()));
    }
    let was = old.conditions.get(REPLICA_FAILURE).map(|condition| &condition.reason);
    let event = failure
        .as_ref()
        .filter(|c| was != Some(&c.reason))
        .map(|c| Event::warning("ReconcileError", &c.message));
    new.conditions.put(REPLICA_FAILURE, failure);

    let hold = holding_back(seen, now);
    let again_at = sooner(again_at, hold.as_ref().map(|hold| hold.until));
    let waiting = hold.map(|hold| {
        Condition::new(WAITING, Some(true), now).because(Hold::REASON, shorten(hold.to_string()))
    });
    let begun = waiting.as_ref().filter(|_| old.conditions.get(WAITING).is_none());
    let event = begun.map(|waiting| Event::warning(Hold::REASON, &waiting.message)).or(event);
    new.conditions.put(WAITING, waiting);

    let patch = patch::difference(&old, &new)
        .map(|status| patch::conditional(json!({"status": status}), &seen.set.metadata));
    Report { patch, event, again_at }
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
    let settling = Duration::from_secs(seen.set.spec.min_ready_seconds.try_into().unwrap_or(0));
    let ready: Vec<Timestamp> = members.iter().filter_map(|m| ready_since(seen.nodes, m)).collect();
    // With no minimum, a kubelet whose clock runs ahead must not matter.
    let available_at = ready.iter().map(|since| after(*since, settling));
    let pending: Vec<Timestamp> =
        available_at.filter(|at| !settling.is_zero() && now < *at).collect();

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
            let name = machine.metadata.name.as_deref().unwrap_or_default();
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
