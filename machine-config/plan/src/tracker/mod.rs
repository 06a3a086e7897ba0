//! Keeps the [`Cluster`] from pass to pass, and narrows each pass to the pools that may need something.
//!
//! ```text
//! changes ─> due ─> Focus ─> Pass ─ rests ─> what is unfinished stays due
//! ```
//!
//! A pool is *due* from a change of anything that its plan depends on, until a pass comes to rest and leaves no work
//! under way in it. Planning any other pool would give no step. So a narrowed pass plans the same as a whole one,
//! at a cost that follows the due pools.
//!
//! The Cluster always has every Node, so the quorum rule and the search for a pod's next Node see them all.

mod machines;
mod placement;
mod sources;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kit_plan::time::after;
use machine_api::Machine;

use self::{
    machines::{Machines, NodesByName},
    placement::Placement,
    sources::Reach,
};
use crate::{
    Cluster,
    cluster::name,
    node::Node,
    render::{self, Rendered},
};

/// How often a pass plans everything all the same, as informers resync.
const RESYNC: Duration = Duration::from_mins(5);

/// The Nodes and Machines that have a new version. `None` stands for one that has gone.
#[derive(Default)]
pub struct Changes {
    /// By name.
    pub nodes: BTreeMap<String, Option<Arc<Node>>>,
    /// By `namespace/name`.
    pub machines: BTreeMap<String, Option<Arc<Machine>>>,
}

/// The names of pools and Nodes that need a pass. A Node stands for its pool too.
#[derive(Debug, Default)]
pub struct Due {
    pub(crate) pools: BTreeSet<String>,
    pub(crate) nodes: BTreeSet<String>,
}

/// What a narrowed pass plans.
#[derive(Clone)]
pub struct Focus {
    /// By name, each with what [`render::render`] makes of it.
    pub(crate) pools: BTreeMap<String, Result<Rendered, String>>,
    /// All that those pools select, and the due ones of no pool. They are in the order of their names.
    pub(crate) nodes: Vec<Arc<Node>>,
    /// The control plane's Nodes, whether or not they are planned.
    pub(crate) control_plane: Vec<Arc<Node>>,
    /// The configs that any of the cluster's Nodes has or is to have.
    pub(crate) named_configs: Vec<String>,
}

impl Focus {
    /// The names of the pools that are planned.
    pub fn pools(&self) -> impl Iterator<Item = &str> {
        self.pools.keys().map(String::as_str)
    }
}

#[derive(Default)]
pub struct Tracker {
    cluster: Arc<Cluster>,
    /// The Cluster's. Each pass looks up a Node for every set, which is slow in the Cluster's sorted list.
    nodes: NodesByName,
    /// By namespace.
    machines: BTreeMap<String, Machines>,
    /// How often Nodes name each config.
    named_configs: BTreeMap<String, usize>,
    /// `None` while everything is due.
    narrowing: Option<Narrowing>,
}

struct Narrowing {
    due: Due,
    placement: Placement,
    /// By pool, for as long as its sources stay the same.
    renders: BTreeMap<String, Result<Rendered, String>>,
    ends: Timestamp,
}

impl Tracker {
    /// The cluster for the next pass. `rest` has all but the Nodes and Machines, and `changes` must have every one of
    /// those that has changed since the last call.
    pub fn observe(&mut self, rest: Cluster, changes: Changes, now: Timestamp) -> Arc<Cluster> {
        let old = Arc::unwrap_or_clone(std::mem::take(&mut self.cluster));
        self.narrowing.take_if(|it| it.ends <= now);
        match (&mut self.narrowing, sources::reach(&old, &rest, &self.named_configs)) {
            (Some(narrowing), Some(Reach { rendered, planned })) => {
                narrowing.renders.retain(|pool, _| !rendered.contains(pool));
                narrowing.due.pools.extend(rendered.into_iter().chain(planned));
            }
            _ => self.narrowing = None,
        }
        let Cluster { nodes, in_repair, control_plane, ignore_quorum, .. } = old;
        let mut cluster = Cluster { nodes, in_repair, control_plane, ignore_quorum, ..rest };
        self.put_machines(&mut cluster, changes.machines);
        for (name, node) in changes.nodes {
            self.put_node(&mut cluster, &name, node);
        }
        cluster.focus = self.focus(&cluster);
        self.add_fleets(&mut cluster);
        self.cluster = Arc::new(cluster);
        self.cluster.clone()
    }

