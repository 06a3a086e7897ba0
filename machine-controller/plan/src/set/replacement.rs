//! The replacement of Failed Machines by their own set, where it asks for that.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use machine_api::{Machine, Phase, names};
use serde_json::Value;

use super::{Admission, Observed, admit, is_active, members, selector};
use crate::{Event, time::sooner};

/// What to do about a set's Failed Machines.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replacement {
    /// A patch to the set. Plan again once it is made.
    pub patch: Option<Value>,
    /// Each is deleted only if it has not changed since, and its event is then told of the set.
    pub delete: Vec<(Arc<Machine>, Event)>,
    /// When the back-off ends.
    pub again_at: Option<Timestamp>,
}

impl Replacement {
    pub fn is_empty(&self) -> bool {
        self.patch.is_none() && self.delete.is_empty()
    }
}

/// For a set that [`super::plan`] has nothing for, and like that, to be acted on only after fresh reads.
pub fn replace_failed(seen: Observed<'_>, now: Timestamp) -> Replacement {
    let mut replacement = Replacement::default();
    let asked = seen.set.annotations().get(names::REPLACE_FAILED);
    let is_on = asked.is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
    let Some(selector) = selector(seen.set).ok().filter(|_| is_on && is_active(seen.set)) else {
        return replacement;
    };
    let has_failed = |m: &&Arc<Machine>| m.is_in(Phase::Failed) && m.other_authority().is_none();
    for machine in members(seen, &selector).into_iter().filter(has_failed) {
        match admit(seen.set, machine, seen.nodes, now) {
            Admission::Now => {
                let why = machine.status.as_ref().and_then(|s| s.error_message.as_deref());
                let (name, why) = (machine.name_any(), why.unwrap_or("no cause is recorded"));
                let message = format!("Machine {name} is replaced, since it has failed: {why}");
                replacement
                    .delete
                    .push((machine.clone(), Event::normal("MachineDeleted", message)));
            }
            Admission::Store(patch) => replacement.patch = Some(patch),
            Admission::Until(end) => replacement.again_at = sooner(replacement.again_at, Some(end)),
        }
    }
    replacement
}
