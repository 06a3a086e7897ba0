//! Objects as JSON, each parsed once for each version, as in a cache.

use std::{collections::BTreeMap, sync::Arc};

use kit_plan::{Parsed, Raw};
use machine_api::{
    Machine, MachineSet, budget::MachineDisruptionBudget, deployment::MachineDeployment,
};
use machine_config_api::{ControllerConfig, KubeletConfig, MachineConfigPool};
use machine_config_plan::{
    Cluster, Kind, Source, Step, Write,
    gates::{Everywhere, Fleet},
    node::Node,
    tracker::Changes,
};
use machine_disruption::Claims;
use serde_json::{Value, json};

use crate::world::raw;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sort {
    Config,
    Pool,
    Kubelet,
    ControllerConfig,
    Node,
    Machine,
    Set,
    Deployment,
    Budget,
    Lease,
}

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<(Sort, String), Value>,
    version: u64,
    changes: Changes,
    configs: BTreeMap<String, Arc<Source>>,
    pools: BTreeMap<String, Parsed<MachineConfigPool>>,
    kubelets: BTreeMap<String, Parsed<KubeletConfig>>,
    controller_config: Option<Parsed<ControllerConfig>>,
    nodes: BTreeMap<String, Arc<Node>>,
    machines: BTreeMap<String, Arc<Machine>>,
    sets: BTreeMap<String, Arc<MachineSet>>,
    deployments: BTreeMap<String, Arc<MachineDeployment>>,
    budgets: BTreeMap<String, Parsed<MachineDisruptionBudget>>,
    claims: Option<Claims>,
}

fn set<T>(table: &mut BTreeMap<String, T>, name: &str, object: Option<T>) {
    table.remove(name);
    table.extend(object.map(|it| (name.into(), it)));
}

fn all<T: Clone>(table: &BTreeMap<String, T>) -> Vec<T> {
    table.values().cloned().collect()
}

impl Store {
    pub fn get(&self, sort: Sort, name: &str) -> &Value {
        self.objects.get(&(sort, name.into())).unwrap_or(&Value::Null)
    }

    pub fn names(&self, sort: Sort) -> Vec<String> {
        self.objects.keys().filter(|it| it.0 == sort).map(|it| it.1.clone()).collect()
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        all(&self.nodes)
    }

    /// Creates the object if there is none. Its UID is its kind and name, as in `Set-a`.
    pub fn patch(&mut self, sort: Sort, name: &str, patch: Value) {
        self.version += 1;
        let object = self.objects.entry((sort, name.into())).or_insert(json!({}));
        json_patch::merge(object, &patch);
        let metadata = json!({
            "name": name,
            "namespace": (sort >= Sort::Machine).then_some("ns"),
            "uid": format!("{sort:?}-{name}"),
            "resourceVersion": self.version.to_string(),
        });
        json_patch::merge(object, &json!({"metadata": metadata}));
        let raw = raw(object);
        self.parse(sort, name, Some(&raw));
    }

    pub fn remove(&mut self, sort: Sort, name: &str) {
        self.objects.remove(&(sort, name.into()));
        self.parse(sort, name, None);
    }

    fn parse(&mut self, sort: Sort, name: &str, raw: Option<&Raw>) {
        match sort {
            Sort::Config => set(&mut self.configs, name, raw.map(|it| Arc::new(it.into()))),
            Sort::Pool => set(&mut self.pools, name, raw.map(Raw::parse)),
            Sort::Kubelet => set(&mut self.kubelets, name, raw.map(Raw::parse)),
            Sort::ControllerConfig => self.controller_config = raw.map(Raw::parse),
            Sort::Node => {
                set(&mut self.nodes, name, raw.map(|it| Arc::new(it.into())));
                self.changes.nodes.insert(name.into(), self.nodes.get(name).cloned());
            }
            Sort::Machine => {
                set(&mut self.machines, name, raw.map(|it| it.parse().object));
                self.changes
                    .machines
                    .insert(format!("ns/{name}"), self.machines.get(name).cloned());
            }
            Sort::Set => set(&mut self.sets, name, raw.map(|it| it.parse().object)),
            Sort::Deployment => set(&mut self.deployments, name, raw.map(|it| it.parse().object)),
            Sort::Budget => set(&mut self.budgets, name, raw.map(Raw::parse)),
            Sort::Lease => self.claims = raw.map(|it| it.metadata.clone().into()),
        }
    }

    pub fn take(&mut self, step: Step) {
        let sort = match step.kind {
            Kind::Config => Sort::Config,
            Kind::Pool => Sort::Pool,
            Kind::Kubelet => Sort::Kubelet,
            Kind::Node => Sort::Node,
            Kind::Runtime => panic!("there is no ContainerRuntimeConfig"),
        };
        let name = step.name().to_owned();
        match step.write {
            Write::Put(object) => {
                self.remove(sort, &name);
                self.patch(sort, &name, json!(object));
            }
            Write::Patch(patch) | Write::Status(patch) => self.patch(sort, &name, patch),
            Write::Delete => self.remove(sort, &name),
        }
    }

    pub fn changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// All but the Nodes and Machines.
    pub fn rest(&self) -> Cluster {
        self.with_machines(Vec::new())
    }

    pub fn whole(&self) -> Cluster {
        Cluster { nodes: self.nodes(), ..self.with_machines(all(&self.machines)) }
    }

    fn with_machines(&self, machines: Vec<Arc<Machine>>) -> Cluster {
        let fleets = Fleet::by_namespace(Everywhere {
            machines,
            sets: all(&self.sets),
            deployments: all(&self.deployments),
            budgets: all(&self.budgets),
            claims: Vec::from_iter(self.claims.clone()),
        });
        Cluster {
            pools: all(&self.pools),
            configs: self.configs.clone(),
            kubelets: Some(all(&self.kubelets)),
            controller_config: self.controller_config.clone(),
            ..Cluster::with_fleets(fleets)
        }
    }
}
