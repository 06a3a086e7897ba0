//! Which Node a Machine became, and which labels, annotations and taints that Node should have.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{self as core, NodeAddress, Taint},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kit_plan::{names::is_object_name, text::shorten};
use machine_api::{Machine, names};
use machine_disruption::{CONTROL_PLANE, NodeFacts, NodeState};
use serde_json::{Value, json};

use crate::{
    Blocked,
    conditions::{INSTANCE_EXISTS, INSTANCE_MISSING},
};

/// A Node's labels or annotations, in a sorted list. A tree would take more memory.
pub type Entries = litemap::LiteMap<String, String>;

fn entries(map: Option<BTreeMap<String, String>>) -> Entries {
    let mut sorted = Vec::from_iter(map.unwrap_or_default());
    sorted.shrink_to_fit();
    Entries::from_sorted_store_unchecked(sorted)
}

/// What the controller needs of a Node: a small part, and none that changes with a heartbeat.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Option<Timestamp>,
    pub deleting: bool,
    pub labels: Entries,
    pub annotations: Entries,
    pub provider_id: Option<String>,
    pub internal_ips: Vec<String>,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub health: Health,
    /// The kubelet's own words, while it says that the Node is not Ready.
    pub not_ready_message: Option<Box<str>>,
    pub conditions: Vec<NodeCondition>,
    pub volumes_attached: usize,
}

/// What a health check reads of a condition.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeCondition {
    pub type_: Box<str>,
    pub status: Box<str>,
    pub since: Option<Timestamp>,
}

/// A Node's `Ready` condition.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Health {
    Ready {
        since: Timestamp,
    },
    #[default]
    NotReady,
    /// Its kubelet has gone silent, so its pods will never finish.
    Unreachable,
}

impl From<core::Node> for Node {
    fn from(node: core::Node) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let ready = status.conditions.iter().flatten().find(|c| c.type_ == "Ready");
        Self {
            name: node.metadata.name.unwrap_or_default(),
            uid: node.metadata.uid.unwrap_or_default(),
            resource_version: node.metadata.resource_version.unwrap_or_default(),
            created: node.metadata.creation_timestamp.map(|time| time.0),
            deleting: node.metadata.deletion_timestamp.is_some(),
            labels: entries(node.metadata.labels),
            annotations: entries(node.metadata.annotations),
            provider_id: spec.provider_id.filter(|id| !id.is_empty()),
            internal_ips: internal_ips(&status.addresses.unwrap_or_default())
                .map(canonical_address)
                .collect(),
            taints: spec.taints.unwrap_or_default(),
            cordoned: spec.unschedulable == Some(true),
            health: match ready.map(|c| (c.status.as_str(), &c.last_transition_time)) {
                Some(("True", time)) => {
                    Health::Ready { since: time.as_ref().map(|time| time.0).unwrap_or_default() }
                }
                Some(("Unknown", _)) => Health::Unreachable,
                _ => Health::NotReady,
            },
            not_ready_message: (ready.filter(|c| c.status == "False"))
                .map(|c| c.message.as_deref().or(c.reason.as_deref()).unwrap_or("nothing"))
                .map(|words| shorten(words.into()).into()),
            conditions: (status.conditions.iter().flatten())
                .map(|c| NodeCondition {
                    type_: c.type_.as_str().into(),
                    status: c.status.as_str().into(),
                    since: c.last_transition_time.as_ref().map(|time| time.0),
                })
                .collect(),
            volumes_attached: status.volumes_attached.map_or(0, |volumes| volumes.len()),
        }
    }
}

impl Node {
    pub fn is_ready(&self) -> bool {
        matches!(self.health, Health::Ready { .. })
    }

    /// Whether its kubelet still reports, Ready or not.
    pub fn is_alive(&self) -> bool {
        self.is_ready() || self.not_ready_message.is_some()
    }

    /// Whether its cloud has given notice that it takes the instance away.
    pub fn is_terminating(&self) -> bool {
        self.conditions.iter().any(|c| (&*c.type_, &*c.status) == ("Terminating", "True"))
    }

    pub fn facts(&self) -> NodeFacts {
        NodeFacts {
            is_ready: self.is_ready(),
            is_cordoned: self.cordoned,
            is_deleting: self.deleting,
            is_terminating: self.is_terminating(),
            is_updating: machine_disruption::is_updating(|key| self.annotations.get(key)),
        }
    }

