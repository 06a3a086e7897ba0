//! Nodes, and what their kubelets and the scheduler do.

use std::sync::Arc;

use jiff::Timestamp;
use kit_plan::drain::Pod;
use machine_plan::node::{self, Health, Node, NodeCondition};
use serde_json::Value;

use super::{Cloud, Life, api::merge, secs, table::Table};

/// A Node as the planner sees it, and what lies behind it.
#[derive(Clone, Default)]
pub struct Host {
    pub node: Node,
    pub pod: Option<Pod>,
    pub server: String,
    /// Its instance was deleted before the controller could know of the Node.
    pub(super) was_missed: bool,
    /// Its Node has been ill while its instance ran.
    pub(super) was_ill: bool,
    pod_stops_at: Option<Timestamp>,
    /// A Node looks Ready for a while after its instance has died.
    missed_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Illness {
    NotReady,
    /// Its kubelet does not report.
    Silent,
    /// It has the condition `KernelDeadlock`, and stays Ready.
    Deadlock,
    /// The same with `DiskPressure`.
    DiskPressure,
}

impl Host {
    /// Gives the Node its conditions. One that stays the same keeps its time.
    pub(super) fn report(&mut self, illness: Option<Illness>, now: Timestamp) {
        let states: &[(&str, &str)] = match illness {
            None => &[("Ready", "True")],
            Some(Illness::NotReady) => &[("Ready", "False")],
            Some(Illness::Silent) => &[("Ready", "Unknown")],
            Some(Illness::Deadlock) => &[("Ready", "True"), ("KernelDeadlock", "True")],
            Some(Illness::DiskPressure) => &[("Ready", "True"), ("DiskPressure", "True")],
        };
        let node = &mut self.node;
        let condition = |&(type_, status): &(&str, &str)| {
            let old =
                node.conditions.iter().find(|it| *it.type_ == *type_ && *it.status == *status);
            let since = old.map_or(Some(now), |old| old.since);
            NodeCondition { type_: type_.into(), status: status.into(), since }
        };
        node.conditions = states.iter().map(condition).collect();
        node.not_ready_message =
            (illness == Some(Illness::NotReady)).then(|| "PLEG is not healthy".into());
        node.health = match illness {
            Some(Illness::NotReady) => Health::NotReady,
            Some(Illness::Silent) => Health::Unreachable,
            _ => Health::Ready { since: node.conditions[0].since.unwrap_or(now) },
        };
    }
}

#[derive(Clone, Default)]
pub struct Nodes {
    pub hosts: Vec<Host>,
    /// The servers whose kubelets have registered, which each does once.
    pub registered: Vec<String>,
    /// The Machines that exist, as `namespace/name`.
    pub machines: Vec<String>,
    pub budget_is_spent: bool,
    pub are_control_plane: bool,
    joins: u32,
}

pub(super) fn pod_of(node: &Node) -> Pod {
    Pod { uid: node.name.clone(), ..Pod::default() }
}

impl FromIterator<Node> for Nodes {
    fn from_iter<I: IntoIterator<Item = Node>>(nodes: I) -> Self {
        let hosts = nodes.into_iter().map(|node| Host { node, ..Host::default() }).collect();
        Self { hosts, ..Self::default() }
    }
}

impl Nodes {
    pub fn all(&self) -> Vec<Arc<Node>> {
        self.such_that(|_| true)
    }

    fn such_that(&self, test: impl Fn(&Node) -> bool) -> Vec<Arc<Node>> {
        self.hosts.iter().filter(|h| test(&h.node)).map(|h| Arc::new(h.node.clone())).collect()
    }

    pub(super) fn pod_on(&self, name: &str) -> Option<&Pod> {
        self.hosts.iter().find(|host| host.node.name == name)?.pod.as_ref()
    }

    /// Tells the API server of whatever has changed.
    pub(super) fn publish(&mut self, table: &mut Table<Node>) {
        table.retain(|node| self.hosts.iter().any(|host| host.node.uid == node.uid));
        for Host { node, .. } in &mut self.hosts {
            if table.rows.get(&node.name).is_none_or(|stored| **stored != *node) {
                node.resource_version = table.put(node.clone()).resource_version.clone();
            }
        }
    }

