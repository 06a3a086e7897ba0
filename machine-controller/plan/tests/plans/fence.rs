//! Fencing. The model itself checks that no Node is deleted while its instance runs.

use actuator_api::ErrorKind;
use machine_api::{
    Phase,
    fence::{ANNOTATION, Fence, PROGRESS},
    names,
};
use machine_plan::{conditions::WAITING, machine::Verb, node::Node};
use serde_json::{Value, json};

use crate::{
    model::{Fault, Life, Mishap, Origin, RESYNC, Restore, Traits, World},
    seeds,
};

fn slow_boot() -> Traits {
    Traits { boot_time: 30, ..Traits::default() }
}

fn running(seed: u64, traits: Traits) -> World {
    let mut world = World::new(seed, traits, Origin::Set);
    world.run(100);
    assert!(world.is_in(Phase::Running));
    world.calls.clear();
    world
}

fn annotate(world: &mut World, key: &str, value: impl Into<Value>) {
    world.edit(json!({"metadata": {"annotations": {key: value.into()}}}));
}

fn asked() -> World {
    let mut world = running(0, slow_boot());
    annotate(&mut world, ANNOTATION, "requested");
    world
}

fn stage(world: &World) -> Option<Fence> {
    Fence::of(world.stored()?)?.ok()
}

fn is_off(world: &World) -> bool {
    matches!(stage(world), Some(Fence::Off { .. }))
}

fn node(world: &World) -> &Node {
    &world.nodes.hosts.first().expect("a Node").node
}

fn stops(world: &World) -> u32 {
    world.servers().map(|server| server.stops).sum()
}

fn message(world: &World) -> &str {
    &world.machine().condition(WAITING).expect("a wait").message
}

#[track_caller]
fn assert_in_service(world: &mut World) {
    world.run(RESYNC);
    let machine = world.machine();
    assert_eq!([ANNOTATION, PROGRESS].map(|key| machine.annotation(key)), [None; 2]);
    assert!(world.servers().any(|server| server.life == Life::Running) && node(world).is_ready());
    assert_eq!(machine.node_ref().and_then(|to| to.uid.as_ref()), Some(&node(world).uid));
    assert!(world.is_in(Phase::Running));
    assert_eq!(world.waiting(), None);
    world.run_quietly();
}

#[test]
fn a_fence_goes_through_its_stages_and_names_each() {
    let mut world = asked();
    world.clouds[0].stop_time = 20;
    world.run(19);
    assert_eq!(
        (world.waiting(), stage(&world)),
        (Some("FencePoweringOff"), Some(Fence::Requested))
    );
    world.run_to(|world| world.waiting() == Some("FencePoweringOn"));
    assert!(is_off(&world) && world.nodes.hosts.is_empty());
    world.run(10);
    assert_eq!(world.waiting(), Some("FenceAwaitingNode"));
    assert!(matches!(stage(&world), Some(Fence::On { .. })) && world.is_in(Phase::Running));
    world.run_to(|world| stage(world).is_none());
    assert_eq!(world.machine().node_ref().unwrap().uid.as_deref(), Some("node-2"));
    assert!(world.calls.len() < 10, "{:?}", world.calls);
    assert_in_service(&mut world);
}

#[test]
fn the_new_node_gets_what_is_safe_of_the_old_one_s_metadata() {
    let mut world = asked();
    let old = &mut world.nodes.hosts[0].node;
    old.labels.insert("rack".into(), "7".into());
    let huge = "x".repeat(200_000);
    old.annotations.extend(
        [
            ("a.example.com/huge", huge.as_str()),
            ("machineconfiguration.openshift.io/currentConfig", "worker-1"),
            ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true"),
            ("k8s.ovn.org/node-subnets", "10.128.2.0/23"),
            ("csi.volume.kubernetes.io/nodeid", "{}"),
            (names::DRAINING, "ns/m"),
        ]
        .map(|(key, value)| (key.into(), value.into())),
    );
    assert_in_service(&mut world);
    assert_eq!(
        (node(&world).uid.as_str(), node(&world).labels[&"rack".into()].as_str()),
        ("node-2", "7")
    );
    assert_eq!(
        Vec::from_iter(node(&world).annotations.keys()),
        [
            "cluster-autoscaler.kubernetes.io/scale-down-disabled",
            names::NODE_MACHINE,
            "machineconfiguration.openshift.io/currentConfig",
        ]
    );
}

