//! The controller's own rounds, run on objects in memory until they have nothing left to do.
//!
//! Here every new Machine's Node joins, and every deletion ends. But that happens only once the planners
//! have nothing more to write, so that a rollout goes as far as `maxSurge` and `maxUnavailable` allow.
//! Work that waits for a window goes on when that opens.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::Time};
use kit_plan::time::sooner;
use kube::core::{Selector, SelectorExt};
use machine_api::{Machine, MachineStatus, Phase, deployment::MachineDeployment};
use machine_disruption::Hold;
use machine_plan::{
    conditions::WAITING,
    deployment::{self, DeploymentRound, Progress, SETTLING},
    node::{Health, Node},
    round::{Read, Request, Round, Stages, Step, Subject, Write},
    set::{self, SetRound},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    disruption::pace,
    fleet::{Fleet, controller, name, number, put, uid},
    text::count,
};

/// A slip in `replicas` must cost bounded time and memory.
const MOST_MADE: usize = 10_000;
/// As JSON, without their providerSpecs, which they share with their sets.
const MOST_MADE_BYTES: usize = 16 << 20;
const MOST_ROUNDS: usize = 20_000;
/// The windows of two budgets may never be open together.
const MOST_WINDOWS: usize = 100;

#[derive(Default)]
pub struct Simulation {
    /// As it is at the simulated time.
    pub fleet: Fleet,
    /// In the order of their deletion.
    pub removed: Vec<Arc<Machine>>,
    /// By the name of each deployment that has Machines of more than one set at some time.
    pub rollouts: BTreeMap<String, Rollout>,
    pub obstacles: Vec<String>,
    pub notes: Vec<String>,
    /// The Nodes that planned work has chosen, and so would leave alone if a pod protected them.
    pub chosen_nodes: BTreeSet<String>,
    /// By the name of each budget that covers one of those, how fast it lets the work go.
    pub paces: BTreeMap<String, Option<String>>,
    /// The names of the deployments that have waited for a window, once for each wait.
    waits: Vec<String>,
    /// The UIDs of what the apply has reached. Other sets' unfinished work is left out.
    touched: BTreeSet<String>,
    made: usize,
    made_bytes: usize,
    now: Timestamp,
}

/// A deployment that replaces Machines.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub namespace: String,
    pub deployment: String,
    pub most_machines: usize,
    pub fewest_available: usize,
}

/// `touched` has the UIDs of the objects that were applied.
pub fn simulate(fleet: Fleet, touched: BTreeSet<String>, now: Timestamp) -> Simulation {
    let gate = fleet.gate(now);
    let mut simulation = Simulation { fleet, touched, now, ..Simulation::default() };
    for _ in 0..MOST_ROUNDS {
        simulation.extend_touched();
        let has_acted = simulation.rounds();
        if simulation.is_full() {
            break;
        }
        if !has_acted && !simulation.pass_time() && !simulation.await_window() {
            let chosen = gate.nodes().filter(|(node, _)| simulation.chosen_nodes.contains(*node));
            let tallies = chosen.flat_map(|(_, machine)| gate.tallies_of(machine));
            simulation.paces = tallies.map(|it| (it.budget.name.clone(), pace(it))).collect();
            return simulation.finish();
        }
    }
    let made = count(simulation.made, "Machine");
    simulation.obstacles.push(format!("The forecast stops short of the end, with {made} made."));
    simulation
}

fn patched<K: Serialize + DeserializeOwned>(object: &K, patch: &Value) -> Option<K> {
    let mut value = serde_json::to_value(object).ok()?;
    json_patch::merge(&mut value, patch);
    serde_json::from_value(value).ok()
}

impl Simulation {
    fn is_full(&self) -> bool {
        self.made > MOST_MADE || self.made_bytes > MOST_MADE_BYTES
    }

    fn is_active(&self, object: &impl kube::Resource) -> bool {
        self.touched.contains(uid(object)) && self.fleet.parse_error(object).is_none()
    }

    fn active<K: kube::Resource>(&self, all: &[Arc<K>]) -> Vec<Arc<K>> {
        all.iter().filter(|object| self.is_active(&***object)).cloned().collect()
    }

