//! All that a round can ask for.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::ObjectReference},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kit_plan::{Event, Scope};
use kube::{Resource, core::Selector};
use machine_api::{Machine, MachineSet, deployment::MachineDeployment};
use serde_json::Value;

use crate::health::{HeldByCheck, ObjectKind, Questions};

#[derive(Debug, derive_more::From)]
pub enum Request {
    #[from]
    Read(Read),
    #[from]
    Write(Write),
    /// Record an Event about this object. It cannot fail.
    Record(Box<ObjectReference>, Event),
    /// Wait until no other health check is between its reads and its repairs, and keep them out until
    /// this round ends. It cannot fail.
    LockRepairs,
    /// Count a repair in the check's metrics. It cannot fail.
    CountRepair { check_uid: String },
    /// [Publish](crate::health::HeldRepairs::publish) the repairs that a check holds back, and wake the
    /// Machines concerned. It cannot fail.
    PublishHeldRepairs { namespace: String, check_uid: String, held: HeldByCheck },
}

impl Request {
    pub(crate) fn record(about: &impl Resource<DynamicType = ()>, event: Event) -> Self {
        Self::Record(about.object_ref(&()).into(), event)
    }
}

/// Reads from the API server into the cache. What the server no longer has leaves the cache.
#[derive(Debug)]
pub enum Read {
    /// One set, by name.
    Set(Arc<MachineSet>),
    /// One deployment, by name.
    Deployment(Arc<MachineDeployment>),
    /// One Node, by name.
    Node(Box<ObjectMeta>),
    /// Every Node of the cluster.
    AllNodes,
    /// Every set of the namespace, whoever owns it.
    AllSets { namespace: String },
    /// Every Machine of the namespace, whoever owns it.
    AllMachines { namespace: String },
    /// The Machines that the selection's selector matches. Any other cached Machine that it
    /// [expects](Selection::expects) is then read by name.
    SelectedMachines { namespace: String, selection: Selection },
    /// Every deployment of the namespace.
    AllDeployments { namespace: String },
    /// Every MachineDisruptionBudget of the namespace.
    AllBudgets { namespace: String },
    /// The Lease that holds the namespace's claims.
    Claims { namespace: String },
    /// The pods of one Node, for [`Budgets::protecting_pod`](crate::budget::Budgets::protecting_pod).
    Pods { node: String },
    /// Every health check of the namespace, in both API groups.
    AllChecks { namespace: String },
    /// The ConfigMap that v1alpha1 checks take their conditions from.
    UnhealthyConditions { namespace: String },
    /// Answer a check's questions about a remediator's objects. What cannot be read is part of the
    /// answer, so this cannot fail. With `anew`, the answers so far [expire](crate::health::External::expire).
    Remediator { namespace: String, check_uid: String, questions: Questions, anew: bool },
}

#[derive(Debug)]
pub struct Selection {
    pub selector: Selector,
    /// The UIDs of Machines that the listing may lack only because they were relabelled.
    pub expected: HashSet<String>,
    /// Contains all that it expects, unless the watch has since shown a change that took one out.
    pub scope: Scope,
}

impl Selection {
    /// A lagging watch may also add a selected Machine that has already gone, while the listing is under way.
    pub fn expects(&self, cached: &Machine) -> bool {
        self.expected.contains(cached.uid())
            || (crate::set::selects(&self.selector, cached) && !cached.is_deleting())
    }
}

/// Patches are merge patches.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Create [`new_machine`](crate::set::new_machine). If the name is taken, read that Machine and succeed.
    CreateMachine { set: Arc<MachineSet>, name: String },
    /// Patch a Machine's metadata.
    PatchMachine(Arc<Machine>, Value),
    /// Delete the Machine, if it still has this UID.
    DeleteMachine(Arc<Machine>),
    /// Delete the Machine, if it still has this resourceVersion.
    DeleteUnchangedMachine(Arc<Machine>),
    /// Create the set. If the name is taken, the plan was stale.
    CreateSet(Arc<MachineSet>),
    /// Patch a set's metadata or spec.
    PatchSet(Arc<MachineSet>, Value),
    /// Delete the set, if it still has this resourceVersion.
    DeleteUnchangedSet(Arc<MachineSet>),
    /// Patch a deployment's spec.
    PatchDeployment(Arc<MachineDeployment>, Value),
    /// Create the Lease of claims if it has no resourceVersion, and else replace that version of it.
    StoreClaims(Arc<Lease>),
    /// Ask a remediator to repair the Machine.
    CreateRemediation { machine: Arc<Machine>, kind: ObjectKind, request: Value },
    /// Delete the request that is named after the Machine, if it has this UID.
    DeleteRemediation { machine: Arc<Machine>, kind: ObjectKind, uid: String },
}
