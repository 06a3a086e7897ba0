//! With any one safeguard taken out, the promise that it guards must break.

use super::{History, Theme, breach, history::some_set, repairs};
use crate::model::{
    Fault, Illness, Mishap, Origin, Promise, Restore, Safeguard, Traits, Watch, World,
};

/// The histories in which to look, if only some can break the promise.
fn theme(guarded: Promise) -> Option<Theme> {
    match guarded {
        Promise::SetSize => Some(Theme::Set),
        Promise::Rollout => Some(Theme::Deployment),
        Promise::Repair => Some(Theme::Checks),
        _ => None,
    }
}

/// All are caught by seeds that CI runs, so the same flaw in the product would fail there.
#[track_caller]
fn assert_caught(safeguard: Safeguard, guarded: Promise) {
    let breaks = |seed: &u64| {
        let why = breach(|| {
            let mut history = History::of(*seed);
            history.world.take_out(safeguard, guarded);
            if history.theme == theme(guarded).unwrap_or(history.theme) {
                history.run();
            }
        });
        why.is_some_and(|why| why.starts_with(&format!("{guarded:?}:")))
    };
    let seed = crate::seeds(super::HISTORIES).find(breaks);
    assert!(seed.is_some(), "no history needs {safeguard:?} for {guarded:?}");
    println!("without {safeguard:?}, {guarded:?} breaks at seed {seed:?}");
}

macro_rules! teeth {
    ($($name:ident: $safeguard:ident guards $promise:ident,)*) => {$(
        #[test]
        fn $name() {
            assert_caught(Safeguard::$safeguard, Promise::$promise);
        }
    )*};
}

teeth! {
    an_attempt_that_is_not_stored_first_doubles: StoredAttempt guards OneInstance,
    a_lost_reply_that_is_not_waited_out_doubles: WaitAfterLostReply guards OneInstance,
    a_dropped_checkpoint_doubles: Checkpoint guards OneInstance,
    a_visibility_window_of_zero_leaks: VisibilityWindow guards NoLeak,
    an_ignored_not_after_leaks: NotAfter guards NoLeak,
    an_unknown_outcome_taken_for_none_leaks: UnknownOutcome guards NoLeak,
    unconditional_writes_leak: ConditionalWrites guards NoLeak,
    clocks_a_minute_apart_leak: CloseClocks guards NoLeak,
    an_error_read_as_absence_fails_a_live_machine: ErrorIsNotAbsence guards NoDoubt,
    random_names_overshoot: SerialNames guards SetSize,
    a_set_that_trusts_its_cache_misjudges: FreshRead guards SetSize,
    a_deployment_that_trusts_its_cache_passes_a_limit: DeploymentRead guards Rollout,
    a_check_that_trusts_its_cache_misjudges: CheckRead guards Repair,
    checks_that_do_not_take_turns_pass_a_limit: RepairLock guards Repair,
    a_drain_that_sees_no_pods_ends_too_soon: PodList guards Order,
    an_ignored_quorum_takes_the_control_plane_down: Quorum guards Quorum,
    a_copy_that_sees_no_original_takes_its_instance: Original guards NoDoubt,
    a_worker_without_timers_waits_in_silence: Timers guards Explained,
    a_worker_without_timers_never_converges: Timers guards Settles,
}

/// Chance seldom finds this: the old leader's turn for an abandoned attempt's `Delete` comes after the
/// new one has made the next instance.
#[test]
fn a_leader_that_outstays_its_lease_deletes_a_wanted_instance() {
    let why = breach(|| {
        let mut world = World::new(0, Traits::default(), Origin::Set);
        world.take_out(Safeguard::Lease, Promise::NoDoubt);
        world.mishaps.push_back(Mishap::Stillborn);
        world.run_to(|world| !world.calls.is_empty());
        world.suffer(Fault::Queue(200));
        world.run_to(|world| world.waiting() == Some("Queued"));
        for fault in [Fault::Queue(0), Fault::Stall(Watch::Machines, 300), Fault::Overlap(300)] {
            world.suffer(fault);
        }
        world.run(300);
    });
    assert_eq!(why.as_deref(), Some("NoDoubt: Delete, for an instance that is wanted"));
}

/// Chance seldom finds this either: the backup must be taken while the set's instances run.
#[test]
fn a_stale_owner_that_is_not_noticed_destroys() {
    let why = breach(|| {
        let mut world = crate::tools::set_of_two();
        world.take_out(Safeguard::StaleOwner, Promise::NoDoubt);
        world.suffer(Fault::Restore(Restore::StaleOwners(1)));
        world.run(300);
    });
    assert_eq!(why.as_deref(), Some("NoDoubt: Delete, for a restored Machine's stale owner"));
}

/// Random histories break the quorum in other ways first. Here only a check deletes.
#[test]
fn repairs_that_ignore_the_quorum_take_the_control_plane_down() {
    let repair_all = |is_guarded: bool| {
        let set = some_set(&mut fastrand::Rng::with_seed(0), false, true);
        let mut world = World::of_set(0, Traits { boot_time: 30, ..Traits::default() }, set);
        world.nodes.are_control_plane = true;
        world.add_check(repairs::check(0, None));
        if !is_guarded {
            world.take_out(Safeguard::Quorum, Promise::Quorum);
        }
        world.run(60);
        world.for_each_machine(|world| world.suffer(Fault::FallIll(Illness::Deadlock)));
        world.run(20);
        assert_eq!(world.machines().filter(|machine| machine.is_deleting()).count(), 3);
        world.run(120);
    };
    repair_all(true);
    let why = breach(|| repair_all(false));
    assert_eq!(why.as_deref(), Some("Quorum: a Node is taken out that the control plane needs"));
}
