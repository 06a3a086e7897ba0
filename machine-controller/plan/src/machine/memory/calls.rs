//! The call to the provider that is under way, the latest answer, and the back-off after failures.

use std::time::Duration;

use actuator_api::{Error, ErrorKind, Instance, InstanceState};
use jiff::Timestamp;
use kit_plan::time::{after, backoff};

use super::{Found, details::Details};
use crate::{
    Digest,
    machine::{Verb, fence},
    pace::Account,
};

#[derive(Clone, Debug, Default)]
pub(in crate::machine) struct Calls {
    in_flight: Option<Sent>,
    /// The outcome of the latest call but `List`, unless that call failed.
    answer: Option<Answer>,
    /// The latest failure of each verb, until that verb succeeds.
    failures: Vec<Failure>,
    /// The latest row of a listing, until it has been compared with the Machine.
    listed: Option<Found>,
    /// The latest checkpoint, until it is stored.
    checkpoint: Option<String>,
    /// The latest attempt whose instance ended before it ran. Reads may no longer show that instance.
    failed_launch: Option<u32>,
    ended_at: Option<Timestamp>,
    /// Something suggests that the instance has changed, so it is read before the next resync.
    needs_read: bool,
}

/// A call, as it was when it went out.
#[derive(Clone, Debug)]
pub(in crate::machine) struct Sent {
    pub verb: Verb,
    pub attempt: u32,
    pub account: Account,
    /// Whether the Machine was being deleted.
    pub is_for_deletion: bool,
    /// A digest of the spec, the context and the Secrets' versions. A change is a reason to retry at once.
    pub inputs: Digest,
    /// A digest of the spec and the context alone.
    pub desired: Digest,
    /// The Machine's, which a reply must not contradict.
    pub provider_id: Option<String>,
    /// Whether every earlier create must have shown by then, so that "nothing" can be believed.
    pub is_conclusive: bool,
    /// Spreads the retries of Machines that failed together.
    pub jitter: u8,
}

#[derive(Clone, Debug)]
pub(in crate::machine) struct Answer {
    pub to: Sent,
    /// The instance is without its `details`.
    pub found: Found,
    details: Option<Details>,
    pub at: Timestamp,
    /// How many answers in a row the same verb has had. Polling slows as they mount.
    streak: u32,
    pub again_at: Timestamp,
}

#[derive(Clone, Debug)]
pub(in crate::machine) struct Failure {
    pub of: Sent,
    pub error: Error,
    pub streak: u32,
    pub retry_at: Timestamp,
}

impl Sent {
    /// Why the instance that this call found for a Machine with no provider ID will never run.
    pub(super) fn launch_failure(&self, found: &Found) -> Option<Error> {
        let is_launching =
            matches!(self.verb, Verb::Create | Verb::Exists) && self.provider_id.is_none();
        found.instance().filter(|_| is_launching).and_then(launch_failure)
    }
}

