//! What administrators apply and do, and what they see.

use std::sync::Arc;

use machine_api::{Machine, budget::MachineDisruptionBudgetStatus};
use machine_config_plan::Source;
use machine_plan::{budget, conditions::WAITING, deployment};
use serde_json::{Value, json};

use crate::{
    store::{all, name, object, parsed, patched},
    world::World,
};

pub fn limits(surge: u8, unavailable: u8) -> Value {
    json!({"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}})
}

/// Each deployment is the only one in the zone of its name.
pub const ZONE: &str = "machine.openshift.io/zone";

impl World {
    pub fn add_deployment(&mut self, name: &str, replicas: usize, more: &Value) {
        let spec = json!({
            "replicas": replicas,
            "revisionHistoryLimit": 0,
            "selector": {"matchLabels": {ZONE: name}},
            "template": {"metadata": {"labels": {ZONE: name}}},
        });
        let metadata = json!({"namespace": "ns", "name": name});
        let deployment = object(json!({"metadata": metadata, "spec": patched(&spec, more)}));
        self.put(|api| &mut api.deployments, deployment);
        self.edit_image(name, 0);
    }

    pub fn edit_deployment(&mut self, name: &str, spec: Value) {
        self.note(format!("someone edits {name}: {spec}"));
        self.patch(|api| &mut api.deployments, name, &json!({"spec": spec})).expect("a deployment");
    }

    pub fn edit_image(&mut self, name: &str, image: u8) {
        self.edit_deployment(
            name,
            json!({"template": {"spec": {"providerSpec": {"value": {"image": image}}}}}),
        );
    }

    pub fn scale(&mut self, name: &str, replicas: i32) {
        let by = replicas - self.api.deployments[name].spec.replicas;
        self.checks.scaled(name, by);
        self.edit_deployment(name, json!({"replicas": replicas}));
    }

    /// Applies a MachineConfig with one file.
    pub fn edit_config(&mut self, path: &str, text: u8) {
        self.note(format!("someone sets {path} to {text}"));
        let file = json!({"path": path, "contents": {"source": format!("data:,{text}")}});
        let config = json!({"ignition": {"version": "3.2.0"}, "storage": {"files": [file]}});
        let name = path.replace(['/', '.'], "");
        let metadata = json!({"name": name, "labels": {"role": "worker"}});
        let source = Source::new(object(json!({"metadata": metadata, "spec": {"config": config}})));
        self.api.configs.insert(name, source.into());
    }

    /// The selector is empty unless `spec` gives one.
    pub fn apply_budget(&mut self, name: &str, spec: Value) {
        self.note(format!("someone applies the budget {name}: {spec}"));
        let spec = patched(&json!({"selector": {}}), &spec);
        let budget = object(json!({"metadata": {"namespace": "ns", "name": name}, "spec": spec}));
        self.put(|api| &mut api.budgets, budget);
    }

    /// It repairs a Node that has not been Ready for 40 s, which is longer than any reboot.
    pub fn add_check(&mut self, max_unhealthy: Value) {
        let rule = json!({"type": "Ready", "status": "False", "timeout": "40s"});
        let spec =
            json!({"selector": {}, "unhealthyConditions": [rule], "maxUnhealthy": max_unhealthy});
        let check = object(json!({"metadata": {"namespace": "ns", "name": "check"}, "spec": spec}));
        self.put(|api| &mut api.checks, check);
    }

    pub fn cordon(&mut self, node: &str, is_cordoned: bool) {
        self.note(format!("someone sets {node} unschedulable={is_cordoned}"));
        self.checks.unplanned += 1;
        self.patch_node(node, &json!({"spec": {"unschedulable": is_cordoned}}));
    }

    pub fn sicken(&mut self, node: &str) {
        self.note(format!("{node} falls ill"));
        self.checks.unplanned += 1;
        self.set_ready(node, false);
    }

    pub fn protect_node(&mut self, node: &str, key: &str, value: Option<&str>) {
        self.note(format!("{node} gets {key}={value:?}"));
        self.patch_node(node, &json!({"metadata": {"annotations": {key: value}}}));
    }

    pub fn node_names(&self) -> Vec<String> {
        self.api.nodes.keys().cloned().collect()
    }

    pub fn machines_of(&self, deployment: &str) -> Vec<Arc<Machine>> {
        self.api
            .machines
            .values()
            .filter(|it| it.label(ZONE) == Some(deployment))
            .cloned()
            .collect()
    }

    /// The names of the Machines that lack their deployment's template.
    pub fn old_machines(&self) -> Vec<String> {
        let is_old = |machine: &&Arc<Machine>| {
            let deployment = &self.api.deployments[machine.label(ZONE).expect("a zone")];
            machine.spec.provider_spec != deployment.spec.template.spec.provider_spec
        };
        self.api.machines.values().filter(is_old).map(|it| name(&**it).into()).collect()
    }

    /// The names of the Nodes that lack the MachineConfigs as they are now.
    pub fn old_nodes(&self) -> Vec<String> {
        let sources = self.api.configs.values().filter(|it| !it.is_rendered());
        let files: Vec<_> = sources.flat_map(|it| &it.intact().expect("a config").files).collect();
        let is_old = |name: &String| {
            let config = self.api.configs.get(self.api.nodes[name].of_config.current());
            let has = config.and_then(|it| it.intact()).map(|it| &it.files);
            files.iter().any(|(path, file)| {
                has.and_then(|has| has.get(*path)).is_none_or(|it| it.contents != file.contents)
            })
        };
        self.node_names().into_iter().filter(is_old).collect()
    }

    /// Whether each deployment has just its `replicas`, all in service.
    pub fn is_whole(&self) -> bool {
        self.api.deployments.iter().all(|(name, deployment)| {
            let machines = self.machines_of(name);
            machines.len() == deployment.spec.replicas as usize
                && machines.iter().all(|it| self.serves(it))
        })
    }

    pub fn is_done(&self) -> bool {
        self.is_whole() && self.old_machines().is_empty() && self.old_nodes().is_empty()
    }

    #[track_caller]
    pub fn finish(&mut self) {
        let is_done = self.run_until(6000, Self::is_done);
        let waits: Vec<_> =
            self.api.deployments.keys().map(|it| self.deployment_waits(it)).collect();
        assert!(is_done, "Settles: it never ends: {waits:?}, {}", self.pool_waits());
    }

    pub fn deployment_report(&self, name: &str) -> deployment::Report {
        let cache = &self.controller.cache;
        let (sets, machines) = (all(&self.api.sets), all(&self.api.machines));
        // Pods are known only as far as the controller has read them.
        let api = crate::store::Store { pods: cache.pods.clone(), ..self.api.clone() };
        let deployment = &api.deployments[name];
        let seen = deployment::Observed {
            deployment,
            sets: &sets,
            machines: &machines,
            nodes: &api,
            budgets: &api,
        };
        deployment::report(seen, None, self.now)
    }

    /// `REASON: MESSAGE`, or empty.
    pub fn deployment_waits(&self, name: &str) -> String {
        said(self.deployment_report(name).status.conditions.get(WAITING))
    }

    pub fn pool_waits(&self) -> String {
        said(self.api.pool.status.as_ref().and_then(|status| status.conditions.get(WAITING)))
    }

    pub fn budget_status(&self, name: &str) -> MachineDisruptionBudgetStatus {
        let api = &self.api;
        let sets = all(&api.sets);
        let seen = budget::Observed { namespace: "ns", sets: &sets, nodes: api, budgets: api };
        let report = budget::report(&parsed(&api.budgets[name]), seen, self.now);
        patched(&*api.budgets[name], &report.patch.expect("a status")).status.expect("a status")
    }
}

pub fn said(condition: Option<&machine_api::Condition>) -> String {
    condition.map(|it| format!("{}: {}", it.reason, it.message)).unwrap_or_default()
}
