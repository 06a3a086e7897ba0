//! Single paths through a Machine's life. The model checks the promises along each.

use actuator_api::ErrorKind;
use machine_api::{Phase, names};
use machine_plan::{
    machine::Verb,
    record::{Record, State},
};
use serde_json::json;

use crate::model::{Fault, Mishap, Origin, RESYNC, Restore, Spec, Traits, Watch, World};

fn world(traits: Traits) -> World {
    World::new(0, traits, Origin::Set)
}

fn running(traits: Traits) -> World {
    let mut world = world(traits);
    world.run_to(|world| world.is_in(Phase::Running));
    world
}

fn record(world: &World) -> Record {
    Record::of(world.machine()).expect("readable").expect("a record")
}

fn is_abandoned(world: &World) -> bool {
    matches!(record(world).state, State::Abandoned { .. })
}

#[test]
fn the_happy_path_costs_one_call_and_five_writes() {
    let mut world = world(Traits::default());
    world.run(60);
    assert!(world.is_in(Phase::Running));
    assert_eq!(world.calls, [Verb::Create]);
    assert_eq!(world.writes, ["machine", "machine", "event", "node", "status"]);
}

#[test]
fn a_restart_costs_a_running_machine_nothing() {
    let mut world = running(Traits::default());
    world.suffer(Fault::Crash);
    assert_eq!(world.run_quietly(), [Verb::List; 2]);
}

#[test]
fn a_machine_that_made_nothing_is_deleted_without_credentials() {
    let mut world = world(Traits::default());
    world.mishaps.push_back(Mishap::Refused(ErrorKind::NotAuthorised, true));
    world.run(1);
    assert_eq!(world.waiting(), Some("NotAuthorised"));
    world.suffer(Fault::SecretRemoved("credentials"));
    world.suffer(Fault::Crash);
    world.delete_and_check();
    assert_eq!(world.calls, [Verb::Create]);
}

#[test]
fn a_forbidden_request_backs_its_machine_off_with_advice_that_fits() {
    let mut world = world(Traits::default());
    world.mishaps.push_back(Mishap::Forbidden(true));
    world.run(4);
    let waiting = world.machine().condition("Waiting").expect("a wait");
    assert_eq!((&*waiting.reason, &world.calls[..]), ("NotAuthorised", &[Verb::Create][..]));
    assert!(waiting.message.contains("The credentials work"), "{}", waiting.message);
    world.run(60);
    assert!(world.is_in(Phase::Running));
}

#[test]
fn a_late_create_makes_no_second_instance() {
    let mut world = world(Traits { lacks_tokens: true, window: 20, ..Traits::default() });
    world.mishaps.push_back(Mishap::Late(29));
    world.run(120);
    assert!(world.is_in(Phase::Running));
    assert_eq!(world.servers().count(), 1);
}

#[test]
fn a_vanished_instance_fails_its_machine_only_once_the_node_is_not_ready() {
    let mut world = running(Traits::default());
    world.run(RESYNC - 10);
    world.suffer(Fault::Vanish);
    world.run(20);
    assert_eq!(world.waiting(), Some("InstanceAbsentNodeReady"));
    world.run(30);
    assert!(world.is_in(Phase::Failed));
    assert_eq!(world.run_quietly(), []);
}

#[test]
fn a_stillborn_instance_that_is_not_yet_visible_does_not_leak_in_a_restart() {
    let mut world = world(Traits { window: 60, ..Traits::default() });
    world.mishaps.push_back(Mishap::Stillborn);
    world.run_to(is_abandoned);
    world.suffer(Fault::Crash);
    world.run_to(|world| world.is_in(Phase::Running));
    assert_eq!(world.holdings(), 1);
}

#[test]
fn an_inherited_machine_with_an_invalid_spec_fails_and_rests() {
    let mut world = World::new(0, Traits::default(), Origin::InheritedBare);
    world.suffer(Fault::Edit(Spec::Invalid));
    world.run(60);
    assert!(world.is_in(Phase::Failed));
    assert_eq!(world.run_quietly(), []);
    world.suffer(Fault::Edit(Spec::Small));
    world.run_to(|world| world.is_in(Phase::Running));
}

#[test]
fn a_removed_provider_id_does_not_hide_what_a_vanished_instance_left() {
    let mut world = world(Traits { makes_nic: true, boot_time: 600, ..Traits::default() });
    world.run(10);
    world.suffer(Fault::Vanish);
    world.edit(json!({"spec": {"providerID": null}}));
    world.suffer(Fault::Crash);
    world.run_to(|world| matches!(record(world).state, State::Open { .. }));
    world.mishaps.push_back(Mishap::Refused(ErrorKind::Quota, true));
    world.run(1);
    world.delete_and_check();
}

