//! The evidence for `docs/guarantees.md`: random histories, a crash at every step, and proof that
//! the checks can fail.

mod crashes;
mod history;
mod repairs;
mod rollouts;
mod teeth;

use std::panic::catch_unwind;

use self::history::{History, Theme, some_set};
use crate::{
    model::{Fault, RESYNC, Spec, Traits, Watch, World},
    seeds,
};

const HISTORIES: u64 = 2000;

/// What broke, if anything.
fn breach(run: impl FnOnce() + std::panic::UnwindSafe) -> Option<String> {
    let cause = catch_unwind(run).err()?;
    let text = cause.downcast_ref::<&str>().map(ToString::to_string);
    text.or_else(|| cause.downcast_ref().cloned()).or(Some("a panic".into()))
}

/// Runs every fourth seed, so that threads can share them. The first that fails is run again with a trace.
fn explore(quarter: u64) {
    let seeds = seeds(HISTORIES).filter(|seed| seed % 4 == quarter);
    let failed = seeds.filter_map(|seed| Some((seed, breach(|| History::of(seed).run())?)));
    let failed = Vec::from_iter(failed.take(20));
    failed.iter().for_each(|(seed, why)| eprintln!("seed {seed} fails: {why}"));
    if let Some((seed, _)) = failed.first() {
        History::of(*seed).traced().run();
        panic!("seed {seed} fails only at times, so something is not deterministic");
    }
}

#[test]
fn histories_keep_the_promises_1() {
    explore(0);
}

#[test]
fn histories_keep_the_promises_2() {
    explore(1);
}

#[test]
fn histories_keep_the_promises_3() {
    explore(2);
}

#[test]
fn histories_keep_the_promises_4() {
    explore(3);
}

/// Each once broke a promise, and lies beyond CI's seeds. A change to the model may give them other histories.
#[test]
fn rare_histories_break_no_promise() {
    for seed in [5762, 21388, 28813, 29923, 60148] {
        History::of(seed).traced().run();
    }
}

#[test]
fn a_seed_gives_the_same_history_each_time() {
    for seed in 7..15 {
        let [first, second] = [(); 2].map(|()| {
            let mut history = History::of(seed);
            history.storm();
            let world = &mut history.world;
            (world.rng.u64(..), world.calls.clone(), world.writes.clone())
        });
        assert_eq!(first, second, "seed {seed}");
    }
}

#[test]
fn storms_meet_machines_that_are_left_to_the_autoscaler() {
    let histories = (0..200).map(History::of).filter(|history| history.has_shortage);
    let has_one = |mut history: History| {
        history.storm();
        history.world.machines().any(|machine| machine_plan::autoscaler::is_left_to_it(machine))
    };
    let met = histories.map(has_one).filter(|has_one| *has_one).count();
    assert!(met >= 3, "{met}");
}

#[test]
fn what_stays_broken_is_explained_once() {
    for seed in seeds(20) {
        let mut history = History::of(seed).traced();
        if history.theme == Theme::Checks || history.has_shortage {
            // A check goes on replacing Machines that cannot join, and one with no room starts again.
            continue;
        }
        history.storm();
        // Their retries each few seconds would only slow the test.
        history.world.suffer(Fault::BudgetSpent(false));
        history.world.suffer(Fault::EditTemplate(Spec::Small));
        history.world.run(2 * RESYNC);
        history.world.run_quietly();
    }
}

/// Chance seldom finds this, since a write of the set's status brings its new size into the cache.
#[test]
fn a_set_whose_own_watch_stalls_replaces_no_machine_that_is_not_wanted() {
    for seed in seeds(20) {
        let mut set = some_set(&mut fastrand::Rng::with_seed(seed), false, false);
        set.spec.replicas = 2;
        let mut world = World::of_set(seed, Traits { boot_time: 30, ..Traits::default() }, set);
        world.run(60);
        for fault in [Fault::Stall(Watch::Sets, 120), Fault::Scale(1), Fault::Delete] {
            world.suffer(fault);
        }
        world.run(300);
        world.check_converged();
        assert_eq!(world.servers().count(), 2, "seed {seed}");
    }
}
