//! Reads that refresh a cache, against real API servers. No watch runs, so the reads alone must be right.

mod catch_up;
mod tally;

use anyhow::Result;
use futures::future::join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kit_plan::Parsed;
use kit_runtime::{Api, Failure, Informer, election::Leadership};
use lab::Cluster;
use serde_json::json;
use tokio::sync::watch;

const NAMESPACE: &str = "test";

type Cache = Informer<Parsed<ConfigMap>>;

async fn start() -> Result<(Cluster, Api)> {
    let cluster = Cluster::builder().start().await?;
    cluster.create_namespace(NAMESPACE).await?;
    let api = api_of(&cluster);
    Ok((cluster, api))
}

fn api_of(cluster: &Cluster) -> Api {
    Api::new(cluster.client(), Leadership::uncontested(), "test")
}

async fn write(cluster: &Cluster, name: &str, value: &str) -> Result<()> {
    let metadata = json!({"namespace": NAMESPACE, "name": name});
    let object = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": value},
    });
    cluster.apply(&object.to_string()).await
}

fn values(cache: &Cache) -> Vec<String> {
    let objects = cache.objects_in(NAMESPACE);
    objects.iter().flat_map(|it| it.data.clone()).map(|data| data["value"].clone()).collect()
}

#[tokio::test]
async fn a_listing_removes_a_deleted_object_that_was_heard_of_while_it_waited() -> Result<()> {
    let (cluster, api) = start().await?;
    let cache = Cache::parsed();
    write(&cluster, "stays", "stays").await?;
    write(&cluster, "goes", "goes").await?;

    // Other requests take every slot, so the listing has begun but is not sent.
    let (release, released) = watch::channel(false);
    let others = join_all((0..1000).map(|_| {
        let mut released = released.clone();
        api.send(async move { Ok(released.wait_for(|it| *it).await.is_ok()) })
    }));
    let listing = api.relist(&cache, NAMESPACE);
    let meanwhile = async {
        api_of(&cluster).relist(&cache, NAMESPACE).await?;
        assert_eq!(values(&cache).len(), 2);
        cluster.kubectl(&["delete", "configmap", "goes", "--namespace", NAMESPACE]).await?;
        anyhow::Ok(release.send(true)?)
    };
    let (_, listed, meanwhile) = tokio::join!(others, listing, meanwhile);
    meanwhile?;
    listed?;
    assert_eq!(values(&cache), ["stays"]);
    Ok(())
}

/// A second cluster with lower resourceVersions stands for the first after a restore of etcd.
#[tokio::test]
async fn every_kind_of_read_overrules_a_higher_version_from_before_a_restore() -> Result<()> {
    let ((restored, after), (original, before)) = tokio::try_join!(start(), start())?;
    write(&restored, "map", "restored").await?;
    let [listed, refreshed, conflicted] = [(); 3].map(|()| Cache::parsed());
    let version = |cache: &Cache| -> Option<u64> {
        cache.only()?.object.metadata.resource_version.as_ref()?.parse().ok()
    };
    let probe = Cache::parsed();
    after.relist(&probe, NAMESPACE).await?;
    write(&original, "map", "original").await?;
    for count in 0.. {
        before.relist(&listed, NAMESPACE).await?;
        if version(&listed) > version(&probe) {
            break;
        }
        let of = listed.only().expect("just listed").object.metadata.clone();
        before.patch(&listed, &of, &json!({"data": {"count": count.to_string()}})).await?;
    }
    before.relist(&refreshed, NAMESPACE).await?;
    before.relist(&conflicted, NAMESPACE).await?;
    let of = listed.only().expect("just listed").object.metadata.clone();

    after.relist(&listed, NAMESPACE).await?;
    after.refresh(&refreshed, &of).await?;
    let patch = json!({"metadata": {"resourceVersion": of.resource_version}, "data": {"a": "b"}});
    assert!(matches!(after.patch(&conflicted, &of, &patch).await, Err(Failure::Stale)));
    for cache in [listed, refreshed, conflicted] {
        assert_eq!(values(&cache), ["restored"]);
    }
    Ok(())
}
