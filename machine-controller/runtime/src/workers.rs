//! The workers that each kind's objects get.

use std::{convert::Infallible, sync::Arc};

use jiff::Timestamp;
use kit_plan::{Parsed, Report};
use kit_runtime::{Informer, WorkItem, driver::for_each_object, status};
use machine_api::{
    MachineSet, budget::MachineDisruptionBudget, cluster::Cluster, deployment::MachineDeployment,
    health_check::MachineHealthCheck,
};
use machine_plan::{
    budget, cluster,
    deployment::DeploymentRound,
    health::HealthRound,
    round::{Stages, Subject, View},
    set::SetRound,
};

use crate::{
    Controller, cache::Reader, can_launch::CanLaunch, capacity, fleet, join, machine, rounds,
    templated::Templated,
};

/// Gives every object a worker, for as long as the object exists. An empty `namespace` means all.
pub(crate) async fn run(
    controller: Arc<Controller>,
    namespace: &str,
    own_namespace: &str,
) -> Infallible {
    let cache = &*controller.cache;
    let [(_, checks), (_, older_checks)] = &cache.checks;
    let (never, ..) = tokio::join!(
        each(&controller, &cache.machines, machine::work),
        each(&controller, &cache.sets, set),
        each(&controller, &cache.deployments, deployment),
        each(&controller, &cache.budgets, budget),
        each(&controller, checks, health_check),
        each(&controller, older_checks, health_check),
        each(&controller, &cache.context.clusters, cluster),
        each(&controller, &cache.joining.configs, join::work),
        controller.cloud.keep_credentials(),
        fleet::work(&controller, namespace, own_namespace),
    );
    never
}

async fn each<T: Clone + Send + 'static, F: Future<Output = ()> + Send + 'static>(
    controller: &Arc<Controller>,
    objects: &Informer<T>,
    work: fn(Arc<Controller>, WorkItem<T>) -> F,
) -> Infallible {
    let controller = controller.clone();
    for_each_object(objects, move |item| work(controller.clone(), item)).await
}

async fn set(controller: Arc<Controller>, item: WorkItem<Parsed<MachineSet>>) {
    with_template(&controller, item, SetRound::new).await;
}

async fn deployment(controller: Arc<Controller>, item: WorkItem<Parsed<MachineDeployment>>) {
    with_template(&controller, item, DeploymentRound::new).await;
}

async fn with_template<K: Templated, S: Stages<Reader>>(
    controller: &Controller,
    item: WorkItem<Parsed<K>>,
    stages: fn(Subject) -> S,
) {
    let Some(can_launch) = CanLaunch::new(&item) else { return };
    tokio::join!(
        rounds::work(controller, item.clone(), stages, |it, report| can_launch.amend(it, report)),
        capacity::work(controller, item),
        can_launch.work(controller),
    );
}

async fn health_check(controller: Arc<Controller>, item: WorkItem<Parsed<MachineHealthCheck>>) {
    rounds::work(&controller, item.clone(), HealthRound::new, |_, _| {}).await;
    controller.cache.external.lock().remove(&*item.uid);
    controller.cache.forget_held_repairs(kit_plan::namespace_of(&item.key), &item.uid);
    controller.metrics.forget_check(&item.uid);
}

/// Those who do planned work read a budget themselves, so only its status needs keeping.
async fn budget(controller: Arc<Controller>, item: WorkItem<Parsed<MachineDisruptionBudget>>) {
    let reader = &Reader::new(&controller.cache, &item);
    let report = |own: &Parsed<MachineDisruptionBudget>| {
        let namespace = kit_plan::meta::namespace(&own.metadata);
        let sets = &reader.sets_in(namespace);
        let seen = budget::Observed { namespace, sets, nodes: reader, budgets: reader };
        budget::report(own, seen, Timestamp::now())
    };
    status::keep(&controller.api, item, report).await;
}

/// A Cluster's content reaches providers through the cache, so only its status needs keeping.
async fn cluster(controller: Arc<Controller>, item: WorkItem<Parsed<Cluster>>) {
    let context = &controller.cache.context;
    let report = |declared: &Parsed<Cluster>| match &declared.unreadable {
        Some(why) => Report::unreadable(why),
        None => context.observe(|seen| cluster::report(declared, seen, Timestamp::now())).into(),
    };
    status::keep(&controller.api, item, report).await;
}
