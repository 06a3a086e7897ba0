//! What was so at earlier plans, so that a change can be told from a state.

use std::mem::replace;

use jiff::Timestamp;

/// Each method notes what is so now, and compares it with what was so before.
#[derive(Clone, Debug, Default)]
pub(in crate::machine) struct History {
    first_seen: Option<Timestamp>,
    had_provider_id: bool,
    had_ready_node: bool,
    has_had_set: bool,
}

impl History {
    pub fn first_seen(&self) -> Option<Timestamp> {
        self.first_seen
    }

    pub(super) fn is_first_sight(&mut self, now: Timestamp) -> bool {
        let is_first = self.first_seen.is_none();
        self.first_seen.get_or_insert(now);
        is_first
    }

    pub(super) fn has_gained_id(&mut self, has_provider_id: bool) -> bool {
        !replace(&mut self.had_provider_id, has_provider_id) && has_provider_id
    }

    pub fn has_lost_ready_node(&mut self, has_ready_node: bool) -> bool {
        replace(&mut self.had_ready_node, has_ready_node) && !has_ready_node
    }

    pub fn has_ever_had_set(&mut self, has_set: bool) -> bool {
        self.has_had_set |= has_set;
        self.has_had_set
    }
}
