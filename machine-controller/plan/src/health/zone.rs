//! Telling Nodes that have been cut off from Machines that have died.
//!
//! When most Nodes of a zone, or of the cluster, go silent together while their instances run, the
//! fault is in the network or the control plane. Their workloads are likely well, and new Machines
//! would not join.

use std::{cell::OnceCell, collections::BTreeMap, sync::Arc, time::Duration};

use actuator_api::labels;
use jiff::Timestamp;
use kit_plan::time::after;
use machine_api::{Machine, Phase, fence};

use super::{
    Observed,
    hold::{Hold, Scope},
    target::node_of,
};
use crate::{
    conditions::WAITING,
    node::{Health, Node},
};

/// One Node, silent or Ready, says nothing about the others.
const FEWEST: usize = 2;
/// How long a Node that has come back still counts as silent.
///
/// 1. A zone is cut off for longer than the check's timeout, so all of its Machines are due for repair.
/// 2. The network returns, and the kubelets report again one by one.
/// 3. Once half are back, the rest would be deleted seconds before they report.
const RECOVERY_GRACE: Duration = Duration::from_secs(120);

/// A region and a zone. Machines that name neither are in one zone together.
type ZoneKey = (String, String);

/// Nodes that one fault could cut off together, whichever check selects their Machines.
#[derive(Default)]
struct FailureDomain {
    nodes: Vec<Arc<Node>>,
    silent: usize,
    ready: usize,
}

/// Looks at the whole cluster, and so only as far as a question needs.
pub(super) struct Zones<'a> {
    seen: Observed<'a>,
    every_node: OnceCell<Vec<Arc<Node>>>,
    domains: OnceCell<Domains>,
}

struct Domains {
    /// The Nodes of the namespace's Machines.
    zones: BTreeMap<ZoneKey, FailureDomain>,
    /// Those of them outside the control plane. They reach the API server through a load balancer,
    /// which the control plane's own kubelets may not need.
    workers: FailureDomain,
    /// Every Node, also those of other namespaces' Machines, or of none.
    cluster: FailureDomain,
}

fn zone_key(machine: &Machine, node: &Node) -> ZoneKey {
    let label = |own, nodes: &str| {
        machine.label(own).or(node.labels.get(nodes).map(String::as_str)).unwrap_or_default().into()
    };
    (
        label(labels::REGION, "topology.kubernetes.io/region"),
        label(labels::ZONE, "topology.kubernetes.io/zone"),
    )
}

/// Whether the Node is silent and its cloud reports no cause, or does not answer.
fn is_silent(machine: &Machine, node: &Node) -> bool {
    let waits_for = machine.condition(WAITING).map(|waiting| waiting.reason.as_str());
    node.health == Health::Unreachable
        && !machine.is_in(Phase::Failed)
        && !matches!(waits_for, Some("InstanceStopped" | "InstanceFailed"))
        && machine.annotation(fence::ANNOTATION).is_none()
}

fn silent_since(node: &Node) -> Option<Timestamp> {
    node.conditions.iter().find(|c| &*c.type_ == "Ready")?.since
}

/// Until when `other` still counts as silent, if it has come back since `began`.
fn grace_of(other: &Node, began: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let Health::Ready { since } = other.health else { return None };
    let has_returned = other.created < Some(began) && began < since;
    has_returned.then(|| after(since, RECOVERY_GRACE)).filter(|end| now < *end)
}

impl<'a> Zones<'a> {
    pub fn new(seen: Observed<'a>) -> Self {
        Self { seen, every_node: OnceCell::new(), domains: OnceCell::new() }
    }

    /// Why the Machine's silence is no ground for a repair, if it is not.
    pub fn hold(&self, machine: &Machine, node: &Node, now: Timestamp) -> Option<Hold> {
        if !is_silent(machine, node) {
            return None;
        }
        // Usually one Node has died by itself, and no Machine needs looking at to know that.
        let every_node = self.every_node.get_or_init(self.seen.every_node);
        let began = silent_since(node);
        let may_count = |other: &&Arc<Node>| {
            other.health == Health::Unreachable
                || began.is_some_and(|began| grace_of(other, began, now).is_some())
        };
        every_node.iter().filter(may_count).nth(FEWEST - 1)?;
        self.domains.get_or_init(|| Domains::survey(self.seen, every_node)).hold(machine, node, now)
    }
}

impl Domains {
    fn survey(seen: Observed<'_>, every_node: &[Arc<Node>]) -> Self {
        let mut zones = BTreeMap::<ZoneKey, FailureDomain>::new();
        let (mut workers, mut cluster) = (FailureDomain::default(), FailureDomain::default());
        let mut others: BTreeMap<&str, &Arc<Node>> =
            every_node.iter().map(|node| (node.name.as_str(), node)).collect();
        for machine in &(seen.machines)(&kit_plan::Scope::everything()) {
            let Ok(Some(node)) = node_of(machine, seen) else { continue };
            others.remove(node.name.as_str());
            if machine.is_deleting() {
                continue;
            }
            let is_silent = is_silent(machine, &node);
            zones.entry(zone_key(machine, &node)).or_default().add(&node, is_silent);
            if !node.is_control_plane() {
                workers.add(&node, is_silent);
            }
            cluster.add(&node, is_silent);
        }
        for node in others.values() {
            cluster.add(node, node.health == Health::Unreachable);
        }
        Self { zones, workers, cluster }
    }

    fn hold(&self, machine: &Machine, node: &Node, now: Timestamp) -> Option<Hold> {
        let zone_key = zone_key(machine, node);
        let zone = self.zones.get(&zone_key)?;
        let mut domains = vec![(Scope::Zone(zone_key.1), zone)];
        // Where several Nodes still report, an outage elsewhere has not reached the zone.
        if zone.ready < FEWEST {
            domains.push((Scope::Cluster, &self.cluster));
            domains.extend((!node.is_control_plane()).then_some((Scope::Workers, &self.workers)));
        }
        if let Some((scope, domain)) =
            domains.iter().find(|(_, domain)| domain.is_most(domain.silent))
        {
            let of = domain.nodes.len();
            return Some(Hold::Silent { scope: scope.clone(), silent: domain.silent, of });
        }
        domains.into_iter().find_map(|(scope, domain)| {
            Some(Hold::Returning { scope, until: domain.returning_until(node, now)? })
        })
    }
}

impl FailureDomain {
    fn add(&mut self, node: &Arc<Node>, is_silent: bool) {
        self.nodes.push(node.clone());
        self.silent += usize::from(is_silent);
        self.ready += usize::from(node.is_ready());
    }

    fn is_most(&self, count: usize) -> bool {
        count >= FEWEST && 2 * count > self.nodes.len()
    }

    /// Until when most Nodes count as silent, including those that have come back since `node` went silent.
    fn returning_until(&self, node: &Node, now: Timestamp) -> Option<Timestamp> {
        let began = silent_since(node)?;
        let mut ends: Vec<_> =
            self.nodes.iter().filter_map(|it| grace_of(it, began, now)).collect();
        ends.sort_by(|a, b| b.cmp(a));
        let mut counted = ends.into_iter().zip(self.silent + 1..);
        counted.find(|(_, count)| self.is_most(*count)).map(|(until, _)| until)
    }
}
