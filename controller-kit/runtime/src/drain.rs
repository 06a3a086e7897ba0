//! The requests of a drain. Pods are read and watched one Node at a time, and only while it drains.

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1 as core;
use kit_plan::drain::Pod;
use kube::{
    api::{DeleteParams, EvictParams, ListParams, PartialObjectMeta, Preconditions},
    runtime::{WatchStreamExt, watcher},
};

use crate::{Api, Failure};

const EVICTIONS_AT_ONCE: usize = 8;

fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

fn all_pods(api: &Api) -> kube::Api<PartialObjectMeta<core::Pod>> {
    kube::Api::all(api.client().clone())
}

pub async fn list(api: &Api, node: &str) -> Result<Vec<Pod>, Failure> {
    let pods = api.send(all_pods(api).list(&ListParams::default().fields(&on_node(node)))).await?;
    Ok(pods.into_iter().map(|pod| pod.metadata.into()).collect())
}

/// Gives an item whenever the Node's pods may have changed, and never ends.
pub fn watch(api: &Api, node: &str) -> BoxStream<'static, ()> {
    let events =
        watcher(all_pods(api), watcher::Config::default().fields(&on_node(node))).default_backoff();
    let changes = events.filter(|event| {
        std::future::ready(!matches!(
            event,
            Ok(watcher::Event::Init | watcher::Event::InitApply(_))
        ))
    });
    changes.ready_chunks(100).map(drop).chain(futures::stream::pending()).boxed()
}

/// Asks for each pod's eviction, and gives why it was refused, if it was.
pub async fn evict(
    api: &Api,
    pods: Vec<Pod>,
    grace_seconds: Option<u32>,
) -> Vec<(Pod, Result<(), String>)> {
    let evictions = pods.into_iter().map(|pod| async move {
        let outcome = evict_one(api, &pod, grace_seconds).await;
        (pod, outcome)
    });
    futures::stream::iter(evictions).buffer_unordered(EVICTIONS_AT_ONCE).collect().await
}

async fn evict_one(api: &Api, pod: &Pod, grace_period_seconds: Option<u32>) -> Result<(), String> {
    // A StatefulSet's next pod has the same name, and may be on another Node.
    let preconditions = Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
    let delete = DeleteParams { grace_period_seconds, preconditions, ..DeleteParams::default() };
    let params = EvictParams { delete_options: Some(delete), ..EvictParams::default() };
    let pods = kube::Api::<core::Pod>::namespaced(api.client().clone(), &pod.namespace);
    match api.send(pods.evict(&pod.name, &params)).await {
        Ok(_) => Ok(()),
        Err(failure) if failure.has_code(404) => Ok(()),
        Err(Failure::Refused(status)) => {
            // The message only says that there is a budget. The cause names it.
            let cause = status
                .details
                .iter()
                .flat_map(|details| &details.causes)
                .find(|c| c.reason == "DisruptionBudget");
            Err(cause.map_or(&status.message, |cause| &cause.message).trim_end_matches('.').into())
        }
        Err(failure) => Err(failure.to_string()),
    }
}
