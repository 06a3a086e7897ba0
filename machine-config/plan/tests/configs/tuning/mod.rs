//! KubeletConfigs and ContainerRuntimeConfigs: what reaches each kind of node, and what their statuses say.

mod kubelet;
mod reservations;
mod runtime;

use machine_config_api::names;
use machine_config_plan::{Config, Kind, layout::Layout};
use serde_json::{Value, json};

use crate::{
    generated::controller_config,
    layout::{disk, kubeadm},
    world::World,
};

const WHOLE: &str = "/etc/kubernetes/kubelet.conf";
const SIZING: &str = "/etc/node-sizing-enabled.env";
const LOGGING: &str = "/etc/systemd/system/kubelet.service.d/20-logging.conf";
const STORAGE: &str = "/etc/containers/storage.conf";

fn bare_pool() -> World {
    let mut world = World::default();
    world.pool("worker");
    world.settle();
    world
}

fn with_our_base() -> World {
    let mut world = bare_pool();
    world.rest.controller_config = Some(controller_config(json!({})));
    world.settle();
    world
}

/// The parts of OpenShift's base configs that matter here.
fn with_openshifts_base() -> World {
    let mut world = bare_pool();
    let settings = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "maxPods": 250,
        "syncFrequency": "1m0s",
        "systemReservedCgroup": "/system.slice", "enforceNodeAllocatable": ["pods", "system-reserved-compressible"],
    });
    let mut base = disk(&[
        (WHOLE, &settings.to_string()),
        (
            SIZING,
            "NODE_SIZING_ENABLED=false\nSYSTEM_RESERVED_MEMORY=1Gi\nSYSTEM_RESERVED_CPU=500m\nSYSTEM_RESERVED_ES=1Gi",
        ),
        (LOGGING, "[Service]\nEnvironment=\"KUBELET_LOG_LEVEL=2\"\n"),
        (
            STORAGE,
            "[storage]\ndriver = \"overlay\"\n[storage.options]\n[storage.options.overlay]\nsize = \"\"\n",
        ),
    ]);
    base.units.entry("kubelet.service".into()).or_default().contents = Some(format!(
        "[Service]\nExecStart=/usr/bin/kubelet --config={WHOLE} --volume-plugin-dir=/a --v=${{KUBELET_LOG_LEVEL}}\n"
    ));
    world.config("01-worker-kubelet", "worker", json!(base.to_spec()));
    world.settle();
    world
}

fn on_kubeadm() -> World {
    let mut world = bare_pool();
    join(&mut world, "a", &kubeadm(&[]));
    world
}

/// A Node whose daemon has reported what it found on `disk`.
fn join(world: &mut World, name: &str, disk: &Config) {
    world.node(name, &["worker"]);
    let annotations = json!({names::LAYOUT: json!(Layout::find(disk)).to_string()});
    let status = json!({"nodeInfo": {"kubeletVersion": "v1.34.3"}});
    world.put(
        Kind::Node,
        name,
        json!({"metadata": {"annotations": annotations}, "status": status}),
    );
    roll_out(world);
}

/// Each Node takes the config that it is given.
fn roll_out(world: &mut World) {
    for _ in 0..3 {
        world.settle();
        for node in world.cluster().nodes {
            let annotations = json!({names::CURRENT: node.desired()});
            world.put(Kind::Node, node.name(), json!({"metadata": {"annotations": annotations}}));
        }
    }
    world.settle();
}

fn put(world: &mut World, kind: Kind, name: &str, mut spec: Value) {
    if spec["machineConfigPoolSelector"].is_null() {
        spec["machineConfigPoolSelector"] = json!({"matchLabels": {"pool": "worker"}});
    }
    world.objects.insert((kind, name.into()), json!({"metadata": {"name": name}, "spec": spec}));
    world.settle();
}

fn set(world: &mut World, name: &str, settings: Value) {
    put(world, Kind::Kubelet, name, json!({"kubeletConfig": settings}));
}

#[track_caller]
fn says(world: &World, kind: Kind, name: &str, type_: &str, words: &str) {
    let all = &world.get(kind, name)["status"]["conditions"];
    let is_said = all[0]["message"].as_str().is_some_and(|it| it.contains(words));
    assert!(all[0]["type"] == type_ && is_said && all[1].is_null(), "{all}");
}

fn text(world: &World, path: &str) -> String {
    String::from_utf8_lossy(&world.rendered("worker").files[path].contents.bytes()).into()
}

fn settings(world: &World, path: &str) -> Value {
    let mut all: Value = serde_json::from_str(&text(world, path)).expect("JSON");
    json_patch::merge(&mut all, &json!({"apiVersion": null, "kind": null}));
    all
}

fn paths(world: &World) -> Vec<String> {
    world.rendered("worker").files.into_keys().collect()
}
