//! The watches that feed informers, and whether each has listed yet.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use kit_plan::{Raw, time::backoff};
use kube::{
    Client,
    api::{ListParams, PartialObjectMeta},
    runtime::watcher::{self, Event, watcher},
};
use tokio::{sync::watch, time::sleep};

use crate::{
    Api, Change, Informer, catch_up::number, election::Leadership, informer::Subscription,
};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// How often a kind that the cluster lacks is looked for.
const REDISCOVER: Duration = Duration::from_secs(10);
/// How long cached objects outlast their kind. Deleting a definition deletes its objects first, and the
/// watch shows that. So objects that are still cached suggest that the 404 is a fault that will pass.
const KEPT_WHILE_UNSERVED: Duration = Duration::from_mins(5);

/// Whether a controller can do without a kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Required,
    /// The cluster may lack the kind, as plain Kubernetes lacks OpenShift's.
    Optional,
    /// Optional, and a controller whose roles do not let it watch the kind does without it too.
    IfPermitted,
}

/// Which objects to watch.
#[derive(Clone)]
pub struct Watch {
    /// What to call them in messages.
    what: &'static str,
    need: Need,
    namespace: String,
    config: watcher::Config,
    is_metadata_only: bool,
}

impl Watch {
    /// An empty `namespace` means all, or a cluster-scoped kind.
    pub fn new(what: &'static str, namespace: &str, need: Need) -> Self {
        Self {
            what,
            need,
            namespace: namespace.into(),
            config: watcher::Config::default(),
            is_metadata_only: false,
        }
    }

    /// In small pages, since a Node's status takes 10 to 20 kB.
    pub fn nodes() -> Self {
        Self::new("Nodes", "", Need::Required).page_size(100)
    }

    pub fn named(self, name: &str) -> Self {
        Self { config: self.config.fields(&format!("metadata.name={name}")), ..self }
    }

    pub fn labelled(self, selector: &str) -> Self {
        Self { config: self.config.labels(selector), ..self }
    }

    /// For large objects, since a whole page is held at once.
    pub fn page_size(self, size: u32) -> Self {
        Self { config: self.config.page_size(size), ..self }
    }

    pub fn metadata_only(self) -> Self {
        Self { is_metadata_only: true, ..self }
    }

    fn events<T: Clone>(
        &self,
        client: &Client,
        cache: &Informer<T>,
    ) -> BoxStream<'static, watcher::Result<Event<Raw>>> {
        macro_rules! watcher_of {
            ($object:ty) => {{
                let api: kube::Api<$object> = match self.namespace.as_str() {
                    "" => kube::Api::all_with(client.clone(), cache.kind()),
                    namespace => {
                        kube::Api::namespaced_with(client.clone(), namespace, cache.kind())
                    }
                };
                watcher(api, self.config.clone())
            }};
        }
        if !self.is_metadata_only {
            return watcher_of!(Raw).boxed();
        }
        let as_raw = |event: Event<PartialObjectMeta<Raw>>| match event {
            Event::Init => Event::Init,
            Event::InitApply(it) => Event::InitApply(it.metadata.into()),
            Event::InitDone => Event::InitDone,
            Event::Apply(it) => Event::Apply(it.metadata.into()),
            Event::Delete(it) => Event::Delete(it.metadata.into()),
        };
        watcher_of!(PartialObjectMeta<Raw>).map_ok(as_raw).boxed()
    }
}

/// A group of watches. Until all have listed, a missing object proves nothing.
#[derive(Clone)]
pub struct Watches {
    /// Watching changes nothing, so it needs no Lease.
    api: Api,
    /// The watches that have yet to list, each with why.
    unsynced: watch::Sender<BTreeMap<&'static str, String>>,
}

impl Watches {
    pub fn new(client: Client) -> Self {
        Self { api: Api::new(client, Leadership::uncontested(), ""), unsynced: Default::default() }
    }

    /// Keeps `cache` current in the background, for ever. Each watch of a group needs its own `what`.
    ///
    /// `on_change` hears of every change, from the watch or from a reply, once the cache shows it.
    pub fn start<T: Clone + Send + 'static>(
        &self,
        cache: &Informer<T>,
        watch: Watch,
        on_change: impl Fn(Change<'_, T>) + Send + Sync + 'static,
    ) {
        let selectors = ListParams {
            label_selector: watch.config.label_selector.clone(),
            field_selector: watch.config.field_selector.clone(),
            ..ListParams::default()
        };
        cache.subscribe(Subscription {
            namespace: watch.namespace.clone(),
            selectors,
            catching_up: Default::default(),
            on_change: Box::new(on_change),
        });
        self.unsynced.send_modify(|all| drop(all.insert(watch.what, "not listed yet".into())));
        let group = self.clone();
        let cache = cache.clone();
        let listing_began = Instant::now();
        let task = Task { group, cache, watch, failures: 0, unserved_since: None, listing_began };
        tokio::spawn(task.run());
    }

