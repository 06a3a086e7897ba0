//! What goes wrong, and what users do.

use std::time::Duration;

use actuator_api::ErrorKind;
use machine_api::{Machine, names};
use machine_plan::record::Record;
use serde_json::{Value, json};

use super::{
    Cloud, Illness, Life, Mishap, Restore, Safeguard, Spec, World, controller::Controller,
    nodes::pod_of, round_worker::RoundWorker, secs, table::Object,
};

/// Longer than any create of the last controller can take to show.
const RESTORE_TIME: u64 = 120;

/// Those that concern one Machine befall the world's subject. Times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The controller dies, and another takes over at once.
    Crash,
    /// The same, after this long.
    Outage(u64),
    /// A second leader starts, and the first goes on for this long.
    Overlap(u64),
    /// The oldest controller's watch of this kind delivers nothing for this long.
    Stall(Watch, u64),
    /// Its watches expire.
    Relist,
    Backup,
    Restore(Restore),
    ProvidersDown(bool),
    Throttle(u64),
    Edit(Spec),
    SecretRemoved(&'static str),
    SecretsRestored,
    Delete,
    /// As `kubectl replace` does it.
    Replace,
    Copy {
        keeps_annotations: bool,
    },
    Vanish,
    /// `preDrain` or `preTerminate`.
    Hook(&'static str),
    HooksRemoved,
    BudgetSpent(bool),
    Queue(u64),
    /// The Node goes back into service, and gets a pod.
    Uncordon,
    /// Its Node falls ill, if its instance runs.
    FallIll(Illness),
    Recover,
    /// The Machine is to go first.
    Mark,
    /// This and the next two edit the deployment, if there is one, and otherwise the set.
    Scale(i32),
    /// As an autoscaler does it.
    MarkAndScaleDown,
    /// The set gains or loses the autoscaler's annotations.
    Autoscaled(bool),
    EditTemplate(Spec),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Watch {
    Machines,
    Sets,
    Nodes,
    Claims,
    Deployments,
    Checks,
}

/// These leave nothing amiss but what cannot be undone.
const MENDS: [Fault; 4] = [
    Fault::ProvidersDown(false),
    Fault::SecretsRestored,
    Fault::BudgetSpent(false),
    Fault::Queue(0),
];
const MENDS_OF_A_MACHINE: [Fault; 2] = [Fault::HooksRemoved, Fault::Edit(Spec::Small)];

/// What befalls a world unless its test chooses otherwise.
pub const HARMS: [Fault; 15] = [
    Fault::ProvidersDown(true),
    Fault::Edit(Spec::Large),
    Fault::Edit(Spec::Invalid),
    Fault::Edit(Spec::Refused),
    Fault::Edit(Spec::OtherKind),
    Fault::SecretRemoved("credentials"),
    Fault::SecretRemoved("user-data"),
    Fault::Delete,
    Fault::Delete,
    Fault::Vanish,
    Fault::Hook("preDrain"),
    Fault::Hook("preTerminate"),
    Fault::BudgetSpent(true),
    Fault::Queue(4),
    Fault::Uncordon,
];

impl World {
    pub fn suffer(&mut self, fault: Fault) {
        note!(self, "* {fault:?} ({})", self.subject);
        match fault {
            Fault::Crash | Fault::Outage(_) | Fault::Overlap(_) | Fault::Restore(_)
                if self.is_down() => {}
            Fault::Crash => {
                self.kill(self.controllers.len());
                self.start();
            }
            Fault::Outage(seconds) => self.stop_for(seconds),
            Fault::Overlap(seconds) => {
                self.kill(self.controllers.len() - 1);
                self.start();
                self.has_overlapped = true;
                self.overlap_ends = Some(self.now + secs(seconds));
            }
            Fault::Stall(watch, seconds) => self.stall(watch, seconds),
            Fault::Relist => self.relist(),
            Fault::Backup => self.backup = Some(self.back_up()),
            Fault::Restore(how) => {
                self.stop_for(RESTORE_TIME);
                self.restoring = Some(how);
            }
            Fault::ProvidersDown(is_down) => {
                for provider in &mut self.providers {
                    provider.reconnects += u64::from(provider.down.is_some() && !is_down);
                    provider.down = is_down.then(|| "connection refused".into());
                }
                self.wake_all();
            }
            Fault::Throttle(seconds) => self.clouds[0].throttles_until = self.now + secs(seconds),
            Fault::SecretRemoved(name) => {
                self.api.secrets.remove(name);
                self.wake_all();
            }
            Fault::SecretsRestored => {
                for name in ["credentials", "user-data"] {
                    self.api.secrets.entry(name).or_insert(self.rng.u64(..));
                }
                self.wake_all();
            }
            // Until it has a record, only its spec says which cloud an inherited Machine is in.
            Fault::Edit(Spec::OtherKind)
                if self.stored().is_none_or(|m| Record::of(m) == Ok(None)) => {}
            Fault::Edit(spec) => self.edit(spec.patch()),
            // With no finalizer it would go at once. Only admission can prevent that.
            Fault::Delete
                if self.was_replaced && self.stored().is_some_and(|m| !m.has_finalizer()) => {}
            Fault::Replace => self.replace(),
            Fault::Copy { keeps_annotations } => self.copy(keeps_annotations),
            Fault::Delete => self.stored().cloned().iter().for_each(|machine| self.delete(machine)),
            // Hooks cannot be added to a Machine that is being deleted.
            Fault::Hook(_) if self.stored().is_none_or(|m| m.is_deleting()) => {}
            Fault::Hook(stage) => self.edit(
                json!({"spec": {"lifecycleHooks": {stage: [{"name": "hook", "owner": "test"}]}}}),
            ),
            Fault::HooksRemoved => self.edit(json!({"spec": {"lifecycleHooks": null}})),
            Fault::Vanish => self.vanish(),
            Fault::BudgetSpent(is_spent) => self.nodes.budget_is_spent = is_spent,
            Fault::Queue(seconds) => self.queue = secs(seconds),
            Fault::Uncordon => {
                for host in self.nodes.hosts.iter_mut().filter(|host| host.node.cordoned) {
                    host.node.cordoned = false;
                    host.pod.get_or_insert(pod_of(&host.node));
                }
            }
            Fault::Scale(replicas) => self.scale(replicas),
            Fault::Autoscaled(is_so) => {
                self.annotate_set(json!({names::AUTOSCALER_MAX_SIZE: is_so.then_some("9")}));
            }
            Fault::Mark => self.mark(),
            Fault::MarkAndScaleDown => {
                self.mark();
                self.scale((self.replicas() - 1).max(0));
            }
            Fault::EditTemplate(spec) => _ = self.api.edit_spec(json!({"template": spec.patch()})),
            Fault::FallIll(illness) => self.set_illness(Some(illness)),
            Fault::Recover => self.set_illness(None),
        }
    }

    pub fn edit(&mut self, patch: Value) {
        if let Some(machine) = self.api.machines.rows.get(&self.subject).cloned() {
            self.api.patch_machine(&machine, &patch);
        }
    }

    pub fn annotate_set(&mut self, annotations: Value) {
        if let Some(set) = self.api.set().cloned() {
            self.api.patch_set(&set, &json!({"metadata": {"annotations": annotations}}));
        }
    }

    pub(super) fn delete(&mut self, machine: &Machine) {
        if !machine.is_deleting() {
            self.note_deletion(machine);
            self.limits.excuse_replacement();
        }
        self.api.delete_machine(machine, self.now);
    }

    fn scale(&mut self, replicas: i32) {
        if let Some(deployment) = self.api.deployment() {
            self.limits.excuse_scaling(replicas - deployment.spec.replicas);
        }
        if self.api.edit_spec(json!({"replicas": replicas}))
            && let Some(set) = self.api.set().cloned()
        {
            self.note_size(set.name(), replicas);
        }
    }

    fn mark(&mut self) {
        self.edit(json!({"metadata": {"annotations": {names::DELETE_MACHINE[0]: "yes"}}}));
    }

    fn set_illness(&mut self, illness: Option<Illness>) {
        let Some(machine) = self.stored() else { return };
        let own = self.servers().find(|s| s.life == Life::Running && s.tag.is_of(machine.uid()));
        let Some(id) = own.map(|server| server.id.clone()) else { return };
        for host in self.nodes.hosts.iter_mut().filter(|host| host.server == id) {
            host.report(illness, self.now);
            host.was_ill |= illness.is_some();
        }
    }

    pub fn some_skew(&mut self) -> Duration {
        let skews = if self.lacks(Safeguard::CloseClocks) { &[0, 60_000] } else { self.skews };
        Duration::from_millis(skews[self.rng.usize(..skews.len())])
    }

    pub(super) fn start(&mut self) {
        self.nodes.publish(&mut self.api.nodes);
        let skew = self.some_skew();
        note!(self, "a controller starts, whose clock is {skew:?} ahead");
        self.controllers.push(Controller::new(&self.api, skew));
        self.unexplained.clear();
    }

    /// Ends this many of the oldest controllers.
    pub(super) fn kill(&mut self, count: usize) {
        self.overlap_ends = None;
        for controller in Vec::from_iter(self.controllers.drain(..count)) {
            for write in controller.round_workers.into_iter().flat_map(RoundWorker::into_writes) {
                if self.rng.bool() {
                    self.send_late(write);
                }
            }
        }
    }

    fn stop_for(&mut self, seconds: u64) {
        self.kill(self.controllers.len());
        self.starts_at = Some(self.now + secs(seconds));
    }

    fn wake_all(&mut self) {
        self.controllers.iter_mut().for_each(Controller::wake_all);
    }

    fn stall(&mut self, watch: Watch, seconds: u64) {
        let Some(controller) = self.controllers.first_mut() else { return };
        controller.shared.cache.stall(watch, self.now + secs(seconds));
    }

    fn relist(&mut self) {
        let Some(controller) = self.controllers.first_mut() else { return };
        controller.shared.cache.relist(&self.api);
        controller.ring();
    }

    fn vanish(&mut self) {
        let Some(machine) = self.api.machines.rows.get(&self.subject) else { return };
        // A late copy of its create would make it again, under another ID: see docs/guarantees.md.
        let may_remake =
            |c: &Cloud| c.traits.forgets_tokens && (c.awaits_create() || self.has_overlapped);
        let clouds = self.clouds.iter_mut().filter(|cloud| !may_remake(cloud));
        let servers = clouds.flat_map(|cloud| &mut cloud.servers);
        for server in servers.filter(|s| s.life == Life::Running && s.tag.is_of(machine.uid())) {
            server.life = Life::Gone;
            // Nothing can tie a Node that was never linked to its Machine now. The cloud's own
            // controller removes such Nodes.
            let linked = machine.node_ref().and_then(|to| to.uid.as_ref());
            self.nodes.hosts.retain(|h| h.server != server.id || linked == Some(&h.node.uid));
        }
    }

    pub fn mend(&mut self) {
        self.delete_copies();
        if self.has_overlapped {
            self.api.remove_claims_in_the_way();
        }
        MENDS.into_iter().for_each(|mend| self.suffer(mend));
        self.for_each_machine(|world| {
            MENDS_OF_A_MACHINE.into_iter().for_each(|mend| world.suffer(mend));
            world.suffer(Fault::Recover);
        });
    }

    /// Makes each the subject in turn.
    pub fn for_each_machine(&mut self, act: impl Fn(&mut Self)) {
        for name in Vec::from_iter(self.api.machines.rows.keys().cloned()) {
            self.subject = name;
            act(self);
        }
    }

    pub(super) fn is_unlucky(&mut self) -> bool {
        self.odds > 0 && self.rng.u8(..100) < self.odds
    }

    /// It mostly befalls the Machine whose worker has just taken a step, as that is the worst moment.
    pub fn suffer_at_random(&mut self) {
        if self.rng.u8(..4) == 0 || self.stored().is_none() {
            let names = Vec::from_iter(self.api.machines.all().map(|machine| machine.name()));
            self.subject = self.rng.choice(names).unwrap_or(&self.subject).into();
        }
        let fault = match self.rng.u8(..4) {
            0 => Some(Fault::Crash),
            1 => self.rng.choice([&MENDS[..], &MENDS_OF_A_MACHINE].concat()),
            _ => self.rng.choice(&self.harms).copied(),
        };
        self.suffer(fault.unwrap_or(Fault::Crash));
    }

    pub(super) fn maybe_mishap(&mut self) -> Option<Mishap> {
        use ErrorKind::{NoCapacity, NotAuthorised, Throttled, Unavailable};
        // Calls are few among the steps, and it is they that matter.
        if self.rng.u8(..20) >= self.odds {
            return None;
        }
        let kind = self.rng.choice([NoCapacity, NotAuthorised, Throttled, Unavailable])?;
        let vouches = self.rng.bool();
        let is_forbidden = kind == NotAuthorised && self.rng.bool();
        let refused =
            if is_forbidden { Mishap::Forbidden(vouches) } else { Mishap::Refused(kind, vouches) };
        let late = Mishap::Late(self.rng.u64(1..50));
        let slow = Mishap::Slow(self.rng.u64(1..12));
        self.rng.choice([Mishap::ReplyLost, Mishap::Stillborn, late, slow, refused])
    }
}
