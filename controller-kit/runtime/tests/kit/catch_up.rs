//! A fresh read of a cache too large to list, while its own watch shows nothing.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kit_runtime::{Api, Need, Watch, Watches, election::Leadership};
use kube::{Client, Config, config::Kubeconfig};
use lab::{Cluster, Fault, Gateway, eventually};
use serde_json::json;

use crate::{Cache, NAMESPACE, values, write};

/// More than a page.
const COUNT: usize = 260;

async fn client_of(kubeconfig: impl AsRef<std::path::Path>) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    Ok(Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?.try_into()?)
}

async fn large_cluster() -> Result<(Cluster, Gateway)> {
    let cluster = Cluster::builder().audit_log().reusable().start().await?;
    cluster.create_namespace(NAMESPACE).await?;
    let maps = kube::Api::<ConfigMap>::namespaced(cluster.client(), NAMESPACE);
    let create = async |number| {
        let map = json!({"metadata": {"name": format!("map-{number}")}, "data": {"value": "old"}});
        anyhow::Ok(maps.create(&Default::default(), &serde_json::from_value(map)?).await?)
    };
    for first in (0..COUNT).step_by(20) {
        try_join_all((first..first + 20).map(create)).await?;
    }
    let gateway = Gateway::start(&cluster, cluster.kubeconfig()).await?;
    Ok((cluster, gateway))
}

/// Stalls a new cache's watch, changes, deletes and creates an object, and requires that `reader` finds all three.
async fn read_past_a_stall(cluster: &Cluster, gateway: &Gateway, reader: Client) -> Result<()> {
    gateway.mend();
    write(cluster, "changes", "old").await?;
    write(cluster, "goes", "gone").await?;
    cluster
        .kubectl(&["delete", "configmap", "comes", "--ignore-not-found", "-n", NAMESPACE])
        .await?;
    let cache = Cache::parsed();
    let watches = Watches::new(client_of(&gateway.kubeconfig).await?);
    watches.start(&cache, Watch::new("maps", NAMESPACE, Need::Required), |_| {});
    watches.synced().await;

    gateway.play(Fault::Lag("configmaps"));
    write(cluster, "changes", "changed").await?;
    cluster.kubectl(&["delete", "configmap", "goes", "-n", NAMESPACE]).await?;
    write(cluster, "comes", "come").await?;
    // With this, the cluster's version is beyond that of any ConfigMap, so only a bookmark can vouch for it.
    cluster.kubectl(&["create", "secret", "generic", &format!("s{}", fastrand::u32(..))]).await?;
    let news = || {
        let mut news = values(&cache);
        news.retain(|value| value != "old");
        news.sort();
        news
    };
    assert_eq!(news(), ["gone"]);

    Api::new(reader, Leadership::uncontested(), "test").relist(&cache, NAMESPACE).await?;
    assert_eq!(news(), ["changed", "come"]);
    assert_eq!(values(&cache).len(), COUNT + 2);
    Ok(())
}

#[tokio::test]
async fn a_large_cache_is_brought_up_to_date_with_one_listing_of_one_object() -> Result<()> {
    let (cluster, gateway) = large_cluster().await?;
    // A starved API server may send its bookmark too late, and the kind is then listed after all.
    eventually("a proof", Duration::from_secs(300), async || {
        let user = format!("reader-{}", fastrand::u32(..));
        let reader = client_of(cluster.kubeconfig_for(&user)?).await?;
        read_past_a_stall(&cluster, &gateway, reader).await?;
        let listings =
            cluster.audit()?.into_iter().filter(|it| it.user == user && it.verb == "list");
        let listings = listings.count();
        ensure!(listings == 1, "there were {listings} listings");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_large_cache_is_listed_if_no_watch_gets_through() -> Result<()> {
    let (cluster, gateway) = large_cluster().await?;
    read_past_a_stall(&cluster, &gateway, client_of(&gateway.kubeconfig).await?).await
}
