//! The worker of one MachineSet. Its size and its status are kept side by side, so that a long
//! scale-up shows its progress.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::api::ListParams;
use machine_api::{Machine, MachineSet};
use machine_plan::{
    backoff,
    set::{self, Change, Observed, Replacement},
};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    Controller,
    api::Failure,
    cache::{Held, Job, Loose},
    health::fresh,
};

/// A round reads every Machine of the namespace, so changes are gathered for this long.
const GATHER: Duration = Duration::from_millis(100);
const BETWEEN_STATUS_WRITES: Duration = Duration::from_secs(1);

struct Worker {
    controller: Arc<Controller>,
    /// Why the last round of changes failed.
    refusal: Mutex<Option<String>>,
}

pub(crate) async fn work(controller: Arc<Controller>, job: Job) {
    let worker = Worker { controller, refusal: Mutex::default() };
    tokio::join!(
        worker.keep_size(job.clone()),
        worker.keep_status(job.clone()),
        worker.wake_checks(job)
    );
}

fn namespace(set: &MachineSet) -> &str {
    set.metadata.namespace.as_deref().unwrap_or_default()
}

impl Worker {
    fn observe<T>(&self, set: &MachineSet, plan: impl FnOnce(Observed<'_>) -> T) -> T {
        let cache = &*self.controller.cache;
        plan(Observed { set, machines: &cache.machines_in(namespace(set)), nodes: cache })
    }

    /// Health checks read the set's size, and its template, an edit of which ends a back-off.
    async fn wake_checks(&self, mut job: Job) {
        let (cache, mut version) = (&self.controller.cache, None);
        let namespace = job.key.split('/').next().unwrap_or_default().to_owned();
        while let Some(Held { object: set, .. }) = cache.sets.read(&mut job) {
            if version != set.metadata.resource_version {
                version.clone_from(&set.metadata.resource_version);
                cache.health.wake(&namespace);
            }
            job.woken().await;
        }
        cache.health.wake(&namespace);
    }

    async fn keep_size(&self, mut job: Job) {
        let sets = &self.controller.cache.sets;
        let mut failures = 0;
        while let Some(Held { object: set, unreadable }) = sets.read(&mut job) {
            // Before the round, so that a back-off that ends during it is not slept through.
            let again_at = self.replacement(&set).again_at;
            let outcome =
                if unreadable.is_none() { self.resize(&set, job.clone()).await } else { Ok(()) };
            let refusal =
                outcome.err().filter(|f| !matches!(f, Failure::Stale)).map(|f| f.to_string());
            if std::mem::replace(&mut *self.refusal.lock(), refusal.clone()) != refusal {
                sets.wake(&job.key);
            }
            if let Some(error) = refusal {
                tracing::warn!(set = job.key, error, "cannot resize");
                failures += 1;
                let delay = backoff(Duration::from_millis(250), Duration::from_secs(60), failures);
                let edited = async {
                    while self.is_unedited(&set, &mut job) {
                        job.woken().await;
                    }
                };
                // Timing out is the usual case.
                let _ = tokio::time::timeout(delay, edited).await;
            } else {
                failures = 0;
                tokio::select! {
                    () = job.woken() => {}
                    () = crate::sleep_until(again_at) => {}
                }
                sleep(GATHER).await;
            }
        }
    }

    fn is_unedited(&self, set: &MachineSet, job: &mut Job) -> bool {
        let now = self.controller.cache.sets.read(job);
        now.is_some_and(|now| now.object.metadata.generation == set.metadata.generation)
    }

    async fn resize(&self, set: &MachineSet, mut job: Job) -> Result<(), Failure> {
        let Controller { api, cache, .. } = &*self.controller;
        if let Some(patch) = self.observe(set, set::advance) {
            return api.patch::<Loose<MachineSet>>(&set.metadata, &patch).await;
        }
        if self.observe(set, set::plan).is_empty() && self.replacement(set).is_empty() {
            return Ok(());
        }
        // The set first: whoever marks a Machine and then scales down has done both by then.
        api.refresh::<Loose<MachineSet>>(&set.metadata).await?;
        let Some(Held { object: set, unreadable: None }) = cache.sets.read(&mut job) else {
            return Ok(());
        };
        self.refresh_machines(&set).await?;
        // A health check may have begun a round of the back-off meanwhile, and deleted a Machine in it.
        let latest = cache.sets.read(&mut job).map(|held| held.object);
        let Some(set) = latest.filter(|it| it.metadata.generation == set.metadata.generation)
        else {
            return Ok(());
        };
        let changes = self.observe(&set, set::plan);
        if changes.is_empty() {
            return self.replace_failed(&set).await;
        }

        let failure = Mutex::new(None);
        let changes = futures::stream::iter(changes);
        // Writes under way are seen through, so that the next round knows their outcome.
        let wanted = changes.take_while(|_| {
            std::future::ready(failure.lock().is_none() && self.is_unedited(&set, &mut job))
        });
        let outcomes = wanted.map(|change| self.make(&set, change)).buffered(set::CREATES_AT_ONCE);
        outcomes
            .for_each(|outcome| {
                if let Err(error) = outcome {
                    failure.lock().get_or_insert(error);
                }
                std::future::ready(())
            })
            .await;
        failure.into_inner().map_or(Ok(()), Err)
    }

    async fn make(&self, set: &MachineSet, change: Change) -> Result<(), Failure> {
        let api = &self.controller.api;
        match change {
            Change::Create(name) => {
                let machine = set::new_machine(set, &name);
                api.create::<Loose<Machine>>(&machine.metadata, &machine).await
            }
            Change::Delete(machine) => {
                tracing::info!(set = set.metadata.name, machine = machine.key(), "scaling down");
                api.delete::<Loose<Machine>>(&machine.metadata).await
            }
            Change::Reown(machine, patch) => {
                api.patch::<Loose<Machine>>(&machine.metadata, &patch).await
            }
        }
    }

    /// Brings the cache up to date for every Machine that the set selects, or seems to.
    async fn refresh_machines(&self, set: &MachineSet) -> Result<(), Failure> {
        let Controller { api, cache, .. } = &*self.controller;
        let Ok(selector) = set::selector(set) else { return Ok(()) };
        let cached = || {
            let mut machines = cache.machines_in(namespace(set));
            machines.retain(|machine| set::selects(&selector, machine) && !machine.is_deleting());
            machines.iter().map(|machine| machine.metadata.clone()).collect()
        };
        let machines = fresh::within::<Loose<Machine>>(api, namespace(set));
        fresh::relist(api, machines, ListParams::default().labels_from(&selector), cached).await
    }

    fn replacement(&self, set: &MachineSet) -> Replacement {
        self.observe(set, |seen| set::replace_failed(seen, Timestamp::now()))
    }

    async fn replace_failed(&self, set: &MachineSet) -> Result<(), Failure> {
        let Controller { api, events, .. } = &*self.controller;
        let Replacement { patch, delete, .. } = self.replacement(set);
        for (machine, event) in delete {
            fresh::delete_unchanged(api, &machine).await?;
            events.tell(set, event);
        }
        let Some(patch) = patch else { return Ok(()) };
        api.patch::<Loose<MachineSet>>(&set.metadata, &patch).await
    }

    async fn keep_status(&self, mut job: Job) {
        let Controller { api, cache, events, .. } = &*self.controller;
        let mut told = None;
        while let Some(Held { object: set, unreadable }) = cache.sets.read(&mut job) {
            let refusal = self.refusal.lock().clone();
            let report = match &unreadable {
                None => self
                    .observe(&set, |seen| set::report(seen, refusal.as_deref(), Timestamp::now())),
                Some(_) => set::Report::default(),
            };
            if let Some(why) = unreadable.as_ref().filter(|_| told != unreadable) {
                events.tell_unreadable(&*set, why);
            }
            told = unreadable;

            let Some(patch) = report.patch else {
                tokio::select! {
                    () = job.woken() => sleep(GATHER).await,
                    () = crate::sleep_until(report.again_at) => {}
                }
                continue;
            };
            match api.patch_status::<Loose<MachineSet>>(&set.metadata, &patch).await {
                Ok(()) => report.event.into_iter().for_each(|event| events.tell(&*set, event)),
                Err(Failure::Stale) => {
                    sleep(GATHER).await;
                    continue;
                }
                Err(error) => tracing::warn!(set = job.key, %error, "cannot update the status"),
            }
            sleep(BETWEEN_STATUS_WRITES).await;
        }
    }
}
