//! What one process knows about a Machine beyond what is stored on it.
//!
//! Losing this is always safe, since a fresh memory assumes the worst: that a create is on its way.
//! Each part keeps its fields private, and changes only through methods that say what has happened.

mod calls;
mod creates;
mod details;
mod history;
mod last_read;
mod refusals;

use std::{sync::Arc, time::Duration};

use actuator_api::{Error, Instance, Reply, Validation};
use jiff::Timestamp;
use kit_plan::drain::Drain;
use machine_api::Machine;

pub use self::details::without_details;
use self::{
    calls::Calls, creates::Creates, history::History, last_read::LastRead, refusals::Refusals,
};
pub(super) use self::{
    calls::{Sent, is_at_rest, launch_failure},
    details::{Details, Metadata},
};
use super::{
    Request, Verb, claims::PoolAddresses, deletion::DeletionProgress, fallback, fence,
    finalizer::Stored, joining::JoinProgress, reply, status::StatusTimers,
};
use crate::{
    Blocked, Digest,
    conditions::WAITING,
    record::{Record, State},
};

/// How far the clocks of controllers and providers may differ.
pub(super) const CLOCK_SKEW: Duration = Duration::from_secs(5);

/// A provider lets no call run for longer, so a call with no reply can take effect until then.
pub(super) const LONGEST_CALL: Duration = Duration::from_secs(120);

/// What a call found.
#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    Instance(Box<Instance>),
    /// Absent, gone, or not in the listing.
    Nothing,
}

impl Found {
    pub(super) fn instance(&self) -> Option<&Instance> {
        match self {
            Self::Instance(instance) => Some(instance),
            Self::Nothing => None,
        }
    }
}

/// One Machine's working memory. Make a new one for each Machine UID and each term as leader.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    // What the whole planner asks about.
    pub(super) calls: Calls,
    pub(super) creates: Creates,
    pub(super) last_read: LastRead,
    pub(super) refusals: Refusals,
    pub(super) history: History,
    /// The provider's verdict on the Machine's own spec.
    pub(super) validation: Option<Verdict>,

    // Each of these belongs to the module that defines it.
    pub(super) stored: Option<Stored>,
    pub(super) status: StatusTimers,
    pub(super) pool_addresses: PoolAddresses,
    pub(super) fallbacks: fallback::Search,
    pub(super) joining: JoinProgress,
    pub(super) power: fence::Power,
    pub(super) deletion: DeletionProgress,
    pub drain: Drain,
}

/// The outcome of a `Validate`.
#[derive(Clone, Debug)]
pub(super) struct Verdict {
    pub key: Digest,
    pub outcome: Result<Arc<Validation>, Error>,
    pub at: Timestamp,
}

impl Memory {
    /// Takes in the verdict that [`Step::Validate`](super::Step::Validate) asked for.
    pub fn validated(
        &mut self,
        key: Digest,
        outcome: Result<Arc<Validation>, Error>,
        now: Timestamp,
    ) {
        let verdict = Verdict { key, outcome, at: now };
        if self.fallbacks.asked.take() == Some(key) {
            self.fallbacks.verdicts.push(verdict);
        } else {
            self.validation = Some(verdict);
        }
    }

    /// Takes in how a request to the API server went. Do not report a conflict: just plan again.
    pub fn requested(&mut self, request: Request, outcome: Result<(), String>, now: Timestamp) {
        match request {
            Request::WriteToken | Request::DeleteToken => {
                self.joining.token_requested(outcome.is_ok())
            }
            Request::Patch if outcome.is_ok() => self.creates.proposal_stored(),
            Request::FetchNodes if outcome.is_ok() => self.deletion.nodes_fetched(),
            _ => {}
        }
        self.refusals.requested(request, outcome, now);
    }