    /// A kubelet that boots again takes up its Node, or registers another if that has gone.
    fn restart_kubelet(&mut self, server: &str, now: Timestamp) {
        match self.hosts.iter_mut().find(|host| host.server == server) {
            Some(host) => {
                (host.pod_stops_at, host.missed_at) = (None, None);
                host.node.conditions.clear();
                host.report(None, now);
                host.pod.take_if(|pod| pod.terminating);
            }
            None => self.registered.retain(|id| id != server),
        }
    }

    pub(super) fn tick(&mut self, cloud: &mut Cloud, now: Timestamp) {
        for server in &mut cloud.servers {
            let runs = server.life == Life::Running;
            if runs && server.boots_at <= now && std::mem::take(&mut server.is_restarted) {
                self.restart_kubelet(&server.id, now);
            }
            if runs && server.boots_at <= now && !self.registered.contains(&server.id) {
                self.registered.push(server.id.clone());
                self.joins += 1;
                let role = self
                    .are_control_plane
                    .then(|| (machine_disruption::CONTROL_PLANE[0].into(), String::new()));
                let node = Node {
                    labels: role.into_iter().collect(),
                    name: server.node_name(),
                    uid: format!("node-{}", self.joins),
                    provider_id: (!cloud.traits.links_by_ip).then(|| server.id.clone()),
                    internal_ips: vec![server.ip.clone()],
                    ..Node::default()
                };
                let pod = Some(pod_of(&node));
                let server = server.id.clone();
                let mut host = Host { node, pod, server, ..Host::default() };
                host.report(None, now);
                self.hosts.push(host);
            }
            for host in self.hosts.iter_mut().filter(|host| host.server == server.id) {
                if runs && host.pod_stops_at.take_if(|time| *time <= now).is_some() {
                    host.pod = None;
                }
                if !runs
                    && *host.missed_at.get_or_insert(now + secs(40)) <= now
                    && host.node.health != Health::Unreachable
                {
                    host.report(Some(Illness::Silent), now);
                }
            }
        }
    }

    pub(super) fn alarms(&self) -> impl Iterator<Item = Timestamp> {
        self.hosts.iter().flat_map(|host| [host.pod_stops_at, host.missed_at]).flatten()
    }

    /// Whether it changed anything.
    pub(super) fn patch(&mut self, uid: &str, patch: &Value) -> bool {
        let node = &mut self.hosts.iter_mut().find(|h| h.node.uid == uid).expect("a Node").node;
        let before = node.clone();
        for (entries, field) in
            [(&mut node.labels, "labels"), (&mut node.annotations, "annotations")]
        {
            let mut merged = entries.clone().into_iter().collect();
            merge(&mut merged, &patch["metadata"][field]);
            *entries = merged.into_iter().collect();
        }

        node.cordoned |= patch["spec"]["unschedulable"] == true;
        *node != before
    }

    pub(super) fn evict(&mut self, pod: &Pod, now: Timestamp) -> Result<(), String> {
        if self.budget_is_spent {
            return Err("The disruption budget web needs 1 healthy pods".into());
        }
        for host in self.hosts.iter_mut().filter(|host| host.node.name == pod.uid) {
            host.pod.iter_mut().for_each(|pod| pod.terminating = true);
            host.pod_stops_at = Some(now + secs(3));
        }
        Ok(())
    }
}

impl node::Nodes for Nodes {
    fn named(&self, name: &str) -> Option<Arc<Node>> {
        self.such_that(|node| node.name == name).pop()
    }

    fn with_provider_id(&self, provider_id: &str) -> Vec<Arc<Node>> {
        self.such_that(|node| node.provider_id.as_deref() == Some(provider_id))
    }

    fn with_internal_ip(&self, ip: &str) -> Vec<Arc<Node>> {
        self.such_that(|node| node.internal_ips.iter().any(|has| has == ip))
    }

    fn control_plane(&self) -> Vec<Arc<Node>> {
        self.such_that(Node::is_control_plane)
    }

    fn has_machine(&self, key: &str) -> bool {
        self.machines.iter().any(|has| has == key)
    }
}
