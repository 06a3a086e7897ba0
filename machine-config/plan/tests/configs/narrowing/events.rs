//! A cluster of five pools, and all that may happen to it.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use machine_api::names::{DO_NOT_DISRUPT, IGNORE_QUORUM, NODE_MACHINE, REMEDIATION_REQUEST, ROLE};
use machine_config_api::names;
use machine_disruption::{Claim, Claims, LEASE, Target};
use serde_json::{Value, json};

use super::{History, store::Sort};
use crate::world::file;

/// Each names a pool, a MachineSet, and a label of its Machines.
const GROUPS: [&str; 5] = ["a", "b", "c", "master", "worker"];

pub fn role(group: &str) -> String {
    format!("node-role.kubernetes.io/{group}")
}

pub fn annotations(all: Value) -> Value {
    json!({"metadata": {"annotations": all}})
}

pub fn labels(all: Value) -> Value {
    json!({"metadata": {"labels": all}})
}

fn owned_by(sort: Sort, name: &str) -> Value {
    let kind = format!("Machine{sort:?}");
    let uid = format!("{sort:?}-{name}");
    json!([{"apiVersion": "machine.openshift.io/v1beta1", "kind": kind, "name": name, "uid": uid, "controller": true}])
}

impl History {
    pub(super) fn new(seed: u64) -> Self {
        let mut history = Self {
            rng: Rng::with_seed(seed),
            store: Default::default(),
            now: Timestamp::UNIX_EPOCH,
            tracker: Default::default(),
            retentions: Default::default(),
            readings: Default::default(),
            is_fresh: false,
            has_read: false,
            refusing: String::new(),
            stuck: String::new(),
            protected: String::new(),
            narrowed: [0; 2],
        };
        GROUPS.iter().for_each(|group| history.add_pool(group));
        (0..20).all(|_| history.pass("the start"));
        for group in GROUPS {
            history.scale(group, group, 3);
            (0..3).for_each(|number| history.add_node(group, number));
        }
        history
    }

    pub(super) fn settle(&mut self) {
        assert!((0..20).any(|_| !self.pass("settling")), "the controller never rests");
    }

    fn add_pool(&mut self, group: &str) {
        let roles = json!({"key": names::ROLE, "operator": "In", "values": [group, "all"]});
        let spec = json!({
            "machineConfigSelector": {"matchExpressions": [roles]},
            "nodeSelector": {"matchLabels": {role(group): ""}},
        });
        self.store.patch(
            Sort::Pool,
            group,
            json!({"metadata": {"labels": {"pool": group}}, "spec": spec}),
        );
    }

    /// The sets of `c` have no deployment.
    pub(super) fn scale(&mut self, set: &str, group: &str, replicas: u8) {
        let template = json!({"metadata": {"labels": {"group": group}}, "spec": {"metadata": {"labels": {role(group): ""}}}});
        let spec = json!({"replicas": replicas, "selector": {}, "template": template});
        let metadata = json!({"ownerReferences": owned_by(Sort::Deployment, group)});
        self.store.patch(Sort::Set, set, json!({"metadata": metadata, "spec": spec}));
        if group != "c" && set == group {
            self.store.patch(Sort::Deployment, group, json!({"spec": spec}));
        }
    }

    fn add_node(&mut self, group: &str, number: u8) {
        let name = format!("{group}-{number}");
        self.store.remove(Sort::Node, &name);
        self.store.remove(Sort::Machine, &name);
        let config = &self.store.get(Sort::Pool, group)["spec"]["configuration"]["name"];
        let born = json!({
            names::STATE: "Done", names::CURRENT: config, names::DESIRED: config, NODE_MACHINE: format!("ns/{name}"),
        });
        let metadata = json!({"labels": {role(group): ""}, "annotations": born});
        self.store.patch(Sort::Node, &name, json!({"metadata": metadata}));
        self.set_ready(&name, true);
        let metadata = json!({"labels": {"group": group, ROLE: group}, "ownerReferences": owned_by(Sort::Set, group)});
        let machine =
            json!({"metadata": metadata, "spec": {}, "status": {"nodeRef": {"name": name}}});
        self.store.patch(Sort::Machine, &name, machine);
    }

