//! Pools' rendered configs, and their keeping.

use machine_config_api::names;
use machine_config_plan::Kind;
use serde_json::json;

use crate::world::{World, file, ignition};

fn workers() -> World {
    let mut world = World::default();
    world.pool("worker");
    world.config("10-a", "worker", file("/etc/a", "a"));
    world.settle();
    world
}

#[test]
fn the_order_of_configs_that_do_not_clash_changes_no_name() {
    let keys = |key| {
        ignition(json!({"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": [key]}]}}))
    };
    let dropin = |name| {
        ignition(
            json!({"systemd": {"units": [{"name": "a.service", "dropins": [{"name": name, "contents": "#"}]}]}}),
        )
    };
    let mut specs = [
        file("/a", "a"),
        file("/b", "b"),
        keys("a"),
        keys("b"),
        dropin("a.conf"),
        dropin("b.conf"),
        json!({"kernelArguments": ["nosmt"], "extensions": ["usbguard"]}),
        json!({"kernelArguments": ["hugepagesz=1G hugepages=4"], "extensions": ["ipsec"]}),
    ];
    let mut world = workers();
    let names = (0..20).map(|seed| {
        fastrand::Rng::with_seed(seed).shuffle(&mut specs);
        specs
            .iter()
            .enumerate()
            .for_each(|(place, spec)| world.config(&format!("5{place}"), "worker", spec.clone()));
        world.settle();
        world.target("worker")
    });
    assert_eq!(names.collect::<std::collections::BTreeSet<_>>().len(), 1);
    assert_eq!(world.rendered("worker").ssh_keys["core"].len(), 2);
}

#[test]
fn a_later_name_prevails_field_by_field_and_a_custom_pool_over_worker() {
    let mut world = workers();
    world.pool("infra");
    let mut private = file("/etc/a", "early");
    private["config"]["storage"]["files"][0]["mode"] = 0o600.into();
    world.config("05-early", "worker", private);
    world.config("01-infra", "infra", file("/etc/a", "infra"));
    world.settle();
    for (pool, text) in [("worker", "a"), ("infra", "infra")] {
        let file = &world.rendered(pool).files["/etc/a"];
        assert_eq!((&*file.contents.bytes(), file.mode()), (text.as_bytes(), 0o600));
    }
}

#[test]
fn a_config_that_is_bad_or_cannot_reach_a_running_node_leaves_the_last_good_one() {
    let mut world = workers();
    let good = world.target("worker");
    for (spec, why) in [
        (file("relative", ""), "spec.config.storage.files[0].path: must start with /"),
        (file("/etc/a/b", ""), "/etc/a: is a file or link, so it cannot hold /etc/a/b"),
        (
            ignition(json!({"storage": {"disks": [{"device": "/dev/b"}]}})),
            "spec.config.storage.disks (/dev/b) cannot change",
        ),
        (json!({"fips": true}), "spec.fips cannot change"),
    ] {
        world.config("50-bad", "worker", spec);
        world.settle();
        world.says(
            "worker",
            "RenderDegraded",
            &format!("True RenderFailed: MachineConfig 50-bad: {why}"),
        );
        assert_eq!(world.target("worker"), good);
    }
    world.remove(Kind::Config, "50-bad");
    world.settle();
    world.says("worker", "Degraded", "False");
}

#[test]
fn a_rendered_config_is_restored_while_in_use_and_pruned_after() {
    let mut world = workers();
    let old = world.target("worker");
    world.put(Kind::Node, "poolless", json!({"metadata": {"annotations": {names::CURRENT: old}}}));
    world.config("10-a", "worker", file("/etc/a", "newer"));
    world.settle();
    let whole = world.get(Kind::Config, &old).clone();
    assert_eq!(whole["metadata"]["finalizers"], json!([names::IN_USE]));

    world.remove(Kind::Config, &old);
    world.settle();
    assert_eq!(world.get(Kind::Config, &old), &whole);
    world.put(Kind::Config, &old, json!({"spec": file("/etc/a", "edited")}));
    world.settle();
    assert_eq!(world.get(Kind::Config, &old), &whole);

    world.remove(Kind::Node, "poolless");
    world.settle();
    assert!(world.get(Kind::Config, &old).is_null());
}

#[test]
fn an_inherited_pool_is_left_as_it_is_until_it_is_handed_over() {
    let mut world = World::default();
    world.pool("worker");
    world.node("a", &["worker"]);
    for name in ["00-worker", "rendered-worker-theirs", "rendered-worker-older"] {
        world.config(name, "worker", file("/etc/theirs", ""));
        world.put(
            Kind::Config,
            name,
            json!({"metadata": {"annotations": {names::GENERATED_BY: "4.19"}}}),
        );
    }
    world.put(
        Kind::Pool,
        "worker",
        json!({"spec": {"configuration": {"name": "rendered-worker-theirs"}}}),
    );
    world.rest.controller_config = Some(crate::generated::controller_config(json!({})));
    world.config("50-new", "worker", file("/etc/new", ""));
    let theirs = |world: &World| {
        ["00-worker", "rendered-worker-theirs", "rendered-worker-older"]
            .map(|it| world.get(Kind::Config, it).clone())
    };
    let before = theirs(&world);
    let node = world.get(Kind::Node, "a").clone();
    world.settle();
    world.says("worker", "Waiting", "kubectl annotate mcp worker millwright.dev/manage=true");
    assert_eq!(
        (world.target("worker").as_str(), world.get(Kind::Node, "a")),
        ("rendered-worker-theirs", &node)
    );

    world.put(Kind::Pool, "worker", json!({"metadata": {"annotations": {names::MANAGE: "true"}}}));
    world.settle();
    assert_eq!(
        world.rendered("worker").files.keys().collect::<Vec<_>>(),
        ["/etc/new", "/etc/theirs"]
    );
    assert_eq!(
        world.get(Kind::Node, "a")["metadata"]["annotations"][names::DESIRED],
        world.target("worker")
    );
    assert_eq!(theirs(&world), before);
}

#[test]
fn a_file_with_no_contents_is_empty_unless_an_earlier_config_fills_it() {
    let mut world = workers();
    let files = json!([{"path": "/etc/a", "mode": 0o600}, {"path": "/etc/b"}, {"path": "/etc/c", "contents": {"compression": ""}}]);
    world.config("20-bare", "worker", ignition(json!({"storage": {"files": files}})));
    world.settle();
    let files = world.rendered("worker").files;
    let contents = ["/etc/a", "/etc/b", "/etc/c"].map(|path| files[path].contents.bytes().to_vec());
    assert_eq!(contents, ["a", "", ""].map(str::as_bytes));
    assert_eq!(files["/etc/a"].mode(), 0o600);
}
