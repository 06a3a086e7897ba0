//! What the controller observes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kit_plan::{Parsed, Raw};
use kube::{Resource, ResourceExt};
use machine_api::Machine;
use machine_config_api::{
    ContainerRuntimeConfig, ControllerConfig, KubeletConfig, MachineConfig, MachineConfigPool,
    names, policy::Policy,
};
use machine_disruption::{CONTROL_PLANE, NodeFacts, Outage};

use crate::{
    Config, config::Contents, gates::Fleet, node::Node, pods::NodePods, render, tracker::Focus,
};

#[derive(Clone, Default)]
pub struct Cluster {
    /// Like the other lists, in the order of their names.
    pub pools: Vec<Parsed<MachineConfigPool>>,
    pub configs: BTreeMap<String, Arc<Source>>,
    /// `None` if the cluster has no such kind, which is not the same as having none.
    pub kubelets: Option<Vec<Parsed<KubeletConfig>>>,
    pub runtimes: Option<Vec<Parsed<ContainerRuntimeConfig>>>,
    pub controller_config: Option<Parsed<ControllerConfig>>,
    /// If the ControllerConfig names one: its `.dockerconfigjson`, or why that cannot be had.
    pub pull_secret: Option<Result<Contents, String>>,
    /// Whether the server is known to have no bootstrap kubeconfig to give.
    pub lacks_kubeconfig: bool,
    pub openshift: crate::openshift::Observed,
    pub nodes: Vec<Arc<Node>>,
    /// The Machines that are being repaired or deleted, as `namespace/name`.
    pub in_repair: BTreeSet<String>,
    /// The control plane's Machines, each with the name of the Node that it last had.
    pub control_plane: BTreeMap<String, String>,
    /// The Machines that a person has exempted from the control plane's quorum.
    pub ignore_quorum: BTreeSet<String>,
    /// By namespace, the Machines and all else that the gate counts.
    pub fleets: BTreeMap<String, Fleet>,
    /// By Node, for those whose pods have been read lately.
    pub pods: BTreeMap<String, NodePods>,
    /// Which changes need no reboot.
    pub policy: Policy,
    /// Whether all this has just been listed from the API server, and so does not depend on a watch.
    pub is_fresh: bool,
    /// `None` if everything is to be planned. Otherwise `fleets` holds only what the gate needs for this.
    pub focus: Option<Focus>,
}

/// Passes if the object's spec could be parsed. A bad status does no harm, since the controller writes a new one.
pub(crate) fn require_readable<K>(object: &Parsed<K>) -> Result<(), String> {
    let error = object.unreadable.as_deref().filter(|field| !field.starts_with("status"));
    error.map_or(Ok(()), |error| Err(error.into()))
}

/// A MachineConfig, decoded once.
pub struct Source {
    pub object: MachineConfig,
    pub config: Result<Config, String>,
    pub warnings: Vec<String>,
    pub digest: Option<String>,
}

impl From<&Raw> for Source {
    fn from(raw: &Raw) -> Self {
        match raw.read() {
            (object, None) => Self::new(object),
            (object, Some(error)) => Self { config: Err(error), digest: None, ..Self::new(object) },
        }
    }
}

impl Source {
    pub fn new(object: MachineConfig) -> Self {
        let (config, warnings) = match Config::read(&object.spec) {
            Ok((config, warnings)) => (Ok(config), warnings),
            Err(error) => (Err(error), Vec::new()),
        };
        Self { digest: config.as_ref().ok().map(Config::digest), object, config, warnings }
    }

    pub fn name(&self) -> &str {
        name(&self.object)
    }

    /// The role that it is labelled with.
    pub(crate) fn role(&self) -> Option<&str> {
        self.object.labels().get(names::ROLE).map(String::as_str)
    }

    fn generator(&self) -> Option<&str> {
        annotation(&self.object.metadata, names::GENERATED_BY)
    }

    pub fn is_ours(&self) -> bool {
        self.generator() == Some(names::MILLWRIGHT)
    }

    /// Whether OpenShift's controller made it.
    pub fn is_inherited(&self) -> bool {
        self.generator().is_some() && !self.is_ours()
    }

    pub fn is_rendered(&self) -> bool {
        self.generator().is_some() && self.name().starts_with(render::PREFIX)
    }

    /// Whether it is ours, and someone has changed what it says.
    pub fn is_edited(&self) -> bool {
        let written = match self.is_rendered() {
            true => self.name().rsplit('-').next(),
            false => annotation(&self.object.metadata, names::DIGEST),
        };
        self.is_ours() && self.digest.as_deref() != written
    }

    /// What it says, if a node may be given that.
    pub fn intact(&self) -> Option<&Config> {
        self.config.as_ref().ok().filter(|_| !self.is_edited())
    }
}

