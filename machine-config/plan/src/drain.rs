//! Daemons' requests to be drained and uncordoned. `kit_plan::drain` plans the evictions themselves.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Taint};
use kit_plan::{Event, Why, drain::Obstacle, meta, text::some_of, time::after};
use machine_api::names::REBOOTING;
use machine_config_api::names;
use serde_json::{Value, json};

use crate::{
    Cluster, Kind, Step,
    forecast::{Destination, destination},
    node::{Node, OUR_CORDON, WAIVED},
};

/// After this long a drain is reported, and makes way for other Nodes that could go instead.
pub(crate) const PATIENCE: Duration = Duration::from_mins(10);

/// What a Node needs of the controller.
#[derive(Debug, PartialEq)]
pub enum Need {
    /// No pod has to be read to know what comes next.
    Known(Outcome),
    /// The gate's leave to begin its drain, which the rollout asks for.
    Admission,
    /// Evict its pods, and then take the step of [`drained`].
    Evictions,
}

/// How far a Node's drain or uncordon can go in one pass.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Write(Box<Step>),
    Wait(Why),
}

impl Outcome {
    pub fn wait(reason: &'static str, message: impl Into<String>) -> Self {
        Self::Wait(Why::new(reason, message))
    }
}

pub fn need(cluster: &Cluster, node: &Node) -> Option<Need> {
    if !node.is_drain_step_due() {
        return None;
    }
    let wait = |reason, message: &str| Some(Need::Known(Outcome::wait(reason, message)));
    if cluster.is_in_repair(node) {
        return wait("NodeInRepair", "it is being repaired or removed, which comes first");
    }
    if !node.wants_drain() {
        let unready = "it is not Ready after its update, and stays cordoned. Look at its kubelet";
        return match node.drained_at().is_some() && !node.is_ready {
            true => wait("NodeNotReady", unready),
            false => Some(Need::Known(Outcome::Write(uncordon(node).into()))),
        };
    }
    // Another control-plane Node may have gone out of service since the rollout chose this Node.
    if let Some(wait) = missing_member(cluster, node) {
        return Some(Need::Known(Outcome::Wait(wait)));
    }
    let mut others = cluster.control_plane_nodes().filter(|it| it.name() != node.name());
    if cluster.needs_quorum(node)
        && let Some(outage) =
            others.find_map(|it| Some(format!("{} {}", it.name(), cluster.outage(it)?)))
    {
        return wait("ControlPlaneBusy", &format!("it is not drained while {outage}"));
    }
    let is_draining = node.is_cordoned && node.has_begun() && !cluster.has_one_node();
    Some(if is_draining { Need::Evictions } else { Need::Admission })
}

/// The wait of a control-plane Node while a Machine of the control plane has no Node.
pub(crate) fn missing_member(cluster: &Cluster, node: &Node) -> Option<Why> {
    let machine = cluster.needs_quorum(node).then(|| cluster.missing_member())??;
    let why =
        format!("the control plane's Machine {machine} has no Node. Bring it back, or delete it");
    Some(Why::new("ControlPlaneBusy", why))
}

/// Whether its pods have been leaving for longer than [`PATIENCE`].
pub(crate) fn is_overdue(node: &Node, now: Timestamp) -> bool {
    let is_draining =
        node.wants_drain() && node.has_begun() && !node.is_drained_for(node.desired());
    is_draining && node.drain_began().is_none_or(|began| after(began, PATIENCE) <= now)
}

fn uncordon(node: &Node) -> Step {
    let request = Some(node.annotation(names::DESIRED_DRAIN)).filter(|it| !it.is_empty());
    let event = node.has_our_cordon().then(|| Event::normal("Uncordon", "It is back in service"));
    let patch = release(node, json!({names::APPLIED_DRAIN: request}));
    Step { event, ..Step::patch(Kind::Node, &node.metadata, patch) }
}

/// The patch that sets these annotations, and removes all that a drain has put on the Node. A cordon that was
/// there before the drain is the administrator's, and stays.
pub(crate) fn release(node: &Node, mut annotations: Value) -> Value {
    for key in [names::CORDON, names::DRAIN_BEGAN, REBOOTING] {
        annotations[key] = Value::Null;
    }
    let mut patch = without_our_cordon(node, annotations);
    let others = others_taints(node);
    if others.len() < node.taints.len() {
        patch["spec"]["taints"] = json!(others);
    }
    patch
}

