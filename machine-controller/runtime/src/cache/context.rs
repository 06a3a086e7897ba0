//! The cluster context, put together from the objects that hold it.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use actuator_api::documents;
use k8s_openapi::{
    ClusterResourceScope, NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{Api, Client, Resource, runtime::watcher::Config};
use machine_api::cluster::{Cluster as Declared, ClusterSpec, ClusterStatus};
use machine_plan::{cluster, routing::Cluster};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Cache, Cached, Held, Identity, Loose,
    kinds::listed_into,
    loose::parts,
    store::{Indexed, Store},
    watch::Need,
};

/// In the controller's namespace. Each key is a document, and overrules OpenShift's.
const OWN_CONFIG_MAP: &str = "millwright-cluster-context";

const INFRASTRUCTURE: usize = 0;
const CLOUD_CONFIG: usize = 1;
const OWN: usize = 2;
const CLUSTERS: usize = 3;
const SOURCES: [&str; 4] =
    ["the Infrastructure", "the cloud config", "the cluster context", "Clusters"];

/// The one object of the `N`th source. A later source overrules an earlier.
#[derive(Clone, Debug, Deserialize)]
struct Source<const N: usize> {
    metadata: ObjectMeta,
    #[serde(default)]
    data: BTreeMap<String, String>,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

/// What one source gives.
#[derive(Clone, Default)]
struct Part {
    cluster_id: Option<String>,
    documents: BTreeMap<String, String>,
}

impl Indexed for Part {}

#[derive(Default)]
pub(super) struct Context {
    parts: [Mutex<Store<Part>>; 3],
    whole: Mutex<Arc<Cluster>>,
}

impl<const N: usize> Source<N> {
    fn into_part(mut self) -> Part {
        let cluster_id =
            self.status["infrastructureName"].as_str().filter(|id| !id.is_empty()).map(Into::into);
        let documents = match N {
            INFRASTRUCTURE => {
                let text = json!({"spec": self.spec, "status": self.status}).to_string();
                [(documents::INFRASTRUCTURE.into(), text)].into()
            }
            CLOUD_CONFIG => {
                [(documents::CLOUD_CONFIG, "cloud.conf"), (documents::CA_BUNDLE, "ca-bundle.pem")]
                    .into_iter()
                    .filter_map(|(name, key)| Some((name.into(), self.data.remove(key)?)))
                    .collect()
            }
            _ => self.data,
        };
        Part { cluster_id, documents }
    }
}

impl Cache {
    pub fn cluster(&self) -> Arc<Cluster> {
        self.context.whole.lock().clone()
    }

    /// The same, or why a part of it may still be missing.
    pub fn whole_cluster(&self) -> Result<Arc<Cluster>, String> {
        self.readiness_of(|what| SOURCES.contains(&what)).map(|()| self.cluster())
    }

    /// Starts the watches that the webhook needs too.
    pub fn follow_context(self: &Arc<Self>, client: &Client, own_namespace: &str) {
        let named = |name| Config::default().fields(&format!("metadata.name={name}"));
        let infrastructure = Api::<Source<INFRASTRUCTURE>>::all(client.clone());
        self.follow(SOURCES[INFRASTRUCTURE], infrastructure, named("cluster"), Need::Optional);
        let cloud =
            Api::<Source<CLOUD_CONFIG>>::namespaced(client.clone(), "openshift-config-managed");
        self.follow(SOURCES[CLOUD_CONFIG], cloud, named("kube-cloud-config"), Need::Required);
        let own = Api::<Source<OWN>>::namespaced(client.clone(), own_namespace);
        self.follow(SOURCES[OWN], own, named(OWN_CONFIG_MAP), Need::Required);
        let clusters = Api::<Loose<Declared>>::namespaced(client.clone(), own_namespace);
        self.follow(SOURCES[CLUSTERS], clusters, Config::default(), Need::Optional);
    }

    pub fn see_clusters<T>(&self, plan: impl FnOnce(cluster::Observed<'_>) -> T) -> T {
        let has_infrastructure = self.context.parts[INFRASTRUCTURE].lock().iter().next().is_some();
        plan(cluster::Observed { clusters: &self.clusters.all(), has_infrastructure })
    }

    fn join_context(&self) {
        // Held throughout, or the slower of two watches could store an older picture last.
        let mut whole = self.context.whole.lock();
        let declared = |it: &Declared| Part {
            cluster_id: cluster::id(it).map(Into::into),
            documents: cluster::documents(it),
        };
        let mut all =
            self.see_clusters(|seen| cluster::in_use(seen).map(declared)).unwrap_or_default();
        for store in &self.context.parts {
            for (_, part) in store.lock().iter() {
                all.cluster_id = part.cluster_id.clone().or(all.cluster_id);
                all.documents.extend(part.documents.clone());
            }
        }
        *whole = Arc::new(Cluster::new(all.cluster_id, all.documents));
        drop(whole);
        self.machines.wake_all(None);
        self.clusters.wake_all(None);
    }
}

parts! { Declared: ClusterSpec, ClusterStatus; }

impl Indexed for Held<Declared> {}

impl Cached for Loose<Declared> {
    listed_into!(cache => cache.clusters.store());

    fn put(self, cache: &Cache) {
        if cache.clusters.put((&self.object.metadata).into(), self.into()).is_some() {
            cache.join_context();
        }
    }

    fn remove(id: &Identity, cache: &Cache) {
        cache.clusters.remove(id);
        cache.join_context();
    }
}

impl<const N: usize> Cached for Source<N>
where
    Self: Resource,
{
    listed_into!(cache => cache.context.parts[N].lock());

    fn put(self, cache: &Cache) {
        let id = Identity::from(&self.metadata);
        cache.context.parts[N].lock().put(id, self.into_part());
        cache.join_context();
    }

    fn remove(id: &Identity, cache: &Cache) {
        cache.context.parts[N].lock().remove(id);
        cache.join_context();
    }
}

macro_rules! resource {
    ($source:ident: $scope:ty, $group:literal, $kind:literal, $plural:literal) => {
        impl Resource for Source<$source> {
            type DynamicType = ();
            type Scope = $scope;

            fn kind((): &()) -> Cow<'_, str> {
                $kind.into()
            }

            fn group((): &()) -> Cow<'_, str> {
                $group.into()
            }

            fn version((): &()) -> Cow<'_, str> {
                "v1".into()
            }

            fn plural((): &()) -> Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

resource!(INFRASTRUCTURE: ClusterResourceScope, "config.openshift.io", "Infrastructure", "infrastructures");
resource!(CLOUD_CONFIG: NamespaceResourceScope, "", "ConfigMap", "configmaps");
resource!(OWN: NamespaceResourceScope, "", "ConfigMap", "configmaps");
