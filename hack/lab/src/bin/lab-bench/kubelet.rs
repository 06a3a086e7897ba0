//! What a real kubelet writes to its Node, as strategic merge patches of the status.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

/// The default `nodeStatusReportFrequency`: how often a kubelet reports a status that has not changed.
pub const REPORT_PERIOD: Duration = Duration::from_secs(300);
/// The default `nodeStatusMaxImages`.
const IMAGES: u32 = 50;

pub fn heartbeat() -> Value {
    let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"]
        .map(|kind| json!({"type": kind, "lastHeartbeatTime": Timestamp::now()}));
    json!({"status": {"conditions": conditions}})
}

/// What a real Node has and a hollow one lacks. It leaves alone the fields that kubemark would put back.
pub fn full_status(node: u32) -> Value {
    let images = Vec::from_iter((0..IMAGES).map(|image| {
        let name = format!("registry.example.com/platform/workloads/service-{image}");
        let names = [format!("{name}@sha256:{image:064x}"), format!("{name}:v1.{image}.0")];
        json!({"names": names, "sizeBytes": 900_000_000 - image * 17_000_000})
    }));
    let uuid = format!("ec2a7f3c-51d0-4b6e-9c11-{node:012x}");
    let info = json!({
        "machineID": uuid.replace('-', ""),
        "systemUUID": uuid,
        "bootID": uuid,
        "kernelVersion": "5.14.0-570.19.1.el9_6.x86_64",
        "osImage": "CentOS Stream CoreOS 9.0.20250601-0 (Plow)",
        "containerRuntimeVersion": "cri-o://1.33.1",
        "kubeletVersion": "v1.33.1",
    });
    let features = json!({"recursiveReadOnlyMounts": true, "userNamespaces": true});
    let handlers = ["", "crun", "runc"].map(|name| json!({"name": name, "features": features}));
    let labels = json!({
        "beta.kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux",
        "beta.kubernetes.io/instance-type": "general-4x16",
        "failure-domain.beta.kubernetes.io/region": "kubemark",
        "failure-domain.beta.kubernetes.io/zone": "kubemark-a",
        "node-role.kubernetes.io/worker": "",
        "topology.csi.example.com/zone": "kubemark-a",
    });
    let gateway = json!({"default": {
        "mode": "shared", "interface-id": format!("br-ex_{uuid}"), "mac-address": "02:00:00:00:00:01",
        "ip-addresses": ["198.18.0.2/15"], "next-hops": ["198.18.0.1"], "node-port-enable": "true",
    }});
    let annotations = json!({
        "csi.volume.kubernetes.io/nodeid": json!({"csi.example.com": uuid}).to_string(),
        "k8s.ovn.org/host-cidrs": r#"["198.18.0.2/15"]"#,
        "k8s.ovn.org/l3-gateway-config": gateway.to_string(),
        "k8s.ovn.org/node-chassis-id": uuid,
        "k8s.ovn.org/node-id": node.to_string(),
        "k8s.ovn.org/node-subnets": r#"{"default":["10.128.2.0/23"]}"#,
        "node.alpha.kubernetes.io/ttl": "0",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    });
    let status = json!({
        "images": images,
        "nodeInfo": info,
        "runtimeHandlers": handlers,
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
    });
    json!({"metadata": {"labels": labels, "annotations": annotations}, "status": status})
}
