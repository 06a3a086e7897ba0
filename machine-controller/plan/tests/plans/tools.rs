//! Tools that rewrite, copy and restore Machines, and credentials for the wrong account.

use actuator_api::ErrorKind;
use machine_api::{Machine, Phase, fence, names};
use machine_plan::machine::Verb;
use serde_json::{Value, json};

use crate::{
    model::{Fault, Life, Mishap, Origin, RESYNC, Restore, Spec, Traits, World},
    object,
};

fn no_tokens() -> Traits {
    Traits { lacks_tokens: true, window: 3, boot_time: 30, ..Traits::default() }
}

fn running() -> World {
    let mut world = World::new(0, no_tokens(), Origin::Manifest);
    world.run(100);
    assert!(world.is_in(Phase::Running));
    world.calls.clear();
    world
}

fn live(world: &World) -> usize {
    world.servers().filter(|server| server.life == Life::Running).count()
}

/// A replace, with or without a controller that remembers what it dropped.
fn replace(world: &mut World, restarts: bool) {
    world.suffer(Fault::Replace);
    if restarts {
        world.suffer(Fault::Crash);
    }
}

#[test]
fn a_replace_after_a_lost_create_makes_no_second_instance() {
    for restarts in [false, true] {
        for mishap in [Mishap::ReplyLost, Mishap::Late(29)] {
            let mut world = World::new(0, no_tokens(), Origin::Manifest);
            world.mishaps.push_back(mishap);
            world.run_to(|world| world.calls.contains(&Verb::Create));
            replace(&mut world, restarts);
            world.run(RESYNC);
            assert!(world.is_in(Phase::Running));
            assert_eq!(world.servers().count(), 1);
        }
    }
}

#[test]
fn a_running_machine_gets_back_what_a_replace_dropped() {
    for restarts in [false, true] {
        let mut world = running();
        let before = world.machine().clone();
        replace(&mut world, restarts);
        world.run(60);
        let after = world.machine();
        assert_eq!(
            (after.provider_id(), after.node_ref()),
            (before.provider_id(), before.node_ref())
        );
        assert!(after.has_finalizer() && !world.calls.contains(&Verb::Create));
        world.delete_and_check();
    }
}

#[test]
fn a_replace_that_mends_a_rejected_spec_starts_the_machine_again() {
    for restarts in [false, true] {
        let mut world = World::new(0, no_tokens(), Origin::Manifest);
        world.suffer(Fault::Edit(Spec::Refused));
        world.run_to(|world| world.is_in(Phase::Failed));
        world.run(1);
        world.suffer(Fault::Edit(Spec::Small));
        replace(&mut world, restarts);
        world.run_to(|world| world.is_in(Phase::Running));
    }
}

#[test]
fn a_replace_gives_no_second_life_to_a_machine_whose_instance_vanished() {
    for restarts in [false, true] {
        let mut world = running();
        world.suffer(Fault::Vanish);
        replace(&mut world, restarts);
        world.run(RESYNC);
        assert!(world.is_in(Phase::Failed));
        assert_eq!(world.servers().count(), 1);
    }
}

#[test]
fn a_replace_with_an_old_export_does_not_turn_the_record_back() {
    let mut world = World::new(0, no_tokens(), Origin::Set);
    let exported = world.machine().annotation(names::ATTEMPT).map(String::from);
    world.mishaps.push_back(Mishap::ReplyLost);
    world.run_to(|world| world.calls.contains(&Verb::Create));
    world.suffer(Fault::Replace);
    world.edit(json!({"metadata": {"annotations": {names::ATTEMPT: exported}}}));
    world.run(RESYNC);
    assert_eq!((world.servers().count(), world.is_in(Phase::Running)), (1, true));
}

#[test]
fn a_replace_in_mid_fence_leaves_no_instance_off() {
    let mut world = running();
    world.edit(json!({"metadata": {"annotations": {fence::ANNOTATION: "requested"}}}));
    world.run_to(|world| world.calls.contains(&Verb::PowerOff));
    world.suffer(Fault::Replace);
    world.run(RESYNC);
    assert_eq!((live(&world), world.choose("m").waiting()), (1, None));
}

