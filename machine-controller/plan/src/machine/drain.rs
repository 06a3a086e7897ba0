//! Getting the workloads off a deleted Machine's Node: pre-drain hooks, cordon, eviction.

use std::{sync::Arc, time::Duration};

use actuator_api::GoDuration;
use jiff::Timestamp;
use kit_plan::{
    drain::{Drain, Next},
    time::{after, sooner},
};
use machine_api::{Condition, names};
use serde_json::json;

use super::{Flow, Planner, Step, Stop, Verb, Wait};
use crate::{
    Blocked,
    conditions::DRAINED,
    node::{Health, Node},
};

/// Why a `Drained` condition is true. It converts to and from the condition's reason.
#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::IntoStaticStr)]
pub(super) enum DrainEnd {
    /// As in OpenShift, a drain that finished has no reason.
    #[strum(serialize = "")]
    Finished,
    NoNode,
    #[strum(serialize = "DrainExcluded")]
    Excluded,
    #[strum(serialize = "DrainTimedOut")]
    TimedOut,
    InstanceGone,
}

impl DrainEnd {
    pub fn of(drained: &Condition) -> Self {
        drained.reason.parse().unwrap_or(Self::Finished)
    }

    /// A Node may join after the drain was skipped for the lack of one, or may go back into service.
    fn still_holds_for(self, node: &Node) -> bool {
        match self {
            Self::Excluded => true,
            Self::NoNode => false,
            Self::InstanceGone => !node.is_alive(),
            Self::Finished | Self::TimedOut => node.cordoned,
        }
    }
}

