//! All that the controller reads, but for pods.

use std::{sync::Arc, time::Instant};

use k8s_openapi::api::core::v1::{self as core, ObjectReference, Secret};
use kit_plan::Raw;
use kube::{Resource, core::Request};
use machine_api::Machine;
use machine_config_api::{ControllerConfig, KubeletConfig, MachineConfig, MachineConfigPool};
use machine_config_plan::{
    Cluster, Kind, Source, cluster::Parsed, config::Contents, generated::CONTROLLER_CONFIG,
    node::Node,
};
use machine_disruption::is_in_repair;
use machine_requests::{Failure, Requests};
use tokio::sync::Notify;

use crate::mirror::{self, Mirror, collection};

const PULL_SECRET_KEY: &str = ".dockerconfigjson";

pub(super) struct Mirrors {
    pools: Mirror<Parsed<MachineConfigPool>>,
    configs: Mirror<Source>,
    kubelets: Mirror<Parsed<KubeletConfig>>,
    controller_config: Mirror<Parsed<ControllerConfig>>,
    nodes: Mirror<Node>,
    machines: Mirror<MachineSummary>,
}

/// What matters of a Machine.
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
            is_in_repair: is_in_repair(&raw.metadata),
            ignores_quorum: machine_disruption::ignores_quorum(&machine),
            control_plane_node: machine_disruption::counts_for_quorum(&machine).then(node),
        }
    }
}

impl Mirrors {
    pub fn new(changed: &Arc<Notify>) -> Self {
        Self {
            pools: Mirror::new(collection::<MachineConfigPool>(), changed),
            configs: Mirror::new(collection::<MachineConfig>(), changed),
            kubelets: Mirror::new(collection::<KubeletConfig>(), changed),
            controller_config: Mirror::new(collection::<ControllerConfig>(), changed)
                .only(CONTROLLER_CONFIG),
            nodes: Mirror::new(collection::<core::Node>(), changed),
            machines: Mirror::new(collection::<Machine>(), changed),
        }
    }

    pub fn expire(&self, kind: Kind) {
        match kind {
            Kind::Config => self.configs.expire(),
            Kind::Pool => self.pools.expire(),
            Kind::Kubelet => self.kubelets.expire(),
            Kind::Node => self.nodes.expire(),
        }
    }

    /// When what pools are rendered from last changed.
    pub fn sources_changed_at(&self) -> Option<Instant> {
        self.configs
            .changed_at()
            .max(self.kubelets.changed_at())
            .max(self.controller_config.changed_at())
    }

    pub async fn read(&mut self, api: &Requests) -> Result<Cluster, Failure> {
        let machines = self.machines.read_if_served(api).await?;
        let controller_config =
            self.controller_config.read_if_served(api).await?.and_then(|mut it| it.pop());
        let named = controller_config.as_ref().and_then(|it| it.spec.pull_secret.as_ref());
        let keys_of = |test: fn(&MachineSummary) -> bool| {
            machines.iter().flatten().filter(|it| test(it)).map(|it| it.key.clone()).collect()
        };
        Ok(Cluster {
            pull_secret: match named.filter(|it| it.name.is_some()) {
                Some(named) => Some(pull_secret(api, named).await?),
                None => None,
            },
            controller_config,
            kubelets: self.kubelets.read_if_served(api).await?,
            pools: self.pools.read(api).await?,
            configs: self
                .configs
                .read(api)
                .await?
                .into_iter()
                .map(|it| (it.name().into(), it))
                .collect(),
            nodes: self.nodes.read(api).await?,
            in_repair: keys_of(|it| it.is_in_repair),
            ignore_quorum: keys_of(|it| it.ignores_quorum),
            control_plane: (machines.iter().flatten())
                .filter_map(|it| Some((it.key.clone(), it.control_plane_node.clone()?)))
                .collect(),
        })
    }
}

async fn pull_secret(
    api: &Requests,
    named: &ObjectReference,
) -> Result<Result<Contents, String>, Failure> {
    let [namespace, name] =
        [&named.namespace, &named.name].map(|it| it.as_deref().unwrap_or_default());
    if !kit_plan::names::is_object_name(namespace) {
        return Ok(Err("needs the name of a namespace".into()));
    }
    let secrets = Request::new(Secret::url_path(&(), Some(namespace)));
    let secret = match mirror::get(api, secrets, name).await {
        Err(failure) if failure.has_code(403) => return Ok(Err(failure.to_string())),
        secret => secret?,
    };
    let lack = format!("there is no Secret {namespace}/{name} with the key {PULL_SECRET_KEY}");
    Ok(secret.and_then(|it| crate::entry(&it, PULL_SECRET_KEY)).map(Contents::new).ok_or(lack))
}
