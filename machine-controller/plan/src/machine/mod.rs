//! What to do next about one Machine.
//!
//! ```text
//! finalizer ─> ownership ─> absorb the last reply ─> joining ─┬─> provision ─┐   a step, or a wait
//!                                                             ├─> upkeep ────┼─> that the status
//!                                                             └─> deletion ──┘   explains
//! ```

mod absorb;
mod claims;
mod cloud;
mod deletion;
mod evacuation;
pub mod fallback;
mod fence;
mod finalizer;
mod joining;
mod memory;
mod ownership;
pub mod propagation;
mod provision;
mod status;
mod step;
mod upkeep;

use std::{convert::Infallible, sync::Arc};

use jiff::Timestamp;
use kit_plan::{
    Event, patch,
    time::{after, sooner},
};
use kube::ResourceExt;
use machine_api::{Condition, Machine, MachineSet, names};
use serde_json::{Value, json};

pub use claims::Claims;
pub(crate) use cloud::flaw;
pub(crate) use fence::awaits_new_node;
pub(crate) use finalizer::dropped_by_replace;
pub use memory::{Found, Memory};
pub use ownership::Machines;
pub(crate) use ownership::OWNER_GONE;
pub use step::{Call, Observed, Request, Step, Verb};

use self::propagation::Wanted;
use crate::{
    Blocked,
    node::{self, Node},
    pace::Account,
    quorum::{self, Outage},
    record::{Record, State},
};

/// Whether a change to a set may change what its Machines do. Most changes, such as to its status
/// or its size, do not.
pub fn concerns_machines(old: Option<&MachineSet>, new: &MachineSet) -> bool {
    let list = |set: &MachineSet| set.annotations().get(fallback::ANNOTATION).cloned();
    old.and_then(list) != list(new) || Wanted::of(old) != Wanted::of(Some(new))
}

/// Why planning stops where it does. `?` passes it up, so each flow reads as its list of conditions.
enum Stop {
    Do(Step),
    Wait(Box<Wait>),
}

type Flow<T = Infallible> = Result<T, Stop>;

#[derive(Default)]
struct Wait {
    /// `None` when all is well.
    blocked: Option<Blocked>,
    until: Option<Timestamp>,
    queue: Option<Account>,
    watch_pods: Option<String>,
}

impl From<Wait> for Stop {
    fn from(wait: Wait) -> Self {
        Self::Wait(Box::new(wait))
    }
}

impl From<Blocked> for Stop {
    fn from(blocked: Blocked) -> Self {
        blocked.until(None)
    }
}

impl Stop {
    fn into_blocked(self) -> Option<Blocked> {
        match self {
            Self::Wait(wait) => wait.blocked,
            Self::Do(_) => None,
        }
    }
}

impl Blocked {
    fn until(self, until: impl Into<Option<Timestamp>>) -> Stop {
        Wait { blocked: Some(self), until: until.into(), ..Wait::default() }.into()
    }
}

/// Why a Machine is Failed.
enum Fault {
    InvalidSpec(String),
    Vanished,
}

/// One round of planning.
struct Planner<'a> {
    seen: Observed<'a>,
    machine: &'a Machine,
    memory: &'a mut Memory,
    now: Timestamp,
    /// `None` for a Machine that another implementation may have worked on.
    record: Option<Record>,
    node: Result<Option<Arc<Node>>, Blocked>,
    /// What the flows found out for the status.
    fault: Option<Fault>,
    drained: Option<Condition>,
    fencing: Option<Blocked>,
    /// When joining or fencing needs another round, whatever else the Machine waits for.
    alarm: Option<Timestamp>,
}

