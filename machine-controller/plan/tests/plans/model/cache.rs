//! A controller's cache: what its watches and reads put in, and how the planners see it.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use kit_plan::{Parsed, Scope};
use machine_api::{
    Machine, MachineSet, deployment::MachineDeployment, health_check::MachineHealthCheck,
    ipam::Claim,
};
use machine_plan::{
    health::{Check, External, Form, HealthView},
    node::{self, Node},
    round::{self, Inventory, Read},
    set,
};

use super::{
    Watch,
    api::Api,
    table::{Object, View},
};

pub(super) const WATCHES: usize = 6;

pub(super) struct Cache {
    pub machines: View<Machine>,
    pub sets: View<MachineSet>,
    pub nodes: View<Node>,
    pub claims: View<Claim>,
    pub deployments: View<MachineDeployment>,
    pub checks: View<MachineHealthCheck>,
}

impl Cache {
    pub fn of(api: &Api) -> Self {
        Self {
            machines: View::of(&api.machines),
            sets: View::of(&api.sets),
            nodes: View::of(&api.nodes),
            claims: View::of(&api.claims),
            deployments: View::of(&api.deployments),
            checks: View::of(&api.checks),
        }
    }

    /// Every watch has expired.
    pub fn relist(&mut self, api: &Api) {
        self.machines.relist(&api.machines);
        self.sets.relist(&api.sets);
        self.nodes.relist(&api.nodes);
        self.claims.relist(&api.claims);
        self.deployments.relist(&api.deployments);
        self.checks.relist(&api.checks);
    }

    pub fn stall(&mut self, watch: Watch, until: Timestamp) {
        *match watch {
            Watch::Machines => &mut self.machines.stalled_until,
            Watch::Sets => &mut self.sets.stalled_until,
            Watch::Nodes => &mut self.nodes.stalled_until,
            Watch::Claims => &mut self.claims.stalled_until,
            Watch::Deployments => &mut self.deployments.stalled_until,
            Watch::Checks => &mut self.checks.stalled_until,
        } = until;
    }

    pub fn stalls(&self) -> [Timestamp; WATCHES] {
        [
            self.machines.stalled_until,
            self.sets.stalled_until,
            self.nodes.stalled_until,
            self.claims.stalled_until,
            self.deployments.stalled_until,
            self.checks.stalled_until,
        ]
    }

    /// Takes in one event of the first watch that has any, beginning with this one.
    pub fn follow(&mut self, api: &Api, first: usize, now: Timestamp) -> bool {
        (first..first + WATCHES).any(|watch| match watch % WATCHES {
            0 => self.machines.follow(&api.machines, now),
            1 => self.sets.follow(&api.sets, now),
            2 => self.nodes.follow(&api.nodes, now),
            3 => self.claims.follow(&api.claims, now),
            4 => self.deployments.follow(&api.deployments, now),
            _ => self.checks.follow(&api.checks, now),
        })
    }

    /// Brings up to date what the read names, and nothing more.
    pub fn read(&mut self, api: &Api, read: &Read) {
        match read {
            Read::Set(set) => self.sets.refresh(&api.sets, set),
            Read::Deployment(deployment) => self.deployments.refresh(&api.deployments, deployment),
            Read::Node(of) => self.nodes.read(&api.nodes, |it| Some(&it.name) == of.name.as_ref()),
            Read::AllNodes => self.nodes.read(&api.nodes, |_| true),
            Read::AllSets { .. } => self.sets.read(&api.sets, |_| true),
            Read::AllMachines { .. } => self.machines.read(&api.machines, |_| true),
            Read::AllChecks { .. } => self.checks.read(&api.checks, |_| true),
            Read::SelectedMachines { selection, .. } => {
                let cached = self.machines.rows.values().filter(|it| selection.expects(it));
                let mut expected = selection.expected.clone();
                expected.extend(cached.map(|it| it.id().to_owned()));
                let selected =
                    api.machines.all().filter(|it| set::selects(&selection.selector, it));
                selected.for_each(|machine| self.machines.put(machine));
                self.machines.read(&api.machines, |it| expected.contains(it.id()));
            }
            Read::AllDeployments { .. } => self.deployments.read(&api.deployments, |_| true),
            Read::AllBudgets { .. } | Read::Claims { .. } | Read::Pods { .. } => {}
            Read::UnhealthyConditions { .. } | Read::Remediator { .. } => {}
        }
    }

    /// The set that has the name of the Machine's controller.
    pub fn set_of(&self, machine: &Machine) -> Option<&MachineSet> {
        Some(self.sets.rows.get(&machine.controller()?.name)?)
    }

    fn nodes_that(&self, test: impl Fn(&Node) -> bool) -> Vec<Arc<Node>> {
        self.nodes.rows.values().filter(|node| test(node)).cloned().collect()
    }
}

impl node::Nodes for Cache {
    fn named(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.rows.get(name).cloned()
    }

    fn with_provider_id(&self, provider_id: &str) -> Vec<Arc<Node>> {
        self.nodes_that(|node| node.provider_id.as_deref() == Some(provider_id))
    }

    fn with_internal_ip(&self, ip: &str) -> Vec<Arc<Node>> {
        self.nodes_that(|node| node.internal_ips.iter().any(|has| has == ip))
    }

    fn control_plane(&self) -> Vec<Arc<Node>> {
        self.nodes_that(Node::is_control_plane)
    }

    fn has_machine(&self, key: &str) -> bool {
        key.strip_prefix("ns/").is_some_and(|name| self.machines.rows.contains_key(name))
    }
}

fn parsed<T>(of: &View<T>, key: &str) -> Option<Parsed<T>> {
    Some(Parsed { object: of.rows.get(key.strip_prefix("ns/")?)?.clone(), unreadable: None })
}

impl Inventory for Cache {
    fn machines_within(&self, _: &str, scope: &Scope) -> Vec<Arc<Machine>> {
        scope.pick(self.machines.rows.values())
    }
}

impl round::View for Cache {
    fn set(&self, key: &str) -> Option<Parsed<MachineSet>> {
        parsed(&self.sets, key)
    }

    fn deployment(&self, key: &str) -> Option<Parsed<MachineDeployment>> {
        parsed(&self.deployments, key)
    }

    fn sets_in(&self, _: &str) -> Cow<'_, [Arc<MachineSet>]> {
        self.sets.rows.values().cloned().collect()
    }
}

impl HealthView for Cache {
    fn checks_in(&self, _: &str) -> Vec<Check> {
        let check = |object| Check { form: Form::V1Beta1, object, unreadable: None };
        self.checks.rows.values().cloned().map(check).collect()
    }

    fn unreadable_in(&self, _: &str) -> HashSet<String> {
        HashSet::new()
    }

    fn every_node(&self) -> Vec<Arc<Node>> {
        self.nodes_that(|_| true)
    }

    fn unhealthy_conditions(&self, _: &str) -> Option<Arc<BTreeMap<String, String>>> {
        None
    }

    fn external(&self, _: &str) -> Arc<External> {
        Arc::default()
    }
}
