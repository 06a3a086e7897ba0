//! What earlier releases stored in a cluster.

use machine_config_api::{MachineConfigSpec, names};
use machine_config_plan::{Config, Kind, layout::Layout, pool::Halt};
use serde_json::{Value, json};

use crate::{generated::controller_config, world::World};

#[test]
fn stored_annotations_open_whole() {
    stored::opens_whole::<Layout>("node's layout");
    stored::opens_whole::<Halt>("pool's halt");
}

/// Or an upgrade would roll every pool.
#[test]
fn a_config_keeps_its_rendered_name() {
    for (spec, digest) in stored::samples::<(MachineConfigSpec, String)>("rendered config's digest")
    {
        assert_eq!(Config::read(&spec).unwrap().0.digest(), digest);
    }
}

/// The same, for the configs that are generated from other objects.
#[test]
fn a_pool_keeps_its_rendered_name() {
    for sample in stored::samples::<Value>("pool's rendered name") {
        let mut world = World::default();
        world.pool("worker");
        world.config("50-own", "worker", sample["machineConfig"].clone());
        let given = Some(sample["controllerConfig"].clone()).filter(Value::is_object);
        world.rest.controller_config = given.map(controller_config);
        if sample["layout"].is_object() {
            world.node("a", &["worker"]);
            let metadata = json!({"annotations": {names::LAYOUT: sample["layout"].to_string()}});
            let status = json!({"nodeInfo": {"kubeletVersion": "v1.34.3"}});
            world.put(Kind::Node, "a", json!({"metadata": metadata, "status": status}));
        }
        for (kind, key) in
            [(Kind::Kubelet, "kubeletConfig"), (Kind::Runtime, "containerRuntimeConfig")]
        {
            let mut spec = sample[key].clone();
            spec["machineConfigPoolSelector"] = json!({"matchLabels": {"pool": "worker"}});
            world.put(kind, "given", json!({"spec": spec}));
        }
        world.settle();
        assert_eq!(world.target("worker"), sample["name"]);
    }
}
