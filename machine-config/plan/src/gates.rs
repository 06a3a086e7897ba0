//! The gate for planned work, asked about Nodes. Each namespace of Machines has its own.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kit_plan::{Parsed, meta};
use machine_api::{
    Machine, MachineSet, budget::MachineDisruptionBudget, deployment::MachineDeployment,
};
use machine_disruption::{
    Claim, Claims, Gate, Hold, NodeState, Objects, Outage, Shortfall, Tally, Target,
};

use crate::{Cluster, node::Node};

/// What the gate counts in one namespace.
#[derive(Clone, Default)]
pub struct Fleet {
    pub machines: Vec<Arc<Machine>>,
    pub sets: Vec<Arc<MachineSet>>,
    pub deployments: Vec<Arc<MachineDeployment>>,
    pub budgets: Vec<Parsed<MachineDisruptionBudget>>,
    pub claims: Claims,
}

/// The same for all namespaces together.
#[derive(Default)]
pub struct Everywhere {
    pub machines: Vec<Arc<Machine>>,
    pub sets: Vec<Arc<MachineSet>>,
    pub deployments: Vec<Arc<MachineDeployment>>,
    pub budgets: Vec<Parsed<MachineDisruptionBudget>>,
    pub claims: Vec<Claims>,
}

impl Fleet {
    pub fn by_namespace(all: Everywhere) -> BTreeMap<String, Self> {
        fn of<'a>(fleets: &'a mut BTreeMap<String, Fleet>, object: &ObjectMeta) -> &'a mut Fleet {
            fleets.entry(meta::namespace(object).into()).or_default()
        }
        let mut fleets = BTreeMap::new();
        all.machines.into_iter().for_each(|it| of(&mut fleets, &it.metadata).machines.push(it));
        all.sets.into_iter().for_each(|it| of(&mut fleets, &it.metadata).sets.push(it));
        all.deployments
            .into_iter()
            .for_each(|it| of(&mut fleets, &it.metadata).deployments.push(it));
        all.budgets.into_iter().for_each(|it| of(&mut fleets, &it.metadata).budgets.push(it));
        all.claims.iter().for_each(|it| of(&mut fleets, it.metadata()).claims.clone_from(it));
        fleets
    }
}

/// The write that stores one namespace's claims, and the Nodes that may be updated only once it has.
#[derive(Debug)]
pub struct ClaimWrite {
    pub lease: Lease,
    pub nodes: Vec<String>,
}

pub struct Gates<'a> {
    cluster: &'a Cluster,
    /// By namespace, each with the claims that have been taken from it.
    gates: BTreeMap<&'a str, (Gate, Vec<Claim>)>,
    /// By Node, the namespace and name of the Machine that is linked to it.
    machines: HashMap<String, (String, String)>,
    now: Timestamp,
}

impl<'a> Gates<'a> {
    pub fn new(cluster: &'a Cluster, now: Timestamp) -> Self {
        let node = |name: &str| Some(state(cluster, cluster.node(name)?));
        let mut all = Self { cluster, gates: BTreeMap::new(), machines: HashMap::new(), now };
        for (namespace, Fleet { machines, sets, deployments, budgets, claims }) in &cluster.fleets {
            let objects = Objects { machines, sets, deployments, budgets, claims, node: &node };
            let gate = Gate::new(objects, now);
            let linked =
                gate.nodes().map(|(node, it)| (node.into(), (namespace.clone(), it.into())));
            all.machines.extend(linked);
            all.gates.insert(namespace, (gate, Vec::new()));
        }
        all
    }

    /// The namespace and name of the Node's Machine. The Node is annotated before the Machine's status names it.
    fn machine_of<'b>(&'b self, node: &'b Node) -> Option<(&'b str, &'b str)> {
        let linked =
            self.machines.get(node.name()).map(|(namespace, name)| (&**namespace, &**name));
        linked.or_else(|| node.machine().split_once('/'))
    }

    fn gate_of<'b>(&'b self, node: &'b Node) -> Option<(&'b Gate, &'b str)> {
        let (namespace, machine) = self.machine_of(node)?;
        Some((&self.gates.get(namespace)?.0, machine))
    }

    /// Whether the Node has a Machine, which a budget might cover.
    pub fn knows(&self, node: &Node) -> bool {
        self.gate_of(node).is_some()
    }

    /// Why the Node's Machine is out of service. One that is only starting counts in its owner's shortfall.
    pub fn outage(&self, node: &Node) -> Option<Outage> {
        let (gate, machine) = self.gate_of(node)?;
        gate.outage(machine).filter(|outage| *outage != Outage::Starting)
    }

    /// Passes if the Node may be drained now.
    pub fn check(&self, node: &Node) -> Result<(), Hold> {
        self.gate_of(node).map_or(Ok(()), |(gate, machine)| gate.check(machine))?;
        state(self.cluster, node).protected_by.map_or(Ok(()), |by| Err(Hold::Protected { by }))
    }

    /// Passes unless one of the Node's pods protects it.
    pub(crate) fn check_pods(&self, node: &Node) -> Result<(), Hold> {
        let pod = self.cluster.pods.get(node.name()).and_then(|pods| pods.protector.as_deref());
        let by = NodeState::protector(node.name(), |_| None, pod);
        by.map_or(Ok(()), |by| Err(Hold::Protected { by }))
    }

    /// The budgets that cover the Node.
    pub fn tallies<'b>(&'b self, node: &'b Node) -> impl Iterator<Item = &'b Tally> {
        self.gate_of(node).into_iter().flat_map(|(gate, machine)| gate.tallies_of(machine))
    }

    /// Takes a place for the Node's drain.
    pub(crate) fn take(&mut self, node: &Node) -> Result<(), Hold> {
        self.check(node)?;
        let Some((namespace, machine)) = self.machine_of(node) else { return Ok(()) };
        let machine = machine.to_owned();
        let namespace = namespace.to_owned();
        let Some((gate, claims)) = self.gates.get_mut(namespace.as_str()) else { return Ok(()) };
        gate.take(&machine)?;
        let version = node.metadata.resource_version.as_deref().unwrap_or_default();
        let claim = Claim::new(&machine, Target::Node(node.name().into()), version, self.now);
        claims.extend(gate.needs_claim(&machine).then_some(claim));
        Ok(())
    }

    pub(crate) fn shortfalls(&self) -> impl Iterator<Item = Shortfall<'_>> {
        self.gates.values().flat_map(|(gate, _)| gate.shortfalls())
    }

    pub(crate) fn into_writes(self) -> Vec<ClaimWrite> {
        let claiming = self.gates.into_iter().filter(|(_, (_, claims))| !claims.is_empty());
        let write = |(namespace, (gate, claims)): (&str, (Gate, Vec<Claim>))| {
            let nodes = claims.iter().map(|claim| claim.target.name().into()).collect();
            let stored = &self.cluster.fleets[namespace].claims;
            ClaimWrite { lease: stored.lease(namespace, &gate.claims_with(claims)), nodes }
        };
        claiming.map(write).collect()
    }
}

fn state(cluster: &Cluster, node: &Node) -> NodeState {
    let pod = cluster.pods.get(node.name()).and_then(|pods| pods.protector.as_deref());
    NodeState {
        uid: meta::uid(&node.metadata).into(),
        version: node.metadata.resource_version.clone().unwrap_or_default(),
        facts: node.facts(),
        ready_since: node.is_ready.then(|| node.since.unwrap_or_default()),
        zone: node.labels().get(NodeState::ZONE_LABEL).cloned(),
        protected_by: NodeState::protector(node.name(), |key| node.annotations().get(key), pod),
    }
}
