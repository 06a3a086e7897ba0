//! Which Cluster is used, and what it tells providers.

use std::sync::Arc;

use actuator_api::Context;
use machine_api::cluster::Cluster;
use machine_plan::cluster::{self, IN_USE, Observed};
use serde_json::{Value, json};

use crate::{at, object, patched};

fn cluster(name: &str, born: i64, spec: Value) -> Arc<Cluster> {
    Arc::new(object(
        json!({"metadata": {"name": name, "creationTimestamp": at(born)}, "spec": spec}),
    ))
}

#[test]
fn the_oldest_usable_cluster_is_used_unless_there_is_an_infrastructure() {
    let clusters = [("a", 2), ("b", 1), (&*"c".repeat(64), 0)]
        .map(|(name, born)| cluster(name, born, json!({})));
    let reasons = |has_infrastructure| {
        let seen = Observed { clusters: &clusters, has_infrastructure };
        clusters.each_ref().map(|old| {
            let new: Cluster =
                patched(&**old, &cluster::report(old, seen, at(5)).expect("a status"));
            assert_eq!(cluster::report(&new, seen, at(9)), None);
            let condition = new.status.and_then(|status| status.conditions.get(IN_USE).cloned());
            condition.map(|it| format!("{} {}", it.status, it.reason)).unwrap_or_default()
        })
    };
    assert_eq!(reasons(false), ["False AnotherCluster", "True ", "False NoClusterID"]);
    assert_eq!(reasons(true), ["False InfrastructureExists"; 3]);
}

#[test]
fn providers_read_its_settings_as_they_read_the_infrastructures() {
    let spec = json!({
        "clusterID": "prod",
        "platforms": {"AWS": {"region": "eu-west-1"}},
        "apiEndpoints": [{"host": "api.example.com", "port": 443}, {"host": "fd00::1", "port": 6443}],
        "clusterNetwork": {"pods": {"cidrBlocks": ["10.128.0.0/14"]}},
    });
    let documents = cluster::documents(&cluster("main", 0, spec));
    assert_eq!(documents["cluster-network"], r#"{"pods":{"cidrBlocks":["10.128.0.0/14"]}}"#);
    let status =
        &serde_json::from_str::<Value>(&documents["infrastructure"]).expect("JSON")["status"];
    assert_eq!(
        ["infrastructureName", "apiServerURL", "apiServerInternalURI"].map(|key| &status[key]),
        ["prod", "https://api.example.com:443", "https://[fd00::1]:6443"]
    );
    let context = Context { documents, ..Context::default() };
    assert_eq!(context.platform_status::<Value>("aws"), Ok(json!({"region": "eu-west-1"})));
}
