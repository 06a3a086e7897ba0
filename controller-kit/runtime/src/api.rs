//! Requests to the API server, and the reads that bypass the cache or refresh it.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Deref,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Pod;
use kit_plan::{
    Raw,
    meta::{name, namespace, uid},
    names::is_object_name,
};
use kube::{
    Client, Resource,
    api::{ApiResource, GetParams, ListParams, ObjectMeta},
    core::{ObjectList, Request, Selector},
};
use tokio::sync::Semaphore;

use crate::{Failure, Informer, catch_up::number, election::Leadership, events::EventQueue};

/// Each costs a connection. More would only queue in the API server.
const MOST_AT_ONCE: usize = 48;
const DEADLINE: Duration = Duration::from_secs(20);
const PAGE: u32 = 250;
/// A listing is quicker than [catching up](Api::catch_up), but its cost grows with the cluster.
const MOST_LISTED: usize = 32;
/// A selector's listing of this many objects takes less time than [catching up](Api::catch_up) does.
const MOST_LISTED_BY_SELECTOR: usize = 1000;

/// The objects of one kind, and the resourceVersion to watch them from.
#[derive(Default)]
pub struct Listing {
    /// By `namespace/name`.
    pub objects: BTreeMap<String, Raw>,
    pub version: String,
}

/// A client whose requests are limited in number and time, and are made only while this process leads.
#[derive(Clone)]
pub struct Api {
    client: Client,
    leadership: Leadership,
    slots: Arc<Semaphore>,
    /// The field manager of its writes, and the source of its Events.
    pub(crate) component: &'static str,
    pub(crate) events: EventQueue,
}

/// The requests about one kind. An empty `namespace` means all, or a kind that has none.
pub fn collection(kind: &ApiResource, namespace: &str) -> Request {
    Request::new(Raw::url_path(kind, Some(namespace).filter(|it| !it.is_empty())))
}

impl Api {
    pub fn new(client: Client, leadership: Leadership, component: &'static str) -> Self {
        let slots = Arc::new(Semaphore::new(MOST_AT_ONCE));
        Self { client, leadership, slots, component, events: EventQueue::default() }
    }

    /// For building a request to give to [`Self::send`].
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Returns at once while this process leads. Otherwise it never does, since the process is about to exit.
    pub async fn require_leadership(&self) {
        if !self.leadership.is_held() {
            std::future::pending::<()>().await;
        }
    }

