//! What one check finds wrong with one Machine.

use std::{fmt, sync::Arc, time::Duration};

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
    conditions::INSTANCE_EXISTS,
    node::{self, Node},
};

/// A Machine that a check selects.
pub(super) struct Target<'a> {
    pub machine: &'a Arc<Machine>,
    pub node: Option<Arc<Node>>,
    pub ailment: Option<Ailment>,
}

pub(super) struct Ailment {
    pub cause: Cause,
    /// When it calls for a repair, if ever.
    pub due: Option<Timestamp>,
}

pub(super) enum Cause {
    Failed,
    NoNode(Option<Duration>),
    NodeGone(String),
    Condition {
        node: String,
        rule: Rule,
    },
    /// Which Node is its own, or what its status says, is not known.
    Unclear(String),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed => f.write_str("it has failed"),
            Self::NoNode(None) => f.write_str("it has no Node"),
            Self::NoNode(Some(limit)) => write!(f, "no Node joined within {}", GoDuration(*limit)),
            Self::NodeGone(node) => write!(f, "Node {node} is gone"),
            Self::Condition { node, rule: Rule { type_, status, timeout } } => {
                write!(f, "Node {node} has had {type_}={status} for {}", GoDuration(*timeout))
            }
            Self::Unclear(why) => f.write_str(why),
        }
    }
}

/// Any Node that may be the Machine's counts, since the lack of one gets it destroyed: `nodeRef`
/// lags behind a Node that has just registered, or registered again.
pub(super) fn node_of(machine: &Machine, seen: Observed<'_>) -> Result<Option<Arc<Node>>, String> {
    if seen.unreadable.contains(machine.uid()) {
        return Err("It cannot be parsed; see its events".into());
    }
    // The last holder of a joining Machine's address would make it look long unhealthy.
    let origin = match machine.node_ref().is_none() && crate::record::joins(machine) {
        true => node::Origin::JoinConfig { certified_at: None },
        false => node::Origin::Unknown,
    };
    let found = node::find(machine, machine.addresses(), true, origin, seen.nodes);
    found.map_err(|why| why.to_string())
}

impl<'a> Target<'a> {
    pub fn examine(machine: &'a Arc<Machine>, policy: &Policy, seen: Observed<'_>) -> Self {
        let at_once = |cause| Some(Ailment { cause, due: Some(Timestamp::MIN) });
        let node = node_of(machine, seen);
        let ailment = match (&node, machine.node_ref()) {
            _ if machine.is_in(Phase::Failed) && !seen.unreadable.contains(machine.uid()) => {
                at_once(Cause::Failed)
            }
            (Err(why), _) => Some(Ailment { cause: Cause::Unclear(why.clone()), due: None }),
            (Ok(Some(node)), _) => first_broken(&policy.rules, node),
            (Ok(None), Some(to)) => at_once(Cause::NodeGone(to.name.clone().unwrap_or_default())),
            (Ok(None), None) => Some(Ailment {
                cause: Cause::NoNode(policy.startup),
                due: started(machine).zip(policy.startup).map(|(at, limit)| after(at, limit)),
            }),
        };
        Self { machine, node: node.ok().flatten(), ailment }
    }

    pub fn is_in_flight(&self) -> bool {
        is_in_repair(&self.machine.metadata)
    }

    pub fn is_healthy(&self) -> bool {
        self.ailment.is_none() && !self.is_in_flight()
    }

    /// Whether the cloud has given notice that it takes the instance away. Holding its repair back
    /// would save no server, and lose the drain.
    pub fn is_doomed(&self) -> bool {
        let mut conditions = self.node.iter().flat_map(|node| &node.conditions);
        conditions.any(|c| (&*c.type_, &*c.status) == ("Terminating", "True"))
    }
}

/// An instance that was long in coming still gets the whole of its time to boot.
fn started(machine: &Machine) -> Option<Timestamp> {
    let exists = machine.condition(INSTANCE_EXISTS).filter(|condition| condition.is_true());
    let created = machine.metadata.creation_timestamp.as_ref();
    exists.map(|c| &c.last_transition_time).into_iter().chain(created).map(|time| time.0).max()
}

/// Of the rules that the Node breaks, the one whose time is up first.
fn first_broken(rules: &[Rule], node: &Node) -> Option<Ailment> {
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
    Some(Ailment { cause: Cause::Condition { node: node.name.clone(), rule }, due })
}
