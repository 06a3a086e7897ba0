//! Capacity fallback.

use actuator_api::ErrorKind;

use crate::rig::{
    tap::{Fault, Seen},
    *,
};

const FALLBACK: &str = "millwright.dev/capacity-fallback";

fn cores(seen: &Seen) -> u64 {
    let spec: Value = serde_json::from_str(&seen.request.scope.spec_json).unwrap_or_default();
    spec["numCores"].as_u64().unwrap_or_default()
}

fn calls(rig: &Rig, machine: &str) -> Vec<(&'static str, u64)> {
    rig.tap.calls(machine).iter().map(|seen| (seen.verb, cores(seen))).collect()
}

#[tokio::test]
async fn a_set_falls_back_and_its_machines_keep_the_spec_that_they_got() -> Result<()> {
    let mut rig = Setup::tapped().start().await?;
    // Of the two refusals, only the first vouches that it left nothing.
    rig.tap.spoil(|seen| {
        let full = ErrorKind::NoCapacity.because("sold out");
        match (seen.verb, cores(seen)) {
            ("Create", 2) => Some(Fault::Refuse(full.with_nothing_made())),
            ("Create", 4) => Some(Fault::Refuse(full)),
            _ => None,
        }
    });
    let list = json!([{"numCores": 0}, {"numCores": 4}, {"numCores": 8}]).to_string();
    let template = provider_spec(json!({"numCores": 2}));
    rig.create(Sets, &with(set_with("s", 1, template.clone()), annotation(FALLBACK, &list)))
        .await?;
    rig.create(Sets, &with(set_with("broken", 1, template), annotation(FALLBACK, "[{"))).await?;

    let first = rig.settled("s", 1).await.remove(0);
    let one = name(&first);
    let expected = [("Create", 2), ("Create", 4), ("Exists", 4), ("Delete", 4), ("Create", 8)];
    assert_eq!(calls(&rig, one), expected);
    assert_eq!(rig.instances_of(one).await?[0]["data"]["numCores"], "8");
    assert_eq!(first["spec"]["providerSpec"]["value"]["numCores"], 2);
    let got = ["[2]", r#"{"numCores":8}"#];
    assert_says(text(&condition(&first, "CapacityFallback")["message"]), &got);
    assert_says(&rig.event(one, "CapacityFallback").await, &got);
    assert_says(&rig.event(one, "InvalidFallback").await, &["MachineSet s", "[0]", "numCores"]);

    rig.scale("s", 3).await?;
    for sibling in rig.settled("s", 3).await.iter().filter(|machine| name(machine) != one) {
        assert_eq!(calls(&rig, name(sibling)), [("Create", 8)]);
    }

    let machines = rig.list(Machines).await?;
    let stuck =
        machines.iter().map(name).find(|name| name.starts_with("broken")).context("none")?;
    let report = rig.explained(Machines, stuck, "FallbacksValid", "InvalidFallback").await;
    assert_says(&report, &["MachineSet broken", FALLBACK, "not a JSON list"]);
    rig.patch(Sets, "broken", annotation(FALLBACK, r#"[{"numCores": 16}]"#)).await?;
    rig.settled("broken", 1).await;

    rig.patch(Sets, "s", json!({"metadata": {"annotations": {FALLBACK: null}}})).await?;
    rig.controller.restart()?;
    rig.patch(Machines, one, provider_spec(json!({"deletionTimeout": "1ms"}))).await?;
    rig.until("an Update", async || holds!(rig.tap.verbs(one).contains(&"Update"))).await;
    rig.scale("s", 0).await?;
    rig.settled("s", 0).await;
    let later = calls(&rig, one).split_off(expected.len());
    assert!(later.contains(&("Delete", 8)) && later.iter().all(|call| call.1 == 8), "{later:?}");
    assert_eq!(rig.list(Instances).await?.len(), 1);
    rig.ledger.assert_one_each(4);
    Ok(())
}
