//! The worker of one Machine: observe, ask the planner, carry the step out, and again.
//!
//! The driver gives it its task, its span and a restart after a panic. Its planner does its own pacing and
//! back-off, for each sort of request and call.

use std::{sync::Arc, time::Duration};

use actuator_api::{ErrorKind, Reply};
use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kit_plan::{Event, Parsed, meta};
use kit_runtime::{Failure, WorkItem, drain, driver::sleep_until};
use kube::Resource;
use machine_api::{
    Machine,
    ipam::{Address, Claim},
};
use machine_plan::{
    join::token::TokenId,
    machine::{Found, Memory, Observed, Step, Verb, report_unreadable},
    pace::Ticket,
};
use tokio::task::JoinHandle;

use crate::{
    Controller,
    cloud::{Permit, Waiter},
    join,
    metrics::Startup,
};

/// After this many steps with no rest, something is undoing them, and they are slowed.
const STEPS_IN_A_ROW: u32 = 30;
const SLOWED_STEP: Duration = Duration::from_millis(500);

/// How many Machines may have a request to the API server under way. Sets and Events need room too.
pub(crate) const REQUESTS_AT_ONCE: usize = 32;

struct Worker {
    controller: Arc<Controller>,
    item: WorkItem<Parsed<Machine>>,
    memory: Memory,
    startup: Startup,
    call: Option<(Verb, JoinHandle<Reply<Found>>)>,
    /// Kept across wake-ups, so that they do not cost the Machine its place.
    queue: Option<Waiter>,
    permit: Option<Permit>,
    pods: Option<BoxStream<'static, ()>>,
}

pub(crate) async fn work(controller: Arc<Controller>, item: WorkItem<Parsed<Machine>>) {
    let memory = Memory::default();
    let mut worker = Worker {
        controller,
        item,
        memory,
        startup: Startup::default(),
        call: None,
        queue: None,
        permit: None,
        pods: None,
    };
    while let Some(Step::Rest { until, queue, watch_pods }) = worker.advance().await {
        worker.rest(until, queue, watch_pods).await;
    }
    worker.controller.metrics.forget(&worker.item.key);
    if worker.memory.may_have_token() {
        let id = TokenId::of(&worker.item.uid);
        if let Err(error) = Box::pin(join::delete_token(&worker.controller.api, &id)).await {
            tracing::warn!(%error, "its token is left to expire");
        }
    }
}

impl Worker {
    /// Takes steps, and gives the first that is a rest. `None` once the Machine has gone.
    async fn advance(&mut self) -> Option<Step> {
        let controller = self.controller.clone();
        let mut lock = None;
        let mut slot = None;
        let mut steps = 0;
        loop {
            let Parsed { object: machine, unreadable } = self.read()?;
            if let Some(why) = unreadable {
                (lock, slot) = (None, None);
                if self.report_unreadable(&machine, &why).await {
                    continue;
                }
                controller.api.record_event(machine.object_ref(&()), Event::unreadable(&why));
                self.await_edit(&machine).await?;
                continue;
            }
            controller.metrics.follow_startup(&mut self.startup, &machine, &*controller.cache);
            let step = self.plan(&machine);
            if matches!(step, Step::Rest { .. }) {
                return Some(step);
            }
            let is_request = step.request().is_some();
            if is_request && slot.is_none() {
                slot = controller.request_slots.try_acquire().ok();
            }
            if matches!(step, Step::PatchNode { exclusive: true, .. }) && lock.is_none() {
                // Whoever has the lock may be waiting for a slot.
                slot = None;
                drop((step, machine));
                lock = Some(controller.control_plane.lock().await);
            } else if is_request && slot.is_none() {
                // Planned anew after the wait, by when a status that was due may be old news.
                drop((step, machine));
                slot = controller.request_slots.acquire().await.ok();
            } else {
                drop(slot.take_if(|_| !is_request));
                self.take(step, &machine).await;
                (lock, slot) = (None, None);
                steps += 1;
                if steps > STEPS_IN_A_ROW {
                    tokio::time::sleep(SLOWED_STEP).await;
                }
            }
        }
    }

    /// The Machine as it is now. A change after this moment wakes the worker again.
    fn read(&mut self) -> Option<Parsed<Machine>> {
        self.item.wakeups.clear().then(|| self.item.get())?
    }

