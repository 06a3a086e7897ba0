//! What the real kubectl, garbage collector and namespace controller do to Machines.

use std::time::Duration;

use crate::rig::{tap::Fault, *};

/// Runs a kubectl command on a file that holds `object`.
async fn send(rig: &Rig, command: &str, object: &Value) -> Result<String> {
    let file = rig.cluster.dir().join("manifest.json");
    std::fs::write(&file, object.to_string())?;
    rig.kubectl(&format!("{command} --filename={}", file.display())).await
}

/// With a controller that watches every namespace, and Kubernetes' own controllers.
async fn across_namespaces(setup: Setup) -> Result<Rig> {
    let cluster = lab::Cluster::builder().controller_manager();
    let mut rig = Setup { cluster, ..setup }.start().await?;
    rig.controller.kill();
    let args = ["--namespace=", "--resync-period=1h", "--provider", &rig.provider_url];
    rig.controller = rig.another_controller("everywhere", &args)?;
    rig.cluster.create_namespace("other").await?;
    Ok(rig)
}

/// As `kubectl get -o yaml` shows it, less what `kubectl create` would refuse.
fn exported(object: &Value) -> Value {
    with(object.clone(), json!({"metadata": {"resourceVersion": null}}))
}

#[tokio::test]
async fn a_replace_ends_as_an_apply_would() -> Result<()> {
    let rig = Setup { kubemark: vec!["--no-tokens"], ..Setup::tapped() }.start().await?;
    rig.tap
        .spoil(|call| (call.verb == "Create").then_some(Fault::LandLate(Duration::from_secs(8))));
    rig.create(Machines, &machine("m")).await?;
    rig.until("the create", async || holds!(!rig.tap.calls("m").is_empty())).await;
    rig.tap.mend();
    // The controller writes meanwhile, and kubectl then gives up with a conflict.
    let replace = async |manifest: &Value| {
        rig.until("the replace", async || send(&rig, "replace", manifest).await).await
    };
    replace(&machine("m")).await;
    let running = rig.phase("m", "Running").await;

    let hook = json!({"lifecycleHooks": {"preDrain": [{"name": "Hold", "owner": "test"}]}});
    replace(&with(machine("m"), json!({"spec": hook}))).await;
    rig.until("what it dropped to be back", async || {
        let now = rig.get(Machines, "m").await?;
        ensure!(now["metadata"]["finalizers"] == running["metadata"]["finalizers"]);
        holds!(now["spec"]["providerID"] == running["spec"]["providerID"])
    })
    .await;
    assert_eq!(rig.tap.verbs("m").iter().filter(|verb| **verb == "Create").count(), 1);

    let policy = lab::repo_root().join("deploy/gitops.yaml");
    rig.kubectl(&format!("apply --filename={}", policy.display())).await?;
    rig.delete(Machines, "m").await?;
    rig.until("a replace to be refused", async || {
        let refusal = send(&rig, "replace --dry-run=server", &machine("m")).await.err();
        holds!(format!("{refusal:?}").contains("leave its instance running"), "{refusal:?}")
    })
    .await;
    rig.patch(Machines, "m", json!({"spec": {"lifecycleHooks": null}})).await?;
    rig.gone(Machines, "m").await;
    rig.kubectl(&format!("delete --filename={}", policy.display())).await?;
    rig.ledger.assert_one_each(1);
    rig.require_nothing_left().await
}

#[tokio::test]
async fn a_copy_in_another_namespace_just_goes() -> Result<()> {
    let mut rig = across_namespaces(Setup::tapped()).await?;
    let original = rig.run(machine("m")).await?;
    rig.namespace = "other";
    let copy = with(exported(&original), json!({"metadata": {"namespace": "other"}}));
    rig.create(Machines, &copy).await?;
    assert_says(&rig.waiting("m", "InstanceTaken").await, &[&format!("Machine {NAMESPACE}/m;")]);
    rig.delete(Machines, "m").await?;
    rig.gone(Machines, "m").await;
    assert_eq!(rig.tap.verbs("m"), ["Create"]);
    assert_eq!(rig.get(Nodes, "m").await?["spec"]["unschedulable"], Value::Null);

    rig.namespace = NAMESPACE;
    rig.delete(Machines, "m").await?;
    rig.gone(Machines, "m").await;
    rig.require_nothing_left().await
}

#[tokio::test]
async fn a_restore_with_stale_owners_keeps_its_instances_and_can_take_them_back() -> Result<()> {
    let cluster = lab::Cluster::builder().controller_manager();
    let mut rig = Setup { cluster, ..Setup::default() }.start().await?;
    rig.create(Sets, &set("s", 2)).await?;
    let backup = rig.settled("s", 2).await;

    // The objects are lost, and the instances run on.
    rig.controller.kill();
    rig.delete(Sets, "s").await?;
    for machine in names(&backup) {
        rig.patch(Machines, machine, json!({"metadata": {"finalizers": null}})).await?;
        rig.gone(Machines, machine).await;
    }
    for machine in &backup {
        rig.create(Machines, &exported(machine)).await?;
    }
    rig.until("the garbage collector", async || {
        let machines = rig.list(Machines).await?;
        holds!(machines.iter().all(|it| it["metadata"]["deletionTimestamp"].is_string()))
    })
    .await;
    rig.controller.restart()?;
    for machine in names(&backup) {
        rig.gone(Machines, machine).await;
        assert_says(
            &rig.event(machine, "InstanceKept").await,
            &["without metadata.ownerReferences"],
        );
    }
    assert_eq!((rig.list(Instances).await?.len(), rig.list(Nodes).await?.len()), (2, 2));

    for machine in &backup {
        let ownerless = json!({"metadata": {"ownerReferences": null}});
        rig.create(Machines, &with(exported(machine), ownerless)).await?;
    }
    rig.create(Sets, &set("s", 2)).await?;
    assert_eq!(names(&rig.settled("s", 2).await), names(&backup));
    rig.ledger.assert_one_each(2);
    rig.delete(Sets, "s").await?;
    for machine in names(&backup) {
        rig.gone(Machines, machine).await;
    }
    rig.require_nothing_left().await
}