    /// As the gate sees it. `pod` is the pod that protects it, if one is known to.
    pub(crate) fn state(&self, pod: Option<&str>) -> NodeState {
        NodeState {
            uid: self.uid.clone(),
            version: self.resource_version.clone(),
            facts: self.facts(),
            ready_since: if let Health::Ready { since } = self.health { Some(since) } else { None },
            zone: self.labels.get(NodeState::ZONE_LABEL).cloned(),
            protected_by: NodeState::protector(&self.name, |key| self.annotations.get(key), pod),
        }
    }

    /// Whether it differs from `earlier` in nothing but its version.
    pub fn is_heartbeat_of(&self, earlier: &Self) -> bool {
        *self == Self { resource_version: self.resource_version.clone(), ..earlier.clone() }
    }

    /// Names this version of the Node in a request.
    pub fn identity(&self) -> ObjectMeta {
        ObjectMeta {
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            resource_version: Some(self.resource_version.clone()),
            ..ObjectMeta::default()
        }
    }

    pub fn is_control_plane(&self) -> bool {
        CONTROL_PLANE.iter().any(|label| self.labels.contains_key(*label))
    }

    /// The Machine that its annotation names, as `namespace/name`.
    pub fn machine(&self) -> Option<&str> {
        self.annotations.get(names::NODE_MACHINE).map(String::as_str)
    }
}

/// An IP address in its shortest form, and a name as it is. We compare addresses as text, and so does
/// OpenShift's machine approver. GCP, for one, writes the zeros of an IPv6 address out.
pub(crate) fn canonical_address(text: &str) -> String {
    text.parse::<IpAddr>().map_or_else(|_| text.into(), |ip| ip.to_string())
}

/// The internal IP addresses among `addresses`.
pub fn internal_ips(addresses: &[NodeAddress]) -> impl Iterator<Item = &str> {
    addresses.iter().filter(|a| a.type_ == "InternalIP").map(|a| a.address.as_str())
}

/// Look-ups in the cache of Nodes.
pub trait Nodes {
    fn named(&self, name: &str) -> Option<Arc<Node>>;
    fn with_provider_id(&self, provider_id: &str) -> Vec<Arc<Node>>;
    fn with_internal_ip(&self, ip: &str) -> Vec<Arc<Node>>;
    fn control_plane(&self) -> Vec<Arc<Node>>;
    /// Whether the Machine `namespace/name` exists.
    fn has_machine(&self, key: &str) -> bool;
}

/// What is known of how a Machine's instance becomes a Node.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Unknown,
    /// It joins through a JoinConfig, so its Node is newer than the Machine.
    JoinConfig {
        /// Since when it has had a client certificate for the Machine's name, if it has one.
        certified_at: Option<Timestamp>,
    },
}

/// The names under which a Machine's kubelet may register.
pub fn likely_names(machine: &Machine, addresses: &[NodeAddress]) -> Vec<String> {
    let host_names = addresses.iter().filter(|a| !a.type_.ends_with("IP"));
    let mut names: Vec<String> = host_names.map(|a| a.address.to_lowercase()).collect();
    names.extend(machine.metadata.name.clone());
    names.retain(|name| is_object_name(name));
    names.sort();
    names.dedup();
    names
}

/// The Machine's Node. That Node is drained and deleted with the Machine, so a doubtful match does not count.
/// `confirmed` says that the provider has vouched for the Machine's provider ID and addresses.
pub(crate) fn find(
    machine: &Machine,
    addresses: &[NodeAddress],
    confirmed: bool,
    origin: Origin,
    nodes: &dyn Nodes,
) -> Result<Option<Arc<Node>>, Blocked> {
    // The UID must match too: once an instance has gone, another may take its address and its Node's name.
    let linked = machine.node_ref().and_then(|to| {
        let node = nodes.named(to.name.as_deref()?)?;
        (to.uid.as_ref() == Some(&node.uid) && !contradicts(machine, &node)).then_some(node)
    });
    let is_dying = machine.is_deleting()
        && machine.node_ref().is_some()
        && !crate::machine::awaits_new_node(machine);
    let node = if has_vanished(machine) {
        linked
    } else if let Some(node) = with_provider_id(machine, nodes) {
        // A copy of a manifest has the original's provider ID.
        let is_own = confirmed || node.machine() == Some(&machine.key());
        if is_own { Some(node) } else { linked }
    } else if linked.is_none() && confirmed && !is_dying {
        match with_certificate(machine, origin, nodes) {
            Some(node) => Some(node),
            None => with_address(machine, addresses, origin, nodes)?,
        }
    } else {
        linked
    };
    let Some(node) = node else { return Ok(None) };
    match node.machine().filter(|key| *key != machine.key() && nodes.has_machine(key)) {
        Some(other) => Err(Blocked::NodeTaken { node: node.name.clone(), machine: other.into() }),
        None => Ok(Some(node)),
    }
}

