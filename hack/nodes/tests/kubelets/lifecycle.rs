//! A MachineDeployment's life: it grows, rolls out, is repaired, and goes to zero.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::objects::{self, MIN_AVAILABLE, REPLICAS, WEB, WEB_LABEL};
use crate::setbacks::LATE;
use crate::site::{Kind, Site, condition, items, name, names, text, until};
use crate::{tokens, user_data};

pub async fn a_machine_deployment_leads_to_ready_nodes(site: &Site) -> Result<()> {
    site.apply(objects::user_data("first", &user_data::multipart())).await?;
    site.apply(objects::join_config("first", json!({}))).await?;
    site.apply(objects::machine_deployment("first")).await?;
    site.apply(objects::workload()).await?;
    site.apply(objects::disruption_budget()).await?;
    settled(site, &BTreeSet::new()).await.map(drop)
}

pub async fn each_node_serves_the_log_of_its_pod(site: &Site) -> Result<()> {
    for machine in site.list(Kind::Machine, WEB_LABEL).await? {
        read_log(site, name(&machine)).await?;
    }
    Ok(())
}

/// The new JoinConfig has no Secret, so its user data is the controller's alone.
pub async fn a_rollout_moves_the_workload_within_its_budget(site: &Site) -> Result<()> {
    let old_machines = names(&site.list(Kind::Machine, WEB_LABEL).await?);
    let old_pods = names(&site.list(Kind::Pod, WEB_LABEL).await?);
    site.apply(objects::join_config("second", json!({}))).await?;
    site.apply(objects::machine_deployment("second")).await?;
    settled(site, &old_machines).await?;

    let versions = until("the end of the old pods to be recorded", async || {
        let versions = site.history(Kind::Pod).versions();
        let gone = names(versions.iter().filter(|it| it.is_last).map(|it| &it.object));
        ensure!(old_pods.is_subset(&gone), "of {old_pods:?}, only {gone:?} have gone");
        Ok(versions)
    })
    .await?;

    let mut available = BTreeMap::new();
    let mut counts = Vec::new();
    for version in &versions {
        let pod = &version.object;
        available.insert(name(pod), !version.is_last && is_available(pod));
        counts.push(available.values().filter(|it| **it).count());
        if version.is_last && old_pods.contains(name(pod)) {
            // A pod whose instance was destroyed under it would look available to the end.
            let disruption = condition(pod, "DisruptionTarget");
            ensure!(disruption["reason"] == "EvictionByEvictionAPI", "not evicted: {pod}");
            let state = &pod["status"]["containerStatuses"][0]["state"];
            ensure!(state["terminated"].is_object(), "its kubelet did not stop it: {pod}");
        }
    }
    let fewest = counts.iter().skip_while(|count| **count < REPLICAS).min();
    ensure!(fewest == Some(&MIN_AVAILABLE), "the available pods numbered {counts:?}");
    Ok(())
}

pub async fn a_health_check_repairs_a_stopped_kubelet(site: &Site) -> Result<()> {
    site.apply(objects::health_check()).await?;
    let mut healthy = names(&site.list(Kind::Machine, WEB_LABEL).await?);
    let victim = healthy.pop_first().context("there is no Machine")?;
    site.cloud.shell(&victim, "systemctl disable kubelet; systemctl stop kubelet").await?;

    let machines = settled(site, &BTreeSet::from([victim])).await?;
    ensure!(healthy.is_subset(&machines), "of {healthy:?}, some are not among {machines:?}");
    each_node_serves_the_log_of_its_pod(site).await
}

pub async fn at_zero_nothing_is_left(site: &Site) -> Result<()> {
    // With nowhere to move the pods to, their budget would hold the last drains back for good.
    site.kubectl(&format!("delete poddisruptionbudget {WEB}")).await?;
    site.kubectl(&format!("scale machinedeployment {WEB} --replicas=0")).await?;

    // This Machine's token is still live when it goes, since its instance never boots.
    site.cloud.hold()?;
    site.apply(objects::join_config("unborn", json!({}))).await?;
    site.apply(objects::machine("unborn")).await?;
    tokens::of(site, "unborn").await?;
    site.kubectl(&format!("delete machines unborn {LATE} --wait=false")).await?;

    until("everything to go", async || {
        for (kind, labels) in [(Kind::Machine, ""), (Kind::Node, ""), (Kind::Secret, tokens::LABEL)]
        {
            let left = names(&site.list(kind, labels).await?);
            ensure!(left.is_empty(), "of the kind {kind:?}, {left:?} are left");
        }
        let left = site.cloud.instances()?;
        ensure!(left.is_empty(), "the instances {left:?} are left");
        Ok(())
    })
    .await
}

/// Waits until `kubectl logs` works for the workload's pod on this Node.
pub async fn read_log(site: &Site, node: &str) -> Result<()> {
    until(&format!("the log of the pod on {node}"), async || {
        let pods = site.list(Kind::Pod, WEB_LABEL).await?;
        let pod =
            pods.iter().find(|pod| pod["spec"]["nodeName"] == node).context("it has no pod")?;
        let log = site.kubectl(&format!("logs {}", name(pod))).await?;
        ensure!(log == format!("hello from {node}\n"), "it is {log:?}");
        Ok(())
    })
    .await
}

/// Waits until the `replaced` Machines have gone with their Nodes and instances, and the others run
/// the workload. Gives their names.
async fn settled(site: &Site, replaced: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    until(&format!("{replaced:?} to go"), async || {
        let mut left = site.cloud.instances()?;
        left.extend(names(&site.list(Kind::Machine, "").await?));
        left.extend(names(&site.list(Kind::Node, "").await?));
        ensure!(left.is_disjoint(replaced), "{left:?} are left");
        Ok(())
    })
    .await?;

    let machines = site.ready_machines(WEB_LABEL, REPLICAS).await?;
    for machine in &machines {
        check_node(site, machine).await.with_context(|| format!("Node {}", name(machine)))?;
    }
    let machines = names(&machines);
    until("an available pod on each Node", async || {
        let pods = site.list(Kind::Pod, WEB_LABEL).await?;
        let nodes = pods.iter().filter(|pod| is_available(pod)).map(|pod| &pod["spec"]["nodeName"]);
        let nodes = BTreeSet::from_iter(nodes.map(|node| text(node).to_owned()));
        ensure!(nodes == machines, "they are on {nodes:?}");
        Ok(())
    })
    .await?;
    Ok(machines)
}

/// The Node has its Machine's name and provider ID, and had its taints from the first moment.
pub async fn check_node(site: &Site, machine: &Value) -> Result<()> {
    let linked = &machine["status"]["nodeRef"]["name"];
    ensure!(linked == name(machine), "the Machine is linked to {linked}");
    let provider_id = text(&machine["spec"]["providerID"]);
    ensure!(provider_id.starts_with("containers://"), "the Machine has the ID {provider_id:?}");
    until("its provider ID", async || {
        let spec = &site.get(Kind::Node, name(machine)).await?["spec"];
        ensure!(spec["providerID"] == provider_id, "it has {spec}");
        Ok(())
    })
    .await?;

    let versions = site.history(Kind::Node).objects();
    let registered = versions.iter().find(|node| name(node) == name(machine));
    let taints = items(&registered.context("it was never recorded")?["spec"]["taints"]);
    for taint in items(&objects::taints()) {
        let is_same = |it: &Value| ["key", "value", "effect"].iter().all(|at| it[at] == taint[at]);
        ensure!(taints.iter().any(is_same), "it registered with the taints {taints:?}");
    }
    Ok(())
}

fn is_available(pod: &Value) -> bool {
    condition(pod, "Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null()
}