#[tokio::test]
async fn a_deleted_namespace_takes_its_instances_with_it() -> Result<()> {
    let mut rig = across_namespaces(Setup { password: Some("right"), ..Setup::default() }).await?;
    rig.namespace = "other";
    let credentials = secret("cloud", "password", "right");
    rig.create(Secrets, &credentials).await?;
    // The hook keeps the Machine until its Secret has gone.
    let hook =
        json!({"spec": {"lifecycleHooks": {"preDrain": [{"name": "Hold", "owner": "test"}]}}});
    rig.run(with(machine_with("m", json!({"credentialsSecret": {"name": "cloud"}})), hook)).await?;

    // Nothing stands in the way of a rotation.
    rig.delete(Secrets, "cloud").await?;
    rig.create(Secrets, &credentials).await?;
    rig.kubectl("delete namespace other --wait=false").await?;
    rig.gone(Secrets, "cloud").await;
    rig.waiting("m", "PreDrainHook").await;
    rig.patch(Machines, "m", json!({"spec": {"lifecycleHooks": null}})).await?;
    rig.gone(Machines, "m").await;
    rig.require_nothing_left().await
}

/// The API server takes a moment to load a policy. This tries it in a namespace that finalizers keep.
async fn await_credentials_policy(rig: &mut Rig) -> Result<()> {
    let namespace = std::mem::replace(&mut rig.namespace, "probe");
    let kept = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    rig.cluster.create_namespace("probe").await?;
    rig.create(Secrets, &with(secret("s", "key", "value"), kept.clone())).await?;
    rig.create(Machines, &with(machine("probe"), kept)).await?;
    rig.kubectl("delete namespace probe --wait=false").await?;
    rig.until("the policy to be at work", async || {
        holds!(rig.kubectl("delete secret s --dry-run=server").await.is_err())
    })
    .await;
    rig.patch(Machines, "probe", json!({"metadata": {"finalizers": null}})).await?;
    rig.namespace = namespace;
    Ok(())
}

#[tokio::test]
async fn a_namespace_that_is_deleted_while_the_controller_is_down_strands_nothing() -> Result<()> {
    let mut rig = across_namespaces(Setup { password: Some("right"), ..Setup::default() }).await?;
    let policies = format!("--filename={}", lab::repo_root().join("deploy/gitops.yaml").display());
    rig.kubectl(&format!("apply {policies}")).await?;
    rig.namespace = "other";
    let credentials = secret("cloud", "password", "right");
    rig.create(Secrets, &credentials).await?;
    rig.run(machine_with("m", json!({"credentialsSecret": {"name": "cloud"}}))).await?;
    // The policy does not stand in the way of a rotation.
    rig.delete(Secrets, "cloud").await?;
    rig.create(Secrets, &credentials).await?;

    rig.controller.kill();
    await_credentials_policy(&mut rig).await?;
    rig.kubectl("delete namespace other --wait=false").await?;
    rig.until("the Secret to be held back", async || {
        let said = rig.kubectl("get namespace other --output=json").await?;
        holds!(said.contains("may need this Secret"), "{said}")
    })
    .await;
    rig.controller.restart()?;
    rig.gone(Machines, "m").await;
    rig.gone(Secrets, "cloud").await;
    rig.require_nothing_left().await?;
    rig.kubectl(&format!("delete {policies}")).await.map(drop)
}

#[tokio::test]
async fn a_set_that_was_restored_with_a_stale_owner_adopts_no_machine() -> Result<()> {
    let rig = Setup::default().start().await?;
    let restored = set("s", 1);
    let labels = &restored["spec"]["template"]["metadata"]["labels"];
    rig.run(with(machine("m"), json!({"metadata": {"labels": labels}}))).await?;
    let stale = json!([{
        "apiVersion": restored["apiVersion"], "kind": "MachineDeployment", "name": "d", "uid": "earlier", "controller": true,
    }]);
    rig.create(Sets, &with(restored, json!({"metadata": {"ownerReferences": stale}}))).await?;
    rig.until("the set to explain itself", async || {
        let owners = rig.get(Machines, "m").await?["metadata"]["ownerReferences"].clone();
        assert!(owners.is_null(), "the garbage collector would delete it with its set");
        let status = rig.get(Sets, "s").await?["status"].to_string();
        holds!(status.contains("an earlier MachineDeployment d"), "{status}")
    })
    .await;

    rig.patch(Sets, "s", json!({"metadata": {"ownerReferences": null}})).await?;
    assert_eq!(names(&rig.settled("s", 1).await), ["m"]);
    Ok(())
}

#[tokio::test]
async fn a_deletion_waits_while_the_provider_denies_a_live_node_s_instance() -> Result<()> {
    let rig = Setup::tapped().start().await?;
    rig.run(machine("m")).await?;
    rig.tap.spoil(|_| Some(Fault::Deny));
    rig.delete(Machines, "m").await?;
    assert_says(&rig.waiting("m", "InstanceAbsentNodeReady").await, &["deletion waits", "account"]);
    assert!(!rig.tap.verbs("m").contains(&"Delete"));
    rig.tap.mend();
    rig.gone(Machines, "m").await;
    rig.require_nothing_left().await
}
