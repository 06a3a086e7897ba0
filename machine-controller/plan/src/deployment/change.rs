//! A deployment's writes.

use std::sync::Arc;

use kit_plan::{Event, patch};
use machine_api::{Machine, MachineSet, deployment::MachineDeployment};
use serde_json::{Value, json};

use crate::round::Write;

/// One write. Its Event is recorded on the deployment once the write is made.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Create a set, for the present template or for the Machines of a deleted set.
    Create { set: Arc<MachineSet>, event: Event },
    /// Adopt, resize or otherwise edit a set.
    Edit { old: Arc<MachineSet>, new: Arc<MachineSet>, event: Option<Event> },
    /// Mark a Machine as the first for its set to remove, or take that mark off.
    Mark { old: Arc<Machine>, new: Arc<Machine> },
    /// Edit a Machine's owners, labels or annotations, so that it outlives its set.
    Keep { old: Arc<Machine>, new: Arc<Machine> },
    /// Delete an empty set, if it still has this resourceVersion.
    Prune(Arc<MachineSet>),
    /// Set the deployment's own `spec.replicas`.
    Scale { deployment: Arc<MachineDeployment>, replicas: i32, event: Event },
}

impl Change {
    /// `None` if nothing differs.
    pub(super) fn edit(
        old: &Arc<MachineSet>,
        new: MachineSet,
        event: Option<Event>,
    ) -> Option<Self> {
        (**old != new).then(|| Self::Edit { old: old.clone(), new: Arc::new(new), event })
    }

    /// The conditional merge patch. That of a `Create` or a `Prune` is empty.
    pub fn patch(&self) -> Value {
        let (difference, on) = match self {
            Self::Edit { old, new, .. } => (patch::difference(&**old, &**new), &old.metadata),
            Self::Mark { old, new } | Self::Keep { old, new } => {
                let difference = patch::difference(&old.metadata, &new.metadata);
                (difference.map(|metadata| json!({"metadata": metadata})), &old.metadata)
            }
            Self::Scale { deployment, replicas, .. } => {
                (Some(json!({"spec": {"replicas": replicas}})), &deployment.metadata)
            }
            Self::Create { .. } | Self::Prune(_) => return json!({}),
        };
        patch::conditional(difference.unwrap_or_default(), on)
    }

    pub fn event(&self) -> Option<&Event> {
        match self {
            Self::Create { event, .. } | Self::Scale { event, .. } => Some(event),
            Self::Edit { event, .. } => event.as_ref(),
            Self::Mark { .. } | Self::Keep { .. } | Self::Prune(_) => None,
        }
    }

    /// Whether it may lead to the deletion of a Machine, and so needs a fresh read of the Nodes.
    pub fn removes_machines(&self) -> bool {
        match self {
            Self::Edit { old, new, .. } => new.spec.replicas < old.spec.replicas,
            Self::Mark { .. } => true,
            Self::Create { .. } | Self::Keep { .. } | Self::Prune(_) | Self::Scale { .. } => false,
        }
    }
}

impl From<Change> for Write {
    fn from(change: Change) -> Self {
        let patch = change.patch();
        match change {
            Change::Create { set, .. } => Self::CreateSet(set),
            Change::Edit { old, .. } => Self::PatchSet(old, patch),
            Change::Mark { old, .. } | Change::Keep { old, .. } => Self::PatchMachine(old, patch),
            // Someone may have scaled it up since it was seen to be empty.
            Change::Prune(set) => Self::DeleteUnchangedSet(set),
            Change::Scale { deployment, .. } => Self::PatchDeployment(deployment, patch),
        }
    }
}