    /// Counts as touched whatever owns, is owned by, or might adopt what has been touched.
    fn extend_touched(&mut self) {
        let fleet = &self.fleet;
        let touched = &mut self.touched;
        let selectors = fleet.sets.iter().filter_map(|set| Some((set, set::selector(set).ok()?)));
        let selectors: Vec<_> = selectors.collect();
        for machine in &fleet.machines {
            if !touched.contains(uid(&**machine)) {
                continue;
            }
            let sets = selectors.iter().filter(|(set, s)| set::adopts(set, s, machine, fleet));
            let sets = sets.map(|(set, _)| uid(&***set));
            touched.extend(sets.chain(controller(&**machine)).map(Into::into));
        }
        for set in &fleet.sets {
            if touched.contains(uid(&**set)) {
                let adopts = |d: &&Arc<MachineDeployment>| {
                    let selector = Selector::try_from(d.spec.selector.clone());
                    controller(&**set).is_none()
                        && selector.is_ok_and(|s| s.matches(&set.spec.template.metadata.labels))
                };
                let deployments = fleet.deployments.iter().filter(adopts).map(|d| uid(&**d));
                touched.extend(deployments.chain(controller(&**set)).map(Into::into));
            }
        }
        for set in &fleet.sets {
            if controller(&**set).is_some_and(|owner| touched.contains(owner)) {
                touched.insert(uid(&**set).into());
            }
        }
    }

    /// Gives each deployment and then each set a round, and says whether any of them wrote.
    fn rounds(&mut self) -> bool {
        let mut has_written = false;
        for each in self.active(&self.fleet.deployments) {
            has_written |= self.round(DeploymentRound::new(Subject::of(&*each)));
        }
        for each in self.active(&self.fleet.sets) {
            has_written |= self.round(SetRound::new(Subject::of(&*each)));
        }
        has_written
    }

    /// The fleet is its own cache, so reads change nothing, and no request fails.
    fn round(&mut self, stages: impl Stages<Fleet>) -> bool {
        let mut round = Round::new(stages);
        let mut has_written = false;
        while !self.is_full() {
            match round.next(&self.fleet, self.now) {
                Step::Start(Request::Write(write)) => has_written |= self.write(write).is_some(),
                Step::Start(Request::Read(Read::Pods { node })) => {
                    _ = self.chosen_nodes.insert(node)
                }
                Step::Start(_) => {}
                Step::Wait => round.finished(Ok(())),
                Step::End(_) => break,
            }
        }
        has_written
    }

    fn write(&mut self, write: Write) -> Option<()> {
        let fleet = &mut self.fleet;
        match write {
            Write::CreateMachine { set, name } => {
                let mut machine = set::new_machine(&set, &name);
                self.made += 1;
                let shared = std::mem::take(&mut machine.spec.provider_spec);
                self.made_bytes += serde_json::to_vec(&machine).unwrap_or_default().len();
                machine.spec.provider_spec = shared;
                machine.metadata.uid = Some(format!("foretold/{name}"));
                // So that `maxAge` never makes it due, and the forecast ends.
                machine.metadata.creation_timestamp = Some(Time(Timestamp::MAX));
                put(&mut fleet.machines, machine);
            }
            Write::DeleteMachine(machine) | Write::DeleteUnchangedMachine(machine) => {
                self.removed.push(machine.clone());
                let mut machine = Arc::unwrap_or_clone(machine);
                machine.metadata.deletion_timestamp = Some(Time(self.now));
                put(&mut fleet.machines, machine);
            }
            Write::PatchMachine(machine, patch) => {
                self.touched.insert(uid(&*machine).into());
                put(&mut fleet.machines, patched(&*machine, &patch)?);
            }
            Write::CreateSet(set) => {
                let mut set = Arc::unwrap_or_clone(set);
                set.metadata.uid = Some(format!("foretold/set/{}", name(&set)));
                put(&mut fleet.sets, set);
            }
            Write::PatchSet(set, patch) => put(&mut fleet.sets, patched(&*set, &patch)?),
            Write::DeleteUnchangedSet(set) => {
                fleet.sets.retain(|other| name(&**other) != name(&*set))
            }
            Write::PatchDeployment(deployment, patch) => {
                put(&mut fleet.deployments, patched(&*deployment, &patch)?)
            }
            // Nothing races here, and each claim is acted on at once.
            Write::StoreClaims(_) => return None,
            Write::CreateRemediation { .. } | Write::DeleteRemediation { .. } => return None,
        }
        Some(())
    }

