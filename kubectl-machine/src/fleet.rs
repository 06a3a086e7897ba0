//! One namespace's objects at one moment, and which of them owns which.

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1 as core};
use kit_plan::{Parsed, Scope, meta, selector::selects};
use kube::Resource;
use machine_api::{
    Machine, MachineSet,
    budget::MachineDisruptionBudget,
    deployment::MachineDeployment,
    fleet::{CONFIG_MAP, REPORT, Report},
    health_check::MachineHealthCheck,
};
use machine_config_api::MachineConfigPool;
use machine_disruption::{Claims, Gate};
use machine_plan::{
    budget::{self, Budgets},
    deployment::Observed,
    node::{Node, Nodes},
    round::{Inventory, View},
};
use serde::de::DeserializeOwned;

use crate::cluster::{Kind, Raw};

/// Why there is nothing to show of a kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unlisted {
    NotInstalled(Kind),
    Forbidden(Kind),
    Unanswered(Kind),
}

impl fmt::Display for Unlisted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotInstalled(kind) => write!(f, "{kind} is not installed here"),
            Self::Forbidden(Kind::ConfigMap) => write!(
                f,
                "You may not read the ConfigMap {CONFIG_MAP}, which has providers' health and orphans"
            ),
            Self::Forbidden(kind) => write!(f, "You may not list {kind}s"),
            Self::Unanswered(kind) => write!(f, "The API server cannot list {kind}s"),
        }
    }
}

/// Each list is in the order of its names.
#[derive(Clone, Default)]
pub struct Fleet {
    pub namespace: String,
    pub deployments: Vec<Arc<MachineDeployment>>,
    pub sets: Vec<Arc<MachineSet>>,
    pub machines: Vec<Arc<Machine>>,
    pub checks: Vec<Arc<MachineHealthCheck>>,
    pub budgets: Vec<Arc<MachineDisruptionBudget>>,
    /// Only `status` reads pools and Leases.
    pub pools: Vec<Arc<MachineConfigPool>>,
    pub leases: Vec<Arc<Lease>>,
    pub nodes: BTreeMap<String, Arc<Node>>,
    /// By Node, the pod that protects it from planned work. Only `plan` reads pods.
    pub protecting_pods: BTreeMap<String, String>,
    /// `None` if no controller has written one.
    pub report: Option<Result<Report, String>>,
    /// By UID: the field that could not be read, and why.
    pub unreadable: BTreeMap<String, String>,
    pub unlisted: BTreeMap<Kind, Unlisted>,
}

pub fn name(object: &impl Resource) -> &str {
    meta::name(object.meta())
}

pub fn uid(object: &impl Resource) -> &str {
    meta::uid(object.meta())
}

pub fn created(object: &impl Resource) -> Option<Timestamp> {
    object.meta().creation_timestamp.as_ref().map(|time| time.0)
}

/// The UID of the owner that controls it.
pub fn controller(object: &impl Resource) -> Option<&str> {
    meta::controller(object.meta()).map(|owner| owner.uid.as_str())
}

/// A count from a spec or a status.
pub fn number(count: impl Into<Option<i32>>) -> usize {
    count.into().and_then(|count| count.try_into().ok()).unwrap_or(0)
}

/// A JSON document in the controller's ConfigMap.
pub fn document<T: DeserializeOwned>(map: &Raw, key: &str) -> Option<Result<T, String>> {
    let text = map.data().remove(key)?;
    let unreadable = |error| format!("{key} in the ConfigMap {CONFIG_MAP} is unreadable: {error}");
    (!text.trim().is_empty()).then(|| serde_json::from_str(&text).map_err(unreadable))
}

/// The controller's report, with only the orphans of `namespace` if it is kept in another.
pub fn report(map: &Raw, namespace: &str) -> Option<Result<Report, String>> {
    let is_own = map.metadata.namespace.as_deref() == Some(namespace);
    Some(document(map, REPORT)?.map(|mut report: Report| {
        report.orphans.retain(|orphan| is_own || orphan.namespace == namespace);
        report
    }))
}

/// Parses an object, and notes under its UID the field that could not be read, if any.
fn read<K: Resource + Default + DeserializeOwned>(
    raw: &Raw,
    unreadable: &mut BTreeMap<String, String>,
) -> K {
    let (object, why) = raw.read::<K>();
    match why {
        Some(why) => unreadable.insert(uid(raw).into(), why),
        None => unreadable.remove(uid(raw)),
    };
    object
}

