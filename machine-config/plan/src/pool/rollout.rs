//! Which Nodes are told to take which config next.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kit_plan::{Event, Why, text::some_of};
use machine_config_api::names;
use serde_json::json;

use super::{Halt, Pool, halt, last_good};
use crate::{
    Cluster, Kind, Step,
    cluster::annotation,
    node::{DONE, Node, WORKING},
};

#[derive(Debug, Default)]
pub struct Rollout {
    pub steps: Vec<Step>,
    /// By pool, why no further Node starts.
    pub waits: BTreeMap<String, Why>,
}

/// `cluster` must show every step of the last call that was taken.
pub fn roll(cluster: &Cluster, pools: &[Pool<'_>], now: Timestamp) -> Rollout {
    let mut rollout = Rollout::default();
    let control_plane = cluster.nodes.iter().filter(|node| node.is_control_plane());
    let mut control_plane_out: Vec<&Node> =
        control_plane.map(AsRef::as_ref).filter(|node| cluster.is_unavailable(node)).collect();
    for pool in pools {
        if pool.is_inherited {
            rollout.waits.insert(pool.name().into(), inherited(pool));
        } else if cluster.config(pool.target()).is_none() || pool.target().is_empty() {
            continue;
        } else if halt(pool.object).is_some() {
            rollout.steps.extend(roll_back(pool, now));
        } else if let Some(step) = record_halt(pool, now) {
            rollout.steps.push(step);
        } else {
            let wait = advance(cluster, pool, &mut control_plane_out, &mut rollout.steps);
            rollout.waits.extend(wait.map(|wait| (pool.name().into(), wait)));
        }
    }
    rollout
}

fn inherited(pool: &Pool<'_>) -> Why {
    let name = pool.name();
    let key = names::MANAGE;
    Why::new(
        "Inherited",
        format!(
            "OpenShift configured this pool, so nothing is rolled out. See what would change with \
             `kubectl machine config diff {name}`, then `kubectl annotate mcp {name} {key}=true`"
        ),
    )
}

/// Records a Node's failure on its pool, since the rollback will clear the Node's own report. If no Node
/// has failed, removes the record of an earlier config.
fn record_halt(pool: &Pool<'_>, now: Timestamp) -> Option<Step> {
    let annotate =
        |value| Step::annotate(Kind::Pool, &pool.object.metadata, json!({names::HALTED: value}));
    let Some((node, reason)) =
        pool.members.iter().find_map(|it| Some((it.name(), pool.failure(it, now)?)))
    else {
        return annotation(&pool.object.metadata, names::HALTED).map(|_| annotate(None));
    };
    let event =
        Event::warning("Halted", format!("Node {node} failed to take {}: {reason}", pool.target()));
    let halt = Halt { config: pool.target().into(), node: node.into(), reason };
    Some(annotate(Some(json!(halt).to_string())).with_event(event))
}

/// Sends Nodes back from a halted config. Those on which the config works keep it.
fn roll_back(pool: &Pool<'_>, now: Timestamp) -> Vec<Step> {
    let back = |node: &&Node| {
        let target = pool.target();
        let good = last_good(pool.object);
        match node.current() {
            _ if node.desired() != target => None,
            current if current != target => Some(set_desired(node, current)),
            _ => (pool.failure(node, now).is_some() && !["", target].contains(&good))
                .then(|| set_desired(node, good)),
        }
    };
    pool.members.iter().filter_map(back).collect()
}

fn advance<'a>(
    cluster: &Cluster,
    pool: &Pool<'a>,
    control_plane_out: &mut Vec<&'a Node>,
    steps: &mut Vec<Step>,
) -> Option<Why> {
    let target = pool.target();
    let most = pool.max_unavailable().ok()?;
    let is_paused = pool.object.spec.paused;
    let mut out: Vec<&Node> =
        pool.members.iter().copied().filter(|it| cluster.is_unavailable(it)).collect();
    let mut behind: Vec<&Node> =
        pool.members.iter().copied().filter(|it| it.desired() != target).collect();
    if behind.is_empty() {
        return None;
    }
    // Updating one that is out of service already costs nothing.
    behind.sort_by_key(|node| !cluster.is_unavailable(node));

    let mut wait = None;
    let mut silent = Vec::new();
    for node in behind {
        let may_go = !is_paused && pool.refusal_of(cluster, node).is_none();
        let others = |all: &[&'a Node]| {
            all.iter().copied().filter(|it| it.name() != node.name()).collect::<Vec<_>>()
        };
        if node.desired() != node.current() {
            // It is out of service already, on its way to a config that is no longer wanted.
            if may_go || node.reported_error().is_some() {
                steps.push(set_desired(node, if may_go { target } else { node.current() }));
            }
        } else if node.state().is_empty() {
            silent.push(node.name());
        } else if !may_go || node.state() == WORKING {
        } else if cluster.is_in_repair(node) {
            let way_out = "It is updated once it is back";
            wait = wait.or(blocked_by("NodeInRepair", cluster, &[node], way_out));
        } else if out.len() - usize::from(cluster.is_unavailable(node)) >= most {
            let way_out = format!(
                "spec.maxUnavailable allows {most}. Bring Nodes back, delete them, or raise it"
            );
            wait = wait.or_else(|| blocked_by("MaxUnavailable", cluster, &others(&out), &way_out));
        } else if let Some(missing) = crate::drain::missing_member(cluster, node) {
            wait = wait.or(Some(missing));
        } else if cluster.needs_quorum(node) && !others(control_plane_out).is_empty() {
            let way_out =
                "The control plane is updated one Node at a time, with all others in service";
            let others = others(control_plane_out);
            wait = wait.or(blocked_by("ControlPlaneBusy", cluster, &others, way_out));
        } else {
            steps.push(set_desired(node, target));
            if !cluster.is_unavailable(node) {
                out.push(node);
                control_plane_out.extend(node.is_control_plane().then_some(node));
            }
        }
    }
    if is_paused {
        return Some(Why::new("Paused", "The pool is paused. Set spec.paused to false"));
    }
    let nodes = some_of(&silent, ", ");
    let no_daemon =
        format!("No machine-config-daemon has reported from {nodes}. Look at its pod there");
    wait.or((!silent.is_empty()).then(|| Why::new("NoDaemon", no_daemon)))
}

/// The wait for the Nodes in `by`, unless one of them is just updating, which is normal in a rollout.
fn blocked_by(reason: &'static str, cluster: &Cluster, by: &[&Node], way_out: &str) -> Option<Why> {
    let stuck = by.iter().filter(|node| !node.is_updating() || cluster.is_in_repair(node));
    let stuck: Vec<_> = stuck
        .filter_map(|it| Some(format!("Node {} {}", it.name(), cluster.outage(it)?)))
        .collect();
    (stuck.len() == by.len())
        .then(|| Why::new(reason, format!("{}. {way_out}", some_of(stuck, ", "))))
}

fn set_desired(node: &Node, config: &str) -> Step {
    let desired = Some(config).filter(|config| !config.is_empty());
    let mut annotations = json!({names::DESIRED: desired, names::MANAGE: "true"});
    // An old error would pass for a failure of this config.
    if node.reported_error().is_some() {
        (annotations[names::STATE], annotations[names::REASON]) = (DONE.into(), "".into());
    }
    let event = Event::normal(
        "SetDesiredConfig",
        format!("It is to have {}", desired.unwrap_or("no config")),
    );
    Step::annotate(Kind::Node, &node.metadata, annotations).with_event(event)
}
