//! All that the controller reads, but for pods.

use std::{sync::Arc, time::Instant};

use k8s_openapi::api::core::v1::{self as core, ObjectReference, Secret};
use kube::{Resource, core::Request};
use machine_api::{Machine, Raw};
use machine_config_api::{ControllerConfig, KubeletConfig, MachineConfig, MachineConfigPool};
use machine_config_plan::{
    Cluster, Kind, Source, cluster::Parsed, config::Contents, generated::CONTROLLER_CONFIG,
    node::Node,
};
use machine_plan::health::is_in_repair;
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
    machines: Mirror<InRepair>,
}

/// A Machine's `namespace/name`, if it is being repaired.
struct InRepair(Option<String>);

impl From<&Raw> for InRepair {
    fn from(machine: &Raw) -> Self {
        Self(is_in_repair(&machine.metadata).then(|| machine.key()))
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
            in_repair: machines.iter().flatten().filter_map(|it| it.0.clone()).collect(),
        })
    }
}

async fn pull_secret(
    api: &Requests,
    named: &ObjectReference,
) -> Result<Result<Contents, String>, Failure> {
    let [namespace, name] =
        [&named.namespace, &named.name].map(|it| it.as_deref().unwrap_or_default());
    if !machine_api::names::is_name(namespace) {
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
