//! Input near the limit of an object's size. Each case would take minutes or gigabytes if its cost grew faster than
//! its size.

use std::{borrow::Cow, io::Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use machine_config_plan::{
    Config, Kind, bootstrap,
    change::Disruption,
    layout::Layout,
    tree::{self, Account, Disk},
};
use serde_json::{Map, Value, json};

use crate::world::{World, file, ignition, read, spec};

fn packed(bytes: &[u8]) -> Value {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(bytes).expect("a write to memory");
    let data = BASE64_STANDARD.encode(packer.finish().expect("a write to memory"));
    json!({"source": format!("data:;base64,{data}"), "compression": "gzip"})
}

fn packed_file(path: &str, bytes: &[u8]) -> Value {
    ignition(json!({"storage": {"files": [{"path": path, "contents": packed(bytes)}]}}))
}

fn kubelet_unit(text: &str) -> Value {
    ignition(json!({"systemd": {"units": [{"name": "kubelet.service", "contents": text}]}}))
}

fn list(count: usize, entry: impl Fn(usize) -> Value) -> Value {
    (0..count).map(entry).collect()
}

#[test]
fn a_packed_file_stays_packed_and_is_the_same_as_a_plain_one() {
    let text = "a".repeat(100_000);
    let [packed, plain] =
        [packed_file("/a", text.as_bytes()), file("/a", &text)].map(|it| read(&it).unwrap());
    let contents = &packed.files["/a"].contents;
    assert!(matches!(contents.bytes(), Cow::Owned(bytes) if bytes == text.as_bytes()));
    assert_eq!(
        (contents.size(), packed.digest(), packed.to_spec()),
        (100_000, plain.digest(), plain.to_spec())
    );
}

#[test]
fn kubelet_configs_past_a_limit_are_refused_with_that_limit() {
    let mut world = World::default();
    world.pool("worker");
    world.config(
        "00",
        "worker",
        file("/etc/kubernetes/kubelet.conf", "kind:%20KubeletConfiguration"),
    );
    let mut add = |name: &str, settings: Value| {
        let selector = json!({"matchLabels": {"pool": "worker"}});
        let spec = json!({"machineConfigPoolSelector": selector, "kubeletConfig": settings});
        world.put(Kind::Kubelet, name, json!({"spec": spec}));
    };
    add("large", json!({"providerID": "a".repeat(300_000)}));
    add("long", json!({"staticPodURLHeader": {"a".repeat(600): ["a"]}}));
    add("many", json!({"allowedUnsafeSysctls": list(21_000, |_| json!("a"))}));
    (0..=100).for_each(|n| add(&format!("n{n:03}"), json!({"maxPods": 100})));
    world.settle();
    for (name, limit) in [
        ("large", "256 KiB"),
        ("long", "512 bytes"),
        ("many", "20000 values"),
        ("n100", "has 100 "),
    ] {
        let said = world.condition(Kind::Kubelet, name, "Failure");
        assert!(said.contains(limit), "{name}: {said}");
    }
    assert_ne!(world.condition(Kind::Kubelet, "n099", "Success"), "");
}

#[test]
fn a_config_has_few_warnings_however_many_unknown_fields() {
    let fields = Map::from_iter((0..1_000).map(|n| (format!("a{n}"), json!(1))));
    let (_, warnings) = Config::read(&spec(&ignition(fields.into()))).unwrap();
    assert_eq!(warnings[50..], ["spec.config: has 950 more warnings"]);
}

/// A disk on which each `N.service` is wanted at boot, and names the next in `Also`.
struct Chain;

impl Disk for Chain {
    fn account(&self, user: &str) -> Result<Account, String> {
        Err(format!("there is no {user}"))
    }

    fn text(&self, path: &str) -> Option<String> {
        let number: u32 = path.rsplit('/').next()?.strip_suffix(".service")?.parse().ok()?;
        Some(format!("[Install]\nWantedBy=default.target\nAlso={}.service", number + 1))
    }

    fn unit_links(&self) -> Vec<String> {
        Vec::new()
    }
}

#[test]
fn an_endless_chain_of_units_is_followed_once_and_not_for_ever() {
    let units = list(10_000, |n| json!({"name": format!("{n}.service"), "enabled": true}));
    let config = read(&ignition(json!({"systemd": {"units": units}}))).unwrap();
    assert_eq!(tree::enablement(&config, &Chain).len(), 11_000);
}

#[test]
fn long_lists_are_read_and_merged() {
    let arguments = list(120_000, |n| json!(format!("a{n}")));
    let config = read(&json!({"kernelArguments": arguments})).unwrap();
    let mut twice = config.clone();
    twice.merge(&config);
    assert_eq!(twice, config);
}

#[test]
fn long_first_boot_lists_are_read_and_merged() {
    let unwanted = list(100_000, |n| json!(format!("a{n}")));
    let groups = list(40_000, |n| json!(format!("g{n}")));
    let config = read(&ignition(json!({
        "ignition": {"version": "3.4.0"},
        "kernelArguments": {"shouldNotExist": unwanted},
        "passwd": {"users": [{"name": "core", "groups": groups}]},
    })))
    .unwrap();
    let mut twice = config.clone();
    twice.merge(&config);
    assert_eq!(twice, config);
    assert_eq!(config.first_boot.keys().count(), 100_001);
}

#[test]
fn a_unit_may_have_a_long_section_name_long_values_and_many_resets() {
    let start = "[Service]\nExecStart=kubelet --config=/etc/kubernetes/kubelet.conf\n";
    for rest in [
        format!("[{}]\n{}", "s".repeat(2000), "a=\n".repeat(350_000)),
        format!("Environment=\\\n{}\n", "aaaa\\\n".repeat(180_000)),
        format!("{}{}", "Environment=a\n".repeat(45_000), "a=\n".repeat(180_000)),
    ] {
        let config = read(&kubelet_unit(&format!("{start}{rest}"))).unwrap();
        let lack = bootstrap::lack(&config, None, true).unwrap();
        assert!(lack.contains("/etc/kubernetes/kubelet.conf"), "{lack}");
    }
}

#[test]
fn variables_do_not_multiply_the_kubelets_command_line() {
    let uses = format!("{} \\\n", "${A}".repeat(400)).repeat(100);
    let files = "EnvironmentFile=/env\n".repeat(20_000);
    let unit = format!("[Service]\n{files}ExecStart=kubelet --v=2 \\\n{uses}\n");
    let mut config = read(&kubelet_unit(&unit)).unwrap();
    let variable = format!("A={}", "a".repeat(200_000));
    config.merge(&read(&packed_file("/env", variable.as_bytes())).unwrap());
    assert_eq!(Layout::find(&config).flags, ["v".to_owned()].into());
}

#[test]
fn a_long_policy_is_applied_to_many_files() {
    let files = list(20_000, |n| json!({"path": format!("/etc/{n}/a")}));
    let config = read(&ignition(json!({"storage": {"files": files}}))).unwrap();
    let restart =
        |n| json!({"type": "Restart", "restart": {"serviceName": format!("{n}.service")}});
    let mut rules = list(10_000, |n| json!({"path": format!("/var/{n}"), "actions": []}));
    rules[0] = json!({"path": "/etc/", "actions": list(5_000, restart)});
    let policy = serde_json::from_value(json!({"files": rules})).unwrap();
    let disruption = Disruption::between(&Default::default(), &config, &policy);
    assert_eq!((disruption.reboot, disruption.services.len()), (false, 5_000));
}

#[test]
fn among_many_configs_the_one_that_clashes_is_named() {
    let mut world = World::default();
    world.pool("worker");
    for config in 0..1_000 {
        let files = list(20, |n| json!({"path": format!("/etc/{config}/{n}")}));
        world.config(
            &format!("{config:04}"),
            "worker",
            ignition(json!({"storage": {"files": files}})),
        );
    }
    world.config("0900-clash", "worker", file("/etc/7", "a"));
    world.settle();
    world.says("worker", "RenderDegraded", "MachineConfig 0900-clash: /etc/7: is a file or link");
    assert_eq!(world.get(Kind::Pool, "worker")["spec"]["configuration"], Value::Null);
}
