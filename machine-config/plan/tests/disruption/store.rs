//! The API server's objects. A cache is another such store, whose kinds are copied at other times.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1 as core;
use kit_plan::{Parsed, meta};
use kube::Resource;
use machine_api::{
    Machine, MachineSet, budget::MachineDisruptionBudget, deployment::MachineDeployment,
    health_check::MachineHealthCheck,
};
use machine_config_api::MachineConfigPool;
use machine_config_plan::Source;
use machine_disruption::Claims;
use machine_plan::{
    budget::Budgets,
    health::{Check, External, Form, HealthView},
    node::{Node, Nodes},
    round::View,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// By name.
pub type Table<T> = BTreeMap<String, Arc<T>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Claims,
    Configs,
    Budgets,
    Deployments,
    Sets,
    Machines,
    Nodes,
}

/// In the order in which machine config lists them.
pub const KINDS: [Kind; 7] = {
    use Kind::*;
    [Claims, Configs, Budgets, Deployments, Sets, Machines, Nodes]
};

/// A Node, and what each program makes of it.
pub struct StoredNode {
    pub object: core::Node,
    pub of_controller: Arc<Node>,
    pub of_config: Arc<machine_config_plan::node::Node>,
}

#[derive(Clone, Default)]
pub struct Store {
    pub claims: Claims,
    pub pool: Arc<MachineConfigPool>,
    pub configs: Table<Source>,
    pub budgets: Table<MachineDisruptionBudget>,
    pub checks: Table<MachineHealthCheck>,
    pub deployments: Table<MachineDeployment>,
    pub sets: Table<MachineSet>,
    pub machines: Table<Machine>,
    pub nodes: Table<StoredNode>,
    /// By Node, the pod with a do-not-disrupt annotation.
    pub pods: BTreeMap<String, String>,
}

pub fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_str(&value.to_string()).expect("an object")
}

pub fn patched<T: Serialize + DeserializeOwned>(old: &T, patch: &Value) -> T {
    let mut value = json!(old);
    json_patch::merge(&mut value, patch);
    object(value)
}

pub fn name(object: &impl Resource) -> &str {
    meta::name(object.meta())
}

pub fn parsed<T>(object: &Arc<T>) -> Parsed<T> {
    Parsed { object: object.clone(), unreadable: None }
}

pub fn all<T>(table: &Table<T>) -> Vec<Arc<T>> {
    table.values().cloned().collect()
}

/// Brings one object up to date, as the reply to a write does.
pub fn refresh<T>(cache: &mut Table<T>, api: &Table<T>, name: &str) {
    cache.remove(name);
    cache.extend(api.get(name).map(|object| (name.to_owned(), object.clone())));
}

impl Store {
    pub fn copy(&mut self, from: &Self, kind: Kind) {
        match kind {
            Kind::Claims => self.claims = from.claims.clone(),
            Kind::Configs => {
                self.pool = from.pool.clone();
                self.configs = from.configs.clone();
            }
            Kind::Budgets => {
                self.budgets = from.budgets.clone();
                self.checks = from.checks.clone();
            }
            Kind::Deployments => self.deployments = from.deployments.clone(),
            Kind::Sets => self.sets = from.sets.clone(),
            Kind::Machines => self.machines = from.machines.clone(),
            Kind::Nodes => self.nodes = from.nodes.clone(),
        }
    }

    fn nodes_that(&self, test: impl Fn(&Node) -> bool) -> Vec<Arc<Node>> {
        self.nodes.values().map(|it| it.of_controller.clone()).filter(|it| test(it)).collect()
    }
}

impl Nodes for Store {
    fn named(&self, name: &str) -> Option<Arc<Node>> {
        Some(self.nodes.get(name)?.of_controller.clone())
    }

    fn with_provider_id(&self, provider_id: &str) -> Vec<Arc<Node>> {
        self.nodes_that(|node| node.provider_id.as_deref() == Some(provider_id))
    }

    fn with_internal_ip(&self, _: &str) -> Vec<Arc<Node>> {
        Vec::new()
    }

    fn control_plane(&self) -> Vec<Arc<Node>> {
        Vec::new()
    }

    fn has_machine(&self, key: &str) -> bool {
        key.strip_prefix("ns/").is_some_and(|name| self.machines.contains_key(name))
    }
}

impl Budgets for Store {
    fn budgets_in(&self, _: &str) -> Vec<Parsed<MachineDisruptionBudget>> {
        self.budgets.values().map(parsed).collect()
    }

    fn deployments_in(&self, _: &str) -> Vec<Arc<MachineDeployment>> {
        all(&self.deployments)
    }

    fn claims_in(&self, _: &str) -> Claims {
        self.claims.clone()
    }

    fn protecting_pod(&self, node: &str) -> Option<String> {
        self.pods.get(node).cloned()
    }
}

impl machine_plan::round::Inventory for Store {
    fn machines_within(&self, _: &str, scope: &kit_plan::Scope) -> Vec<Arc<Machine>> {
        scope.pick(&all(&self.machines))
    }
}

impl View for Store {
    fn set(&self, key: &str) -> Option<Parsed<MachineSet>> {
        self.sets.get(key.strip_prefix("ns/")?).map(parsed)
    }

    fn deployment(&self, key: &str) -> Option<Parsed<MachineDeployment>> {
        self.deployments.get(key.strip_prefix("ns/")?).map(parsed)
    }

    fn sets_in(&self, _: &str) -> Cow<'_, [Arc<MachineSet>]> {
        all(&self.sets).into()
    }
}

impl HealthView for Store {
    fn checks_in(&self, _: &str) -> Vec<Check> {
        let check = |object| Check { form: Form::V1Beta1, object, unreadable: None };
        all(&self.checks).into_iter().map(check).collect()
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
