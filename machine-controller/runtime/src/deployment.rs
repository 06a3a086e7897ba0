//! The worker of one MachineDeployment. Its sets and its status are kept side by side.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::api::{DeleteParams, ListParams, Preconditions};
use machine_api::{
    Machine, MachineSet,
    deployment::{MachineDeployment, StrategyType},
};
use machine_plan::{
    backoff,
    deployment::{self, Change, Observed},
    set,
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
/// Under OnDelete an old set should be shrunk before it replaces a deleted Machine.
const GATHER_ON_DELETE: Duration = Duration::from_millis(10);
const BETWEEN_STATUS_WRITES: Duration = Duration::from_secs(1);

struct Worker {
    controller: Arc<Controller>,
    /// Why the last round of changes failed.
    refusal: Mutex<Option<String>>,
}

pub(crate) async fn work(controller: Arc<Controller>, job: Job) {
    let worker = Worker { controller, refusal: Mutex::default() };
    tokio::join!(worker.keep_sets(job.clone()), worker.keep_status(job));
}

fn namespace(deployment: &MachineDeployment) -> &str {
    deployment.metadata.namespace.as_deref().unwrap_or_default()
}

impl Worker {
    fn observe<T>(
        &self,
        deployment: &MachineDeployment,
        plan: impl FnOnce(Observed<'_>, Timestamp) -> T,
    ) -> T {
        let cache = &*self.controller.cache;
        let sets = &cache.sets_in(namespace(deployment));
        let machines = &cache.machines_in(namespace(deployment));
        plan(Observed { deployment, sets, machines, nodes: cache }, Timestamp::now())
    }

    async fn keep_sets(&self, mut job: Job) {
        let deployments = &self.controller.cache.deployments;
        let mut failures = 0;
        while let Some(Held { object, unreadable }) = deployments.read(&mut job) {
            // Taken before planning, so that no moment falls between the two.
            let again_at = self.observe(&object, deployment::changes_at);
            let outcome = match unreadable {
                None => self.round(&object, job.clone()).await,
                Some(_) => Ok(()),
            };
            let is_stale = matches!(outcome, Err(Failure::Stale));
            let refusal = outcome.err().filter(|_| !is_stale).map(|failure| failure.to_string());
            if std::mem::replace(&mut *self.refusal.lock(), refusal.clone()) != refusal {
                deployments.wake(&job.key);
            }
            if let Some(error) = refusal {
                tracing::warn!(deployment = job.key, error, "cannot keep its sets");
                failures += 1;
                let delay = backoff(Duration::from_millis(250), Duration::from_secs(60), failures);
                let edited = async {
                    while self.is_unedited(&object, &mut job) {
                        job.woken().await;
                    }
                };
                // Timing out is the usual case.
                let _ = tokio::time::timeout(delay, edited).await;
                continue;
            }
            failures = 0;
            if !is_stale {
                tokio::select! {
                    () = job.woken() => {}
                    () = crate::sleep_until(again_at) => {}
                }
            }
            let is_on_delete = object.spec.strategy.type_ == Some(StrategyType::OnDelete);
            sleep(if is_on_delete { GATHER_ON_DELETE } else { GATHER }).await;
        }
    }

    fn is_unedited(&self, deployment: &MachineDeployment, job: &mut Job) -> bool {
        let now = self.controller.cache.deployments.read(job);
        now.is_some_and(|now| now.object.metadata.generation == deployment.metadata.generation)
    }

    async fn round(&self, cached: &MachineDeployment, mut job: Job) -> Result<(), Failure> {
        let Controller { api, cache, events, .. } = &*self.controller;
        let draft = self.observe(cached, deployment::plan);
        if draft.is_empty() {
            return Ok(());
        }
        // The deployment first: whoever marks a Machine and then scales down has done both by then.
        api.refresh::<Loose<MachineDeployment>>(&cached.metadata).await?;
        let Some(Held { object, unreadable: None }) = cache.deployments.read(&mut job) else {
            return Ok(());
        };
        self.refresh_family(&object).await?;
        let reads_nodes = draft.iter().any(Change::removes_machines);
        if reads_nodes {
            let nodes = kube::Api::<Loose<Node>>::all(api.client().clone());
            fresh::relist(api, nodes, ListParams::default(), || cache.node_identities()).await?;
        }

        let changes = self.observe(&object, deployment::plan);
        if !reads_nodes && changes.iter().any(Change::removes_machines) {
            return Err(Failure::Stale);
        }
        for change in changes {
            if !self.is_unedited(&object, &mut job) {
                break;
            }
            self.make(&change).await?;
            change.event().into_iter().for_each(|event| events.tell(&*object, event.clone()));
        }
        Ok(())
    }

    async fn make(&self, change: &Change) -> Result<(), Failure> {
        let api = &self.controller.api;
        match change {
            Change::Create { set, .. } => {
                api.create::<Loose<MachineSet>>(&set.metadata, &**set).await
            }
            Change::Edit { old, .. } => {
                api.patch::<Loose<MachineSet>>(&old.metadata, &change.patch()).await
            }
            Change::Mark { old, .. } => {
                api.patch::<Loose<Machine>>(&old.metadata, &change.patch()).await
            }
            Change::Prune(set) => self.prune(&set.metadata).await,
        }
    }

    /// Deletes the very version that was seen to be empty: someone may have scaled it up since.
    async fn prune(&self, set: &ObjectMeta) -> Result<(), Failure> {
        let api = &self.controller.api;
        let (uid, resource_version) = (set.uid.clone(), set.resource_version.clone());
        let params =
            DeleteParams::background().preconditions(Preconditions { uid, resource_version });
        let namespace = set.namespace.as_deref().unwrap_or_default();
        let sets = fresh::within::<Loose<MachineSet>>(api, namespace);
        match api.send(sets.delete(set.name.as_deref().unwrap_or_default(), &params)).await {
            Err(failure) if !failure.has_code(404) && !failure.has_code(409) => Err(failure),
            _ => api.refresh::<Loose<MachineSet>>(set).await,
        }
    }

    /// Brings the cache up to date for the namespace's sets and the deployment's Machines.
    async fn refresh_family(&self, deployment: &MachineDeployment) -> Result<(), Failure> {
        let Controller { api, cache, .. } = &*self.controller;
        let Ok(selector) = deployment::selector(deployment) else { return Ok(()) };
        let namespace = namespace(deployment);

        let sets = fresh::within::<Loose<MachineSet>>(api, namespace);
        let cached = || cache.sets_in(namespace).iter().map(|set| set.metadata.clone()).collect();
        fresh::relist(api, sets, ListParams::default(), cached).await?;

        let sets = cache.sets_in(namespace).into_iter().filter(|s| deployment::owns(deployment, s));
        let sets: HashSet<String> = sets.filter_map(|set| set.metadata.uid.clone()).collect();
        let is_owned = |m: &Machine| m.controller().is_some_and(|owner| sets.contains(&owner.uid));
        let cached = || {
            let mut machines = cache.machines_in(namespace);
            machines.retain(|machine| set::selects(&selector, machine) || is_owned(machine));
            machines.iter().map(|machine| machine.metadata.clone()).collect()
        };
        let machines = fresh::within::<Loose<Machine>>(api, namespace);
        fresh::relist(api, machines, ListParams::default().labels_from(&selector), cached).await
    }

    async fn keep_status(&self, mut job: Job) {
        let Controller { api, cache, events, .. } = &*self.controller;
        let mut told = None;
        while let Some(Held { object, unreadable }) = cache.deployments.read(&mut job) {
            if let Some(why) = &unreadable {
                if told.replace(why.clone()).as_ref() != Some(why) {
                    events.tell_unreadable(&*object, why);
                }
                job.woken().await;
                continue;
            }
            told = None;
            let refusal = self.refusal.lock().clone();
            let report = self
                .observe(&object, |seen, now| deployment::report(seen, refusal.as_deref(), now));
            let Some(patch) = report.patch else {
                tokio::select! {
                    () = job.woken() => sleep(GATHER).await,
                    () = crate::sleep_until(report.again_at) => {}
                }
                continue;
            };
            match api.patch_status::<Loose<MachineDeployment>>(&object.metadata, &patch).await {
                Ok(()) => report.event.into_iter().for_each(|event| events.tell(&*object, event)),
                Err(Failure::Stale) => {
                    sleep(GATHER).await;
                    continue;
                }
                Err(error) => {
                    tracing::warn!(deployment = job.key, %error, "cannot update the status");
                }
            }
            sleep(BETWEEN_STATUS_WRITES).await;
        }
    }
}
