//! What creates and deletes may have done to the cloud that its reads do not show yet.
//!
//! Every create carries a *stamp*: the time, `not_after`, past which the provider may start nothing for it.
//! The stamp is stored in the attempt record before the create is sent. When a reply is lost:
//!
//! 1. The create may have taken effect, or may still be on its way. Its stamp counts as unanswered.
//! 2. Until the stamp, the clock skew and the cloud's visibility window have all passed, "absent" proves nothing.
//! 3. Meanwhile the create is sent again if the cloud has idempotency tokens or unique names. On any other
//!    cloud only `Exists` is called.
//! 4. If an `Exists` that was sent after that time finds nothing, the lost create made nothing.
//!
//! A new leader finds a stamp that it did not write, and treats it as in step 1.

use std::{
    mem::{replace, take},
    time::Duration,
};

use actuator_api::{Error, ErrorKind};
use jiff::Timestamp;
use kit_plan::time::after;

use super::{CLOCK_SKEW, LONGEST_CALL};
use crate::machine::Verb;

#[derive(Clone, Debug, Default)]
pub(in crate::machine) struct Creates {
    /// The number of the attempt that the record last showed.
    attempt: u32,
    /// The stamp in the write that is under way.
    proposed: Option<Timestamp>,
    /// Whether the write that is under way abandons the attempt.
    is_abandoning: bool,
    /// Whether the record says `abandoned`, and all that was sent before then has been counted.
    has_counted_abandoned: bool,
    /// The stamp that this process stored. It sends a create under no other.
    own: Option<Timestamp>,
    /// The latest stamp of another process that has been counted in `unanswered`.
    inherited: Option<Timestamp>,
    /// The latest stamp of a create whose outcome is unknown.
    unanswered: Option<Timestamp>,
    /// The latest time by which an answered create may have started something.
    started_by: Option<Timestamp>,
    /// Until when a `Delete` of unknown outcome may take effect.
    deletes_until: Option<Timestamp>,
}

impl Creates {
    pub fn own_stamp(&self) -> Option<Timestamp> {
        self.own
    }

    pub fn has_unanswered(&self) -> bool {
        self.unanswered.is_some()
    }

    /// The latest moment at which anything may have been started. `None` if nothing was.
    pub fn latest_start(&self) -> Option<Timestamp> {
        self.started_by.max(self.unanswered.map(|stamp| after(stamp, CLOCK_SKEW)))
    }

    pub fn deletes_until(&self) -> Option<Timestamp> {
        self.deletes_until
    }

    /// Gives the stamp for the next write. It is later than any stamp that it replaces, whose writer's
    /// clock may have been ahead.
    pub fn propose_stamp(&mut self, wanted: Timestamp) -> Timestamp {
        let replaced = self.unanswered.unwrap_or_default();
        *self.proposed.insert(wanted.max(after(replaced, Duration::from_millis(1))))
    }

    /// The next write abandons the attempt. It is conditional, so it succeeds only if no stamp was missed.
    pub fn propose_abandoning(&mut self) {
        self.is_abandoning = true;
    }

    /// Planning begins anew, so the write that was proposed has failed or was never made.
    pub fn withdraw_proposal(&mut self) {
        (self.proposed, self.is_abandoning) = (None, false);
    }

    /// A patch of the Machine has succeeded. If it proposed a stamp, creates may now go out under that.
    pub(super) fn proposal_stored(&mut self) {
        self.own = self.proposed.take().or(self.own);
        self.has_counted_abandoned |= take(&mut self.is_abandoning);
    }

    pub(super) fn call_ended(&mut self, verb: Verb, error: Option<&Error>, now: Timestamp) {
        let is_unanswered = error.is_some_and(|error| error.kind == ErrorKind::Unavailable);
        match verb {
            Verb::Create if error.is_some_and(|error| error.nothing_made) => {}
            Verb::Create if is_unanswered => self.unanswered = self.unanswered.max(self.own),
            Verb::Create => self.started_by = Some(now),
            Verb::Delete if is_unanswered => self.deletes_until = Some(after(now, LONGEST_CALL)),
            _ => {}
        }
    }

    /// A read came late enough to show whatever the unanswered creates did.
    pub(super) fn all_became_visible(&mut self) {
        self.started_by = self.latest_start();
        self.unanswered = None;
    }

    /// Notes the record's attempt, and says whether it is news that another process has abandoned it.
    pub(super) fn was_abandoned_unseen(&mut self, number: u32, is_abandoned: bool) -> bool {
        let is_new_attempt = replace(&mut self.attempt, number) != number;
        let was_counted = replace(&mut self.has_counted_abandoned, is_abandoned);
        is_abandoned && (is_new_attempt || !was_counted)
    }

    /// Counts the record's stamp as unanswered if another process wrote it. Says whether that is news.
    pub(super) fn inherit_stamp(&mut self, stamp: Timestamp) -> bool {
        let is_news = ![self.own, self.inherited].contains(&Some(stamp));
        if is_news {
            self.inherited = Some(stamp);
            self.unanswered = self.unanswered.max(self.inherited);
        }
        is_news
    }

    /// Another leader has abandoned the attempt, perhaps under a stamp that this process never saw. That
    /// leader's create and its `Delete` may both be recent.
    pub(super) fn inherit_abandoned(&mut self, now: Timestamp) {
        self.started_by = Some(now);
        self.deletes_until = Some(after(now, LONGEST_CALL));
    }

    pub(super) fn assume_started(&mut self, now: Timestamp) {
        self.started_by.get_or_insert(now);
    }
}
