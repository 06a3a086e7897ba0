//! JoinConfigs, the verdicts on them, where the API server is, and kubelets' certificate requests, in
//! the cache.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use k8s_openapi::api::{
    certificates::v1::CertificateSigningRequest,
    core::v1::{ConfigMap, Service},
};
use kube::{Api, Client, Resource, api::ObjectMeta, runtime::watcher::Config};
use machine_api::{
    Machine,
    join::{JoinConfig, JoinConfigSpec, JoinConfigStatus},
};
use machine_plan::join::{Csr, Joins, Verdict, token::Key};
use parking_lot::Mutex;
use serde::Deserialize;

use super::{
    Cache, Cached, Held, Identity, Jobs, Loose,
    kinds::{by_ip, by_node, by_user, listed_into},
    loose::parts,
    scoped,
    store::{Indexed, Store},
    watch::Need,
};

#[derive(Default)]
pub(crate) struct Joining {
    pub configs: Jobs<JoinConfig>,
    key: Mutex<Option<Key>>,
    /// By the JoinConfig's UID.
    verdicts: Mutex<HashMap<String, (Basis, Verdict)>>,
    cluster_info: Mutex<Store<Arc<str>>>,
    api_service_ips: Mutex<Store<Vec<String>>>,
    requests: Mutex<Store<Arc<Csr>>>,
}

/// The versions of all that a verdict on a JoinConfig was drawn from.
#[derive(Clone, PartialEq)]
pub(crate) struct Basis {
    generation: Option<i64>,
    pub secret_version: Option<String>,
    /// The kubeconfig alone: the rest of that ConfigMap changes with each of kubeadm's tokens.
    pub cluster_info: Option<Arc<str>>,
}

/// A type of its own, since other ConfigMaps are cached elsewhere.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = ConfigMap)]
struct ClusterInfo {
    metadata: ObjectMeta,
    data: Option<BTreeMap<String, String>>,
}

parts! { JoinConfig: JoinConfigSpec, JoinConfigStatus; }

impl Indexed for Held<JoinConfig> {}

impl Indexed for Arc<str> {}

impl Indexed for Vec<String> {}

impl Indexed for Arc<Csr> {
    fn terms(&self) -> Vec<String> {
        self.node().map(by_node).into_iter().chain([by_user(&self.user)]).collect()
    }
}

