//! What each kind is indexed by, and whom a change to it wakes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{self as core, Secret};
use kube::api::PartialObjectMeta;
use machine_api::{Machine, MachineSet};
use machine_plan::{
    join::token::TokenId,
    machine::{Machines, concerns_machines},
    node::{Node, Nodes, likely_names},
    quorum,
};

use super::{Cache, Cached, Held, Identity, Loose, store::Indexed};

const CONTROL_PLANE: &str = "control-plane";

fn by_id(provider_id: &str) -> String {
    format!("id {provider_id}")
}

pub(super) fn by_ip(ip: &str) -> String {
    format!("ip {ip}")
}

pub(super) fn by_node(name: &str) -> String {
    format!("node {name}")
}

/// The user who asks for a certificate.
pub(super) fn by_user(name: &str) -> String {
    format!("user {name}")
}

impl Indexed for Held<Machine> {
    fn terms(&self) -> Vec<String> {
        let machine = &self.object;
        let ips = machine.addresses().iter().filter(|address| address.type_.ends_with("IP"));
        let mut terms: Vec<String> = ips.map(|address| by_ip(&address.address)).collect();
        terms.extend(machine.provider_id().map(by_id));
        terms.extend(quorum::is_member(machine).then(|| CONTROL_PLANE.to_owned()));
        let mut names = likely_names(machine, machine.addresses());
        match machine.node_ref().and_then(|to| to.name.clone()) {
            Some(node) if names.contains(&node) => {}
            Some(node) => names.push(node),
            None => terms.push(by_user(&TokenId::of(machine.uid()).user())),
        }
        terms.extend(names.iter().map(|name| by_node(name)));
        terms
    }
}

impl Indexed for Arc<Node> {
    fn terms(&self) -> Vec<String> {
        let role = self.is_control_plane().then(|| CONTROL_PLANE.to_owned());
        let ips = self.internal_ips.iter().map(|ip| by_ip(ip));
        ips.chain(self.provider_id.as_deref().map(by_id)).chain(role).collect()
    }
}

impl Indexed for Held<MachineSet> {}

/// A Secret's resourceVersion.
impl Indexed for String {}

impl Nodes for Cache {
    fn named(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.lock().get(&format!("/{name}")).cloned()
    }

    fn with_provider_id(&self, provider_id: &str) -> Vec<Arc<Node>> {
        self.nodes.lock().find(&by_id(provider_id))
    }

    fn with_internal_ip(&self, ip: &str) -> Vec<Arc<Node>> {
        self.nodes.lock().find(&by_ip(ip))
    }

    fn control_plane(&self) -> Vec<Arc<Node>> {
        self.nodes.lock().find(CONTROL_PLANE)
    }

    fn has_machine(&self, key: &str) -> bool {
        self.machines.store().get(key).is_some()
    }
}

impl Machines for Cache {
    fn with_name(&self, name: &str) -> Vec<Arc<Machine>> {
        // A Machine's own name is among those that its Node may have.
        let mut found = self.machines_with(&by_node(name));
        found.retain(|machine| machine.metadata.name.as_deref() == Some(name));
        found
    }

    fn with_instance(&self, provider_id: &str) -> Vec<Arc<Machine>> {
        self.machines_with(&by_id(provider_id))
    }

    fn for_node(&self, node: &Node) -> Vec<Arc<Machine>> {
        let ips = node.internal_ips.iter().map(|ip| by_ip(ip));
        let terms = ips.chain(node.provider_id.as_deref().map(by_id)).chain([by_node(&node.name)]);
        terms.flat_map(|term| self.machines_with(&term)).collect()
    }

    fn of_control_plane(&self) -> Vec<Arc<Machine>> {
        self.machines_with(CONTROL_PLANE)
    }
}

impl Cache {
    pub(super) fn machines_with(&self, term: &str) -> Vec<Arc<Machine>> {
        self.machines.store().find(term).into_iter().map(|held| held.object).collect()
    }

    /// Wakes the Machine's set, or every set that might adopt it; and whoever else counts Machines.
    fn wake_set_of(&self, machine: &Machine) {
        let namespace = machine.metadata.namespace.as_deref().unwrap_or_default();
        match machine.controller() {
            Some(owner) => self.sets.wake(&format!("{namespace}/{}", owner.name)),
            None => self.sets.wake_all(Some(namespace)),
        }
        self.wake_counters(namespace);
    }