    pub(super) fn set_ready(&mut self, node: &str, is_ready: bool) {
        let status = if is_ready { "True" } else { "False" };
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": self.now});
        self.store.patch(Sort::Node, node, json!({"status": {"conditions": [ready]}}));
    }

    /// As the machine controller does before it scales a set down.
    pub(super) fn claim(&mut self, machine: &str, set: &str) {
        let version = &self.store.get(Sort::Set, set)["metadata"]["resourceVersion"];
        let target = Target::MachineSet(set.into());
        let claim = Claim::new(machine, target, version.as_str().unwrap_or_default(), self.now);
        self.store.patch(Sort::Lease, LEASE, json!(Claims::default().lease("ns", &[claim])));
    }

    pub(super) fn edit_config(&mut self, role: &str, text: u8) {
        let spec = file("/etc/a", &text.to_string());
        let config = json!({"metadata": {"labels": {names::ROLE: role}}, "spec": spec});
        self.store.patch(Sort::Config, &format!("50-{role}"), config);
    }

    /// Each daemon that has something to do takes one step.
    fn daemons_report(&mut self) {
        for node in self.store.nodes() {
            let desired = node.desired();
            let report = if desired == node.current() {
                continue;
            } else if node.is_drained_for(desired) {
                json!({names::CURRENT: desired, names::STATE: "Done", names::DESIRED_DRAIN: format!("uncordon-{desired}")})
            } else {
                json!({names::STATE: "Working", names::DESIRED_DRAIN: format!("drain-{desired}")})
            };
            self.store.patch(Sort::Node, node.name(), annotations(report));
        }
    }

