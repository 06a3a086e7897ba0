//! One Machine's whole life, with a crash at each of its steps in turn.

use std::cell::Cell;

use machine_api::Phase;

use crate::model::{Fault, Mishap, Origin, Traits, World};

/// What else happens at the crash.
#[derive(Clone, Copy, Debug)]
struct Twist {
    /// The last request lands this many seconds after its sender died.
    delay: Option<u64>,
    is_deleted: bool,
}

fn has_gone(world: &World) -> bool {
    world.stored().is_none()
}

/// Lives for this many steps or to the end. The Machine is deleted as soon as it runs.
fn live(world: &mut World, steps: usize) {
    let left = Cell::new(steps);
    let is_spent = || left.replace(left.get().saturating_sub(1)) == 0;
    world.run_to(|world| world.is_in(Phase::Running) || is_spent());
    if world.is_in(Phase::Running) {
        world.suffer(Fault::Delete);
        world.run_to(|world| has_gone(world) || is_spent());
    }
}

/// Gives the number of steps in the life.
fn crash_at_each_step(traits: Traits, origin: Origin, mishaps: &[Mishap]) -> usize {
    for steps in 0.. {
        for delay in [None, Some(29)] {
            for is_deleted in [false, true] {
                let mut world = World::new(0, traits, origin);
                world.mishaps.extend(mishaps);
                live(&mut world, steps);
                if has_gone(&world) {
                    return steps;
                }
                if is_deleted && world.machine().is_deleting() {
                    continue;
                }
                crash(world, steps, Twist { delay, is_deleted });
            }
        }
    }
    unreachable!("every life ends")
}

fn crash(mut world: World, steps: usize, twist: Twist) {
    if twist.delay.is_some() {
        world.delay = twist.delay;
        let is_second = Cell::new(false);
        world.run_to(|_| is_second.replace(true));
        if world.delay.is_some() {
            // This step sends nothing.
            return;
        }
    }
    println!("a crash after {steps} steps: {twist:?}");
    world.suffer(Fault::Crash);
    if !twist.is_deleted && !world.machine().is_deleting() {
        world.run(400);
        world.check_converged();
    }
    world.delete_and_check();
    assert_eq!(world.holdings(), 0);
}

/// Every step of a create and a delete is one that can be cut short.
fn awkward() -> Traits {
    Traits {
        window: 20,
        makes_nic: true,
        build_time: 2,
        boot_time: 30,
        needs_update: true,
        slow_deletes: 1,
        ..Traits::default()
    }
}

#[test]
fn on_a_cloud_with_tokens() {
    let traits = Traits { uses_pools: true, ..awkward() };
    assert!(crash_at_each_step(traits, Origin::Manifest, &[]) > 50);
}

#[test]
fn on_a_cloud_with_unique_names() {
    let traits = Traits { forgets_tokens: true, boot_time: 30, ..Traits::default() };
    assert!(crash_at_each_step(traits, Origin::Set, &[]) > 30);
}

#[test]
fn on_a_cloud_with_neither() {
    let traits = Traits { lacks_tokens: true, links_by_ip: true, ..awkward() };
    assert!(crash_at_each_step(traits, Origin::Set, &[]) > 50);
}

#[test]
fn when_the_first_instance_never_runs() {
    let traits = Traits { lacks_tokens: true, window: 3, boot_time: 30, ..Traits::default() };
    assert!(crash_at_each_step(traits, Origin::Set, &[Mishap::Stillborn]) > 50);
}
