//! The condition `CanLaunch`.

use crate::{capacity::CPU, rig::*};

const CAN_LAUNCH: &str = "CanLaunch";

fn template(image: &str, network: &str) -> Value {
    provider_spec(
        json!({"image": image, "network": network, "credentialsSecret": {"name": "login"}}),
    )
}

async fn start(setup: Setup) -> Result<Rig> {
    let kubemark = vec!["--images=os,newer", "--networks=lan"];
    Setup { kubemark, password: Some("right-horse"), tapped: true, ..setup }.start().await
}

#[tokio::test]
async fn empty_sets_on_openshifts_crds_say_what_would_stop_a_launch() -> Result<()> {
    let Some(corpus) = lab::corpus() else { return Ok(()) };
    let rig = start(Setup { crds: corpus.join("crds/machine-api"), ..Setup::default() }).await?;
    rig.create(Sets, &set_with("wrong", 0, template("so", "nal"))).await?;
    rig.create(Sets, &set_with("sound", 0, template("os", "lan"))).await?;
    let why = rig.explained(Sets, "sound", CAN_LAUNCH, "SecretMissing").await;
    assert_says(&why, &["credentialsSecret", "Secret login"]);
    assert_says(&rig.event("sound", "CannotLaunch").await, &["Secret login"]);
    assert_eq!(rig.tap.checks(""), 0);

    rig.create(Secrets, &secret("login", "password", "right-horse")).await?;
    rig.explained(Sets, "sound", CAN_LAUNCH, "CheckPassed").await;
    let why = rig.explained(Sets, "wrong", CAN_LAUNCH, "CheckFailed").await;
    assert_says(&why, &["image: ", "network: "]);
    let wrong = rig.get(Sets, "wrong").await?;
    assert!(
        condition(&wrong, "Ready")["status"] == "True" && condition(&wrong, "Stalled").is_null()
    );

    // A `Capacity` call that was still to come might be the one that is refused, and no `Check` would follow.
    for set in ["sound", "wrong"] {
        rig.until("its capacity", async || {
            holds!(rig.get(Sets, set).await?["metadata"]["annotations"][CPU].is_string())
        })
        .await;
    }

    // The cloud's password changes. It is refused once, and a launch shows when the cloud has been mended.
    let password_file = rig.cluster.dir().join("password");
    std::fs::write(&password_file, "another")?;
    rig.patch(Secrets, "login", label("touched", "yes")).await?;
    for set in ["sound", "wrong"] {
        rig.until("the password to be blamed", async || {
            let found = condition(&rig.get(Sets, set).await?, CAN_LAUNCH).clone();
            holds!(text(&found["message"]).starts_with("credentialsSecret: "), "{found}")
        })
        .await;
    }
    assert_eq!(rig.tap.checks(""), 3);
    std::fs::write(&password_file, "right-horse")?;
    rig.scale("sound", 1).await?;
    rig.explained(Sets, "sound", CAN_LAUNCH, "CheckPassed").await;

    // It changes again, and the Secret stays as it is.
    std::fs::write(&password_file, "another")?;
    rig.scale("sound", 2).await?;
    assert_says(
        &rig.explained(Sets, "sound", CAN_LAUNCH, "CheckFailed").await,
        &["credentialsSecret: "],
    );
    Ok(())
}

#[tokio::test]
async fn like_templates_share_one_check_and_a_restart_changes_no_condition() -> Result<()> {
    let mut rig = start(Setup::default()).await?;
    rig.create(Secrets, &secret("login", "password", "right-horse")).await?;
    let deployment = set_with("rolled", 0, template("os", "lan"));
    rig.create(Deployments, &with(deployment, json!({"kind": "MachineDeployment"}))).await?;
    rig.create(Sets, &set_with("alike", 0, template("os", "lan"))).await?;
    let reasons_become = async |rig: &Rig, wanted: &[&str]| {
        rig.until("the conditions", async || {
            let all = [rig.list(Sets).await?, rig.list(Deployments).await?].concat();
            let mut found =
                Vec::from_iter(all.iter().map(|it| text(&condition(it, CAN_LAUNCH)["reason"])));
            found.sort();
            ensure!(found == wanted, "{found:?}");
            Ok(Vec::from_iter(all.iter().map(|it| condition(it, CAN_LAUNCH).clone())))
        })
        .await
    };
    reasons_become(&rig, &["CheckPassed"; 3]).await;
    assert_eq!(rig.tap.checks(""), 1);

    // The deployment's old set is now only history.
    rig.patch(Deployments, "rolled", json!({"spec": {"template": template("so", "lan")}})).await?;
    let settled = ["", "CheckFailed", "CheckFailed", "CheckPassed"];
    let before = reasons_become(&rig, &settled).await;
    assert_eq!(rig.tap.checks(""), 2);

    rig.controller.restart()?;
    rig.until("both to be asked again", async || holds!(rig.tap.checks("") == 4)).await;
    rig.create(Sets, &set_with("later", 0, template("newer", "lan"))).await?;
    rig.explained(Sets, "later", CAN_LAUNCH, "CheckPassed").await;
    rig.delete(Sets, "later").await?;
    assert_eq!(reasons_become(&rig, &settled).await, before);
    assert_eq!(rig.tap.checks(""), 5);
    Ok(())
}
