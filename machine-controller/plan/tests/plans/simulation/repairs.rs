//! The histories of a set under overlapping health checks, whose Nodes fall ill and recover.

use fastrand::Rng;
use machine_api::health_check::MachineHealthCheck;
use serde_json::json;

use super::history::{controller_harms, one_of, some_set};
use crate::{
    model::{Fault, HARMS, Illness, Traits, Watch, World},
    object,
};

const ILLNESSES: [Illness; 4] =
    [Illness::NotReady, Illness::Silent, Illness::Deadlock, Illness::DiskPressure];

/// Each check has its own conditions, so a repair by one takes a Machine that is healthy to the others.
const CONDITIONS: [&[(&str, &str)]; 3] = [
    &[("KernelDeadlock", "True")],
    &[("Ready", "False"), ("Ready", "Unknown")],
    &[("DiskPressure", "True")],
];

/// The check of these [`CONDITIONS`].
pub fn check(index: usize, max_unhealthy: Option<u8>) -> MachineHealthCheck {
    let name = format!("check-{index}");
    let rule =
        |(type_, status): &(_, _)| json!({"type": type_, "status": status, "timeout": "10s"});
    object(json!({
        "metadata": {"namespace": "ns", "name": name, "uid": name, "generation": 1},
        "spec": {
            "selector": {"matchLabels": {"set": "a"}},
            "unhealthyConditions": Vec::from_iter(CONDITIONS[index].iter().map(rule)),
            "maxUnhealthy": max_unhealthy,
            "nodeStartupTimeout": "150s",
        },
    }))
}

pub fn some_world(seed: u64, traits: Traits, rng: &mut Rng) -> World {
    let is_control_plane = rng.u8(..3) == 0;
    let mut set = some_set(rng, false, is_control_plane);
    set.spec.replicas = one_of(rng, &[3, 3, 4]);
    let mut world = World::of_set(seed, traits, set);
    world.nodes.are_control_plane = is_control_plane;
    let limits: &[Option<u8>] = match rng.u8(..8) {
        0 => &[None],
        1 => &[Some(1)],
        2 => &[Some(2), Some(1)],
        3 => &[Some(2), Some(2)],
        4 => &[None, Some(2), Some(2)],
        // The first two race for the one place that the third allows.
        _ => &[None, Some(2), Some(1)],
    };
    for (index, limit) in limits.iter().enumerate() {
        world.add_check(check(index, *limit));
    }
    world.harms = some_harms(rng);
    world
}

fn some_harms(rng: &mut Rng) -> Vec<Fault> {
    let mut harms = controller_harms(rng, &[Watch::Machines, Watch::Sets, Watch::Checks]);
    harms.extend((2..=4).map(Fault::Scale).chain(HARMS));
    harms.push(Fault::Overlap(one_of(rng, &[5, 60])));
    harms.retain(|_| rng.u8(..4) == 0);
    harms.push(Fault::Stall(Watch::Nodes, one_of(rng, &[2, 20, 120])));
    harms.extend(ILLNESSES.map(Fault::FallIll).iter().filter(|_| rng.bool()));
    harms.extend([Fault::Recover; 3]);
    harms
}

/// The Machines get to run. Then Nodes fall ill, often several at once, so that checks race to repair.
pub fn storm(world: &mut World, rng: &mut Rng) {
    world.run(150);
    world.odds = rng.u8(1..6);
    for _ in 0..rng.u8(1..4) {
        let mut names = Vec::from_iter(world.machines().flat_map(|it| it.metadata.name.clone()));
        rng.shuffle(&mut names);
        let some_illnesses = [(); 2].map(|()| one_of(rng, &ILLNESSES));
        let illnesses =
            if rng.bool() { [Illness::Deadlock, Illness::NotReady] } else { some_illnesses };
        names.truncate(one_of(rng, &[1, 2, 2, 2]));
        for (name, illness) in names.iter().zip(illnesses) {
            world.choose(name).suffer(Fault::FallIll(illness));
        }
        world.run(one_of(rng, &[1, 9]));
        if let Some(name) = names.first().filter(|_| rng.u8(..4) == 0) {
            // It recovers just in time, and the watch does not say so.
            world.suffer(Fault::Stall(Watch::Nodes, 20));
            world.choose(name).suffer(Fault::Recover);
        } else {
            world.suffer_at_random();
        }
        world.run(one_of(rng, &[2, 15, 60]));
    }
    world.odds = 0;
}
