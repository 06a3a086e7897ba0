//! The last release's example set `workers` and deployment `web`, and what an upgrade must keep of them.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use lab::{Cluster, eventually};
use serde_json::{Value, json};

use super::history::{History, Moment, uid};
use crate::machines::{INSTANCES, set};
use crate::site::{DEADLINE, MACHINE_API, holds, items, list, patch, text};

const WEB: usize = 6;
const MAX_SURGE: usize = 3;
const OLD_CORES: u32 = 4;
const NEW_CORES: u32 = 8;
const INSTANCE: &str = "millwright.dev/kubemark-instance";
const HOLLOW: &str = "topology.kubernetes.io/region=kubemark";
const OWNER: &str = "/metadata/labels/millwright.dev~1machine-uid";

pub struct Fleet<'a> {
    cluster: &'a Cluster,
    instances: History,
    nodes: History,
}

/// The Machines and sets, and kubemark's own records of its instances.
pub struct Snapshot {
    pub machines: Vec<Value>,
    pub instances: Vec<Value>,
    sets: Vec<Value>,
}

impl Snapshot {
    pub fn has_instance(&self, machine: &Value) -> bool {
        set(&self.instances, OWNER).contains(uid(machine))
    }

    /// The Machines of `workers` or `web` for which a create may have been sent, and has had no answer.
    pub fn being_created(&self, group: &str) -> impl Iterator<Item = &Value> {
        self.machines.iter().filter(move |it| {
            let record = text(&it["metadata"]["annotations"]["millwright.dev/attempt"]);
            let record: Value = serde_json::from_str(record).unwrap_or_default();
            name(it).starts_with(group) && record["state"]["open"].is_object()
        })
    }

    pub fn being_deleted(&self) -> impl Iterator<Item = &Value> {
        self.machines.iter().filter(|it| !it["metadata"]["deletionTimestamp"].is_null())
    }

    fn running(&self) -> impl Iterator<Item = &Value> {
        self.machines.iter().filter(|it| it["status"]["phase"] == "Running")
    }

    /// Of the Machines that the rollout is to replace.
    fn outdated(&self) -> impl Iterator<Item = &Value> {
        self.machines.iter().filter(|it| {
            name(it).starts_with("web")
                && it["spec"]["providerSpec"]["value"]["numCores"] == OLD_CORES
        })
    }

    fn phases(&self) -> Vec<String> {
        let phase = |it| format!("{} {}", name(it), text(&it["status"]["phase"]));
        self.machines.iter().map(phase).collect()
    }
}

impl<'a> Fleet<'a> {
    /// Leaves 2 workers, and `web` in a rollout that lifecycle hooks hold: of its 6 old Machines, 2 have
    /// gone, 2 are being deleted and 2 still run.
    pub async fn half_rolled(cluster: &'a Cluster, release: &Path) -> Result<Self> {
        let instances = ["configmaps", "--namespace=kubemark-actuator", "--selector", INSTANCE];
        let fleet = Self {
            cluster,
            instances: History::record(cluster, &instances)?,
            nodes: History::record(cluster, &["nodes", "--selector", HOLLOW])?,
        };
        for example in ["machine-set.yaml", "machine-deployment.yaml"] {
            let file = release.join("examples/kubemark").join(example);
            cluster.kubectl(&["apply", "-f", &file.to_string_lossy()]).await?;
        }
        fleet.scale_workers(2).await?;
        let strategy = json!({"rollingUpdate": {"maxSurge": 2}});
        fleet.edit_web(json!({"replicas": WEB, "strategy": strategy})).await?;
        let whole = fleet.until("the fleet", |it| it.running().count() == 2 + WEB).await?;
        for machine in whole.outdated() {
            fleet
                .set_hooks(machine, json!({"preDrain": [{"name": "hold", "owner": "test"}]}))
                .await?;
        }

        let spec = json!({"providerSpec": {"value": {"numCores": NEW_CORES}}});
        fleet.edit_web(json!({"template": {"spec": spec}})).await?;
        let begun = fleet.until("two deletions", |it| it.being_deleted().count() == 2).await?;
        for machine in begun.being_deleted() {
            fleet.release(machine).await?;
        }
        let is_held = |it: &Snapshot| it.outdated().count() == 4 && it.being_deleted().count() == 2;
        fleet.until("two more deletions", is_held).await?;
        Ok(fleet)
    }

    pub async fn scale_workers(&self, replicas: usize) -> Result<()> {
        self.edit("machinesets", "workers", json!({"replicas": replicas})).await
    }

    /// Lets the rollout make one more Machine.
    pub async fn raise_surge(&self) -> Result<()> {
        self.edit_web(json!({"strategy": {"rollingUpdate": {"maxSurge": MAX_SURGE}}})).await
    }

