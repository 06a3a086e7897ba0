//! Slows the replacement of released Machines.
//!
//! A released Machine keeps its instance. If a policy or a script rewrites a selected label on every
//! Machine, a set that replaced each at once would fill the cloud.
//!
//! 1. The set notes the Machines on itself, and releases them only then. It cannot count them
//!    afterwards: they may get their label back, or be adopted and deleted by another set.
//! 2. Those that it had when the round began are replaced at once, up to `replicas` of them.
//! 3. The place of any other stays empty until the round is over. Each round is twice as long.
//!
//! The release itself never waits, since a person may be setting the Machine aside to keep it.

use std::time::Duration;

use jiff::Timestamp;
use kit_plan::{
    meta, patch,
    time::{after, backoff, whole_seconds},
};
use kube::{ResourceExt, core::Selector};
use machine_api::{Machine, MachineSet, names};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Observed, Replacement, is_active, members,
    ownership::{must_release, why_released},
    template_digest, wanted,
};
use crate::Digest;

const FIRST: Duration = Duration::from_secs(90);
/// Every round leaves instances running, so rounds grow far longer than those for failed Machines.
const LONGEST: Duration = Duration::from_secs(24 * 3600);
/// Keeps the annotation small.
const MOST_AT_ONCE: usize = 100;

/// The reason of the set's condition `Waiting`.
pub(super) const REASON: &str = "MachinesRelabelled";

/// The set's annotation.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Releases {
    /// It counts only while the template is this one.
    template: Digest,
    /// The UIDs of the Machines that are counted, and may be released.
    leaving: Vec<String>,
    /// Why the latest was released.
    cause: String,
    /// From 0.
    round: u32,
    /// When the round ends. The first gets its end from the next plan that has a clock.
    until: Option<Timestamp>,
    /// The creation time of the set's newest Machine, as of the round's beginning.
    born_by: Timestamp,
    /// How many places have been filled again in this round.
    replaced: usize,
    /// How many places stay empty until it ends.
    pub withheld: usize,
}

impl Releases {
    pub fn of(set: &MachineSet) -> Option<Self> {
        let stored: Self = meta::json_annotation(&set.metadata, names::RELEASES)?;
        (stored.template == template_digest(set)).then_some(stored)
    }

    pub fn lists(&self, machine: &Machine) -> bool {
        self.leaving.iter().any(|uid| uid == machine.uid())
    }
}

fn store(set: &MachineSet, releases: Option<Releases>) -> Value {
    let text = releases.map(|releases| json!(releases).to_string());
    patch::annotations(json!({names::RELEASES: text}), &set.metadata)
}

fn newest_creation(seen: Observed<'_>) -> Timestamp {
    let own = seen.machines.iter().filter(|machine| super::owns(seen.set, machine));
    own.map(|machine| machine.created()).max().unwrap_or_default()
}

/// The patch that notes the next Machines to release, once the last have left.
pub(super) fn note(seen: Observed<'_>, selector: &Selector) -> Option<Value> {
    let set = Some(seen.set).filter(|set| is_active(set))?;
    let stored = Releases::of(set);
    let mut leaving: Vec<_> =
        seen.machines.iter().filter(|machine| must_release(seen, selector, machine)).collect();
    let mut new = match stored.clone() {
        Some(stored) if leaving.iter().any(|machine| stored.lists(machine)) => return None,
        Some(stored) => stored,
        None if leaving.is_empty() => {
            return set.annotations().contains_key(names::RELEASES).then(|| store(set, None));
        }
        None => Releases {
            template: template_digest(set),
            born_by: newest_creation(seen),
            ..Releases::default()
        },
    };
    leaving.truncate(MOST_AT_ONCE);
    new.leaving = leaving.iter().map(|machine| machine.uid().into()).collect();
    if let Some(machine) = leaving.first() {
        new.cause = why_released(selector, machine);
    }
    // An empty place is gone once the set is scaled down, or a Machine has come back.
    let vacancies = wanted(set).saturating_sub(members(seen, selector).len());
    new.withheld = new.withheld.min(vacancies);
    for machine in leaving.into_iter().take(vacancies - new.withheld) {
        if machine.created() <= new.born_by && new.replaced < wanted(set) {
            new.replaced += 1;
        } else {
            new.withheld += 1;
        }
    }
    (stored.as_ref() != Some(&new)).then(|| store(set, Some(new)))
}

/// Begins the next round when one is due, and forgets the rounds after a long quiet.
pub(super) fn advance_round(seen: Observed<'_>, now: Timestamp) -> Replacement {
    let Some(mut releases) = Releases::of(seen.set) else { return Replacement::default() };
    let patch =
        |releases| Replacement { patch: Some(store(seen.set, releases)), ..Default::default() };
    if let Some(until) = releases.until {
        let due = if releases.withheld > 0 { until } else { after(until, LONGEST) };
        if now < due {
            return Replacement { again_at: Some(due), ..Default::default() };
        }
        if releases.withheld == 0 {
            return patch(None);
        }
        releases.round = releases.round.saturating_add(1);
        releases.born_by = newest_creation(seen);
        releases.replaced = std::mem::take(&mut releases.withheld);
    }
    let until = after(now, backoff(FIRST, LONGEST, releases.round.saturating_add(1)));
    releases.until = Some(whole_seconds(until));
    patch(Some(releases))
}

/// While places are kept empty: why, and until when.
pub(super) fn active_back_off(set: &MachineSet, now: Timestamp) -> Option<(String, Timestamp)> {
    let Releases { cause, withheld, until, .. } = Releases::of(set).filter(|r| r.withheld > 0)?;
    let until = until.filter(|until| now < *until)?;
    let message = format!(
        "Its Machines keep leaving it, so the replacement of {withheld} waits until {until}. Most \
         recently, {cause}. Released Machines go on running: stop whatever relabels them, then \
         label them back or delete them. Removing the annotation {} ends the wait",
        names::RELEASES
    );
    Some((message, until))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_annotations_open_whole() {
        stored::opens_whole::<Releases>("releases");
    }
}
