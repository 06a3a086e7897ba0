//! A watched copy of a few objects. A list with a selector would have the API server scan the fleet.

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::reflector::{Store, store::Writer};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub struct Mirror {
    store: Store<DynamicObject>,
    _task: JoinSet<()>,
}

impl Mirror {
    pub fn start(client: Client, kind: &GroupVersionKind, labels: &str) -> Self {
        let resource = ApiResource::from_gvk(kind);
        let objects = Api::<DynamicObject>::all_with(client, &resource);
        let writer = Writer::new(resource);
        let store = writer.as_reader();
        let events = watcher(objects, watcher::Config::default().labels(labels));
        let mut task = JoinSet::new();
        task.spawn(events.default_backoff().reflect(writer).for_each(async |_| ()));
        Self { store, _task: task }
    }

    pub fn all(&self) -> Vec<Value> {
        self.store.state().iter().map(|object| json!(**object)).collect()
    }
}