/// Runs `test` on a fencing that is stopped after none of its steps, after one, and so on.
fn at_each_step(traits: Traits, test: impl Fn(World)) {
    for steps in 0.. {
        let mut world = running(0, traits);
        world.nodes.hosts[0].node.labels.insert("rack".into(), "7".into());
        annotate(&mut world, ANNOTATION, "requested");
        let left = std::cell::Cell::new(steps);
        world.run_to(|world| left.replace(left.get() - 1) == 0 || stage(world).is_none());
        let is_over = stage(&world).is_none();
        test(world);
        if is_over {
            return;
        }
    }
}

#[test]
fn a_crash_at_any_step_costs_no_second_power_cycle() {
    at_each_step(slow_boot(), |mut world| {
        world.suffer(Fault::Crash);
        assert_in_service(&mut world);
        assert_eq!((stops(&world), node(&world).uid.as_str()), (1, "node-2"));
        assert_eq!(node(&world).labels[&"rack".into()], "7");
    });
}

#[test]
fn a_request_withdrawn_at_any_step_leaves_the_instance_running() {
    at_each_step(slow_boot(), |mut world| {
        annotate(&mut world, ANNOTATION, Value::Null);
        world.suffer(Fault::Crash);
        assert_in_service(&mut world);
    });
}

#[test]
fn a_deletion_at_any_step_wins_and_leaves_no_node() {
    for links_by_ip in [false, true] {
        at_each_step(Traits { links_by_ip, ..slow_boot() }, |mut world| {
            world.suffer(Fault::Hook("preDrain"));
            world.suffer(Fault::Delete);
            world.suffer(Fault::Crash);
            world.calls.clear();
            world.run(60);
            world.suffer(Fault::HooksRemoved);
            world.delete_and_check();
            assert!(!world.calls.iter().any(|verb| verb.is_power()));
        });
    }
}

#[test]
fn an_instance_started_by_hand_is_stopped_again_before_its_node_goes() {
    let mut world = asked();
    world.run_to(is_off);
    world.suffer(Fault::Crash);
    world.clouds[0].servers[0].start(world.now);
    assert_in_service(&mut world);
    assert_eq!(stops(&world), 2);
}

#[test]
fn a_lost_power_off_that_lands_after_the_end_is_undone() {
    let mut world = asked();
    world.mishaps.push_back(Mishap::Late(100));
    world.run(90);
    assert_eq!((stage(&world), world.waiting()), (None, None));
    assert_in_service(&mut world);
    assert_eq!(stops(&world), 2);
}

#[test]
fn a_second_fence_waits_out_a_lost_power_on_of_the_first() {
    let mut world = asked();
    world.run_to(is_off);
    world.mishaps.push_back(Mishap::Late(100));
    world.run_to(|world| stage(world).is_none());
    annotate(&mut world, ANNOTATION, "requested");
    world.run(80);
    assert_eq!((world.waiting(), stops(&world)), (Some("FencePoweringOff"), 1));
    assert_in_service(&mut world);
    assert_eq!(node(&world).uid, "node-3");
}

#[test]
fn a_second_try_at_a_node_that_never_came_back_still_restores_its_labels() {
    let mut world = asked();
    world.nodes.hosts[0].node.labels.insert("rack".into(), "7".into());
    world.run(10);
    assert_eq!(world.waiting(), Some("FenceAwaitingNode"));
    annotate(&mut world, ANNOTATION, "requested");
    assert_in_service(&mut world);
    assert_eq!((stops(&world), node(&world).labels[&"rack".into()].as_str()), (2, "7"));
}

#[test]
fn the_instance_stays_off_while_finalizers_keep_its_node() {
    let mut world = asked();
    world.nodes.hosts[0].node.deleting = true;
    world.run(RESYNC);
    assert_eq!(
        (world.waiting(), &world.calls[..]),
        (Some("FenceDeletingNode"), &[Verb::PowerOff][..])
    );
    world.nodes.hosts.clear();
    world.suffer(Fault::SecretsRestored);
    assert_in_service(&mut world);
}

#[test]
fn a_stage_written_by_hand_deletes_no_node() {
    let mut world = running(0, slow_boot());
    annotate(&mut world, ANNOTATION, "off since 2020-01-01T00:00:00Z");
    assert_in_service(&mut world);
    assert_eq!((stops(&world), node(&world).uid.as_str()), (0, "node-1"));
}

