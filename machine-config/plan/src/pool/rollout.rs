//! Which Nodes are told to take which config next.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kit_plan::{Event, Why};
use machine_config_api::names;
use serde_json::{Value, json};

use super::{Halt, Pool, admission, advance::Advance, halt, last_good, managed_nodes};
use crate::{
    Cluster, Kind, Step,
    cluster::annotation,
    drain,
    gates::{ClaimWrite, Gates},
    node::{DONE, Node},
};

#[derive(Debug, Default)]
pub struct Rollout {
    /// These Nodes' pods must be read, and the rollout planned again, before any step is taken.
    pub unread_pods: BTreeSet<String>,
    /// Whether a step passes the gate, which only what has just been read from the API server may decide.
    pub needs_fresh_read: bool,
    /// These come before the steps.
    pub claims: Vec<ClaimWrite>,
    pub steps: Vec<Step>,
    /// By pool, why no further Node starts.
    pub waits: BTreeMap<String, Why>,
    /// By Node, why it cannot be drained.
    pub blocked: BTreeMap<String, Why>,
}

impl Rollout {
    /// A second write from the same version of the Node could only conflict.
    pub(super) fn writes(&self, node: &Node) -> bool {
        self.steps.iter().any(|step| step.kind == Kind::Node && step.name() == node.name())
    }
}

/// `cluster` must show every step of the last call that was taken.
pub fn roll<'a>(cluster: &'a Cluster, pools: &'a [Pool<'a>], now: Timestamp) -> Rollout {
    let mut rollout = Rollout::default();
    // The gates look at many Machines, so they are set up only if some Node is behind.
    let mut advance = None;
    let set_up = || Advance::new(cluster, Gates::new(cluster, now), now);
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
            admission::report_blocked(cluster, pool, &mut rollout, now);
            if pool.members.iter().any(|node| node.desired() != pool.target()) {
                let wait = advance.get_or_insert_with(set_up).pool(pool, &mut rollout);
                rollout.waits.extend(wait.map(|wait| (pool.name().into(), wait)));
            }
        }
    }
    let written = rollout.steps.iter().filter(|step| step.kind == Kind::Node);
    let written = BTreeSet::from_iter(written.map(|step| step.name().to_owned()));
    for node in managed_nodes(cluster, pools) {
        let is_admission_due = drain::need(cluster, node) == Some(drain::Need::Admission);
        if (is_admission_due || node.is_yet_to_begin()) && !written.contains(node.name()) {
            advance.get_or_insert_with(set_up).admit(node, is_admission_due, &mut rollout);
        }
    }
    rollout.claims = advance.map(|it| it.gates.into_writes()).unwrap_or_default();
    rollout
}

fn inherited(pool: &Pool<'_>) -> Why {
    if let Err(why) = &pool.rendered
        && crate::openshift::is_hand_over_asked(pool.object)
    {
        return Why::new("HandOverRefused", why);
    }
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

pub(super) fn set_desired(node: &Node, config: &str) -> Step {
    let event = Event::normal(
        "SetDesiredConfig",
        format!("It is to have {}", if config.is_empty() { "no config" } else { config }),
    );
    let annotations = desire(node, config, node.is_yet_to_begin());
    Step::annotate(Kind::Node, &node.metadata, annotations).with_event(event)
}

/// The annotations that give the Node this config. With `withdraws`, its daemon's request for a drain is
/// taken back too, so that the Node holds no place even if the daemon is down.
pub(super) fn desire(node: &Node, config: &str, withdraws: bool) -> Value {
    let desired = Some(config).filter(|config| !config.is_empty());
    let mut annotations =
        json!({names::DESIRED: desired, names::MANAGE: "true", names::NEEDS_DRAIN: null});
    let withdraws = withdraws && node.wants_drain();
    if withdraws {
        annotations[names::DESIRED_DRAIN] = Value::Null;
        annotations[names::APPLIED_DRAIN] = Value::Null;
    }
    // An old error would pass for a failure of this config.
    if withdraws || node.reported_error().is_some() {
        (annotations[names::STATE], annotations[names::REASON]) = (DONE.into(), "".into());
    }
    annotations
}
