//! Fencing: the instance is powered off, its Node deleted so that its workloads may run elsewhere,
//! and the instance powered on.
//!
//! ```text
//! request     requested ─────────> off since T ─────────────────> on since T ──> (none)
//! progress      └─> off ─ stopped ─┘ └─ Node gone ─> on ─ running ─┘ └─ Node Ready ─┘ └─> (none)
//! ```

mod power;
mod progress;

use actuator_api::{ErrorKind, InstanceState, OptionalCall};
use kit_plan::{Event, time::sooner};
use machine_api::{
    Machine,
    fence::{ANNOTATION, Fence, PROGRESS},
};
use serde_json::json;

pub(super) use self::power::{Power, is_off};
use self::progress::{Direction, OldNode, Progress};
use super::{Flow, Found, Planner, Step, Stop, Verb, Wait};
use crate::{
    Blocked,
    conditions::WAITING,
    quorum::{self, Outage},
};

/// Whether `nodeRef` names a Node that fencing has deleted, so that another is to be expected.
pub(crate) fn awaits_new_node(machine: &Machine) -> bool {
    let linked = machine.node_ref().and_then(|to| to.uid.as_deref());
    Progress::of(machine).zip(linked).is_some_and(|(progress, uid)| progress.is_old(uid))
}

/// The event for dropping a request that cannot have been meant for this instance.
pub(super) fn ignored() -> Event {
    let why = "it came with the manifest, or before the instance did";
    Event::normal("FenceIgnored", format!("The annotation {ANNOTATION} is removed: {why}"))
}

fn cannot(why: impl Into<String>) -> Flow<Option<Blocked>> {
    Ok(Some(Blocked::CannotFence(why.into())))
}

