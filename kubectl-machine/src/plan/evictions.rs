//! Reads the pods that drains would evict, and their disruption budgets.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kit_plan::pdb::{Budget, evicted, judge};

use crate::{
    cluster::{Cluster, Kind, code, is_object_name},
    fleet::Unlisted,
};

const LISTS_AT_ONCE: usize = 8;

/// Every object of a kind that matches each query, a namespace and a field selector.
async fn read<K: kube::Resource + Default + serde::de::DeserializeOwned>(
    cluster: &Cluster,
    kind: Kind,
    queries: Vec<(&str, String)>,
) -> anyhow::Result<Result<Vec<K>, Unlisted>> {
    let lists = stream::iter(queries).map(async |(namespace, fields)| {
        let listing = cluster.within(namespace).list(kind, &fields).await?;
        anyhow::Ok(listing.objects.values().map(|raw| raw.read().0).collect::<Vec<K>>())
    });
    match lists.buffered(LISTS_AT_ONCE).try_concat().await {
        Err(error) if code(&error) == Some(403) => Ok(Err(Unlisted::Forbidden(kind))),
        all => all.map(Ok),
    }
}

/// The pods that draining these Nodes would evict.
pub async fn pods(cluster: &Cluster, nodes: &[&str]) -> anyhow::Result<Result<Vec<Pod>, Unlisted>> {
    let nodes = nodes.iter().filter(|node| is_object_name(node));
    let queries = nodes.map(|node| ("", format!("spec.nodeName={node}"))).collect();
    Ok(read(cluster, Kind::Pod, queries).await?.map(evicted))
}

pub async fn budgets(
    cluster: &Cluster,
    pods: &[Pod],
) -> anyhow::Result<Result<Vec<Budget>, Unlisted>> {
    let namespaces: BTreeSet<&str> =
        pods.iter().filter_map(|p| p.metadata.namespace.as_deref()).collect();
    let queries = namespaces.into_iter().map(|namespace| (namespace, String::new())).collect();
    Ok(read(cluster, Kind::Budget, queries).await?.map(|all| judge(&all, pods)))
}
