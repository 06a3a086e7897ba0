//! Requests whose replies are fed back into the cache.

use std::{collections::HashSet, ops::Deref, sync::Arc};

use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{
    Client, Resource,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::{ObjectList, Request},
};
use machine_lease::Mandate;
pub(crate) use machine_requests::Failure;
use machine_requests::{Requests, is_missing};
use serde::Serialize;
use serde_json::Value;

use crate::cache::{Cache, Cached, Identity, Loose};

const PAGE: u32 = 250;

#[derive(Clone)]
pub(crate) struct Api {
    requests: Requests,
    cache: Arc<Cache>,
}

impl Deref for Api {
    type Target = Requests;

    fn deref(&self) -> &Requests {
        &self.requests
    }
}

/// A kind whose objects can be written.
pub(crate) trait Kind: Cached + Resource<DynamicType = ()> {}
impl<K: Cached + Resource<DynamicType = ()>> Kind for K {}

fn collection<K: Kind>(of: &ObjectMeta) -> Request {
    Request::new(K::url_path(&(), of.namespace.as_deref()))
}

fn name(of: &ObjectMeta) -> &str {
    of.name.as_deref().unwrap_or_default()
}

impl Api {
    pub fn new(client: Client, cache: Arc<Cache>, mandate: Mandate) -> Self {
        Self { requests: Requests::new(client, mandate), cache }
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Reads the object of this name into the cache, or takes the one of this UID out.
    pub async fn refresh<K: Kind>(&self, of: &ObjectMeta) -> Result<(), Failure> {
        let request = collection::<K>(of).get(name(of), &GetParams::default())?;
        match self.send(self.client().request::<K>(request)).await {
            Ok(object) => object.put(&self.cache),
            Err(Failure::Refused(status)) if is_missing(&status) => {
                K::remove(&of.into(), &self.cache)
            }
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// Reads a listing into the cache, and gives the UIDs that were in it. An empty `namespace` is all.
    pub async fn list<K: Kind>(
        &self,
        namespace: &str,
        params: ListParams,
    ) -> Result<HashSet<String>, Failure> {
        let objects = Request::new(K::url_path(&(), Some(namespace).filter(|it| !it.is_empty())));
        let (mut params, mut listed) = (params.limit(PAGE), HashSet::new());
        loop {
            let page: ObjectList<K> =
                self.send(self.client().request(objects.list(&params)?)).await?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            for object in page.items {
                listed.extend(object.meta().uid.clone());
                object.put(&self.cache);
            }
            if params.continue_token.is_none() {
                return Ok(listed);
            }
        }
    }

    /// The same, and then asks after each of `cached` that the listing lacks.
    pub async fn relist<K: Kind, C: IntoIterator<Item: Deref<Target: Resource>>>(
        &self,
        namespace: &str,
        params: ListParams,
        cached: impl FnOnce() -> C,
    ) -> Result<(), Failure> {
        let listed = self.list::<K>(namespace, params).await?;
        let is_listed = |meta: &ObjectMeta| meta.uid.as_ref().is_some_and(|it| listed.contains(it));
        let unlisted = cached().into_iter().filter(|object| !is_listed(object.meta()));
        self.refresh_each::<K>(unlisted.map(|object| object.meta().clone()).collect()).await
    }

    pub async fn relist_nodes(&self) -> Result<(), Failure> {
        let listed = self.list::<Loose<Node>>("", ListParams::default()).await?;
        let mut unlisted = self.cache.node_identities();
        unlisted.retain(|node| node.uid.as_ref().is_none_or(|uid| !listed.contains(uid)));
        self.refresh_each::<Loose<Node>>(unlisted).await
    }

    async fn refresh_each<K: Kind>(&self, objects: Vec<ObjectMeta>) -> Result<(), Failure> {
        for object in &objects {
            self.refresh::<K>(object).await?;
        }
        Ok(())
    }

    pub async fn create<K: Kind>(
        &self,
        of: &ObjectMeta,
        object: &impl Serialize,
    ) -> Result<(), Failure> {
        let body = serde_json::to_vec(object).map_err(|error| Failure::Other(error.to_string()))?;
        let request = collection::<K>(of).create(&post_params(), body)?;
        match self.send(self.client().request::<K>(request)).await {
            Ok(object) => object.put(&self.cache),
            Err(failure) if failure.has_code(409) => self.refresh::<K>(of).await?,
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    pub async fn patch<K: Kind>(&self, of: &ObjectMeta, patch: &Value) -> Result<(), Failure> {
        let request = collection::<K>(of).patch(name(of), &patch_params(), &Patch::Merge(patch))?;
        self.patched::<K>(of, self.send(self.client().request(request)).await).await
    }

    pub async fn patch_status<K: Kind>(
        &self,
        of: &ObjectMeta,
        patch: &Value,
    ) -> Result<(), Failure> {
        self.patch_subresource::<K>("status", of, patch).await
    }

    pub async fn patch_subresource<K: Kind>(
        &self,
        subresource: &str,
        of: &ObjectMeta,
        patch: &Value,
    ) -> Result<(), Failure> {
        let request = collection::<K>(of).patch_subresource(
            subresource,
            name(of),
            &patch_params(),
            &Patch::Merge(patch),
        )?;
        self.patched::<K>(of, self.send(self.client().request(request)).await).await
    }

    async fn patched<K: Kind>(
        &self,
        of: &ObjectMeta,
        reply: Result<K, Failure>,
    ) -> Result<(), Failure> {
        let object = self.unless_stale::<K, _>(of, reply).await?;
        let meta = object.meta();
        if meta.deletion_timestamp.is_some() && meta.finalizers.as_ref().is_none_or(Vec::is_empty) {
            K::remove(&meta.into(), &self.cache);
        } else if meta.resource_version == of.resource_version {
            // Trying again at once would never end.
            return Err(Failure::Other(
                "the change had no effect; a webhook or the CRD may drop it".into(),
            ));
        } else {
            object.put(&self.cache);
        }
        Ok(())
    }

    /// Deletes the object, if it still has this UID.
    pub async fn delete<K: Kind>(&self, of: &ObjectMeta) -> Result<(), Failure> {
        self.delete_if::<K>(of, None).await
    }

    /// Deletes the object, if it is still the very version that was judged.
    pub async fn delete_unchanged<K: Kind>(&self, of: &ObjectMeta) -> Result<(), Failure> {
        self.delete_if::<K>(of, of.resource_version.clone()).await
    }

    async fn delete_if<K: Kind>(
        &self,
        of: &ObjectMeta,
        resource_version: Option<String>,
    ) -> Result<(), Failure> {
        let preconditions = Some(Preconditions { uid: of.uid.clone(), resource_version });
        let request = collection::<K>(of)
            .delete(name(of), &DeleteParams { preconditions, ..DeleteParams::default() })?;
        let reply = self.send(self.client().request_text(request)).await;
        // The reply is the object if finalizers keep it, and otherwise may be that or a Status.
        match serde_json::from_str::<K>(&self.unless_stale::<K, _>(of, reply).await?) {
            Ok(kept) if kept.meta().finalizers.as_ref().is_some_and(|f| !f.is_empty()) => {
                kept.put(&self.cache)
            }
            _ => K::remove(&Identity::from(of), &self.cache),
        }
        Ok(())
    }

    async fn unless_stale<K: Kind, T>(
        &self,
        of: &ObjectMeta,
        reply: Result<T, Failure>,
    ) -> Result<T, Failure> {
        match reply {
            Err(Failure::Refused(status)) if status.code == 409 || is_missing(&status) => {
                self.refresh::<K>(of).await?;
                Err(Failure::Stale)
            }
            reply => reply,
        }
    }
}

pub(crate) const MANAGER: &str = "machine-controller";

fn patch_params() -> PatchParams {
    // Nobody reads the warnings, and looking for unknown fields costs the API server a second parse.
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
        .validation_ignore()
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}
