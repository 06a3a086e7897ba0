//! Whether the pods of a cluster cost the controller anything.

use std::time::Duration;

use anyhow::Result;
use lab::Cluster;
use serde_json::json;

use crate::api::{Objects, many};
use crate::contender::Contender;
use crate::{meter, row};

const SETTLE: Duration = Duration::from_secs(5);

pub async fn measure(cluster: &Cluster, count: u32) -> Result<()> {
    let show = async |what: &str, contender: &Contender| {
        tokio::time::sleep(SETTLE).await;
        row(what, format!("{:.1} MiB", meter::usage(&contender.pids)?.mebibytes));
        anyhow::Ok(())
    };
    let contender = Contender::millwright(cluster).await?;
    show("before", &contender).await?;
    let pods = Objects::of(cluster.client(), "pods");
    many(count, async |number| {
        let containers = json!([{"name": "main", "image": "none"}]);
        let spec = json!({"nodeName": format!("node-{}", number / 100), "containers": containers});
        pods.create(&json!({"metadata": {"name": format!("pod-{number}")}, "spec": spec})).await
    })
    .await?;
    show("after", &contender).await?;

    drop(contender);
    show("restarted", &Contender::millwright(cluster).await?).await
}