impl Planner<'_> {
    /// Passes once the workloads have left, or need not.
    pub(super) fn require_drained(&mut self) -> Flow<()> {
        let stored = self.machine.condition(DRAINED).filter(|condition| condition.is_true());
        if let Some(end) = stored.map(DrainEnd::of) {
            match self.node() {
                Some(node) if !end.still_holds_for(&node) => {}
                Some(node) if end == DrainEnd::Finished && self.has_pods_again(&node)? => {}
                _ => return Ok(()),
            }
        }
        let hooks = &self.machine.spec.lifecycle_hooks.pre_drain;
        if !hooks.is_empty() {
            return Err(Blocked::PreDrainHooks(hooks.clone()).into());
        }
        if stored.is_some() {
            // Stored before the cordon, which would make the old condition look true again.
            let again = Condition::new(DRAINED, Some(false), self.now);
            self.drained = Some(again.because("Draining", "Its Node has been back in service"));
            self.require_drained_stored()?;
        }
        self.require_no_unknown_node()?;
        self.require_quorum()?;
        let (end, message) = match self.node() {
            None => (DrainEnd::NoNode, "It has no Node to drain".into()),
            Some(_) if self.machine.annotation(names::EXCLUDE_NODE_DRAINING).is_some() => (
                DrainEnd::Excluded,
                format!("It has the annotation {}", names::EXCLUDE_NODE_DRAINING),
            ),
            Some(node) => self.drain(&node)?,
        };
        self.drained =
            Some(Condition::new(DRAINED, Some(true), self.now).because(end.into(), message));
        Ok(())
    }

    /// Someone may have uncordoned the Node after its drain, and cordoned it again once it had new pods. So
    /// each process lists the pods once, whatever the stored condition says.
    fn has_pods_again(&self, node: &Node) -> Flow<bool> {
        match self.memory.drain.next(node.health == Health::Unreachable, self.now) {
            _ if self.memory.calls.was_delete_answered() => Ok(false),
            Next::List => Err(self.request(Step::ListPods { node: node.name.clone() })),
            next => Ok(!matches!(next, Next::Done)),
        }
    }

    /// Once the drain is over, gives how it ended and the message of the `Drained` condition.
    fn drain(&mut self, node: &Arc<Node>) -> Flow<(DrainEnd, String)> {
        self.cordon(node)?;
        let (blocked, retry_at) =
            match self.memory.drain.next(node.health == Health::Unreachable, self.now) {
                Next::Done => {
                    return Ok((DrainEnd::Finished, format!("Node {} is drained", node.name)));
                }
                Next::List => return Err(self.request(Step::ListPods { node: node.name.clone() })),
                Next::Evict { pods, grace_seconds }
                    if self.drain_deadline().0.is_none_or(|end| self.now < end) =>
                {
                    return Err(Stop::Do(Step::Evict { pods, grace_seconds }));
                }
                Next::Evict { pods, .. } => {
                    (Blocked::PodsLeaving(pods.iter().map(ToString::to_string).collect()), None)
                }
                Next::Wait(obstacle, retry_at) => (obstacle.into(), retry_at),
            };
        let (deadline, complaint) = self.drain_deadline();
        if deadline.is_some_and(|end| end <= self.now) {
            let left = self.machine.condition(DRAINED).map_or("", |condition| &condition.message);
            return Ok((
                DrainEnd::TimedOut,
                format!("The drain of Node {} ran out of time. {left}", node.name),
            ));
        }
        let is_refused = matches!(blocked, Blocked::Evictions(_));
        // A budget protects pods that run. On an instance that is gone none does, and one that tolerates
        // the Node's NoExecute taint is never removed.
        let may_be_gone = is_refused && !node.is_alive();
        if may_be_gone && self.memory.calls.proved_absent(Verb::Exists) {
            let why = format!("The pods of Node {} went with its instance", node.name);
            return Ok((DrainEnd::InstanceGone, why));
        }
        // The Exists that must come before Delete is sent while pods are stopping, when it costs no time.
        let has_looked = self.memory.calls.answer().is_some_and(|it| it.to.is_for_deletion);
        let look = if may_be_gone || (!is_refused && node.is_alive() && !has_looked) {
            match self.cloud().and_then(|cloud| self.call(&cloud, Verb::Exists)) {
                Err(Stop::Wait(wait)) => *wait,
                Err(step) => return Err(step),
            }
        } else {
            Wait::default()
        };
        let reason = if is_refused { "DrainError" } else { "Draining" };
        let message = format!("{blocked}{complaint}");
        self.drained =
            Some(Condition::new(DRAINED, Some(false), self.now).because(reason, message));
        let until = sooner(sooner(retry_at, deadline), look.until);
        let watch_pods = Some(node.name.clone());
        Err(Wait { blocked: Some(blocked), until, watch_pods, queue: look.queue }.into())
    }

    /// When the drain's time limit ends, and what is wrong with its annotation. The clock starts when
    /// `Drained` is first stored as false, so hooks do not use it up and a restart does not reset it.
    fn drain_deadline(&self) -> (Option<Timestamp>, String) {
        let began = self.machine.condition(DRAINED).filter(|condition| !condition.is_true());
        match self.machine.annotation(names::DRAIN_TIMEOUT).map(str::parse) {
            // As with `kubectl drain --timeout`, zero means no limit.
            None | Some(Ok(GoDuration(Duration::ZERO))) => (None, String::new()),
            // The stored time is rounded down to a second.
            Some(Ok(GoDuration(limit))) => (
                began.map(|c| after(c.last_transition_time.0, limit + Duration::from_secs(1))),
                String::new(),
            ),
            Some(Err(why)) => (None, format!(". {} is ignored: {why}", names::DRAIN_TIMEOUT)),
        }
    }

    fn cordon(&mut self, node: &Arc<Node>) -> Flow<()> {
        let is_draining =
            |node: &Node| node.cordoned && node.annotations.contains_key(names::DRAINING);
        let exclusive = node.is_control_plane();
        if is_draining(node) || (node.cordoned && !exclusive) {
            return Ok(());
        }
        // Control-plane Nodes drain one at a time. An unreachable one need not wait: it serves nothing, and the
        // Node ahead of it may be waiting for it to leave the quorum.
        if exclusive && node.health != Health::Unreachable {
            // A Node that someone else cordoned is out of service already, and may go first.
            let others =
                self.seen.nodes.control_plane().into_iter().filter(|other| other.uid != node.uid);
            let busy =
                others.filter(|other| is_draining(other) || (other.cordoned && !node.cordoned));
            if let Some(node) = busy.map(|other| other.name.clone()).min() {
                return Err(Blocked::ControlPlaneBusy { node }.into());
            }
        }
        self.memory.drain = Drain::default();
        let patch = json!({
            "metadata": {"uid": node.uid, "annotations": {names::DRAINING: self.machine.key()}},
            "spec": {"unschedulable": true},
        });
        Err(self.request(Step::PatchNode { node: node.clone(), patch, exclusive }))
    }

    pub(super) fn require_drained_stored(&self) -> Flow<()> {
        if self.drained.is_some() { self.require_status_stored() } else { Ok(()) }
    }
}
