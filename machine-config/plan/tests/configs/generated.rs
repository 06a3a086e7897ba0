//! The base configs, and KubeletConfigs.

use machine_config_api::ControllerConfig;
use machine_config_plan::{Kind, config::Contents};
use serde_json::{Value, json};

use crate::world::{World, file, raw};

pub fn controller_config(spec: Value) -> kit_plan::Parsed<ControllerConfig> {
    raw(&json!({"spec": spec})).parse()
}

fn world() -> World {
    let mut world = World::default();
    ["master", "worker"].into_iter().for_each(|name| world.pool(name));
    let proxy = json!({"httpProxy": "http://a:$b\"@proxy", "noProxy": ""});
    let spec = json!({"clusterDNSIP": "10.0.0.10", "kubeAPIServerServingCAData": crate::world::CA_DATA, "proxy": proxy, "rootCAData": null});
    world.rest.controller_config = Some(controller_config(spec));
    world.rest.pull_secret = Some(Ok(Contents::new("{}")));
    world.settle();
    world
}

fn text(world: &World, pool: &str, path: &str) -> String {
    String::from_utf8_lossy(&world.rendered(pool).files[path].contents.bytes()).into()
}

fn kubelet(world: &World, pool: &str) -> Value {
    serde_json::from_str(&text(world, pool, "/etc/kubernetes/kubelet.conf")).expect("JSON")
}

fn set_kubelet(world: &mut World, name: &str, mut spec: Value) {
    spec["machineConfigPoolSelector"] = json!({"matchLabels": {"pool": "worker"}});
    world.objects.remove(&(Kind::Kubelet, name.into()));
    world.put(Kind::Kubelet, name, json!({"spec": spec}));
    world.settle();
}

#[test]
fn base_configs_follow_the_controller_config_and_outlast_it() {
    let mut world = world();
    assert_eq!(kubelet(&world, "master")["clusterDNS"], json!(["10.0.0.10"]));
    assert!(text(&world, "worker", "/etc/kubernetes/kubelet-ca.crt").contains("\nQ0E=\n"));
    assert_eq!(text(&world, "worker", "/etc/mco/proxy.env"), "HTTP_PROXY='http://a:$b\"@proxy'\n");
    assert_eq!(world.rendered("worker").files["/var/lib/kubelet/config.json"].mode(), 0o600);
    let is_tainted = |pool| {
        world.rendered(pool).units["kubelet.service"]
            .contents
            .as_ref()
            .is_some_and(|it| it.contains("taints"))
    };
    assert_eq!((is_tainted("master"), is_tainted("worker")), (true, false));

    let good = world.target("worker");
    world.rest.controller_config = Some(controller_config(json!({"proxy": {"noProxy": "a\nB=c"}})));
    world.settle();
    world.says("worker", "RenderDegraded", "spec.proxy.noProxy: has a control character");
    world.rest.controller_config = None;
    world.settle();
    assert_eq!(world.target("worker"), good);

    world.remove(Kind::Config, "00-worker");
    world.settle();
    world.says("worker", "RenderDegraded", "kubelet.service would be removed");
    assert_eq!(world.target("worker"), good);
}

#[test]
fn an_edit_of_a_generated_config_is_undone_and_never_rendered() {
    let mut world = world();
    set_kubelet(&mut world, "pods", json!({"kubeletConfig": {"maxPods": 7}}));
    let good = world.target("worker");
    world.events.clear();
    for name in ["00-worker", "99-worker-generated-kubelet"] {
        world.put(Kind::Config, name, json!({"spec": file("/etc/edit", "")}));
        world.settle();
    }
    assert_eq!(world.target("worker"), good);
    let [base, kubelet] = &world.events[..] else { panic!("{:?}", world.events) };
    assert!(base.contains("Edit ControllerConfig machine-config-controller"), "{base}");
    assert!(kubelet.contains("Edit KubeletConfig pods instead"), "{kubelet}");
}

#[test]
fn kubelet_configs_add_up_and_a_bad_one_changes_nothing() {
    let mut world = world();
    let plain = world.target("worker");
    set_kubelet(
        &mut world,
        "a",
        json!({"kubeletConfig": {"maxPods": 7, "podsPerCore": 1}, "tlsSecurityProfile": {"type": "Modern"}}),
    );
    set_kubelet(&mut world, "b", json!({"kubeletConfig": {"maxPods": 8}, "logLevel": 4}));
    let settings = kubelet(&world, "worker");
    let some = ["maxPods", "podsPerCore", "tlsMinVersion", "clusterDNS"].map(|key| &settings[key]);
    assert_eq!(json!(some), json!([8, 1, "VersionTLS13", ["10.0.0.10"]]));
    assert!(
        world.rendered("worker").units["kubelet.service"].dropins["20-logging.conf"]
            .contains("LEVEL=4")
    );
    assert_eq!(kubelet(&world, "master")["maxPods"], 250);

    let good = world.target("worker");
    for (spec, why) in [
        (
            json!({"kubeletConfig": {"clusterDNS": ["1.1.1.1"]}}),
            "spec.kubeletConfig.clusterDNS: may not be changed",
        ),
        (
            json!({"kubeletConfig": {"maxPods": "eight"}}),
            "spec.kubeletConfig.maxPods: must be a whole number",
        ),
        (
            json!({"tlsSecurityProfile": {"type": "Custom"}}),
            "spec.tlsSecurityProfile.custom.minTLSVersion: must be",
        ),
    ] {
        set_kubelet(&mut world, "b", spec);
        assert!(
            world.condition(Kind::Kubelet, "b", "Failure").contains(why),
            "{:?}",
            world.get(Kind::Kubelet, "b")
        );
        assert_eq!(world.target("worker"), good);
    }
    ["a", "b"].into_iter().for_each(|name| world.remove(Kind::Kubelet, name));
    world.settle();
    assert_eq!(world.target("worker"), plain);
}