impl Memory {
    /// The next step. Call it again after each step, and whenever something that it sees changes.
    pub fn next(&mut self, seen: Observed<'_>, now: Timestamp) -> Step {
        let machine = seen.machine;
        if machine.other_authority().is_some()
            || (machine.is_deleting() && !machine.has_finalizer())
        {
            // Whoever has the Machine may do anything to its instance.
            if self.in_flight.is_none() {
                *self = Self::default();
            }
            return Step::Rest { until: None, queue: None, watch_pods: None };
        }
        self.doubt.proposed = None;
        let mut planner = Planner {
            seen,
            machine,
            memory: self,
            now,
            record: None,
            node: Ok(None),
            fault: None,
            drained: None,
            fencing: None,
            alarm: None,
        };
        let Err(stop) = planner.decide();
        match stop {
            Stop::Do(step) => step,
            Stop::Wait(wait) => {
                planner.explain(Wait { until: sooner(wait.until, planner.alarm), ..*wait })
            }
        }
    }
}

impl Planner<'_> {
    fn decide(&mut self) -> Flow {
        self.record = Record::of(self.machine).map_err(Blocked::UnreadableRecord)?;
        self.hold()?;
        self.require_no_original()?;
        self.require_owner()?;
        self.assume_the_worst();
        let addresses = if self.memory.is_released() { Vec::new() } else { self.addresses() };
        let (confirmed, origin) = (self.is_confirmed(), self.node_origin());
        self.node = node::find(self.machine, &addresses, confirmed, origin, self.seen.nodes);
        self.absorb()?;
        self.keep_token()?;
        if self.machine.is_deleting() {
            return self.delete();
        }
        self.disown_fence()?;
        let Err(mut stop) = self.propagate_and(Self::tend);
        if let Stop::Wait(wait) = &mut stop {
            self.tell_of_fence(wait);
        }
        Err(stop)
    }

    /// The usual work on a Machine that is wanted.
    fn tend(&mut self) -> Flow {
        if self.has_failed_for_good() {
            Err(Wait::default().into())
        } else if self.machine.provider_id().is_some() {
            self.approve_certificates()?;
            self.keep()
        } else {
            self.provision()
        }
    }

    /// Counts every create that another process may have sent.
    fn assume_the_worst(&mut self) {
        if self.memory.first_seen.is_none() {
            self.memory.first_seen = Some(self.now);
            // Why it waited is not remembered, and the addresses may have been only in memory.
            self.memory.suspect = self.machine.condition(crate::conditions::WAITING).is_some()
                || self.machine.addresses().is_empty();
        }
        // Someone else has stored the ID, and what was asked before that is not about its instance.
        let id = self.machine.provider_id();
        let is_outdated = |answer: &mut memory::Answer| {
            answer.found == Found::Nothing && id.is_some() && answer.to.provider_id.as_deref() != id
        };
        let was_outdated = self.memory.answer.take_if(is_outdated).is_some();
        if was_outdated {
            self.memory.looked_until = None;
        }
        let had_id = std::mem::replace(&mut self.memory.had_id, id.is_some());
        if was_outdated || (id.is_some() && !had_id) {
            // That one may have ended before it stored the addresses.
            self.memory.suspect |=
                self.memory.instance().is_none() && self.machine.addresses().is_empty();
        }
        let doubt = &mut self.memory.doubt;
        let attempt = self.record.as_ref().map_or(0, |record| record.number);
        let is_new_attempt = std::mem::replace(&mut doubt.attempt, attempt) != attempt;
        match self.record.as_ref().map(|record| &record.state) {
            Some(State::Open { not_after, .. } | State::Lost { not_after })
                if ![doubt.stamp, doubt.inherited].contains(&Some(*not_after)) =>
            {
                doubt.inherited = Some(*not_after);
                doubt.unanswered = doubt.unanswered.max(doubt.inherited);
                self.memory.distrust_earlier_calls();
            }
            Some(State::Clear { .. }) if self.memory.in_flight.is_none() => {
                *doubt = memory::Doubt::default();
                (self.memory.answer, self.memory.checkpoint) = (None, None);
            }
            Some(State::Open { .. } | State::Lost { .. } | State::Clear { .. }) => {}
            Some(State::Settled { .. }) if self.machine.provider_id().is_some() => {}
            None if self.machine.provider_id().and(self.machine.node_ref()).is_some() => {}
            // Another leader has abandoned an attempt that this process never saw open.
            Some(State::Abandoned { .. }) if is_new_attempt => {
                doubt.started = Some(self.now);
                doubt.deletes_until = Some(after(self.now, memory::LONGEST_CALL));
                self.memory.distrust_earlier_calls();
            }
            // Something may have been made, and nothing says when.
            _ => doubt.started = doubt.started.or(Some(self.now)),
        }
    }

    fn has_phase(&self) -> bool {
        self.machine.status.as_ref().is_some_and(|status| status.phase.is_some())
    }

    /// Its set, and not a namesake.
    fn own_set(&self) -> Option<&MachineSet> {
        self.seen.set.filter(|set| crate::set::owns(set, self.machine))
    }

    fn state(&self) -> Option<&State> {
        self.record.as_ref().map(|record| &record.state)
    }

    fn is_confirmed(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.confirms(self.machine))
    }

    /// Only a Machine that this controller failed for its spec gets another try.
    fn has_failed_for_good(&self) -> bool {
        let reason = self.machine.status.as_ref().and_then(|status| status.error_reason.as_deref());
        self.machine.is_in(machine_api::Phase::Failed)
            && (self.record.is_none() || reason != Some(crate::conditions::INVALID_CONFIGURATION))
    }

    fn node(&self) -> Option<Arc<Node>> {
        self.node.clone().ok().flatten()
    }

    /// Why the Machine's Node may not be taken out just now, if the control plane needs it.
    fn lack_of_quorum(&mut self, outage: Outage) -> Option<Blocked> {
        let (node, Observed { nodes, machines, .. }) = (self.node()?, self.seen);
        let blocked = quorum::require(outage, self.machine, &node, nodes, machines).err()?;
        self.alarm = sooner(self.alarm, Some(after(self.now, ownership::LOOK_AGAIN)));
        Some(blocked)
    }

    /// Makes a request to the API server, unless one of its sort was refused a moment ago.
    fn request(&self, step: Step) -> Stop {
        let refused = step.request().and_then(|request| self.require_unrefused(request).err());
        refused.unwrap_or(Stop::Do(step))
    }

    /// The same, but after a refusal the Machine's other work goes on until the next try is due.
    fn request_aside(&mut self, step: Step) -> Flow<()> {
        match self.request(step) {
            Stop::Wait(refused) => {
                self.alarm = sooner(self.alarm, refused.until);
                Ok(())
            }
            step => Err(step),
        }
    }

    fn require_unrefused(&self, request: Request) -> Flow<()> {
        match self.memory.refusals.iter().find(|r| r.request == request && self.now < r.retry_at) {
            Some(r) => Err(Blocked::ApiRefused(request, r.why.clone()).until(r.retry_at)),
            None => Ok(()),
        }
    }

    /// The wait for a sort of request that was refused a moment ago.
    fn refusal(&self, request: Request) -> Option<Blocked> {
        self.require_unrefused(request).err()?.into_blocked()
    }

    fn patch(&self, patch: Value, events: impl IntoIterator<Item = Event>) -> Stop {
        let patch = patch::conditional(patch, &self.machine.metadata);
        self.request(Step::Patch { patch, events: events.into_iter().collect() })
    }

    fn store(&self, record: &Record) -> Stop {
        self.annotate(json!({names::ATTEMPT: record.encode()}), None)
    }

    fn annotate(&self, annotations: Value, event: Option<Event>) -> Stop {
        self.patch(json!({"metadata": {"annotations": annotations}}), event)
    }

    /// The record as it stands, or a blank one, under this Machine's UID.
    fn own_record(&self) -> Record {
        Record { uid: self.machine.uid().into(), ..self.record.clone().unwrap_or_default() }
    }
}