#[test]
fn a_resync_without_list_writes_nothing() {
    let mut world = running(Traits { lacks_list: true, ..Traits::default() });
    assert_eq!(world.run_quietly(), [Verb::Update; 2]);
}

#[test]
fn addresses_lost_in_a_restart_are_asked_for_again() {
    let mut world = world(Traits { links_by_ip: true, ..Traits::default() });
    world.run_to(|world| world.machine().provider_id().is_some());
    world.suffer(Fault::Crash);
    world.run(5);
    assert!(world.is_in(Phase::Running));
}

#[test]
fn addresses_lost_in_a_restart_do_not_spare_a_node_its_drain() {
    let mut world = world(Traits { links_by_ip: true, ..Traits::default() });
    world.run_to(|world| world.machine().provider_id().is_some());
    world.suffer(Fault::Delete);
    world.suffer(Fault::Crash);
    world.delete_and_check();
}

#[test]
fn a_refused_stamp_is_explained() {
    let mut world = world(Traits::default());
    world.api.refuses_patches = true;
    world.run(10);
    assert_eq!(world.waiting(), Some("APIRequestFailed"));
    world.run_quietly();
}

#[test]
fn a_stamp_from_a_clock_that_was_ahead_is_replaced_at_once() {
    let mut world = world(Traits::default());
    let spec = world.machine().spec.provider_spec.value.clone().unwrap();
    let state = State::Open { spec, addresses: Vec::new(), not_after: crate::at(50) };
    world.run_to(|world| record(world).home.is_some());
    let ahead = Record { state, ..record(&world) };
    world.edit(json!({"metadata": {"annotations": {names::ATTEMPT: ahead.encode()}}}));
    world.suffer(Fault::Crash);
    world.run(1);
    assert!(world.is_in(Phase::Running));
}

#[test]
fn no_create_goes_out_while_the_phase_is_still_failed() {
    let mut world = world(Traits::default());
    world.suffer(Fault::Edit(Spec::Invalid));
    world.run_to(|world| world.is_in(Phase::Failed));
    world.api.refuses_status = true;
    world.suffer(Fault::Edit(Spec::Small));
    world.run(10);
    assert_eq!(world.calls, []);
    world.api.refuses_status = false;
    world.run_to(|world| world.is_in(Phase::Running));
}

#[test]
fn a_long_queue_for_delete_is_explained() {
    let mut world = running(Traits::default());
    world.suffer(Fault::Queue(60));
    world.suffer(Fault::Delete);
    world.run(15);
    assert_eq!(world.waiting(), Some("Queued"));
}

#[test]
fn a_long_queue_for_set_up_is_explained() {
    let mut world = world(Traits { needs_update: true, boot_time: 600, ..Traits::default() });
    world.run_to(|world| !world.calls.is_empty());
    world.suffer(Fault::Queue(60));
    world.run(15);
    assert_eq!(world.waiting(), Some("Queued"));
}

#[test]
fn an_instance_that_boots_while_its_deletion_is_held_up_is_drained() {
    for hold in [Fault::Hook("preTerminate"), Fault::ProvidersDown(true)] {
        let mut world = world(Traits { build_time: 8, boot_time: 30, ..Traits::default() });
        world.run(1);
        world.suffer(hold);
        world.suffer(Fault::Delete);
        world.run(60);
        assert_eq!(world.nodes.hosts.len(), 1);
        world.mend();
        world.delete_and_check();
    }
}

#[test]
fn an_instance_that_boots_while_it_is_not_yet_visible_is_drained() {
    let mut world = world(Traits { window: 60, build_time: 8, boot_time: 30, ..Traits::default() });
    world.run(1);
    world.delete_and_check();
    assert_eq!(world.nodes.registered.len(), 1);
}

#[test]
fn a_long_queue_does_not_keep_a_half_made_instance_from_being_deleted() {
    let mut world = world(Traits { build_time: 100_000, ..Traits::default() });
    world.run(1);
    world.suffer(Fault::Queue(60));
    world.delete_and_check();
}

#[test]
fn a_node_that_is_back_in_service_is_drained_again() {
    let mut world = running(Traits::default());
    world.suffer(Fault::Hook("preTerminate"));
    world.suffer(Fault::Delete);
    world.run_to(|world| world.waiting() == Some("PreTerminateHook"));
    world.suffer(Fault::Uncordon);
    world.mend();
    world.delete_and_check();
}

#[test]
fn hooks_hold_a_machine_whose_attempt_has_just_been_cleaned_up() {
    let mut world = world(Traits::default());
    world.mishaps.push_back(Mishap::Stillborn);
    world.suffer(Fault::Hook("preTerminate"));
    world.run_to(|world| world.calls.contains(&Verb::Delete));
    world.suffer(Fault::Delete);
    world.run(60);
    assert_eq!(world.waiting(), Some("PreTerminateHook"));
}

