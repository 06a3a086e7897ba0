//! Runs the rounds of sets, deployments and health checks. It makes each request that a round names.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesOrdered};
use jiff::Timestamp;
use kit_plan::{Parsed, Report};
use kit_runtime::{Failure, Reconciler, Requeue, WorkItem, driver::drive, status};
use kube::{Resource, ResourceExt};
use machine_plan::{
    round::{Read, Request, Round, Stages, Step, Subject, Write},
    set,
};
use parking_lot::Mutex;

use crate::{
    Controller,
    cache::{Cache, Reader},
    remediators::Remediators,
};

/// Keeps one object's rounds and its status going side by side, until it has gone. `amend` adds to each
/// report of its status.
pub(crate) async fn work<
    K: Resource<DynamicType = ()> + Send + Sync + 'static,
    S: Stages<Reader>,
>(
    controller: &Controller,
    item: WorkItem<Parsed<K>>,
    stages: fn(Subject) -> S,
    amend: impl Fn(&Parsed<K>, &mut Report),
) {
    let subject = Subject { key: item.key.to_string(), uid: item.uid.to_string() };
    let round = Mutex::new(Round::new(stages(subject)));
    let reader = &Reader::new(&controller.cache, &item);
    let runner = Runner { controller, reader, item: &item, round: &round };
    let report = |object: &Parsed<K>| {
        let mut report = round.lock().stages.report(reader, Timestamp::now());
        amend(object, &mut report);
        report
    };
    tokio::join!(
        drive(item.wakeups.clone(), runner),
        status::keep(&controller.api, item.clone(), report)
    );
}

struct Runner<'a, K, S> {
    controller: &'a Controller,
    reader: &'a Reader,
    item: &'a WorkItem<Parsed<K>>,
    round: &'a Mutex<Round<S>>,
}

impl<K, S: Stages<Reader>> Reconciler for Runner<'_, K, S> {
    async fn reconcile(&mut self) -> Result<Requeue, Failure> {
        let Self { controller, reader, item, round } = *self;
        let mut under_way = FuturesOrdered::new();
        // The lock on repairs, once the round has asked for it. It is held until the round ends.
        let mut locks = Vec::new();
        let end = loop {
            let step = round.lock().next(reader, Timestamp::now());
            match step {
                Step::Start(request) => under_way.push_back(Box::pin(send(controller, request))),
                Step::Wait => {
                    let outcome = under_way.next().await.unwrap_or(Ok(None));
                    round.lock().finished(outcome.map(|lock| locks.extend(lock)));
                }
                Step::End(end) => break end,
            }
        };
        if end.changes_report {
            item.cache.wake(&item.key);
        }
        end.failure.map_or(Ok(end.again_at.into()), Err)
    }

    fn debounce(&self, usual: Duration) -> Duration {
        self.round.lock().stages.debounce(self.reader, usual)
    }
}

/// Gives the lock on repairs, if that is what was asked for.
async fn send(
    controller: &Controller,
    request: Request,
) -> Result<Option<tokio::sync::MutexGuard<'_, ()>>, Failure> {
    match request {
        Request::Read(what) => read(controller, what).await?,
        Request::Write(what) => write(controller, what).await?,
        Request::Record(about, event) => controller.api.record_event(*about, event),
        Request::CountRepair { check_uid } => controller.metrics.count_repair(check_uid),
        Request::PublishHeldRepairs { namespace, check_uid, held } => {
            controller.cache.publish_held_repairs(&namespace, &check_uid, held);
        }
        Request::LockRepairs => return Ok(Some(controller.repairs.lock().await)),
    }
    Ok(None)
}

async fn read(Controller { api, cache, .. }: &Controller, read: Read) -> Result<(), Failure> {
    match read {
        Read::Set(set) => api.refresh(&cache.sets, &set.metadata).await,
        Read::Deployment(deployment) => api.refresh(&cache.deployments, &deployment.metadata).await,
        Read::Node(node) => api.refresh(&cache.nodes, &node).await,
        Read::AllNodes => api.relist(&cache.nodes, "").await,
        Read::AllSets { namespace } => api.relist(&cache.sets, &namespace).await,
        Read::AllMachines { namespace } => api.relist(&cache.machines, &namespace).await,
        Read::SelectedMachines { namespace, selection } => {
            let expected = || {
                let mut cached = cache.machines.within(&namespace, &selection.scope, None);
                cached.retain(|machine| selection.expects(machine));
                cached
            };
            api.relist_matching(&cache.machines, &namespace, &selection.selector, expected).await
        }
        Read::AllDeployments { namespace } => api.relist(&cache.deployments, &namespace).await,
        Read::AllBudgets { namespace } => api.relist(&cache.budgets, &namespace).await,
        Read::Claims { namespace } => api.relist(&cache.disruption_claims, &namespace).await,
        Read::Pods { node } => {
            let pods = api.pods_on(&node).await?;
            let mut known = cache.protecting_pods.lock();
            known.remove(&node);
            known.extend(machine_disruption::protecting_pod(&pods).map(|pod| (node, pod)));
            Ok(())
        }
        Read::AllChecks { namespace } => {
            for (_, checks) in &cache.checks {
                api.relist(checks, &namespace).await?;
            }
            Ok(())
        }
        Read::UnhealthyConditions { namespace } => {
            api.relist(&cache.unhealthy_conditions, &namespace).await
        }
        Read::Remediator { namespace, check_uid, questions, anew } => {
            let mut known = std::sync::Arc::unwrap_or_clone(cache.external_of(&check_uid));
            if anew {
                known.expire(&questions);
            }
            Remediators::new(api, &namespace).answer(questions, &mut known).await;
            cache.external.lock().insert(check_uid, known.into());
            Ok(())
        }
    }
}

async fn write(Controller { api, cache, .. }: &Controller, write: Write) -> Result<(), Failure> {
    let Cache { machines, sets, deployments, .. } = &**cache;
    match write {
        Write::CreateMachine { set, name } => {
            let machine = set::new_machine(&set, &name);
            match api.create(machines, &machine.metadata, &machine).await {
                Ok(_) | Err(Failure::Stale) => Ok(()),
                Err(failure) => Err(failure),
            }
        }
        Write::PatchMachine(machine, patch) => api.patch(machines, &machine.metadata, &patch).await,
        Write::DeleteMachine(machine) => {
            tracing::info!(machine = machine.key(), "scaling down");
            api.delete(machines, &machine.metadata).await
        }
        Write::DeleteUnchangedMachine(machine) => {
            api.delete_unchanged(machines, &machine.metadata).await
        }
        Write::CreateSet(set) => api.create(sets, &set.metadata, &set).await.map(drop),
        Write::PatchSet(set, patch) => api.patch(sets, &set.metadata, &patch).await,
        Write::DeleteUnchangedSet(set) => api.delete_unchanged(sets, &set.metadata).await,
        Write::PatchDeployment(deployment, patch) => {
            api.patch(deployments, &deployment.metadata, &patch).await
        }
        Write::StoreClaims(lease) => {
            api.put(&cache.disruption_claims, &lease.metadata, &lease).await.map(drop)
        }
        Write::CreateRemediation { machine, kind, request } => {
            let namespace = machine.namespace().unwrap_or_default();
            Remediators::new(api, &namespace).create(&kind, &request).await
        }
        Write::DeleteRemediation { machine, kind, uid } => {
            let namespace = machine.namespace().unwrap_or_default();
            Remediators::new(api, &namespace).delete(&kind, &machine.name_any(), &uid).await
        }
    }
}