    /// A pass over the last cluster has come to rest, and left this [unfinished](crate::pass::Pass::unfinished).
    pub fn rested(&mut self, unfinished: Option<Due>, now: Timestamp) {
        let Some(due) = unfinished else { return };
        let narrowing = self.narrowing.get_or_insert_with(|| Narrowing {
            due: Due::default(),
            placement: Placement::new(&self.cluster),
            renders: BTreeMap::new(),
            ends: after(now, RESYNC),
        });
        narrowing.due = due;
    }

    fn put_machines(
        &mut self,
        cluster: &mut Cluster,
        changed: BTreeMap<String, Option<Arc<Machine>>>,
    ) {
        let mut repairs = BTreeSet::new();
        for (key, machine) in changed {
            let before =
                (cluster.in_repair.contains(&key), cluster.control_plane.get(&key).cloned());
            cluster.note_machine(&key, machine.as_deref());
            // Which Nodes are of the control plane bears on their pools.
            self.narrowing.take_if(|_| before.1.as_ref() != cluster.control_plane.get(&key));
            let (namespace, name) = key.split_once('/').unwrap_or_default();
            self.machines.entry(namespace.into()).or_default().put(name, machine);
            repairs.extend((before.0 != cluster.in_repair.contains(&key)).then_some(key));
        }
        self.machines.retain(|_, machines| !machines.is_empty());
        // Nothing else of a Machine shows in the status of a pool at rest.
        if let Some(narrowing) = self.narrowing.as_mut().filter(|_| !repairs.is_empty()) {
            let nodes = cluster.nodes.iter().filter(|node| repairs.contains(node.machine()));
            narrowing.due.nodes.extend(nodes.map(|node| node.name().into()));
        }
    }

    fn put_node(&mut self, cluster: &mut Cluster, name: &str, new: Option<Arc<Node>>) {
        match &new {
            Some(new) => self.nodes.insert(name.into(), new.clone()),
            None => self.nodes.remove(name),
        };
        let nodes = &mut cluster.nodes;
        let old = match (nodes.binary_search_by(|node| node.name().cmp(name)), new.clone()) {
            (Ok(place), Some(new)) => Some(std::mem::replace(&mut nodes[place], new)),
            (Ok(place), None) => Some(nodes.remove(place)),
            (Err(place), new) => nodes.splice(place..place, new).next(),
        };
        for config in new.iter().flat_map(|node| node.configs()) {
            *self.named_configs.entry(config.into()).or_default() += 1;
        }
        for config in old.iter().flat_map(|node| node.configs()) {
            self.named_configs.entry(config.into()).and_modify(|count| *count -= 1);
        }
        self.named_configs.retain(|_, count| *count > 0);

        let Some(Narrowing { due, placement, .. }) = &mut self.narrowing else { return };
        let left = placement.remove(name);
        new.iter().for_each(|node| placement.add(cluster, node));
        if old.zip(new).is_none_or(|(old, new)| old.differs_from(&new)) {
            due.pools.extend(left);
            due.nodes.insert(name.into());
        }
    }

    fn focus(&mut self, cluster: &Cluster) -> Option<Focus> {
        let Narrowing { due, placement, renders, .. } = self.narrowing.as_mut()?;
        let (pools, nodes) = placement.widen(cluster, due);
        let objects = cluster.pools.iter().filter(|pool| pools.contains(name(&***pool)));
        let rendered = objects.map(|pool| {
            let name = name(&**pool).to_owned();
            let rendered = renders.entry(name.clone());
            (name, rendered.or_insert_with(|| render::render(cluster, pool)).clone())
        });
        Some(Focus {
            pools: rendered.collect(),
            nodes,
            control_plane: placement.control_plane(),
            named_configs: self.named_configs.keys().cloned().collect(),
        })
    }

    /// Gives each namespace the Machines that its gate needs for the Nodes in focus and for the control plane.
    fn add_fleets(&self, cluster: &mut Cluster) {
        let mut fleets = std::mem::take(&mut cluster.fleets);
        // For most of the Nodes, choosing the Machines would cost more than it saves.
        let focus =
            cluster.focus.as_ref().filter(|it| it.nodes.len() * 4 <= cluster.nodes.len() * 3);
        for (namespace, machines) in &self.machines {
            let fleet = fleets.entry(namespace.clone()).or_default();
            match focus {
                None => fleet.machines = machines.all(),
                Some(focus) => {
                    let nodes = focus.nodes.iter().chain(&focus.control_plane);
                    machines.narrow(fleet, &machines.of(namespace, nodes), &self.nodes);
                }
            }
        }
        cluster.fleets = fleets;
    }
}
