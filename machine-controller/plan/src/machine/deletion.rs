//! A Machine that is being deleted: hooks, cordon, eviction, hooks, instance, Node, claims, finalizer.

use std::{sync::Arc, time::Duration};

use actuator_api::GoDuration;
use jiff::Timestamp;
use machine_api::{Condition, names};
use serde_json::json;

use super::{Flow, Planner, Step, Stop, Verb, Wait, cloud::Cloud};
use crate::{
    Blocked, Event,
    conditions::{DRAINED, shorten},
    drain::Next,
    node::{self, Health, Node},
    record::State,
    time::{after, sooner},
};

/// How long volumes get to detach. A DaemonSet's never do.
const VOLUME_WAIT: Duration = Duration::from_secs(120);

/// A look can go stale in the queue for `Delete`. Past this many new ones, that queue might never end.
const LOOKS_REDONE: u8 = 3;

/// The reasons of a true `Drained` condition, besides none at all for a drain that finished.
pub(super) const NO_NODE: &str = "NoNode";
pub(super) const EXCLUDED: &str = "DrainExcluded";
pub(super) const TIMED_OUT: &str = "DrainTimedOut";

impl Planner<'_> {
    pub(super) fn delete(&mut self) -> Flow {
        self.require_no_call()?;
        if !self.memory.proved_nothing(Verb::Delete) {
            self.evacuate()?;
            let hooks = &self.machine.spec.lifecycle_hooks.pre_terminate;
            if !hooks.is_empty() {
                return Err(Blocked::PreTerminateHooks(hooks.clone()).into());
            }
            if !self.has_made_nothing() {
                // Stored first: a restart must not begin a drain's time limit anew, and once the
                // instance is gone only these addresses lead to its Node.
                self.require_drained_stored()?;
                if self.addresses() != self.machine.addresses() {
                    self.require_status_stored()?;
                }
                self.require_volumes_detached()?;
                let cloud = self.cloud()?;
                self.require_creates_expired(&cloud)?;
                self.require_instance_looked_for()?;
                return self.call(&cloud, Verb::Delete);
            }
        } else if matches!(self.state(), Some(State::Abandoned { .. })) {
            // That Delete may have been the attempt's, which no hook has agreed to.
            return Err(self.close(None));
        }
        self.remove_node()?;
        self.release_claims(&[])?;
        self.require_token_removed()?;

        let mut finalizers = self.machine.metadata.finalizers.clone().unwrap_or_default();
        finalizers.retain(|name| name != names::FINALIZER);
        let event = Event::normal("Delete", "Nothing of it remains in the cloud");
        Err(self.patch(json!({"metadata": {"finalizers": finalizers}}), Some(event)))
    }

    /// Passes once the workloads have left, or need not.
    fn evacuate(&mut self) -> Flow<()> {
        let stored = self.machine.condition(DRAINED).filter(|condition| condition.is_true());
        // A Node may join after a drain was skipped for the lack of one, or go back into service.
        let holds_for =
            |node: &Node, reason: &str| reason == EXCLUDED || (reason != NO_NODE && node.cordoned);
        if let Some(stored) = stored {
            match self.node() {
                Some(node) if !holds_for(&node, &stored.reason) => {}
                Some(node) if stored.reason.is_empty() && self.has_pods_again(&node)? => {}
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
        self.require_instance_looked_for()?;
        let (reason, message) = match self.node() {
            None => (NO_NODE, "It has no Node to drain".into()),
            Some(_) if self.machine.annotation(names::EXCLUDE_NODE_DRAINING).is_some() => {
                (EXCLUDED, format!("It has the annotation {}", names::EXCLUDE_NODE_DRAINING))
            }
            Some(node) => self.drain(&node)?,
        };
        self.drained =
            Some(Condition::new(DRAINED, Some(true), self.now).because(reason, shorten(message)));
        Ok(())
    }

    /// The cordon may be newer than the end of the drain, so each process looks for itself.
    fn has_pods_again(&self, node: &Node) -> Flow<bool> {
        match self.memory.drain.next(node.health == Health::Unreachable, self.now) {
            _ if self.memory.is_released() => Ok(false),
            Next::List => Err(self.request(Step::ListPods { node: node.name.clone() })),
            next => Ok(!matches!(next, Next::Done)),
        }
    }

    /// Where a create is repeatable only by its name, a late copy would make the instance again,
    /// under an ID that ties no Node to the Machine.
    fn require_creates_expired(&self, cloud: &Cloud) -> Flow<()> {
        let behaviour = &cloud.description.behaviour;
        if behaviour.create_is_repeatable
            && self.machine.provider_id().is_some()
            && let Some(visible_by) = self.visible_by(cloud)
            && let Ok(until) = visible_by.checked_sub(behaviour.visibility_window)
            && self.now < until
        {
            return Err(Blocked::LateCreate { until }.until(until));
        }
        Ok(())
    }

    /// An instance that was never recorded may have joined the cluster and taken workloads.
    fn require_instance_looked_for(&mut self) -> Flow<()> {
        let is_in_line = self.seen.turn.is_some() || self.memory.is_queued;
        if (!is_in_line || self.memory.looks_redone < LOOKS_REDONE)
            && self.memory.looked_until.take_if(|until| *until <= self.now).is_some()
        {
            self.memory.looks_redone += u8::from(is_in_line);
        }
        // A Delete that cannot see the instance yet would leave it running, and its Node unmatched.
        let is_hidden = matches!(self.state(), Some(State::Settled { visible_by: Some(by), .. }) if self.now < *by);
        let is_accounted_for = if is_hidden {
            let was_read = self.memory.answer.as_ref().is_some_and(|a| a.to.verb != Verb::Create);
            self.memory.is_released() || (was_read && self.memory.instance().is_some())
        } else {
            self.memory.looked_until.is_some()
                || (self.is_confirmed() && !self.addresses().is_empty())
        };
        if !(is_accounted_for || self.node().is_some() || self.has_made_nothing()) {
            self.call(&self.cloud()?, Verb::Exists)?;
        }
        Ok(())
    }

    /// Gives the reason and message of the `Drained` condition once the drain is over.
    fn drain(&mut self, node: &Arc<Node>) -> Flow<(&'static str, String)> {
        self.cordon(node)?;
        let (blocked, retry_at) =
            match self.memory.drain.next(node.health == Health::Unreachable, self.now) {
                Next::Done => return Ok(("", format!("Node {} is drained", node.name))),
                Next::List => return Err(self.request(Step::ListPods { node: node.name.clone() })),
                Next::Evict { pods, grace_seconds }
                    if self.drain_deadline().0.is_none_or(|end| self.now < end) =>
                {
                    return Err(Stop::Do(Step::Evict { pods, grace_seconds }));
                }
                Next::Evict { pods, .. } => {
                    (Blocked::PodsLeaving(pods.iter().map(ToString::to_string).collect()), None)
                }
                Next::Wait(blocked, retry_at) => (blocked, retry_at),
            };
        let (deadline, complaint) = self.drain_deadline();
        if deadline.is_some_and(|end| end <= self.now) {
            let left = self.machine.condition(DRAINED).map_or("", |condition| &condition.message);
            return Ok((
                TIMED_OUT,
                format!("The drain of Node {} ran out of time. {left}", node.name),
            ));
        }
        let reason =
            if matches!(blocked, Blocked::Evictions(_)) { "DrainError" } else { "Draining" };
        let message = shorten(format!("{blocked}{complaint}"));
        self.drained =
            Some(Condition::new(DRAINED, Some(false), self.now).because(reason, message));
        let (until, watch_pods) = (sooner(retry_at, deadline), Some(node.name.clone()));
        Err(Wait { blocked: Some(blocked), until, watch_pods, queue: None }.into())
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
        if exclusive {
            // A Node that someone else cordoned is out of service already, and may go first.
            let others =
                self.seen.nodes.control_plane().into_iter().filter(|other| other.uid != node.uid);
            let busy =
                others.filter(|other| is_draining(other) || (other.cordoned && !node.cordoned));
            if let Some(node) = busy.map(|other| other.name.clone()).min() {
                return Err(Blocked::ControlPlaneBusy { node }.into());
            }
        }
        self.memory.drain.stir();
        let patch = json!({
            "metadata": {"uid": node.uid, "annotations": {names::DRAINING: self.machine.key()}},
            "spec": {"unschedulable": true},
        });
        Err(self.request(Step::PatchNode { node: node.clone(), patch, exclusive }))
    }

    fn require_drained_stored(&self) -> Flow<()> {
        if self.drained.is_some() { self.require_status_stored() } else { Ok(()) }
    }

    fn require_volumes_detached(&self) -> Flow<()> {
        let drained =
            self.machine.condition(DRAINED).filter(|condition| condition.reason != EXCLUDED);
        if let Some((node, drained)) = self.node().zip(drained)
            && node.volumes_attached > 0
            && node.health != Health::Unreachable
            && let until = after(drained.last_transition_time.0, VOLUME_WAIT)
            && self.now < until
        {
            return Err(Blocked::Volumes { count: node.volumes_attached, until }.until(until));
        }
        Ok(())
    }

    /// Without its Node, there is no telling what a Machine that once had one still has attached.
    pub(super) fn may_have_volumes(&self) -> bool {
        self.node().map_or(self.machine.node_ref().is_some(), |node| node.volumes_attached > 0)
    }

    fn remove_node(&self) -> Flow<()> {
        if let Some(node) = self.node().filter(|node| !node.deleting) {
            return Err(self.request(Step::DeleteNode(node)));
        }
        // A Node that registered a moment before its instance died may not be in the cache yet.
        let is_unlinked = self.machine.node_ref().is_none() || super::awaits_new_node(self.machine);
        if self.is_confirmed() && is_unlinked && !self.memory.nodes_fetched {
            let names = node::likely_names(self.machine, &self.addresses());
            return Err(self.request(Step::FetchNodes(names)));
        }
        Ok(())
    }
}