impl Answer {
    /// The instance, if it needs another call before the next resync.
    pub fn unfinished(&self) -> Option<&Instance> {
        let instance = self.found.instance()?;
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

/// Questions.
impl Calls {
    pub fn in_flight(&self) -> Option<Verb> {
        self.in_flight.as_ref().map(|sent| sent.verb)
    }

    pub fn answer(&self) -> Option<&Answer> {
        self.answer.as_ref()
    }

    /// The instance in the latest answer.
    pub fn instance(&self) -> Option<&Instance> {
        self.answer.as_ref()?.found.instance()
    }

    /// That instance's labels, annotations and status.
    pub fn details(&self) -> Option<&Details> {
        self.answer.as_ref()?.details.as_ref()
    }

    pub fn failure(&self, verb: Verb) -> Option<&Failure> {
        self.failures.iter().find(|failure| failure.of.verb == verb)
    }

    /// Whether an attempt can no longer be ended with the credentials in use. A `Create` that is refused
    /// after signing in does not show that, since `Exists` and `Delete` may still work.
    pub fn is_shut_out(&self) -> bool {
        self.failures.iter().any(|Failure { of, error, .. }| {
            let ends_attempts = matches!(of.verb, Verb::Exists | Verb::Delete);
            error.is_failed_sign_in() || (error.kind == ErrorKind::NotAuthorised && ends_attempts)
        })
    }

    /// Whether the latest answer is to a `Delete`. The instance's addresses may then be another's.
    pub fn was_delete_answered(&self) -> bool {
        self.answer().is_some_and(|answer| answer.to.verb == Verb::Delete)
    }

    /// Whether the latest call was `verb`, and found nothing at a time when that can be believed.
    pub fn proved_absent(&self, verb: Verb) -> bool {
        self.answer().is_some_and(|it| {
            it.to.verb == verb && it.to.is_conclusive && it.found == Found::Nothing
        })
    }

    /// Whether this attempt's instance ended before it ran.
    pub fn has_failed_launch(&self, attempt: u32) -> bool {
        self.instance()
            .map_or(self.failed_launch == Some(attempt), |it| launch_failure(it).is_some())
    }

    pub fn unstored_checkpoint(&self) -> Option<&String> {
        self.checkpoint.as_ref()
    }

    /// When the provider last replied, in any way.
    pub fn ended_at(&self) -> Option<Timestamp> {
        self.ended_at
    }

    pub fn needs_read(&self) -> bool {
        self.needs_read
    }
}

/// Transitions.
impl Calls {
    pub fn sent(&mut self, call: Sent) {
        self.in_flight = Some(call);
    }

    /// Gives the call that was under way.
    pub(super) fn ended(&mut self, checkpoint: Option<String>, now: Timestamp) -> Option<Sent> {
        let sent = self.in_flight.take()?;
        self.ended_at = Some(now);
        self.checkpoint = checkpoint.or(self.checkpoint.take());
        Some(sent)
    }

    pub(super) fn succeeded(&mut self, sent: Sent, mut found: Found, now: Timestamp) {
        let instance = found.instance();
        if let Some(cause) = sent.launch_failure(&found) {
            // The next attempt must back off as if this create had been refused.
            self.failed_launch = Some(sent.attempt);
            self.back_off(Sent { verb: Verb::Create, ..sent.clone() }, cause, now);
        } else if sent.verb.is_power() && instance.is_none() {
            // Another call may find the instance again at once, and the two must not alternate unpaced.
            self.back_off(
                sent.clone(),
                ErrorKind::Unavailable.because("the cloud shows no instance"),
                now,
            );
        } else if sent.verb == Verb::Create && instance.is_some_and(|it| it.provider_id.is_none()) {
            // This launch is only under way, and may yet fail like the last. So the back-off stands.
        } else {
            self.forget_failures(|verb| verb == sent.verb);
        }
        if sent.verb == Verb::List {
            self.listed = Some(found);
            return;
        }
        let earlier = self.answer.take().filter(|answer| answer.to.verb == sent.verb);
        let streak = earlier.map_or(1, |answer| answer.streak.saturating_add(1));
        let delay = match instance.and_then(|instance| instance.ask_again_after) {
            Some(asked) => asked.clamp(Duration::from_millis(100), Duration::from_secs(600)),
            None => backoff(Duration::from_millis(500), Duration::from_secs(15), streak),
        };
        self.needs_read = false;
        let details = match &mut found {
            Found::Instance(instance) => Some(Details::take_from(instance)),
            Found::Nothing => None,
        };
        self.answer =
            Some(Answer { to: sent, found, details, at: now, streak, again_at: after(now, delay) });
    }

    pub(super) fn failed(&mut self, sent: Sent, error: Error, now: Timestamp) {
        if sent.verb != Verb::List {
            self.answer = None;
        }
        // The addresses in the answer that was just dropped may not be in the status yet. This failure
        // would lead to another read, but an edit of the spec can clear it first.
        self.needs_read |= matches!(sent.verb, Verb::Update | Verb::Exists);
        self.back_off(sent, error, now);
    }

    fn back_off(&mut self, sent: Sent, error: Error, now: Timestamp) {
        let streak = self.failure(sent.verb).map_or(1, |failure| failure.streak.saturating_add(1));
        let (first_millis, longest_secs) = match error.kind {
            ErrorKind::Unavailable | ErrorKind::Throttled => (500, 60),
            ErrorKind::NoCapacity | ErrorKind::Quota => (2000, 120),
            ErrorKind::NotAuthorised | ErrorKind::Conflict | ErrorKind::InvalidSpec => (5000, 300),
        };
        let delay =
            backoff(Duration::from_millis(first_millis), Duration::from_secs(longest_secs), streak);
        let delay =
            (delay + delay * sent.jitter.into() / 1024).max(error.retry_after.unwrap_or_default());
        self.forget_failures(|verb| verb == sent.verb);
        self.failures.push(Failure { of: sent, error, streak, retry_at: after(now, delay) });
    }

    pub fn forget_failures(&mut self, of: impl Fn(Verb) -> bool) {
        self.failures.retain(|failure| !of(failure.of.verb));
    }

    /// Has the instance read before the next resync.
    pub fn request_read(&mut self) {
        self.needs_read = true;
    }

    /// The same, and until then nothing is concluded from the latest answer.
    pub fn request_fresh_read(&mut self) {
        self.needs_read = true;
        self.answer = None;
    }

    pub fn take_listed(&mut self) -> Option<Found> {
        self.listed.take()
    }

    /// The record has this checkpoint.
    pub fn checkpoint_stored(&mut self, stored: &str) {
        self.checkpoint.take_if(|checkpoint| checkpoint == stored);
    }

    /// The attempt is closed, and nothing that was said about it applies to the next.
    pub(super) fn forget_attempt(&mut self) {
        self.answer = None;
        self.checkpoint = None;
    }

    /// Drops an "absent" from before the Machine had this provider ID, and says whether there was one.
    pub(super) fn forget_absence_before(&mut self, id: Option<&str>) -> bool {
        let is_older =
            |it: &mut Answer| it.found == Found::Nothing && it.to.provider_id.as_deref() != id;
        id.is_some() && self.answer.take_if(is_older).is_some()
    }

    /// Neither the latest answer nor that of the call under way proves anything.
    pub(super) fn distrust(&mut self) {
        self.answer = None;
        self.in_flight.iter_mut().for_each(|sent| sent.is_conclusive = false);
    }
}

pub(in crate::machine) fn is_at_rest(instance: &Instance) -> bool {
    use InstanceState::{Running, Stopped, Unknown};
    matches!(instance.state, Running | Stopped | Unknown) && instance.ask_again_after.is_none()
}

/// Why an instance that never ran will never run.
pub(in crate::machine) fn launch_failure(instance: &Instance) -> Option<Error> {
    match &instance.state {
        _ if instance.provider_id.is_some() => None,
        InstanceState::Failed(cause) => Some(cause.clone()),
        InstanceState::Terminated => {
            Some(ErrorKind::Unavailable.because("the instance ended before it ran"))
        }
        _ => None,
    }
}
