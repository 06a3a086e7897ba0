//! Carries steps out as the runtime does, and like it plans only when woken.

use std::{sync::Arc, time::Duration};

use actuator_api::{OptionalCall, Reply};
use jiff::Timestamp;
use machine_plan::{
    machine::{Call, Found, Memory, Observed, Request, Step, fallback::Misses},
    node::Health,
    pace::Account,
    routing::Cluster,
};
use serde_json::Value;

use super::{Life, Pools, RESYNC, World, nodes::Host, secs};
use crate::patched;

const CALL_TIME: Duration = Duration::from_millis(200);

/// All that a crash loses.
#[derive(Default)]
pub(super) struct Worker {
    memory: Memory,
    is_resting: bool,
    until: Option<Timestamp>,
    watches_pods: bool,
    reply: Option<(Timestamp, Reply<Found>)>,
    queue: Option<(Timestamp, Account)>,
    turn: Option<Account>,
    /// What the next call must carry.
    pub checkpoint: Option<String>,
}

impl Worker {
    pub fn alarms(&self) -> impl Iterator<Item = Timestamp> {
        let reply = self.reply.as_ref().map(|(time, _)| *time);
        [self.until, reply, self.queue.map(|(time, _)| time)].into_iter().flatten()
    }

    pub fn wake(&mut self) {
        self.is_resting = false;
    }

    /// A Node or a pod has changed.
    pub fn stir(&mut self) {
        if self.watches_pods {
            self.memory.drain.stir();
        }
        self.wake();
    }
}

impl World {
    /// Takes one step, unless the worker has nothing to wake it.
    pub(super) fn work(&mut self) -> bool {
        self.restart_kubelets();
        if self.worker.is_resting && !self.is_woken() {
            return false;
        }
        let seen = Observed {
            machine: &self.api.cached,
            set: None,
            nodes: &self.nodes,
            claims: &self.pools,
            providers: &self.providers,
            cluster: &Cluster::default(),
            secret_version: &|name| self.api.secrets.get(name).map(u64::to_string),
            turn: self.worker.turn,
            slowed_by: &|_| None,
            resync: secs(RESYNC),
        };
        let step = self.worker.memory.next(seen, self.now);
        self.worker.wake();
        self.take(step);
        self.maybe_suffer();
        true
    }

    /// A kubelet that boots again takes up its Node, or registers another if that has gone.
    fn restart_kubelets(&mut self) {
        for server in self.clouds.iter_mut().flat_map(|cloud| &mut cloud.servers) {
            let is_up = server.life == Life::Running && server.boots_at <= self.now;
            if !is_up || !std::mem::take(&mut server.is_restarted) {
                continue;
            }
            match self.nodes.hosts.iter_mut().find(|host| host.server == server.id) {
                Some(host) => {
                    let Host { node, pod, server, .. } = std::mem::take(host);
                    (host.node, host.pod, host.server) = (node, pod, server);
                    host.node.health = Health::Ready { since: self.now };
                    host.pod.take_if(|pod| pod.terminating);
                }
                None => self.nodes.registered.retain(|id| *id != server.id),
            }
            self.worker.stir();
        }
        if self.clouds.iter().any(|cloud| self.nodes.tick(cloud, self.now)) {
            self.worker.stir();
        }
    }

    pub fn share_misses(&mut self, of_set: &mut Misses) {
        self.worker.memory.share_misses(of_set, self.now);
    }

    pub fn lose_set_power(&mut self) {
        for description in self.providers.iter_mut().filter_map(|p| p.description.as_mut()) {
            Arc::make_mut(description)
                .optional_calls
                .retain(|call| *call != OptionalCall::SetPower);
        }
    }

    fn is_woken(&mut self) -> bool {
        let (now, has_changed) = (self.now, self.api.refresh() | self.pools.refresh());
        if let Some((_, reply)) = self.worker.reply.take_if(|(time, _)| *time <= now) {
            self.worker.checkpoint = reply.checkpoint.clone().or(self.worker.checkpoint.take());
            self.worker.memory.answered(reply, now);
            return true;
        }
        self.worker.turn = self.worker.queue.take_if(|(time, _)| *time <= now).map(|(_, a)| a);
        has_changed || self.worker.turn.is_some() || self.worker.until.is_some_and(|t| t <= now)
    }

