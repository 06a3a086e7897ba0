//! A Machine that has no provider ID yet: attempts, and the proof that one left nothing.

use std::time::Duration;

use actuator_api::{Error, ErrorKind};
use kit_plan::{text::shorten, time::after};
use machine_api::{Phase, RawJson, names};
use serde_json::json;

use super::{
    Fault, Flow, Planner, Request, Stop, Verb, Wait, cloud::Cloud, fallback, memory::stillborn,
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
            Some(State::Clear { rejected }) => self.begin(rejected),
            Some(State::Open { spec, .. }) => self.pursue(spec),
            Some(State::Abandoned { rejected, .. }) => {
                if self.memory.proved_nothing(Verb::Delete) {
                    self.require_deletes_expired()?;
                    return Err(self.close(rejected));
                }
                // Once etcd has been set back, a later attempt's instance may be in service.
                let has_looked = self.memory.looked_until.is_some() || self.memory.is_released();
                self.call(&self.cloud()?, if has_looked { Verb::Delete } else { Verb::Exists })
            }
            // Settled, too, is in doubt once someone has removed the provider ID.
            None | Some(State::Lost { .. } | State::Settled { .. }) => self.inherit(),
        }
    }

    /// On a cloud that deletes by name, a late `Delete` would remove the next attempt's instance.
    fn require_deletes_expired(&self) -> Flow<()> {
        let Some(until) = self.memory.doubt.deletes_until.filter(|until| self.now < *until) else {
            return Ok(());
        };
        let call =
            format!("an earlier Delete, which could remove the next one, to expire at {until:.0}");
        Err(Blocked::Instance { state: "gone".into(), waiting_for: Some(call) }.until(until))
    }

    fn begin(&mut self, rejected: Option<Rejection>) -> Flow {
        let spec = self.machine.spec.provider_spec.value.as_ref();
        if let Some(rejected) = rejected.filter(|r| spec.is_some_and(|s| r.of == self.judged(s))) {
            self.fault = Some(Fault::InvalidSpec(rejected.message));
            return Err(Wait::default().into());
        }
        let cloud = self.cloud()?;
        match &cloud.invalid {
            Some(error) => Err(self.close(Some(self.rejection(&cloud.spec, error)))),
            None => {
                let chosen = self.choose(cloud)?;
                self.create(&chosen)
            }
        }
    }

    /// Another implementation, or an attempt whose record was lost, may have sent a create that no token
    /// of the next attempt would match.
    fn inherit(&mut self) -> Flow {
        let cloud = self.cloud()?;
        self.require_no_instance(&cloud)?;
        if self.machine.node_ref().is_some() {
            // It has had its instance, and a replace dropped the provider ID. It never gets a second.
            return match self.node().filter(|node| node.is_ready()) {
                Some(node) => {
                    self.look_again(&cloud, Blocked::AbsentButReady { node: node.name.clone() })
                }
                None => self.fail(),
            };
        }
        match &cloud.invalid {
            None if self.memory.instance().is_none() => self.create(&cloud),
            invalid => {
                let rejected = invalid.as_ref().map(|error| self.rejection(&cloud.spec, error));
                Err(self.abandon(&cloud, cloud.spec.clone(), rejected))
            }
        }
    }

    fn pursue(&mut self, spec: RawJson) -> Flow {
        self.fallback_warning_told();
        let Record { number, fallback: used, .. } = self.own_record();
        let failure = self.memory.failure(Verb::Create).filter(|f| f.of.attempt == number);
        let error = failure.map(|failure| failure.error.clone());
        let invalid = error.as_ref().filter(|error| error.kind == ErrorKind::InvalidSpec);
        // A fallback that can never work is skipped, and fails no Machine.
        let rejected = invalid.filter(|_| used.is_none()).map(|error| self.rejection(&spec, error));
        let is_unwanted = invalid.is_some()
            || fallback::spec_in_use(self.machine).as_ref() != Some(&spec)
            || self.wants_other_user_data()
            || self.wants_other_choice(error.as_ref());

        // A refusal may last, so store that nothing exists: a restart would forget it.
        let is_refused = error.as_ref().is_some_and(fallback::is_refusal);
        if self.has_made_nothing() && (is_unwanted || is_refused) {
            return Err(self.close(rejected));
        }

        let cloud = self.cloud()?;
        let instance = self.memory.instance();
        let is_stillborn = instance
            .map_or(self.memory.stillborn_in == Some(number), |seen| stillborn(seen).is_some());
        // What the cloud is already building is finished as it was asked for.
        if is_stillborn || (is_unwanted && instance.is_none()) {
            self.require_no_instance(&cloud)?;
            return Err(self.abandon(&cloud, spec, rejected));
        }
        if self.memory.doubt.unanswered.is_some()
            && !cloud.description.behaviour.create_is_repeatable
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
                self.memory.doubt.latest().is_none() && self.memory.in_flight.is_none()
            }
            _ => false,
        }
    }

    /// Passes once no instance of this Machine can ever run. One that turns up instead is absorbed.
    fn require_no_instance(&mut self, cloud: &Cloud) -> Flow<()> {
        // A lost create might still bring a second instance to life beside a stillborn one.
        let is_stillborn = self.memory.instance().and_then(stillborn).is_some()
            && self.memory.doubt.unanswered.is_none();
        if !is_stillborn && !self.memory.proved_nothing(Verb::Exists) {
            self.call(cloud, Verb::Exists)?;
        }
        Ok(())
    }

    /// Sends a create under a stamp of this process, which is stored only when its turn has come.
    fn create(&mut self, cloud: &Cloud) -> Flow {
        // A status is all that a `kubectl replace` leaves of an attempt. A set's Machines are spared
        // that write, since they come from no manifest.
        let is_from_set = self.record.as_ref().is_some_and(|record| record.uid.is_empty());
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
            _ => self.claim_addresses(&cloud.validation.address_claims)?,
        };
        let clearance = self.clear(cloud, Verb::Create)?;
        let spec = match &record.state {
            State::Open { not_after, spec, .. } => {
                let is_own = self.memory.doubt.stamp == Some(*not_after);
                if is_own && after(self.now, STAMP_NEEDED) <= *not_after {
                    return Err(self.send(cloud, Verb::Create, clearance));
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
        // Always later than a stamp that it replaces, whose writer's clock may have been ahead.
        let replaced = self.memory.doubt.unanswered.unwrap_or_default();
        let not_after = after(self.now, STAMP).max(after(replaced, Duration::from_millis(1)));
        self.memory.doubt.proposed = Some(not_after);
        let (state, home) = (State::Open { spec, addresses, not_after }, Some(cloud.home.clone()));
        let record = Record { state, home, ..record }.encode();
        Err(self.annotate(json!({names::ATTEMPT: record}), self.fallback_warning()))
    }

    fn abandon(&self, cloud: &Cloud, spec: RawJson, rejected: Option<Rejection>) -> Stop {
        let (state, home) = (State::Abandoned { spec, rejected }, Some(cloud.home.clone()));
        self.store(&Record { state, home, ..self.own_record() })
    }

    pub(super) fn close(&self, rejected: Option<Rejection>) -> Stop {
        let Record { uid, number, state, join, .. } = self.own_record();
        // Another implementation's attempt counts as the first, or its traces would void the record.
        let number = number.max(matches!(state, State::Abandoned { .. }).into());
        // Kept so that the next leader knows that there may be a token to remove.
        let join = join.map(|join| Join { recipe: None, ..join });
        let state = State::Clear { rejected };
        self.store(&Record { uid, number, state, join, ..Record::default() })
    }

    fn rejection(&self, spec: &RawJson, error: &Error) -> Rejection {
        Rejection { of: self.judged(spec), message: shorten(error.to_string()) }
    }

    /// All that a rejection rests on. It names no provider, so a Machine stays Failed while its
    /// provider is down.
    fn judged(&self, spec: &RawJson) -> Digest {
        Digest::of([spec.as_str()]).and(self.seen.cluster.digest(None))
    }
}
