//! The fleet that the scenarios of change share: ten measured Machines, beside ever more neighbours.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use kube::api::GroupVersionKind;
use serde_json::{Value, json};

use crate::api::{many, name};
use crate::manifests::{self, GROUP, in_group};
use crate::mirror::Mirror;
use crate::rig::{self, Cost, Rig};
use crate::{Options, Scenario, config, daemon, idle, repair, rollout, row};

/// The measured Machines' deployment, budget, health check and pool. A pool updates its Nodes in the
/// order of their names, so this must sort before `NEIGHBOURS`.
pub const MEASURED: &str = "measured";
const NEIGHBOURS: &str = "neighbours";
pub const REPLICAS: u32 = 10;
const NEIGHBOURS_A_DEPLOYMENT: u32 = 100;

pub struct Fleet {
    /// The measured ones, as are `nodes`.
    pub machines: Mirror,
    pub nodes: Mirror,
    /// Whether the measured Machines' budget, health check and pool cover the neighbours too.
    pub is_shared: bool,
    pub neighbours: u32,
    /// The rendered config of the measured Nodes' pool.
    pub config: String,
    pub rig: Rig,
}

pub async fn measure(options: &Options) -> Result<()> {
    let cluster = options.cluster(options.runs(Scenario::Idle)).await?;
    let mut fleet = Fleet::start(Rig::start(cluster).await?, options.shared).await?;
    let mut baselines = HashMap::<Scenario, Vec<Cost>>::new();
    for &neighbours in &options.neighbours {
        let shared = if options.shared { ", under one budget, health check and pool" } else { "" };
        println!("\nEach change, beside {neighbours} other Machines{shared}");
        let began = Instant::now();
        fleet.grow(neighbours).await?;
        row("set-up", format!("{:.0} s", began.elapsed().as_secs_f64()));
        for scenario in Scenario::OF_CHANGE.into_iter().filter(|it| options.runs(*it)) {
            let (what, costs) = match scenario {
                Scenario::Rollout => ("rollout", rollout::measure(&mut fleet).await?),
                Scenario::Repair => ("repair", repair::measure(&mut fleet).await?),
                _ => ("config", config::measure(&mut fleet).await?),
            };
            rig::show(what, &costs, baselines.get(&scenario).map(Vec::as_slice));
            baselines.entry(scenario).or_insert(costs);
        }
    }
    if options.runs(Scenario::Idle) {
        idle::measure(&mut fleet.rig).await?;
    }
    Ok(())
}

impl Fleet {
    async fn start(mut rig: Rig, is_shared: bool) -> Result<Self> {
        rig.start_config_controller()?;
        let mirror = |group, version, kind| {
            let kind = GroupVersionKind::gvk(group, version, kind);
            Mirror::start(rig.cluster.client(), &kind, &format!("{GROUP}={MEASURED}"))
        };
        let machines = mirror("machine.openshift.io", "v1beta1", "Machine");
        let nodes = mirror("", "v1", "Node");
        let mut fleet =
            Self { machines, nodes, is_shared, neighbours: 0, config: String::new(), rig };

        let grouped = json!({"matchExpressions": [{"key": GROUP, "operator": "Exists"}]});
        let selector = if is_shared { grouped } else { in_group(MEASURED) };
        fleet.add_pool(MEASURED, &selector).await?;
        if !is_shared {
            let others = json!([
                {"key": GROUP, "operator": "Exists"},
                {"key": GROUP, "operator": "NotIn", "values": [MEASURED]},
            ]);
            fleet.add_pool(NEIGHBOURS, &json!({"matchExpressions": others})).await?;
            fleet.rendered(NEIGHBOURS, "").await?;
        }
        fleet.config = fleet.rendered(MEASURED, "").await?;
        let deployment = manifests::deployment(MEASURED, REPLICAS);
        fleet.rig.objects("machinedeployments").create(&deployment).await?;
        fleet.add_check_and_budget(MEASURED, &selector).await?;
        fleet.until_in_service("the measured Machines", |_| true).await?;
        Ok(fleet)
    }

    async fn add_pool(&self, pool: &str, nodes: &Value) -> Result<()> {
        let config = manifests::machine_config(pool, "data:,first");
        self.rig.objects("machineconfigs").create(&config).await?;
        self.rig.objects("machineconfigpools").create(&manifests::pool(pool, nodes)).await
    }

    async fn add_check_and_budget(&self, name: &str, selector: &Value) -> Result<()> {
        let check = manifests::health_check(name, selector);
        self.rig.objects("machinehealthchecks").create(&check).await?;
        self.rig
            .objects("machinedisruptionbudgets")
            .create(&manifests::budget(name, selector))
            .await
    }

