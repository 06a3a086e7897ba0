//! The cached objects of one kind, in whatever form their controller finds useful.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use kit_plan::{Parsed, Raw, namespace_of};
use kube::{
    Resource,
    api::{ApiResource, ListParams},
};
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use crate::{
    catch_up::Progress,
    index::Term,
    queue::{Arrival, Workers},
    scoped::Followers,
    store::{Identity, Store, is_in},
};

/// A handle to the cache of one kind. It is empty until [`Watches::start`](crate::Watches::start).
pub struct Informer<T>(Arc<Shared<T>>);

impl<T> Clone for Informer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct Shared<T> {
    kind: ApiResource,
    convert: fn(&Raw) -> Option<T>,
    store: Mutex<Store<T>>,
    /// `None` unless each object is to have a worker.
    workers: Mutex<Option<Workers>>,
    followers: Mutex<Followers>,
    subscription: OnceLock<Subscription<T>>,
    progress: Mutex<Progress>,
    is_served: AtomicBool,
}

/// Which objects are watched, and whom to tell of their changes.
pub(crate) struct Subscription<T> {
    pub namespace: String,
    pub selectors: ListParams,
    /// Held by whoever brings the cache up to date.
    pub catching_up: tokio::sync::Mutex<()>,
    pub on_change: Box<OnChange<T>>,
}

type OnChange<T> = dyn Fn(Change<'_, T>) + Send + Sync;

/// An object was added, changed or removed. Both sides are `None` when the kind itself comes or goes.
pub struct Change<'a, T> {
    /// `namespace/name`, or `/name` for a cluster-scoped object.
    pub key: &'a str,
    pub old: Option<&'a T>,
    pub new: Option<&'a T>,
}

impl<'a, T> Change<'a, T> {
    pub fn namespace(&self) -> &'a str {
        namespace_of(self.key)
    }

    /// The old version and the new, as far as they exist.
    pub fn versions(&self) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.old.into_iter().chain(self.new)
    }
}

impl<K: Resource<DynamicType = ()> + Default + DeserializeOwned> Informer<Parsed<K>> {
    /// Keeps each object whole.
    pub fn parsed() -> Self {
        Self::new::<K>(|raw| Some(raw.parse()))
    }

    /// All the objects, even those that could be read only in part. An empty `namespace` means all.
    pub fn objects_in(&self, namespace: &str) -> Vec<Arc<K>> {
        self.store().values_in(namespace).map(|it| it.object.clone()).collect()
    }
}

impl<T: Clone> Informer<T> {
    /// Keeps what `convert` makes of each object of kind `K`, unless that is `None`.
    pub fn new<K: Resource<DynamicType = ()>>(convert: fn(&Raw) -> Option<T>) -> Self {
        Self::of_kind(kit_plan::kind::<K>(), convert)
    }

    /// The same for a kind that has no Rust type.
    pub fn of_kind(kind: ApiResource, convert: fn(&Raw) -> Option<T>) -> Self {
        Self(Arc::new(Shared {
            kind,
            convert,
            store: Mutex::default(),
            workers: Mutex::default(),
            followers: Mutex::default(),
            subscription: OnceLock::new(),
            progress: Mutex::default(),
            is_served: AtomicBool::new(true),
        }))
    }

    /// Lets [`Self::find`] look objects up by each of their `terms`.
    pub fn indexed_by(self, terms: fn(&T) -> Vec<String>) -> Self
    where
        T: 'static,
    {
        self.store().index_by(move |object| terms(object).into_iter().map(Term::of).collect());
        self
    }

    pub fn kind(&self) -> &ApiResource {
        &self.0.kind
    }

    /// False once the cluster is known to lack this kind, which is not the same as having no such objects.
    pub fn is_served(&self) -> bool {
        self.0.is_served.load(Relaxed)
    }

    /// `namespace` is empty for a cluster-scoped kind.
    pub fn get(&self, namespace: &str, name: &str) -> Option<T> {
        self.get_by_key(&format!("{namespace}/{name}"))
    }

    pub fn get_by_key(&self, key: &str) -> Option<T> {
        self.store().get(key).cloned()
    }

