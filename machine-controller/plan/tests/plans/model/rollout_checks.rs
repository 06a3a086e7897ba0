//! A rolling update keeps to `maxSurge` and `maxUnavailable`, as `docs/deployments.md` states them.
//!
//! The limits bind the rollout and nothing else. So whatever else costs a Machine widens them by just
//! that much: a scaling, a Node that fails, someone's deletion, a write that crosses the next round. They
//! narrow again, as far as the cluster has recovered, whenever no round and no write is under way.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use machine_api::{
    Machine, MachineSet, Phase,
    deployment::{MachineDeployment, StrategyType},
};
use machine_plan::{conditions::WAITING, deployment::PROGRESSING, node::Health};

use super::{Promise, World, secs, set_checks::Ticket, table::Object};

/// The most by which a controller's clock is ahead, in seconds.
const SKEW: u64 = 5;

/// The limits that are in force.
#[derive(Default)]
pub(super) struct Limits {
    most: i32,
    least_available: i32,
    /// The UIDs of the Machines that were Ready after the last step.
    ready: BTreeSet<String>,
}

/// The most Machines that there may be and the fewest available, worked out apart from the planner.
pub fn bounds(deployment: &MachineDeployment) -> Option<(usize, usize)> {
    let replicas = f64::from(deployment.spec.replicas);
    let strategy = &deployment.spec.strategy;
    let limits = strategy.rolling_update.clone().unwrap_or_default();
    let number = |limit, default| match limit {
        Some(IntOrString::Int(number)) => f64::from(number),
        Some(IntOrString::String(text)) => {
            replicas * text.trim_end_matches('%').parse::<f64>().expect("a percentage") / 100.0
        }
        None => default,
    };
    let surge = number(limits.max_surge, 1.0).ceil();
    let unavailable = number(limits.max_unavailable, 0.0).floor();
    let unavailable = if surge + unavailable == 0.0 { 1.0 } else { unavailable };
    (strategy.type_ != Some(StrategyType::OnDelete))
        .then_some(((replicas + surge) as usize, (replicas - unavailable) as usize))
}

impl Limits {
    /// A set has deleted the Machine, so its loss is no excuse.
    pub fn blame_rollout_for(&mut self, machine: &Machine) {
        self.ready.remove(machine.uid());
    }

    /// Someone else has deleted a Machine, and its set replaces it at once.
    pub fn excuse_replacement(&mut self) {
        self.most += 1;
    }

    /// With no rollout under way, a set follows `replicas` whatever is unavailable or being deleted.
    pub fn excuse_scaling(&mut self, by: i32) {
        self.most += by.max(0);
        self.least_available += by.min(0);
    }
}

impl World {
    /// The limits assume that a write lands before its object's next round, or never.
    pub(super) fn excuse_crossing(&mut self, ticket: &Ticket, machines: i32) {
        if self.is_overtaken(ticket) {
            self.limits.most += machines;
            self.limits.least_available -= machines;
        }
    }

    fn ready_since(&self, machine: &Machine) -> Option<Timestamp> {
        let to = machine.node_ref()?;
        let node = self.api.nodes.all().find(|node| to.uid.as_ref() == Some(&node.uid))?;
        let Health::Ready { since } = node.health else { return None };
        (!machine.is_deleting() && !machine.is_in(Phase::Failed)).then_some(since)
    }

    fn count_ready_for(&self, seconds: u64) -> i32 {
        let times = self.machines().filter_map(|machine| self.ready_since(machine));
        times.filter(|since| *since + secs(seconds) <= self.now).count() as i32
    }

    /// After each step, and each move of the clock.
    pub(super) fn check_rollout(&mut self) {
        let Some(deployment) = self.api.deployment().cloned() else { return };
        let (ceiling, floor) = bounds(&deployment).expect("a rolling update");
        let ready = self.machines().filter(|machine| self.ready_since(machine).is_some());
        let ready: BTreeSet<String> = ready.map(|machine| machine.uid().into()).collect();
        let lost = self.limits.ready.difference(&ready).count() as i32;
        let mut most = self.limits.most.max(ceiling as i32);
        let mut least = (self.limits.least_available - lost).min(floor as i32);

        let wait = deployment.spec.min_ready_seconds as u64;
        let count = self.machines().count() as i32;
        self.require(
            Promise::Rollout,
            count <= most,
            "there are more Machines than maxSurge allows",
        );
        let is_enough = self.count_ready_for(wait.saturating_sub(SKEW)) >= least;
        self.require(Promise::Rollout, is_enough, "fewer are available than maxUnavailable allows");

        let mut workers = self.controllers.iter().flat_map(|it| &it.round_workers);
        if !self.late_writes.iter().any(|(_, write)| write.resizes())
            && !workers.any(|worker| worker.is_in_a_round())
        {
            let replicas = deployment.spec.replicas;
            let owned = |set: &MachineSet| {
                let owners = self.members().filter_map(|machine| machine.controller());
                owners.filter(|owner| owner.uid == set.id()).count() as i32
            };
            let sum = |of: &dyn Fn(&MachineSet) -> i32| -> i32 {
                self.api.sets.all().map(|set| of(set).max(0)).sum()
            };
            let unmade = sum(&|set| set.spec.replicas - owned(set));
            let surplus = sum(&|set| owned(set) - set.spec.replicas);
            let oversize = sum(&|set| set.spec.replicas - replicas);
            let leaving = count - sum(&owned) + surplus;
            most = most.min((count + unmade).max(replicas + leaving + oversize));
            least = least.max(self.count_ready_for(wait) - surplus - oversize);
        }
        self.limits = Limits { most, least_available: least, ready };
    }

    /// Every Machine is of the present template and available, and the status says so.
    pub(super) fn check_rolled_out(&self) {
        let Some(deployment) = self.api.deployment() else { return };
        let require = |holds, otherwise| self.require(Promise::Settles, holds, otherwise);
        let replicas = deployment.spec.replicas;
        let counts = [self.machines().count() as i32, self.count_ready_for(0)];
        require(counts == [replicas; 2], "the deployment has not reached its size");
        let wanted = &deployment.spec.template.spec.provider_spec;
        let is_current = |machine: &Machine| {
            let set = machine.controller().and_then(|owner| self.api.sets.rows.get(&owner.name));
            set.is_some_and(|set| set.spec.template.spec.provider_spec == *wanted)
        };
        require(self.machines().all(|machine| is_current(machine)), "an old Machine is left");
        let history = deployment.spec.revision_history_limit.expect("a limit") as usize;
        require(self.api.sets.rows.len() <= history + 1, "too many old sets are kept");
        let status = deployment.status.clone().unwrap_or_default();
        let progress = status.conditions.get(PROGRESSING).map(|it| it.reason.as_str());
        // A Machine that was edited to another cloud before its create keeps that spec.
        let alike = self.machines().filter(|it| it.spec.provider_spec == *wanted).count() as i32;
        require(
            progress == Some("NewMachineSetAvailable")
                && status.conditions.get(WAITING).is_none()
                && [status.updated_replicas, status.available_replicas]
                    == [alike, replicas].map(Some),
            "the deployment's status is wrong",
        );
    }
}
