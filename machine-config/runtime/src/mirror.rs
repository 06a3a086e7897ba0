//! Objects of one kind, listed and then watched. After a write they are listed again, so that no
//! plan is made without the writes of the last.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kit_plan::{Raw, names::is_object_name};
use kube::{
    Resource,
    api::{GetParams, ListParams, WatchEvent, WatchParams},
    core::Request,
};
use machine_requests::{Failure, Requests, is_missing};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::{sync::Notify, task::JoinHandle};

const PAGE: u32 = 500;
/// How soon a kind that the cluster lacks is looked for again.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
/// A watch can fall silent without ending.
const LONGEST_WATCH: Duration = Duration::from_mins(4);

pub(crate) struct Mirror<T> {
    collection: Request,
    fields: Option<String>,
    changed: Arc<Notify>,
    shared: Arc<Mutex<Shared<T>>>,
    watch: Option<JoinHandle<()>>,
    is_served: bool,
}

struct Shared<T> {
    /// By key, each with its resourceVersion.
    objects: BTreeMap<String, (Option<String>, Arc<T>)>,
    /// `None` if they must be listed at once.
    good_until: Option<Instant>,
    changed_at: Option<Instant>,
}

/// Requests about a kind, in all namespaces.
pub(crate) fn collection<K: Resource<DynamicType = ()>>() -> Request {
    Request::new(K::url_path(&(), None))
}

/// One object, or `None` if the API server says that it is not there.
pub(crate) async fn get(
    api: &Requests,
    collection: Request,
    name: &str,
) -> Result<Option<Raw>, Failure> {
    if !is_object_name(name) {
        return Ok(None);
    }
    match api.send(api.client().request(collection.get(name, &GetParams::default())?)).await {
        Err(Failure::Refused(status)) if is_missing(&status) => Ok(None),
        reply => reply.map(Some),
    }
}

impl<T: for<'a> From<&'a Raw> + Send + Sync + 'static> Mirror<T> {
    pub fn new(collection: Request, changed: &Arc<Notify>) -> Self {
        let shared = Shared { objects: BTreeMap::new(), good_until: None, changed_at: None };
        let (changed, shared) = (changed.clone(), Arc::new(shared.into()));
        Self { collection, fields: None, changed, shared, watch: None, is_served: false }
    }

    pub fn only(self, name: &str) -> Self {
        Self { fields: Some(format!("metadata.name={name}")), ..self }
    }

    /// The next read lists.
    pub fn expire(&self) {
        self.shared.lock().good_until = None;
    }

    /// When the watch last brought a change.
    pub fn changed_at(&self) -> Option<Instant> {
        self.shared.lock().changed_at
    }

    /// For a kind without which nothing can be said.
    pub async fn read(&mut self, api: &Requests) -> Result<Vec<Arc<T>>, Failure> {
        let lack =
            format!("the cluster does not serve {}; apply deploy/crds/", self.collection.url_path);
        self.read_if_served(api).await?.ok_or(Failure::Other(lack))
    }

    pub async fn read_if_served(&mut self, api: &Requests) -> Result<Option<Vec<Arc<T>>>, Failure> {
        let good_until = self.shared.lock().good_until;
        if good_until.is_none_or(|until| until <= Instant::now()) {
            self.watch.take().inspect(JoinHandle::abort);
            let version = match self.list(api).await {
                Err(failure) if failure.has_code(404) => None,
                listed => Some(listed?),
            };
            self.is_served = version.is_some();
            let lasts = if self.is_served { LONGEST_WATCH } else { LOOK_AGAIN };
            self.shared.lock().good_until = Some(Instant::now() + lasts);
            self.watch = version.map(|version| self.follow(api, version));
        }
        let all = || self.shared.lock().objects.values().map(|(_, it)| it.clone()).collect();
        Ok(self.is_served.then(all))
    }

    /// Gives the version to watch from.
    async fn list(&self, api: &Requests) -> Result<String, Failure> {
        #[derive(Deserialize)]
        struct Page {
            metadata: ListMeta,
            items: Option<Vec<Raw>>,
        }
        let mut params =
            ListParams { field_selector: self.fields.clone(), ..ListParams::default() }.limit(PAGE);
        let mut objects = BTreeMap::new();
        loop {
            let page: Page = api.send(api.client().request(self.collection.list(&params)?)).await?;
            let mut shared = self.shared.lock();
            for raw in page.items.iter().flatten() {
                let known = shared
                    .objects
                    .get(&raw.key())
                    .filter(|it| it.0 == raw.metadata.resource_version);
                objects.insert(raw.key(), known.cloned().unwrap_or_else(|| entry(raw)));
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                shared.objects = objects;
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    fn follow(&self, api: &Requests, version: String) -> JoinHandle<()> {
        let params = WatchParams { field_selector: self.fields.clone(), ..WatchParams::default() };
        let (request, client) = (self.collection.watch(&params, &version), api.client().clone());
        let (shared, changed) = (self.shared.clone(), self.changed.clone());
        let watch = async move |shared: &Mutex<Shared<T>>, changed: &Notify| {
            let mut events = client.request_events::<Raw>(request.ok()?).await.ok()?.boxed();
            loop {
                let (key, object) = match events.next().await?.ok()? {
                    WatchEvent::Added(raw) | WatchEvent::Modified(raw) => {
                        (raw.key(), Some(entry(&raw)))
                    }
                    WatchEvent::Deleted(raw) => (raw.key(), None),
                    WatchEvent::Bookmark(_) => continue,
                    WatchEvent::Error(_) => return None::<()>,
                };
                let mut shared = shared.lock();
                shared.changed_at = Some(Instant::now());
                shared.objects.remove(&key);
                shared.objects.extend(object.map(|object| (key, object)));
                changed.notify_one();
            }
        };
        tokio::spawn(async move {
            watch(&shared, &changed).await;
            shared.lock().good_until = None;
            // A watch that is refused at once must not make a busy loop.
            tokio::time::sleep(Duration::from_secs(1)).await;
            changed.notify_one();
        })
    }
}

fn entry<T: for<'a> From<&'a Raw>>(raw: &Raw) -> (Option<String>, Arc<T>) {
    (raw.metadata.resource_version.clone(), Arc::new(raw.into()))
}