    /// Lets the Machine's deletion go on.
    pub async fn release(&self, machine: &Value) -> Result<()> {
        self.set_hooks(machine, Value::Null).await
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot {
            machines: list(self.cluster, &format!("{MACHINE_API}/machines"), "").await?,
            instances: list(self.cluster, INSTANCES, INSTANCE).await?,
            sets: list(self.cluster, &format!("{MACHINE_API}/machinesets"), "").await?,
        })
    }

    pub async fn until(&self, what: &str, is_so: impl Fn(&Snapshot) -> bool) -> Result<Snapshot> {
        eventually(what, DEADLINE, async || {
            let now = self.snapshot().await?;
            ensure!(is_so(&now), "{} instances, for {:#?}", now.instances.len(), now.phases());
            Ok(now)
        })
        .await
    }

    /// Lets the rollout end. Requires that all which the last release `left` is still there, apart from
    /// the outdated Machines, and that no limit was broken on the way.
    pub async fn finish(&self, left: &Snapshot, workers: usize) -> Result<()> {
        let is_held = |it: &&Value| !items(&it["spec"]["lifecycleHooks"]["preDrain"]).is_empty();
        for machine in left.outdated().filter(is_held) {
            self.release(machine).await?;
        }
        let now = self.settled(workers).await?;

        let outdated: BTreeSet<_> = left.outdated().map(uid).collect();
        let machines = set(&now.machines, "/metadata/uid");
        for machine in left.machines.iter().filter(|it| !outdated.contains(uid(it))) {
            ensure!(machines.contains(uid(machine)), "{} was replaced", name(machine));
        }
        let sets = [&left.sets, &now.sets].map(|it| set(it, "/metadata/uid"));
        ensure!(sets[0] == sets[1], "the sets are now {:?}", set(&now.sets, "/metadata/name"));

        let (instances, nodes) = eventually("the whole history", DEADLINE, async || {
            let nodes = list(self.cluster, "/api/v1/nodes", HOLLOW).await?;
            Ok((self.instances.up_to(&now.instances)?, self.nodes.up_to(&nodes)?))
        })
        .await?;
        only_the_rollout_replaced_instances(&instances, workers)?;
        the_rollout_kept_its_limits(&instances, &nodes)
    }

    /// Waits until each Machine is Running and up to date, with one instance and one Node, and there are no others.
    async fn settled(&self, workers: usize) -> Result<Snapshot> {
        eventually("the scale-up and the rollout to end", DEADLINE, async || {
            let now = self.snapshot().await?;
            let counts = [now.machines.len(), now.running().count(), now.instances.len()];
            let is_done = counts == [workers + WEB; 3] && now.outdated().count() == 0;
            ensure!(is_done, "{} instances, for {:#?}", now.instances.len(), now.phases());
            for instance in &now.instances {
                let id = format!("kubemark://{}", name(instance));
                let is_owner = |it: &Value| {
                    it["spec"]["providerID"] == id
                        && instance.pointer(OWNER) == it.pointer("/metadata/uid")
                };
                ensure!(now.machines.iter().any(is_owner), "{id} is an orphan");
            }
            let nodes = set(&list(self.cluster, "/api/v1/nodes", HOLLOW).await?, "/metadata/name");
            ensure!(nodes == set(&now.machines, "/status/nodeRef/name"), "the Nodes are {nodes:?}");

            let web = list(self.cluster, &format!("{MACHINE_API}/machinedeployments"), "").await?;
            let status = &web[0]["status"];
            ensure!(holds(status, "Ready") && status["updatedReplicas"] == WEB, "web has {status}");
            Ok(now)
        })
        .await
    }

    async fn set_hooks(&self, machine: &Value, hooks: Value) -> Result<()> {
        self.edit("machines", name(machine), json!({"lifecycleHooks": hooks})).await
    }

    async fn edit_web(&self, spec: Value) -> Result<()> {
        self.edit("machinedeployments", "web", spec).await
    }

    async fn edit(&self, kind: &str, name: &str, spec: Value) -> Result<()> {
        patch(self.cluster, &format!("{MACHINE_API}/{kind}"), name, json!({"spec": spec})).await
    }
}

/// An instance that was doubled, or lost and made again, would be one more than these.
fn only_the_rollout_replaced_instances(history: &[Moment], workers: usize) -> Result<()> {
    let ever: Moment =
        history.iter().flatten().map(|(uid, it)| (uid.clone(), it.clone())).collect();
    for (group, cores, wanted) in
        [("workers", OLD_CORES, workers), ("web", OLD_CORES, WEB), ("web", NEW_CORES, WEB)]
    {
        let made = ever.values().map(|it| &it["data"]);
        let made = made.filter(|it| text(&it["numCores"]).parse() == Ok(cores));
        let made = made.map(|it| text(&it["machineName"])).filter(|it| it.starts_with(group));
        let made = Vec::from_iter(made);
        ensure!(made.len() == wanted, "{wanted} instances were needed, and {made:?} got one");
    }
    Ok(())
}

/// `maxUnavailable` is 0.
fn the_rollout_kept_its_limits(instances: &[Moment], nodes: &[Moment]) -> Result<()> {
    let is_of_web = |it: &&Value| text(&it["data"]["machineName"]).starts_with("web");
    let most = instances.iter().map(|moment| moment.values().filter(is_of_web).count()).max();
    ensure!(most <= Some(WEB + MAX_SURGE), "web had {most:?} instances at once");

    let serves = |it: &&Value| name(it).starts_with("web") && it["spec"]["unschedulable"] != true;
    let serving = nodes.iter().map(|moment| moment.values().filter(serves).count());
    let fewest = serving.skip_while(|count| *count < WEB).min();
    ensure!(fewest >= Some(WEB), "web was down to {fewest:?} uncordoned Nodes");
    Ok(())
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}
