//! The controller's picture of the cluster, shared by all workers: one informer for each kind.

mod context;
mod held_repairs;
mod index;
mod joins;
mod reader;
mod specs;
mod view;
mod wake;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{self as core, ConfigMap, Namespace, Secret};
use kit_plan::{Parsed, Raw};
use kit_runtime::{Change, Informer, Need, Trigger, Watch, Watches};
use machine_api::{
    Machine, MachineSet,
    budget::MachineDisruptionBudget,
    deployment::MachineDeployment,
    health_check::{MachineHealthCheck, v1alpha1},
    ipam::Claim,
};
use machine_disruption::Claims;
use machine_plan::{
    fleet::Stored,
    health::{External, Form, HeldRepairs},
    node::Node,
};
use parking_lot::Mutex;

pub(crate) use self::{joins::Basis, reader::Reader};

type Data = BTreeMap<String, String>;

pub(crate) struct Cache {
    pub machines: Informer<Parsed<Machine>>,
    pub sets: Informer<Parsed<MachineSet>>,
    pub deployments: Informer<Parsed<MachineDeployment>>,
    pub budgets: Informer<Parsed<MachineDisruptionBudget>>,
    /// Each namespace's Lease of the claims of planned work.
    pub disruption_claims: Informer<Claims>,
    /// By Node, the pod with a do-not-disrupt annotation that its last reading found.
    pub protecting_pods: Mutex<HashMap<String, String>>,
    pub nodes: Informer<Arc<Node>>,
    pub claims: Informer<Arc<Claim>>,
    /// Only their resourceVersions. A Secret's content is read when a call needs it.
    secrets: Informer<String>,
    /// The keys of the Secrets that a worker has asked about since they last changed.
    secrets_in_use: Mutex<HashSet<String>>,
    /// Whether each is being deleted.
    namespaces: Informer<bool>,
    /// Woken when a namespace's deletion begins.
    pub namespace_terminating: Trigger,

    /// Both forms are read as today's.
    pub checks: [(Form, Informer<Parsed<MachineHealthCheck>>); 2],
    /// The ConfigMap of the older checks.
    pub unhealthy_conditions: Informer<Arc<Data>>,
    /// What each check has read of its remediator's objects, by the check's UID.
    pub external: Mutex<HashMap<String, Arc<External>>>,
    held_repairs: Mutex<HeldRepairs>,

    /// The ConfigMap of the fleet report.
    pub fleet: Informer<Stored>,
    /// Woken when that ConfigMap changes, or something that it should say.
    pub fleet_changed: Trigger,

    pub context: context::Context,
    pub joining: joins::Joining,
    watches: Watches,
}

impl Cache {
    pub fn new(client: &kube::Client) -> Arc<Self> {
        let older_checks = Informer::new::<v1alpha1::MachineHealthCheck>(|raw| Some(raw.parse()));
        let node = |raw: &Raw| Some(Arc::new(raw.read_node().into()));
        let stored = |raw: &Raw| Some(Stored { metadata: raw.metadata.clone(), data: raw.data() });
        Arc::new(Self {
            machines: (Informer::new::<Machine>(|raw| Some(specs::parse_machine(raw))).scoped())
                .indexed_by(index::machine_terms)
                .indexed_by(index::unreadable),
            sets: Informer::parsed().indexed_by(index::unreadable),
            deployments: Informer::parsed(),
            budgets: Informer::parsed(),
            disruption_claims: Informer::new::<Lease>(|raw| Some(raw.metadata.clone().into())),
            protecting_pods: Mutex::default(),
            nodes: Informer::new::<core::Node>(node).indexed_by(index::node_terms),
            claims: Informer::new::<Claim>(|raw| Some(raw.parse().object))
                .indexed_by(index::claim_terms),
            secrets: Informer::new::<Secret>(|raw| raw.metadata.resource_version.clone()),
            secrets_in_use: Mutex::default(),
            namespaces: Informer::new::<Namespace>(|raw| {
                Some(raw.metadata.deletion_timestamp.is_some())
            }),
            namespace_terminating: Trigger::default(),
            checks: [(Form::V1Beta1, Informer::parsed()), (Form::V1Alpha1, older_checks)],
            unhealthy_conditions: Informer::new::<ConfigMap>(|raw| Some(raw.data().into())),
            external: Mutex::default(),
            held_repairs: Mutex::default(),
            fleet: Informer::new::<ConfigMap>(stored),
            fleet_changed: Trigger::default(),
            context: context::Context::new(client),
            joining: joins::Joining::new(),
            watches: Watches::new(client.clone()),
        })
    }

