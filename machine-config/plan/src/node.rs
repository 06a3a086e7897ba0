//! What matters of a Node, with the annotations in which its daemon and the controller talk.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kit_plan::{Raw, meta};
pub use machine_api::names::config::WORKING;
use machine_config_api::names;
use machine_disruption::{CONTROL_PLANE, NodeFacts};
use serde::Deserialize;

use crate::{cluster::annotation, layout::Layout};

pub const DONE: &str = "Done";
pub const DEGRADED: &str = "Degraded";
pub const UNRECONCILABLE: &str = "Unreconcilable";
/// The values of [`names::CORDON`].
pub(crate) const OUR_CORDON: &str = "true";
pub(crate) const WAIVED: &str = "waived";

static NONE: BTreeMap<String, String> = BTreeMap::new();

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Its labels and annotations must not be edited, since `summary` is made from them.
    pub metadata: ObjectMeta,
    pub taints: Vec<core::Taint>,
    pub is_cordoned: bool,
    pub is_ready: bool,
    /// Its kubelet is silent, so its pods will never be seen to stop.
    pub is_unreachable: bool,
    /// Its cloud has given notice that it takes the instance away.
    pub is_terminating: bool,
    /// When its readiness last changed.
    pub since: Option<Timestamp>,
    /// Such as 34, for a kubelet of Kubernetes 1.34.
    pub kubelet_minor: Option<u32>,
    summary: Summary,
}

/// What a pass asks of each Node many times over. Looking it up each time would be half the cost of a large pool.
#[derive(Clone, Debug, Default, PartialEq)]
struct Summary {
    machine: String,
    current: String,
    desired: String,
    state: String,
    has_control_plane_label: bool,
    is_updating: bool,
    has_drain_marks: bool,
}

/// The parts of a Node's status that matter here. Most of its bytes are its list of images.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    conditions: Option<Vec<core::NodeCondition>>,
    node_info: Option<core::NodeSystemInfo>,
}

impl From<core::Node> for Node {
    fn from(node: core::Node) -> Self {
        let core::NodeStatus { conditions, node_info, .. } = node.status.unwrap_or_default();
        Self::new(node.metadata, node.spec.unwrap_or_default(), Status { conditions, node_info })
    }
}

impl From<&Raw> for Node {
    fn from(raw: &Raw) -> Self {
        let (spec, status) = (raw.part("spec"), raw.part("status"));
        Self::new(raw.metadata.clone(), spec.unwrap_or_default(), status.unwrap_or_default())
    }
}

impl Node {
    fn new(metadata: ObjectMeta, spec: core::NodeSpec, status: Status) -> Self {
        let version = status.node_info.unwrap_or_default().kubelet_version;
        let conditions = status.conditions.unwrap_or_default();
        let is_terminating =
            conditions.iter().any(|it| it.type_ == "Terminating" && it.status == "True");
        let ready = conditions.into_iter().find(|it| it.type_ == "Ready").unwrap_or_default();
        let node = Self {
            metadata: ObjectMeta { managed_fields: None, ..metadata },
            taints: spec.taints.unwrap_or_default(),
            is_cordoned: spec.unschedulable == Some(true),
            is_ready: ready.status == "True",
            is_unreachable: ready.status == "Unknown",
            is_terminating,
            since: ready.last_transition_time.map(|time| time.0),
            kubelet_minor: version.split('.').nth(1).and_then(|minor| minor.parse().ok()),
            summary: Summary::default(),
        };
        Self { summary: node.summarize(), ..node }
    }

    fn summarize(&self) -> Summary {
        let [machine, current, desired, state] =
            [machine_api::names::NODE_MACHINE, names::CURRENT, names::DESIRED, names::STATE]
                .map(|key| self.annotation(key).to_owned());
        Summary {
            machine,
            desired: if desired.is_empty() { current.clone() } else { desired },
            current,
            state,
            has_control_plane_label: CONTROL_PLANE
                .iter()
                .any(|role| self.labels().contains_key(*role)),
            is_updating: machine_disruption::is_updating(|key| self.annotations().get(key)),
            has_drain_marks: self.wants_drain()
                || self.annotation(names::DESIRED_DRAIN) != self.annotation(names::APPLIED_DRAIN)
                || !self.annotation(names::CORDON).is_empty()
                || self.drain_began().is_some()
                || self.drained_at().is_some(),
        }
    }

    /// Whether more than the resourceVersion differs, which is all that a kubelet's routine report changes.
    pub fn differs_from(&self, other: &Self) -> bool {
        let mut other = other.clone();
        other.metadata.resource_version.clone_from(&self.metadata.resource_version);
        *self != other
    }

    pub fn name(&self) -> &str {
        meta::name(&self.metadata)
    }