#[test]
fn an_inherited_machine_s_delete_gets_its_checkpoint_back() {
    let traits = Traits { slow_deletes: 2, ..Traits::default() };
    let mut world = World::new(0, traits, Origin::InheritedRunning);
    world.suffer(Fault::Delete);
    world.suffer(Fault::Crash);
    world.delete_and_check();
    assert_eq!(world.calls, [Verb::Exists, Verb::Delete, Verb::Delete, Verb::Delete]);
}

#[test]
fn an_instance_that_ended_behind_a_lost_reply_is_replaced_in_a_new_attempt() {
    let mut world = world(Traits { window: 3, ..Traits::default() });
    world.mishaps.push_back(Mishap::ReplyLost);
    world.run_to(|world| world.servers().count() == 1);
    world.suffer(Fault::Vanish);
    world.run_to(|world| world.is_in(Phase::Running));
    assert_eq!((record(&world).number, world.servers().count()), (2, 2));
}

#[test]
fn a_node_that_joins_before_reads_show_its_instance_is_drained() {
    let mut world =
        world(Traits { window: 60, boot_time: 30, links_by_ip: true, ..Traits::default() });
    world.run_to(|world| world.is_in(Phase::Provisioned));
    world.delete_and_check();
    assert!(world.writes.contains(&"node"));
}

#[test]
fn a_leader_whose_clock_is_ahead_does_not_cut_the_visibility_window_short() {
    for is_deleted in [false, true] {
        let mut world = world(Traits { window: 3, boot_time: 30, ..Traits::default() });
        world.run_to(|world| world.machine().provider_id().is_some());
        world.skews = &[4900];
        world.suffer(Fault::Crash);
        if !is_deleted {
            world.run_to(|world| world.is_in(Phase::Running));
        }
        world.delete_and_check();
    }
}

#[test]
fn etcd_set_back_to_an_abandoned_attempt_spares_the_next_one_s_instance() {
    let mut world = world(Traits::default());
    world.mishaps.push_back(Mishap::Stillborn);
    world.run_to(is_abandoned);
    world.suffer(Fault::Backup);
    world.run_to(|world| world.is_in(Phase::Running));
    world.suffer(Fault::Restore(Restore::EtcdSetBack));
    world.run(RESYNC);
    assert!(world.is_in(Phase::Running));
    assert_eq!(world.servers().count(), 2);
}

#[test]
fn an_absence_from_before_someone_else_stored_the_id_fails_nothing() {
    let mut world = world(Traits { lacks_tokens: true, boot_time: 30, ..Traits::default() });
    world.mishaps.push_back(Mishap::Late(100));
    world.run_to(|world| world.servers().count() == 1);
    // The reply to the create is still on its way.
    let id = world.servers().next().expect("an instance").id.clone();
    world.edit(json!({"spec": {"providerID": id}}));
    world.run_to(|world| world.is_in(Phase::Running));
}

#[test]
fn an_instance_that_boots_while_its_deletion_is_queued_is_drained() {
    let mut world = world(Traits { build_time: 8, boot_time: 30, ..Traits::default() });
    world.run(1);
    world.suffer(Fault::Queue(60));
    world.delete_and_check();
    assert_eq!(world.nodes.registered.len(), 1);
}

#[test]
fn a_look_from_before_another_leader_s_stamp_does_not_cut_its_wait_short() {
    let traits = Traits { lacks_tokens: true, ..Traits::default() };
    let mut world = World::new(0, traits, Origin::InheritedBare);
    world.mishaps.push_back(Mishap::Slow(5));
    world.run(1);
    let spec = world.machine().spec.provider_spec.value.clone().unwrap();
    let state = State::Open { spec, addresses: Vec::new(), not_after: crate::at(31) };
    let stamped = Record { uid: "uid".into(), number: 1, state, ..Record::default() };
    world.edit(json!({"metadata": {"annotations": {names::ATTEMPT: stamped.encode()}}}));
    world.run(34);
    assert!(!world.calls.contains(&Verb::Create));
    world.run_to(|world| world.is_in(Phase::Running));
}

#[test]
fn addresses_that_were_lost_with_a_failed_update_are_asked_for_again() {
    let mut world = World::new(0, Traits::default(), Origin::InheritedRunning);
    world.run_to(|world| !world.calls.is_empty());
    world.suffer(Fault::Edit(Spec::Large));
    world.mishaps.push_back(Mishap::Refused(ErrorKind::NoCapacity, true));
    world.run(1);
    assert!(world.machine().addresses().is_empty());
    world.suffer(Fault::Edit(Spec::Invalid));
    world.run(1);
    world.suffer(Fault::Edit(Spec::Small));
    world.run(60);
    assert!(!world.machine().addresses().is_empty());
}

