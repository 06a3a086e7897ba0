//! When a reconciler runs, as `controller-kit/runtime/src/driver.rs` decides it.

use std::time::Duration;

use jiff::Timestamp;
use kit_plan::time::backoff;
use machine_plan::round::Failure;

use super::secs;

pub(super) const DEBOUNCE: Duration = Duration::from_millis(100);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Driver {
    state: State,
    is_woken: bool,
    failures: u32,
    /// The object's generation when the reconciler last began.
    generation: Option<i64>,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Due,
    /// Until a wake-up or the time, and then for the debounce.
    Resting(Option<Timestamp>, Duration),
    /// Until the time, or an edit of the object's spec.
    Delayed(Timestamp),
    /// Until the time, whatever changes.
    Paused(Timestamp),
}

impl Driver {
    pub fn wake(&mut self) {
        self.is_woken = true;
    }

    pub fn alarm(&self) -> Option<Timestamp> {
        match self.state {
            State::Due => None,
            State::Resting(until, _) => until,
            State::Delayed(until) | State::Paused(until) => Some(until),
        }
    }

    /// Whether the reconciler begins now. `generation` is its object's, in the cache.
    pub fn begins(&mut self, generation: Option<i64>, now: Timestamp) -> bool {
        if let State::Resting(until, debounce) = self.state
            && (self.is_woken || until.is_some_and(|time| time <= now))
        {
            self.state = State::Delayed(now + debounce);
        }
        let is_due = match self.state {
            State::Due => true,
            State::Resting(..) => false,
            State::Delayed(until) => until <= now || generation != self.generation,
            State::Paused(until) => until <= now,
        };
        if is_due {
            *self = Self { generation, failures: self.failures, ..Self::default() };
        }
        is_due
    }

    /// A success names the time at which the reconciler wants to run again, if any.
    pub fn end(
        &mut self,
        outcome: Result<Option<Timestamp>, Failure>,
        debounce: Duration,
        now: Timestamp,
    ) {
        let streak = std::mem::take(&mut self.failures);
        self.state = match outcome {
            Ok(again_at) => State::Resting(again_at, debounce),
            Err(Failure::Stale) => State::Delayed(now + debounce),
            Err(_) => {
                self.failures = streak + 1;
                State::Delayed(now + backoff(FIRST_BACKOFF, secs(60), self.failures))
            }
        };
    }

    pub fn pause(&mut self, until: Timestamp) {
        self.failures = 0;
        self.state = State::Paused(until);
    }
}