/// Adds an object to a list that is sorted by name, or replaces the one of its name.
pub fn put<K: Resource>(all: &mut Vec<Arc<K>>, object: K) {
    match all.binary_search_by(|other| name(&**other).cmp(name(&object))) {
        Ok(place) => all[place] = Arc::new(object),
        Err(place) => all.insert(place, Arc::new(object)),
    }
}

fn named<'a, K: Resource>(all: &'a [Arc<K>], wanted: &str) -> Option<&'a Arc<K>> {
    Some(&all[all.binary_search_by(|object| name(&**object).cmp(wanted)).ok()?])
}

fn owned<'a, K: Resource>(all: &'a [Arc<K>], owner: &str) -> Vec<&'a K> {
    all.iter().map(AsRef::as_ref).filter(|object| controller(*object) == Some(owner)).collect()
}

impl Fleet {
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    /// Adds an object, or replaces the one of its name.
    pub fn put(&mut self, kind: Kind, raw: &Raw) {
        let unreadable = &mut self.unreadable;
        match kind {
            Kind::Deployment => put(&mut self.deployments, read(raw, unreadable)),
            Kind::Set => put(&mut self.sets, read(raw, unreadable)),
            Kind::Machine => put(&mut self.machines, read(raw, unreadable)),
            Kind::Check | Kind::OlderCheck => self.checks.push(Arc::new(read(raw, unreadable))),
            Kind::DisruptionBudget => put(&mut self.budgets, read(raw, unreadable)),
            Kind::Pool => put(&mut self.pools, read(raw, unreadable)),
            Kind::Lease => put(&mut self.leases, read(raw, unreadable)),
            Kind::Node => {
                let node = Node::from(read::<core::Node>(raw, unreadable));
                self.nodes.insert(node.name.clone(), Arc::new(node));
            }
            Kind::ConfigMap => self.report = report(raw, &self.namespace),
            Kind::Pod | Kind::Budget | Kind::Namespace => {}
            Kind::MachineConfig
            | Kind::KubeletConfig
            | Kind::ContainerRuntimeConfig
            | Kind::ControllerConfig
            | Kind::Policy => {}
        }
    }

    pub fn deployment(&self, name: &str) -> Option<&MachineDeployment> {
        named(&self.deployments, name).map(AsRef::as_ref)
    }

    pub fn set(&self, name: &str) -> Option<&MachineSet> {
        named(&self.sets, name).map(AsRef::as_ref)
    }

    pub fn machine(&self, name: &str) -> Option<&Machine> {
        named(&self.machines, name).map(AsRef::as_ref)
    }

    pub fn names(&self, kind: Kind) -> Vec<&str> {
        match kind {
            Kind::Deployment => self.deployments.iter().map(|d| name(&**d)).collect(),
            Kind::Set => self.sets.iter().map(|set| name(&**set)).collect(),
            Kind::Machine => self.machines.iter().map(|machine| name(&**machine)).collect(),
            _ => Vec::new(),
        }
    }

    pub fn sets_of(&self, deployment: &MachineDeployment) -> Vec<&MachineSet> {
        owned(&self.sets, uid(deployment))
    }

    /// The deployment as its planner sees it.
    pub fn observed<'a>(&'a self, deployment: &'a MachineDeployment) -> Observed<'a> {
        Observed {
            deployment,
            sets: &self.sets,
            machines: &self.machines,
            nodes: self,
            budgets: self,
        }
    }

    /// The gate for planned work, for every Machine of the namespace.
    pub fn gate(&self, now: Timestamp) -> Gate {
        let Self { namespace, sets, machines, .. } = self;
        budget::Observed { namespace, sets, nodes: self, budgets: self }.gate(machines, now)
    }

    /// With those that are being deleted.
    pub fn machines_of(&self, set: &MachineSet) -> Vec<&Machine> {
        owned(&self.machines, uid(set))
    }

    pub fn set_of(&self, machine: &Machine) -> Option<&MachineSet> {
        self.set(&machine.controller()?.name).filter(|set| controller(machine) == Some(uid(*set)))
    }

    pub fn deployment_of(&self, set: &MachineSet) -> Option<&MachineDeployment> {
        self.deployments.iter().map(AsRef::as_ref).find(|d| controller(set) == Some(uid(*d)))
    }

