//! For how long the latest answer rules out an instance that has a Node unknown to us.
//!
//! 1. A create's reply is lost, so the Machine has no provider ID and no addresses.
//! 2. The instance boots all the same, joins the cluster, and gets pods.
//! 3. The Machine is deleted. A `Delete` now would destroy a Node that was never drained.
//!
//! So the instance is read first, which leads to its Node. An instance that is still starting can join at
//! any moment, so what was read of one is good for only a short time.

use std::time::Duration;

use jiff::Timestamp;
use kit_plan::time::after;

use super::{Found, Sent, launch_failure};
use crate::machine::Verb;

/// An instance that had no provider ID this long ago cannot have joined the cluster yet.
const GOOD_FOR: Duration = Duration::from_secs(10);

/// A read can expire while the Machine queues for its `Delete`. It is repeated this many times at most,
/// or a Machine in a long queue would never be deleted.
const MOST_REPEATS: u8 = 3;

#[derive(Clone, Debug, Default)]
pub(in crate::machine) struct LastRead {
    validity: Validity,
    /// How many places in the queue that were meant for `Delete` have gone to another read.
    repeats: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Validity {
    /// Nothing is ruled out.
    #[default]
    Unknown,
    Until(Timestamp),
    /// There is no instance, or it will never join.
    Final,
}

impl LastRead {
    pub fn is_valid(&self) -> bool {
        self.validity != Validity::Unknown
    }

    pub(super) fn answered(
        &mut self,
        sent: &Sent,
        found: &Found,
        has_unanswered_create: bool,
        now: Timestamp,
    ) {
        self.validity = match found.instance() {
            _ if sent.verb == Verb::List => return,
            None if sent.is_conclusive => Validity::Final,
            None => Validity::Unknown,
            Some(_) if sent.verb == Verb::Delete => Validity::Final,
            // The unanswered create may have made another instance, which is further along than this one.
            Some(instance) if instance.provider_id.is_none() && has_unanswered_create => {
                Validity::Unknown
            }
            Some(instance) if launch_failure(instance).is_some() => Validity::Final,
            Some(_) => Validity::Until(after(now, GOOD_FOR)),
        };
    }

    pub(super) fn forget(&mut self) {
        self.validity = Validity::Unknown;
    }

    /// Forgets a read that has grown too old.
    pub fn expire(&mut self, is_queued: bool, now: Timestamp) {
        let is_too_old = matches!(self.validity, Validity::Until(until) if until <= now);
        if is_too_old && !(is_queued && self.repeats >= MOST_REPEATS) {
            self.forget();
            self.repeats += u8::from(is_queued);
        }
    }
}
