//! Requests for whoever is about to destroy something, and so cannot trust a watch.

use std::collections::HashSet;

use k8s_openapi::{
    api::core::v1::{ConfigMap, Node},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Resource,
    api::{DeleteParams, ListParams, Preconditions},
};
use machine_api::{Machine, MachineSet, health_check::MachineHealthCheck};
use machine_plan::health::Form;

use crate::{
    api::{Api, Failure, Kind},
    cache::{
        Cached, Loose,
        health::{OlderCheck, config_map_by_name},
    },
};

const PAGE: u32 = 250;

/// Reads a listing into the cache, and then any of `cached` that it lacks.
pub(crate) async fn relist<K: Kind>(
    api: &Api,
    from: kube::Api<K>,
    params: ListParams,
    cached: impl FnOnce() -> Vec<ObjectMeta>,
) -> Result<(), Failure> {
    let (mut params, mut listed) = (params.limit(PAGE), HashSet::new());
    loop {
        let page = api.send(from.list(&params)).await?;
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        for object in page.items {
            listed.insert(object.meta().uid.clone());
            object.put(api.cache());
        }
        if params.continue_token.is_none() {
            break;
        }
    }
    for unlisted in cached().iter().filter(|meta| !listed.contains(&meta.uid)) {
        api.refresh::<K>(unlisted).await?;
    }
    Ok(())
}

/// Deletes the Machine, if it is still the very version that was judged.
pub(crate) async fn delete_unchanged(api: &Api, machine: &Machine) -> Result<(), Failure> {
    let ObjectMeta { namespace, name, uid, resource_version, .. } = machine.metadata.clone();
    let machines = within::<Loose<Machine>>(api, &namespace.unwrap_or_default());
    let params = DeleteParams::default().preconditions(Preconditions { uid, resource_version });
    let outcome = match api.send(machines.delete(&name.unwrap_or_default(), &params)).await {
        Ok(_) => Ok(()),
        Err(failure) if failure.has_code(409) || failure.has_code(404) => Err(Failure::Stale),
        Err(failure) => return Err(failure),
    };
    // Whoever acts next reads it anew in any case.
    let refreshed = api.refresh::<Loose<Machine>>(&machine.metadata).await;
    outcome.map_err(|stale| refreshed.err().unwrap_or(stale))
}

pub(crate) fn within<K>(api: &Api, namespace: &str) -> kube::Api<K>
where
    K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
{
    kube::Api::namespaced(api.client().clone(), namespace)
}

fn identities<K: Resource>(objects: Vec<std::sync::Arc<K>>) -> Vec<ObjectMeta> {
    objects.iter().map(|object| object.meta().clone()).collect()
}

/// Reads into the cache all that a check of this namespace judges by.
pub(super) async fn read_all(api: &Api, namespace: &str) -> Result<(), Failure> {
    let (cache, all) = (api.cache(), ListParams::default);
    let checks = |form| move || identities(cache.health.jobs(form).all_in(namespace));
    let unless_unserved = |outcome: Result<(), Failure>, form| match outcome {
        Err(failure) if failure.has_code(404) && checks(form)().is_empty() => Ok(()),
        outcome => outcome,
    };
    let from = within::<Loose<MachineHealthCheck>>(api, namespace);
    unless_unserved(relist(api, from, all(), checks(Form::V1Beta1)).await, Form::V1Beta1)?;
    let from = within::<Loose<OlderCheck>>(api, namespace);
    unless_unserved(relist(api, from, all(), checks(Form::V1Alpha1)).await, Form::V1Alpha1)?;
    if !checks(Form::V1Alpha1)().is_empty() {
        read_config_map(api, namespace).await?;
    }

    let sets = || identities(cache.sets_in(namespace));
    relist::<Loose<MachineSet>>(api, within(api, namespace), all(), sets).await?;
    let machines = || identities(cache.machines_in(namespace));
    relist::<Loose<Machine>>(api, within(api, namespace), all(), machines).await?;
    // Last, so that they are the freshest, and none that a Machine names is too new to be here.
    let nodes = kube::Api::<Loose<Node>>::all(api.client().clone());
    relist(api, nodes, all(), || cache.node_identities()).await
}

/// By a listing, since the controller's role has no `get` for it.
async fn read_config_map(api: &Api, namespace: &str) -> Result<(), Failure> {
    let (from, named) = (within::<ConfigMap>(api, namespace), config_map_by_name());
    match api.send(from.list(&ListParams::default().fields(&named))).await?.items.pop() {
        Some(found) => found.put(api.cache()),
        None if api.cache().health.config_map(namespace).is_some() => return Err(Failure::Stale),
        None => {}
    }
    Ok(())
}
