//! What to do next about one Machine.
//!
//! ```text
//! finalizer ─> ownership ─> store the last reply ─> join token ─┬─> provision ─┐   a step, or a wait
//!                                                               ├─> upkeep ────┼─> that the status
//!                                                               └─> deletion ──┘   explains
//! ```
//!
//! Planning starts from the top each time, and stops at the first thing that is not yet so. A method named
//! `require_…` returns `Ok` if its condition holds. Otherwise it returns a `Stop`: the step that would make
//! it hold, or what to wait for. `?` passes that up, so each flow reads as its list of conditions.

mod claims;
mod cloud;
mod deletion;
mod drain;
pub mod fallback;
mod fence;
mod finalizer;
mod health;
mod joining;
mod memory;
mod ownership;
pub mod propagation;
mod provision;
mod reply;
mod shortage;
mod status;
mod step;
mod upkeep;
mod user_data;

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
pub(crate) use cloud::{invalidity, why_disallowed};
pub(crate) use fence::awaits_new_node;
pub(crate) use finalizer::dropped_by_replace;
pub use memory::{Found, Memory, without_details};
pub use ownership::Machines;
pub use status::report_unreadable;
pub use step::{Call, Observed, Request, Step, Verb};
pub use user_data::SecretDigest;

use self::propagation::Wanted;
use crate::{
    Blocked, autoscaler,
    node::{self, Node},
    pace::Ticket,
    quorum::{self, Outage},
    record::{Home, Record, Shortage, State},
};

/// Whether a change to a set may change what its Machines do. Most changes, such as to its status
/// or its size, do not.
pub fn concerns_machines(old: Option<&MachineSet>, new: &MachineSet) -> bool {
    let differs =
        |key| old.and_then(|old| old.annotations().get(key)) != new.annotations().get(key);
    [fallback::ANNOTATION, names::BACK_OFF, names::REPLACE_FAILED].into_iter().any(differs)
        || old.is_some_and(autoscaler::sizes) != autoscaler::sizes(new)
        || Wanted::of(old) != Wanted::of(Some(new))
}

/// Why planning stops where it does. It is no error: every plan ends in one.
#[derive(derive_more::From)]
enum Stop {
    Do(Step),
    #[from(Wait, Box<Wait>)]
    Wait(Box<Wait>),
}

/// `Ok` lets planning go on. A plain `Flow` has no `Ok` value, so it always stops.
type Flow<T = Infallible> = Result<T, Stop>;

#[derive(Default)]
struct Wait {
    /// `None` when all is well.
    blocked: Option<Blocked>,
    // These three are as in `Step::Rest`.
    until: Option<Timestamp>,
    queue: Option<Ticket>,
    watch_pods: Option<String>,
}

impl From<Blocked> for Stop {
    fn from(blocked: Blocked) -> Self {
        blocked.until(None)
    }
}

impl Stop {
    /// Changes a wait, and leaves a step as it is.
    fn edit_wait(mut self, edit: impl FnOnce(&mut Wait)) -> Self {
        if let Self::Wait(wait) = &mut self {
            edit(wait);
        }
        self
    }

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
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("{0}")]
    InvalidSpec(String),
    #[error("Its instance was removed from the cloud by someone else; delete the Machine")]
    Vanished,
    #[error(
        "The cloud has no room for it: {}. It is left to the cluster autoscaler, and starts again at \
         {:.0} if it is still here",
        .0.message.trim_end_matches('.'),
        .0.until
    )]
    Shortage(Shortage),
}

/// The making of one plan.
struct Planner<'a> {
    seen: Observed<'a>,
    machine: &'a Machine,
    memory: &'a mut Memory,
    now: Timestamp,
    /// `None` for a Machine that another implementation may have worked on.
    record: Option<Record>,
    node: Result<Option<Arc<Node>>, Blocked>,
    // These three are what the flows found out for the status.
    fault: Option<Fault>,
    drained: Option<Condition>,
    fencing: Option<Blocked>,
    /// When joining or fencing needs another plan, whatever else the Machine waits for.
    wake_at: Option<Timestamp>,
}