#[test]
fn a_late_copy_of_a_create_does_not_make_a_deleted_instance_again() {
    for restarts in [false, true] {
        let mut world = world(Traits { forgets_tokens: true, boot_time: 30, ..Traits::default() });
        world.mishaps.push_back(Mishap::Late(25));
        world.run_to(|world| world.machine().provider_id().is_some());
        if restarts {
            world.suffer(Fault::Crash);
        }
        world.delete_and_check();
        assert_eq!(world.servers().count(), 1);
    }
}

#[test]
fn addresses_that_the_last_leader_never_stored_are_asked_for() {
    let traits = Traits { lacks_tokens: true, makes_nic: true, boot_time: 30, ..Traits::default() };
    // The old leader must end just after it has stored the provider ID.
    for (seed, overlap) in (0..30).flat_map(|seed| (1..8).map(move |overlap| (seed, overlap))) {
        let mut world = World::new(seed, traits, Origin::Set);
        world.run_to(|world| world.calls.contains(&Verb::Create));
        world.suffer(Fault::Overlap(overlap));
        world.run(120);
        assert!(!world.machine().addresses().is_empty());
    }
}

#[test]
fn a_pod_that_came_between_two_cordons_is_evicted_after_a_restart() {
    let mut world = running(Traits::default());
    world.suffer(Fault::Hook("preTerminate"));
    world.suffer(Fault::Delete);
    world.run_to(|world| world.waiting() == Some("PreTerminateHook"));
    world.suffer(Fault::Uncordon);
    world.nodes.hosts[0].node.cordoned = true;
    world.suffer(Fault::Crash);
    world.mend();
    world.delete_and_check();
}

#[test]
fn a_node_that_the_watch_has_not_shown_goes_with_an_instance_that_showed_late() {
    let traits = Traits { window: 60, build_time: 8, boot_time: 30, ..Traits::default() };
    let mut world = world(Traits { lacks_tokens: true, ..traits });
    world.run_to(|world| world.calls.contains(&Verb::Create));
    world.suffer(Fault::Stall(Watch::Nodes, 120));
    world.delete_and_check();
    assert!(world.nodes.hosts.is_empty());
}

#[test]
fn a_late_delete_by_name_does_not_remove_the_next_attempt_s_instance() {
    for restarts in [false, true] {
        let mut world = world(Traits::default());
        world.clouds[0].deletes_by_name = true;
        world.mishaps.extend([Mishap::Stillborn, Mishap::Late(100)]);
        world.run_to(|world| world.calls.contains(&Verb::Delete));
        if restarts {
            world.suffer(Fault::Crash);
        }
        world.run(2 * RESYNC);
        assert!(world.is_in(Phase::Running));
    }
}

#[test]
fn an_attempt_that_another_leader_abandoned_unseen_gets_its_visibility_window() {
    let mut world = world(Traits { window: 600, ..Traits::default() });
    world.mishaps.push_back(Mishap::Stillborn);
    world.run_to(is_abandoned);
    world.run(500);
    let later = Record { number: 2, ..record(&world) };
    world.edit(json!({"metadata": {"annotations": {names::ATTEMPT: later.encode()}}}));
    world.run(500);
    assert!(is_abandoned(&world) && record(&world).number == 2);
}

/// The other leader renewed the stamp, sent a create and gave up, while this one's watch was stalled.
#[test]
fn a_known_attempt_that_another_leader_abandoned_gets_a_new_visibility_window() {
    let mut world = world(Traits { window: 600, ..Traits::default() });
    world.mishaps.push_back(Mishap::Refused(ErrorKind::Quota, false));
    world.mishaps.extend((0..100).map(|_| Mishap::Refused(ErrorKind::Quota, true)));
    world.run(700);
    world.mishaps.clear();
    let open = record(&world);
    let spec = open.frozen_spec().expect("an open attempt").clone();
    let abandoned = Record { state: State::Abandoned { spec, rejected: None }, ..open };
    world.edit(json!({"metadata": {"annotations": {names::ATTEMPT: abandoned.encode()}}}));
    world.run(500);
    assert!(is_abandoned(&world));
    world.run_to(|world| world.is_in(Phase::Running));
}

#[test]
fn a_run_of_short_waits_is_explained() {
    let traits = Traits { lacks_tokens: true, window: 3, ..Traits::default() };
    let mut world = World::new(0, traits, Origin::InheritedBare);
    world.run_to(|world| !world.calls.is_empty());
    world.suffer(Fault::Queue(4));
    world.suffer(Fault::Edit(Spec::Refused));
    world.run(15);
    assert!(world.waiting().is_some());
}
