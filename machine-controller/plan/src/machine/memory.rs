//! What one process knows about a Machine beyond what is stored on it.
//!
//! Losing this is always safe. A fresh memory assumes the worst: that a create is on its way.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use actuator_api::{
    ClaimedAddress, Error, ErrorKind, Instance, InstanceState, Reply, Secret, Validation,
};
use jiff::Timestamp;
use kit_plan::{
    drain::Drain,
    time::{after, backoff},
};

use super::{Request, Verb, absorb, fallback, fence, finalizer::Stored, joining::TokenSecret};
use crate::{Digest, pace::Account};

/// How far the clocks of controllers and providers may differ.
pub(super) const CLOCK_SKEW: Duration = Duration::from_secs(5);

/// The longest that a provider lets a call run, and so that one with no reply may yet take effect.
pub(super) const LONGEST_CALL: Duration = Duration::from_secs(120);

/// An instance that had no provider ID this long ago cannot have joined the cluster yet.
const LOOK_LASTS: Duration = Duration::from_secs(10);

/// What a call found.
#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    Instance(Box<Instance>),
    /// Absent, gone, or not in the listing.
    Nothing,
}

/// One Machine's working memory. Make a new one for each Machine UID and each term as leader.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub(super) first_seen: Option<Timestamp>,
    pub(super) stored: Option<Stored>,
    pub(super) doubt: Doubt,
    pub(super) validation: Option<Verdict>,
    pub(super) in_flight: Option<Sent>,
    /// The outcome of the latest call but `List`, unless that failed.
    pub(super) answer: Option<Answer>,
    /// The latest failure of each verb, until that verb succeeds.
    pub(super) failures: Vec<Failure>,
    /// The latest attempt whose instance ended before it ran. Reads may no longer show it.
    pub(super) stillborn_in: Option<u32>,
    /// The latest checkpoint, until it is stored.
    pub(super) checkpoint: Option<String>,
    /// The latest row of a listing, until it has been compared with the Machine.
    pub(super) row: Option<Found>,
    /// When the instance was last looked for, in any way.
    pub(super) checked_at: Option<Timestamp>,
    /// Something suggests that the instance has changed.
    pub(super) suspect: bool,
    pub(super) had_id: bool,
    /// Its set has been seen to exist, so its owner did not come stale from a backup.
    pub(super) had_set: bool,
    pub(super) node_was_ready: bool,
    pub(super) nodes_fetched: bool,
    /// Until when the latest answer rules out an instance that has a Node unknown to us.
    pub(super) looked_until: Option<Timestamp>,
    /// How many turns that were meant for `Delete` have gone to another look instead.
    pub(super) looks_redone: u8,
    /// Whether its last rest was in the queue for a turn.
    pub(super) is_queued: bool,
    /// What pools gave, by the claim's UID and the IPAddress's name.
    pub(super) pool_addresses: BTreeMap<(String, String), ClaimedAddress>,
    pub(super) refusals: Vec<Refusal>,
    /// The present reason to wait, and when it began.
    pub(super) waiting: Option<(&'static str, Timestamp)>,
    /// Since when a write of the status has been put off.
    pub(super) outdated_since: Option<Timestamp>,
    pub(super) power: fence::Power,
    pub(super) search: fallback::Search,
    pub(super) token: TokenSecret,
    /// The user data from a JoinConfig that was last sent, and the number of its attempt.
    pub(super) user_data: Option<(u32, Secret)>,
    /// The account that has shown the instance since the Machine's deletion was asked for.
    pub(super) seen_in: Option<Account>,
    pub drain: Drain,
}

/// What creates may have done that reads do not show yet.
#[derive(Clone, Debug, Default)]
pub(super) struct Doubt {
    /// The number of the attempt that the record last showed.
    pub attempt: u32,
    /// The `not_after` that this process stored. It sends a create under no other.
    pub stamp: Option<Timestamp>,
    /// The `not_after` in the write that is under way.
    pub proposed: Option<Timestamp>,
    /// The latest `not_after` of another process that has been counted in `unanswered`.
    pub inherited: Option<Timestamp>,
    /// The latest `not_after` of a create whose outcome is unknown.
    pub unanswered: Option<Timestamp>,
    /// Until when a `Delete` of unknown outcome may take effect.
    pub deletes_until: Option<Timestamp>,
    /// The latest time by which an answered call may have started something.
    pub started: Option<Timestamp>,
}

