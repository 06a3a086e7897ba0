//! What the pods of all components have in common.

use serde_json::{Value, json};

use super::{COMPONENT, OURS, Object, kinds, tls_secret};

pub(super) const TLS_DIR: &str = "/etc/millwright/tls";
/// The labels of the control plane's Nodes, and the keys of their taints.
pub(super) const CONTROL_PLANE: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

/// One component's pod, which has one container.
pub(super) struct Pod {
    component: String,
    pub spec: Value,
    pub container: Value,
    volumes: Vec<Value>,
    mounts: Vec<Value>,
    env: Vec<Value>,
}

impl Pod {
    /// It has no API token, no privilege and nowhere to write.
    pub fn new(component: &str, image: &str, account: &str) -> Self {
        // No runAsUser: the images name a user, and OpenShift chooses its own.
        let spec = json!({
            "serviceAccountName": account,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "priorityClassName": "system-cluster-critical",
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        });
        let container = json!({
            "name": component,
            "image": image,
            "resources": {"requests": {"cpu": "10m", "memory": "20Mi"}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": true,
            },
        });
        let (volumes, mounts, env) = Default::default();
        Self { component: component.into(), spec, container, volumes, mounts, env }
    }

    pub fn give_api_token(&mut self) {
        self.spec["automountServiceAccountToken"] = true.into();
    }

    pub fn mount(&mut self, name: &str, path: &str, mut source: Value) {
        source["name"] = name.into();
        self.volumes.push(source);
        self.mounts.push(json!({"name": name, "mountPath": path, "readOnly": true}));
    }

    pub fn mount_certificates(&mut self, name: &str, path: &str, holder: &str) {
        self.mount(name, path, json!({"secret": {"secretName": tls_secret(holder)}}));
    }

    /// The node's whole file system, to write to, with whatever is mounted there later.
    pub fn mount_node(&mut self, path: &str) {
        self.volumes.push(json!({"name": "node", "hostPath": {"path": "/"}}));
        self.mounts.push(
            json!({"name": "node", "mountPath": path, "mountPropagation": "HostToContainer"}),
        );
    }

    /// Sets a variable, in place of any earlier one of that name.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.retain(|variable| variable["name"] != name);
        self.env.push(json!({"name": name, "value": literal(value)}));
    }

    pub fn set_env_from(&mut self, name: &str, field: &str) {
        self.env.push(json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}}));
    }

    /// The `selector` and `template` of a workload.
    fn workload(self) -> Value {
        let Self { component, mut spec, mut container, volumes, mounts, env } = self;
        (container["volumeMounts"], container["env"]) = (mounts.into(), env.into());
        (spec["volumes"], spec["containers"]) = (volumes.into(), json!([container]));
        json!({
            "selector": selector(&component),
            "template": {
                "metadata": {"labels": {COMPONENT: component, OURS.0: OURS.1}},
                "spec": spec,
            },
        })
    }

    /// On the network of every Linux node that it selects, however tainted.
    pub fn daemon_set(mut self, name: &str) -> Object {
        self.spec["hostNetwork"] = true.into();
        self.spec["priorityClassName"] = "system-node-critical".into();
        self.spec["nodeSelector"]["kubernetes.io/os"] = "linux".into();
        self.spec["tolerations"] = json!([{"operator": "Exists"}]);
        let component = self.component.clone();
        let mut spec = self.workload();
        spec["updateStrategy"] =
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}});
        Object::new(kinds::DAEMON_SET, name, json!({"spec": spec})).of(&component)
    }

    /// One replica, which is stopped only once its successor has been ready for a moment.
    pub fn deployment(mut self, name: &str) -> Object {
        let on = |key| json!({"weight": 100, "preference": {"matchExpressions": [{"key": key, "operator": "Exists"}]}});
        self.spec["affinity"] = json!({"nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": CONTROL_PLANE.map(on),
            // A hollow node would report the pod as ready, and run nothing.
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [
                {"key": "topology.kubernetes.io/region", "operator": "NotIn", "values": ["kubemark"]},
            ]}]},
        }});
        self.spec["nodeSelector"] = json!({"kubernetes.io/os": "linux"});
        let allowed = CONTROL_PLANE
            .map(|key| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"}));
        // These pods replace failed nodes, so they leave one sooner than others do.
        let brief = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].map(
            |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 120}),
        );
        self.spec["tolerations"] = [allowed, brief].concat().into();
        // Until the Service has dropped the pod, callers still come to it.
        self.container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 2}}});

        let component = self.component.clone();
        let mut spec = self.workload();
        spec["replicas"] = 1.into();
        spec["minReadySeconds"] = 3.into();
        spec["progressDeadlineSeconds"] = 300.into();
        spec["revisionHistoryLimit"] = 2.into();
        spec["strategy"] =
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
        Object::new(kinds::DEPLOYMENT, name, json!({"spec": spec})).of(&component)
    }
}

/// The kubelet expands `$(NAME)` in arguments and variables, and reads `$$` as `$`.
pub(super) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

pub(super) fn selector(component: &str) -> Value {
    json!({"matchLabels": {COMPONENT: component}})
}

pub(super) fn service(name: &str, component: &str, ports: Value) -> Object {
    let spec = json!({"type": "ClusterIP", "selector": {COMPONENT: component}, "ports": ports});
    Object::new(kinds::SERVICE, name, json!({"spec": spec})).of(component)
}

/// Lets in only `ingress`. Egress is opened in so many words, since OpenShift's own policy for the
/// namespace denies it, and no policy can name a cloud's hosts.
pub(super) fn network_policy(name: &str, component: &str, ingress: Value) -> Object {
    let spec = json!({
        "podSelector": selector(component),
        "policyTypes": ["Ingress", "Egress"],
        "ingress": ingress,
        "egress": [{}],
    });
    Object::new(kinds::NETWORK_POLICY, name, json!({"spec": spec})).of(component)
}
