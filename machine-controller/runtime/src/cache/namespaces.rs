//! Which of the watched namespaces are being deleted.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, api::PartialObjectMeta, runtime::watcher::Config};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    Cache, Cached, Identity,
    kinds::listed_into,
    store::{Indexed, Store},
    watch::Need,
};

#[derive(Default)]
pub(crate) struct Namespaces {
    /// Whether each is being deleted.
    store: Mutex<Store<bool>>,
    /// Notified when one is found to be so.
    pub terminated: Notify,
}

impl Indexed for bool {}

impl Namespaces {
    pub fn is_terminating(&self, name: &str) -> bool {
        self.store.lock().get(&format!("/{name}")) == Some(&true)
    }
}

impl Cache {
    /// An empty `namespace` means all.
    pub(super) fn follow_namespaces(self: &Arc<Self>, client: &Client, namespace: &str) {
        let config = match namespace {
            "" => Config::default(),
            name => Config::default().fields(&format!("metadata.name={name}")),
        };
        let api = Api::<PartialObjectMeta<Namespace>>::all(client.clone());
        self.follow("Namespaces", api, config, Need::IfPermitted);
    }
}

impl Cached for PartialObjectMeta<Namespace> {
    listed_into!(cache => cache.namespaces.store.lock());

    fn put(self, cache: &Cache) {
        let is_terminating = self.metadata.deletion_timestamp.is_some();
        let old = cache.namespaces.store.lock().put((&self.metadata).into(), is_terminating);
        if is_terminating && old.is_some_and(|old| old != Some(true)) {
            cache.namespaces.terminated.notify_one();
            cache.machines.wake_all(self.metadata.name.as_deref());
        }
    }

    fn remove(id: &Identity, cache: &Cache) {
        cache.namespaces.store.lock().remove(id);
    }
}
