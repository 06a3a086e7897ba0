//! What a Cluster tells providers, and which Cluster does.

use std::{collections::BTreeMap, sync::Arc};

use actuator_api::documents;
use jiff::Timestamp;
use kit_plan::{Raw, meta, names::is_label_value, patch};
use kube::ResourceExt;
use machine_api::{
    Condition,
    cluster::{ApiEndpoint, Cluster, ClusterStatus},
};
use serde_json::{Map, Value, json};

use crate::routing;

/// The condition that says whether providers are told of a Cluster.
pub const IN_USE: &str = "InUse";
/// The context document that holds `spec.clusterNetwork`.
const NETWORK: &str = "cluster-network";

/// The Clusters of the controller's namespace.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub clusters: &'a [Arc<Cluster>],
    /// OpenShift's Infrastructure overrules them all.
    pub has_infrastructure: bool,
}

/// The cluster ID. `None` if the spec gives none, and the Cluster's name is too long for a label.
pub fn id(cluster: &Cluster) -> Option<&str> {
    Some(cluster.spec.cluster_id.as_deref().unwrap_or(meta::name(&cluster.metadata)))
        .filter(|id| is_label_value(id))
}

/// The oldest Cluster is used, so that a Cluster applied by mistake changes nothing.
pub fn in_use(seen: Observed<'_>) -> Option<&Cluster> {
    let usable = seen.clusters.iter().filter(|c| !seen.has_infrastructure && id(c).is_some());
    // Creation times are whole seconds. In a tie, the Cluster that is already in use stays so.
    let is_idle = |cluster: &Cluster| {
        let condition = cluster.status.as_ref().and_then(|status| status.conditions.get(IN_USE));
        !condition.is_some_and(Condition::is_true)
    };

    usable
        .map(AsRef::as_ref)
        .min_by_key(|&c| (meta::created(&c.metadata), is_idle(c), &c.metadata.name))
}

/// The context documents. One has the Infrastructure's shape, so that providers need know only that.
pub fn documents(cluster: &Cluster) -> BTreeMap<String, String> {
    let spec = &cluster.spec;
    let mut platforms = Map::new();
    for (platform, settings) in &spec.platforms {
        // OpenShift's word for the platform is AWS, and its key is aws.
        platforms.entry(platform.to_lowercase()).or_insert_with(|| json!(settings));
        platforms.insert(platform.clone(), json!(settings));
    }
    let url = |ApiEndpoint { host, port }: &ApiEndpoint| match host.contains(':') {
        true => format!("https://[{host}]:{port}"),
        false => format!("https://{host}:{port}"),
    };
    let status = json!({
        "infrastructureName": id(cluster),
        "apiServerURL": spec.api_endpoints.first().map(url),
        "apiServerInternalURI": spec.api_endpoints.last().map(url),
        "platformStatus": platforms,
    });
    BTreeMap::from([
        (documents::INFRASTRUCTURE.into(), json!({"spec": {}, "status": status}).to_string()),
        (NETWORK.into(), json!(spec.cluster_network).to_string()),
    ])
}

/// A merge patch for the status subresource, if anything has changed.
pub fn report(cluster: &Cluster, seen: Observed<'_>, now: Timestamp) -> Option<Value> {
    let idle = |reason, why: &str| Condition::new(IN_USE, Some(false), now).because(reason, why);
    let condition = match in_use(seen) {
        Some(chosen) if chosen.metadata.name == cluster.metadata.name => {
            Condition::new(IN_USE, Some(true), now)
        }
        _ if seen.has_infrastructure => {
            idle("InfrastructureExists", "OpenShift's Infrastructure is used instead")
        }
        Some(other) if id(cluster).is_some() => idle(
            "AnotherCluster",
            &format!("The older Cluster {} is used instead; delete one of them", other.name_any()),
        ),
        _ => idle("NoClusterID", "spec.clusterID: is required, as the name is over 63 characters"),
    };
    let old = cluster.status.clone().unwrap_or_default();
    let mut new = ClusterStatus { cluster_id: id(cluster).map(Into::into), ..old.clone() };
    new.conditions.set(condition);
    patch::status(&old, &new, &cluster.metadata)
}

/// The objects that the context is made from, besides a Cluster. Each overrules those before it.
pub struct Sources {
    pub infrastructure: Option<Raw>,
    /// OpenShift's ConfigMap `kube-cloud-config`.
    pub cloud_config: Option<Raw>,
    /// The ConfigMap `millwright-cluster-context`. Each key is a document.
    pub overrides: Option<Raw>,
}

/// What providers are told of the cluster.
pub fn context(seen: Observed<'_>, sources: Sources) -> routing::Cluster {
    let declared = in_use(seen);
    let mut cluster_id = declared.and_then(id).map(String::from);
    let mut all = declared.map(documents).unwrap_or_default();
    if let Some(infrastructure) = sources.infrastructure {
        let [spec, status] =
            ["spec", "status"].map(|it| infrastructure.part::<Value>(it).unwrap_or_default());
        let name = status["infrastructureName"].as_str().filter(|name| !name.is_empty());
        cluster_id = name.map(Into::into).or(cluster_id);
        all.insert(
            documents::INFRASTRUCTURE.into(),
            json!({"spec": spec, "status": status}).to_string(),
        );
    }
    let data = |map: Option<Raw>| map.unwrap_or_default().data();
    let mut cloud_config = data(sources.cloud_config);
    for (name, key) in
        [(documents::CLOUD_CONFIG, "cloud.conf"), (documents::CA_BUNDLE, "ca-bundle.pem")]
    {
        all.extend(cloud_config.remove(key).map(|text| (name.into(), text)));
    }
    all.extend(data(sources.overrides));
    routing::Cluster::new(cluster_id, all)
}
