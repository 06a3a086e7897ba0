//! The controller's Deployment, and its webhooks.

use serde_json::json;

use super::{
    MACHINE_API, Object, encode, host,
    kinds::{self, Kind},
    pods::{self, Pod, TLS_DIR},
    provider,
};
use crate::setup::Setup;

pub(super) const COMPONENT: &str = "machine-controller";
/// Also its ServiceAccount, and the holder of its client certificate.
pub(super) const SERVICE: &str = "millwright-controller";
/// The holder of its server certificate.
pub(super) const WEBHOOK: &str = "millwright-webhook";

const WEBHOOK_TLS_DIR: &str = "/etc/millwright/webhook-tls";
const WEBHOOK_PORT: u16 = 8443;
const METRICS_PORT: u16 = 8081;
const HEALTH_PORT: u16 = 9440;

pub(super) fn objects(setup: &Setup, ca: &str, namespace: &str) -> [Object; 5] {
    let namespaces = |key, values: &[&str]| {
        let term = json!({"key": key, "operator": "In", "values": values});
        json!({"namespaceSelector": {"matchExpressions": [term]}})
    };
    let monitors = [
        namespaces("kubernetes.io/metadata.name", &["monitoring", "openshift-monitoring"]),
        namespaces("millwright.dev/monitoring", &["true"]),
    ];
    let ingress = json!([
        // The API server is no pod, and its address cannot be known.
        {"ports": [{"port": WEBHOOK_PORT}]},
        {"ports": [{"port": METRICS_PORT}], "from": monitors},
    ]);
    let ports = json!([
        {"name": "webhook", "port": 443, "targetPort": WEBHOOK_PORT},
        {"name": "metrics", "port": METRICS_PORT},
    ]);
    [
        pods::network_policy(SERVICE, COMPONENT, ingress),
        pods::service(SERVICE, COMPONENT, ports),
        pod(setup, namespace).deployment("machine-api-controllers"),
        webhook(kinds::MUTATING_WEBHOOK, "mutate", ca, namespace),
        webhook(kinds::VALIDATING_WEBHOOK, "validate", ca, namespace),
    ]
}

/// It names providers only by their Services, so that a new image of theirs does not restart it.
fn pod(setup: &Setup, namespace: &str) -> Pod {
    let mut args = vec![
        "--leader-elect".into(),
        format!("--namespace={namespace}"),
        format!("--tls-dir={TLS_DIR}"),
        format!("--webhook-addr=:{WEBHOOK_PORT}"),
        format!("--webhook-tls-dir={WEBHOOK_TLS_DIR}"),
        format!("--metrics-bind-address=:{METRICS_PORT}"),
        format!("--health-addr=:{HEALTH_PORT}"),
    ];
    let mut hosts: Vec<_> =
        setup.providers.iter().map(|it| host(&provider::name(it), namespace)).collect();
    hosts.sort();
    args.extend(hosts.iter().map(|host| format!("--provider=https://{host}:{}", provider::PORT)));

    let mut pod = Pod::new(COMPONENT, &setup.controller_image, SERVICE);
    pod.give_api_token();
    pod.mount_certificates("tls", TLS_DIR, SERVICE);
    pod.mount_certificates("webhook-tls", WEBHOOK_TLS_DIR, WEBHOOK);
    pod.container["command"] = json!([COMPONENT]);
    pod.container["args"] = args.into();
    pod.container["ports"] = json!([
        {"name": "webhook", "containerPort": WEBHOOK_PORT},
        {"name": "metrics", "containerPort": METRICS_PORT},
    ]);
    let probe = |path, period| {
        let get = json!({"path": path, "port": HEALTH_PORT});
        json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 5})
    };
    pod.container["readinessProbe"] = probe("/readyz", 2);
    pod.container["livenessProbe"] = probe("/healthz", 20);
    pod
}

fn webhook(kind: Kind, verb: &str, ca: &str, namespace: &str) -> Object {
    let service = json!({"namespace": namespace, "name": SERVICE, "path": format!("/{verb}")});
    let hook = json!({
        "name": format!("{verb}.millwright.dev"),
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": service, "caBundle": encode(ca)},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [{
            "apiGroups": ["machine.openshift.io"],
            "apiVersions": ["v1beta1"],
            "resources": ["machines", "machinesets", "machinedeployments"],
            "operations": ["CREATE", "UPDATE"],
        }],
        // The controller checks a spec itself, and its writes would each cost two more round trips.
        "matchConditions": [{
            "name": "not-the-controller",
            "expression": format!("request.userInfo.username != 'system:serviceaccount:{namespace}:{SERVICE}'"),
        }],
        // Repairs must go on while the controller's own node is down.
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "timeoutSeconds": 10,
    });
    let mut hooks = vec![hook.clone()];
    if kind == kinds::MUTATING_WEBHOOK {
        // The ControlPlaneMachineSet operator replaces every Machine that differs from a dry run of its
        // template. A dry run that passed without its defaults would have the control plane replaced.
        let mut strict = hook;
        strict["name"] = "control-plane.millwright.dev".into();
        strict["rules"][0]["resources"] = json!(["machines"]);
        strict["rules"][0]["operations"] = json!(["CREATE"]);
        strict["matchConditions"] = json!([{
            "name": "the-control-plane-operator",
            "expression": "request.userInfo.username.endsWith(':control-plane-machine-set-operator')",
        }]);
        strict["failurePolicy"] = "Fail".into();
        hooks.push(strict);
    }
    Object::new(kind, MACHINE_API, json!({"webhooks": hooks}))
}