    /// Lets deletions end and Nodes join. False if nothing is left that time could change.
    fn pass_time(&mut self) -> bool {
        let deployments = self.active(&self.fleet.deployments);
        deployments.iter().for_each(|each| self.measure(each));
        let fleet = &mut self.fleet;
        let now = self.now;

        let before = fleet.machines.len();
        fleet.machines.retain(|machine| !machine.is_deleting());
        let mut has_moved = fleet.machines.len() < before;
        for machine in &mut fleet.machines {
            if machine.node_ref().is_some() || machine.is_in(Phase::Failed) {
                continue;
            }
            let node = format!("foretold/{}", name(&**machine));
            let machine = Arc::make_mut(machine);
            machine.spec.provider_id.get_or_insert_with(|| node.clone());
            machine.status = Some(MachineStatus {
                phase: Some(Phase::Running.as_str().into()),
                node_ref: Some(ObjectReference { name: Some(node.clone()), ..Default::default() }),
                ..MachineStatus::default()
            });
            let ready = Node {
                name: node.clone(),
                health: Health::Ready { since: now },
                ..Node::default()
            };
            fleet.nodes.insert(node, Arc::new(ready));
            has_moved = true;
        }

        let due =
            deployments.iter().filter_map(|d| deployment::changes_at(fleet.observed(d), now)).min();
        let least = now.checked_add(SETTLING + Duration::from_secs(1)).unwrap_or(now);
        self.now = due.map_or(least, |due| due.max(least));
        has_moved || due.is_some()
    }

    /// Moves on to the next window that a deployment waits for. False if none does.
    fn await_window(&mut self) -> bool {
        let mut opens_at = None;
        for each in self.active(&self.fleet.deployments) {
            let hold = deployment::hold(self.fleet.observed(&each), self.now);
            let Some(hold @ Hold::Closed { next, .. }) = hold else { continue };
            if !self.waits.contains(&name(&*each).to_owned()) {
                self.obstacles
                    .push(format!("MachineDeployment {} would wait: {hold}", name(&*each)));
            }
            self.waits.push(name(&*each).into());
            opens_at = sooner(opens_at, Some(next));
        }
        let opens_at = opens_at.filter(|_| self.waits.len() <= MOST_WINDOWS);
        self.now = opens_at.unwrap_or(self.now);
        opens_at.is_some()
    }

    fn measure(&mut self, each: &MachineDeployment) {
        let fleet = &self.fleet;
        let sizes: Vec<usize> =
            fleet.sets_of(each).iter().map(|set| fleet.machines_of(set).len()).collect();
        let is_rolling = sizes.iter().filter(|size| **size > 0).count() > 1;
        if !is_rolling && !self.rollouts.contains_key(name(each)) {
            return;
        }
        let status = deployment::report(fleet.observed(each), None, self.now).status;
        let machines = sizes.iter().sum();
        let available = number(status.available_replicas);
        let rollout = self.rollouts.entry(name(each).into()).or_insert_with(|| Rollout {
            namespace: fleet.namespace.clone(),
            deployment: name(each).into(),
            most_machines: machines,
            fewest_available: available,
        });
        rollout.most_machines = rollout.most_machines.max(machines);
        rollout.fewest_available = rollout.fewest_available.min(available);
    }

    /// Says why each set and deployment that has not got what it asks for has stopped.
    fn finish(mut self) -> Self {
        let fleet = &self.fleet;
        for (_, why) in fleet.unreadable.iter().filter(|(uid, _)| self.touched.contains(*uid)) {
            self.obstacles.push(format!("The controller cannot read {why}"));
        }
        for set in self.active(&fleet.sets) {
            let subject = format!("MachineSet {}", name(&*set));
            let authority = set.other_authority().map(|api| format!("{api} manages it"));
            let why = authority.or(set::selector(&set).err());
            self.obstacles.extend(why.map(|why| format!("{subject} would do nothing: {why}")));
            let seen = set::Observed { set: &set, machines: &fleet.machines, nodes: fleet };
            let wait =
                set::waiting(seen, self.now).filter(|wait| wait.reason != set::BackOff::REASON);
            self.obstacles.extend(wait.map(|why| format!("{subject} would wait: {}", why.message)));
        }
        for each in self.active(&fleet.deployments) {
            let report = deployment::report(fleet.observed(&each), None, self.now);
            let renewal = deployment::next_renewal(fleet.observed(&each), self.now);
            self.notes.extend(renewal.filter(|at| *at < Timestamp::MAX).map(|at| {
                format!(
                    "Under its maxAge, MachineDeployment {} would next renew a Machine at {at:.0}.",
                    name(&*each)
                )
            }));
            let is_held = deployment::hold(fleet.observed(&each), self.now).is_some();
            let waiting = report.status.conditions.get(WAITING);
            let Some(waiting) =
                waiting.filter(|_| report.progress != Progress::Complete || is_held)
            else {
                continue;
            };
            let is_meant =
                report.progress == Progress::Paused || waiting.reason == "WaitingForDeletion";
            let text =
                format!("MachineDeployment {} would stop: {}", name(&*each), waiting.message);
            if is_meant { self.notes.push(text) } else { self.obstacles.push(text) }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn apply(mut fleet: Fleet, replicas: usize, cores: u32, strategy: &Value) -> Simulation {
        let labels = json!({"pool": "a"});
        let spec = json!({
            "replicas": replicas,
            "minReadySeconds": 600,
            "strategy": strategy,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"providerSpec": {"value": {"cores": cores}}}},
        });
        let mut deployment = MachineDeployment::new("a", serde_json::from_value(spec).unwrap());
        deployment.metadata.uid = Some("1".into());
        put(&mut fleet.deployments, deployment);
        // Each apply comes long after the one before.
        simulate(
            fleet,
            ["1".into()].into(),
            Timestamp::from_second(i64::from(cores) * 10_000_000).unwrap(),
        )
    }