#[test]
fn what_cannot_be_fenced_says_so_once_and_keeps_the_request() {
    type Case = (&'static str, &'static str, fn(&mut World));
    let cases: [Case; 3] = [
        ("requested", "does not answer SetPower", World::lose_set_power),
        ("yes", "the only value", |_| {}),
        ("requested", "it has failed", |world| world.suffer(Fault::Vanish)),
    ];
    for (value, why, spoil) in cases {
        let mut world = running(0, slow_boot());
        spoil(&mut world);
        annotate(&mut world, ANNOTATION, value);
        world.run(RESYNC);
        assert_eq!(world.waiting(), Some("CannotFence"));
        assert!(message(&world).contains(why), "{}", message(&world));
        world.run_quietly();
        assert_eq!(world.machine().annotation(ANNOTATION), Some(value));
        assert_eq!((stops(&world), node(&world).uid.as_str()), (0, "node-1"));
        annotate(&mut world, ANNOTATION, Value::Null);
        world.run(1);
        assert_eq!(world.waiting(), None);
    }
}

#[test]
fn a_request_that_the_provider_refuses_can_be_withdrawn() {
    let mut world = asked();
    let refusal = Mishap::Refused(ErrorKind::Conflict, false);
    world.mishaps.push_back(refusal);
    world.run(1);
    assert_eq!(world.waiting(), Some("Conflict"));
    world.mishaps.push_back(refusal);
    annotate(&mut world, ANNOTATION, Value::Null);
    assert_in_service(&mut world);
    assert_eq!(stops(&world), 0);
}

#[test]
fn a_request_without_an_instance_waits_and_spares_the_one_that_comes() {
    let mut world = World::new(0, slow_boot(), Origin::Set);
    world.suffer(Fault::SecretRemoved("user-data"));
    world.run(5);
    annotate(&mut world, ANNOTATION, "requested");
    world.run(5);
    assert_eq!((world.waiting(), stage(&world)), (Some("CannotFence"), Some(Fence::Requested)));
    assert!(message(&world).contains("no instance. Secret user-data"), "{}", message(&world));
    world.suffer(Fault::SecretsRestored);
    assert_in_service(&mut world);
    assert_eq!(stops(&world), 0);
}

#[test]
fn a_copied_manifest_does_not_power_cycle_its_machine() {
    for origin in [Origin::Set, Origin::Manifest] {
        for value in ["requested", "off since 2020-01-01T00:00:00Z"] {
            let mut world = World::new(0, slow_boot(), origin);
            annotate(&mut world, ANNOTATION, value);
            annotate(&mut world, PROGRESS, r#"{"uid":"original","power":"off"}"#);
            world.run(60);
            assert_eq!(world.calls, [Verb::Create]);
            assert_in_service(&mut world);
        }
    }
}

#[test]
fn a_machine_restored_in_mid_fence_has_its_instance_powered_on() {
    let mut world = asked();
    world.run_to(is_off);
    world.suffer(Fault::Restore(Restore::NewUids));
    assert_in_service(&mut world);
    assert_eq!((stops(&world), node(&world).uid.as_str()), (1, "node-1"));
}

#[test]
fn a_fence_in_a_storm_ends_in_service_or_with_nothing_left() {
    let mut ended_in_service = 0;
    for seed in seeds(40) {
        let traits =
            Traits { links_by_ip: seed % 4 == 0, lacks_list: seed % 3 == 0, ..slow_boot() };
        let mut world = running(seed, traits);
        world.clouds[0].stop_time = [0, 8][world.rng.usize(..2)];
        annotate(&mut world, ANNOTATION, "requested");
        for _ in 0..world.rng.u8(1..8) {
            world.odds = world.rng.u8(..6);
            let seconds = [0, 1, 10, 45][world.rng.usize(..4)];
            let delay = world.rng.u64(1..120);
            world.run(seconds);
            match world.rng.u8(..6) {
                0 => annotate(&mut world, ANNOTATION, "requested"),
                1 => annotate(&mut world, ANNOTATION, Value::Null),
                2 => world.mishaps.push_back(Mishap::Late(delay)),
                3 => world.mishaps.push_back(Mishap::ReplyLost),
                _ => world.suffer(Fault::Crash),
            }
        }
        world.odds = 0;
        world.mishaps.clear();
        world.mend();
        world.run(2 * RESYNC);
        if world.is_in(Phase::Running) {
            ended_in_service += 1;
            assert_in_service(&mut world);
        }
        world.delete_and_check();
    }
    assert!(ended_in_service * 2 >= seeds(40).count() - 1, "{ended_in_service}");
}
