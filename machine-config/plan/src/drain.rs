//! Daemons' requests to be drained and uncordoned. `kit_plan::drain` plans the evictions themselves.

use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Pod, Taint, Toleration},
    policy::v1::PodDisruptionBudget,
};
use kit_plan::{
    Event, Why,
    drain::Obstacle,
    pdb::{self, Verdict},
    text::some_of,
};
use machine_api::names::REBOOTING;
use machine_config_api::names;
use serde_json::json;

use crate::{Cluster, Kind, Step, node::Node};

/// What a Node needs of the controller.
#[derive(Debug, PartialEq)]
pub enum Need {
    /// No pod has to be read to know what comes next.
    Known(Outcome),
    /// Read its pods and their budgets, for [`cordon`].
    Forecast,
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
    let request = node.annotation(names::DESIRED_DRAIN);
    let is_met = request == node.annotation(names::APPLIED_DRAIN);
    let is_ours = !node.annotation(names::CORDON).is_empty();
    let is_away = node.drained_at().is_some();
    let is_due = if node.wants_drain() {
        !(is_met && node.is_cordoned)
    } else {
        is_ours || is_away || !is_met
    };
    if !is_due {
        return None;
    }
    let wait = |reason, message: &str| Some(Need::Known(Outcome::wait(reason, message)));
    if cluster.is_in_repair(node) {
        return wait("NodeInRepair", "it is being repaired or removed, which comes first");
    }
    if !node.wants_drain() {
        let unready = "it is not Ready after its update, and stays cordoned. Look at its kubelet";
        return match is_away && !node.is_ready {
            true => wait("NodeNotReady", unready),
            false => Some(Need::Known(Outcome::Write(uncordon(node, is_ours).into()))),
        };
    }
    // Another control-plane Node may have gone out of service since the rollout chose this Node.
    if let Some(wait) = missing_member(cluster, node) {
        return Some(Need::Known(Outcome::Wait(wait)));
    }
    let mut others =
        cluster.nodes.iter().filter(|it| it.is_control_plane() && it.name() != node.name());
    let outage = others.find_map(|it| Some(format!("{} {}", it.name(), cluster.outage(it)?)));
    if let Some(outage) = outage.filter(|_| cluster.needs_quorum(node)) {
        return wait("ControlPlaneBusy", &format!("it is not drained while {outage}"));
    }
    Some(if node.is_cordoned { Need::Evictions } else { Need::Forecast })
}

/// The wait of a control-plane Node while a Machine of the control plane has no Node.
pub(crate) fn missing_member(cluster: &Cluster, node: &Node) -> Option<Why> {
    let machine = cluster.needs_quorum(node).then(|| cluster.missing_member())??;
    let why =
        format!("the control plane's Machine {machine} has no Node. Bring it back, or delete it");
    Some(Why::new("ControlPlaneBusy", why))
}

/// A cordon that was there before the drain is the administrator's, and stays.
fn uncordon(node: &Node, is_ours: bool) -> Step {
    let request = Some(node.annotation(names::DESIRED_DRAIN)).filter(|it| !it.is_empty());
    let annotations = json!({names::APPLIED_DRAIN: request, names::CORDON: null, REBOOTING: null});
    let mut patch = json!({"metadata": {"annotations": annotations}});
    if is_ours {
        patch["spec"] = json!({"unschedulable": null});
    }
    let event = is_ours.then(|| Event::normal("Uncordon", "It is back in service"));
    Step { event, ..Step::patch(Kind::Node, &node.metadata, patch) }
}

/// The cordon, unless the drain could not end. `pods` are those that it would evict.
pub fn cordon(
    cluster: &Cluster,
    node: &Node,
    pods: &[Pod],
    budgets: &[PodDisruptionBudget],
) -> Outcome {
    let elsewhere = || {
        cluster.nodes.iter().filter(|it| it.name() != node.name() && cluster.outage(it).is_none())
    };
    for it in pdb::judge(budgets, pods).into_iter().filter(|it| it.verdict != Verdict::Allows) {
        let name = &it.name;
        let mut own = pods.iter().filter(|pod| it.pods.contains(&pdb::key(*pod)));
        let why = if it.verdict == Verdict::Overlaps {
            let pods = some_of(&it.pods, ", ");
            format!(
                "no pod with two disruption budgets can be evicted, and {name} shares {pods} with another. Remove one"
            )
        } else if let Some(pod) = own.find(|pod| !elsewhere().any(|other| fits(pod, other))) {
            format!(
                "the disruption budget {name} lets pod {} go only for a replacement, and no other Node in service \
                 suits its node selector, affinity and tolerations. Add such a Node, or relax the budget",
                pdb::key(pod)
            )
        } else {
            continue;
        };
        return Outcome::wait(
            "DrainImpossible",
            format!("it is not cordoned, since its drain could not end: {why}"),
        );
    }
    let annotations = json!({names::CORDON: "true", names::APPLIED_DRAIN: null});
    let patch = json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}});
    let event = Event::normal("Cordon", format!("It is drained for {}", node.desired()));
    Outcome::Write(Step::patch(Kind::Node, &node.metadata, patch).with_event(event).into())
}

/// Tells the daemon to go ahead, and health checks that the Node will be away.
pub fn drained(node: &Node, now: Timestamp) -> Outcome {
    let request = node.annotation(names::DESIRED_DRAIN);
    let annotations = json!({names::APPLIED_DRAIN: request, REBOOTING: format!("{now:.0}")});
    Outcome::Write(Step::annotate(Kind::Node, &node.metadata, annotations).into())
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

/// By the rules that no change of load can alter. Resources, ports and other pods are not counted.
fn fits(pod: &Pod, node: &Node) -> bool {
    let Some(spec) = &pod.spec else { return true };
    let mut selector = spec.node_selector.iter().flatten();
    let affinity = spec.affinity.as_ref().and_then(|it| it.node_affinity.as_ref());
    let required =
        affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
    let is_tolerated =
        |taint: &Taint| spec.tolerations.iter().flatten().any(|it| tolerates(it, taint));
    selector.all(|(key, value)| node.labels().get(key) == Some(value))
        && required.is_none_or(|it| it.node_selector_terms.iter().any(|term| satisfies(node, term)))
        && node.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule").all(is_tolerated)
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let any_or = |field: &Option<String>, value: &str| ["", value].contains(&text(field).as_str());
    any_or(&toleration.key, &taint.key)
        && any_or(&toleration.effect, &taint.effect)
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
}

fn satisfies(node: &Node, term: &NodeSelectorTerm) -> bool {
    let holds = |rule: &NodeSelectorRequirement, value: Option<&str>| {
        let values = rule.values.as_deref().unwrap_or_default();
        let is_in = values.iter().any(|it| Some(it.as_str()) == value);
        let numbers = || value?.parse::<i64>().ok().zip(values.first()?.parse::<i64>().ok());
        match rule.operator.as_str() {
            "In" => is_in,
            "NotIn" => !is_in,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(own, bound)| own > bound),
            "Lt" => numbers().is_some_and(|(own, bound)| own < bound),
            _ => true,
        }
    };
    let label = |rule: &NodeSelectorRequirement| node.labels().get(&rule.key).map(String::as_str);
    term.match_expressions.iter().flatten().all(|rule| holds(rule, label(rule)))
        && term.match_fields.iter().flatten().all(|rule| holds(rule, Some(node.name())))
}