    /// Waits until every watch has listed, or has found that it may do without its kind.
    pub async fn synced(&self) {
        // The sender lives as long as `self`.
        let _ = self.unsynced.subscribe().wait_for(BTreeMap::is_empty).await;
    }

    /// Why that is not so yet.
    pub fn readiness(&self) -> Result<(), String> {
        let unsynced = self.unsynced.borrow();
        unsynced
            .iter()
            .next()
            .map_or(Ok(()), |(what, why)| Err(format!("cannot watch {what}: {why}")))
    }
}

struct Task<T> {
    group: Watches,
    cache: Informer<T>,
    watch: Watch,
    /// In a row.
    failures: u32,
    unserved_since: Option<Instant>,
    listing_began: Instant,
}

impl<T: Clone> Task<T> {
    async fn run(mut self) {
        let mut events = self.watch.events(self.group.api.client(), &self.cache);
        while let Some(event) = events.next().await {
            let error = match event {
                Ok(event) => {
                    self.take_in(event);
                    continue;
                }
                Err(error) => error,
            };
            self.failures += 1;
            self.cache.progress().watch_failed();
            let code = match &error {
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status)) => status.code,
                watcher::Error::WatchError(status) => status.code,
                _ => 0,
            };
            let mut longest = LONGEST_RETRY;
            match (code, self.watch.need) {
                (404, Need::Required) => {
                    self.complain(format!("{error}; install the resources in deploy/crds"));
                }
                (404, _) => match self.confirm_unserved().await {
                    Ok(()) => longest = REDISCOVER,
                    Err(doubt) => self.complain(doubt),
                },
                (403, Need::IfPermitted) => {
                    if self.failures == 1 {
                        let what = self.watch.what;
                        tracing::warn!(%error, "going on without {what}; see the roles in deploy/operator");
                    }
                    self.set_synced();
                }
                _ => self.complain(error.to_string()),
            }
            if code == 404 {
                // The kind may come back as another definition, so begin with a listing.
                events = self.watch.events(self.group.api.client(), &self.cache);
            }
            sleep(backoff(FIRST_RETRY, longest, self.failures)).await;
        }
    }

    fn take_in(&mut self, event: Event<Raw>) {
        if let Event::InitApply(object) | Event::Apply(object) | Event::Delete(object) = &event {
            self.cache.progress().watched(number(object.metadata.resource_version.as_deref()));
        }
        match event {
            Event::Init => {
                self.cache.progress().listing_began();
                self.listing_began = Instant::now();
                return;
            }
            Event::InitApply(object) => self.cache.put_read(&object, Some(self.listing_began)),
            Event::Apply(object) => self.cache.put(&object),
            Event::Delete(object) => self.cache.remove((&object.metadata).into()),
            Event::InitDone => {
                self.cache.progress().listing_ended();
                self.end_listing(true);
            }
        }
        self.failures = 0;
        self.unserved_since = None;
    }

    fn end_listing(&self, is_served: bool) {
        self.cache.remove_unlisted("", self.listing_began);
        self.cache.set_served(is_served);
        self.set_synced();
    }

    /// Empties the cache after a 404, once that can be believed.
    async fn confirm_unserved(&mut self) -> Result<(), String> {
        if self.cache.is_served() {
            let since = *self.unserved_since.get_or_insert_with(Instant::now);
            if self.cache.only().is_some() && since.elapsed() < KEPT_WHILE_UNSERVED {
                return Err("the API server no longer serves them; keeping those last seen".into());
            }
            let confirmed = self.group.api.confirm_unserved(self.cache.kind()).await;
            confirmed.map_err(|doubt| doubt.to_string())?;
        }
        self.listing_began = Instant::now();
        self.end_listing(false);
        Ok(())
    }

    fn set_synced(&self) {
        self.group.unsynced.send_if_modified(|all| all.remove(self.watch.what).is_some());
    }

    fn complain(&self, why: String) {
        let what = self.watch.what;
        tracing::warn!(error = why, "cannot watch {what}");
        self.group.unsynced.send_modify(|all| _ = all.entry(what).and_modify(|it| *it = why));
    }
}
