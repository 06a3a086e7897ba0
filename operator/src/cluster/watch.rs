//! Says when something has changed that another pass should look at.

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api,
    api::{DynamicObject, ListParams},
    runtime::watcher::{self, Event},
};
use tokio::{sync::Notify, time::sleep};

use super::{
    Cluster, named, own,
    sources::{self, INSTALL_CONFIG, SINGLETON},
};
use crate::objects::kinds::{self, Kind};

impl Cluster {
    /// Watches in the background, for ever.
    pub fn changes(&self, images_json: Option<PathBuf>) -> Arc<Notify> {
        let changed = Arc::new(Notify::new());
        let follow = |kind, namespace: &str, which| {
            tokio::spawn(follow(self.api(kind, namespace), which, changed.clone()));
        };
        for kind in kinds::DEPLOYED.into_iter().chain([kinds::CLUSTER_OPERATOR]) {
            follow(kind, &self.namespace, own(kind));
        }
        follow(kinds::CONFIG_MAP, &self.namespace, ListParams::default());
        follow(kinds::CONFIG_MAP, INSTALL_CONFIG.0, named(INSTALL_CONFIG.1));
        follow(kinds::INFRASTRUCTURE, "", named(SINGLETON));
        follow(kinds::PROXY, "", named(SINGLETON));
        if let Some(path) = images_json {
            tokio::spawn(poll(path, changed.clone()));
        }
        changed
    }

    fn api(&self, kind: Kind, namespace: &str) -> Api<DynamicObject> {
        match kind.is_namespaced {
            true => Api::namespaced_with(self.client.clone(), namespace, &kind.resource()),
            false => Api::all_with(self.client.clone(), &kind.resource()),
        }
    }
}

async fn follow(api: Api<DynamicObject>, which: ListParams, changed: Arc<Notify>) {
    let ListParams { label_selector, field_selector, .. } = which;
    let config = watcher::Config { label_selector, field_selector, ..watcher::Config::default() };
    let mut events = watcher::watcher(api, config).boxed();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init | Event::InitApply(_)) => {}
            Ok(_) => changed.notify_one(),
            // Mostly a kind that the cluster lacks. Passes go on without the watch, and say what fails.
            Err(error) => {
                tracing::debug!(%error, "cannot watch");
                sleep(Duration::from_secs(5)).await;
            }
        }
    }
}

/// Editors and the kubelet replace a file rather than write to it, which reading it anew survives.
async fn poll(path: PathBuf, changed: Arc<Notify>) {
    let mut last = None;
    loop {
        let now = Some(sources::file(&path).bytes);
        if now != last {
            changed.notify_one();
        }
        last = now;
        sleep(Duration::from_secs(1)).await;
    }
}