    /// Starts the watches that only a leader has. An empty `namespace` means all.
    pub fn watch_as_leader(self: &Arc<Self>, namespace: &str, own_namespace: &str) {
        let required = |what| Watch::new(what, namespace, Need::Required);
        let optional = |what| Watch::new(what, namespace, Need::Optional);
        self.watch(&self.machines, required("Machines"), wake::machine);
        self.watch(&self.sets, required("MachineSets"), wake::set);
        self.watch(&self.deployments, optional("MachineDeployments"), wake::deployment);
        // Without the right to read these, planned work waits and says so, and all else goes on.
        let if_permitted = |what| Watch::new(what, namespace, Need::IfPermitted);
        self.watch(&self.budgets, if_permitted("MachineDisruptionBudgets"), wake::budget);
        let claims = if_permitted("the claims of planned work").named(machine_disruption::LEASE);
        self.watch(&self.disruption_claims, claims, wake::disruption_claims);
        self.watch(&self.nodes, Watch::nodes(), wake::node);
        self.watch(&self.claims, optional("IPAddressClaims"), wake::claim);
        self.watch(&self.secrets, required("Secrets").metadata_only(), wake::secret);

        let namespaces = Watch::new("Namespaces", "", Need::IfPermitted).metadata_only();
        let namespaces =
            if namespace.is_empty() { namespaces } else { namespaces.named(namespace) };
        self.watch(&self.namespaces, namespaces, wake::namespace);

        let [(_, checks), (_, older_checks)] = &self.checks;
        self.watch(checks, optional("MachineHealthChecks"), wake::check);
        self.watch(older_checks, optional("v1alpha1 MachineHealthChecks"), wake::check);
        let conditions = required(v1alpha1::CONFIG_MAP).named(v1alpha1::CONFIG_MAP);
        self.watch(&self.unhealthy_conditions, conditions, wake::all_checks);

        let fleet = Watch::new("the fleet report", own_namespace, Need::Required);
        self.watch(&self.fleet, fleet.named(machine_api::fleet::CONFIG_MAP), |cache, _| {
            cache.fleet_changed.wake();
        });
        self.watch_joining(namespace);
    }

    fn watch<T: Clone + Send + 'static>(
        self: &Arc<Self>,
        informer: &Informer<T>,
        watch: Watch,
        on_change: fn(&Self, Change<'_, T>),
    ) {
        let cache = self.clone();
        self.watches.start(informer, watch, move |change| on_change(&cache, change));
    }

    /// Waits until every watch that has been started has listed.
    pub async fn synced(&self) {
        self.context.watches.synced().await;
        self.watches.synced().await;
    }

    pub fn readiness(&self) -> Result<(), String> {
        self.watches.readiness().and(self.context.watches.readiness())
    }

    pub fn secret_version(&self, namespace: &str, name: &str) -> Option<String> {
        let key = format!("{namespace}/{name}");
        let version = self.secrets.get_by_key(&key);
        self.secrets_in_use.lock().insert(key);
        version
    }

    pub fn external_of(&self, check_uid: &str) -> Arc<External> {
        self.external.lock().get(check_uid).cloned().unwrap_or_default()
    }

    /// Wakes all whose calls to a provider depend on something that has changed. An empty `namespace` means all.
    pub fn wake_callers_in(&self, namespace: &str) {
        self.machines.wake_all_in(namespace);
        self.wake_templates_in(namespace);
    }

    pub fn wake_templates_in(&self, namespace: &str) {
        self.sets.wake_all_in(namespace);
        self.deployments.wake_all_in(namespace);
    }

    pub fn is_terminating(&self, namespace: &str) -> bool {
        self.namespaces.get("", namespace) == Some(true)
    }

    pub fn fleet_report(&self) -> Stored {
        self.fleet.only().unwrap_or_default()
    }
}