    /// Puts in the status why the Machine is left alone, and says whether it must be read again.
    async fn report_unreadable(&mut self, machine: &Machine, why: &str) -> bool {
        let Some(patch) = report_unreadable(machine, why, Timestamp::now()) else { return false };
        let Controller { api, cache, .. } = &*self.controller;
        let write = api.patch_subresource(&cache.machines, "status", &machine.metadata, &patch);
        Box::pin(write)
            .await
            .inspect_err(|error| tracing::warn!(%error, "a request failed"))
            .is_ok()
    }

    async fn await_edit(&mut self, machine: &Arc<Machine>) -> Option<()> {
        (self.queue, self.permit) = (None, None);
        while Arc::ptr_eq(machine, &self.read()?.object) {
            self.item.wakeups.next().await;
        }
        Some(())
    }

    fn plan(&mut self, machine: &Machine) -> Step {
        let Controller { cache, cloud, resync, .. } = &*self.controller;
        let namespace = meta::namespace(&machine.metadata);
        // The spec of an unreadable set is blank, which is not what it says.
        let set = machine
            .controller()
            .and_then(|owner| cache.sets.get(namespace, &owner.name)?.readable());
        let now = Timestamp::now();
        if let Some(owner) = machine.controller().filter(|_| machine.provider_id().is_none()) {
            cloud.share_misses(&owner.uid, &mut self.memory, now);
        }
        let seen = Observed {
            machine,
            set: set.as_deref(),
            machines: &**cache,
            nodes: &**cache,
            claims: &**cache,
            joins: &**cache,
            providers: &cloud.providers.seen(),
            cluster: &cache.cluster(),
            secret_version: &|name| cloud.secret_version(machine, name),
            secret_digest: &|name| cloud.secret_digest(namespace, name),
            repair: &cache.repair_of(machine),
            permit: self.permit.as_ref().map(Permit::account),
            slowed_by: &|account| cloud.queues.slowed_by(account),
            resync: *resync,
        };
        self.memory.next(seen, now)
    }

    /// The future is boxed, since a Machine spends its life at rest or in a queue.
    fn take<'a>(&'a mut self, step: Step, machine: &'a Machine) -> BoxFuture<'a, ()> {
        match step {
            // After a restart every Machine waits for a verdict at once, so this future must be small.
            Step::Validate { provider, key, spec, context } => Box::pin(async move {
                let providers = &self.controller.cloud.providers;
                let verdict = providers.validate(provider, key, spec, context).await;
                self.memory.validated(key, verdict, Timestamp::now());
            }),
            Step::Call(call) => {
                self.call = Some((call.verb, self.controller.cloud.call(call, self.permit.take())));
                Box::pin(async {})
            }
            _ => Box::pin(self.ask_api_server(step, machine)),
        }
    }

