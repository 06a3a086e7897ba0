//! All that a round can ask for.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kit_plan::Event;
use kube::{Resource, core::Selector};
use machine_api::{Machine, MachineSet, deployment::MachineDeployment};
use serde_json::Value;

use crate::health::{ObjectKind, Questions};

#[derive(Debug)]
pub enum Request {
    Read(Read),
    Write(Write),
    /// Record an Event about this object. It cannot fail.
    Record(Box<ObjectReference>, Event),
    /// Wait until no other health check is between its reads and its repairs, and keep them out until
    /// this round ends. It cannot fail.
    LockRepairs,
    /// Count a repair in the check's metrics. It cannot fail.
    CountRepair {
        check_uid: String,
    },
}

impl Request {
    pub(crate) fn record(about: &impl Resource<DynamicType = ()>, event: Event) -> Self {
        Self::Record(about.object_ref(&()).into(), event)
    }
}

/// Reads from the API server into the cache. What the server no longer has leaves the cache.
#[derive(Debug)]
pub enum Read {
    Set(Arc<MachineSet>),
    Deployment(Arc<MachineDeployment>),
    Node(Box<ObjectMeta>),
    AllNodes,
    AllSets {
        namespace: String,
    },
    AllMachines {
        namespace: String,
    },
    /// The Machines that the selector matches. Then, by name, those of `expected` that it no longer does.
    SelectedMachines {
        namespace: String,
        selector: Selector,
        /// By UID.
        expected: HashSet<String>,
    },
    /// Of both forms.
    AllChecks {
        namespace: String,
    },
    /// The ConfigMap of the older checks.
    UnhealthyConditions {
        namespace: String,
    },
    /// Answer a check's questions about a remediator's objects. What cannot be read is part of the
    /// answer, so this cannot fail.
    Remediator {
        namespace: String,
        check_uid: String,
        questions: Questions,
        /// Whether to [expire](crate::health::External::expire) the answers so far.
        anew: bool,
    },
}

/// Patches are merge patches.
#[derive(Debug)]
pub enum Write {
    /// Create [`new_machine`](crate::set::new_machine). If the name is taken, read that Machine and succeed.
    CreateMachine {
        set: Arc<MachineSet>,
        name: String,
    },
    PatchMachine(Arc<Machine>, Value),
    /// If it still has this UID.
    DeleteMachine(Arc<Machine>),
    /// If it still has this resourceVersion.
    DeleteUnchangedMachine(Arc<Machine>),
    CreateSet(Arc<MachineSet>),
    PatchSet(Arc<MachineSet>, Value),
    /// If it still has this resourceVersion.
    DeleteUnchangedSet(Arc<MachineSet>),
    PatchDeployment(Arc<MachineDeployment>, Value),
    /// Ask a remediator to repair the Machine.
    CreateRemediation {
        machine: Arc<Machine>,
        kind: ObjectKind,
        request: Value,
    },
    /// Delete the request that is named after the Machine, if it has this UID.
    DeleteRemediation {
        machine: Arc<Machine>,
        kind: ObjectKind,
        uid: String,
    },
}

impl From<Read> for Request {
    fn from(read: Read) -> Self {
        Self::Read(read)
    }
}

impl From<Write> for Request {
    fn from(write: Write) -> Self {
        Self::Write(write)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// It was planned from an object that has changed since. The cache now has the new version.
    Stale,
    /// It was refused, or its outcome is unknown.
    Refused(String),
}
