//! A check's writes, and the Events that record them under OpenShift's names.

use std::sync::Arc;

use kit_plan::Event;
use machine_api::{Machine, MachineSet};
use serde_json::Value;

use super::ObjectKind;
use crate::round::{Request, Write};

/// One action on one Machine. The steps of a round are independent of each other.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub machine: Arc<Machine>,
    pub action: Action,
    /// Which check acts, and why. Empty unless it is a repair.
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Delete the Machine, if it has not changed since.
    Delete,
    /// Patch the Machine.
    Fence(Value),
    /// Patch the Machine if there is a `mark`, and only then create the request.
    Request { mark: Option<Value>, kind: ObjectKind, request: Value },
    /// Delete the request that is named after the Machine, if it has this UID.
    Withdraw { kind: ObjectKind, uid: String },
    /// Patch the Machine, so that its mark agrees with its request.
    Mark(Value),
    /// Patch the Machine's set, to store its back-off.
    BackOff(Arc<MachineSet>, Value),
}

impl Step {
    pub fn is_repair(&self) -> bool {
        matches!(self.action, Action::Delete | Action::Fence(_) | Action::Request { .. })
    }

    /// The requests that take the step. Each is made only if the one before it has succeeded.
    pub(super) fn requests(&self) -> Vec<Request> {
        let machine = || self.machine.clone();
        let writes = match self.action.clone() {
            Action::Delete => vec![Write::DeleteUnchangedMachine(machine())],
            Action::Fence(patch) | Action::Mark(patch) => {
                vec![Write::PatchMachine(machine(), patch)]
            }
            Action::Request { mark, kind, request } => {
                let mark = mark.map(|patch| Write::PatchMachine(machine(), patch));
                mark.into_iter()
                    .chain([Write::CreateRemediation { machine: machine(), kind, request }])
                    .collect()
            }
            Action::Withdraw { kind, uid } => {
                vec![Write::DeleteRemediation { machine: machine(), kind, uid }]
            }
            Action::BackOff(set, patch) => vec![Write::PatchSet(set, patch)],
        };
        let event = self.done().map(|event| Request::record(&*self.machine, event));
        writes.into_iter().map(Request::Write).chain(event).collect()
    }

    /// The Machine's Event once the step is taken.
    pub fn done(&self) -> Option<Event> {
        let (reason, what) = match &self.action {
            Action::Delete => ("MachineDeleted", "Deleted".into()),
            Action::Fence(_) => ("ExternalAnnotationAdded", "Fencing requested".into()),
            Action::Request { kind, .. } => {
                ("ExternalRemediationRequested", format!("{} created", kind.kind))
            }
            _ => return None,
        };
        Some(Event::normal(reason, format!("{what} by {}", self.cause)))
    }

    /// The Machine's Event if the API server refuses the step.
    pub fn refused(&self, why: &str) -> Event {
        let (reason, what) = match &self.action {
            Action::Delete => ("MachineDeletionFailed", "delete the Machine".into()),
            Action::Fence(_) => ("ExternalAnnotationFailed", "ask for fencing".into()),
            Action::Request { kind, .. } => {
                ("ExternalRemediationFailed", format!("create the {}", kind.kind))
            }
            Action::Withdraw { kind, .. } => {
                ("ExternalRemediationFailed", format!("delete the {}", kind.kind))
            }
            Action::Mark(_) => ("ExternalAnnotationFailed", "annotate the Machine".into()),
            Action::BackOff(..) => ("MachineDeletionFailed", "annotate its MachineSet".into()),
        };
        Event::warning(reason, format!("Cannot {what}: {why}. It is tried again"))
    }
}
