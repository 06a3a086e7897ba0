//! A Machine that is being deleted: hooks, cordon, eviction, hooks, instance, Node, claims, finalizer.

use std::{sync::Arc, time::Duration};

use kit_plan::{Event, time::after};
use machine_api::Condition;

use super::{Flow, Planner, Step, Verb, cloud::Cloud, evacuation::EXCLUDED};
use crate::{
    Blocked,
    conditions::{DRAINED, INSTANCE_EXISTS},
    node::{self, Health, Node},
    pace::Account,
    quorum::Outage,
    record::State,
};

/// How long volumes get to detach. A DaemonSet's never do.
const VOLUME_WAIT: Duration = Duration::from_secs(120);

/// A look can go stale in the queue for `Delete`. Past this many new ones, that queue might never end.
const LOOKS_REDONE: u8 = 3;

/// The reason of an `InstanceExists` condition that tells the next leader where the instance was seen.
const SEEN: &str = "SeenBeforeDelete";

fn seen_in(account: Account) -> String {
    format!(
        "It was there when its deletion began, under the credentials with the digest {}",
        account.digest
    )
}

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
                self.require_volumes_detached()?;
                self.require_quorum()?;
                self.require_sighting()?;
                // Stored first: a restart must not begin a drain's time limit anew, and once the
                // instance is gone only these addresses lead to its Node.
                self.require_drained_stored()?;
                if self.addresses() != self.machine.addresses() {
                    self.require_status_stored()?;
                }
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
        Err(self.let_go(Event::normal("Delete", "Nothing of it remains in the cloud")))
    }

    /// Passes unless the control plane needs the Node. Once the cloud is deleting it, it is too late.
    pub(super) fn require_quorum(&mut self) -> Flow<()> {
        if self.memory.is_released() && self.memory.instance().is_some() {
            return Ok(());
        }
        self.lack_of_quorum(Outage::Deletion).map_or(Ok(()), |blocked| Err(blocked.into()))
    }

    /// Passes once the account that `Delete` goes to has shown the instance, or its kubelet is silent.
    ///
    /// `Delete` says "gone" both when it has removed the instance and when it looked in the wrong account
    /// or region. A Node seems alive for a while in either case, so only a look beforehand tells them apart.
    fn require_sighting(&mut self) -> Flow<()> {
        let node = self.node().or_else(|| self.unclaimed_node());
        let Some(node) = node.filter(|node| node.is_alive()) else { return Ok(()) };
        let cloud = self.cloud()?;
        let account = self.account(&cloud)?;
        if self.machine.condition(INSTANCE_EXISTS).is_some_and(|it| it.message == seen_in(account))
        {
            return Ok(());
        }
        let answer = self.memory.answer.as_ref();
        let is_current = answer.is_some_and(|it| it.to.is_for_deletion && it.to.account == account);
        if is_current && self.memory.instance().is_some() {
            self.memory.seen_in = Some(account);
            return self.require_status_stored();
        }
        if is_current && self.memory.proved_nothing(Verb::Exists) {
            self.look_again(&cloud, Blocked::AbsentButAlive { node: node.name.clone() })?;
        }
        self.call(&cloud, Verb::Exists).map(drop)
    }

    /// The Node with the Machine's provider ID. It is not linked until the provider confirms that ID.
    fn unclaimed_node(&self) -> Option<Arc<Node>> {
        let nodes = self.seen.nodes;
        let found = node::with_provider_id(self.machine, nodes)?;
        let is_taken = found.machine().is_some_and(|key| nodes.has_machine(key));
        (!is_taken && !node::has_vanished(self.machine)).then_some(found)
    }

    /// A deleted Machine's `InstanceExists` condition. `None` leaves it as it is.
    pub(super) fn sighting_condition(&self) -> Option<Condition> {
        let message = seen_in(self.memory.seen_in?);
        Some(Condition::new(INSTANCE_EXISTS, Some(true), self.now).because(SEEN, message))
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
    pub(super) fn require_instance_looked_for(&mut self) -> Flow<()> {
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

    fn require_volumes_detached(&self) -> Flow<()> {
        if self.may_have_volumes() {
            // The time for them is counted from the stored condition.
            self.require_drained_stored()?;
        }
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