impl Memory {
    /// The next step. Call it again after each step, and whenever something that it sees changes.
    ///
    /// A request to the API server may be left unmade, and will be asked for again. A [`Step::Call`] must
    /// be made, since it already counts as under way.
    pub fn next(&mut self, seen: Observed<'_>, now: Timestamp) -> Step {
        let machine = seen.machine;
        if machine.other_authority().is_some() || is_released(machine) {
            // The Machine is not ours just now, and whoever manages it may do anything to its instance.
            if self.calls.in_flight().is_none() {
                self.forget_instance();
            }
            if machine.other_authority().is_some() || machine.finalizers().is_empty() {
                return Step::Rest { until: None, queue: None, watch_pods: None };
            }
        }
        self.creates.withdraw_proposal();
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
            wake_at: None,
        };
        let Err(stop) = planner.decide();
        match stop {
            Stop::Do(step) => step,
            Stop::Wait(wait) => planner
                .report_and_rest(Wait { until: sooner(wait.until, planner.wake_at), ..*wait }),
        }
    }
}

/// Whether the Machine is deleted, and this controller has let go of it.
fn is_released(machine: &Machine) -> bool {
    machine.is_deleting() && !machine.has_finalizer()
}

impl Planner<'_> {
    fn decide(&mut self) -> Flow {
        if is_released(self.machine) {
            return Err(Blocked::Finalizers(self.machine.finalizers().to_vec()).into());
        }
        self.record = Record::of(self.machine).map_err(Blocked::UnreadableRecord)?;
        self.require_finalizer()?;
        self.require_no_original()?;
        self.require_owner()?;
        self.memory.observe(self.machine, self.record.as_ref(), self.now);
        let addresses =
            if self.memory.calls.was_delete_answered() { Vec::new() } else { self.addresses() };
        let origin = self.node_origin();
        self.node =
            node::find(self.machine, &addresses, self.is_confirmed(), origin, self.seen.nodes);
        self.require_reply_stored()?;
        self.reconcile_token()?;
        if self.machine.is_deleting() {
            return self.delete();
        }
        self.drop_copied_fence()?;
        let Err(stop) = self.propagate_and(Self::reconcile);
        Err(stop.edit_wait(|wait| self.add_fence_wait(wait)))
    }

    /// The work on a Machine that is not being deleted.
    fn reconcile(&mut self) -> Flow {
        if self.has_failed_for_good() {
            return Err(Wait::default().into());
        }
        self.read_user_data()?;
        if self.machine.provider_id().is_some() {
            self.approve_certificates()?;
            self.maintain()
        } else {
            self.provision()
        }
    }

    fn has_phase(&self) -> bool {
        self.machine.status.as_ref().is_some_and(|status| status.phase.is_some())
    }

    /// The set that owns the Machine, and not a later set of the same name.
    fn own_set(&self) -> Option<&MachineSet> {
        self.seen.set.filter(|set| crate::set::owns(set, self.machine))
    }

    fn home(&self) -> Option<&Home> {
        self.record.as_ref()?.home.as_ref()
    }

    fn state(&self) -> Option<&State> {
        self.record.as_ref().map(|record| &record.state)
    }

    /// A set writes the first record before the Machine exists, so that record has no UID.
    fn has_record_from_set(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.uid.is_empty())
    }

    /// Whether the provider has said that the provider ID is this Machine's. A manifest can bring any ID.
    fn is_confirmed(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.confirms(self.machine))
    }

    /// Only a Machine that this controller failed for its spec, or for a shortage, gets another try.
    fn has_failed_for_good(&self) -> bool {
        let reason = self.machine.status.as_ref().and_then(|status| status.error_reason.as_deref());
        self.machine.is_in(machine_api::Phase::Failed)
            && !autoscaler::is_left_to_it(self.machine)
            && (self.record.is_none() || reason != Some(crate::conditions::INVALID_CONFIGURATION))
    }

    fn node(&self) -> Option<Arc<Node>> {
        self.node.clone().ok().flatten()
    }

    /// Why the Machine's Node may not be taken out just now, if the control plane needs it.
    fn lack_of_quorum(&mut self, outage: Outage) -> Option<Blocked> {
        let Observed { nodes, machines, .. } = self.seen;
        let blocked =
            quorum::require(outage, self.machine, &*self.node()?, nodes, machines).err()?;
        self.wake_at = sooner(self.wake_at, Some(after(self.now, ownership::LOOK_AGAIN)));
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
                self.wake_at = sooner(self.wake_at, refused.until);
                Ok(())
            }
            step => Err(step),
        }
    }

    fn require_unrefused(&self, request: Request) -> Flow<()> {
        match self.memory.refusals.of(request).filter(|it| self.now < it.retry_at) {
            Some(it) => Err(Blocked::ApiRefused(request, it.why.clone()).until(it.retry_at)),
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
