//! All that the controller reads, but for pods and their PodDisruptionBudgets.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{self as core, ObjectReference, Secret};
use kit_plan::{Parsed, Raw, names::is_object_name};
use kit_runtime::{Api, Change, Failure, Informer, Need, Trigger, Watch, Watches};
use kube::ResourceExt;
use machine_api::{
    Machine, MachineSet, budget::MachineDisruptionBudget, deployment::MachineDeployment,
};
use machine_config_api::{
    ContainerRuntimeConfig, ControllerConfig, KubeletConfig, MachineConfig, MachineConfigPool,
    MachineConfiguration, policy,
};
use machine_config_plan::{
    Cluster, Source,
    config::Contents,
    gates::{Everywhere, Fleet},
    generated::CONTROLLER_CONFIG,
    node::Node,
    tracker::Changes,
};
use machine_disruption::{Claims, LEASE};
use parking_lot::Mutex;

use crate::{kind, secret_entry};

const PULL_SECRET_KEY: &str = ".dockerconfigjson";
/// A page is held whole, and each may have 1.5 MB.
const CONFIGS_IN_A_PAGE: u32 = 20;

pub(super) struct Cache {
    pub pools: Informer<Parsed<MachineConfigPool>>,
    pub configs: Informer<Arc<Source>>,
    pub kubelets: Informer<Parsed<KubeletConfig>>,
    pub runtimes: Informer<Parsed<ContainerRuntimeConfig>>,
    pub controller_config: Informer<Parsed<ControllerConfig>>,
    pub nodes: Informer<Arc<Node>>,
    policy: Informer<Parsed<MachineConfiguration>>,
    machines: Informer<Arc<Machine>>,
    sets: Informer<Arc<MachineSet>>,
    deployments: Informer<Arc<MachineDeployment>>,
    budgets: Informer<Parsed<MachineDisruptionBudget>>,
    pub claims: Informer<Claims>,
    /// Woken by a change of any of these.
    pub changed: Trigger,
    /// When an object that pools are rendered from last changed.
    pub source_changed_at: Mutex<Option<Instant>>,
    /// The keys of those that have changed since [`Self::changes`] was last called. The program has one thread, so
    /// a key is here as soon as its informer shows the change.
    changed_nodes: Mutex<BTreeSet<String>>,
    changed_machines: Mutex<BTreeSet<String>>,
}

/// A Machine without its bulky parts, which neither the gate nor the quorum rule reads.
fn slim_machine(raw: &Raw) -> Option<Arc<Machine>> {
    let mut machine = raw.read::<Machine>().0;
    machine.spec.provider_spec.value = None;
    machine.status.iter_mut().for_each(|status| status.provider_status = None);
    Some(machine.into())
}

/// Whether more than the resourceVersion differs.
fn machines_differ(old: &Machine, new: &Machine) -> bool {
    let mut new = new.clone();
    new.metadata.resource_version.clone_from(&old.metadata.resource_version);
    *old != new
}

impl Cache {
    /// Starts the watches, and waits until each has listed.
    pub async fn start(client: &kube::Client) -> Arc<Self> {
        let cache = Arc::new(Self {
            pools: Informer::parsed(),
            configs: Informer::new::<MachineConfig>(|raw| Some(Arc::new(raw.into()))),
            kubelets: Informer::parsed(),
            runtimes: Informer::parsed(),
            controller_config: Informer::parsed(),
            nodes: Informer::new::<core::Node>(|raw| Some(Arc::new(raw.into()))),
            policy: Informer::parsed(),
            machines: Informer::new::<Machine>(slim_machine),
            sets: Informer::new::<MachineSet>(|raw| Some(raw.parse().object)),
            deployments: Informer::new::<MachineDeployment>(|raw| Some(raw.parse().object)),
            budgets: Informer::parsed(),
            claims: Informer::new::<Lease>(|raw| Some(raw.metadata.clone().into())),
            changed: Trigger::default(),
            source_changed_at: Mutex::default(),
            changed_nodes: Mutex::default(),
            changed_machines: Mutex::default(),
        });
        let all = Watches::new(client.clone());
        let required = |what| Watch::new(what, "", Need::Required);
        let optional = |what| Watch::new(what, "", Need::Optional);
        let controller_config = optional("the ControllerConfig").named(CONTROLLER_CONFIG);
        cache.watch(&all, &cache.pools, required("MachineConfigPools"), |_| false);
        let configs = required("MachineConfigs").page_size(CONFIGS_IN_A_PAGE);
        cache.watch(&all, &cache.configs, configs, |it| !it.is_ours());
        cache.watch(&all, &cache.kubelets, optional("KubeletConfigs"), |_| true);
        cache.watch(&all, &cache.runtimes, optional("ContainerRuntimeConfigs"), |_| true);
        cache.watch(&all, &cache.controller_config, controller_config, |_| true);
        let own = cache.clone();
        all.start(&cache.nodes, Watch::nodes(), move |change| {
            own.note(&own.changed_nodes, &change, |old, new| old.differs_from(new));
        });
        let own = cache.clone();
        all.start(&cache.machines, optional("Machines"), move |change| {
            own.note(&own.changed_machines, &change, |old, new| machines_differ(old, new));
        });
        cache.watch(
            &all,
            &cache.policy,
            optional("the MachineConfiguration").named(policy::NAME),
            |_| true,
        );
        cache.watch(&all, &cache.sets, optional("MachineSets"), |_| false);
        cache.watch(&all, &cache.deployments, optional("MachineDeployments"), |_| false);
        cache.watch(&all, &cache.budgets, optional("MachineDisruptionBudgets"), |_| false);
        cache.watch(
            &all,
            &cache.claims,
            required("the claims of planned work").named(LEASE),
            |_| false,
        );
        all.synced().await;
        // The first listing is no edit.
        cache.source_changed_at.lock().take();
        cache
    }

