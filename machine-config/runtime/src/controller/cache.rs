//! All that the controller reads, but for pods and their PodDisruptionBudgets.

use std::{sync::Arc, time::Instant};

use k8s_openapi::api::core::v1::{self as core, ObjectReference, Secret};
use kit_plan::{Parsed, Raw, names::is_object_name};
use kit_runtime::{Api, Failure, Informer, Need, Trigger, Watch, Watches};
use kube::ResourceExt;
use machine_api::Machine;
use machine_config_api::{ControllerConfig, KubeletConfig, MachineConfig, MachineConfigPool};
use machine_config_plan::{
    Cluster, Source, config::Contents, generated::CONTROLLER_CONFIG, node::Node,
};
use parking_lot::Mutex;

use crate::{kind, secret_entry};

const PULL_SECRET_KEY: &str = ".dockerconfigjson";

pub(super) struct Cache {
    pub pools: Informer<Parsed<MachineConfigPool>>,
    pub configs: Informer<Arc<Source>>,
    pub kubelets: Informer<Parsed<KubeletConfig>>,
    controller_config: Informer<Parsed<ControllerConfig>>,
    pub nodes: Informer<Arc<Node>>,
    machines: Informer<MachineSummary>,
    /// Woken by a change of any of these.
    pub changed: Trigger,
    /// When an object that pools are rendered from last changed.
    pub source_changed_at: Mutex<Option<Instant>>,
}

/// What matters of a Machine.
#[derive(Clone)]
struct MachineSummary {
    /// `namespace/name`.
    key: String,
    is_in_repair: bool,
    ignores_quorum: bool,
    /// If it is of the control plane, the name of the Node that it last had.
    control_plane_node: Option<String>,
}

impl From<&Raw> for MachineSummary {
    fn from(raw: &Raw) -> Self {
        let machine = raw.read::<Machine>().0;
        let node = || machine.node_ref().and_then(|to| to.name.clone()).unwrap_or_default();
        Self {
            key: raw.key(),
            is_in_repair: machine_disruption::is_in_repair(&raw.metadata),
            ignores_quorum: machine_disruption::ignores_quorum(&machine),
            control_plane_node: machine_disruption::counts_for_quorum(&machine).then(node),
        }
    }
}

impl Cache {
    /// Starts the watches, and waits until each has listed.
    pub async fn start(client: &kube::Client) -> Arc<Self> {
        let cache = Arc::new(Self {
            pools: Informer::parsed(),
            configs: Informer::new::<MachineConfig>(|raw| Some(Arc::new(raw.into()))),
            kubelets: Informer::parsed(),
            controller_config: Informer::parsed(),
            nodes: Informer::new::<core::Node>(|raw| Some(Arc::new(raw.into()))),
            machines: Informer::new::<Machine>(|raw| Some(raw.into())),
            changed: Trigger::default(),
            source_changed_at: Mutex::default(),
        });
        let all = Watches::new(client.clone());
        let required = |what| Watch::new(what, "", Need::Required);
        let optional = |what| Watch::new(what, "", Need::Optional);
        let controller_config = optional("the ControllerConfig").named(CONTROLLER_CONFIG);
        cache.watch(&all, &cache.pools, required("MachineConfigPools"), |_| false);
        cache.watch(&all, &cache.configs, required("MachineConfigs"), |it| !it.is_ours());
        cache.watch(&all, &cache.kubelets, optional("KubeletConfigs"), |_| true);
        cache.watch(&all, &cache.controller_config, controller_config, |_| true);
        cache.watch(&all, &cache.nodes, required("Nodes"), |_| false);
        cache.watch(&all, &cache.machines, optional("Machines"), |_| false);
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

    /// Lists the kinds that the controller writes, and the Machines. Nodes come last, so they are newest.
    pub async fn relist(&self, api: &Api) -> Result<(), Failure> {
        api.relist(&self.configs, "").await?;
        api.relist(&self.kubelets, "").await?;
        api.relist(&self.pools, "").await?;
        api.relist(&self.machines, "").await?;
        api.relist(&self.nodes, "").await
    }

    pub async fn cluster(&self, api: &Api) -> Result<Cluster, Failure> {
        let controller_config = self.controller_config.only();
        let named = controller_config.as_ref().and_then(|it| it.spec.pull_secret.as_ref());
        let pull_secret = match named.filter(|it| it.name.is_some()) {
            None => None,
            Some(named) => Some(read_pull_secret(api, named).await?),
        };
        let machines = self.machines.all_in("");
        let keys_of = |test: fn(&MachineSummary) -> bool| {
            machines.iter().filter(|it| test(it)).map(|it| it.key.clone()).collect()
        };
        let mut nodes = self.nodes.all_in("");
        nodes.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(Cluster {
            pull_secret,
            controller_config,
            kubelets: self.kubelets.is_served().then(|| by_name(&self.kubelets)),
            pools: by_name(&self.pools),
            configs: self.configs.all_in("").into_iter().map(|it| (it.name().into(), it)).collect(),
            nodes,
            in_repair: keys_of(|it| it.is_in_repair),
            ignore_quorum: keys_of(|it| it.ignores_quorum),
            control_plane: (machines.iter())
                .filter_map(|it| Some((it.key.clone(), it.control_plane_node.clone()?)))
                .collect(),
            is_fresh: false,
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