    #[test]
    fn a_rollout_replaces_every_machine_and_goes_to_its_limits() {
        for (replicas, surge, unavailable) in [(1, 1, 0), (7, 0, 1), (7, 2, 3), (12, 1, 0)] {
            let limits =
                json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
            let before = apply(Fleet::new("ns"), replicas, 1, &limits).fleet;
            let Simulation { fleet, removed, rollouts, obstacles, .. } =
                apply(before, replicas, 2, &limits);
            assert_eq!(
                (fleet.machines.len(), removed.len(), obstacles),
                (replicas, replicas, vec![])
            );
            let Rollout { most_machines, fewest_available, .. } = rollouts["a"];
            assert_eq!(
                (most_machines, fewest_available),
                (replicas + surge, replicas - unavailable)
            );
        }
    }

    #[test]
    fn a_worker_set_of_no_replicas_removes_a_worker_and_no_control_plane_machine() {
        let mut fleet = Fleet::new("ns");
        let labels = json!({"cluster": "a"});
        for role in ["master", "worker"] {
            let labels =
                json!({"cluster": "a", "machine.openshift.io/cluster-api-machine-role": role});
            let machine =
                json!({"metadata": {"name": role, "uid": role, "labels": labels}, "spec": {}});
            put(&mut fleet.machines, serde_json::from_value(machine).unwrap());
        }
        let spec = json!({
            "replicas": 0, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}},
        });
        let set = json!({"metadata": {"name": "s", "uid": "s"}, "spec": spec});
        put(&mut fleet.sets, serde_json::from_value(set).unwrap());
        let removed = simulate(fleet, ["s".into()].into(), Timestamp::UNIX_EPOCH).removed;
        assert_eq!(Vec::from_iter(removed.iter().map(|machine| name(&**machine))), ["worker"]);
    }

    #[test]
    fn many_huge_sets_stop_the_forecast_at_one_limit_for_all() {
        let mut fleet = Fleet::new("ns");
        for name in ["a", "b", "c"] {
            let labels = json!({"pool": name});
            let metadata = json!({"labels": labels, "annotations": {"a": "x".repeat(1 << 20)}});
            let spec = json!({
                "replicas": 100, "selector": {"matchLabels": labels}, "template": {"metadata": metadata},
            });
            let set = json!({"metadata": {"name": name, "uid": name}, "spec": spec});
            put(&mut fleet.sets, serde_json::from_value(set).unwrap());
        }
        let touched = ["a", "b", "c"].map(String::from).into();
        let obstacles = simulate(fleet, touched, Timestamp::UNIX_EPOCH).obstacles;
        assert_eq!(obstacles, ["The forecast stops short of the end, with 16 Machines made."]);
    }

    #[test]
    fn on_delete_replaces_nothing_and_says_so() {
        let strategy = json!({"type": "OnDelete"});
        let simulated = apply(apply(Fleet::new("ns"), 3, 1, &strategy).fleet, 3, 2, &strategy);
        assert!(simulated.removed.is_empty() && simulated.obstacles.is_empty());
        assert!(simulated.notes[0].contains("OnDelete"), "{:?}", simulated.notes);
    }
}