    /// Takes in the reply to the call under way.
    pub fn answered(&mut self, reply: Reply<Found>, now: Timestamp) {
        let Some(sent) = self.calls.ended(reply.checkpoint, now) else { return };
        self.creates.call_ended(sent.verb, reply.outcome.as_ref().err(), now);
        let outcome = reply.outcome.and_then(|found| reply::sanitize(found, &sent));
        self.power.call_ended(sent.verb, &outcome, now);

        let create_failure = match &outcome {
            Ok(found) => sent.launch_failure(found),
            Err(error) => (sent.verb == Verb::Create).then(|| error.clone()),
        };
        if let Some(error) = create_failure {
            self.fallbacks.create_failed(sent.desired, &error, now);
        }
        match outcome {
            Ok(found) => {
                if sent.verb == Verb::Exists && sent.is_conclusive {
                    self.creates.all_became_visible();
                }
                self.last_read.answered(&sent, &found, self.creates.has_unanswered(), now);
                self.calls.succeeded(sent, found, now);
            }
            Err(error) => {
                if !matches!(sent.verb, Verb::List | Verb::Delete) {
                    self.last_read.forget();
                }
                self.calls.failed(sent, error, now);
            }
        }
    }

    /// Forgets all but what paces the writes of the status.
    pub(super) fn forget_instance(&mut self) {
        let Self { status, refusals, .. } = std::mem::take(self);
        *self = Self { status, refusals, ..Self::default() };
    }

    /// Allows for whatever a previous leader, or another implementation, may have done to the Machine.
    pub(super) fn observe(&mut self, machine: &Machine, record: Option<&Record>, now: Timestamp) {
        // The previous leader may have crashed after it stored the provider ID and before it stored the
        // addresses. If the Machine was waiting, the reply that it waited on is lost too.
        let lacks_addresses = machine.addresses().is_empty();
        let was_waiting =
            machine.condition(WAITING).is_some_and(|it| !Blocked::is_about_health(&it.reason));
        if self.history.is_first_sight(now) && (lacks_addresses || was_waiting) {
            self.calls.request_read();
        }
        // Two leaders can overlap. If the other has stored a provider ID, our "absent" from before that
        // was not about this instance.
        let was_overtaken = self.calls.forget_absence_before(machine.provider_id());
        if was_overtaken {
            self.last_read.forget();
        }
        let has_gained_id = self.history.has_gained_id(machine.provider_id().is_some());
        if (was_overtaken || has_gained_id) && lacks_addresses && self.calls.instance().is_none() {
            self.calls.request_read();
        }
        self.observe_record(machine, record, now);
    }

    /// Counts every create that another process may have sent, going by the attempt record.
    fn observe_record(&mut self, machine: &Machine, record: Option<&Record>, now: Timestamp) {
        let (number, state) = (record.map_or(0, |it| it.number), record.map(|it| &it.state));
        let is_abandoned = matches!(state, Some(State::Abandoned { .. }));
        let was_abandoned_unseen = self.creates.was_abandoned_unseen(number, is_abandoned);
        match state {
            Some(State::Open { not_after, .. } | State::Lost { not_after }) => {
                if self.creates.inherit_stamp(*not_after) {
                    self.distrust_earlier_calls();
                }
            }
            Some(State::Clear { .. }) => {
                if self.calls.in_flight().is_none() {
                    self.creates = Creates::default();
                    self.calls.forget_attempt();
                }
            }
            Some(State::Abandoned { .. }) if was_abandoned_unseen => {
                self.creates.inherit_abandoned(now);
                self.distrust_earlier_calls();
            }
            // The instance is known, so no create is in doubt.
            Some(State::Settled { .. }) if machine.provider_id().is_some() => {}
            None if machine.provider_id().and(machine.node_ref()).is_some() => {}
            // Something may have been made, and nothing says when.
            _ => self.creates.assume_started(now),
        }
    }

    /// Another leader's create has come to light. Our calls so far, answered or not, went out too soon
    /// to say anything about that create.
    fn distrust_earlier_calls(&mut self) {
        self.calls.distrust();
        self.last_read.forget();
    }
}
