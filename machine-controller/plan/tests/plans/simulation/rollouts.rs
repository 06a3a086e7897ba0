//! The histories of a deployment: its template is edited, it is scaled, and its Machines are marked.

use fastrand::Rng;
use machine_api::names;
use serde_json::json;

use super::history::{controller_harms, one_of};
use crate::{
    model::{Fault, HARMS, Illness, Spec, Traits, Watch, World},
    object,
};

/// Changes that bear on the limits, each with the watch that hides it by stalling.
const HIDDEN_CHANGES: [(Watch, Fault); 4] = [
    (Watch::Deployments, Fault::MarkAndScaleDown),
    (Watch::Machines, Fault::Delete),
    (Watch::Nodes, Fault::FallIll(Illness::NotReady)),
    (Watch::Nodes, Fault::FallIll(Illness::Silent)),
];

pub fn some_world(seed: u64, traits: Traits, rng: &mut Rng) -> World {
    let mut template = Spec::Small.patch();
    template["metadata"]["labels"] = json!({"pool": "a", names::CLUSTER_ID: "cluster"});
    let limits = match rng.u8(..6) {
        0..3 => json!({"maxSurge": 1, "maxUnavailable": 0}),
        3 => json!({"maxSurge": 0, "maxUnavailable": 1}),
        4 => json!({"maxSurge": "50%", "maxUnavailable": "40%"}),
        _ => json!({"maxSurge": 0, "maxUnavailable": "10%"}),
    };
    let deployment = object(json!({
        "metadata": {"namespace": "ns", "name": "web", "uid": "web", "generation": 1},
        "spec": {
            "replicas": one_of(rng, &[2, 2, 3]),
            "selector": {"matchLabels": {"pool": "a"}},
            "template": template,
            "strategy": {"rollingUpdate": limits},
            "minReadySeconds": one_of(rng, &[0, 0, 12]),
            "revisionHistoryLimit": rng.u8(..3),
            "progressDeadlineSeconds": 300,
        },
    }));
    let mut world = World::of_deployment(seed, traits, deployment);
    world.harms = some_harms(rng);
    world
}

/// A third of the histories draw no fault that widens the limits.
fn some_harms(rng: &mut Rng) -> Vec<Fault> {
    let watches = [Watch::Machines, Watch::Sets, Watch::Nodes, Watch::Deployments];
    let mut harms = controller_harms(rng, &watches);
    harms.extend([Spec::Small, Spec::Large, Spec::Invalid].map(Fault::EditTemplate));
    harms.extend([Fault::Mark, Fault::Overlap(one_of(rng, &[5, 60]))]);
    harms.retain(|_| rng.bool());
    match rng.u8(..3) {
        0 => {}
        1 => {
            // Nodes come and go, or an autoscaler is at work, while the cache lags behind.
            let stalls = [Watch::Nodes, Watch::Deployments].map(|watch| Fault::Stall(watch, 60));
            harms.extend(stalls);
            harms.extend([Fault::FallIll(Illness::NotReady), Fault::Recover, Fault::Recover]);
            harms.extend([Fault::MarkAndScaleDown, Fault::Scale(3)].iter().filter(|_| rng.bool()));
        }
        _ => {
            let others = (0..=4).map(Fault::Scale).chain([Fault::MarkAndScaleDown; 2]).chain(HARMS);
            harms.extend(others.filter(|_| rng.u8(..3) == 0));
        }
    }
    harms
}

/// The first Machines mostly get to run, and then a rollout begins.
pub fn storm(world: &mut World, rng: &mut Rng) {
    world.run(one_of(rng, &[1, 150, 150, 150]));
    maybe_hide_a_change(world, rng);
    world.suffer(Fault::EditTemplate(Spec::Large));
    for _ in 0..rng.u8(2..6) {
        // Crashes end stalls, so some spells have no faults but those that began before them.
        world.odds = one_of(rng, &[0, 1, 2, 4]);
        world.run(one_of(rng, &[1, 10, 45, 90]));
        world.suffer_at_random();
        maybe_hide_a_change(world, rng);
    }
    world.odds = 0;
}

fn maybe_hide_a_change(world: &mut World, rng: &mut Rng) {
    let name = rng.choice(Vec::from_iter(world.machines().flat_map(|it| it.metadata.name.clone())));
    if let Some(name) = name.filter(|_| rng.u8(..3) == 0) {
        let (watch, change) = one_of(rng, &HIDDEN_CHANGES);
        world.suffer(Fault::Stall(watch, 120));
        world.choose(&name).suffer(change);
    }
}