#[test]
fn a_copy_makes_no_call_and_just_goes() {
    for keeps_annotations in [false, true] {
        let mut world = running();
        world.suffer(Fault::Hook("preDrain"));
        world.suffer(Fault::Copy { keeps_annotations });
        world.run(10);
        let waiting = world.choose("m-copy").machine().condition("Waiting").expect("a wait");
        assert!(waiting.message.contains("instance of Machine ns/m;"), "{}", waiting.message);
        world.suffer(Fault::Delete);
        world.run(10);
        assert!(world.choose("m-copy").stored().is_none());
        assert_eq!((live(&world), &world.calls[..]), (1, &[][..]));
        assert!(!world.nodes.hosts[0].node.cordoned);
    }
}

#[test]
fn a_copy_does_not_take_the_instance_of_an_original_that_was_just_replaced() {
    for keeps_annotations in [false, true] {
        let mut world = running();
        world.suffer(Fault::Copy { keeps_annotations });
        world.suffer(Fault::ProvidersDown(true));
        replace(&mut world, true);
        world.choose("m-copy").suffer(Fault::Delete);
        world.run(10);
        assert!(world.choose("m-copy").stored().is_none());
        world.suffer(Fault::ProvidersDown(false));
        world.run(60);
        assert!(world.choose("m").is_in(Phase::Running) && live(&world) == 1);
    }
}

#[test]
fn an_original_that_is_deleted_with_its_copy_is_drained_and_removed() {
    let mut world = running();
    world.suffer(Fault::Copy { keeps_annotations: true });
    world.for_each_machine(|world| world.suffer(Fault::Delete));
    world.run(RESYNC);
    assert_eq!((world.machines().count(), world.holdings()), (0, 0));
}

#[test]
fn between_two_names_the_provider_says_whose_the_instance_is() {
    let mut world = World::new(0, no_tokens(), Origin::InheritedRunning);
    world.add_impostor();
    world.suffer(Fault::Delete);
    world.suffer(Fault::Crash);
    world.run(RESYNC);
    assert!(world.choose("m").stored().is_none());
    assert_eq!(world.holdings(), 0);
}

pub fn set_of_two() -> World {
    let mut template = Spec::Small.patch();
    template["metadata"]["labels"] = json!({"set": "a", names::CLUSTER_ID: "cluster"});
    let set = object(json!({
        "metadata": {"namespace": "ns", "name": "set", "uid": "set", "generation": 1},
        "spec": {"replicas": 2, "selector": {"matchLabels": {"set": "a"}}, "template": template},
    }));
    let mut world = World::of_set(0, no_tokens(), set);
    world.run(100);
    world
}

/// A set of two that has been restored, and whose garbage collector takes this many seconds.
fn restored(collector_takes: u64) -> World {
    let mut world = set_of_two();
    world.suffer(Fault::Restore(Restore::StaleOwners(collector_takes)));
    world.run(RESYNC);
    world
}

#[test]
fn restored_machines_that_the_garbage_collector_deletes_keep_their_instances() {
    let world = restored(0);
    assert!(world.servers().take(2).all(|server| server.life == Life::Running));
    assert!(world.nodes.hosts.iter().all(|host| !host.node.cordoned));
    assert!(world.machines().all(|machine| !machine.is_deleting()));
}

#[test]
fn restored_machines_wait_for_a_slow_garbage_collector_and_can_be_taken_back_meanwhile() {
    let mut world = restored(100_000);
    let ids = Vec::from_iter(world.servers().take(2).map(|server| server.id.clone()));
    let is_restored = |it: &Machine| it.provider_id().is_some_and(|id| ids.contains(&id.into()));
    let names =
        world.machines().filter(|it| is_restored(it)).flat_map(|it| it.metadata.name.clone());
    for name in Vec::from_iter(names) {
        assert_eq!(world.choose(&name).waiting(), Some("OwnerGone"));
        world.edit(json!({"metadata": {"ownerReferences": null}}));
    }
    world.run(RESYNC);
    world.check_converged();
    world.delete_and_check();
    assert_eq!(live(&world), 0);
}

