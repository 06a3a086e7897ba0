//! The three programs that configure nodes.

use super::{
    Object,
    pods::{self, PodBuilder, TLS_DIR},
};
use crate::{k8s::*, setup::MachineConfig};

const CONTROLLER: &str = "machine-config-controller";
pub(super) const SERVER: &str = "machine-config-server";
const DAEMON: &str = "machine-config-daemon";
const SERVER_PORT: i32 = 22623;
const HEALTH_PORT: i32 = 9440;
const ROOT: &str = "/rootfs";

pub(super) fn objects(setup: &MachineConfig, namespace: &str) -> [Object; 4] {
    let pod = |program: &str| {
        let mut pod = PodBuilder::new(program, &setup.image, &format!("millwright-{program}"));
        pod.give_api_token();
        pod.container.command = Some(vec![program.into()]);
        pod
    };
    let in_namespace = format!("--namespace={namespace}");

    let mut controller = pod(CONTROLLER);
    controller.set_env_from("POD_UID", "metadata.uid");
    let health_addr = format!("--health-addr=:{HEALTH_PORT}");
    controller.container.args =
        Some(vec!["--leader-elect".into(), in_namespace.clone(), health_addr]);
    let http_get = build!(HTTPGetAction { path: "/readyz", port: Int(HEALTH_PORT) });
    controller.container.readiness_probe = Some(build!(Probe { http_get, period_seconds: 2 }));
    [
        pods::network_policy(CONTROLLER, CONTROLLER, None),
        controller.deployment(CONTROLLER),
        server(pod(SERVER), setup, in_namespace),
        daemon(pod(DAEMON)),
    ]
}

/// A booting node has no pod network, and finds the server where it finds the API servers.
fn server(mut pod: PodBuilder, setup: &MachineConfig, in_namespace: String) -> Object {
    let mut args = vec![
        format!("--listen=https://[::]:{SERVER_PORT}"),
        format!("--tls-dir={TLS_DIR}"),
        in_namespace,
    ];
    args.extend(setup.host.iter().map(|host| match host.contains(':') {
        true => format!("--url=https://[{host}]:{SERVER_PORT}"),
        false => format!("--url=https://{host}:{SERVER_PORT}"),
    }));
    pod.container.args = Some(args);
    pod.mount_certificates(SERVER);
    let http_get =
        build!(HTTPGetAction { path: "/healthz", port: Int(SERVER_PORT), scheme: "HTTPS" });
    pod.container.readiness_probe = Some(build!(Probe { http_get }));
    let nodes = pods::any_of(pods::control_plane());
    let node_affinity =
        build!(NodeAffinity { required_during_scheduling_ignored_during_execution: nodes });
    pod.spec.affinity = Some(build!(Affinity { node_affinity }));
    pod.daemon_set(SERVER)
}

/// The daemon is root on its node, which is its job.
fn daemon(mut pod: PodBuilder) -> Object {
    pod.set_env_from("NODE_NAME", "spec.nodeName");
    pod.container.args = Some(vec![format!("--root={ROOT}")]);
    let privileged = build!(SecurityContext { privileged: true, read_only_root_filesystem: true });
    pod.container.security_context = Some(privileged);
    pod.spec.security_context =
        Some(build!(PodSecurityContext { run_as_user: 0, run_as_group: 0 }));
    // systemctl talks only to a process 1 that it can see.
    pod.spec.host_pid = Some(true);
    // The node's whole file system, to write to, with whatever is mounted there later.
    let host_path = build!(HostPathVolumeSource { path: "/" });
    let mount = build!(VolumeMount {
        name: "node",
        mount_path: ROOT,
        mount_propagation: "HostToContainer"
    });
    pod.spec.volumes = Some(vec![build!(Volume { name: "node", host_path })]);
    pod.container.volume_mounts = Some(vec![mount]);
    pod.daemon_set(DAEMON)
}
