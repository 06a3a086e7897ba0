//! The requests of the drains that are under way.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kit_plan::{
    drain::{Drain, Next},
    pdb,
};
use kit_runtime::{Api, Failure, drain as requests};
use kube::api::ListParams;
use machine_config_plan::{
    Cluster,
    drain::{self, Need, Outcome},
    node::Node,
};

pub(super) struct Drains<'a> {
    api: &'a Api,
    /// The UID of the controller's own pod, which is never evicted.
    own_pod: Option<&'a str>,
    /// By the Node's name.
    under_way: BTreeMap<String, Drain>,
}

impl<'a> Drains<'a> {
    pub fn new(api: &'a Api, own_pod: Option<&'a str>) -> Self {
        Self { api, own_pod, under_way: BTreeMap::new() }
    }

    /// A Node's next drain must not begin with what its last one remembers.
    pub fn forget_ended(&mut self, cluster: &Cluster) {
        self.under_way.retain(|name, _| {
            let node = cluster.nodes.iter().find(|node| node.name() == name);
            node.and_then(|node| drain::need(cluster, node)) == Some(Need::Evictions)
        });
    }

    pub async fn forecast(&self, cluster: &Cluster, node: &Node) -> Result<Outcome, Failure> {
        let client = || self.api.client().clone();
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.name()));
        let mut pods = self.api.send(kube::Api::<Pod>::all(client()).list(&on_node)).await?.items;
        pods.retain(|pod| pod.metadata.uid.as_deref() != self.own_pod);
        let pods = pdb::evicted(pods);
        let namespaces = pods.iter().filter_map(|pod| pod.metadata.namespace.as_ref());
        let mut budgets = Vec::new();
        for namespace in BTreeSet::from_iter(namespaces) {
            let all = kube::Api::<PodDisruptionBudget>::namespaced(client(), namespace);
            budgets.extend(self.api.send(all.list(&ListParams::default())).await?);
        }
        Ok(drain::cordon(cluster, node, &pods, &budgets))
    }

    /// Makes one round of evictions at most, so that no Node holds up the others.
    pub async fn evict(&mut self, node: &Node) -> Result<Outcome, Failure> {
        let drain = self.under_way.entry(node.name().into()).or_default();
        drain.pods_changed();
        let mut has_evicted = false;
        loop {
            let now = Timestamp::now();
            match drain.next(node.is_unreachable, now) {
                Next::List => {
                    let mut pods = requests::list(self.api, node.name()).await?;
                    pods.retain(|pod| Some(pod.uid.as_str()) != self.own_pod);
                    drain.listed(pods);
                }
                Next::Evict { .. } if has_evicted => {
                    return Ok(Outcome::wait("Evicting", "its pods are being evicted"));
                }
                Next::Evict { pods, grace_seconds } => {
                    has_evicted = true;
                    for (pod, outcome) in requests::evict(self.api, pods, grace_seconds).await {
                        drain.evicted(&pod, outcome, Timestamp::now());
                    }
                }
                Next::Wait(obstacle, _) => return Ok(drain::explain(&obstacle)),
                Next::Done => return Ok(drain::drained(node, now)),
            }
        }
    }
}