/// A Running Machine's export, applied under a new UID with these changes.
fn applied_anew(changes: Value) -> World {
    let mut world = running();
    world.suffer(Fault::Restore(Restore::NewUids));
    world.run_to(|world| !world.is_down());
    world.edit(json!({"metadata": {"creationTimestamp": world.now}}));
    world.edit(changes);
    // So that the controller's first sight of it has those changes.
    world.suffer(Fault::Crash);
    world
}

#[test]
fn an_owner_of_another_kind_may_be_stale_too() {
    let owner =
        json!({"apiVersion": "a/v1", "kind": "ControlPlaneMachineSet", "name": "c", "uid": "c"});
    let mut world = applied_anew(json!({"metadata": {"ownerReferences": [owner]}}));
    world.run(60);
    assert_eq!((world.waiting(), &world.calls[..]), (Some("OwnerGone"), &[][..]));
    world.run(RESYNC);
    assert!(world.is_in(Phase::Running) && world.waiting().is_none());
}

#[test]
fn a_machine_that_was_moved_with_the_wrong_credentials_waits_to_be_deleted() {
    let mut world = applied_anew(json!({}));
    world.nodes.hosts[0].node.annotations.insert(names::NODE_MACHINE.into(), "old/m".into());
    world.clouds[0].is_wrong_account = true;
    world.suffer(Fault::Delete);
    world.suffer(Fault::Crash);
    world.run(RESYNC);
    assert_eq!(world.waiting(), Some("InstanceAbsentNodeReady"));
}

#[test]
fn a_deletion_waits_while_the_cloud_denies_an_instance_whose_node_is_alive() {
    for restarts in [false, true] {
        let mut world = running();
        world.clouds[0].is_wrong_account = true;
        world.suffer(Fault::Delete);
        world.run(30);
        if restarts {
            world.suffer(Fault::Crash);
        }
        world.run(30);
        assert_eq!(world.waiting(), Some("InstanceAbsentNodeReady"));
        assert!(!world.run_quietly().contains(&Verb::Delete));
        world.clouds[0].is_wrong_account = false;
        world.run(60);
        assert_eq!((world.machines().count(), world.holdings()), (0, 0));
    }
}

#[test]
fn credentials_that_change_during_a_deletion_must_show_the_instance_too() {
    let mut world = running();
    world.suffer(Fault::Delete);
    world.run_to(|world| world.calls.contains(&Verb::Exists));
    world.mishaps.push_back(Mishap::Refused(ErrorKind::NotAuthorised, true));
    world.run_to(|world| world.waiting() == Some("NotAuthorised"));
    world.clouds[0].is_wrong_account = true;
    world.suffer(Fault::SecretRemoved("credentials"));
    world.suffer(Fault::SecretsRestored);
    world.suffer(Fault::Crash);
    world.run(RESYNC);
    assert_eq!(world.waiting(), Some("InstanceAbsentNodeReady"));
}

#[test]
fn an_ordinary_deletion_waits_for_no_node_to_go_silent() {
    for restarts in [false, true] {
        let mut world = running();
        world.suffer(Fault::Delete);
        world.run_to(|world| world.calls.contains(&Verb::Delete));
        if restarts {
            world.suffer(Fault::Crash);
        }
        world.run(1);
        assert!(world.stored().is_none());
    }
}

#[test]
fn the_instance_is_looked_for_while_its_pods_stop() {
    let mut world = running();
    world.mishaps.push_back(Mishap::Slow(2));
    world.suffer(Fault::Delete);
    // The pod takes 3 s, and Delete a moment.
    world.run(4);
    assert!(world.stored().is_none());
    assert_eq!(world.calls, [Verb::Exists, Verb::Delete]);
}
