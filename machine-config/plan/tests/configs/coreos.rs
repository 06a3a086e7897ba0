//! Images, extensions, and what CoreOS needs besides its config.

use machine_config_plan::{
    Config, Kind,
    change::Disruption,
    coreos::{UPDATERS, Updates, proxy_variables, updates},
    os::{Booted, Os},
    serve,
};
use serde_json::{Value, json};

use crate::{
    generated::controller_config,
    world::{World, file, ignition, read},
};

fn os(spec: Value) -> Os {
    read(&spec).expect("a good config").os
}

fn booted(reference: &str, packages: &[&str]) -> Booted {
    let deployment = json!({"booted": true, "container-image-reference": reference, "requested-packages": packages});
    Booted::from_rpm_ostree(&json!({"deployments": [deployment]}), "rw").expect("a status")
}

fn commands(new: &Os, old: &Os, booted: &Booted, offered: Option<&[String]>) -> Vec<String> {
    new.rpm_ostree_commands(old, booted, offered).iter().map(|it| it.join(" ")).collect()
}

fn world(spec: Value) -> World {
    let mut world = World::default();
    world.pool("worker");
    world.rest.controller_config = Some(controller_config(spec));
    world.settle();
    world
}

fn served(world: &World) -> Config {
    let rendered = &world.cluster().configs[&world.target("worker")];
    let mut config = serve::ignition(rendered, Default::default(), "").expect("a config");
    let is_reserved = |it: &Value| it["path"].as_str().is_some_and(|it| it.ends_with(".json"));
    config["storage"]["files"].as_array_mut().expect("files").retain(|it| !is_reserved(it));
    read(&json!({"config": config})).expect("a good config")
}

#[test]
fn a_kernel_argument_needs_no_registry_however_the_image_came() {
    let mut spec = json!({"osImageURL": "registry:5000/os@sha256:ab", "baseOSExtensionsContainerImage": "e", "extensions": ["usbguard"]});
    let old = os(spec.clone());
    spec["kernelArguments"] = json!(["nosmt"]);
    let new = os(spec);
    for prefix in [
        "ostree-unverified-registry:",
        "ostree-unverified-image:registry:",
        "ostree-image-signed:docker://",
        "ostree-remote-registry:fedora:",
        "ostree-remote-image:fedora:docker://",
        "ostree-unverified-image:containers-storage:",
        "ostree-unverified-image:containers-storage:[overlay@/var/lib/containers/storage]",
    ] {
        let booted = booted(&format!("{prefix}registry:5000/os@sha256:ab"), &["usbguard"]);
        assert_eq!(commands(&new, &old, &booted, None), ["kargs --append=nosmt"], "{prefix}");
        assert_eq!(new.extensions_image_for(&old, &booted), None);
    }
}

#[test]
fn a_new_image_takes_its_own_packages() {
    let version = |it: u32| {
        os(
            json!({"osImageURL": format!("os:{it}"), "baseOSExtensionsContainerImage": format!("e:{it}"), "extensions": ["ipsec"]}),
        )
    };
    let (old, new) = (version(1), version(2));
    let booted = booted(
        "ostree-unverified-registry:os:1",
        &["NetworkManager-libreswan", "libreswan", "openvswitch3.5-ipsec"],
    );
    assert_eq!(new.extensions_image_for(&old, &booted), Some("e:2"));
    let offered =
        ["openvswitch3.6-3.6.0-1.rpm", "openvswitch3.6-ipsec-3.6.0-1.rpm"].map(String::from);
    assert_eq!(
        commands(&new, &old, &booted, Some(&offered)),
        [
            "uninstall openvswitch3.5-ipsec",
            "rebase --bypass-driver ostree-unverified-registry:os:2",
            "install openvswitch3.6-ipsec"
        ]
    );
}

/// Release 0.1 left it out of rendered configs.
#[test]
fn an_extensions_image_alone_disturbs_no_node() {
    let old = read(&json!({"extensions": ["usbguard"]})).unwrap();
    let new =
        read(&json!({"extensions": ["usbguard"], "baseOSExtensionsContainerImage": "e"})).unwrap();
    assert_eq!(Disruption::between(&old, &new, &Default::default()), Disruption::default());
    let error = read(&json!({"baseOSExtensionsContainerImage": "--help"})).unwrap_err();
    assert!(error.starts_with("spec.baseOSExtensionsContainerImage: is not the name"), "{error}");
}

#[test]
fn updaters_are_off_where_a_config_brings_the_image_or_the_kubelet() {
    let unit = |unit: Value| ignition(json!({"systemd": {"units": [unit]}}));
    let mut enabled = unit(json!({"name": "zincati.service", "enabled": true}));
    enabled["osImageURL"] = "os".into();
    for (spec, expected) in [
        (json!({"osImageURL": "os"}), Updates::Off),
        (unit(json!({"name": "kubelet.service", "contents": "[Service]\n"})), Updates::Off),
        (file("/etc/motd", "hello"), Updates::AsTheyAre),
        (enabled, Updates::On),
    ] {
        assert_eq!(updates(&read(&spec).unwrap(), &UPDATERS[0]), expected, "{spec}");
    }
}

#[test]
fn the_proxy_is_read_as_either_base_config_writes_it() {
    let text = "# A comment\r\nHTTP_PROXY='http://a:$b\"@c'\nno_proxy=a,b&c=d\r\nLD_PRELOAD=x\n";
    let expected = json!([["HTTP_PROXY", "http://a:$b\"@c"], ["no_proxy", "a,b&c=d"]]);
    assert_eq!(json!(proxy_variables(text)), expected);
}

#[test]
fn what_only_a_new_node_needs_is_served_and_not_rendered() {
    let mut world = world(json!({"baseOSContainerImage": "os"}));
    let (stub, unit) =
        ("/etc/systemd/resolved.conf.d/10-millwright.conf", "millwright-first-boot.service");
    assert_eq!(&*served(&world).files[stub].contents.bytes(), b"[Resolve]\nDNSStubListener=no\n");
    assert_eq!(served(&world).units[unit].enabled, Some(true));
    assert_eq!(Vec::from_iter(world.rendered("worker").units.into_keys()), ["kubelet.service"]);

    // The administrator's own word prevails.
    let mut own = file(stub, "own");
    own["config"]["systemd"] = json!({"units": [{"name": unit, "enabled": false}]});
    world.config("50-own", "worker", own);
    world.settle();
    assert_eq!(&*served(&world).files[stub].contents.bytes(), b"own");
    assert_eq!(served(&world).units[unit].enabled, Some(false));
}

#[test]
fn a_pool_says_what_its_base_config_lacks() {
    let lacking = world(json!({}));
    lacking.says("worker", "RenderDegraded", "only if its boot image has a kubelet");
    lacking.says("worker", "RenderDegraded", "set spec.kubeAPIServerServingCAData");
    let whole = world(
        json!({"baseOSContainerImage": "os", "kubeAPIServerServingCAData": crate::world::CA_DATA}),
    );
    let condition = whole.condition(Kind::Pool, "worker", "RenderDegraded");
    assert!(!condition.contains("Warnings"), "{condition}");
}
