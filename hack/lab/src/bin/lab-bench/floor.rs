//! The floor: the five writes that a Machine cannot do without, made blindly, with nobody watching.

use std::time::{Duration, Instant};

use anyhow::Result;
use lab::Cluster;
use serde_json::json;

use crate::api::{Objects, many};
use crate::{NAMESPACE, contender};

pub async fn measure(cluster: &Cluster, count: u32) -> Result<Duration> {
    let machines = Objects::of(cluster.client(), "machines");
    let nodes = Objects::of(cluster.client(), "nodes");
    let template = contender::example_set(cluster).await?["spec"]["template"].take();
    let began = Instant::now();
    many(count, async |number| {
        let name = format!("floor-{number}");
        let id = json!({"providerID": format!("kubemark://{name}")});
        let ip = std::net::Ipv4Addr::from(0xc612_0000 + number).to_string();
        let addresses = json!([{"type": "InternalIP", "address": ip}]);
        let mut machine = template.clone();
        machine["apiVersion"] = json!("machine.openshift.io/v1beta1");
        machine["kind"] = json!("Machine");
        machine["metadata"]["name"] = json!(name);
        machines.create(&machine).await?;

        let ready =
            json!({"conditions": [{"type": "Ready", "status": "True"}], "addresses": addresses});
        nodes.create(&json!({"metadata": {"name": name}, "spec": id, "status": ready})).await?;
        machines.patch(&name, &json!({"spec": id})).await?;
        let link = json!({"machine.openshift.io/machine": format!("{NAMESPACE}/{name}")});
        nodes.patch(&name, &json!({"metadata": {"annotations": link}})).await?;
        let to = json!({"kind": "Node", "name": name});
        let status = json!({"phase": "Running", "nodeRef": to, "addresses": addresses});
        machines.patch(&format!("{name}/status"), &json!({"status": status})).await
    })
    .await?;
    Ok(began.elapsed())
}
