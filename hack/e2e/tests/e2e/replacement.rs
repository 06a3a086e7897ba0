//! A set's back-off, and its replacement of Failed Machines.

use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;

use crate::{health::check, rig::*};

const STATIC: &str = "machine.openshift.io/static-machine";
const SETS: [&str; 3] = ["fails", "never-joins", "unchecked"];

/// How many Machines the set has ever made.
fn made(rig: &Rig, set: &str) -> Result<usize> {
    let mut requests = rig.cluster.audit()?;
    requests.retain(|it| (&*it.verb, &*it.resource, it.code) == ("create", "machines", 201));
    Ok(requests.iter().filter(|request| request.name.starts_with(set)).count())
}

/// Waits until the set holds this many Machines back, and gives the time at which that ends.
async fn held(rig: &Rig, set: &str, machines: usize) -> Timestamp {
    rig.until(&format!("{set} to hold back"), async || {
        let set = rig.get(Sets, set).await?;
        let waiting = condition(&set, "Waiting");
        let message = text(&waiting["message"]);
        ensure!(waiting["status"] == "True" && waiting["reason"] == "ReplacementBackOff");
        ensure!(message.matches(&format!("{}-", name(&set))).count() == machines, "{message}");
        let until = message.split_once("until ").and_then(|(_, rest)| rest.split_once(". "));
        Ok(until.context("it names no time")?.0.parse()?)
    })
    .await
}

async fn scales(rig: &Rig, set: &str) -> Result<()> {
    rig.scale(set, 4).await?;
    rig.until("a fourth Machine", async || holds!(made(rig, set)? == 7)).await;
    rig.scale(set, 2).await?;
    held(rig, set, 2).await;
    Ok(())
}

async fn mend(rig: &Rig, set: &str) -> Result<()> {
    let mended = json!({"metadata": {"annotations": {STATIC: null}}});
    let mended = with(mended, provider_spec(json!({"numCores": 1})));
    rig.patch(Sets, set, json!({"spec": {"template": mended}})).await?;
    rig.until("two replacements", async || holds!(made(rig, set)? >= 9)).await;
    Ok(())
}

async fn recovers(rig: &Rig, set: &str, end: Timestamp) -> Result<()> {
    let machines = rig.settled(set, 2).await;
    assert!(condition(&rig.get(Sets, set).await?, "Waiting").is_null());
    assert_eq!(made(rig, set)?, 9);
    for machine in &machines {
        let born: Timestamp = text(&machine["metadata"]["creationTimestamp"]).parse()?;
        assert!(born < end, "{set} waited its back-off out");
    }

    // One that has worked is replaced at once.
    let lost = name(&machines[0]);
    rig.destroy_instance(lost).await?;
    rig.mark_unreachable(lost, async || Ok(rig.find(Machines, lost).await?.is_none())).await;
    rig.settled(set, 2).await;
    Ok(())
}

/// Three sets of three, each with a bad template and something that would replace all its Machines.
async fn bad_sets() -> Result<Rig> {
    let cluster = lab::Cluster::builder().audit_log();
    let rig = Setup { cluster, ..Setup::default() }.start().await?;
    let invalid = provider_spec(json!({"numCores": 0}));
    let opt_in = annotation("millwright.dev/replace-failed", "true");
    let impatient = json!({"maxUnhealthy": "100%", "nodeStartupTimeout": "1s"});
    rig.create(Checks, &check("fails", json!({"maxUnhealthy": "100%"}))).await?;
    rig.create(Checks, &check("never-joins", impatient)).await?;
    rig.create(Sets, &set_with("fails", 3, invalid.clone())).await?;
    rig.create(Sets, &set_with("never-joins", 3, annotation(STATIC, "absent"))).await?;
    rig.create(Sets, &with(set_with("unchecked", 3, invalid), opt_in)).await?;
    Ok(rig)
}

#[tokio::test]
async fn a_bad_template_makes_six_machines_for_three_in_its_first_minute() -> Result<()> {
    let rig = bad_sets().await?;
    // The minute is what is measured, so there is no condition to wait on.
    tokio::time::sleep(Duration::from_secs(60)).await;
    for set in SETS {
        assert_eq!(made(&rig, set)?, 6, "{set}");
    }
    Ok(())
}

#[tokio::test]
async fn a_back_off_outlasts_a_restart_and_a_mended_template_resumes_at_once() -> Result<()> {
    let mut rig = bad_sets().await?;
    let mut ends = Vec::new();
    for set in SETS {
        ends.push(held(&rig, set, 3).await);
        rig.event(set, "ReplacementBackOff").await;
    }
    rig.explained(Checks, "never-joins", "Waiting", "ReplacementBackOff").await;
    rig.event("unchecked", "MachineDeleted").await;

    // The new process has judged the Machines once it has put back the conditions taken from it.
    rig.controller.kill();
    let blank = json!({"status": {"conditions": null}});
    rig.patch(Checks, "fails/status", blank.clone()).await?;
    rig.patch(Sets, "unchecked/status", blank).await?;
    rig.controller.restart()?;
    rig.explained(Checks, "fails", "Waiting", "ReplacementBackOff").await;
    for (set, end) in SETS.into_iter().zip(&ends) {
        assert_eq!((held(&rig, set, 3).await, made(&rig, set)?), (*end, 6), "{set}");
    }

    try_join_all(SETS.map(|set| scales(&rig, set))).await?;
    // The first alone, so that nothing but the edit wakes its check.
    mend(&rig, SETS[0]).await?;
    tokio::try_join!(mend(&rig, SETS[1]), mend(&rig, SETS[2]))?;
    try_join_all(SETS.into_iter().zip(ends).map(|(set, end)| recovers(&rig, set, end))).await?;
    Ok(())
}
