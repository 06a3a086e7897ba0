//! Which pool a Node belongs to.

use std::{borrow::Cow, collections::BTreeMap};

use kube::core::{Selector, SelectorExt};
use machine_config_api::MachineConfigPool;
use machine_disruption::CONTROL_PLANE;

use super::{MASTER, WORKER};
use crate::{Cluster, cluster::name, node::Node, render};

type Labels = BTreeMap<String, String>;
/// Master prevails over a custom pool, and that over worker.
type Rank = (bool, bool);

/// Each pool's rank and selector, in the order of [`Cluster::pools`].
pub(crate) struct Membership(Vec<(Rank, Option<Selector>)>);

pub(super) fn node_selector(pool: &MachineConfigPool) -> Result<Option<Selector>, String> {
    render::selector("spec.nodeSelector", pool.spec.node_selector.as_ref())
}

impl Membership {
    pub fn new(cluster: &Cluster) -> Self {
        let read = |pool: &MachineConfigPool| {
            ((name(pool) == MASTER, name(pool) != WORKER), node_selector(pool).ok().flatten())
        };
        Self(cluster.pools.iter().map(|pool| read(pool)).collect())
    }

    /// The place of the Node's pool in [`Cluster::pools`]. There are several if pools contest it.
    pub fn pools_of(&self, cluster: &Cluster, node: &Node) -> Vec<usize> {
        if node.labels().get("kubernetes.io/os").is_some_and(|os| os == "windows") {
            return Vec::new();
        }
        self.strongest(&labels_for_selectors(cluster, node))
    }

    /// The places of the pools of the highest rank among those that select these labels.
    pub fn strongest(&self, labels: &Labels) -> Vec<usize> {
        let selects =
            |place: &usize| self.0[*place].1.as_ref().is_some_and(|it| it.matches(labels));
        let mut places = Vec::from_iter((0..self.0.len()).filter(selects));
        let highest = places.iter().map(|place| self.0[*place].0).max();
        places.retain(|place| Some(self.0[*place].0) == highest);
        places
    }
}

/// A selector cannot ask for either of two labels, so the older `master` implies `control-plane`. So does any
/// other sign of the control plane, while the Node has no role.
fn labels_for_selectors<'a>(cluster: &Cluster, node: &'a Node) -> Cow<'a, Labels> {
    let mut labels = Cow::Borrowed(node.labels());
    let has_role = labels.keys().any(|key| key.starts_with("node-role.kubernetes.io/"));
    if node.has_control_plane_label() || (!has_role && cluster.is_control_plane(node)) {
        labels.to_mut().entry(CONTROL_PLANE[0].into()).or_default();
    }
    labels
}
