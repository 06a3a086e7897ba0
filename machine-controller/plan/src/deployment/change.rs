//! A deployment's writes.

use std::sync::Arc;

use machine_api::{Machine, MachineSet, deployment::MachineDeployment};
use serde_json::{Value, json};

use crate::{Digest, Event, patch};

/// One write. Its event is to be told of the deployment once it is made.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Create {
        set: Arc<MachineSet>,
        event: Event,
    },
    /// Adopt, resize or otherwise edit a set.
    Edit {
        old: Arc<MachineSet>,
        new: Arc<MachineSet>,
        event: Option<Event>,
    },
    /// Mark a Machine as the first for its set to remove, or take that mark off.
    Mark {
        old: Arc<Machine>,
        new: Arc<Machine>,
    },
    /// Edit a Machine's owners, labels or annotations, so that it outlives its set.
    Keep {
        old: Arc<Machine>,
        new: Arc<Machine>,
    },
    /// Delete an empty set, if it still has this resourceVersion.
    Prune(Arc<MachineSet>),
    /// Set the deployment's own `spec.replicas`.
    Scale {
        deployment: Arc<MachineDeployment>,
        replicas: i32,
        event: Event,
    },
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

    /// Whether it may cost a Machine its life, and so rests on what Nodes say.
    pub fn removes_machines(&self) -> bool {
        match self {
            Self::Edit { old, new, .. } => new.spec.replicas < old.spec.replicas,
            Self::Mark { .. } => true,
            Self::Create { .. } | Self::Keep { .. } | Self::Prune(_) | Self::Scale { .. } => false,
        }
    }

    /// Makes the change to objects in memory. A new set gets a made-up UID.
    pub fn apply(
        &self,
        deployment: &mut MachineDeployment,
        sets: &mut Vec<Arc<MachineSet>>,
        machines: &mut [Arc<Machine>],
    ) {
        match self {
            Self::Create { set, .. } => {
                let mut set = MachineSet::clone(set);
                set.metadata.uid = Some(Digest::of(&set.metadata.name).to_string());
                sets.push(Arc::new(set));
            }
            Self::Edit { new, .. } => {
                let stored = sets.iter_mut().filter(|set| set.metadata.name == new.metadata.name);
                stored.for_each(|set| *set = new.clone());
            }
            Self::Mark { new, .. } | Self::Keep { new, .. } => {
                let stored = machines.iter_mut().filter(|m| m.metadata.name == new.metadata.name);
                stored.for_each(|machine| *machine = new.clone());
            }
            Self::Scale { replicas, .. } => deployment.spec.replicas = *replicas,
            Self::Prune(old) => sets.retain(|set| set.metadata.name != old.metadata.name),
        }
    }
}
