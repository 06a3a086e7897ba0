//! Lets the tests that have no [`World`](super::World) run the real rounds.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use kit_plan::{Parsed, Scope};
use machine_api::{Machine, MachineSet, deployment::MachineDeployment};
use machine_plan::{
    health::{Check, External, HealthView},
    node::{self, Node},
    round::{End, Failure, Inventory, Request, Round, Stages, Step, View},
};

use super::Nodes;

/// One namespace and the Nodes, at one moment.
#[derive(Default)]
pub struct Snapshot {
    pub now: Timestamp,
    pub deployment: Option<Arc<MachineDeployment>>,
    pub sets: Vec<Arc<MachineSet>>,
    pub machines: Vec<Arc<Machine>>,
    pub nodes: Nodes,
    pub checks: Vec<Check>,
    pub unreadable: HashSet<String>,
    pub config_map: Option<Arc<BTreeMap<String, String>>>,
    pub external: Arc<External>,
}

/// Runs one round to its end, on a cache that never lags. Each request is answered as it begins.
pub fn run_round<C, S: Stages<Snapshot>>(
    round: &mut Round<S>,
    cluster: &mut C,
    look: impl Fn(&C) -> Snapshot,
    mut answer: impl FnMut(&mut C, Request) -> Result<(), Failure>,
) -> End {
    loop {
        let view = look(cluster);
        match round.next(&view, view.now) {
            Step::Start(request) => round.finished(answer(cluster, request)),
            Step::Wait => unreachable!("no request is under way"),
            Step::End(end) => return end,
        }
    }
}

impl node::Nodes for Snapshot {
    fn named(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.named(name)
    }

    fn with_provider_id(&self, provider_id: &str) -> Vec<Arc<Node>> {
        self.nodes.with_provider_id(provider_id)
    }

    fn with_internal_ip(&self, ip: &str) -> Vec<Arc<Node>> {
        self.nodes.with_internal_ip(ip)
    }

    fn control_plane(&self) -> Vec<Arc<Node>> {
        self.nodes.control_plane()
    }

    fn has_machine(&self, key: &str) -> bool {
        self.nodes.has_machine(key)
    }
}

impl Inventory for Snapshot {
    fn machines_within(&self, _: &str, scope: &Scope) -> Vec<Arc<Machine>> {
        scope.pick(&self.machines)
    }
}

impl View for Snapshot {
    fn set(&self, key: &str) -> Option<Parsed<MachineSet>> {
        let object = self.sets.iter().find(|set| kit_plan::key(&set.metadata) == key)?.clone();
        Some(Parsed { object, unreadable: None })
    }

    fn deployment(&self, key: &str) -> Option<Parsed<MachineDeployment>> {
        let object = self.deployment.clone().filter(|it| kit_plan::key(&it.metadata) == key)?;
        Some(Parsed { object, unreadable: None })
    }

    fn sets_in(&self, _: &str) -> Cow<'_, [Arc<MachineSet>]> {
        Cow::Borrowed(&self.sets)
    }
}

impl HealthView for Snapshot {
    fn checks_in(&self, _: &str) -> Vec<Check> {
        self.checks.clone()
    }

    fn unreadable_in(&self, _: &str) -> HashSet<String> {
        self.unreadable.clone()
    }

    fn every_node(&self) -> Vec<Arc<Node>> {
        self.nodes.all()
    }

    fn unhealthy_conditions(&self, _: &str) -> Option<Arc<BTreeMap<String, String>>> {
        self.config_map.clone()
    }

    fn external(&self, _: &str) -> Arc<External> {
        self.external.clone()
    }
}
