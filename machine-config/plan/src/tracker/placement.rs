//! Which Nodes each pool has, kept up to date Node by Node.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::Due;
use crate::{Cluster, cluster::name, generated, node::Node, pool::Membership};

/// By name.
type Nodes = BTreeMap<String, Arc<Node>>;

/// It holds while the pools' selectors and labels, the KubeletConfigs and the control plane's Machines stay the same.
pub(super) struct Placement {
    membership: Membership,
    /// Each pool's name, with its members and the Nodes that it contests. They are in the Cluster's order.
    pools: Vec<(String, Nodes)>,
    control_plane: Nodes,
    /// The pools of each KubeletConfig and ContainerRuntimeConfig. Its one status speaks for them all.
    planned_together: Vec<BTreeSet<String>>,
}

impl Placement {
    pub fn new(cluster: &Cluster) -> Self {
        let mut placement = Self {
            membership: Membership::new(cluster),
            pools: cluster.pools.iter().map(|pool| (name(&**pool).into(), Nodes::new())).collect(),
            control_plane: Nodes::new(),
            planned_together: generated::pools_tuned_together(cluster),
        };
        cluster.nodes.iter().for_each(|node| placement.add(cluster, node));
        placement
    }

    pub fn add(&mut self, cluster: &Cluster, node: &Arc<Node>) {
        for place in self.membership.pools_of(cluster, node) {
            self.pools[place].1.insert(node.name().into(), node.clone());
        }
        if cluster.is_control_plane(node) {
            self.control_plane.insert(node.name().into(), node.clone());
        }
    }

    /// Gives the names of the pools that had it.
    pub fn remove(&mut self, node: &str) -> Vec<String> {
        self.control_plane.remove(node);
        let had_it = |(pool, nodes): &mut (String, Nodes)| nodes.remove(node).map(|_| pool.clone());
        self.pools.iter_mut().filter_map(had_it).collect()
    }

    pub fn control_plane(&self) -> Vec<Arc<Node>> {
        self.control_plane.values().cloned().collect()
    }

    /// The pools and the Nodes that must be planned if these are due.
    pub fn widen(&self, cluster: &Cluster, due: &Due) -> (BTreeSet<String>, Vec<Arc<Node>>) {
        let mut pools = due.pools.clone();
        let has_due_node = |nodes: &Nodes| due.nodes.iter().any(|name| nodes.contains_key(name));
        pools.extend(self.pools.iter().filter(|it| has_due_node(&it.1)).map(|it| it.0.clone()));
        while let Some(together) =
            self.planned_together.iter().find(|it| !it.is_disjoint(&pools) && !it.is_subset(&pools))
        {
            pools.extend(together.iter().cloned());
        }
        let planned = self.pools.iter().filter(|(name, _)| pools.contains(name));
        let mut nodes = Vec::from_iter(planned.flat_map(|(_, nodes)| nodes.values().cloned()));
        nodes.extend(due.nodes.iter().filter_map(|name| cluster.shared_node(name).cloned()));
        // The sort is quick on a few runs that are each in order.
        nodes.sort_by(|a, b| a.name().cmp(b.name()));
        nodes.dedup_by(|a, b| Arc::ptr_eq(a, b));
        (pools, nodes)
    }
}
