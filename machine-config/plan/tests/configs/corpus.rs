//! Other people's manifests.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use machine_config_plan::{Kind, serve};
use serde_json::{Value, json};

use crate::world::World;

fn objects(folder: &str, kind: &str) -> Vec<(String, Value)> {
    let files = lab::corpus()
        .into_iter()
        .flat_map(|corpus| corpus.join(folder).read_dir().expect("a folder"));
    let mut all = Vec::new();
    for path in files.map(|entry| entry.expect("a file").path()) {
        let objects =
            actuator_api::manifest::read(&path).unwrap_or_else(|why| panic!("{path:?}: {why}"));
        let before = all.len();
        all.extend(
            objects
                .into_iter()
                .filter(|it| it["kind"] == kind)
                .map(|it| (path.display().to_string(), it)),
        );
        assert!(all.len() > before, "{path:?} has no {kind}");
    }
    all
}

#[tokio::test]
async fn every_machine_config_renders_and_ignition_accepts_what_is_served() {
    for (file, object) in objects("machineconfig", "MachineConfig") {
        // Only here, so that a clone with no corpus installs nothing.
        let tools = lab::tools("pods").await.unwrap();
        let mut world = World::default();
        world.pool("worker");
        world.config("given", "worker", object["spec"].clone());
        world.settle();
        if object["spec"]["config"]["storage"]["disks"][0]["device"] == "PLACEHOLDER" {
            world.says("worker", "RenderDegraded", "disks[0].device: must start with /");
            continue;
        }
        assert_eq!(world.condition(Kind::Pool, "worker", "RenderDegraded"), "False : ", "{file}");
        let given = &object["spec"]["config"];
        let rendered = world.rendered("worker");
        let count = |list: &Value| list.as_array().map_or(0, Vec::len);
        assert_eq!(
            (rendered.files.len(), rendered.units.len()),
            (count(&given["storage"]["files"]), count(&given["systemd"]["units"])),
            "{file}"
        );

        let rendered = &world.cluster().configs[&world.target("worker")];
        for minor in 0..=3 {
            let served = serve::ignition(
                rendered,
                serve::Supply { kubeconfig: Some(b"kubeconfig"), controller_config: None },
                &format!("{};version=3.{minor}.0", serve::MEDIA_TYPE),
            );
            if served.as_ref().is_err_and(|why| minor < 2 && why.contains("cannot be said")) {
                continue;
            }
            let mut validate = Command::new(tools.join("ignition-validate"));
            let mut validate =
                validate.arg("-").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            validate
                .stdin
                .take()
                .unwrap()
                .write_all(served.unwrap().to_string().as_bytes())
                .unwrap();
            let verdict = validate.wait_with_output().unwrap();
            let said = String::from_utf8_lossy(&verdict.stdout);
            assert!(
                verdict.status.success() && !said.contains("Unused key"),
                "{file} in 3.{minor}: {said}"
            );
        }
    }
}

#[test]
fn every_pool_renders() {
    for (file, mut object) in objects("machineconfigpool", "MachineConfigPool") {
        let mut world = World::default();
        object["status"] = Value::Null;
        world.put(Kind::Pool, "given", object);
        world.settle();
        assert!(
            world.target("given").starts_with("rendered-given-"),
            "{file}: {:?}",
            world.objects
        );
        world.says("given", "Degraded", "False");
    }
}

#[test]
fn every_kubelet_config_reaches_a_pool_that_it_selects() {
    for (file, object) in objects("kubeletconfig", "KubeletConfig") {
        let mut world = World::default();
        let selector = &object["spec"]["machineConfigPoolSelector"];
        let mut labels = selector.get("matchLabels").cloned().unwrap_or(json!({}));
        for rule in selector["matchExpressions"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["operator"] == "Exists")
        {
            labels[rule["key"].as_str().unwrap()] = "".into();
        }
        world.pool("worker");
        world.put(Kind::Pool, "worker", json!({"metadata": {"labels": labels}}));
        world.rest.controller_config = Some(crate::generated::controller_config(json!({})));
        world.put(Kind::Kubelet, "given", object.clone());
        world.settle();
        let settings: Value = serde_json::from_slice(
            &world.rendered("worker").files["/etc/kubernetes/kubelet.conf"].contents.bytes(),
        )
        .unwrap();
        assert_eq!(settings["maxPods"], object["spec"]["kubeletConfig"]["maxPods"], "{file}");
        assert!(world.condition(Kind::Kubelet, "given", "Success").starts_with("True"), "{file}");
    }
}