fn without_our_cordon(node: &Node, annotations: Value) -> Value {
    let mut patch = json!({"metadata": {"annotations": annotations}});
    if node.has_our_cordon() {
        patch["spec"] = json!({"unschedulable": null});
    }
    patch
}

fn others_taints(node: &Node) -> Vec<Taint> {
    node.taints.iter().filter(|taint| taint.key != names::DRAINED_TAINT).cloned().collect()
}

/// The first step of a drain that the gate has admitted. A cluster's only Node is neither cordoned nor drained.
pub(crate) fn begin(cluster: &Cluster, node: &Node, now: Timestamp) -> Step {
    if cluster.has_one_node() {
        let why = "It is the cluster's only Node, so it is updated with its pods on it";
        return Step::patch(Kind::Node, &node.metadata, waive_cordon(node, now))
            .with_event(Event::normal("DrainSkipped", why));
    }
    let annotations = json!({names::DRAIN_BEGAN: format!("{now:.0}"), names::APPLIED_DRAIN: null});
    let mut patch = json!({"metadata": {"annotations": annotations}});
    if !node.is_cordoned {
        patch["metadata"]["annotations"][names::CORDON] = OUR_CORDON.into();
        patch["spec"] = json!({"unschedulable": true});
    }
    let event = Event::normal("Cordon", format!("It is drained for {}", node.desired()));
    Step::patch(Kind::Node, &node.metadata, patch).with_event(event)
}

/// Tells the daemon to go ahead, and health checks that the Node will be away.
fn go_ahead(node: &Node, now: Timestamp) -> Value {
    json!({
        names::APPLIED_DRAIN: node.annotation(names::DESIRED_DRAIN),
        REBOOTING: format!("{now:.0}"),
        names::MADE_WAY: null,
    })
}

fn waive_cordon(node: &Node, now: Timestamp) -> Value {
    let mut annotations = go_ahead(node, now);
    annotations[names::CORDON] = WAIVED.into();
    without_our_cordon(node, annotations)
}

/// What a drain does with the controller's own pod.
#[derive(Debug, Default, PartialEq)]
pub enum OwnPod {
    /// It is evicted like any other, or is on another Node.
    #[default]
    Leaves,
    /// It leaves once this Node is back from its update.
    WaitsFor(String),
    Stays,
}

impl OwnPod {
    /// Only the controller uncordons a Node. So its pod goes only if a successor can start somewhere else.
    pub fn on(cluster: &Cluster, node: &Node, pod: &Pod, now: Timestamp) -> Self {
        match destination(cluster, node, pod, Node::is_updating) {
            _ if meta::controller(&pod.metadata).is_none() => Self::Stays,
            Destination::InService => Self::Leaves,
            Destination::Updating(other) if !is_overdue(node, now) => Self::WaitsFor(other),
            Destination::Updating(_) | Destination::Nowhere => Self::Stays,
        }
    }
}

/// What follows once all other pods have left.
pub fn drained(node: &Node, own_pod: &OwnPod, now: Timestamp) -> Outcome {
    let patch = match own_pod {
        OwnPod::WaitsFor(other) => {
            let why = format!("the controller's own pod moves once Node {other} has been updated");
            return Outcome::wait("NodeUpdating", why);
        }
        // A shutdown or a long reboot ends the pod, and no successor could start on a cordoned Node.
        OwnPod::Stays if node.has_our_cordon() => {
            let taint = Taint {
                key: names::DRAINED_TAINT.into(),
                effect: "NoSchedule".into(),
                ..Taint::default()
            };
            let mut patch = waive_cordon(node, now);
            patch["spec"]["taints"] = json!([others_taints(node), vec![taint]].concat());
            patch
        }
        OwnPod::Leaves | OwnPod::Stays => json!({"metadata": {"annotations": go_ahead(node, now)}}),
    };
    Outcome::Write(Step::patch(Kind::Node, &node.metadata, patch).into())
}

/// What holds evictions up, in a pool's words.
pub fn explain(obstacle: &Obstacle) -> Outcome {
    match obstacle {
        Obstacle::Terminating(pods) => {
            let pods = some_of(pods, ", ");
            Outcome::wait("PodsTerminating", format!("Waiting for evicted pods to stop: {pods}"))
        }
        Obstacle::Refused(pods) => {
            let each = pods.iter().map(|(pod, why)| format!("pod {pod} cannot be evicted: {why}"));
            let way_out = "Let the pods move, or relax the budget";
            Outcome::wait("EvictionRefused", format!("{}. {way_out}", some_of(each, "; ")))
        }
    }
}
