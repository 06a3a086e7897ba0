//! The requests that joining makes for a Machine.

use k8s_openapi::api::core::v1::Secret;
use kit_runtime::{Api, Failure};
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use machine_api::Machine;
use machine_plan::{
    join::{
        Csr,
        token::{self, Terms, Token, TokenId},
    },
    node::Nodes,
};
use serde_json::Value;

use crate::cache::Cache;

pub(super) fn secrets(api: &Api) -> kube::Api<Secret> {
    kube::Api::namespaced(api.client().clone(), token::NAMESPACE)
}

pub(crate) async fn write_token(
    api: &Api,
    machine: &Machine,
    token: &Token,
    terms: Terms,
) -> Result<(), Failure> {
    let secret = token.to_secret(&machine.key(), terms);
    let params = PostParams::default();
    let secrets = secrets(api);
    let name = TokenId::of(machine.uid()).secret_name();
    match api.send(secrets.create(&params, &secret)).await {
        Err(failure) if failure.has_code(409) => {
            api.send(secrets.replace(&name, &params, &secret)).await
        }
        created => created,
    }
    .map(drop)
}

pub(crate) async fn delete_token(api: &Api, id: &TokenId) -> Result<(), Failure> {
    match api.send(secrets(api).delete(&id.secret_name(), &DeleteParams::default())).await {
        Err(failure) if failure.is_missing_object() => Ok(()),
        deleted => deleted.map(drop),
    }
}

pub(crate) async fn approve(
    api: &Api,
    cache: &Cache,
    request: &Csr,
    patch: &Value,
    unless_node: Option<String>,
) -> Result<(), Failure> {
    if let Some(name) = unless_node {
        let node = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
        api.refresh(&cache.nodes, &node).await?;
        if cache.named(&name).is_some() {
            return Err(Failure::Stale);
        }
    }
    let identity = ObjectMeta {
        name: Some(request.name.clone()),
        uid: Some(request.uid.clone()),
        resource_version: Some(request.resource_version.clone()),
        ..ObjectMeta::default()
    };
    api.patch_subresource(&cache.joining.requests, "approval", &identity, patch).await
}