    /// Wakes those who count a namespace's sets and Machines.
    fn wake_counters(&self, namespace: &str) {
        self.deployments.wake_all(Some(namespace));
        self.health.wake(namespace);
    }

    fn wake_machines_of(&self, set: &MachineSet) {
        for machine in self.machines_in(set.metadata.namespace.as_deref().unwrap_or_default()) {
            if machine.controller().map(|owner| &owner.uid) == set.metadata.uid.as_ref() {
                self.machines.wake(&machine.key());
            }
        }
    }

    fn wake_machines_with(&self, terms: impl IntoIterator<Item = String>) {
        for term in terms {
            let found = self.machines.store().find(&term);
            for Held { object: machine, .. } in found {
                self.machines.wake(&machine.key());
                self.wake_set_of(&machine);
            }
        }
    }

    fn wake_for_node(&self, node: &Arc<Node>) {
        self.wake_machines_with(node.terms().into_iter().chain([by_node(&node.name)]));
        if node.is_control_plane() {
            // One of them may be waiting for its turn to drain.
            self.wake_machines_with(self.control_plane().iter().map(|other| by_node(&other.name)));
        }
    }
}

impl<K> From<Loose<K>> for Held<K> {
    fn from(loose: Loose<K>) -> Self {
        Self { object: Arc::new(loose.object), unreadable: loose.unreadable.map(Into::into) }
    }
}

/// The two methods of [`Cached`] that only pass a listing's bounds to the store.
macro_rules! listed_into {
    ($cache:ident => $store:expr) => {
        fn begin_listing($cache: &Cache) {
            $store.begin_listing();
        }

        fn end_listing($cache: &Cache) -> Vec<Identity> {
            $store.end_listing()
        }
    };
}
pub(super) use listed_into;

impl Cached for Loose<Machine> {
    listed_into!(cache => cache.machines.store());

    fn put(self, cache: &Cache) {
        let held = Held::from(self);
        let machine = held.object.clone();
        let Some(old) = cache.machines.put((&machine.metadata).into(), held) else { return };
        old.iter().map(|old| &old.object).chain([&machine]).for_each(|m| cache.wake_set_of(m));
    }

    fn remove(id: &Identity, cache: &Cache) {
        if let Some(old) = cache.machines.remove(id) {
            cache.wake_set_of(&old.object);
            // Another Machine may have been waiting for this one's Node.
            cache.wake_machines_with(old.terms());
        }
    }
}

impl Cached for Loose<MachineSet> {
    listed_into!(cache => cache.sets.store());

    fn put(self, cache: &Cache) {
        let held = Held::from(self);
        let set = held.object.clone();
        let Some(old) = cache.sets.put((&set.metadata).into(), held) else { return };
        cache.wake_counters(set.metadata.namespace.as_deref().unwrap_or_default());
        let old = old.filter(|old| old.unreadable.is_none());
        if concerns_machines(old.as_ref().map(|old| &*old.object), &set) {
            cache.wake_machines_of(&set);
        }
    }

    fn remove(id: &Identity, cache: &Cache) {
        cache.sets.remove(id);
        cache.wake_counters(id.key.split('/').next().unwrap_or_default());
    }
}

impl Cached for Loose<core::Node> {
    listed_into!(cache => cache.nodes.lock());

    fn put(self, cache: &Cache) {
        let id = Identity::from(&self.object.metadata);
        let node = Arc::new(Node::from(self.object));
        let Some(old) = cache.nodes.lock().put(id, node.clone()) else { return };
        old.iter().chain([&node]).for_each(|node| cache.wake_for_node(node));
    }

    fn remove(id: &Identity, cache: &Cache) {
        let old = cache.nodes.lock().remove(id);
        old.inspect(|node| cache.wake_for_node(node));
    }
}

/// Only versions are watched. The content of a Secret is read when a call needs it.
impl Cached for PartialObjectMeta<Secret> {
    listed_into!(cache => cache.secrets.lock());

    fn put(self, cache: &Cache) {
        let id = Identity::from(&self.metadata);
        let key = id.key.clone();
        let is_news = cache
            .secrets
            .lock()
            .put(id, self.metadata.resource_version.unwrap_or_default())
            .is_some();
        if is_news {
            cache.machines.wake_all(self.metadata.namespace.as_deref());
            cache.joining.configs.wake(&key);
        }
    }

    fn remove(id: &Identity, cache: &Cache) {
        cache.secrets.lock().remove(id);
        cache.machines.wake_all(id.key.split('/').next());
        cache.joining.configs.wake(&id.key);
    }
}
