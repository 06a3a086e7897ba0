//! What the administrator applies.

use nodes::BUSYBOX_IMAGE;
use serde_json::{Value, json};

use crate::site::items;

/// The name of the MachineDeployment and of the workload, and the label that their parts have.
pub const WEB: &str = "web";
pub const WEB_LABEL: &str = "app=web";
pub const REPLICAS: usize = 3;
/// What the workload's PodDisruptionBudget asks for.
pub const MIN_AVAILABLE: usize = REPLICAS - 1;

const MACHINE_API: &str = "machine.openshift.io/v1beta1";

pub fn taints() -> Value {
    json!([
        {"key": "example.com/dedicated", "value": WEB, "effect": "NoSchedule"},
        {"key": "example.com/no-value", "effect": "NoExecute"},
    ])
}

pub fn join_config(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "millwright.dev/v1", "kind": "JoinConfig", "metadata": {"name": name}, "spec": spec})
}

pub fn user_data(name: &str, text: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"userData": text}})
}

fn machine_labels(app: &str) -> Value {
    json!({"machine.openshift.io/cluster-api-cluster": "test", "app": app})
}

fn provider_spec(join_config: &str) -> Value {
    json!({"value": {
        "apiVersion": MACHINE_API,
        "kind": "ContainerMachineProviderConfig",
        "userDataSecret": join_config,
    }})
}

/// A Machine with the label `app=NAME`, that uses the JoinConfig of the same name.
pub fn machine(name: &str) -> Value {
    json!({
        "apiVersion": MACHINE_API,
        "kind": "Machine",
        "metadata": {"name": name, "labels": machine_labels(name)},
        "spec": {"providerSpec": provider_spec(name)},
    })
}

pub fn machine_deployment(join_config: &str) -> Value {
    json!({
        "apiVersion": MACHINE_API,
        "kind": "MachineDeployment",
        "metadata": {"name": WEB},
        "spec": {
            "replicas": REPLICAS,
            // All at once, so that only the PodDisruptionBudget holds the drains back.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": REPLICAS, "maxUnavailable": 0}},
            "selector": {"matchLabels": machine_labels(WEB)},
            "template": {
                "metadata": {"labels": machine_labels(WEB)},
                "spec": {
                    "metadata": {"labels": {"app": WEB}},
                    "taints": taints(),
                    "providerSpec": provider_spec(join_config),
                },
            },
        },
    })
}

pub fn health_check() -> Value {
    json!({
        "apiVersion": MACHINE_API,
        "kind": "MachineHealthCheck",
        "metadata": {"name": WEB},
        "spec": {
            "selector": {"matchLabels": {"app": WEB}},
            "unhealthyConditions": [{"type": "Ready", "status": "Unknown", "timeout": "1s"}],
            "maxUnhealthy": 1,
        },
    })
}

/// Pods, one to a Node, that log their Node's name and take a few seconds to be ready.
pub fn workload() -> Value {
    let script =
        "trap exit TERM; echo hello from $NODE; /busybox httpd -p 80; /busybox sleep 1d & wait";
    let tolerations = Vec::from_iter(
        items(&taints()).iter().map(|it| json!({"key": it["key"], "operator": "Exists"})),
    );
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": WEB},
        "spec": {"replicas": REPLICAS, "selector": {"matchLabels": {"app": WEB}}, "template": {
            "metadata": {"labels": {"app": WEB}},
            "spec": {
                "nodeSelector": {"app": WEB},
                "tolerations": tolerations,
                "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
                    {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": WEB}}},
                ]}},
                "containers": [{
                    "name": WEB,
                    "image": BUSYBOX_IMAGE,
                    "command": ["/busybox", "sh", "-c", script],
                    "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
                    "readinessProbe": {"tcpSocket": {"port": 80}, "initialDelaySeconds": 2, "periodSeconds": 1, "failureThreshold": 60},
                }],
            },
        }},
    })
}

pub fn disruption_budget() -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": WEB},
        "spec": {"minAvailable": MIN_AVAILABLE, "selector": {"matchLabels": {"app": WEB}}},
    })
}
