//! The three programs that configure nodes.

use serde_json::json;

use super::{
    Object,
    pods::{self, CONTROL_PLANE, Pod, TLS_DIR},
};
use crate::setup::MachineConfig;

const CONTROLLER: &str = "machine-config-controller";
pub(super) const SERVER: &str = "machine-config-server";
const DAEMON: &str = "machine-config-daemon";
const SERVER_PORT: u16 = 22623;
const HEALTH_PORT: u16 = 9440;
const ROOT: &str = "/rootfs";

pub(super) fn objects(setup: &MachineConfig, namespace: &str) -> [Object; 4] {
    let pod = |program: &str| {
        let mut pod = Pod::new(program, &setup.image, &format!("millwright-{program}"));
        pod.give_api_token();
        pod.container["command"] = json!([program]);
        pod
    };
    let in_namespace = format!("--namespace={namespace}");

    let mut controller = pod(CONTROLLER);
    controller.set_env_from("POD_UID", "metadata.uid");
    controller.container["args"] =
        json!(["--leader-elect", in_namespace, format!("--health-addr=:{HEALTH_PORT}")]);
    controller.container["readinessProbe"] =
        json!({"httpGet": {"path": "/readyz", "port": HEALTH_PORT}, "periodSeconds": 2});
    [
        pods::network_policy(CONTROLLER, CONTROLLER, json!([])),
        controller.deployment(CONTROLLER),
        server(pod(SERVER), setup, in_namespace),
        daemon(pod(DAEMON)),
    ]
}

/// A booting node has no pod network, and finds it where it finds the API servers.
fn server(mut pod: Pod, setup: &MachineConfig, in_namespace: String) -> Object {
    let mut args = vec![
        format!("--listen=https://[::]:{SERVER_PORT}"),
        format!("--tls-dir={TLS_DIR}"),
        in_namespace,
    ];
    args.extend(setup.host.iter().map(|host| match host.contains(':') {
        true => format!("--url=https://[{host}]:{SERVER_PORT}"),
        false => format!("--url=https://{host}:{SERVER_PORT}"),
    }));
    pod.container["args"] = args.into();
    pod.mount_certificates("tls", TLS_DIR, SERVER);
    pod.container["readinessProbe"] =
        json!({"httpGet": {"path": "/healthz", "port": SERVER_PORT, "scheme": "HTTPS"}});
    let terms =
        CONTROL_PLANE.map(|key| json!({"matchExpressions": [{"key": key, "operator": "Exists"}]}));
    pod.spec["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    pod.daemon_set(SERVER)
}

/// It is root on its node, which is its job.
fn daemon(mut pod: Pod) -> Object {
    pod.set_env_from("NODE_NAME", "spec.nodeName");
    pod.container["args"] = json!([format!("--root={ROOT}")]);
    pod.container["securityContext"] = json!({"privileged": true, "readOnlyRootFilesystem": true});
    pod.spec["securityContext"] = json!({"runAsUser": 0, "runAsGroup": 0});
    // systemctl talks only to a process 1 that it can see.
    pod.spec["hostPID"] = true.into();
    pod.mount_node(ROOT);
    pod.daemon_set(DAEMON)
}
