//! Requests to the API server: bounded, timed, made only while leading, and fed back into the cache.

use std::{collections::HashSet, fmt, ops::Deref, sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{
    Client, Resource,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::{ObjectList, Request, Status},
};
use machine_lease::Mandate;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::cache::{Cache, Cached, Identity, Loose};

/// Each costs a connection. More would only queue in the API server.
const MOST_AT_ONCE: usize = 48;
const PAGE: u32 = 250;
const DEADLINE: Duration = Duration::from_secs(20);

/// Why a request did not have its effect, or may not have.
#[derive(Debug)]
pub(crate) enum Failure {
    /// It was planned from a stale object, and the cache now has the present one. Plan again.
    Stale,
    Refused(Box<Status>),
    Other(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stale => f.write_str("the object has changed"),
            Self::Refused(status) => f.write_str(&status.message),
            Self::Other(why) => f.write_str(why),
        }
    }
}

impl From<kube::core::request::Error> for Failure {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl Failure {
    pub fn has_code(&self, code: u16) -> bool {
        matches!(self, Self::Refused(status) if status.code == code)
    }
}

#[derive(Clone)]
pub(crate) struct Api {
    client: Client,
    cache: Arc<Cache>,
    mandate: Mandate,
    slots: Arc<Semaphore>,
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
        Self { client, cache, mandate, slots: Arc::new(Semaphore::new(MOST_AT_ONCE)) }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Returns at once while we lead. Otherwise never: the process is about to exit.
    pub async fn require_mandate(&self) {
        if !self.mandate.holds() {
            std::future::pending::<()>().await;
        }
    }

    /// Makes one request, which must not have been polled yet.
    pub async fn send<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        let _slot = self.slots.acquire().await;
        self.require_mandate().await;
        match tokio::time::timeout(DEADLINE, request).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(kube::Error::Api(status))) => Err(Failure::Refused(status)),
            Ok(Err(error)) => Err(Failure::Other(error.to_string())),
            Err(_) => Err(Failure::Other(format!("the API server did not answer in {DEADLINE:?}"))),
        }
    }

    /// Reads the object of this name into the cache, or takes the one of this UID out.
    pub async fn refresh<K: Kind>(&self, of: &ObjectMeta) -> Result<(), Failure> {
        let request = collection::<K>(of).get(name(of), &GetParams::default())?;
        match self.send(self.client.request::<K>(request)).await {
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
                self.send(self.client.request(objects.list(&params)?)).await?;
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
        match self.send(self.client.request::<K>(request)).await {
            Ok(object) => object.put(&self.cache),
            Err(failure) if failure.has_code(409) => self.refresh::<K>(of).await?,
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    pub async fn patch<K: Kind>(&self, of: &ObjectMeta, patch: &Value) -> Result<(), Failure> {
        let request = collection::<K>(of).patch(name(of), &patch_params(), &Patch::Merge(patch))?;
        self.patched::<K>(of, self.send(self.client.request(request)).await).await
    }

    pub async fn patch_status<K: Kind>(
        &self,
        of: &ObjectMeta,
        patch: &Value,
    ) -> Result<(), Failure> {
        let request = collection::<K>(of).patch_subresource(
            "status",
            name(of),
            &patch_params(),
            &Patch::Merge(patch),
        )?;
        self.patched::<K>(of, self.send(self.client.request(request)).await).await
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
        let reply = self.send(self.client.request_text(request)).await;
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

/// An API server that is still starting answers 404 for a whole kind, and names no object.
fn is_missing(status: &Status) -> bool {
    status.code == 404 && status.details.as_ref().is_some_and(|details| !details.name.is_empty())
}

pub(crate) const MANAGER: &str = "machine-controller";

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}