    /// Waits for the pool to have a rendered config other than `old`, and gives its name.
    pub async fn rendered(&mut self, pool: &str, old: &str) -> Result<String> {
        let began = Instant::now();
        loop {
            let object = self.rig.objects("machineconfigpools").get(pool).await?;
            let config = object["spec"]["configuration"]["name"].as_str().unwrap_or_default();
            if !config.is_empty() && config != old {
                return Ok(config.into());
            }
            self.rig.pause("a rendered config", began).await?;
        }
    }

    async fn grow(&mut self, neighbours: u32) -> Result<()> {
        let config = match self.is_shared {
            true => self.config.clone(),
            false => self.rendered(NEIGHBOURS, "").await?,
        };
        // It would only slow the scale-up down.
        self.rig.config_controller.stop();
        let mut groups = Vec::new();
        while self.neighbours < neighbours {
            let group = format!("{NEIGHBOURS}-{}", self.neighbours);
            let replicas = NEIGHBOURS_A_DEPLOYMENT.min(neighbours - self.neighbours);
            let deployment = manifests::deployment(&group, replicas);
            self.rig.objects("machinedeployments").create(&deployment).await?;
            self.neighbours += replicas;
            groups.push(group);
        }
        self.rig.until_ready("machinedeployments", neighbours + REPLICAS).await?;
        for group in groups.iter().filter(|_| !self.is_shared) {
            self.add_check_and_budget(group, &in_group(group)).await?;
        }
        self.give_neighbours(&config).await
    }

    /// Has every neighbour's Node report `config` as done, with the config controller stopped meanwhile.
    pub async fn give_neighbours(&mut self, config: &str) -> Result<()> {
        self.rig.config_controller.stop();
        let nodes = self.rig.objects("nodes");
        let mut all = nodes.list(0).await?;
        all.retain(|node| name(node).starts_with(NEIGHBOURS));
        let count = all.len();
        ensure!(count == self.neighbours as usize, "{count} of the neighbours have a Node");
        all.retain(|node| !daemon::is_done(node, config));
        let patch = json!({"metadata": {"annotations": daemon::born_with(config)}});
        many(all.len().try_into()?, async |n| nodes.patch(name(&all[n as usize]), &patch).await)
            .await?;

        self.rig.start_config_controller()?;
        let began = Instant::now();
        loop {
            let pools = self.rig.objects("machineconfigpools").list(0).await?;
            let ready = pools.iter().filter_map(|it| it["status"]["readyMachineCount"].as_u64());
            if ready.sum::<u64>() == u64::from(self.neighbours + REPLICAS) {
                return Ok(());
            }
            self.rig.pause("the pools to be updated", began).await?;
        }
    }

    /// Plays the measured Nodes' daemons until all ten Machines pass `is_wanted`, and are in service
    /// with their pool's config.
    pub async fn until_in_service(
        &mut self,
        what: &str,
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Result<()> {
        let began = Instant::now();
        loop {
            let (machines, nodes) = (self.machines.all(), self.nodes.all());
            for node in &nodes {
                if let Some(report) = daemon::next_report(node, &self.config) {
                    self.rig.objects("nodes").annotate_if_unchanged(node, &report).await?;
                }
            }
            let serves = |machine: &Value| {
                let own = |node: &&Value| machine["status"]["nodeRef"]["name"] == name(node);
                machine["status"]["phase"] == "Running"
                    && nodes.iter().find(own).is_some_and(|it| daemon::is_done(it, &self.config))
            };
            let is_whole = [machines.len(), nodes.len()] == [REPLICAS as usize; 2];
            if is_whole && machines.iter().all(|it| serves(it) && is_wanted(it)) {
                return Ok(());
            }
            self.rig.pause(what, began).await?;
        }
    }

    /// Runs `change` from rest to rest, and gives its cost for each of `nodes`. Each of those has a
    /// pod beforehand, which the change must evict.
    pub async fn cost_for_each(
        &mut self,
        nodes: &[Value],
        change: impl AsyncFnOnce(&mut Self) -> Result<()>,
    ) -> Result<Vec<Cost>> {
        let pods = self.rig.objects("pods");
        for node in nodes {
            pods.create(&manifests::pod(name(node))).await?;
        }
        let before = self.rig.at_rest().await?;
        change(self).await?;
        self.rig.at_rest().await?;
        let costs = self.rig.cost_since(&before, nodes.len().try_into()?)?;
        ensure!(pods.list(0).await?.is_empty(), "a Node was not drained");
        Ok(costs)
    }
}