    pub fn find(&self, term: &str) -> Vec<T> {
        self.store().find(term)
    }

    /// In no particular order. An empty `namespace` means all.
    pub fn all_in(&self, namespace: &str) -> Vec<T> {
        self.store().values_in(namespace).cloned().collect()
    }

    /// For a watch of one name.
    pub fn only(&self) -> Option<T> {
        self.store().values_in("").next().cloned()
    }

    /// Wakes one object's worker.
    pub fn wake(&self, key: &str) {
        self.0.workers.lock().iter().for_each(|workers| workers.wake(key));
    }

    /// Wakes the workers of a namespace, or all with an empty one.
    pub fn wake_all_in(&self, namespace: &str) {
        let is_inside = |key: &str| is_in(key, namespace);
        self.0.workers.lock().iter().for_each(|workers| workers.wake_where(is_inside));
    }

    pub(crate) fn store(&self) -> MutexGuard<'_, Store<T>> {
        self.0.store.lock()
    }

    pub(crate) fn followers(&self) -> MutexGuard<'_, Followers> {
        self.0.followers.lock()
    }

    pub(crate) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.0.progress.lock()
    }

    pub(crate) fn subscription(&self) -> Option<&Subscription<T>> {
        self.0.subscription.get()
    }

    pub(crate) fn subscribe(&self, subscription: Subscription<T>) {
        assert!(self.0.subscription.set(subscription).is_ok(), "an informer has one watch");
    }

    pub(crate) fn list_params(&self) -> ListParams {
        self.0.subscription.get().map(|it| it.selectors.clone()).unwrap_or_default()
    }

    pub(crate) fn set_served(&self, is_served: bool) {
        if self.0.is_served.swap(is_served, Relaxed) != is_served {
            self.notify(Change { key: "/", old: None, new: None });
        }
    }

    /// From now on each object has a worker. Gives those that lack one, present and future.
    pub(crate) fn arrivals(&self) -> mpsc::UnboundedReceiver<Arrival> {
        let (mut workers, arrivals) = Workers::new();
        let store = self.store();
        for id in store.identities("", |_, _| true) {
            workers.changed(&id.key, &id.uid, id.generation);
        }
        *self.0.workers.lock() = Some(workers);
        arrivals
    }

    /// Takes a version in, from the watch or from the reply to a write.
    pub(crate) fn put(&self, raw: &Raw) {
        self.put_read(raw, None);
    }

    /// The same, with the time at which the read that gave it began. A version that is no news is not parsed.
    pub(crate) fn put_read(&self, raw: &Raw, read_at: Option<Instant>) {
        let id = Identity::from(&raw.metadata);
        if !self.store().is_news(&id, read_at) {
            return;
        }
        let Some(new) = (self.0.convert)(raw) else { return };
        let Some(old) = self.store().put(id.clone(), new.clone(), read_at) else { return };
        if let Some(workers) = &mut *self.0.workers.lock() {
            workers.changed(&id.key, &id.uid, id.generation);
        }
        self.notify(Change { key: &id.key, old: old.as_ref(), new: Some(&new) });
    }

    pub(crate) fn remove(&self, mut id: Identity) {
        // An object that has only left a label selector may come back. A deleted one never does.
        if self.0.subscription.get().is_none_or(|it| it.selectors.label_selector.is_none()) {
            id.version = u64::MAX;
        }
        let Some(old) = self.store().remove(&id) else { return };
        if let Some(workers) = &mut *self.0.workers.lock() {
            workers.removed(&id.key);
        }
        self.notify(Change { key: &id.key, old: Some(&old), new: None });
    }

    /// After a full listing, which `began` then: removes what was not in it, nor heard of meanwhile.
    pub(crate) fn remove_unlisted(&self, namespace: &str, began: Instant) {
        let missing = self.store().unheard_of_since(began, namespace);
        missing.into_iter().for_each(|id| self.remove(id));
    }

    fn notify(&self, change: Change<'_, T>) {
        if let Some(subscription) = self.0.subscription.get() {
            (subscription.on_change)(change);
        }
    }
}