    /// Makes one request, which must not have been polled yet.
    pub async fn send<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        let _slot = self.slots.acquire().await;
        self.require_leadership().await;
        match tokio::time::timeout(DEADLINE, request).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(kube::Error::Api(status))) => Err(Failure::Refused(status)),
            Ok(Err(error @ kube::Error::Service(_))) => {
                let cause = anyhow::Error::from(error).root_cause().to_string();
                Err(Failure::Other(format!("cannot reach the API server: {cause}")))
            }
            Ok(Err(error)) => Err(Failure::Other(error.to_string())),
            Err(_) => Err(Failure::Other(format!("the API server did not answer in {DEADLINE:?}"))),
        }
    }

    /// Reads an object that no informer holds. `None` if it does not exist, or the cluster lacks its kind.
    pub async fn get(
        &self,
        kind: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Raw>, Failure> {
        if !is_object_name(name) {
            return Ok(None);
        }
        let request = collection(kind, namespace).get(name, &GetParams::default())?;
        match self.send(self.client.request(request)).await {
            Err(failure) if failure.is_missing_object() => Ok(None),
            Err(failure) if failure.has_code(404) => {
                self.confirm_unserved(kind).await.map(|()| None)
            }
            reply => reply.map(Some),
        }
    }

    /// Lists objects that no informer holds. `None` if the cluster lacks their kind.
    pub async fn list(
        &self,
        kind: &ApiResource,
        namespace: &str,
        params: ListParams,
    ) -> Result<Option<Listing>, Failure> {
        let mut objects = BTreeMap::new();
        let take = |object: Raw| _ = objects.insert(object.key(), object);
        match self.each_listed(kind, namespace, params, take).await {
            Err(failure) if failure.has_code(404) => {
                self.confirm_unserved(kind).await.map(|()| None)
            }
            listed => listed.map(|version| Some(Listing { objects, version })),
        }
    }

    /// The pods that are bound to a Node, in every namespace.
    pub async fn pods_on(&self, node: &str) -> Result<Vec<Raw>, Failure> {
        let params = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let mut pods = Vec::new();
        self.each_listed(&kit_plan::kind::<Pod>(), "", params, |pod| pods.push(pod)).await?;
        Ok(pods)
    }

    /// Gives the listing's resourceVersion.
    async fn each_listed(
        &self,
        kind: &ApiResource,
        namespace: &str,
        params: ListParams,
        mut take: impl FnMut(Raw),
    ) -> Result<String, Failure> {
        let mut params = params.limit(PAGE);
        loop {
            let request = collection(kind, namespace).list(&params)?;
            let page: ObjectList<Raw> = self.send(self.client.request(request)).await?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            page.items.into_iter().for_each(&mut take);
            if params.continue_token.is_none() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    /// Reads the object of this name into the cache. If there is none, the one with this UID is taken out.
    pub async fn refresh<T: Clone>(
        &self,
        cache: &Informer<T>,
        of: &ObjectMeta,
    ) -> Result<(), Failure> {
        let request =
            collection(cache.kind(), namespace(of)).get(name(of), &GetParams::default())?;
        let began = Instant::now();
        match self.send(self.client.request(request)).await {
            Ok(object) => cache.put_read(&object, Some(began)),
            Err(failure) if failure.is_missing_object() => cache.remove(of.into()),
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// The same as [`Self::refresh`], by a listing. Whoever watches a kind may list it, but may lack `get`.
    pub(crate) async fn relist_one<T: Clone>(
        &self,
        cache: &Informer<T>,
        of: &ObjectMeta,
        params: ListParams,
    ) -> Result<(), Failure> {
        let params = params.fields(&format!("metadata.name={}", name(of)));
        if !self.list_into(cache, namespace(of), params).await?.0.contains(uid(of)) {
            cache.remove(of.into());
        }
        Ok(())
    }

    /// Brings the cache up to date for a whole namespace, or for all with an empty one. A large cache
    /// costs only its latest changes, and a second or two.
    pub async fn relist<T: Clone>(
        &self,
        cache: &Informer<T>,
        namespace: &str,
    ) -> Result<(), Failure> {
        let is_large = cache.store().len() > MOST_LISTED;
        match cache.subscription().filter(|_| is_large) {
            Some(watch) => self.catch_up(cache, watch).await,
            None => self.list_all(cache, namespace).await.map(drop),
        }
    }

    /// Gives the listing's resourceVersion.
    pub(crate) async fn list_all<T: Clone>(
        &self,
        cache: &Informer<T>,
        namespace: &str,
    ) -> Result<Option<u64>, Failure> {
        let began = Instant::now();
        let (listed, version) = self.list_into(cache, namespace, cache.list_params()).await?;
        cache.remove_unlisted(namespace, began);
        let unlisted = cache.store().identities(namespace, |uid, _| !listed.contains(uid));
        self.read_unlisted(cache, unlisted.into_iter().map(Into::into).collect()).await?;
        Ok(version)
    }

    /// Brings the cache up to date for the objects that `selector` matches, and for the cached ones that
    /// are `expected` to match. That is asked again after the listing, since the watch may add to them.
    pub async fn relist_matching<T: Clone + Deref<Target: Resource>>(
        &self,
        cache: &Informer<T>,
        namespace: &str,
        selector: &Selector,
        expected: impl Fn() -> Vec<T>,
    ) -> Result<(), Failure> {
        if expected().len() > MOST_LISTED_BY_SELECTOR {
            return self.relist(cache, namespace).await;
        }
        let params = cache.list_params().labels_from(selector);
        let (listed, _) = self.list_into(cache, namespace, params).await?;
        let unlisted = expected().into_iter().filter(|it| !listed.contains(uid(it.meta())));
        self.read_unlisted(cache, unlisted.map(|it| it.meta().clone()).collect()).await
    }

    /// Each of these was deleted or relabelled before a listing, or created after it. Only a read tells.
    async fn read_unlisted<T: Clone>(
        &self,
        cache: &Informer<T>,
        unlisted: Vec<ObjectMeta>,
    ) -> Result<(), Failure> {
        for of in unlisted {
            self.relist_one(cache, &of, cache.list_params()).await?;
        }
        Ok(())
    }

    /// Gives the UIDs that were listed, and the listing's resourceVersion.
    async fn list_into<T: Clone>(
        &self,
        cache: &Informer<T>,
        namespace: &str,
        params: ListParams,
    ) -> Result<(HashSet<String>, Option<u64>), Failure> {
        let began = Instant::now();
        let mut listed = HashSet::new();
        let take = |object: Raw| {
            cache.put_read(&object, Some(began));
            listed.extend(object.metadata.uid);
        };
        match self.each_listed(cache.kind(), namespace, params, take).await {
            Err(failure) if failure.has_code(404) && !cache.is_served() => Ok((listed, None)),
            outcome => outcome.map(|version| (listed, number(Some(&version)))),
        }
    }
}
