//! The controller's picture of the cluster, shared by all workers.

mod claims;
mod context;
mod deployments;
mod fleet;
pub(crate) mod health;
mod jobs;
mod joins;
mod kinds;
mod loose;
mod namespaces;
mod store;
mod watch;

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{self as core, Secret},
};
use kube::{Api, Client, Resource, api::PartialObjectMeta, runtime::watcher::Config};
use machine_api::{
    Machine, MachineSet, cluster::Cluster, deployment::MachineDeployment, ipam::Claim,
};
use machine_plan::node::Node;
use parking_lot::Mutex;

pub(crate) use self::{
    fleet::FleetMap,
    jobs::{Held, Job, Jobs},
    joins::Basis,
    loose::Loose,
    store::{Identity, Indexed},
    watch::Cached,
};
use self::{store::Store, watch::Need};

#[derive(Default)]
pub(crate) struct Cache {
    pub machines: Jobs<Machine>,
    pub sets: Jobs<MachineSet>,
    pub deployments: Jobs<MachineDeployment>,
    pub health: health::Health,
    pub clusters: Jobs<Cluster>,
    pub fleet: fleet::Fleet,
    pub joining: joins::Joining,
    pub namespaces: namespaces::Namespaces,
    nodes: Mutex<Store<Arc<Node>>>,
    claims: Mutex<Store<Arc<Claim>>>,
    secrets: Mutex<Store<String>>,
    context: context::Context,
    /// The watches that have yet to list, each with what keeps it.
    unfilled: tokio::sync::watch::Sender<BTreeMap<&'static str, String>>,
}

/// An empty `namespace` means all.
pub(crate) fn scoped<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
    client: &Client,
    namespace: &str,
) -> Api<K> {
    if namespace.is_empty() {
        Api::all(client.clone())
    } else {
        Api::namespaced(client.clone(), namespace)
    }
}

impl Cache {
    /// Starts the watches that only a leader has. An empty `namespace` means all.
    pub fn watch(self: &Arc<Self>, client: &Client, namespace: &str) {
        let all = Config::default;
        self.follow::<Loose<Machine>>("Machines", scoped(client, namespace), all(), Need::Required);
        self.follow::<Loose<MachineSet>>(
            "MachineSets",
            scoped(client, namespace),
            all(),
            Need::Required,
        );
        self.follow::<PartialObjectMeta<Secret>>(
            "Secrets",
            scoped(client, namespace),
            all(),
            Need::Required,
        );
        self.follow::<Loose<core::Node>>("Nodes", Api::all(client.clone()), all(), Need::Required);
        self.follow::<Loose<Claim>>(
            "IPAddressClaims",
            scoped(client, namespace),
            all(),
            Need::Optional,
        );
        self.follow_deployments(client, namespace);
        self.follow_health(client, namespace);
        self.follow_joining(client, namespace);
        self.follow_namespaces(client, namespace);
    }

    /// Waits until every watch has listed: before that, a missing object proves nothing.
    pub async fn filled(&self) {
        // The sender lives as long as we do.
        let _ = self.unfilled.subscribe().wait_for(BTreeMap::is_empty).await;
    }

    pub fn readiness(&self) -> Result<(), String> {
        self.readiness_of(|_| true)
    }

    fn readiness_of(&self, matters: impl Fn(&str) -> bool) -> Result<(), String> {
        let unfilled = self.unfilled.borrow();
        unfilled
            .iter()
            .find(|(what, _)| matters(what))
            .map_or(Ok(()), |(what, why)| Err(format!("cannot watch {what}: {why}")))
    }

    fn set_unfilled(&self, what: &'static str, why: Option<String>) {
        self.unfilled.send_modify(|unfilled| {
            unfilled.remove(what);
            unfilled.extend(why.map(|why| (what, why)));
        });
    }

    pub fn secret_version(&self, namespace: &str, name: &str) -> Option<String> {
        self.secrets.lock().get(&format!("{namespace}/{name}")).cloned()
    }

    pub fn machines_in(&self, namespace: &str) -> Vec<Arc<Machine>> {
        self.machines.all_in(namespace)
    }

    pub fn sets_in(&self, namespace: &str) -> Vec<Arc<MachineSet>> {
        self.sets.all_in(namespace)
    }
}
