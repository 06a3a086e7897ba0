//! One round of a MachineDeployment: its sets made, resized and pruned.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;
use kube::api::ListParams;
use machine_api::{
    Machine, MachineSet,
    deployment::{MachineDeployment, StrategyType},
};
use machine_plan::{
    deployment::{self, Change, Observed},
    set::{self, Report},
};

use crate::{
    Controller,
    api::{Api, Failure},
    cache::{Held, Job, Jobs, Loose},
    owner::Owner,
};

/// Under OnDelete an old set should be shrunk before it replaces a deleted Machine.
const HASTE_ON_DELETE: u32 = 10;

impl Owner for MachineDeployment {
    fn jobs(controller: &Controller) -> &Jobs<Self> {
        &controller.cache.deployments
    }

    async fn round(&self, controller: &Controller, mut job: Job) -> Result<(), Failure> {
        let Controller { api, cache, events, .. } = controller;
        let draft = observe(controller, self, deployment::plan);
        if draft.is_empty() {
            return Ok(());
        }
        // The deployment first: whoever marks a Machine and then scales down has done both by then.
        api.refresh::<Loose<MachineDeployment>>(&self.metadata).await?;
        let Some(Held { object, unreadable: None }) = cache.deployments.read(&mut job) else {
            return Ok(());
        };
        refresh_family(controller, &object).await?;
        let reads_nodes = draft.iter().any(Change::removes_machines);
        if reads_nodes {
            api.relist_nodes().await?;
        }

        let changes = observe(controller, &object, deployment::plan);
        if !reads_nodes && changes.iter().any(Change::removes_machines) {
            return Err(Failure::Stale);
        }
        for change in changes {
            if !cache.deployments.is_unedited(&object, &mut job) {
                break;
            }
            make(api, &change).await?;
            change.event().into_iter().for_each(|event| events.tell(&*object, event.clone()));
        }
        Ok(())
    }

    fn again_at(&self, controller: &Controller) -> Option<Timestamp> {
        observe(controller, self, deployment::changes_at)
    }

    fn report(&self, controller: &Controller, refusal: Option<&str>) -> Report {
        let deployment::Report { patch, event, again_at, .. } =
            observe(controller, self, |seen, now| deployment::report(seen, refusal, now));
        Report { patch, event, again_at }
    }

    fn gather(&self, usual: Duration) -> Duration {
        let is_on_delete = self.spec.strategy.type_ == Some(StrategyType::OnDelete);
        if is_on_delete { usual / HASTE_ON_DELETE } else { usual }
    }
}

fn namespace(deployment: &MachineDeployment) -> &str {
    deployment.metadata.namespace.as_deref().unwrap_or_default()
}

fn observe<T>(
    controller: &Controller,
    deployment: &MachineDeployment,
    plan: impl FnOnce(Observed<'_>, Timestamp) -> T,
) -> T {
    let cache = &*controller.cache;
    let sets = &cache.sets_in(namespace(deployment));
    let machines = &cache.machines_in(namespace(deployment));
    plan(Observed { deployment, sets, machines, nodes: cache }, Timestamp::now())
}

async fn make(api: &Api, change: &Change) -> Result<(), Failure> {
    match change {
        Change::Create { set, .. } => api.create::<Loose<MachineSet>>(&set.metadata, &**set).await,
        Change::Edit { old, .. } => {
            api.patch::<Loose<MachineSet>>(&old.metadata, &change.patch()).await
        }
        Change::Mark { old, .. } | Change::Keep { old, .. } => {
            api.patch::<Loose<Machine>>(&old.metadata, &change.patch()).await
        }
        Change::Scale { deployment, .. } => {
            api.patch::<Loose<MachineDeployment>>(&deployment.metadata, &change.patch()).await
        }
        // Someone may have scaled it up since it was seen to be empty.
        Change::Prune(set) => api.delete_unchanged::<Loose<MachineSet>>(&set.metadata).await,
    }
}

/// Brings the cache up to date for the namespace's sets and the deployment's Machines.
async fn refresh_family(controller: &Controller, of: &MachineDeployment) -> Result<(), Failure> {
    let Controller { api, cache, .. } = controller;
    let Ok(selector) = deployment::selector(of) else { return Ok(()) };
    let (namespace, all) = (namespace(of), ListParams::default);
    api.relist::<Loose<MachineSet>, _>(namespace, all(), || cache.sets_in(namespace)).await?;

    let sets = cache.sets_in(namespace).into_iter().filter(|set| deployment::owns(of, set));
    let sets: HashSet<String> = sets.filter_map(|set| set.metadata.uid.clone()).collect();
    let is_owned = |m: &Machine| m.controller().is_some_and(|owner| sets.contains(&owner.uid));
    let cached = || {
        let machines = cache.machines_in(namespace).into_iter();
        machines.filter(|machine| set::selects(&selector, machine) || is_owned(machine))
    };
    api.relist::<Loose<Machine>, _>(namespace, all().labels_from(&selector), cached).await
}
