//! A stored MachineSet and the Machines of its namespace.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use machine_api::{Machine, MachineSet};
use machine_plan::set::{self, Change, Observed};
use serde_json::{Value, json};

use super::Nodes;
use crate::{at, object, patched};

pub struct Fleet {
    pub set: MachineSet,
    pub machines: Vec<Arc<Machine>>,
    pub nodes: Nodes,
    /// The name of each Machine ever made, oldest first.
    pub made: Vec<String>,
}

impl Fleet {
    /// A set that has reached this size.
    pub fn of(replicas: i32, uid: u64) -> Self {
        let set = object(json!({
            "metadata": {"namespace": "ns", "name": "set", "uid": uid.to_string(), "generation": 3},
            "spec": {
                "replicas": replicas,
                "selector": {"matchLabels": {"set": "a"}},
                "template": {"metadata": {"labels": {"set": "a", "role": "worker"}}},
            },
        }));
        let mut fleet =
            Self { set, machines: Vec::new(), nodes: Nodes::default(), made: Vec::new() };
        fleet.settle();
        fleet
    }

    pub fn seen(&self) -> Observed<'_> {
        Observed { set: &self.set, machines: &self.machines, nodes: &self.nodes }
    }

    pub fn size(&self) -> i32 {
        self.machines.iter().filter(|machine| !machine.is_deleting()).count() as i32
    }

    pub fn edit(&mut self, index: usize, patch: Value) {
        self.machines[index] = Arc::new(patched(&*self.machines[index], &patch));
    }

    fn index(&self, name: Option<&String>) -> Option<usize> {
        self.machines.iter().position(|machine| machine.metadata.name.as_ref() == name)
    }

    /// A deleted Machine stays until a test removes it.
    pub fn make(&mut self, change: Change) {
        match change {
            Change::Create(name) if self.index(Some(&name)).is_some() => {}
            Change::Create(name) => {
                let mut machine = set::new_machine(&self.set, &name);
                machine.metadata.uid = Some(format!("uid-{name}"));
                machine.metadata.creation_timestamp = Some(Time(at(self.made.len() as i64)));
                self.machines.push(Arc::new(machine));
                self.made.push(name);
            }
            Change::Delete(machine) => {
                let index = self.index(machine.metadata.name.as_ref()).expect("a Machine");
                Arc::make_mut(&mut self.machines[index]).metadata.deletion_timestamp =
                    Some(Time(at(0)));
            }
            Change::PatchOwners(machine, patch) => {
                self.edit(self.index(machine.metadata.name.as_ref()).expect("a Machine"), patch);
            }
        }
    }

    pub fn advance(&mut self) {
        while let Some(patch) = set::advance(self.seen()) {
            self.set = patched(&self.set, &patch);
        }
    }

    /// Plans and writes until nothing is left to do.
    pub fn settle(&mut self) {
        for _ in 0..4 {
            self.advance();
            let changes = set::plan(self.seen());
            if changes.is_empty() {
                return;
            }
            changes.into_iter().for_each(|change| self.make(change));
        }
        panic!("the set does not settle");
    }
}
