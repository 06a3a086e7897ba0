//! The objects that the scenarios create.

use serde_json::{Value, json};

/// The label, on Machines and their Nodes, by which checks, budgets and pools select.
pub const GROUP: &str = "bench.millwright.dev/group";
/// The condition that has a Node repaired, as node-problem-detector reports it.
pub const FAULT: &str = "KernelDeadlock";
pub const CONFIG_API: &str = "machineconfiguration.openshift.io";
const MACHINE_API: &str = "machine.openshift.io/v1beta1";

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn in_group(group: &str) -> Value {
    json!({"matchLabels": {GROUP: group}})
}

pub fn machine_set(name: &str, group: &str, replicas: u32) -> Value {
    let labels = json!({
        "machine.openshift.io/cluster-api-cluster": "demo",
        "bench.millwright.dev/owner": name,
        GROUP: group,
    });
    let hollow = json!({
        "apiVersion": "kubemarkproviderconfig.k8s.io/v1alpha1",
        "kind": "KubemarkMachineProviderConfig",
        "numCores": 1,
    });
    let machine =
        json!({"metadata": {"labels": {GROUP: group}}, "providerSpec": {"value": hollow}});
    let template = json!({"metadata": {"labels": labels}, "spec": machine});
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    object(MACHINE_API, "MachineSet", name, spec)
}

/// It is a group of its own, and replaces one Machine at a time.
pub fn deployment(name: &str, replicas: u32) -> Value {
    let mut spec = machine_set(name, name, replicas)["spec"].take();
    let limits = json!({"maxSurge": 0, "maxUnavailable": 1});
    spec["strategy"] = json!({"type": "RollingUpdate", "rollingUpdate": limits});
    object(MACHINE_API, "MachineDeployment", name, spec)
}

pub fn health_check(name: &str, selector: &Value) -> Value {
    let conditions = [("Ready", "False"), ("Ready", "Unknown"), (FAULT, "True")]
        .map(|(kind, status)| json!({"type": kind, "status": status, "timeout": "5m"}));
    let spec =
        json!({"selector": selector, "unhealthyConditions": conditions, "maxUnhealthy": "40%"});
    object(MACHINE_API, "MachineHealthCheck", name, spec)
}

pub fn budget(name: &str, selector: &Value) -> Value {
    let spec = json!({"selector": selector, "maxUnavailable": 1});
    object("millwright.dev/v1", "MachineDisruptionBudget", name, spec)
}

pub fn pool(name: &str, nodes: &Value) -> Value {
    let spec = json!({"machineConfigSelector": in_group(name), "nodeSelector": nodes, "maxUnavailable": 1});
    object(&format!("{CONFIG_API}/v1"), "MachineConfigPool", name, spec)
}

/// The pool's one MachineConfig, which has the pool's name. `source` is the data URL of its one
/// file, whose change needs a drain and a reboot.
pub fn machine_config(pool: &str, source: &str) -> Value {
    let file = json!({"path": "/etc/bench", "contents": {"source": source}});
    let spec = json!({"config": {"ignition": {"version": "3.2.0"}, "storage": {"files": [file]}}});
    let mut config = object(&format!("{CONFIG_API}/v1"), "MachineConfig", pool, spec);
    config["metadata"]["labels"] = json!({GROUP: pool});
    config
}

/// A ReplicaSet's pod, which has its Node's name.
pub fn pod(node: &str) -> Value {
    let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "none"}]});
    let mut pod = object("v1", "Pod", node, spec);
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": true,
    }]);
    pod
}