    pub fn labels(&self) -> &BTreeMap<String, String> {
        self.metadata.labels.as_ref().unwrap_or(&NONE)
    }

    pub fn annotations(&self) -> &BTreeMap<String, String> {
        self.metadata.annotations.as_ref().unwrap_or(&NONE)
    }

    /// Empty if it has none.
    pub fn annotation(&self, key: &str) -> &str {
        annotation(&self.metadata, key).unwrap_or_default()
    }

    /// Its Machine, as `namespace/name`.
    pub fn machine(&self) -> &str {
        &self.summary.machine
    }

    /// Not every Node of the control plane has one: see [`crate::Cluster::is_control_plane`].
    pub fn has_control_plane_label(&self) -> bool {
        self.summary.has_control_plane_label
    }

    /// Empty if it has had no config.
    pub fn current(&self) -> &str {
        &self.summary.current
    }

    pub fn desired(&self) -> &str {
        &self.summary.desired
    }

    /// The config that it has, and the one that it is to have.
    pub(crate) fn configs(&self) -> [&str; 2] {
        [self.current(), self.desired()]
    }

    /// Empty until a daemon has reported.
    pub fn state(&self) -> &str {
        &self.summary.state
    }

    /// `None` until a daemon has reported it.
    pub fn layout(&self) -> Option<Layout> {
        meta::json_annotation(&self.metadata, names::LAYOUT)
    }

    /// Its layout and its kubelet's version, unparsed. Most Nodes share them, so what follows from them is worked out once.
    pub(crate) fn set_up(&self) -> (&str, Option<u32>) {
        (self.annotation(names::LAYOUT), self.kubelet_minor)
    }

    /// What its daemon says is wrong.
    pub fn reported_error(&self) -> Option<&str> {
        [DEGRADED, UNRECONCILABLE].contains(&self.state()).then(|| self.annotation(names::REASON))
    }

    pub fn wants_drain(&self) -> bool {
        self.annotation(names::DESIRED_DRAIN).starts_with("drain-")
    }

    /// Whether its daemon may go ahead with an update to `config` that needs a drain.
    pub fn is_drained_for(&self, config: &str) -> bool {
        (self.is_cordoned || self.is_cordon_waived())
            && self.annotation(names::APPLIED_DRAIN) == drain_request(config)
    }

    /// Whether its daemon has a request that is not met, or it has something of a drain that is to be removed.
    pub(crate) fn is_drain_step_due(&self) -> bool {
        let is_drained = || {
            self.wants_drain()
                && self.annotation(names::DESIRED_DRAIN) == self.annotation(names::APPLIED_DRAIN)
                && (self.is_cordoned || self.is_cordon_waived())
        };
        self.summary.has_drain_marks && !is_drained()
    }

    pub(crate) fn has_our_cordon(&self) -> bool {
        self.annotation(names::CORDON) == OUR_CORDON
    }

    pub(crate) fn is_cordon_waived(&self) -> bool {
        self.summary.has_drain_marks && self.annotation(names::CORDON) == WAIVED
    }

    pub(crate) fn drain_began(&self) -> Option<Timestamp> {
        self.annotation(names::DRAIN_BEGAN).parse().ok()
    }

    /// Whether the gate has let its drain begin. Such work is finished, even if a window closes.
    pub(crate) fn has_begun(&self) -> bool {
        let is_met = self.annotation(names::APPLIED_DRAIN) == self.annotation(names::DESIRED_DRAIN);
        (self.is_cordoned && (self.has_our_cordon() || self.drain_began().is_some()))
            || (self.drained_at().is_some() && is_met)
    }

    /// Whether it has been given a config, and neither the controller nor its daemon has acted on that yet.
    pub(crate) fn is_yet_to_begin(&self) -> bool {
        self.desired() != self.current()
            && !self.has_begun()
            && (self.wants_drain() || self.state() == DONE)
    }

    /// When it was drained, if it has not been back in service since.
    pub fn drained_at(&self) -> Option<Timestamp> {
        self.annotation(machine_api::names::REBOOTING).parse().ok()
    }

    pub fn is_updating(&self) -> bool {
        self.summary.is_updating
    }

    pub fn facts(&self) -> NodeFacts {
        NodeFacts {
            is_ready: self.is_ready,
            is_cordoned: self.is_cordoned,
            is_deleting: self.metadata.deletion_timestamp.is_some(),
            is_terminating: self.is_terminating,
            is_updating: self.is_updating(),
        }
    }

    pub fn has(&self, config: &str) -> bool {
        self.current() == config && self.desired() == config && self.state() != WORKING
    }
}

pub(crate) fn drain_request(config: &str) -> String {
    format!("drain-{config}")
}