impl Planner<'_> {
    /// Drops a request that came with the manifest. No manifest brings a status, and no status is
    /// written before this has passed.
    pub(super) fn drop_copied_fence(&self) -> Flow<()> {
        let progress = Progress::of(self.machine);
        let is_asked = Fence::of(self.machine).is_some();
        let is_foreign = progress.as_ref().is_some_and(|p| p.uid != self.machine.uid());
        if !is_foreign && (!is_asked || self.has_phase()) {
            return Ok(());
        }
        // A backup may have been taken while the instance was off.
        let progress = progress
            .filter(|_| self.machine.provider_id().is_some())
            .map(|old| Progress { node: old.node, ..Progress::powering_on(self.machine) }.encode());
        Err(self.annotate(json!({ANNOTATION: null, PROGRESS: progress}), is_asked.then(ignored)))
    }

    /// Passes when the instance is free for its usual upkeep, with what fencing waits for meanwhile.
    pub(super) fn fence(&mut self) -> Flow<Option<Blocked>> {
        let fence = Fence::of(self.machine).and_then(Result::ok);
        let progress = Progress::of(self.machine);
        self.memory.power.catch_up(progress.is_some(), self.now);
        if fence.is_none() && progress.is_none() {
            self.memory.calls.forget_failures(Verb::is_power);
            return Ok(None);
        }
        if progress.as_ref().is_some_and(|progress| progress.power == Direction::Off) {
            // Whatever an earlier fencing saw, a power-off may be under way.
            self.memory.power.may_be_switching_off();
        }
        if !self.is_confirmed() {
            return Ok(None);
        }
        if self.memory.calls.answer().is_some_and(|answer| answer.found == Found::Nothing) {
            return cannot("the cloud shows no instance");
        }
        let provider = self.cloud()?.description;
        if !provider.answers(OptionalCall::SetPower) {
            return cannot(format!("the provider {} does not answer SetPower", provider.name));
        }

        match (fence, progress) {
            (Some(Fence::Requested), None) => self.begin_fence(None),
            (Some(Fence::Requested), Some(progress)) if progress.power == Direction::On => {
                // A power-on that is still under way would undo the power-off.
                self.require_on()?;
                self.begin_fence(progress.node)
            }
            (Some(Fence::Requested), Some(progress)) => {
                // The power-off may have been held up for long, as by a provider that was down.
                if !self.memory.power.is_off(self.now)
                    && let Some(blocked) = self.lack_of_quorum(Outage::Fencing)
                {
                    return Ok(Some(blocked));
                }
                self.require_off()?;
                let node = self.node().map(|node| OldNode::of(&node, self.machine));
                let progress = Progress { node: node.or(progress.node), ..progress }.encode();
                let off = Fence::Off { since: self.now }.to_string();
                Err(self.annotate(json!({ANNOTATION: off, PROGRESS: progress}), None))
            }
            (_, None) => Err(self.store_progress(&Progress::powering_on(self.machine), None)),
            (_, Some(progress)) if progress.power == Direction::Off => {
                if matches!(fence, Some(Fence::Off { .. })) {
                    self.require_old_node_gone(&progress)?;
                }
                let why = "Fencing was called off, and the instance is being powered on";
                let event = fence.is_none().then(|| Event::normal("FenceWithdrawn", why));
                Err(self.store_progress(&Progress { power: Direction::On, ..progress }, event))
            }
            (_, Some(progress)) => self.bring_back(fence, &progress),
        }
    }

    fn begin_fence(&mut self, node: Option<OldNode>) -> Flow<Option<Blocked>> {
        if let Err(doubt) = &self.node {
            return cannot(doubt.to_string());
        }
        if let Some(blocked) = self.lack_of_quorum(Outage::Fencing) {
            return Ok(Some(blocked));
        }
        if quorum::is_held(self.machine) {
            // Other Machines count on this one for as long as its status says that it is held.
            self.require_status_stored()?;
        }
        // A create, too, may start the instance.
        let in_doubt = self.memory.power.in_doubt_until().max(self.memory.creates.latest_start());
        if let Some(until) = in_doubt.filter(|until| self.now < *until) {
            let call = format!("an earlier call that may yet start it to expire, at {until:.0}");
            return Err(Blocked::FencePoweringOff { waiting_for: Some(call) }.until(until));
        }
        let progress = Progress { uid: self.machine.uid().into(), power: Direction::Off, node };
        let event = Event::normal("FenceStarted", "The instance is being powered off");
        Err(self.store_progress(&progress, Some(event)))
    }

    fn require_old_node_gone(&mut self, progress: &Progress) -> Flow<()> {
        let Some(node) = self.node().filter(|node| progress.is_old(&node.uid)) else {
            return Ok(());
        };
        if node.deleting {
            // A kubelet would take the dying Node for its own, and register no other.
            return Err(Blocked::FenceDeletingNode { node: node.name.clone() }.into());
        }
        self.require_unrefused(super::Request::DeleteNode)?;
        // The annotation's "off since" may be old, or may have been written by someone else.
        self.require_off()?;
        Err(Stop::Do(Step::DeleteNode(node)))
    }

    fn bring_back(&mut self, fence: Option<Fence>, progress: &Progress) -> Flow<Option<Blocked>> {
        self.require_on()?;
        if matches!(fence, Some(Fence::Off { .. })) {
            let on = Fence::On { since: self.now }.to_string();
            return Err(self.annotate(json!({ANNOTATION: on}), None));
        }
        let node = self.node().filter(|node| !node.deleting);
        if let Some((node, old)) = node.clone().zip(progress.node.as_ref())
            && node.uid != old.uid
            && let Some(patch) = old.restore(&node)
        {
            match self.request(Step::PatchNode { node, patch, exclusive: false }) {
                Stop::Wait(_) if fence.is_none() => {}
                stop => return Err(stop),
            }
        }

        // While a lost power-off may land, the progress stays as a reason to power on once more.
        let is_in_doubt = self.memory.power.in_doubt_until().is_some();
        let left = is_in_doubt.then(|| Progress::powering_on(self.machine).encode());
        match (fence, node.filter(|node| node.is_ready())) {
            (None, _) if is_in_doubt => Ok(None),
            (None, _) => Err(self.annotate(json!({PROGRESS: null}), None)),
            (Some(_), None) => Ok(Some(Blocked::FenceAwaitingNode)),
            (Some(_), Some(node)) => {
                // A health check would take the old `nodeRef` for a missing Node, and ask again.
                self.require_status_stored()?;
                let event = Event::normal("FenceCompleted", format!("Node {} is Ready", node.name));
                Err(self.annotate(json!({ANNOTATION: null, PROGRESS: left}), Some(event)))
            }
        }
    }

    fn require_off(&mut self) -> Flow<()> {
        if !self.memory.power.is_off(self.now) {
            self.switch(Verb::PowerOff, |waiting_for| Blocked::FencePoweringOff { waiting_for })?;
        }
        Ok(())
    }

    fn require_on(&mut self) -> Flow<()> {
        let stage = |waiting_for| Blocked::FencePoweringOn { waiting_for };
        if self.memory.power.is_on() {
            return Ok(());
        }
        // An instance that its provider will not switch was not switched off either.
        let failure = self.memory.calls.failure(Verb::PowerOn);
        if failure.is_some_and(|f| f.error.kind == ErrorKind::Conflict) {
            match self.memory.calls.instance().map(|instance| &instance.state) {
                Some(InstanceState::Running) => return Ok(()),
                Some(_) => {}
                None => match self.switch(Verb::Exists, stage)? {},
            }
        }
        match self.switch(Verb::PowerOn, stage)? {}
    }

    /// Makes the call, and reports any routine wait for it as `stage`.
    fn switch(&mut self, verb: Verb, stage: fn(Option<String>) -> Blocked) -> Flow {
        let Err(stop) = self.call(&self.cloud()?, verb);
        Err(stop.edit_wait(|wait| {
            wait.blocked = wait.blocked.take().map(|blocked| match blocked {
                Blocked::Instance { waiting_for, .. } => stage(waiting_for),
                Blocked::Queued | Blocked::Calling(_) => stage(None),
                other => other,
            });
        }))
    }

    fn store_progress(&self, progress: &Progress, event: Option<Event>) -> Stop {
        self.annotate(json!({PROGRESS: progress.encode()}), event)
    }

    /// Adds to a wait of the Machine's usual work what its fencing waits for.
    pub(super) fn add_fence_wait(&self, wait: &mut Wait) {
        let doubt = self.memory.power.in_doubt_until().filter(|until| self.now < *until);
        wait.until = sooner(wait.until, doubt);
        let has_instance = self.machine.provider_id().is_some();
        let cannot = |why: &str| Blocked::CannotFence(why.into());
        let own = match Fence::of(self.machine) {
            None => return,
            Some(Err(_)) => cannot("the only value that asks for it is \"requested\""),
            _ if !has_instance => cannot("it has no instance"),
            _ if self.fault.is_some() || self.has_failed_for_good() => cannot("it has failed"),
            _ if let Some(own) = &self.fencing => own.clone(),
            _ => return,
        };
        let is_told = self.machine.condition(WAITING).is_some_and(|c| c.reason == own.reason());
        wait.blocked = Some(match (own, wait.blocked.take()) {
            // A look at the instance leaves the condition as it is.
            (_, Some(look @ (Blocked::Queued | Blocked::Calling(_))))
                if is_told && has_instance =>
            {
                look
            }
            (Blocked::FenceAwaitingNode, Some(Blocked::NodeMissing { .. })) => {
                Blocked::FenceAwaitingNode
            }
            (own, Some(other)) if Blocked::is_trouble(other.reason()) => match own {
                Blocked::CannotFence(why) => cannot(&format!("{why}. {other}")),
                _ => other,
            },
            (own, _) => own,
        });
    }
}