    fn watch<T: Clone + Send + 'static>(
        self: &Arc<Self>,
        watches: &Watches,
        informer: &Informer<T>,
        watch: Watch,
        is_source: fn(&T) -> bool,
    ) {
        let cache = self.clone();
        watches.start(informer, watch, move |change| {
            if change.versions().any(is_source) {
                *cache.source_changed_at.lock() = Some(Instant::now());
            }
            cache.changed.wake();
        });
    }

    /// A new resourceVersion alone wakes nothing, but the next pass must have it for its writes.
    fn note<T>(
        &self,
        keys: &Mutex<BTreeSet<String>>,
        change: &Change<'_, T>,
        differ: fn(&T, &T) -> bool,
    ) {
        keys.lock().insert(change.key.into());
        if change.old.zip(change.new).is_none_or(|(old, new)| differ(old, new)) {
            self.changed.wake();
        }
    }

    /// Has the next [`Self::changes`] give every Node and Machine.
    pub fn repeat_changes(&self) {
        let nodes = self.nodes.all_in("");
        self.changed_nodes.lock().extend(nodes.iter().map(|it| kit_plan::key(&it.metadata)));
        self.changed_machines.lock().extend(self.machines.all_in("").iter().map(|it| it.key()));
    }

    /// The Nodes and Machines that have changed since the last call.
    pub fn changes(&self) -> Changes {
        let [nodes, machines] = [&self.changed_nodes, &self.changed_machines]
            .map(|keys| std::mem::take(&mut *keys.lock()).into_iter());
        let node = |key: String| (key.trim_start_matches('/').into(), self.nodes.get_by_key(&key));
        let machine = |key: String| (key.clone(), self.machines.get_by_key(&key));
        Changes { nodes: nodes.map(node).collect(), machines: machines.map(machine).collect() }
    }

    /// Lists the kinds that pools are rendered from, which only a write with no reply calls for. MachineConfigs may
    /// be large, and no Node is taken out on the strength of one: a rendered config never changes under its name.
    pub async fn relist_sources(&self, api: &Api) -> Result<(), Failure> {
        api.relist(&self.configs, "").await?;
        api.relist(&self.kubelets, "").await?;
        api.relist(&self.runtimes, "").await
    }

    /// Lists the pools, and all that the gate counts. Nodes come last, so they are newest. Gives the claims as they
    /// were first: the watch may bring later ones, about changes not yet read.
    pub async fn relist(&self, api: &Api) -> Result<Vec<Claims>, Failure> {
        api.relist(&self.claims, "").await?;
        let claims = self.claims.all_in("");
        api.relist(&self.pools, "").await?;
        api.relist(&self.policy, "").await?;
        api.relist(&self.budgets, "").await?;
        api.relist(&self.deployments, "").await?;
        api.relist(&self.sets, "").await?;
        api.relist(&self.machines, "").await?;
        api.relist(&self.nodes, "").await.map(|()| claims)
    }

    /// All but the Nodes and Machines. `listed` is what [`Self::relist`] has just given, if it has.
    pub async fn cluster(
        &self,
        api: &Api,
        listed: Option<Vec<Claims>>,
    ) -> Result<Cluster, Failure> {
        let controller_config = self.controller_config.only();
        let named = controller_config.as_ref().and_then(|it| it.spec.pull_secret.as_ref());
        let pull_secret = match named.filter(|it| it.name.is_some()) {
            None => None,
            Some(named) => Some(read_pull_secret(api, named).await?),
        };
        let is_fresh = listed.is_some();
        let fleets = Fleet::by_namespace(Everywhere {
            machines: Vec::new(),
            sets: self.sets.all_in(""),
            deployments: self.deployments.all_in(""),
            budgets: self.budgets.all_in(""),
            claims: listed.unwrap_or_else(|| self.claims.all_in("")),
        });
        Ok(Cluster {
            pull_secret,
            controller_config,
            kubelets: self.kubelets.is_served().then(|| by_name(&self.kubelets)),
            runtimes: self.runtimes.is_served().then(|| by_name(&self.runtimes)),
            pools: by_name(&self.pools),
            configs: self.configs.all_in("").into_iter().map(|it| (it.name().into(), it)).collect(),
            policy: self
                .policy
                .only()
                .map(|it| it.spec.node_disruption_policy.clone())
                .unwrap_or_default(),
            is_fresh,
            fleets,
            ..Cluster::default()
        })
    }
}

fn by_name<K: kube::Resource>(informer: &Informer<Parsed<K>>) -> Vec<Parsed<K>> {
    let mut all = informer.all_in("");
    all.sort_by_key(|it| it.name_any());
    all
}

/// The inner error is for the administrator to mend. The outer one may pass, and fails the reconcile.
async fn read_pull_secret(
    api: &Api,
    named: &ObjectReference,
) -> Result<Result<Contents, String>, Failure> {
    let [namespace, name] = [&named.namespace, &named.name].map(|it| it.as_deref().unwrap_or(""));
    if !is_object_name(namespace) {
        return Ok(Err("needs the name of a namespace".into()));
    }
    let secret = match api.get(&kind::<Secret>(), namespace, name).await {
        Err(failure) if failure.has_code(403) => return Ok(Err(failure.to_string())),
        read => read?,
    };
    let missing = format!("there is no Secret {namespace}/{name} with the key {PULL_SECRET_KEY}");
    Ok(secret.and_then(|it| secret_entry(&it, PULL_SECRET_KEY)).map(Contents::new).ok_or(missing))
}
