//! What this process knows of the instance's power.

use std::time::Duration;

use actuator_api::{ErrorKind, Instance, InstanceState, Result};
use jiff::Timestamp;
use kit_plan::time::after;

use crate::machine::{
    Found, Verb,
    memory::{LONGEST_CALL, is_at_rest},
};

/// How long "off" is good for. After that, someone may have started the instance by hand.
const OFF_LASTS: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub(in crate::machine) struct Power {
    /// Whether the calls of earlier processes have been counted.
    is_known: bool,
    off_until: Option<Timestamp>,
    /// It was switched on, and no call has undone that since, as far as is known.
    is_on: bool,
    /// Until when a `SetPower` of unknown outcome may take effect.
    in_doubt_until: Option<Timestamp>,
}

impl Power {
    /// Takes in the outcome of any call.
    pub fn call_ended(&mut self, verb: Verb, outcome: &Result<Found>, now: Timestamp) {
        let instance = outcome.as_ref().ok().and_then(Found::instance);
        let is = |state| instance.is_some_and(|instance| instance.state == state);
        let is_off = verb == Verb::PowerOff && instance.is_some_and(is_off);
        self.off_until = is_off.then(|| after(now, OFF_LASTS));
        self.is_on = match verb {
            Verb::PowerOn => is(InstanceState::Running),
            Verb::PowerOff => false,
            _ => self.is_on && !is(InstanceState::Stopped),
        };
        if verb.is_power() && outcome.as_ref().is_err_and(|e| e.kind == ErrorKind::Unavailable) {
            self.in_doubt_until = Some(after(now, LONGEST_CALL));
        }
    }

    /// Call it before each use. An earlier process may have had a call under way if `has_begun`.
    pub(super) fn catch_up(&mut self, has_begun: bool, now: Timestamp) {
        if !std::mem::replace(&mut self.is_known, true) && has_begun {
            self.in_doubt_until = Some(after(now, LONGEST_CALL));
        }
        if self.in_doubt_until.take_if(|until| *until <= now).is_some() {
            // The lost call may have come after the last that was answered.
            self.is_on = false;
        }
    }

    pub(super) fn may_be_switching_off(&mut self) {
        self.is_on = false;
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    pub(super) fn in_doubt_until(&self) -> Option<Timestamp> {
        self.in_doubt_until
    }

    pub(super) fn is_off(&self, now: Timestamp) -> bool {
        self.off_until.is_some_and(|until| now < until)
    }
}

/// A suspended VM, or one whose host is out of reach, is stopped too, but its provider asks for time.
pub(in crate::machine) fn is_off(instance: &Instance) -> bool {
    instance.state == InstanceState::Stopped && is_at_rest(instance)
}
