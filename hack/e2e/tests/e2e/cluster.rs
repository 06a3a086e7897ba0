//! The Cluster as the source of the cluster context.

use crate::rig::*;

#[tokio::test]
async fn a_cluster_gives_the_context_and_its_deletion_takes_no_machine() -> Result<()> {
    let rig = Setup::tapped().start().await?;
    let mut unlabelled = machine("m");
    unlabelled["metadata"]["labels"].take();
    rig.create(Machines, &unlabelled).await?;
    assert_says(&rig.waiting("m", "NoClusterID").await, &["Cluster"]);

    let example = lab::repo_root().join("examples/cluster.yaml");
    rig.cluster.kubectl(&["apply", "-f", &example.to_string_lossy()]).await?;
    rig.phase("m", "Running").await;
    let context = rig.tap.calls("m").remove(0).request.scope.context;
    assert_eq!(context.cluster_id.as_str(), "prod-x7");
    assert_eq!(context.platform_status::<Value>("aws")?["region"], "eu-west-1");
    assert_says(&context.documents["infrastructure"], &["https://api.example.com:6443"]);

    let cluster = |name: &str, spec: Value| {
        let head = json!({"apiVersion": "machine.openshift.io/v1beta1", "kind": "Cluster"});
        with(head, json!({"metadata": {"name": name}, "spec": spec}))
    };
    for (spec, field) in [
        (json!({"clusterID": "a b"}), "spec.clusterID"),
        (json!({"apiEndpoints": [{"host": "a/b", "port": 1}]}), "spec.apiEndpoints[0].host"),
        (json!({"clusterNetwork": {"pods": {"cidrBlocks": ["10.0.0.0"]}}}), "pods.cidrBlocks[0]"),
    ] {
        let refusal = rig.create(Clusters, &cluster("bad", spec)).await.expect_err("a refusal");
        assert_says(&refusal.to_string(), &[field]);
    }
    rig.create(Clusters, &cluster("stray", json!({}))).await?;
    assert_says(&rig.explained(Clusters, "stray", "InUse", "AnotherCluster").await, &["main"]);

    rig.kubectl("delete clusters.machine.openshift.io stray main").await?;
    let call = rig
        .until("an Update without its settings", async || {
            let call = rig.tap.calls("m").pop().context("no call")?;
            ensure!(call.request.scope.context.documents.is_empty());
            Ok(call)
        })
        .await;
    assert_eq!((call.verb, call.request.scope.context.cluster_id.as_str()), ("Update", "prod-x7"));
    let machine = rig.phase("m", "Running").await;
    assert!(machine["metadata"]["ownerReferences"].is_null());
    rig.delete(Machines, "m").await?;
    rig.gone(Machines, "m").await;
    rig.require_nothing_left().await
}
