//! The requests of the drains that are under way.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kit_plan::{
    drain::{Drain, Next},
    meta, pdb,
};
use kit_runtime::{Api, Failure, drain as requests};
use kube::api::ListParams;
use machine_config_plan::{
    Cluster,
    drain::{self, Need, Outcome, OwnPod},
    node::Node,
    pods::NodePods,
};
use machine_disruption::protecting_pod;

/// Time for the successor of an evicted controller to be scheduled, before another Node is cordoned.
const HAND_OVER: Duration = Duration::from_secs(3);

pub(super) struct Drains<'a> {
    api: &'a Api,
    /// The UID of the controller's own pod.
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
            let node = cluster.node(name);
            node.and_then(|node| drain::need(cluster, node)) == Some(Need::Evictions)
        });
    }

    /// What on the Node could hold its drain up. If budgets cannot be read, that holds up only this Node.
    pub async fn read_pods(&self, node: &str) -> Result<NodePods, Failure> {
        let all = self.api.pods_on(node).await?;
        let others = all.iter().filter(|pod| pod.metadata.uid.as_deref() != self.own_pod);
        let evicted = pdb::evicted(others.map(|pod| pod.read().0).collect());
        let budgets = self.budgets_beside(&evicted).await.map_err(|failure| failure.to_string());
        Ok(NodePods::new(protecting_pod(&all), &evicted, budgets))
    }

    async fn budgets_beside(&self, pods: &[Pod]) -> Result<Vec<PodDisruptionBudget>, Failure> {
        let namespaces = pods.iter().filter_map(|pod| pod.metadata.namespace.as_ref());
        let mut budgets = Vec::new();
        for namespace in BTreeSet::from_iter(namespaces) {
            let all = kube::Api::namespaced(self.api.client().clone(), namespace);
            budgets.extend(self.api.send(all.list(&ListParams::default())).await?);
        }
        Ok(budgets)
    }

    /// Makes one round of evictions at most, so that no Node holds up the others.
    pub async fn evict(&mut self, cluster: &Cluster, node: &Node) -> Result<Outcome, Failure> {
        let is_own = |uid: &str| Some(uid) == self.own_pod;
        let mut own_pod = OwnPod::default();
        let drain = self.under_way.entry(node.name().into()).or_default();
        drain.pods_changed();
        let mut has_evicted = false;
        loop {
            let now = Timestamp::now();
            match drain.next(node.is_unreachable, now) {
                Next::List => {
                    let mut pods = requests::list(self.api, node.name()).await?;
                    if pods.iter().any(|pod| is_own(&pod.uid) && !pod.terminating) {
                        let whole = self.api.pods_on(node.name()).await?;
                        let own = whole.iter().find(|pod| is_own(meta::uid(&pod.metadata)));
                        own_pod = own.map_or_else(OwnPod::default, |pod| {
                            OwnPod::on(cluster, node, &pod.read().0, now)
                        });
                    }
                    pods.retain(|pod| own_pod == OwnPod::Leaves || !is_own(&pod.uid));
                    drain.listed(pods);
                }
                Next::Evict { .. } if has_evicted => {
                    return Ok(Outcome::wait("Evicting", "its pods are being evicted"));
                }
                Next::Evict { pods, grace_seconds } => {
                    has_evicted = true;
                    for (pod, outcome) in requests::evict(self.api, pods, grace_seconds).await {
                        if is_own(&pod.uid) && outcome.is_ok() {
                            tokio::time::sleep(HAND_OVER).await;
                        }
                        drain.evicted(&pod, outcome, Timestamp::now());
                    }
                }
                Next::Wait(obstacle, _) => return Ok(drain::explain(&obstacle)),
                Next::Done => return Ok(drain::drained(node, &own_pod, now)),
            }
        }
    }
}
