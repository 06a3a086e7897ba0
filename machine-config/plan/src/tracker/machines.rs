//! One namespace's Machines, indexed so that those which the gate needs for a few Nodes are found with no scan.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use kit_plan::{Scope, meta};
use kube::{ResourceExt, core::SelectorExt};
use machine_api::{Machine, MachineSet};
use machine_disruption::{Whole, budgets_of, narrow};

use crate::{gates::Fleet, node::Node};

type Labels = BTreeMap<String, String>;
type Names = BTreeSet<String>;
pub(super) type NodesByName = HashMap<String, Arc<Node>>;

#[derive(Default)]
pub(super) struct Machines {
    by_name: BTreeMap<String, Arc<Machine>>,
    /// By the name of the Node in their status.
    by_node: HashMap<String, Names>,
    /// By their owner's UID, or the empty one, and then by their labels, which a set's Machines mostly share.
    by_owner: HashMap<String, BTreeMap<Labels, Names>>,
}

fn owner(machine: &Machine) -> &str {
    machine.controller().map_or("", |owner| &owner.uid)
}

fn node_name(machine: &Machine) -> Option<&str> {
    machine.node_ref()?.name.as_deref()
}

impl Machines {
    /// `None` removes it.
    pub fn put(&mut self, name: &str, new: Option<Arc<Machine>>) {
        self.remove(name);
        let Some(new) = new else { return };
        if let Some(node) = node_name(&new) {
            self.by_node.entry(node.into()).or_default().insert(name.into());
        }
        let of_owner = self.by_owner.entry(owner(&new).into()).or_default();
        of_owner.entry(new.labels().clone()).or_default().insert(name.into());
        self.by_name.insert(name.into(), new);
    }

    fn remove(&mut self, name: &str) {
        let Some(old) = self.by_name.remove(name) else { return };
        let was_last = |names: &mut Names| names.remove(name) && names.is_empty();
        if let Some(node) = node_name(&old)
            && self.by_node.get_mut(node).is_some_and(was_last)
        {
            self.by_node.remove(node);
        }
        let Some(of_owner) = self.by_owner.get_mut(owner(&old)) else { return };
        if of_owner.get_mut(old.labels()).is_some_and(was_last) {
            of_owner.remove(old.labels());
        }
        if of_owner.is_empty() {
            self.by_owner.remove(owner(&old));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn all(&self) -> Vec<Arc<Machine>> {
        self.by_name.values().cloned().collect()
    }

    /// Those that name one of these Nodes, or are named by one.
    pub fn of<'a>(
        &self,
        namespace: &str,
        nodes: impl Iterator<Item = &'a Arc<Node>>,
    ) -> Vec<Arc<Machine>> {
        let mut names = BTreeSet::new();
        for node in nodes {
            names.extend(self.by_node.get(node.name()).into_iter().flatten().map(String::as_str));
            names.extend(
                node.machine().split_once('/').filter(|it| it.0 == namespace).map(|it| it.1),
            );
        }
        names.into_iter().filter_map(|name| self.by_name.get(name)).cloned().collect()
    }

    /// Gives `fleet` the Machines with which its gate says the same as it would with all, of the `asked` ones and of
    /// the Machines that their pools wait for. Takes out the budgets and sets that would then be miscounted.
    pub fn narrow(&self, fleet: &mut Fleet, asked: &[Arc<Machine>], nodes: &NodesByName) {
        let Fleet { machines, sets, deployments, budgets, claims } = fleet;
        *budgets = budgets_of(asked, std::mem::take(budgets));
        let whole = Whole { machines: &|scope| self.within(scope), sets, deployments, claims };
        let part = narrow(whole, asked, budgets);

        // A deployment's sets are counted as one group, which would seem to lack Machines if it were there in part.
        let deployments =
            HashSet::<_>::from_iter(deployments.iter().map(|it| meta::uid(&it.metadata)));
        let needed = HashSet::<_>::from_iter(part.sets.iter().map(|set| group(set, &deployments)));
        // What a group with Nodes lacks is for the pools of those Nodes. Any other group's may be for any pool.
        let has_nodes = |set: &&Arc<MachineSet>| {
            self.owned_by(meta::uid(&set.metadata)).any(|name| has_node(nodes, &self.by_name[name]))
        };
        let with_nodes = HashSet::<_>::from_iter(
            sets.iter().filter(has_nodes).map(|set| group(set, &deployments)),
        );
        let is_kept = |set: &&Arc<MachineSet>| {
            let group = group(set, &deployments);
            needed.contains(group) || !with_nodes.contains(group)
        };
        *sets = sets.iter().filter(is_kept).cloned().collect();

        let mut names =
            BTreeSet::from_iter(part.machines.iter().map(|it| meta::name(&it.metadata)));
        names.extend(sets.iter().flat_map(|set| self.owned_by(meta::uid(&set.metadata))));
        *machines = names.into_iter().map(|name| self.by_name[name].clone()).collect();
    }

    /// Of a Machine's owners, only its controller counts here, as in the gate.
    fn within(&self, scope: &Scope) -> Vec<Arc<Machine>> {
        let mut found = Vec::new();
        for (owner, of_owner) in &self.by_owner {
            for (labels, names) in of_owner {
                if scope.owners.contains(owner)
                    || scope.selectors.iter().any(|it| it.matches(labels))
                {
                    found.extend(names.iter().map(|name| self.by_name[name].clone()));
                }
            }
        }
        found
    }

    fn owned_by<'a>(&'a self, uid: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.by_owner.get(uid).into_iter().flat_map(BTreeMap::values).flatten().map(String::as_str)
    }
}

/// The UID of the set's deployment, if that is among `deployments`, and else its own.
fn group<'a>(set: &'a MachineSet, deployments: &HashSet<&str>) -> &'a str {
    let owner = set.controller().map(|owner| owner.uid.as_str());
    owner.filter(|uid| deployments.contains(uid)).unwrap_or(meta::uid(&set.metadata))
}

/// Whether the Node in its status is there, and is not a later one of that name.
fn has_node(nodes: &NodesByName, machine: &Machine) -> bool {
    let node = node_name(machine).and_then(|name| nodes.get(name));
    let uid = machine.node_ref().and_then(|to| to.uid.as_deref());
    node.is_some_and(|node| uid.is_none_or(|uid| uid == meta::uid(&node.metadata)))
}