/// Whether the instance is known to be gone, and its ID and addresses free for others.
pub(crate) fn has_vanished(machine: &Machine) -> bool {
    machine.condition(INSTANCE_EXISTS).is_some_and(|c| c.reason == INSTANCE_MISSING)
}

/// An instance that registered again under another name leaves a dead Node behind.
pub(crate) fn with_provider_id(machine: &Machine, nodes: &dyn Nodes) -> Option<Arc<Node>> {
    let found = nodes.with_provider_id(machine.provider_id()?).into_iter();
    found.max_by_key(|node| (!node.deleting, node.is_ready(), node.created, node.name.clone()))
}

/// The Node that registered under the Machine's name after its instance was certified for that name.
fn with_certificate(machine: &Machine, origin: Origin, nodes: &dyn Nodes) -> Option<Arc<Node>> {
    let Origin::JoinConfig { certified_at: Some(since) } = origin else { return None };
    let node = nodes.named(machine.metadata.name.as_deref()?)?;
    (node.created >= Some(since) && !contradicts(machine, &node)).then_some(node)
}

fn with_address(
    machine: &Machine,
    addresses: &[NodeAddress],
    origin: Origin,
    nodes: &dyn Nodes,
) -> Result<Option<Arc<Node>>, Blocked> {
    for ip in internal_ips(addresses) {
        let mut found = nodes.with_internal_ip(ip);
        found.retain(|node| !contradicts(machine, node));
        // An older Node is the address's previous holder. Linking to it would remove the bootstrap token too soon.
        found.retain(|node| origin == Origin::Unknown || node.created >= Some(machine.created()));
        if found.len() > 1 {
            let mut nodes: Vec<String> = found.iter().map(|node| node.name.clone()).collect();
            nodes.sort();
            return Err(Blocked::NodesShareAddress { address: ip.into(), nodes });
        }
        if let Some(node) = found.pop() {
            return Ok(Some(node));
        }
    }
    Ok(None)
}

/// Whether the Node says that it is another instance. Kubelets and providers disagree on case and on
/// whether an ID has a zone or region in it, so only the last segment counts.
fn contradicts(machine: &Machine, node: &Node) -> bool {
    let last = |id: &str| id.trim_end_matches('/').rsplit('/').next().map(str::to_ascii_lowercase);
    let both = machine.provider_id().zip(node.provider_id.as_deref());
    both.is_some_and(|(ours, theirs)| last(ours) != last(theirs))
}

/// The patch that gives the Node the Machine's labels, annotations and taints. It removes nothing:
/// others label and taint Nodes too.
pub(crate) fn sync_patch(machine: &Machine, node: &Node, gives_id: bool) -> Option<Value> {
    let id = machine.provider_id().filter(|_| gives_id && node.provider_id.is_none());
    let wanted = &machine.spec.metadata;
    let mut annotations = wanted.annotations.clone();
    annotations.insert(names::NODE_MACHINE.into(), machine.key());
    annotations.retain(|key, value| node.annotations.get(key) != Some(value));
    let mut labels = wanted.labels.clone();
    labels.retain(|key, value| node.labels.get(key) != Some(value));
    let mut taints = node.taints.clone();
    for taint in &machine.spec.taints {
        if !taints.iter().any(|has| has.key == taint.key && has.effect == taint.effect) {
            taints.push(taint.clone());
        }
    }

    let tainting = taints.len() > node.taints.len();
    if node.deleting || (annotations.is_empty() && labels.is_empty() && !tainting && id.is_none()) {
        return None;
    }
    let mut patch =
        json!({"metadata": {"uid": node.uid, "labels": labels, "annotations": annotations}});
    if tainting {
        // The list is replaced whole, so it must not have changed since it was read.
        patch["metadata"]["resourceVersion"] = json!(node.resource_version);
        patch["spec"] = json!({"taints": taints});
    }
    if let Some(id) = id {
        patch["spec"]["providerID"] = json!(id);
    }
    Some(patch)
}
