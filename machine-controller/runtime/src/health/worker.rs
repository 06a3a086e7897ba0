//! The worker of one health check.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use machine_api::{Machine, MachineSet, health_check::MachineHealthCheck};
use machine_plan::{
    backoff,
    health::{self, Action, Check, External, Form, Observed, Plan, Refusal, Step},
};
use tokio::{sync::Mutex, time::sleep};

use super::{external::Remediators, fresh};
use crate::{
    Controller,
    api::Failure,
    cache::{Held, Job, Loose, health::OlderCheck},
};

/// A pass looks at every Machine of the namespace, so changes are gathered for this long.
const GATHER: Duration = Duration::from_millis(250);
const BETWEEN_STATUS_WRITES: Duration = Duration::from_secs(1);
/// How often a remediator's objects are read.
const POLL: Duration = Duration::from_secs(15);

struct Worker {
    controller: Arc<Controller>,
    /// Held by one check at a time, from its fresh reads until its steps are taken.
    turn: Arc<Mutex<()>>,
    form: Form,
    job: Job,
    namespace: String,
    external: External,
    poll_at: Option<Timestamp>,
    refusal: Option<Refusal>,
    failures: u32,
    retry_at: Option<Timestamp>,
    /// The notices that stand, by Machine and reason. `None` before the first pass.
    told: Option<HashSet<(String, &'static str)>>,
}

pub(super) async fn work(controller: Arc<Controller>, turn: Arc<Mutex<()>>, form: Form, job: Job) {
    let mut worker = Worker {
        controller,
        turn,
        form,
        namespace: job.key.split('/').next().unwrap_or_default().into(),
        job,
        external: External::default(),
        poll_at: None,
        refusal: None,
        failures: 0,
        retry_at: None,
        told: None,
    };
    while worker.pass().await.is_some() {
        sleep(GATHER).await;
    }
}

impl Worker {
    /// `None`, here and below, once the check has gone.
    fn observe<T>(&mut self, plan: impl FnOnce(Observed<'_>) -> T) -> Option<(Check, T)> {
        let (cache, namespace) = (&*self.controller.cache, &*self.namespace);
        let Held { object, unreadable } = cache.health.jobs(self.form).read(&mut self.job)?;
        let check = Check { form: self.form, object, unreadable };
        let mut others = cache.health.checks_in(namespace);
        others.retain(|other| other.object.metadata.uid != check.object.metadata.uid);
        let (machines, mut sets) = (cache.machines_in(namespace), cache.sets_in(namespace));
        let unreadable = cache.unreadable();
        sets.retain(|set| !unreadable.contains(set.metadata.uid.as_deref().unwrap_or_default()));
        let config_map = cache.health.config_map(namespace);
        let planned = plan(Observed {
            check: &check,
            others: &others,
            machines: &machines,
            unreadable: &unreadable,
            sets: &sets,
            nodes: cache,
            every_node: &|| cache.every_node(),
            config_map: config_map.as_deref(),
            external: &self.external,
        });
        Some((check, planned))
    }

    async fn plan(&mut self, anew: bool) -> Option<(Check, Plan)> {
        let (_, questions) = self.observe(health::questions)?;
        let now = Timestamp::now();
        if anew || self.poll_at.is_none_or(|time| time <= now) {
            self.external.expire(&questions);
            let has_any = questions.template.is_some() || !questions.requests.is_empty();
            self.poll_at = now.checked_add(POLL).ok().filter(|_| has_any);
        }
        let mut remediators = Remediators::new(&self.controller.api, &self.namespace);
        remediators.answer(questions, &mut self.external).await;
        let refusal = self.refusal.clone();
        self.observe(|seen| health::plan(seen, refusal.as_ref(), Timestamp::now()))
    }

    async fn pass(&mut self) -> Option<()> {
        let (mut check, mut plan) = self.plan(false).await?;
        self.tell_notices(&plan);
        self.retry_at.take_if(|time| *time <= Timestamp::now());
        match plan.steps.first() {
            None => (self.refusal, self.failures, self.retry_at) = (None, 0, None),
            Some(_) if self.retry_at.is_some() => {}
            Some(first) => {
                let refusal = self.take_steps(first.clone()).await?;
                self.note(refusal);
                (check, plan) = self.plan(true).await?;
                self.tell_notices(&plan);
            }
        }
        let has_steps = !plan.steps.is_empty() && self.retry_at.is_none();
        if plan.patch.is_some() {
            self.write_status(&check, plan).await;
            sleep(if has_steps { Duration::ZERO } else { BETWEEN_STATUS_WRITES - GATHER }).await;
        } else if !has_steps {
            let until = [plan.again_at, self.retry_at, self.poll_at].into_iter().flatten().min();
            tokio::select! {
                () = self.job.woken() => {}
                () = crate::sleep_until(until) => {}
            }
        }
        Some(())
    }

    /// Plans from fresh reads, and acts. Gives the first refusal; that of a read is put down to `meant`.
    async fn take_steps(&mut self, meant: Step) -> Option<Option<Refusal>> {
        let (controller, turn) = (self.controller.clone(), self.turn.clone());
        let _turn = turn.lock().await;
        if let Err(failure) = fresh::read_all(&controller.api, &self.namespace).await {
            return Some(Some(Refusal { step: meant, why: failure.to_string() }));
        }
        let (check, plan) = self.plan(true).await?;
        let mut refusal = None;
        for step in plan.steps {
            match self.take(&step).await {
                Ok(()) if step.is_repair() => {
                    let uid = check.object.metadata.uid.clone().unwrap_or_default();
                    *controller.cache.health.repairs.lock().entry(uid).or_default() += 1;
                    step.done()
                        .into_iter()
                        .for_each(|it| controller.events.tell(&*step.machine, it));
                }
                Ok(()) | Err(Failure::Stale) => {}
                Err(failure) => {
                    refusal = refusal.or(Some(Refusal { step, why: failure.to_string() }));
                }
            }
        }
        Some(refusal)
    }

    async fn take(&self, step: &Step) -> Result<(), Failure> {
        let (api, machine) = (&self.controller.api, &step.machine);
        let mut remediators = Remediators::new(api, &self.namespace);
        match &step.action {
            Action::Delete => api.delete_unchanged::<Loose<Machine>>(&machine.metadata).await,
            Action::Fence(patch) | Action::Mark(patch) => {
                api.patch::<Loose<Machine>>(&machine.metadata, patch).await
            }
            Action::Request { mark, kind, request } => {
                if let Some(mark) = mark {
                    api.patch::<Loose<Machine>>(&machine.metadata, mark).await?;
                }
                remediators.create(kind, request).await
            }
            Action::Withdraw { kind, uid } => {
                remediators.delete(kind, &machine.name_any(), uid).await
            }
            Action::BackOff(set, patch) => {
                api.patch::<Loose<MachineSet>>(&set.metadata, patch).await
            }
        }
    }

    fn note(&mut self, refusal: Option<Refusal>) {
        self.failures = if refusal.is_some() { self.failures + 1 } else { 0 };
        if let Some(Refusal { step, why }) = &refusal {
            let delay = backoff(GATHER, Duration::from_secs(60), self.failures);
            self.retry_at = Timestamp::now().checked_add(delay).ok();
            if self.refusal.as_ref().is_none_or(|last| last.why != *why) {
                self.controller.events.tell(&*step.machine, step.refused(why));
            }
        }
        self.refusal = refusal;
    }

    fn tell_notices(&mut self, plan: &Plan) {
        // A status that is up to date at the start shows that the last leader has told it all.
        let is_old_news = self.told.is_none() && plan.patch.is_none();
        let told = self.told.take().unwrap_or_default();
        let standing = self.told.insert(HashSet::new());
        for (machine, event) in &plan.notices {
            let key = (Machine::uid(machine).to_owned(), event.reason);
            if !is_old_news && !told.contains(&key) {
                self.controller.events.tell(&**machine, event.clone());
            }
            standing.insert(key);
        }
    }

    async fn write_status(&self, check: &Check, Plan { patch, events: told, .. }: Plan) {
        let Controller { api, events, .. } = &*self.controller;
        let (metadata, patch) = (&check.object.metadata, &patch.unwrap_or_default());
        let outcome = match self.form {
            Form::V1Beta1 => api.patch_status::<Loose<MachineHealthCheck>>(metadata, patch).await,
            Form::V1Alpha1 => api.patch_status::<Loose<OlderCheck>>(metadata, patch).await,
        };
        let older = OlderCheck { metadata: metadata.clone(), ..OlderCheck::default() };
        match outcome {
            Ok(()) => told.into_iter().for_each(|event| match self.form {
                Form::V1Beta1 => events.tell(&*check.object, event),
                Form::V1Alpha1 => events.tell(&older, event),
            }),
            Err(Failure::Stale) => {}
            Err(error) => tracing::warn!(check = self.job.key, %error, "cannot update the status"),
        }
    }
}
