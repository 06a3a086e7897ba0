//! When to ask for a Machine to be fenced. Its own worker does the rest.

use std::time::Duration;

use jiff::Timestamp;
use kit_plan::{
    meta, patch,
    time::{after, backoff, whole_seconds},
};
use machine_api::{
    Machine, Phase,
    fence::{self, Fence},
    names,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Action, hold::Hold};
use crate::conditions::WAITING;

/// How often in a row a Machine is fenced whose Node does not come back.
const MOST_TRIES: u32 = 3;
/// The back-off for a Machine that recovers and turns unhealthy again. It begins after the second fencing.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(1800);
/// After this long without a fencing, the count starts again.
const FORGOTTEN: Duration = Duration::from_secs(3600);

/// The Machine's annotation.
#[derive(Default, Serialize, Deserialize)]
struct Fencings {
    count: u32,
    last: Timestamp,
}

impl Fencings {
    fn of(machine: &Machine) -> Self {
        meta::json_annotation(&machine.metadata, names::FENCINGS).unwrap_or_default()
    }
}

fn request(machine: &Machine, before: u32, now: Timestamp) -> Action {
    let last = whole_seconds(now);
    let annotations = json!({
        fence::ANNOTATION: Fence::Requested.to_string(),
        names::FENCINGS: json!(Fencings { count: before.saturating_add(1), last }).to_string(),
    });
    Action::Fence(patch::annotations(annotations, &machine.metadata))
}

fn require_instance(machine: &Machine) -> Result<(), Hold> {
    let has_one = machine.provider_id().is_some() && !machine.is_in(Phase::Failed);
    if has_one { Ok(()) } else { Err(Hold::NoInstanceToFence) }
}

/// For a Machine that is not being fenced.
pub(super) fn begin(machine: &Machine, now: Timestamp) -> Result<Action, Hold> {
    require_instance(machine)?;
    let Fencings { count, last } = Fencings::of(machine);
    let count = if now < after(last, FORGOTTEN) { count } else { 0 };
    let until = after(last, backoff(FIRST_PAUSE, LONGEST_PAUSE, count.saturating_sub(1)));
    if count > 1 && now < until {
        return Err(Hold::FencedOften { until });
    }
    Ok(request(machine, count, now))
}

/// When a Machine that was powered on again has had its time to come back: the startup timeout,
/// doubled with each try.
pub(super) fn overdue_at(machine: &Machine, startup: Option<Duration>) -> Option<Timestamp> {
    let Some(Ok(Fence::On { since })) = Fence::of(machine) else { return None };
    let tries = Fencings::of(machine).count.min(MOST_TRIES);
    Some(after(since, backoff(startup?, Duration::MAX, tries)))
}

/// For a Machine that is overdue.
pub(super) fn repeat(machine: &Machine, now: Timestamp) -> Result<Action, Hold> {
    require_instance(machine)?;
    match Fencings::of(machine).count.max(1) {
        times @ MOST_TRIES.. => Err(Hold::FencedInVain { times }),
        count => Ok(request(machine, count, now)),
    }
}

/// How the fencing of a Machine stands.
pub(super) fn progress(machine: &Machine) -> Hold {
    let stuck = machine.condition(WAITING).filter(|waiting| waiting.reason == "CannotFence");
    match (require_instance(machine), Fence::of(machine), stuck) {
        (Err(hold), ..) => hold,
        (_, Some(Err(why)), _) => Hold::CannotFence(why),
        (.., Some(stuck)) => Hold::CannotFence(stuck.message.clone()),
        _ => Hold::Fencing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_annotations_open_whole() {
        stored::opens_whole::<Fencings>("fencings");
    }
}