    fn group(&mut self) -> &'static str {
        GROUPS[self.rng.usize(..GROUPS.len())]
    }

    fn any(&mut self, sort: Sort) -> String {
        self.rng.choice(self.store.names(sort)).unwrap_or("none".into())
    }

    /// Makes something happen, and says what.
    pub(super) fn event(&mut self) -> String {
        self.now += Duration::from_secs(if self.rng.u8(..40) == 0 { 1000 } else { 2 });
        match self.rng.u8(..10) {
            0..3 => {
                self.daemons_report();
                "the daemons' reports".into()
            }
            3..6 => format!("Node event {}", self.node_event()),
            6..8 => format!("Machine event {}", self.machine_event()),
            _ => format!("config event {}", self.config_event()),
        }
    }

    fn node_event(&mut self) -> u8 {
        let (event, node, group) = (self.rng.u8(..16), self.any(Sort::Node), self.group());
        let is_on = self.rng.u8(..3) > 0;
        let config = self.any(Sort::Config);
        let mut patch = |patch| self.store.patch(Sort::Node, &node, patch);
        match event {
            0 => patch(json!({})),
            1 => patch(json!({"spec": {"unschedulable": is_on}})),
            2 => patch(labels(json!({role(group): is_on.then_some("")}))),
            // It joins no pool, or the control plane's if its Machine is of that.
            3 => patch(json!({"metadata": {"labels": null}})),
            4 => patch(annotations(json!({names::STATE: "Degraded", names::REASON: "it failed"}))),
            5 => patch(annotations(json!({names::DESIRED: config}))),
            6 => patch(annotations(json!({DO_NOT_DISRUPT[0]: is_on.then_some("true")}))),
            7 => patch(annotations(
                json!({names::LAYOUT: json!({"kubelet": is_on.then_some("Kubeadm")}).to_string()}),
            )),
            8 => patch(annotations(json!({NODE_MACHINE: is_on.then(|| format!("ns/{group}-0"))}))),
            9 => self.set_ready(&node, !is_on),
            10 => self.store.remove(Sort::Node, &node),
            11 => self.stuck = node,
            12 => self.protected = node,
            _ => (0..3).for_each(|number| self.add_node(group, number)),
        }
        event
    }

    fn machine_event(&mut self) -> u8 {
        let (event, machine, group) = (self.rng.u8(..13), self.any(Sort::Machine), self.group());
        let (is_on, number) = (self.rng.u8(..3) > 0, self.rng.u8(..3));
        let (node, other) = (self.any(Sort::Node), self.group());
        let mut patch = |patch| self.store.patch(Sort::Machine, &machine, patch);
        match event {
            0 => patch(annotations(json!({REMEDIATION_REQUEST: is_on.then_some("a")}))),
            1 => patch(annotations(json!({IGNORE_QUORUM: is_on.then_some("true")}))),
            2 => patch(labels(json!({"group": group}))),
            3 => patch(labels(json!({ROLE: group}))),
            4 => patch(json!({"status": {"nodeRef": is_on.then(|| json!({"name": node}))}})),
            5 => patch(
                json!({"metadata": {"ownerReferences": is_on.then(|| owned_by(Sort::Set, group))}}),
            ),
            6 => self.store.remove(Sort::Machine, &machine),
            7 => self.scale(group, group, 3 + number / 2),
            8 => self.scale(&format!("{group}-new"), group, number / 2),
            9 => self.claim(&machine, group),
            _ => {
                let groups = json!({"key": "group", "operator": "In", "values": [group, other]});
                let spec =
                    json!({"selector": {"matchExpressions": [groups]}, "maxUnavailable": number});
                self.store.patch(
                    Sort::Budget,
                    &format!("budget-{}", number % 2),
                    json!({"spec": spec}),
                );
            }
        }
        event
    }

    fn config_event(&mut self) -> u8 {
        let (event, group, other) = (self.rng.u8(..20), self.group(), self.group());
        let (is_on, number) = (self.rng.bool(), self.rng.u8(..3));
        let (config, pool) = (self.any(Sort::Config), self.any(Sort::Pool));
        let mut patch_pool = |patch| self.store.patch(Sort::Pool, &pool, patch);
        match event {
            0 => patch_pool(json!({"spec": {"paused": is_on}})),
            1 => patch_pool(json!({"spec": {"maxUnavailable": number + 1}})),
            2 => patch_pool(
                json!({"spec": {"nodeSelector": {"matchLabels": {role(other): is_on.then_some("")}}}}),
            ),
            3 => patch_pool(annotations(
                json!({names::HALTED: null, names::MANAGE: is_on.then_some("true")}),
            )),
            4 => patch_pool(
                json!({"metadata": {"labels": {"pool": other}}, "status": {"machineCount": 99}}),
            ),
            5 if number == 0 => self.store.remove(Sort::Pool, &pool),
            5 | 6 => self.add_pool(group),
            7 => self.store.remove(Sort::Config, &config),
            8 => self.store.patch(Sort::Config, &config, json!({"spec": {"fips": is_on}})),
            9 => {
                let pools = json!({"key": "pool", "operator": "In", "values": [group, other]});
                let settings = json!({"maxPods": 100 + number});
                let spec = json!({"machineConfigPoolSelector": {"matchExpressions": [pools]}, "kubeletConfig": settings});
                self.store.patch(
                    Sort::Kubelet,
                    &format!("kubelet-{number}"),
                    json!({"spec": spec}),
                );
            }
            10 if number == 0 => {
                let spec = json!({"clusterDNSIP": if is_on { "10.0.0.10" } else { "none" }});
                self.store.patch(
                    Sort::ControllerConfig,
                    "machine-config-controller",
                    json!({"spec": spec}),
                );
            }
            11 if number == 0 => {
                self.store.patch(
                    Sort::Config,
                    &config,
                    annotations(json!({names::GENERATED_BY: "OpenShift"})),
                );
            }
            12 => self.refusing = if is_on { config } else { self.any(Sort::Node) },
            13 => self.refusing.clear(),
            14 => self.edit_config("all", number),
            _ => self.edit_config(group, number),
        }
        event
    }
}