    /// Not another Node that has since taken its name.
    pub fn node_of(&self, machine: &Machine) -> Option<&Node> {
        let to = machine.node_ref()?;
        let node = self.nodes.get(to.name.as_deref()?)?;
        to.uid.as_ref().is_none_or(|uid| *uid == node.uid).then_some(node)
    }

    pub fn machine_of_node(&self, node: &str) -> Option<&Machine> {
        self.machines.iter().map(AsRef::as_ref).find(|machine| node_name(machine) == Some(node))
    }

    pub fn checks_of(&self, machine: &Machine) -> Vec<&MachineHealthCheck> {
        let readable =
            self.checks.iter().map(AsRef::as_ref).filter(|c| self.parse_error(*c).is_none());
        readable.filter(|check| selects(&check.spec.selector, machine)).collect()
    }

    /// Why the object could not be read.
    pub fn parse_error(&self, object: &impl Resource) -> Option<&str> {
        self.unreadable.get(uid(object)).map(String::as_str)
    }

    pub fn unlisted(&self, kind: Kind) -> Option<Unlisted> {
        self.unlisted.get(&kind).copied()
    }

    /// What may exist and could not be read. A kind that is not installed hides nothing.
    pub fn blind_spots(&self) -> Vec<String> {
        let hidden = self.unlisted.values().filter(|why| !matches!(why, Unlisted::NotInstalled(_)));
        let mut notes: Vec<String> = hidden.map(|unlisted| format!("{unlisted}.")).collect();
        notes.dedup();
        notes
    }

    fn nodes_where(&self, test: impl Fn(&Node) -> bool) -> Vec<Arc<Node>> {
        self.nodes.values().filter(|node| test(node)).cloned().collect()
    }

    fn parsed<K: Resource>(&self, all: &[Arc<K>], key: &str) -> Option<Parsed<K>> {
        let (_, wanted) = key.split_once('/')?;
        let object = named(all, wanted)?.clone();
        let unreadable = self.parse_error(&*object).map(Into::into);
        Some(Parsed { object, unreadable })
    }
}

pub fn node_name(machine: &Machine) -> Option<&str> {
    machine.node_ref()?.name.as_deref()
}

impl Nodes for Fleet {
    fn named(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get(name).cloned()
    }

    fn with_provider_id(&self, provider_id: &str) -> Vec<Arc<Node>> {
        self.nodes_where(|node| node.provider_id.as_deref() == Some(provider_id))
    }

    fn with_internal_ip(&self, ip: &str) -> Vec<Arc<Node>> {
        self.nodes_where(|node| node.internal_ips.iter().any(|own| own == ip))
    }

    fn control_plane(&self) -> Vec<Arc<Node>> {
        self.nodes_where(Node::is_control_plane)
    }

    fn has_machine(&self, key: &str) -> bool {
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        namespace == self.namespace && self.machine(name).is_some()
    }
}

impl Budgets for Fleet {
    fn budgets_in(&self, _: &str) -> Vec<Parsed<MachineDisruptionBudget>> {
        let parsed = |it: &Arc<MachineDisruptionBudget>| Parsed {
            object: it.clone(),
            unreadable: self.parse_error(&**it).map(Into::into),
        };
        self.budgets.iter().map(parsed).collect()
    }

    fn deployments_in(&self, _: &str) -> Vec<Arc<MachineDeployment>> {
        self.deployments.clone()
    }

    /// A claim lasts only moments, so none is read.
    fn claims_in(&self, _: &str) -> Claims {
        Claims::default()
    }

    fn protecting_pod(&self, node: &str) -> Option<String> {
        self.protecting_pods.get(node).cloned()
    }
}

impl Inventory for Fleet {
    fn machines_within(&self, _: &str, scope: &Scope) -> Vec<Arc<Machine>> {
        scope.pick(&self.machines)
    }
}

impl View for Fleet {
    fn set(&self, key: &str) -> Option<Parsed<MachineSet>> {
        self.parsed(&self.sets, key)
    }

    fn deployment(&self, key: &str) -> Option<Parsed<MachineDeployment>> {
        self.parsed(&self.deployments, key)
    }

    fn sets_in(&self, _: &str) -> Cow<'_, [Arc<MachineSet>]> {
        Cow::Borrowed(&self.sets)
    }
}
