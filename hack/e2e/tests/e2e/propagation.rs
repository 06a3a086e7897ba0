//! Edits of a set's template that reach its Machines and their Nodes.

use crate::rig::*;

fn taint(key: &str, value: &str) -> Value {
    json!({"key": key, "value": value, "effect": "NoSchedule"})
}

fn template(labels: Value, taints: &[Value]) -> Value {
    json!({"spec": {"metadata": {"labels": labels}, "taints": taints}})
}

#[tokio::test]
async fn template_edits_reach_the_nodes_of_a_set_that_asks_and_spare_others_marks() -> Result<()> {
    let cluster = lab::Cluster::builder().audit_log();
    let mut rig = Setup { cluster, ..Setup::default() }.start().await?;
    // The kubelet, too, gives its Node the first of these.
    let labels = json!({"kubernetes.io/os": "linux", "changed": "1", "removed": "1"});
    let before = template(labels, &[taint("changed", "1"), taint("removed", "1")]);
    let asking = annotation("millwright.dev/propagate", "labels,taints");
    rig.create(Sets, &with(set_with("asks", 2, before.clone()), asking)).await?;
    rig.create(Sets, &set_with("plain", 1, before)).await?;
    let (machines, plain) = tokio::join!(rig.settled("asks", 2), rig.settled("plain", 1));
    for node in names(&machines) {
        let taints = [taint("changed", "1"), taint("removed", "1"), taint("foreign", "1")];
        rig.patch(Nodes, node, with(label("foreign", "1"), json!({"spec": {"taints": taints}})))
            .await?;
    }

    let labels = json!({"kubernetes.io/os": null, "changed": "2", "removed": null, "added": "1"});
    let after = template(labels, &[taint("changed", "2"), taint("added", "1")]);
    for set in ["plain", "asks"] {
        rig.patch(Sets, set, json!({"spec": {"template": after}})).await?;
    }
    for name in names(&machines) {
        rig.until("the edit to reach the Node", async || {
            let (machine, node) = (rig.get(Machines, name).await?, rig.get(Nodes, name).await?);
            ensure!(machine["spec"]["metadata"]["labels"] == json!({"changed": "2", "added": "1"}));
            let taints = json!([taint("changed", "2"), taint("foreign", "1"), taint("added", "1")]);
            ensure!(node["spec"]["taints"] == taints, "{}", node["spec"]);
            let keys = ["kubernetes.io/os", "changed", "removed", "added", "foreign"];
            let values = keys.map(|key| text(&node["metadata"]["labels"][key]));
            ensure!(values == ["linux", "2", "", "1", "1"], "{values:?}");
            let ledger = text(&machine["metadata"]["annotations"]["millwright.dev/propagated"]);
            holds!(!ledger.contains("leaving"))
        })
        .await;
    }

    // Neither a restart nor the set's growth is a reason to write to them.
    let since = jiff::Timestamp::now();
    rig.controller.restart()?;
    rig.scale("asks", 3).await?;
    rig.settled("asks", 3).await;
    let mut writes = rig.cluster.audit()?;
    writes.retain(|r| r.is_write() && r.user == CONTROLLER_USER && r.time > since);
    assert!(
        !writes.is_empty() && writes.iter().all(|r| !names(&machines).contains(&&*r.name)),
        "{writes:?}"
    );
    let untouched = rig.get(Nodes, name(&plain[0])).await?;
    assert_eq!(untouched["metadata"]["labels"]["changed"], "1");
    Ok(())
}
