//! Reading from the API server all that a check judges by. A repair cannot trust a watch.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use machine_api::{Machine, MachineSet, health_check::MachineHealthCheck};
use machine_plan::health::Form;

use crate::{
    api::{Api, Failure},
    cache::{
        Cached, Loose,
        health::{OlderCheck, config_map_by_name},
        scoped,
    },
};

pub(super) async fn read_all(api: &Api, namespace: &str) -> Result<(), Failure> {
    let (cache, all) = (api.cache(), ListParams::default);
    let checks = |form| move || cache.health.jobs(form).all_in(namespace);
    let unless_unserved = |outcome: Result<(), Failure>, form| match outcome {
        Err(failure) if failure.has_code(404) && checks(form)().is_empty() => Ok(()),
        outcome => outcome,
    };
    let newer = api.relist::<Loose<MachineHealthCheck>, _>(namespace, all(), checks(Form::V1Beta1));
    unless_unserved(newer.await, Form::V1Beta1)?;
    let older = api.relist::<Loose<OlderCheck>, _>(namespace, all(), checks(Form::V1Alpha1));
    unless_unserved(older.await, Form::V1Alpha1)?;
    if !checks(Form::V1Alpha1)().is_empty() {
        read_config_map(api, namespace).await?;
    }

    api.relist::<Loose<MachineSet>, _>(namespace, all(), || cache.sets_in(namespace)).await?;
    api.relist::<Loose<Machine>, _>(namespace, all(), || cache.machines_in(namespace)).await?;
    // Last, so that they are the freshest, and none that a Machine names is too new to be here.
    api.relist_nodes().await
}

/// By a listing, since the controller's role has no `get` for it.
async fn read_config_map(api: &Api, namespace: &str) -> Result<(), Failure> {
    let (from, named) = (scoped::<ConfigMap>(api.client(), namespace), config_map_by_name());
    match api.send(from.list(&ListParams::default().fields(&named))).await?.items.pop() {
        Some(found) => found.put(api.cache()),
        None if api.cache().health.config_map(namespace).is_some() => return Err(Failure::Stale),
        None => {}
    }
    Ok(())
}
