//! The ConfigMap of the fleet report, in the cache.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, Resource, api::ObjectMeta, runtime::watcher::Config};
use machine_api::fleet::CONFIG_MAP;
use machine_plan::fleet::Stored;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::watch;

use super::{
    Cache, Cached, Identity,
    kinds::listed_into,
    store::{Indexed, Store},
    watch::Need,
};

/// A type of its own, since other ConfigMaps are cached elsewhere.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = ConfigMap)]
pub(crate) struct FleetMap {
    metadata: ObjectMeta,
    data: Option<BTreeMap<String, String>>,
}

#[derive(Default)]
pub(crate) struct Fleet {
    store: Mutex<Store<Stored>>,
    /// Rung when the ConfigMap changes, or something that it should say.
    pub bell: watch::Sender<()>,
}

impl Indexed for Stored {}

impl Fleet {
    pub fn stored(&self) -> Stored {
        self.store.lock().iter().next().map(|(_, stored)| stored.clone()).unwrap_or_default()
    }
}

impl Cache {
    pub fn follow_fleet(self: &Arc<Self>, client: &Client, own_namespace: &str) {
        let api = Api::<FleetMap>::namespaced(client.clone(), own_namespace);
        let config = Config::default().fields(&format!("metadata.name={CONFIG_MAP}"));
        self.follow("the fleet report", api, config, Need::Required);
    }
}

impl Cached for FleetMap {
    listed_into!(cache => cache.fleet.store.lock());

    fn put(self, cache: &Cache) {
        let id = Identity::from(&self.metadata);
        let stored = Stored { metadata: self.metadata, data: self.data.unwrap_or_default() };
        cache.fleet.store.lock().put(id, stored);
        cache.fleet.bell.send_replace(());
    }

    fn remove(id: &Identity, cache: &Cache) {
        cache.fleet.store.lock().remove(id);
        cache.fleet.bell.send_replace(());
    }
}
