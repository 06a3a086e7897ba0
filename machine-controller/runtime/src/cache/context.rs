//! The objects that the cluster context is put together from. A standby watches them too, for the webhook.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kit_plan::{Parsed, Raw};
use kit_runtime::{Informer, Need, Watch, Watches};
use kube::{api::ApiResource, core::GroupVersionKind};
use machine_api::cluster::Cluster as Declared;
use machine_plan::{cluster, routing::Cluster};
use parking_lot::Mutex;

use super::Cache;

pub(crate) struct Context {
    pub clusters: Informer<Parsed<Declared>>,
    infrastructure: Informer<Raw>,
    cloud_config: Informer<Raw>,
    overrides: Informer<Raw>,
    merged: Mutex<Arc<Cluster>>,
    pub(super) watches: Watches,
}

impl Context {
    pub(super) fn new(client: &kube::Client) -> Self {
        let whole = |raw: &Raw| Some(raw.clone());
        let infrastructure = GroupVersionKind::gvk("config.openshift.io", "v1", "Infrastructure");
        Self {
            clusters: Informer::parsed(),
            infrastructure: Informer::of_kind(ApiResource::from_gvk(&infrastructure), whole),
            cloud_config: Informer::new::<ConfigMap>(whole),
            overrides: Informer::new::<ConfigMap>(whole),
            merged: Mutex::default(),
            watches: Watches::new(client.clone()),
        }
    }

    pub fn observe<T>(&self, plan: impl FnOnce(cluster::Observed<'_>) -> T) -> T {
        let has_infrastructure = self.infrastructure.only().is_some();
        plan(cluster::Observed { clusters: &self.clusters.objects_in(""), has_infrastructure })
    }
}

impl Cache {
    pub fn cluster(&self) -> Arc<Cluster> {
        self.context.merged.lock().clone()
    }

    /// The same, or why a part of it may still be missing.
    pub fn whole_cluster(&self) -> Result<Arc<Cluster>, String> {
        self.context.watches.readiness().map(|()| self.cluster())
    }

    pub fn watch_context(self: &Arc<Self>, own_namespace: &str) {
        let Context { clusters, infrastructure, cloud_config, overrides, .. } = &self.context;
        self.watch_source(clusters, Watch::new("Clusters", own_namespace, Need::Optional));
        let watch = Watch::new("the Infrastructure", "", Need::Optional);
        self.watch_source(infrastructure, watch.named("cluster"));
        let watch = Watch::new("the cloud config", "openshift-config-managed", Need::Required);
        self.watch_source(cloud_config, watch.named("kube-cloud-config"));
        let watch = Watch::new("the cluster context", own_namespace, Need::Required);
        self.watch_source(overrides, watch.named("millwright-cluster-context"));
    }

    fn watch_source<T: Clone + Send + 'static>(
        self: &Arc<Self>,
        source: &Informer<T>,
        watch: Watch,
    ) {
        let cache = self.clone();
        self.context.watches.start(source, watch, move |_| cache.merge_context());
    }

    fn merge_context(&self) {
        let context = &self.context;
        let sources = cluster::Sources {
            infrastructure: context.infrastructure.only(),
            cloud_config: context.cloud_config.only(),
            overrides: context.overrides.only(),
        };
        *context.merged.lock() = context.observe(|seen| cluster::context(seen, sources)).into();
        self.wake_callers_in("");
        context.clusters.wake_all_in("");
    }
}
