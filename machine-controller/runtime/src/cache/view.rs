//! The cache as a Machine's planner sees it.

use std::sync::Arc;

use machine_api::{Machine, ipam::Claim};
use machine_plan::{
    machine::{Claims, Machines},
    node::{Node, Nodes},
};

use super::{
    Cache,
    index::{CONTROL_PLANE, by_id, by_ip, by_node},
};

impl Cache {
    pub(super) fn machines_with(&self, term: &str) -> Vec<Arc<Machine>> {
        self.machines.find(term).into_iter().map(|machine| machine.object).collect()
    }
}

impl Nodes for Cache {
    fn named(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get("", name)
    }

    fn with_provider_id(&self, provider_id: &str) -> Vec<Arc<Node>> {
        self.nodes.find(&by_id(provider_id))
    }

    fn with_internal_ip(&self, ip: &str) -> Vec<Arc<Node>> {
        self.nodes.find(&by_ip(ip))
    }

    fn control_plane(&self) -> Vec<Arc<Node>> {
        self.nodes.find(CONTROL_PLANE)
    }

    fn has_machine(&self, key: &str) -> bool {
        self.machines.get_by_key(key).is_some()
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

impl Claims for Cache {
    fn named(&self, namespace: &str, name: &str) -> Option<Arc<Claim>> {
        self.claims.get(namespace, name)
    }

    fn owned_by(&self, uid: &str) -> Vec<Arc<Claim>> {
        self.claims.find(uid)
    }
}
