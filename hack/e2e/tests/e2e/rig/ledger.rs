//! Every instance that kubemark has ever held. It removes duplicates, so a final count would hide them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;

/// Instances' UIDs, by their Machine's name.
pub struct Ledger(Arc<Mutex<BTreeMap<String, BTreeSet<String>>>>);

impl Ledger {
    pub fn start(cluster: &lab::Cluster) -> Self {
        let entries = Arc::<Mutex<BTreeMap<String, BTreeSet<String>>>>::default();
        let config = watcher::Config::default().labels("millwright.dev/kubemark-instance");
        let mut instances = watcher(Api::<ConfigMap>::all(cluster.client()), config)
            .default_backoff()
            .touched_objects()
            .boxed();
        let ledger = Self(entries.clone());
        tokio::spawn(async move {
            while let Some(instance) = instances.next().await {
                let Ok(instance) = instance else { continue };
                let machine = instance.data.as_ref().and_then(|data| data.get("machineName"));
                entries
                    .lock()
                    .entry(machine.cloned().unwrap_or_default())
                    .or_default()
                    .extend(instance.uid());
            }
        });
        ledger
    }

    /// Asserts that this many Machines have had an instance, and none of them two.
    #[track_caller]
    pub fn assert_one_each(&self, machines: usize) {
        assert_eq!(self.machines_with_one_instance().len(), machines, "Machines with an instance");
    }

    /// Those that have had any. Asserts that none has had two.
    #[track_caller]
    pub fn machines_with_one_instance(&self) -> Vec<String> {
        let entries = self.0.lock();
        let doubled: Vec<_> = entries.iter().filter(|(_, instances)| instances.len() > 1).collect();
        assert!(doubled.is_empty(), "these Machines had several instances: {doubled:?}");
        entries.keys().cloned().collect()
    }
}
