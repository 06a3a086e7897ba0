//! A Machine that has no provider ID yet: attempts, and the proof that one left nothing.

use std::time::Duration;

use actuator_api::{Error, ErrorKind};
use kit_plan::{text::shorten, time::after};
use machine_api::{Phase, RawJson, names};
use serde_json::json;

use super::{
    Fault, Flow, Planner, Request, Stop, Verb, Wait, cloud::Cloud, fallback, memory::launch_failure,
};
use crate::{
    Blocked, Digest,
    record::{Join, Record, Rejection, State},
};

/// How long a stamp lets the provider start things, and so how long a lost reply is waited out.
pub(super) const STAMP: Duration = Duration::from_secs(30);
/// A stamp with less than this to run is renewed before a create goes out under it.
const STAMP_NEEDED: Duration = Duration::from_secs(15);

impl Planner<'_> {
    pub(super) fn provision(&mut self) -> Flow {
        self.require_no_call()?;
        match self.state().cloned() {
            Some(State::Clear { rejected }) => self.begin_attempt(rejected),
            Some(State::Open { spec, .. }) => self.continue_attempt(spec),
            Some(State::Abandoned { rejected, .. }) => {
                if self.memory.calls.proved_absent(Verb::Delete) {
                    self.require_deletes_expired()?;
                    return Err(self.close_attempt(rejected));
                }
                // If etcd was restored from a backup, this record may be older than an instance that is in
                // service. So the instance is read before anything is deleted.
                let has_looked =
                    self.memory.last_read.is_valid() || self.memory.calls.was_delete_answered();
                self.call(&self.cloud()?, if has_looked { Verb::Delete } else { Verb::Exists })
            }
            // A settled record proves nothing here, since someone has removed the provider ID.
            None | Some(State::Lost { .. } | State::Settled { .. }) => self.adopt_or_create(),
        }
    }

    /// On a cloud that deletes by name, a late `Delete` would remove the next attempt's instance.
    fn require_deletes_expired(&self) -> Flow<()> {
        let Some(until) = self.memory.creates.deletes_until().filter(|until| self.now < *until)
        else {
            return Ok(());
        };
        let call =
            format!("an earlier Delete, which could remove the next one, to expire at {until:.0}");
        Err(Blocked::Instance { state: "gone".into(), waiting_for: Some(call) }.until(until))
    }

    fn begin_attempt(&mut self, rejected: Option<Rejection>) -> Flow {
        let spec = self.machine.spec.provider_spec.value.as_ref();
        if let Some(rejected) =
            rejected.filter(|r| spec.is_some_and(|s| r.of == self.rejection_basis(s)))
        {
            self.fault = Some(Fault::InvalidSpec(rejected.message));
            return Err(Wait::default().into());
        }
        self.require_no_shortage()?;
        let cloud = self.cloud()?;
        match &cloud.invalid {
            Some(error) => Err(self.close_attempt(Some(self.rejection(&cloud.spec, error)))),
            None => {
                let chosen = self.choose(cloud)?;
                self.create(&chosen)
            }
        }
    }

    /// Another implementation, or an attempt whose record was lost, may have sent a create that no token
    /// of the next attempt would match.
    fn adopt_or_create(&mut self) -> Flow {
        let cloud = self.cloud()?;
        self.require_no_instance(&cloud)?;
        if self.machine.node_ref().is_some() {
            // It has had its instance, and a replace dropped the provider ID. It never gets a second.
            return match self.node().filter(|node| node.is_ready()) {
                Some(node) => {
                    self.poll_absent(&cloud, Blocked::AbsentButReady { node: node.name.clone() })
                }
                None => self.fail_as_vanished(),
            };
        }
        match &cloud.invalid {
            None if self.memory.calls.instance().is_none() => self.create(&cloud),
            invalid => {
                let rejected = invalid.as_ref().map(|error| self.rejection(&cloud.spec, error));
                Err(self.abandon_attempt(&cloud, cloud.spec.clone(), rejected))
            }
        }
    }

    /// Carries the open attempt on, or gives it up if it has failed or is no longer what is wanted.
    fn continue_attempt(&mut self, spec: RawJson) -> Flow {
        self.fallback_warning_recorded();
        let Record { number, fallback: used, .. } = self.own_record();
        let failure = self.memory.calls.failure(Verb::Create).filter(|f| f.of.attempt == number);
        let error = failure.map(|failure| failure.error.clone());
        let invalid = error.as_ref().filter(|error| error.kind == ErrorKind::InvalidSpec);
        // A fallback that can never work is skipped, and fails no Machine.
        let rejected = invalid.filter(|_| used.is_none()).map(|error| self.rejection(&spec, error));
        let is_unwanted = invalid.is_some()
            || fallback::spec_in_use(self.machine).as_ref() != Some(&spec)
            || self.wants_other_user_data()
            || self.wants_other_choice(error.as_ref())
            || (self.is_autoscaled() && error.as_ref().is_some_and(fallback::lacks_room));

        // The cloud may go on refusing for hours. Storing that nothing exists lets a deletion finish at once,
        // even after a restart.
        let is_refused = error.as_ref().is_some_and(fallback::is_refusal);
        // Each create carries the Secret as it is then, so an edit would make the record's digest untrue.
        let is_edited = self.changed_user_data().is_some_and(|changed| !changed.is_empty());
        if self.has_made_nothing() && (is_unwanted || is_refused || is_edited) {
            return Err(self.close_attempt(rejected));
        }

        let cloud = self.cloud()?;
        let instance = self.memory.calls.instance();
        // An instance that the cloud is already building is kept, even if the spec has changed since.
        if self.memory.calls.has_failed_launch(number) || (is_unwanted && instance.is_none()) {
            self.require_no_instance(&cloud)?;
            return Err(self.abandon_attempt(&cloud, spec, rejected));
        }
        // On a cloud with no idempotency tokens or unique names, a second create would make a second instance.
        if self.memory.creates.has_unanswered() && !cloud.description.behaviour.create_is_repeatable
        {
            return self.call(&cloud, Verb::Exists);
        }
        self.create(&cloud)
    }

    /// Whether the cloud is known to hold nothing for this Machine.
    pub(super) fn has_made_nothing(&self) -> bool {
        match self.state() {
            Some(State::Clear { .. }) => true,
            Some(State::Open { .. }) => {
                self.memory.creates.latest_start().is_none()
                    && self.memory.calls.in_flight().is_none()
            }
            _ => false,
        }
    }

    /// Passes once no instance of this Machine can ever run. If one turns up instead, the next plan stores its ID.
    fn require_no_instance(&mut self, cloud: &Cloud) -> Flow<()> {
        // An unanswered create might still start a second instance beside the one that failed.
        let has_failed = self.memory.calls.instance().and_then(launch_failure).is_some()
            && !self.memory.creates.has_unanswered();
        if !has_failed && !self.memory.calls.proved_absent(Verb::Exists) {
            self.call(cloud, Verb::Exists)?;
        }
        Ok(())
    }

    /// Sends a create under a stamp of this process, which is stored only when its turn has come.
    fn create(&mut self, cloud: &Cloud) -> Flow {
        // A `kubectl replace` drops the record and leaves the status, so a status is stored first as evidence
        // that a create may have been sent. A set's Machines come from no manifest, and are spared that write.
        let is_from_set = self.has_record_from_set();
        let is_begun = matches!(self.state(), Some(State::Open { .. }));
        if self.machine.is_in(Phase::Failed) || !(self.has_phase() || is_from_set || is_begun) {
            self.require_status_stored()?;
        }
        // Queueing for a turn that cannot be used would hide why the Machine waits.
        self.require_unrefused(Request::Patch)?;
        let mut record = self.own_record();
        let addresses = match &record.state {
            State::Open { addresses, .. } => {
                self.require_token()?;
                addresses.clone()
            }
            _ => {
                record.user_data = self.digest_user_data(&cloud.home.secrets)?;
                self.claim_addresses(&cloud.validation.address_claims)?
            }
        };
        let prepared = self.prepare_call(cloud, Verb::Create)?;
        let spec = match &record.state {
            State::Open { not_after, spec, .. } => {
                let is_own = self.memory.creates.own_stamp() == Some(*not_after);
                if is_own && after(self.now, STAMP_NEEDED) <= *not_after {
                    return Err(self.send(cloud, Verb::Create, prepared));
                }
                spec.clone()
            }
            _ => {
                record.number = record.number.saturating_add(1);
                record.fallback.clone_from(&cloud.fallback);
                record.join = self.join_in_force(&cloud.home.secrets)?;
                cloud.spec.clone()
            }
        };
        let not_after = self.memory.creates.propose_stamp(after(self.now, STAMP));
        let state = State::Open { spec, addresses, not_after };
        let record = Record { state, home: Some(cloud.home.clone()), ..record }.encode();
        Err(self.annotate(json!({names::ATTEMPT: record}), self.fallback_warning()))
    }

    fn abandon_attempt(
        &mut self,
        cloud: &Cloud,
        spec: RawJson,
        rejected: Option<Rejection>,
    ) -> Stop {
        self.memory.creates.propose_abandoning();
        let state = State::Abandoned { spec, rejected };
        self.store(&Record { state, home: Some(cloud.home.clone()), ..self.own_record() })
    }

    /// Stores that the cloud has nothing for this Machine.
    pub(super) fn close_attempt(&self, rejected: Option<Rejection>) -> Stop {
        let Record { uid, number, state, join, resumed_at, .. } = self.own_record();
        // Another implementation's attempt counts as the first. That implementation has left a status, and
        // `Record::of` takes a status beside a clear record of no attempts for an instance that we did not make.
        let number = number.max(matches!(state, State::Abandoned { .. }).into());
        // Kept so that the next leader knows that there may be a token to remove.
        let join = join.map(|join| Join { recipe: None, ..join });
        let state = State::Clear { rejected };
        self.store(&Record { uid, number, state, join, resumed_at, ..Record::default() })
    }

    fn rejection(&self, spec: &RawJson, error: &Error) -> Rejection {
        Rejection { of: self.rejection_basis(spec), message: shorten(error.to_string()) }
    }

    /// All that a rejection rests on. It names no provider, so a Machine stays Failed while its
    /// provider is down.
    fn rejection_basis(&self, spec: &RawJson) -> Digest {
        Digest::of([spec.as_str()]).and(self.seen.cluster.digest(None))
    }
}