    async fn ask_api_server(&mut self, step: Step, machine: &Machine) {
        let controller = self.controller.clone();
        let Controller { api, cache, cloud, rights, .. } = &*controller;
        let request = step.request();
        let meta = &machine.metadata;
        let mut events = Vec::new();
        let outcome = match step {
            Step::Rest { .. } | Step::Validate { .. } | Step::Call(_) => return,
            Step::Evict { pods, grace_seconds } => {
                for (pod, outcome) in drain::evict(api, pods, grace_seconds).await {
                    self.memory.drain.evicted(&pod, outcome, Timestamp::now());
                }
                return;
            }
            Step::Patch { patch, events: of_patch } => {
                events = of_patch;
                api.patch(&cache.machines, meta, &patch).await
            }
            Step::PatchStatus { patch, events: of_patch } => {
                events = of_patch;
                let outcome = api.patch_subresource(&cache.machines, "status", meta, &patch).await;
                if let (Ok(()), Some(phase)) = (&outcome, patch["status"]["phase"].as_str()) {
                    controller.metrics.entered(machine, phase);
                }
                outcome
            }
            Step::PatchNode { node, patch, .. } => {
                api.patch(&cache.nodes, &node.identity(), &patch).await
            }
            Step::DeleteNode(node) => api.delete(&cache.nodes, &node.identity()).await,
            Step::CreateClaim(claim) => {
                api.create(&cache.claims, &claim.metadata, &claim).await.map(drop)
            }
            Step::PatchClaim { claim, patch } => {
                api.patch(&cache.claims, &claim.metadata, &patch).await
            }
            Step::DeleteClaim(claim) => api.delete(&cache.claims, &claim.metadata).await,
            Step::ReadAddress { claim, name } => self.read_address(&claim, &name).await,
            Step::DigestSecret(name) => cloud.digest_secret(meta::namespace(meta), &name).await,
            Step::WriteToken { token, terms } => {
                rights.note(cache, join::write_token(api, machine, &token, terms).await)
            }
            Step::DeleteToken(id) => join::delete_token(api, &id).await,
            Step::Approve { request, patch, unless_node } => {
                rights.note(cache, join::approve(api, cache, &request, &patch, unless_node).await)
            }
            Step::FetchNodes(names) => self.fetch_nodes(names).await,
            Step::ListPods { node } => {
                drain::list(api, &node).await.map(|pods| self.memory.drain.listed(pods))
            }
        };
        let outcome = match outcome {
            Err(Failure::Stale) => return,
            outcome => outcome.map_err(|failure| failure.to_string()),
        };
        match &outcome {
            Ok(()) => events
                .into_iter()
                .for_each(|event| api.record_event(machine.object_ref(&()), event)),
            Err(error) => {
                tracing::warn!(?request, error, "a request failed")
            }
        }
        if let Some(request) = request {
            self.memory.requested(request, outcome, Timestamp::now());
        }
    }

    async fn fetch_nodes(&mut self, names: Vec<String>) -> Result<(), Failure> {
        for name in names {
            let meta = ObjectMeta { name: Some(name), ..ObjectMeta::default() };
            self.controller.api.refresh(&self.controller.cache.nodes, &meta).await?;
        }
        Ok(())
    }

    async fn read_address(&mut self, claim: &Claim, name: &str) -> Result<(), Failure> {
        let api = &self.controller.api;
        let namespace = meta::namespace(&claim.metadata);
        let addresses = kube::Api::<Address>::namespaced(api.client().clone(), namespace);
        let address = api.send(addresses.get(name)).await?;
        self.memory.address_read(claim, &address.spec).map_err(Failure::Other)
    }

    /// Waits for the first thing that is a reason to plan again.
    async fn rest(
        &mut self,
        until: Option<Timestamp>,
        queue: Option<Ticket>,
        watch_pods: Option<String>,
    ) {
        self.permit = None;
        match (&mut self.queue, queue) {
            (Some(waiter), Some(ticket)) if waiter.account() == ticket.account => {
                waiter.change(ticket);
            }
            _ => self.queue = queue.map(|ticket| self.controller.cloud.queues.join(ticket)),
        }
        self.pods = watch_pods.map(|node| {
            self.pods.take().unwrap_or_else(|| drain::watch(&self.controller.api, &node))
        });

        let account_queue = self.queue.as_ref().map(|waiter| waiter.queue.clone());
        let permit = self.queue.as_mut().map(Waiter::permit);
        tokio::select! {
            () = self.item.wakeups.next() => {}
            () = sleep_until(until) => {}
            Some(()) = maybe(account_queue.as_ref().map(|account_queue| account_queue.slowed.notified())) => {}
            Some(permit) = maybe(permit) => (self.permit, self.queue) = (Some(permit), None),
            Some(_) = maybe(self.pods.as_mut().map(StreamExt::next)) => self.memory.drain.pods_changed(),
            Some(reply) = maybe(self.call.as_mut().map(|(_, reply)| reply)) => {
                let reply = reply.unwrap_or_else(|crash| Err(ErrorKind::Unavailable.because(crash.to_string())).into());
                if let Some(((verb, _), error)) = self.call.take().zip(reply.outcome.as_ref().err()) {
                    tracing::debug!(%verb, %error, "a call failed");
                    self.controller.metrics.call_failed(&self.item.key, verb, error.kind);
                }
                self.memory.answered(reply, Timestamp::now());
            }
        }
    }
}

fn maybe<F: Future>(future: Option<F>) -> futures::future::OptionFuture<F> {
    future.into()
}