    fn take(&mut self, step: Step) {
        let (request, now) = (step.request(), self.now);
        let mut outcome = Some(Ok(()));
        match step {
            Step::Rest { until, queue, watch_pods } => {
                let worker = &mut self.worker;
                (worker.is_resting, worker.until, worker.turn) = (true, until, None);
                worker.watches_pods = watch_pods.is_some();
                if worker.queue.map(|(_, account)| account) != queue {
                    worker.queue = queue.map(|account| (now + self.queue, account));
                }
            }
            Step::Validate { provider, key, spec, .. } => {
                let verdict = Arc::new(self.clouds[provider].validate(spec.as_str()));
                self.worker.memory.validated(key, Ok(verdict), now);
            }
            Step::Call(call) => self.call(&call),
            Step::Patch { patch, events } | Step::PatchStatus { patch, events } => {
                outcome = self.write(request == Some(Request::PatchStatus), &patch);
                self.writes.extend(events.iter().map(|_| "event"));
            }
            Step::PatchNode { node, patch, .. } => {
                self.note(format!("patch Node {patch}"));
                self.writes.push("node");
                let labels = &mut self.nodes.host(&node.name).node.labels;
                let new = patch["metadata"].get("labels").map(|new| patched(labels, new));
                let is_relabelled =
                    new.is_some_and(|new| std::mem::replace(labels, new) != *labels);
                if !is_relabelled || patch["metadata"]["annotations"] != serde_json::json!({}) {
                    self.nodes.patch(&node.name, &patch);
                }
            }
            Step::ListPods { node } => {
                self.worker.memory.drain.listed(Vec::from_iter(self.nodes.host(&node).pod.clone()));
            }
            Step::Evict { pods, .. } => {
                for pod in pods {
                    self.worker.memory.drain.evicted(&pod, self.nodes.evict(now), now);
                }
            }
            Step::FetchNodes(_) => {}
            Step::CreateClaim(_) | Step::PatchClaim { .. } | Step::DeleteClaim(_) => {
                outcome = self.write_claim(step);
            }
            Step::ReadAddress { claim, name } => {
                outcome = Some(self.worker.memory.address_read(&claim, &Pools::address(&name)));
            }
            Step::DeleteNode(node) => {
                self.note(format!("delete {}", node.name));
                self.check_node_deletion(&node.name);
                self.nodes.hosts.retain(|host| host.node.uid != node.uid);
            }
        }
        if let Some((request, outcome)) = request.zip(outcome) {
            self.worker.memory.requested(request, outcome, now);
        }
    }

    fn call(&mut self, call: &Call) {
        let mishap = self.mishaps.pop_front().or_else(|| self.maybe_mishap());
        self.note(format!("{} {:?} {mishap:?}", call.verb, call.request.attempt));
        self.check_call(call);
        self.check_spec(call);
        self.calls.push(call.verb);
        let cloud = &mut self.clouds[call.account.provider];
        let reply = cloud.call(call.verb, &call.request, mishap, self.now);
        self.note(match &reply.outcome {
            Ok(Found::Instance(found)) => format!("  -> {:?} {:?}", found.state, found.provider_id),
            Ok(Found::Nothing) => "  -> nothing".into(),
            Err(error) => format!("  -> {error}"),
        });
        (self.worker.reply, self.worker.turn) = (Some((self.now + CALL_TIME, reply)), None);
    }

    /// A zone locates an instance, and in this model only a fallback names one.
    fn check_spec(&self, call: &Call) {
        let zone = |spec: &str| Some(serde_json::from_str::<Value>(spec).ok()?["zone"].take());
        for server in self.servers().filter(|server| server.life != Life::Gone) {
            let (made_in, asked_in) = (zone(&server.spec), zone(&call.request.scope.spec_json));
            assert!(
                made_in.is_none() || made_in == asked_in,
                "{} looks in {asked_in:?}",
                call.verb
            );
        }
    }

    /// `None` is a conflict.
    fn write(&mut self, is_status: bool, patch: &Value) -> Option<Result<(), String>> {
        if !self.api.is_current(patch) {
            self.api.refresh();
            return None;
        }
        let is_refused = if is_status { self.api.refuses_status } else { self.api.refuses_patches };
        if is_refused || self.is_unlucky() {
            self.note("a write is refused".into());
            return Some(Err("refused".into()));
        }
        self.note(match &patch["status"] {
            Value::Null => format!("patch {} {}", patch["metadata"], patch["spec"]),
            status => {
                let conditions = status["conditions"].as_array().into_iter().flatten();
                let reasons: Vec<_> = conditions.filter_map(|c| c["reason"].as_str()).collect();
                format!("status {} {reasons:?}", status["phase"])
            }
        });
        self.writes.push(if is_status { "status" } else { "machine" });
        self.check_write(patch);
        assert!(self.api.edit(patch), "a write changed nothing");
        if self.is_unlucky() {
            self.note("  -> its reply is lost".into());
            return Some(Err("timed out".into()));
        }
        self.api.refresh();
        Some(Ok(()))
    }
}
