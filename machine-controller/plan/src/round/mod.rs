//! The rounds of sets, deployments and health checks, as step machines that name each read and write.
//!
//! ```text
//! plan from the cache ─┬─ nothing to do ────────────────────────────────────────────> end
//!                      └─ read from the API server ─> plan again ─> write what it says ─> end
//! ```
//!
//! A cache can lag by minutes, so no round creates or deletes on its word alone. The runtime, the simulation
//! and `kubectl machine plan` all run this code. Each does what [`Round::next`] says, and nothing else.

mod request;

use std::{borrow::Cow, collections::VecDeque, sync::Arc, time::Duration};

use jiff::Timestamp;
pub use kit_plan::Failure;
use kit_plan::{Parsed, Report, Scope, meta};
use kube::Resource;
use machine_api::{Machine, MachineSet, deployment::MachineDeployment};

pub use self::request::{Read, Request, Selection, Write};
use crate::{budget::Budgets, node::Nodes};

/// Looks Machines up. A plan asks for no more than it needs, since that decides its cost, and which changes
/// call for another.
pub trait Inventory {
    fn machines_within(&self, namespace: &str, scope: &Scope) -> Vec<Arc<Machine>>;
}

/// The cache, as a round sees it. Each [`Read`] and [`Write`] must show in it once it has finished.
pub trait View: Nodes + Budgets {
    /// `key` is `namespace/name`.
    fn set(&self, key: &str) -> Option<Parsed<MachineSet>>;
    fn deployment(&self, key: &str) -> Option<Parsed<MachineDeployment>>;
    fn sets_in(&self, namespace: &str) -> Cow<'_, [Arc<MachineSet>]>;
}

/// The object whose rounds these are. A later object of the same name is another subject.
#[derive(Clone, Debug)]
pub struct Subject {
    /// `namespace/name`.
    pub key: String,
    pub uid: String,
}

impl Subject {
    pub fn of(object: &impl Resource) -> Self {
        Self { key: kit_plan::key(object.meta()), uid: meta::uid(object.meta()).into() }
    }

    pub(crate) fn namespace(&self) -> &str {
        kit_plan::namespace_of(&self.key)
    }

    pub(crate) fn is(&self, object: &impl Resource) -> bool {
        object.meta().uid.as_ref() == Some(&self.uid)
    }
}

/// What whoever runs a round must do next.
#[derive(Debug)]
pub enum Step {
    /// Begin this request, and ask again without waiting for it.
    Start(Request),
    /// Wait for the oldest request that is under way, and give its outcome to [`Round::finished`].
    Wait,
    /// The round is over. The next call begins another.
    End(End),
}

#[derive(Debug, Default)]
pub struct End {
    pub failure: Option<Failure>,
    /// When the passing of time alone calls for another round.
    pub again_at: Option<Timestamp>,
    /// Whether [`Stages::report`] has something new to say, though the cache may not have changed.
    pub changes_report: bool,
}

/// What is particular to the rounds of one kind: the order of their reads, plans and writes.
pub trait Stages<V> {
    /// Is asked once every request of the last batch has finished, with the first `failure` among them.
    fn next(&mut self, failure: Option<Failure>, view: &V, now: Timestamp) -> Next;

    /// What the subject's status needs. It may be asked in the middle of a round.
    fn report(&self, view: &V, now: Timestamp) -> Report;

    /// Whether the batch no longer holds, as after an edit of the subject. The rest of its writes are then dropped.
    fn is_outdated(&self, _view: &V, _now: Timestamp) -> bool {
        false
    }

    /// How long changes are gathered before the next round.
    fn debounce(&self, _view: &V, usual: Duration) -> Duration {
        usual
    }
}

pub enum Next {
    /// These requests, in order, with up to `at_once` under way. None is begun after one has failed.
    Batch {
        requests: Vec<Request>,
        at_once: usize,
    },
    End(End),
}

impl Next {
    /// Each request begins when the one before it has succeeded.
    pub(crate) fn in_turn(requests: impl IntoIterator<Item = impl Into<Request>>) -> Self {
        Self::Batch { requests: requests.into_iter().map(Into::into).collect(), at_once: 1 }
    }
}

/// Runs one subject's rounds, one after another.
pub struct Round<S> {
    pub stages: S,
    queued: VecDeque<Request>,
    at_once: usize,
    under_way: usize,
    failure: Option<Failure>,
}

impl<S> Round<S> {
    pub fn new(stages: S) -> Self {
        Self { stages, queued: VecDeque::new(), at_once: 1, under_way: 0, failure: None }
    }

    pub fn next<V>(&mut self, view: &V, now: Timestamp) -> Step
    where
        S: Stages<V>,
    {
        loop {
            let is_write = matches!(self.queued.front(), Some(Request::Write(_)));
            if self.failure.is_some() || (is_write && self.stages.is_outdated(view, now)) {
                self.queued.clear();
            }
            if self.under_way < self.at_once
                && let Some(request) = self.queued.pop_front()
            {
                self.under_way += 1;
                return Step::Start(request);
            }
            // Writes that are under way are seen through, so that the next plan knows their outcome.
            if self.under_way > 0 {
                return Step::Wait;
            }
            match self.stages.next(self.failure.take(), view, now) {
                Next::Batch { requests, at_once } => {
                    self.queued = requests.into();
                    self.at_once = at_once;
                }
                Next::End(end) => {
                    self.queued.shrink_to_fit();
                    return Step::End(end);
                }
            }
        }
    }

    /// Takes in the outcome that [`Step::Wait`] asked for.
    pub fn finished(&mut self, outcome: Result<(), Failure>) {
        self.under_way -= 1;
        self.failure = self.failure.take().or(outcome.err());
    }
}

/// What a set or a deployment remembers from one round to the next.
#[derive(Default)]
pub(crate) struct LastRound {
    /// Why the API server refused the round. The status says so.
    pub refusal: Option<String>,
    pub again_at: Option<Timestamp>,
    /// Whether it has read something that no watch shows.
    pub changes_report: bool,
}

impl LastRound {
    pub fn end(&mut self, failure: Option<Failure>) -> Next {
        let refusal = failure.as_ref().and_then(Failure::refusal);
        let changes_report = std::mem::take(&mut self.changes_report) || self.refusal != refusal;
        self.refusal = refusal;
        Next::End(End { failure, again_at: self.again_at.take(), changes_report })
    }
}
