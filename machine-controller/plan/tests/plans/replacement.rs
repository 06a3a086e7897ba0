//! A set's back-off, and its replacement of Machines that have failed or waited too long.

use fastrand::Rng;
use kube::ResourceExt;
use machine_api::{Phase, names};
use machine_plan::{
    conditions::WAITING,
    set::{self, Change},
};
use serde_json::json;

use crate::{
    at,
    health::ward::Ward,
    model::{Fault, Spec, Traits, World},
    object, patched, seeds,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bad {
    Fails,
    NeverJoins,
    NeverReady,
    /// There is no check, and the set has the annotation.
    FailsUnchecked,
}

const ALL: [Bad; 4] = [Bad::Fails, Bad::NeverJoins, Bad::NeverReady, Bad::FailsUnchecked];

fn ward(bad: Bad) -> Ward {
    let rules = json!([{"type": "Ready", "status": "False", "timeout": "2s"}]);
    let spec = json!({"nodeStartupTimeout": "2s", "unhealthyConditions": rules});
    let mut ward = Ward::empty(3, json!({"spec": spec}));
    if bad == Bad::FailsUnchecked {
        ward.checks.clear();
        ward.fleet.set.annotations_mut().insert(names::REPLACE_FAILED.into(), "true".into());
    }
    ward
}

fn replace(ward: &mut Ward) {
    let replacement = set::replace(ward.fleet.seen(), at(ward.now));
    replacement
        .delete
        .into_iter()
        .for_each(|(machine, _)| ward.fleet.make(Change::Delete(machine)));
    if let Some(patch) = replacement.patch {
        ward.fleet.set = patched(&ward.fleet.set, &patch);
    }
}

/// Runs until `end`. New Machines show their fault when `shows` says so.
fn suffer(ward: &mut Ward, bad: Bad, end: i64, mut shows: impl FnMut() -> bool) {
    while ward.now < end {
        ward.sweep();
        assert_eq!(ward.fleet.size(), ward.fleet.set.spec.replicas);
        for index in 0..ward.fleet.machines.len() {
            match bad {
                _ if ward.fleet.machines[index].status.is_some() || !shows() => {}
                Bad::Fails | Bad::FailsUnchecked => ward.fail(index),
                Bad::NeverJoins => {}
                Bad::NeverReady => {
                    ward.join(index);
                    ward.ready(index, "False");
                }
            }
        }
        ward.run();
        replace(ward);
        ward.now += 1;
    }
}

#[test]
fn a_bad_template_makes_six_machines_in_its_first_minute_whatever_the_order_of_failures() {
    for seed in seeds(24) {
        let (mut rng, bad) = (Rng::with_seed(seed), ALL[seed as usize % 4]);
        let mut ward = ward(bad);
        suffer(&mut ward, bad, 60, || rng.u8(..3) > 0);
        assert_eq!(ward.fleet.made.len(), 6, "seed {seed}");
        assert_eq!(ward.hold().map(|hold| hold.machines.len()), Some(3), "seed {seed}");
    }
}

#[test]
fn each_round_waits_twice_as_long_as_the_last() {
    for bad in [Bad::Fails, Bad::FailsUnchecked] {
        let mut ward = ward(bad);
        let made = [89, 95, 269, 275].map(|end| {
            suffer(&mut ward, bad, end, || true);
            ward.fleet.made.len()
        });
        assert_eq!(made, [6, 9, 9, 12], "{bad:?}");
    }
}

#[test]
fn the_set_says_why_it_waits_and_an_edit_of_its_template_ends_that_at_once() {
    for bad in ALL {
        let mut ward = ward(bad);
        suffer(&mut ward, bad, 10, || true);
        let report = set::report(ward.fleet.seen(), None, at(10));
        ward.fleet.set = patched(&ward.fleet.set, &report.patch.unwrap());
        let waiting =
            |ward: &Ward| ward.fleet.set.status.as_ref()?.conditions.get(WAITING).cloned();
        let until = ward.hold().unwrap().until;
        assert!(waiting(&ward).unwrap().message.contains(&format!("until {until}")));
        assert_eq!((report.again_at, report.events[0].reason), (Some(until), set::BackOff::REASON));
        assert_eq!(set::report(ward.fleet.seen(), None, at(80)).patch, None);

        ward.fleet.set.spec.template.metadata.labels.insert("mended".into(), "yes".into());
        assert_eq!(ward.hold(), None);
        ward.run();
        (0..2).for_each(|_| replace(&mut ward));
        assert_eq!(ward.deleted(), [0, 1, 2], "{bad:?}");
        ward.sweep();
        let report = set::report(ward.fleet.seen(), None, at(10));
        ward.fleet.set = patched(&ward.fleet.set, &report.patch.unwrap());
        assert_eq!(waiting(&ward), None);
        (0..3).for_each(|index| ward.join(index));
        ward.fill();
        assert_eq!(ward.fleet.set.annotations().get(names::BACK_OFF), None);
    }
}

#[test]
fn a_back_off_slows_neither_scaling_nor_the_replacement_of_a_machine_that_worked() {
    for bad in [Bad::Fails, Bad::FailsUnchecked] {
        let mut ward = ward(bad);
        suffer(&mut ward, bad, 10, || true);
        ward.fleet.set.spec.replicas = 5;
        ward.fill();
        assert_eq!((ward.fleet.size(), ward.hold().is_some()), (5, true));
        ward.join(3);
        ward.join(4);
        ward.now = 20;
        ward.fail(4);
        ward.lose_node(4);
        ward.run();
        replace(&mut ward);
        assert_eq!(ward.deleted(), [4], "{bad:?}");
        ward.fleet.set.spec.replicas = 1;
        ward.fill();
        assert_eq!(ward.fleet.size(), 1);
    }
}

#[test]
fn a_set_replaces_failed_machines_only_when_it_asks_to() {
    for (value, deleted) in [(None, 0), (Some("false"), 0), (Some(""), 0), (Some("True"), 1)] {
        let mut ward = Ward::of(2, json!({}));
        let asked = value.map(|value| (names::REPLACE_FAILED.into(), value.into()));
        ward.fleet.set.annotations_mut().extend(asked);
        ward.fail(0);
        ward.lose_node(1);
        replace(&mut ward);
        assert_eq!(ward.deleted().len(), deleted, "{value:?}");
    }
}

#[test]
fn a_machine_that_provably_has_nothing_is_replaced_before_it_is_too_old_to_join() {
    let mut ward = Ward::empty(7, json!({}));
    ward.fill();
    let open = json!({"open": {"spec": {}, "notAfter": at(0)}});
    let rejected = json!({"clear": {"rejected": {"of": "0", "message": "bad"}}});
    let states = [json!({"clear": {}}), open, json!({"abandoned": {"spec": {}}}), rejected];
    for (index, state) in states.into_iter().enumerate() {
        let record = json!({"uid": ward.fleet.machines[index].uid(), "number": 9, "state": state});
        ward.annotate(index, names::ATTEMPT, Some(&record.to_string()));
    }
    ward.annotate(4, names::ATTEMPT, None);
    ward.join(5);
    // The last has never got as far as a create, as when its Secret is missing.

    let early = set::replace(ward.fleet.seen(), at(5399));
    assert_eq!((early.is_empty(), early.again_at), (true, Some(at(5400))));
    ward.now = 5400;
    replace(&mut ward);
    assert_eq!(ward.deleted(), [0, 6]);
    ward.sweep();
    let next = set::replace(ward.fleet.seen(), at(5400));
    assert_eq!((ward.fleet.size(), next.is_empty(), next.again_at), (7, true, Some(at(10_800))));
}

/// A set of one, with the real planner of its Machines, on a cloud that has had no room for this long.
fn starved(seed: u64, seconds: u64) -> World {
    let mut template = Spec::Small.patch();
    template["metadata"]["labels"] = json!({"set": "a", names::CLUSTER_ID: "cluster"});
    let set = object(json!({
        "metadata": {"namespace": "ns", "name": "set", "uid": "set", "generation": 1},
        "spec": {"replicas": 1, "selector": {"matchLabels": {"set": "a"}}, "template": template},
    }));
    let mut world = World::of_set(seed, Traits { boot_time: 30, ..Traits::default() }, set);
    world.clouds[0].full = vec!["Small"];
    world.run(seconds);
    world.clouds[0].full.clear();
    world
}

#[test]
fn room_that_comes_after_three_hours_goes_to_a_machine_that_can_still_join() {
    let mut world = starved(0, 3 * 3600 + 600);
    world.run_to(|world| world.machines().any(|machine| machine.is_in(Phase::Running)));
    let born = world.machines().flat_map(|machine| machine.creation_timestamp()).map(|time| time.0);
    let ages: Vec<i64> = born.map(|born| world.now.duration_since(born).as_mins()).collect();
    assert!(matches!(ages[..], [0..120]), "{ages:?}");
}

#[test]
fn a_create_and_the_replacement_of_its_machine_never_both_happen() {
    let mut replaced = 0;
    for seed in seeds(12) {
        // The next controller finds both due at once, and its first write may land late.
        let mut world = starved(seed, 5390);
        let first = world.machines().next().unwrap().uid().to_owned();
        world.suffer(Fault::Outage(20));
        world.delay = (seed % 2 == 0).then_some(2);
        world.run(300);
        assert!(world.machines().all(|machine| machine.is_in(Phase::Running)), "seed {seed}");
        assert_eq!(world.clouds[0].servers.len(), 1, "seed {seed}");
        replaced += usize::from(world.machines().all(|machine| machine.uid() != first));
    }
    let runs = seeds(12).count();
    assert!(runs < 12 || (1..runs).contains(&replaced), "the same side won all {runs} races");
}