impl Cluster {
    /// A cluster of nothing but these, and what follows from their Machines.
    pub fn with_fleets(fleets: BTreeMap<String, Fleet>) -> Self {
        let mut cluster = Self::default();
        for machine in fleets.values().flat_map(|fleet| &fleet.machines) {
            cluster.note_machine(&machine.key(), Some(machine));
        }
        Self { fleets, ..cluster }
    }

    /// Records what follows from one Machine, or from its absence.
    pub(crate) fn note_machine(&mut self, key: &str, machine: Option<&Machine>) {
        self.in_repair.remove(key);
        self.ignore_quorum.remove(key);
        self.control_plane.remove(key);
        let Some(machine) = machine else { return };
        if machine_disruption::is_in_repair(&machine.metadata) {
            self.in_repair.insert(key.into());
        }
        if machine_disruption::ignores_quorum(machine) {
            self.ignore_quorum.insert(key.into());
        }
        if machine_disruption::counts_for_quorum(machine) {
            let last_node = machine.node_ref().and_then(|to| to.name.clone());
            self.control_plane.insert(key.into(), last_node.unwrap_or_default());
        }
    }

    /// The Nodes that this pass plans for.
    pub(crate) fn nodes_in_focus(&self) -> impl Iterator<Item = &Node> {
        self.focus.as_ref().map_or(&self.nodes, |focus| &focus.nodes).iter().map(AsRef::as_ref)
    }

    pub(crate) fn control_plane_nodes(&self) -> impl Iterator<Item = &Node> {
        let all = self.focus.as_ref().map_or(&self.nodes, |focus| &focus.control_plane);
        all.iter().map(AsRef::as_ref).filter(|node| self.is_control_plane(node))
    }

    /// The configs that any Node has or is to have.
    pub(crate) fn named_configs(&self) -> BTreeSet<&str> {
        match &self.focus {
            Some(focus) => focus.named_configs.iter().map(String::as_str).collect(),
            None => self.nodes.iter().flat_map(|node| node.configs()).collect(),
        }
    }

    /// The rendered config of this name. That of a node which has had none is empty.
    pub fn config(&self, name: &str) -> Option<&Config> {
        static NONE: std::sync::LazyLock<Config> = std::sync::LazyLock::new(Config::default);
        if name.is_empty() { Some(&NONE) } else { self.configs.get(name)?.intact() }
    }

    pub fn is_in_repair(&self, node: &Node) -> bool {
        self.in_repair.contains(node.machine())
            || node.metadata.deletion_timestamp.is_some()
            || (node.is_cordoned && !node.annotation(machine_api::names::DRAINING).is_empty())
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.shared_node(name).map(AsRef::as_ref)
    }

    pub(crate) fn shared_node(&self, name: &str) -> Option<&Arc<Node>> {
        Some(&self.nodes[self.nodes.binary_search_by(|node| node.name().cmp(name)).ok()?])
    }

    /// Whether no pod could ever move, so that a drain would only keep pods from starting again.
    pub fn has_one_node(&self) -> bool {
        self.nodes.len() == 1
    }

    /// Why the node is out of service, whoever took it out. An update that has not cordoned it yet is no cause.
    pub fn outage(&self, node: &Node) -> Option<Outage> {
        let facts = NodeFacts { is_updating: node.is_cordon_waived(), ..node.facts() };
        let in_repair = self.is_in_repair(node).then_some(Outage::Repairing);
        in_repair.or(machine_disruption::outage(None, Some(facts)))
    }

    /// By its label, its taint or its Machine. No kubelet may give itself the label, so a master that boots
    /// from our base config has only the taint, and kubeadm labels a Node only at the end of its join.
    pub fn is_control_plane(&self, node: &Node) -> bool {
        node.has_control_plane_label()
            || node.taints.iter().any(|taint| CONTROL_PLANE.contains(&&*taint.key))
            || self.control_plane.contains_key(node.machine())
            || self.control_plane.values().any(|last| last == node.name())
    }

    /// Whether the node may go out of service only while the rest of the control plane is in it.
    pub fn needs_quorum(&self, node: &Node) -> bool {
        self.is_control_plane(node) && !self.ignore_quorum.contains(node.machine())
    }

    /// A Machine of the control plane that has lost its Node, as in a fencing. etcd still counts it.
    pub fn missing_member(&self) -> Option<&str> {
        let nodes = Vec::from_iter(self.control_plane_nodes());
        let has_node = |machine: &str, last: &str| {
            nodes.iter().any(|it| it.name() == last || it.machine() == machine)
        };
        let missing = self.control_plane.iter().find(|(machine, last)| !has_node(machine, last));
        missing.map(|(machine, _)| machine.as_str())
    }

    pub fn is_unavailable(&self, node: &Node) -> bool {
        node.is_updating() || self.outage(node).is_some()
    }
}

pub(crate) fn name(object: &impl Resource) -> &str {
    kit_plan::meta::name(object.meta())
}

pub(crate) fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}
