//! The drains under way, each taken as far as it will go in a pass.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kit_plan::{
    drain::{Drain, Next},
    pdb,
};
use kube::{Api, api::ListParams};
use machine_config_plan::{
    Cluster, Step,
    drain::{self, Need},
    node::Node,
    pool::{Hitches, Pool, Wait},
};
use machine_requests::{Failure, Requests};

pub(super) struct Drains {
    own_pod: Option<String>,
    /// By Node.
    under_way: BTreeMap<String, Drain>,
}

type Outcome = Result<Result<Step, Wait>, Failure>;

impl Drains {
    pub fn new(own_pod: Option<String>) -> Self {
        Self { own_pod, under_way: BTreeMap::new() }
    }

    pub async fn advance(
        &mut self,
        api: &Requests,
        cluster: &Cluster,
        pools: &[Pool<'_>],
        hitches: &mut Hitches,
    ) -> Vec<Step> {
        let inherited =
            pools.iter().filter(|pool| pool.is_inherited).flat_map(|pool| &pool.members);
        let inherited: BTreeSet<&str> = inherited.map(|node| node.name()).collect();
        let (mut before, mut steps) = (std::mem::take(&mut self.under_way), Vec::new());
        for node in cluster.nodes.iter().filter(|node| !inherited.contains(node.name())) {
            let outcome = match drain::need(cluster, node) {
                None => continue,
                Some(Need::Wait(wait)) => Ok(Err(wait)),
                Some(Need::Step(step)) => Ok(Ok(*step)),
                Some(Need::Forecast) => self.forecast(api, cluster, node).await,
                Some(Need::Evictions) => {
                    let mut drain = before.remove(node.name()).unwrap_or_default();
                    let outcome = self.evict(api, node, &mut drain).await;
                    self.under_way.insert(node.name().into(), drain);
                    outcome
                }
            };
            match outcome.unwrap_or_else(|why| {
                Err(Wait { reason: "APIRequestFailed", message: why.to_string() })
            }) {
                Ok(step) => steps.push(step),
                Err(wait) => _ = hitches.drains.insert(node.name().into(), wait),
            }
        }
        steps
    }

    async fn forecast(&self, api: &Requests, cluster: &Cluster, node: &Node) -> Outcome {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.name()));
        let mut pods = api.send(Api::<Pod>::all(api.client().clone()).list(&on_node)).await?.items;
        pods.retain(|pod| pod.metadata.uid != self.own_pod);
        let pods = pdb::evicted(pods);
        let mut budgets = Vec::new();
        for namespace in
            pods.iter().filter_map(|pod| pod.metadata.namespace.as_ref()).collect::<BTreeSet<_>>()
        {
            let all = Api::<PodDisruptionBudget>::namespaced(api.client().clone(), namespace);
            budgets.extend(api.send(all.list(&ListParams::default())).await?);
        }
        Ok(drain::cordon(cluster, node, &pods, &budgets))
    }

    /// One round of evictions at most, so that no Node holds up the rest.
    async fn evict(&self, api: &Requests, node: &Node, drain: &mut Drain) -> Outcome {
        drain.stir();
        let mut has_evicted = false;
        loop {
            let now = Timestamp::now();
            match drain.next(node.is_unreachable, now) {
                Next::List => {
                    let mut pods = machine_requests::drain::list(api, node.name()).await?;
                    pods.retain(|pod| Some(&pod.uid) != self.own_pod.as_ref());
                    drain.listed(pods);
                }
                Next::Evict { .. } if has_evicted => {
                    return Ok(Err(Wait {
                        reason: "Evicting",
                        message: "its pods are being evicted".into(),
                    }));
                }
                Next::Evict { pods, grace_seconds } => {
                    has_evicted = true;
                    for (pod, outcome) in
                        machine_requests::drain::evict(api, pods, grace_seconds).await
                    {
                        drain.evicted(&pod, outcome, Timestamp::now());
                    }
                }
                Next::Wait(blocked, _) => return Ok(Err(drain::explain(&blocked))),
                Next::Done => return Ok(Ok(drain::drained(node, now))),
            }
        }
    }
}
