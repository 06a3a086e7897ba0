//! One round of a MachineSet: Machines made, adopted and removed.

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use machine_api::{Machine, MachineSet};
use machine_plan::{
    deployment,
    set::{self, Change, Observed, Replacement, Report},
};
use parking_lot::Mutex;

use crate::{
    Controller,
    api::Failure,
    cache::{Held, Job, Jobs, Loose},
    owner::Owner,
};

impl Owner for MachineSet {
    fn jobs(controller: &Controller) -> &Jobs<Self> {
        &controller.cache.sets
    }

    async fn round(&self, controller: &Controller, mut job: Job) -> Result<(), Failure> {
        let Controller { api, cache, .. } = controller;
        let (advance, has_work) = observe(controller, self, |seen| {
            let replaces = || !set::replace(seen, Timestamp::now()).is_empty();
            (set::advance(seen), !set::plan(seen).is_empty() || replaces())
        });
        if let Some(patch) = advance {
            return api.patch::<Loose<MachineSet>>(&self.metadata, &patch).await;
        }
        if !has_work {
            return Ok(());
        }
        // The set first: whoever marks a Machine and then scales down has done both by then.
        api.refresh::<Loose<MachineSet>>(&self.metadata).await?;
        let Some(Held { object: set, unreadable: None }) = cache.sets.read(&mut job) else {
            return Ok(());
        };
        refresh_machines(controller, &set).await?;
        for node in observe(controller, &set, set::deciding_nodes) {
            api.refresh::<Loose<Node>>(&node).await?;
        }
        // A health check may have begun a round of the back-off meanwhile, and deleted a Machine in it.
        let latest = cache.sets.read(&mut job).map(|held| held.object);
        let Some(set) = latest.filter(|it| it.metadata.generation == set.metadata.generation)
        else {
            return Ok(());
        };
        // `kubectl replace` has just dropped it, and the next round stores another.
        if !set::has_serial(&set) {
            return Ok(());
        }
        let changes = observe(controller, &set, set::plan);
        if changes.is_empty() {
            return replace(controller, &set).await;
        }

        if changes.iter().any(|change| matches!(change, Change::Reown(..)))
            && let Some(owner) = deployment::missing_owner(&set, &cache.deployments.all())
        {
            return Err(Failure::Other(format!(
                "it adopts no Machine while its owner, an earlier MachineDeployment {owner}, does not \
                 exist; remove its metadata.ownerReferences"
            )));
        }

        let failure = Mutex::new(None);
        // Writes under way are seen through, so that the next round knows their outcome.
        let wanted = futures::stream::iter(changes).take_while(|_| {
            std::future::ready(failure.lock().is_none() && cache.sets.is_unedited(&set, &mut job))
        });
        let outcomes = wanted.map(|change| make(controller, &set, change));
        outcomes
            .buffered(set::CREATES_AT_ONCE)
            .for_each(|outcome| {
                if let Err(error) = outcome {
                    failure.lock().get_or_insert(error);
                }
                std::future::ready(())
            })
            .await;
        failure.into_inner().map_or(Ok(()), Err)?;
        // At once, or a Machine that is deleted before the next round would give its name to another.
        let Some(set) = cache.sets.read(&mut job).map(|held| held.object) else { return Ok(()) };
        let Some(patch) = observe(controller, &set, set::advance) else { return Ok(()) };
        api.patch::<Loose<MachineSet>>(&set.metadata, &patch).await
    }

    fn again_at(&self, controller: &Controller) -> Option<Timestamp> {
        replacement(controller, self).again_at
    }

    fn report(&self, controller: &Controller, refusal: Option<&str>) -> Report {
        observe(controller, self, |seen| set::report(seen, refusal, Timestamp::now()))
    }
}

fn namespace(set: &MachineSet) -> &str {
    set.metadata.namespace.as_deref().unwrap_or_default()
}

fn observe<T>(controller: &Controller, set: &MachineSet, plan: impl FnOnce(Observed) -> T) -> T {
    let cache = &*controller.cache;
    plan(Observed { set, machines: &cache.machines_in(namespace(set)), nodes: cache })
}

async fn make(controller: &Controller, set: &MachineSet, change: Change) -> Result<(), Failure> {
    let api = &controller.api;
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
async fn refresh_machines(controller: &Controller, set: &MachineSet) -> Result<(), Failure> {
    let Controller { api, cache, .. } = controller;
    let Ok(selector) = set::selector(set) else { return Ok(()) };
    let cached = || {
        let machines = cache.machines_in(namespace(set)).into_iter();
        machines.filter(|machine| set::selects(&selector, machine) && !machine.is_deleting())
    };
    let params = ListParams::default().labels_from(&selector);
    api.relist::<Loose<Machine>, _>(namespace(set), params, cached).await
}

fn replacement(controller: &Controller, set: &MachineSet) -> Replacement {
    observe(controller, set, |seen| set::replace(seen, Timestamp::now()))
}

async fn replace(controller: &Controller, set: &MachineSet) -> Result<(), Failure> {
    let Controller { api, events, .. } = controller;
    let Replacement { patch, delete, .. } = replacement(controller, set);
    for (machine, event) in delete {
        api.delete_unchanged::<Loose<Machine>>(&machine.metadata).await?;
        events.tell(set, event);
    }
    let Some(patch) = patch else { return Ok(()) };
    api.patch::<Loose<MachineSet>>(&set.metadata, &patch).await
}
