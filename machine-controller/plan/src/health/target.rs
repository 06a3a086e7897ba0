//! What one check finds wrong with one Machine.

use std::{sync::Arc, time::Duration};

use actuator_api::GoDuration;
use jiff::Timestamp;
use kit_plan::time::after;
use machine_api::{Machine, Phase, names};
use machine_disruption::{LONGEST_REBOOT, is_in_repair};

use super::{
    Observed,
    policy::{Policy, Rule},
};
use crate::{
    autoscaler,
    conditions::INSTANCE_EXISTS,
    node::{self, Node},
    record::Record,
};

/// A Machine that a check selects.
pub(super) struct Target {
    pub machine: Arc<Machine>,
    pub node: Option<Arc<Node>>,
    pub problem: Option<Problem>,
}

pub(super) struct Problem {
    pub cause: Cause,
    /// When it calls for a repair, if ever.
    pub due: Option<Timestamp>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("it has failed")]
    Failed,
    /// The check has no startup timeout, or the Machine is left to the cluster autoscaler.
    #[error("it has no Node")]
    NoNode,
    #[error("no Node joined within {}", GoDuration(*.0))]
    NoNodeWithin(Duration),
    #[error("Node {0} is gone")]
    NodeGone(String),
    #[error("Node {node} has had {}={} for {}", rule.type_, rule.status, GoDuration(rule.timeout))]
    Condition { node: String, rule: Rule },
    /// The Machine cannot be parsed, or it is unclear which Node is its own.
    #[error("{0}")]
    Unclear(String),
}

/// Any Node that may be the Machine's counts, since a Machine with no Node gets deleted. `nodeRef` alone
/// would miss a Node that has just registered, or registered again.
pub(super) fn node_of(machine: &Machine, seen: Observed<'_>) -> Result<Option<Arc<Node>>, String> {
    if seen.unreadable.contains(machine.uid()) {
        return Err("It cannot be parsed; see its events".into());
    }
    // A dead Node may still have a joining Machine's address, and must not make that Machine look unhealthy.
    let origin = match machine.node_ref().is_none() && crate::record::joins(machine) {
        true => node::Origin::JoinConfig { certified_at: None },
        false => node::Origin::Unknown,
    };
    let found = node::find(machine, machine.addresses(), true, origin, seen.nodes);
    found.map_err(|why| why.to_string())
}

impl Target {
    pub fn examine(machine: &Arc<Machine>, policy: &Policy, seen: Observed<'_>) -> Self {
        let at_once = |cause| Some(Problem { cause, due: Some(Timestamp::MIN) });
        let node = node_of(machine, seen);
        let problem = match (&node, machine.node_ref()) {
            _ if autoscaler::is_left_to_it(machine) => {
                Some(Problem { cause: Cause::NoNode, due: None })
            }
            _ if machine.is_in(Phase::Failed) && !seen.unreadable.contains(machine.uid()) => {
                at_once(Cause::Failed)
            }
            (Err(why), _) => Some(Problem { cause: Cause::Unclear(why.clone()), due: None }),
            (Ok(Some(node)), _) => first_broken(&policy.rules, node),
            (Ok(None), Some(to)) => at_once(Cause::NodeGone(to.name.clone().unwrap_or_default())),
            (Ok(None), None) => Some(Problem {
                cause: policy.startup.map_or(Cause::NoNode, Cause::NoNodeWithin),
                due: started(machine).zip(policy.startup).map(|(at, limit)| after(at, limit)),
            }),
        };
        Self { machine: machine.clone(), node: node.ok().flatten(), problem }
    }

    pub fn is_in_flight(&self) -> bool {
        is_in_repair(&self.machine.metadata)
    }

    pub fn is_healthy(&self) -> bool {
        self.problem.is_none() && !self.is_in_flight()
    }

    /// Whether the cloud has given notice that it takes the instance away. Holding its repair back
    /// would save no server, and lose the drain.
    pub fn is_terminating(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.is_terminating())
    }
}

/// When the startup timeout begins. An instance that was slow to be created still gets all of it, and so does
/// a Machine that starts again after it was left to the cluster autoscaler.
fn started(machine: &Machine) -> Option<Timestamp> {
    let exists = machine.condition(INSTANCE_EXISTS).filter(|condition| condition.is_true());
    let created = machine.metadata.creation_timestamp.as_ref();
    let times = exists.map(|c| &c.last_transition_time).into_iter().chain(created);
    let record = Record::of(machine).ok().flatten().unwrap_or_default();
    // A shortage is stored a moment before the status shows it.
    let resumed = record.shortage.map(|shortage| shortage.until).or(record.resumed_at);
    times.map(|time| time.0).chain(resumed).max()
}

/// Of the rules that the Node breaks, the one whose time is up first.
fn first_broken(rules: &[Rule], node: &Node) -> Option<Problem> {
    let broken = rules.iter().filter_map(|rule| {
        let mut conditions = node.conditions.iter();
        let found = conditions.find(|c| *c.type_ == rule.type_ && *c.status == rule.status)?;
        // A cloud that takes the instance away does not wait for a reboot.
        let is_excused =
            node.annotations.contains_key(names::REBOOTING) && rule.type_ != "Terminating";
        let timeout = if is_excused { rule.timeout.max(LONGEST_REBOOT) } else { rule.timeout };
        let due = found.since.or(node.created).map(|since| after(since, timeout));
        Some((Rule { timeout, ..rule.clone() }, due))
    });
    let (rule, due) = broken.min_by_key(|(_, due)| due.unwrap_or(Timestamp::MAX))?;
    Some(Problem { cause: Cause::Condition { node: node.name.clone(), rule }, due })
}