impl Doubt {
    /// The latest moment at which anything may have been started.
    pub fn latest(&self) -> Option<Timestamp> {
        self.started.max(self.unanswered.map(|not_after| after(not_after, CLOCK_SKEW)))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Verdict {
    pub key: Digest,
    pub outcome: Result<Arc<Validation>, Error>,
    pub at: Timestamp,
}

#[derive(Clone, Debug)]
pub(super) struct Sent {
    pub verb: Verb,
    pub attempt: u32,
    pub account: Account,
    /// Whether the Machine was being deleted.
    pub is_for_deletion: bool,
    /// All that, when changed, is a reason to retry at once.
    pub inputs: Digest,
    /// The spec and context alone.
    pub desired: Digest,
    /// The Machine's, which a reply must not contradict.
    pub provider_id: Option<String>,
    /// Whether enough time had passed for "nothing" to be believed.
    pub conclusive: bool,
    /// Spreads the retries of Machines that failed together.
    pub jitter: u8,
}

#[derive(Clone, Debug)]
pub(super) struct Answer {
    pub to: Sent,
    pub found: Found,
    pub at: Timestamp,
    pub streak: u32,
    pub again_at: Timestamp,
}

impl Answer {
    /// The instance, if it needs another look before the next resync.
    pub fn unfinished(&self) -> Option<&Instance> {
        let Found::Instance(instance) = &self.found else { return None };
        let is_finished = is_at_rest(instance)
            && match self.to.verb {
                Verb::Delete => false,
                Verb::Exists => instance.provider_id.is_some(),
                Verb::PowerOff => fence::is_off(instance),
                Verb::PowerOn => instance.state == InstanceState::Running,
                _ => instance.provider_id.is_some() && instance.setup_complete,
            };
        (!is_finished).then_some(instance)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub of: Sent,
    pub error: Error,
    pub streak: u32,
    pub retry_at: Timestamp,
}

#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub request: Request,
    pub why: String,
    pub streak: u32,
    pub retry_at: Timestamp,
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
        if self.search.asked.take() == Some(key) {
            self.search.verdicts.push(verdict);
        } else {
            self.validation = Some(verdict);
        }
    }

    /// Takes in how a request to the API server went. A conflict is neither: read again, and plan.
    pub fn requested(&mut self, request: Request, outcome: Result<(), String>, now: Timestamp) {
        let earlier = self.refusals.iter().position(|refusal| refusal.request == request);
        let streak = earlier.map_or(0, |index| self.refusals.swap_remove(index).streak);
        if matches!(request, Request::WriteToken | Request::DeleteToken) {
            self.token.requested(outcome.is_ok());
        }
        match outcome {
            Ok(()) if request == Request::Patch && self.doubt.proposed.is_some() => {
                self.doubt.stamp = self.doubt.proposed.take();
            }
            Ok(()) => self.nodes_fetched |= request == Request::FetchNodes,
            Err(why) => {
                let streak = streak.saturating_add(1);
                let delay = backoff(Duration::from_millis(250), Duration::from_secs(30), streak);
                self.refusals.push(Refusal { request, why, streak, retry_at: after(now, delay) });
            }
        }
    }

    /// Takes in the reply to the call under way.
    pub fn answered(&mut self, reply: Reply<Found>, now: Timestamp) {
        let Some(sent) = self.in_flight.take() else { return };
        self.checked_at = Some(now);
        if reply.checkpoint.is_some() {
            self.checkpoint = reply.checkpoint;
        }
        if sent.verb == Verb::Create {
            match &reply.outcome {
                Err(error) if error.nothing_made => {}
                Err(error) if error.kind == ErrorKind::Unavailable => {
                    self.doubt.unanswered = self.doubt.unanswered.max(self.doubt.stamp);
                }
                _ => self.doubt.started = Some(now),
            }
        }
        let is_unanswered =
            reply.outcome.as_ref().is_err_and(|it| it.kind == ErrorKind::Unavailable);
        if sent.verb == Verb::Delete && is_unanswered {
            self.doubt.deletes_until = Some(after(now, LONGEST_CALL));
        }
        let outcome = reply.outcome.and_then(|found| absorb::vet(found, &sent));
        self.power.note(sent.verb, &outcome, now);
        match outcome {
            Ok(found) => self.succeeded(sent, found, now),
            Err(error) => {
                if sent.verb != Verb::List {
                    self.answer = None;
                }
                if !matches!(sent.verb, Verb::List | Verb::Delete) {
                    self.looked_until = None;
                }
                // The answer that is dropped may not be stored yet, and an edit drops this failure.
                self.suspect |= matches!(sent.verb, Verb::Update | Verb::Exists);
                self.failed(sent, error, now);
            }
        }
    }

    fn succeeded(&mut self, sent: Sent, found: Found, now: Timestamp) {
        let instance = match &found {
            Found::Instance(instance) => Some(instance.as_ref()),
            Found::Nothing => None,
        };
        match instance.filter(|_| matches!(sent.verb, Verb::Create | Verb::Exists)) {
            // The next attempt must back off as if this create had been refused.
            Some(instance)
                if sent.provider_id.is_none()
                    && let Some(cause) = stillborn(instance) =>
            {
                self.stillborn_in = Some(sent.attempt);
                self.failed(Sent { verb: Verb::Create, ..sent.clone() }, cause, now);
            }
            // An attempt that is only under way may yet fail like the last.
            Some(instance) if sent.verb == Verb::Create && instance.provider_id.is_none() => {}
            // Another call may find it again at once.
            _ if sent.verb.is_power() && instance.is_none() => {
                let cause = ErrorKind::Unavailable.because("the cloud shows no instance");
                self.failed(sent.clone(), cause, now);
            }
            _ => self.failures.retain(|failure| failure.of.verb != sent.verb),
        }
        if sent.verb == Verb::List {
            self.row = Some(found);
            return;
        }
        if sent.verb == Verb::Exists && sent.conclusive && self.doubt.unanswered.is_some() {
            // Whatever the lost creates did now shows.
            (self.doubt.started, self.doubt.unanswered) = (self.doubt.latest(), None);
        }
        self.looked_until = match instance {
            None => sent.conclusive.then_some(Timestamp::MAX),
            Some(_) if sent.verb == Verb::Delete => Some(Timestamp::MAX),
            Some(i) if i.provider_id.is_none() && self.doubt.unanswered.is_some() => None,
            Some(instance) if stillborn(instance).is_some() => Some(Timestamp::MAX),
            Some(_) => Some(after(now, LOOK_LASTS)),
        };
        let earlier = self.answer.take().filter(|answer| answer.to.verb == sent.verb);
        let streak = earlier.map_or(1, |answer| answer.streak.saturating_add(1));
        let delay = match instance.and_then(|instance| instance.ask_again_after) {
            Some(asked) => asked.clamp(Duration::from_millis(100), Duration::from_secs(600)),
            None => backoff(Duration::from_millis(500), Duration::from_secs(15), streak),
        };
        self.suspect = false;
        self.answer =
            Some(Answer { to: sent, found, at: now, streak, again_at: after(now, delay) });
    }

    fn failed(&mut self, sent: Sent, error: Error, now: Timestamp) {
        if sent.verb == Verb::Create {
            self.search.failed(sent.desired, &error, now);
        }
        let earlier = self.failures.iter().position(|failure| failure.of.verb == sent.verb);
        let earlier = earlier.map(|index| self.failures.swap_remove(index));
        let streak = earlier.map_or(1, |failure| failure.streak.saturating_add(1));
        let (first, longest) = match error.kind {
            ErrorKind::Unavailable | ErrorKind::Throttled => (500, 60),
            ErrorKind::NoCapacity | ErrorKind::Quota => (2000, 120),
            ErrorKind::NotAuthorised | ErrorKind::Conflict | ErrorKind::InvalidSpec => (5000, 300),
        };
        let delay = backoff(Duration::from_millis(first), Duration::from_secs(longest), streak);
        let delay =
            (delay + delay * sent.jitter.into() / 1024).max(error.retry_after.unwrap_or_default());
        self.failures.push(Failure { of: sent, error, streak, retry_at: after(now, delay) });
    }

    /// For when another leader's create comes to light. Calls that went out before, answered or not, went
    /// too soon to say anything of it.
    pub(super) fn distrust_earlier_calls(&mut self) {
        (self.answer, self.looked_until) = (None, None);
        self.in_flight.iter_mut().for_each(|sent| sent.conclusive = false);
    }

    pub(super) fn failure(&self, verb: Verb) -> Option<&Failure> {
        self.failures.iter().find(|failure| failure.of.verb == verb)
    }

    pub(super) fn instance(&self) -> Option<&Instance> {
        match &self.answer.as_ref()?.found {
            Found::Instance(instance) => Some(instance),
            Found::Nothing => None,
        }
    }

    /// Once Delete has been answered, the instance's addresses may be another's.
    pub(super) fn is_released(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| answer.to.verb == Verb::Delete)
    }

    /// Whether the latest call was `verb`, and found nothing at a time when that can be believed.
    pub(super) fn proved_nothing(&self, verb: Verb) -> bool {
        self.answer
            .as_ref()
            .is_some_and(|a| a.to.verb == verb && a.to.conclusive && a.found == Found::Nothing)
    }
}

pub(super) fn is_at_rest(instance: &Instance) -> bool {
    use InstanceState::{Running, Stopped, Unknown};
    matches!(instance.state, Running | Stopped | Unknown) && instance.ask_again_after.is_none()
}

/// Why an instance that never ran will never run.
pub(super) fn stillborn(instance: &Instance) -> Option<Error> {
    match &instance.state {
        _ if instance.provider_id.is_some() => None,
        InstanceState::Failed(cause) => Some(cause.clone()),
        InstanceState::Terminated => {
            Some(ErrorKind::Unavailable.because("the instance ended before it ran"))
        }
        _ => None,
    }
}
