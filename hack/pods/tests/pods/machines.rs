//! The MachineSet of `examples/kubemark`, and what it makes.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use lab::eventually;
use serde_json::{Value, json};

use crate::site::{DEADLINE, MACHINE_API, Site, text};

pub const EXAMPLE: &str = "examples/kubemark/machine-set.yaml";
pub const INSTANCES: &str = "/api/v1/namespaces/kubemark-actuator/configmaps";
const WORKLOAD: &str = "/api/v1/namespaces/default/pods";

pub async fn a_machine_set_leads_to_running_machines(site: &Site) -> Result<()> {
    site.kubectl(&["apply", "-f", EXAMPLE]).await?;
    scale(site, 2).await
}

pub async fn scaling_down_drains_and_leaves_nothing(site: &Site) -> Result<()> {
    let workload = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": "default"},
        "spec": {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": {
            "metadata": {"labels": {"app": "web"}},
            "spec": {
                "nodeSelector": {"topology.kubernetes.io/region": "kubemark"},
                "containers": [{"name": "web", "image": pods::PAUSE_IMAGE}],
            },
        }},
    });
    site.cluster().apply(&workload.to_string()).await?;
    let running = eventually("the workload", DEADLINE, async || {
        let mut pods = site.list(WORKLOAD, "").await?;
        pods.retain(|pod| pod["status"]["phase"] == "Running");
        ensure!(pods.len() == 2, "{} pods run", pods.len());
        Ok(set(&pods, "/metadata/name"))
    })
    .await?;

    scale(site, 0).await?;
    let evictions = site.cluster().audit()?.into_iter().filter(|it| it.subresource == "eviction");
    let evicted = evictions.filter(|it| it.code == 201).map(|it| it.name).collect();
    ensure!(running.is_subset(&evicted), "of {running:?}, only {evicted:?} were evicted");
    let left = set(&site.list(WORKLOAD, "").await?, "/metadata/name");
    ensure!(running.is_disjoint(&left), "of {running:?}, some are among {left:?}");
    Ok(())
}

pub async fn replicas(site: &Site) -> Result<usize> {
    let set = site.get(&format!("{MACHINE_API}/machinesets"), "workers").await?;
    Ok(set["spec"]["replicas"].as_u64().context("no replicas")?.try_into()?)
}

pub async fn instances(site: &Site) -> Result<Vec<Value>> {
    site.list(INSTANCES, "millwright.dev/kubemark-instance").await
}

pub async fn grow(site: &Site, more: usize) -> Result<()> {
    scale(site, replicas(site).await? + more).await
}

/// Waits until there are that many Machines, all Running, with one instance and one Node each.
pub async fn scale(site: &Site, replicas: usize) -> Result<()> {
    let change = json!({"spec": {"replicas": replicas}});
    site.patch(&format!("{MACHINE_API}/machinesets"), "workers", change).await?;
    eventually(&format!("{replicas} Running Machines"), DEADLINE, async || {
        let machines = site.list(&format!("{MACHINE_API}/machines"), "").await?;
        let phases: Vec<_> = machines.iter().map(|it| text(&it["status"]["phase"])).collect();
        ensure!(phases == vec!["Running"; replicas], "the phases are {phases:?}");

        let instances = instances(site).await?;
        ensure!(instances.len() == replicas, "there are {} instances", instances.len());
        let owners = set(&instances, "/metadata/labels/millwright.dev~1machine-uid");
        ensure!(owners == set(&machines, "/metadata/uid"), "the instances are those of {owners:?}");

        let nodes = site.list("/api/v1/nodes", "topology.kubernetes.io/region=kubemark").await?;
        let nodes = set(&nodes, "/metadata/name");
        ensure!(nodes == set(&machines, "/status/nodeRef/name"), "the Nodes are {nodes:?}");
        Ok(())
    })
    .await
}

/// The text at `pointer` in each object that has it.
pub fn set(objects: &[Value], pointer: &str) -> BTreeSet<String> {
    objects.iter().filter_map(|it| it.pointer(pointer)).map(|it| text(it).to_owned()).collect()
}
