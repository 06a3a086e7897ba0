//! Health checks in the cache, and the ConfigMap of the older ones.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Client, runtime::watcher::Config};
use machine_api::health_check::{
    MachineHealthCheck, MachineHealthCheckSpec, MachineHealthCheckStatus,
    v1alpha1::{self, CONFIG_MAP},
};
use machine_plan::{
    health::{Check, Form},
    node::Node,
};
use parking_lot::Mutex;

use super::{
    Cache, Cached, Held, Identity, Loose,
    jobs::Jobs,
    kinds::listed_into,
    loose::parts,
    scoped,
    store::{Indexed, Store},
    watch::Need,
};

pub(crate) type OlderCheck = v1alpha1::MachineHealthCheck;
type Data = Arc<BTreeMap<String, String>>;

pub(crate) const FORMS: [Form; 2] = [Form::V1Beta1, Form::V1Alpha1];

parts! {
    MachineHealthCheck: MachineHealthCheckSpec, MachineHealthCheckStatus;
    OlderCheck: v1alpha1::MachineHealthCheckSpec, MachineHealthCheckStatus;
}

impl Indexed for Held<MachineHealthCheck> {}
impl Indexed for Data {}

#[derive(Default)]
pub(crate) struct Health {
    checks: Jobs<MachineHealthCheck>,
    /// In today's shape.
    older: Jobs<MachineHealthCheck>,
    config_maps: Mutex<Store<Data>>,
    /// How many repairs each check has begun in this process, by its UID.
    pub repairs: Mutex<BTreeMap<String, u64>>,
}

pub(crate) fn config_map_by_name() -> String {
    format!("metadata.name={CONFIG_MAP}")
}

impl Health {
    pub fn jobs(&self, form: Form) -> &Jobs<MachineHealthCheck> {
        match form {
            Form::V1Beta1 => &self.checks,
            Form::V1Alpha1 => &self.older,
        }
    }

    /// Of both forms.
    pub fn checks_in(&self, namespace: &str) -> Vec<Check> {
        let mut checks = Vec::new();
        for form in FORMS {
            for (_, Held { object, unreadable }) in self.jobs(form).store().iter() {
                if object.metadata.namespace.as_deref() == Some(namespace) {
                    checks.push(Check {
                        form,
                        object: object.clone(),
                        unreadable: unreadable.clone(),
                    });
                }
            }
        }
        checks
    }

    pub fn config_map(&self, namespace: &str) -> Option<Data> {
        self.config_maps.lock().get(&format!("{namespace}/{CONFIG_MAP}")).cloned()
    }

    /// A Machine of the namespace, or its Node, has changed.
    pub fn wake(&self, namespace: &str) {
        FORMS.into_iter().for_each(|form| self.jobs(form).wake_all(Some(namespace)));
    }

    /// Checks heed each other's limits, so a change to one concerns them all.
    fn wake_beside(&self, id: &Identity) {
        self.wake(id.key.split('/').next().unwrap_or_default());
    }

    fn put(&self, form: Form, check: Loose<MachineHealthCheck>) {
        let id = Identity::from(&check.object.metadata);
        if self.jobs(form).put(id.clone(), check.into()).is_some() {
            self.wake_beside(&id);
        }
    }

    fn remove(&self, form: Form, id: &Identity) {
        self.jobs(form).remove(id);
        self.repairs.lock().remove(&id.uid);
        self.wake_beside(id);
    }
}

impl Cache {
    /// A cluster may serve either form, or neither.
    pub(super) fn follow_health(self: &Arc<Self>, client: &Client, namespace: &str) {
        let checks = scoped::<Loose<MachineHealthCheck>>(client, namespace);
        self.follow("MachineHealthChecks", checks, Config::default(), Need::Optional);
        let older = scoped::<Loose<OlderCheck>>(client, namespace);
        self.follow("v1alpha1 MachineHealthChecks", older, Config::default(), Need::Optional);
        let named = Config::default().fields(&config_map_by_name());
        self.follow::<ConfigMap>(CONFIG_MAP, scoped(client, namespace), named, Need::Required);
    }

    /// The UIDs of the Machines and sets that could not be parsed.
    pub fn unreadable(&self) -> HashSet<String> {
        fn uid<K: kube::Resource>((_, held): (&str, &Held<K>)) -> Option<String> {
            held.unreadable.as_ref().and(held.object.meta().uid.clone())
        }
        let mut uids: HashSet<String> = self.machines.store().iter().filter_map(uid).collect();
        uids.extend(self.sets.store().iter().filter_map(uid));
        uids
    }

    pub fn every_node(&self) -> Vec<Arc<Node>> {
        self.nodes.lock().iter().map(|(_, node)| node.clone()).collect()
    }

    /// The name and UID of every Node.
    pub fn node_identities(&self) -> Vec<ObjectMeta> {
        let nodes = self.nodes.lock();
        let identities = nodes.iter().map(|(_, node)| ObjectMeta {
            name: Some(node.name.clone()),
            uid: Some(node.uid.clone()),
            ..ObjectMeta::default()
        });
        identities.collect()
    }
}

impl Cached for Loose<MachineHealthCheck> {
    listed_into!(cache => cache.health.checks.store());

    fn put(self, cache: &Cache) {
        cache.health.put(Form::V1Beta1, self);
    }

    fn remove(id: &Identity, cache: &Cache) {
        cache.health.remove(Form::V1Beta1, id);
    }
}

impl Cached for Loose<OlderCheck> {
    listed_into!(cache => cache.health.older.store());

    fn put(self, cache: &Cache) {
        let OlderCheck { metadata, spec, status } = self.object;
        let object = MachineHealthCheck { metadata, spec: spec.fields, status };
        cache.health.put(Form::V1Alpha1, Loose { object, unreadable: self.unreadable });
    }

    fn remove(id: &Identity, cache: &Cache) {
        cache.health.remove(Form::V1Alpha1, id);
    }
}

impl Cached for ConfigMap {
    listed_into!(cache => cache.health.config_maps.lock());

    fn put(self, cache: &Cache) {
        let (id, data) = (Identity::from(&self.metadata), self.data.unwrap_or_default());
        if cache.health.config_maps.lock().put(id.clone(), Arc::new(data)).is_some() {
            cache.health.wake_beside(&id);
        }
    }

    fn remove(id: &Identity, cache: &Cache) {
        cache.health.config_maps.lock().remove(id);
        cache.health.wake_beside(id);
    }
}