fn namespace_and_name(config: &JoinConfig) -> (&str, &str) {
    let ObjectMeta { namespace, name, .. } = &config.metadata;
    (namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
}

impl Cache {
    pub(super) fn follow_joining(self: &Arc<Self>, client: &Client, namespace: &str) {
        let configs = scoped::<Loose<JoinConfig>>(client, namespace);
        self.follow("JoinConfigs", configs, Config::default(), Need::IfPermitted);
        let requests = Api::<CertificateSigningRequest>::all(client.clone());
        // A request may be over a megabyte, and a page of them is held at once.
        self.follow(
            "certificate requests",
            requests,
            Config::default().page_size(50),
            Need::IfPermitted,
        );
        let public = Api::<ClusterInfo>::namespaced(client.clone(), "kube-public");
        let named = Config::default().fields("metadata.name=cluster-info");
        self.follow("cluster-info", public, named, Need::IfPermitted);
        let services = Api::<Service>::namespaced(client.clone(), "default");
        let named = Config::default().fields("metadata.name=kubernetes");
        self.follow("the Service kubernetes", services, named, Need::IfPermitted);
    }

    pub fn basis(&self, config: &JoinConfig) -> Basis {
        let (namespace, name) = namespace_and_name(config);
        let cluster_info = self.cluster_info();
        let secret_version = self.secret_version(namespace, name);
        Basis { generation: config.metadata.generation, secret_version, cluster_info }
    }

    pub fn set_verdict(&self, config: &JoinConfig, basis: Basis, verdict: Verdict) {
        let uid = config.metadata.uid.clone().unwrap_or_default();
        let old = self.joining.verdicts.lock().insert(uid, (basis.clone(), verdict.clone()));
        if old.is_none_or(|(was, old)| was != basis || old.err() != verdict.err()) {
            self.machines.wake_all(config.metadata.namespace.as_deref());
        }
    }

    pub fn set_key(&self, key: Key) -> Key {
        *self.joining.key.lock() = Some(key);
        self.machines.wake_all(None);
        key
    }

    pub fn forget_verdict(&self, uid: &str) {
        self.joining.verdicts.lock().remove(uid);
    }

    fn wake_for_request(&self, request: &Arc<Csr>) {
        for machine in request.terms().iter().flat_map(|term| self.machines_with(term)) {
            self.machines.wake(&machine.key());
        }
    }
}

impl Joins for Cache {
    fn config(&self, namespace: &str, name: &str) -> Option<Arc<JoinConfig>> {
        Some(self.joining.configs.store().get(&format!("{namespace}/{name}"))?.object.clone())
    }

    fn configs(&self) -> Vec<Arc<JoinConfig>> {
        self.joining.configs.all()
    }

    fn cluster_info(&self) -> Option<Arc<str>> {
        self.joining.cluster_info.lock().iter().next().map(|(_, kubeconfig)| kubeconfig.clone())
    }

    fn api_service_ips(&self) -> Vec<String> {
        self.joining.api_service_ips.lock().iter().flat_map(|(_, ips)| ips.clone()).collect()
    }

    fn verdict(&self, config: &JoinConfig) -> Option<Verdict> {
        let (basis, verdict) =
            self.joining.verdicts.lock().get(config.metadata.uid.as_ref()?)?.clone();
        (basis == self.basis(config)).then_some(verdict)
    }

    fn key(&self) -> Option<Key> {
        *self.joining.key.lock()
    }

    fn requests_from(&self, user: &str) -> Vec<Arc<Csr>> {
        self.joining.requests.lock().find(&by_user(user))
    }

    fn requests_for(&self, node: &str) -> Vec<Arc<Csr>> {
        self.joining.requests.lock().find(&by_node(node))
    }

    fn machines_named(&self, name: &str) -> Vec<Arc<Machine>> {
        self.machines_with(&by_node(name))
    }

    fn machines_at(&self, ip: &str) -> Vec<Arc<Machine>> {
        self.machines_with(&by_ip(ip))
    }
}

impl Cached for Loose<JoinConfig> {
    listed_into!(cache => cache.joining.configs.store());

    fn put(self, cache: &Cache) {
        cache.joining.configs.put((&self.object.metadata).into(), self.into());
    }

    fn remove(id: &Identity, cache: &Cache) {
        cache.joining.configs.remove(id);
        cache.machines.wake_all(id.key.split('/').next());
    }
}

impl Cached for ClusterInfo {
    listed_into!(cache => cache.joining.cluster_info.lock());

    fn put(self, cache: &Cache) {
        let kubeconfig =
            self.data.and_then(|mut data| data.remove("kubeconfig")).unwrap_or_default();
        cache.joining.cluster_info.lock().put((&self.metadata).into(), kubeconfig.into());
        cache.joining.configs.wake_all(None);
    }

    fn remove(id: &Identity, cache: &Cache) {
        cache.joining.cluster_info.lock().remove(id);
        cache.joining.configs.wake_all(None);
    }
}

impl Cached for Service {
    listed_into!(cache => cache.joining.api_service_ips.lock());

    fn put(self, cache: &Cache) {
        let ips = self.spec.and_then(|spec| spec.cluster_ips).unwrap_or_default();
        cache.joining.api_service_ips.lock().put((&self.metadata).into(), ips);
    }

    fn remove(id: &Identity, cache: &Cache) {
        cache.joining.api_service_ips.lock().remove(id);
    }
}

impl Cached for CertificateSigningRequest {
    listed_into!(cache => cache.joining.requests.lock());

    fn put(self, cache: &Cache) {
        let id = Identity::from(&self.metadata);
        let Some(request) = Csr::read(self).map(Arc::new) else { return };
        if cache.joining.requests.lock().put(id, request.clone()).is_some() {
            cache.wake_for_request(&request);
        }
    }

    fn remove(id: &Identity, cache: &Cache) {
        let old = cache.joining.requests.lock().remove(id);
        old.inspect(|request| cache.wake_for_request(request));
    }
}
