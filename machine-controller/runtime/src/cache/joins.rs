//! JoinConfigs, the verdicts on them, where the API server is, and kubelets' certificate requests.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::{
    certificates::v1::CertificateSigningRequest,
    core::v1::{ConfigMap, Service},
};
use kit_plan::{Parsed, Raw};
use kit_runtime::{Informer, Need, Watch};
use kube::ResourceExt;
use machine_api::{Machine, join::JoinConfig};
use machine_plan::join::{Csr, Joins, Verdict, token::Key};
use parking_lot::Mutex;

use super::{
    Cache,
    index::{by_ip, by_node, by_user, request_terms},
};

pub(crate) struct Joining {
    pub configs: Informer<Parsed<JoinConfig>>,
    pub requests: Informer<Arc<Csr>>,
    /// Its kubeconfig alone: the rest of that ConfigMap changes with each of kubeadm's tokens.
    cluster_info: Informer<Arc<str>>,
    api_service_ips: Informer<Vec<String>>,
    key: Mutex<Option<Key>>,
    /// By the JoinConfig's UID.
    verdicts: Mutex<HashMap<String, (Basis, Verdict)>>,
}

/// The versions of all that a verdict on a JoinConfig was drawn from.
#[derive(Clone, PartialEq)]
pub(crate) struct Basis {
    generation: Option<i64>,
    pub secret_version: Option<String>,
    pub cluster_info: Option<Arc<str>>,
}

impl Joining {
    pub(super) fn new() -> Self {
        let request = |raw: &Raw| Csr::read(raw.read().0).map(Arc::new);
        let kubeconfig =
            |raw: &Raw| Some(raw.data().remove("kubeconfig").unwrap_or_default().into());
        let ips = |raw: &Raw| Some(raw.read::<Service>().0.spec?.cluster_ips.unwrap_or_default());
        Self {
            configs: Informer::parsed(),
            requests: Informer::new::<CertificateSigningRequest>(request).indexed_by(request_terms),
            cluster_info: Informer::new::<ConfigMap>(kubeconfig),
            api_service_ips: Informer::new::<Service>(ips),
            key: Mutex::default(),
            verdicts: Mutex::default(),
        }
    }
}

impl Cache {
    pub(super) fn watch_joining(self: &Arc<Self>, namespace: &str) {
        let Joining { configs, requests, cluster_info, api_service_ips, .. } = &self.joining;
        let watch = |what, namespace| Watch::new(what, namespace, Need::IfPermitted);
        self.watch(configs, watch("JoinConfigs", namespace), |cache, change| {
            if change.new.is_none() {
                cache.wake_callers_in(change.namespace());
            }
        });
        // A request may be over a megabyte.
        self.watch(requests, watch("certificate requests", "").page_size(50), |cache, change| {
            for term in change.versions().flat_map(request_terms) {
                cache.machines_with(&term).iter().for_each(|it| cache.machines.wake(&it.key()));
            }
        });
        let info = watch("cluster-info", "kube-public").named("cluster-info");
        self.watch(cluster_info, info, |cache, _| cache.joining.configs.wake_all_in(""));
        let service = watch("the Service kubernetes", "default").named("kubernetes");
        self.watch(api_service_ips, service, |_, _| {});
    }

    pub fn basis(&self, config: &JoinConfig) -> Basis {
        Basis {
            generation: config.metadata.generation,
            secret_version: self.secrets.get_by_key(&kit_plan::key(&config.metadata)),
            cluster_info: self.cluster_info(),
        }
    }

    /// Wakes those who depend on the verdict, if it is news.
    pub fn set_verdict(&self, config: &JoinConfig, basis: Basis, verdict: Verdict) {
        let uid = config.uid().unwrap_or_default();
        let old = self.joining.verdicts.lock().insert(uid, (basis.clone(), verdict.clone()));
        if old.is_none_or(|(was, old)| was != basis || old.err() != verdict.err()) {
            self.wake_callers_in(&config.namespace().unwrap_or_default());
            self.joining.configs.wake(&kit_plan::key(&config.metadata));
        }
    }

    pub fn set_key(&self, key: Key) -> Key {
        *self.joining.key.lock() = Some(key);
        self.machines.wake_all_in("");
        key
    }

    pub fn forget_verdict(&self, uid: &str) {
        self.joining.verdicts.lock().remove(uid);
    }
}

impl Joins for Cache {
    fn config(&self, namespace: &str, name: &str) -> Option<Arc<JoinConfig>> {
        Some(self.joining.configs.get(namespace, name)?.object)
    }

    fn configs(&self) -> Vec<Arc<JoinConfig>> {
        self.joining.configs.objects_in("")
    }

    fn cluster_info(&self) -> Option<Arc<str>> {
        self.joining.cluster_info.only()
    }

    fn api_service_ips(&self) -> Vec<String> {
        self.joining.api_service_ips.only().unwrap_or_default()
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
        self.joining.requests.find(&by_user(user))
    }

    fn requests_for(&self, node: &str) -> Vec<Arc<Csr>> {
        self.joining.requests.find(&by_node(node))
    }

    fn machines_named(&self, name: &str) -> Vec<Arc<Machine>> {
        self.machines_with(&by_node(name))
    }

    fn machines_at(&self, ip: &str) -> Vec<Arc<Machine>> {
        self.machines_with(&by_ip(ip))
    }
}
