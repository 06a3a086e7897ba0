//! Drains. Their order, and budgets, are in `promises` and `main_job`.

use crate::rig::*;

async fn run_pod(rig: &Rig, pod: Value) -> Result<()> {
    rig.create(Pods, &pod).await?;
    rig.until("the pod to run", async || {
        holds!(rig.get(Pods, name(&pod)).await?["status"]["phase"] == "Running")
    })
    .await;
    Ok(())
}

/// A Machine of this name with a pod that cannot be evicted.
async fn run_blocked(rig: &Rig, machine: Value) -> Result<()> {
    let name = name(&machine);
    rig.run(machine.clone()).await?;
    run_pod(rig, pod(name, name)).await?;
    rig.cluster.apply(&strict_budget(name, name)).await.map(drop)
}

#[tokio::test]
async fn daemon_and_mirror_pods_stay_and_all_others_are_evicted() -> Result<()> {
    let rig = Setup::default().start().await?;
    rig.run(machine("m")).await?;
    let owner = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true}]);
    run_pod(&rig, with(pod("daemon", "m"), json!({"metadata": {"ownerReferences": owner}})))
        .await?;
    rig.create(Pods, &with(pod("mirror", "m"), annotation("kubernetes.io/config.mirror", "x")))
        .await?;
    run_pod(
        &rig,
        with(pod("scratch", "m"), json!({"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}})),
    )
    .await?;
    run_pod(
        &rig,
        with(pod("slow", "m"), json!({"metadata": {"finalizers": ["example.com/hold"]}})),
    )
    .await?;
    rig.create(Pods, &pod("elsewhere", "another-node")).await?;

    rig.delete(Machines, "m").await?;
    assert_says(&rig.waiting("m", "PodsTerminating").await, &["default/slow"]);
    assert_eq!(rig.instances_of("m").await?.len(), 1);
    rig.patch(Pods, "slow", json!({"metadata": {"finalizers": null}})).await?;
    rig.gone(Machines, "m").await;
    assert_eq!(names(&rig.list(Pods).await?), ["daemon", "elsewhere", "mirror"]);
    rig.require_nothing_left().await
}

#[tokio::test]
async fn blocked_drains_hold_up_no_other_and_can_be_skipped_or_limited() -> Result<()> {
    let rig = Setup { cluster: lab::Cluster::builder().controller_manager(), ..Setup::default() }
        .start()
        .await?;
    for name in ["excluded", "limited", "mistyped"] {
        run_blocked(&rig, machine(name)).await?;
        rig.delete(Machines, name).await?;
        rig.waiting(name, "EvictionRefused").await;
    }
    rig.run(machine("free")).await?;
    rig.delete(Machines, "free").await?;
    rig.gone(Machines, "free").await;

    rig.patch(Machines, "mistyped", annotation("millwright.dev/drain-timeout", "soon")).await?;
    rig.patch(Machines, "excluded", annotation("machine.openshift.io/exclude-node-draining", ""))
        .await?;
    rig.patch(Machines, "limited", annotation("millwright.dev/drain-timeout", "5s")).await?;
    rig.gone(Machines, "excluded").await;
    rig.gone(Machines, "limited").await;
    rig.event("excluded", "DrainSkipped").await;
    assert_says(&rig.event("limited", "DrainTimedOut").await, &["default/limited"]);
    let drained = rig.explained(Machines, "mistyped", "Drained", "DrainError").await;
    assert_says(&drained, &["drain-timeout is ignored", "\"soon\""]);
    Ok(())
}

#[tokio::test]
async fn an_unreachable_node_is_not_waited_for() -> Result<()> {
    let rig = Setup::tapped().start().await?;
    rig.run(machine("m")).await?;
    run_pod(
        &rig,
        with(pod("stuck", "m"), json!({"metadata": {"finalizers": ["example.com/hold"]}})),
    )
    .await?;
    let volumes =
        json!({"status": {"volumesAttached": [{"name": "disk", "devicePath": "/dev/sdb"}]}});
    rig.patch(Nodes, "m/status", volumes).await?;
    rig.delete(Machines, "m").await?;
    rig.waiting("m", "PodsTerminating").await;

    rig.destroy_instance("m").await?;
    rig.mark_unreachable("m", async || Ok(rig.find(Machines, "m").await?.is_none())).await;
    assert!(rig.find(Pods, "stuck").await?.is_some());
    let last = rig.tap.calls("m").pop().context("no call")?;
    assert_eq!((last.verb, last.volumes_attached), ("Delete", true));
    rig.require_nothing_left().await
}

#[tokio::test]
async fn a_pod_that_comes_back_or_has_lost_its_instance_holds_no_drain() -> Result<()> {
    let rig = Setup::whole().start().await?;
    rig.run(machine("m")).await?;
    let template = with(pod("web", ""), json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template},
    });
    rig.cluster.apply(&deployment.to_string()).await?;
    rig.until("its pod to run", async || {
        holds!(rig.list(Pods).await?.iter().any(|pod| pod["status"]["phase"] == "Running"))
    })
    .await;
    // It keeps the drain going until the Deployment's next pod has come back.
    let slow = with(pod("slow", "m"), json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    run_pod(&rig, slow).await?;
    let before = rig.list(Pods).await?;
    rig.delete(Machines, "m").await?;
    rig.until("a pod to come back", async || {
        let is_back = |pod: &Value| {
            !names(&before).contains(&name(pod)) && pod["status"]["phase"] == "Running"
        };
        holds!(rig.list(Pods).await?.iter().any(is_back))
    })
    .await;
    rig.patch(Pods, "slow", json!({"metadata": {"finalizers": null}})).await?;
    rig.gone(Machines, "m").await;
    rig.cluster.kubectl(&["-n", "default", "delete", "deployment", "web"]).await?;

    rig.run(machine("lost")).await?;
    run_pod(
        &rig,
        with(pod("db", "lost"), json!({"spec": {"tolerations": [{"operator": "Exists"}]}})),
    )
    .await?;
    rig.cluster.apply(&strict_budget("db", "db")).await?;
    rig.delete(Machines, "lost").await?;
    rig.waiting("lost", "EvictionRefused").await;
    rig.destroy_instance("lost").await?;
    rig.mark_unreachable("lost", async || Ok(rig.find(Machines, "lost").await?.is_none())).await;
    assert_says(&rig.event("lost", "DrainSkipped").await, &["went with its instance"]);
    rig.require_nothing_left().await
}

#[tokio::test]
async fn control_plane_nodes_drain_one_at_a_time() -> Result<()> {
    let mut rig = Setup::default().start().await?;
    let all = ["a", "b", "c"];
    for name in all {
        let role = json!({"spec": label("node-role.kubernetes.io/control-plane", "")});
        let hook = json!({"spec": {"lifecycleHooks": {"preTerminate": [{"name": "Etcd", "owner": "tests"}]}}});
        let overruled = annotation("millwright.dev/ignore-quorum", "true");
        rig.run(with(with(with(machine(name), role), hook), overruled)).await?;
    }
    // So that all three are planned in the same moment.
    rig.controller.kill();
    for name in all {
        rig.delete(Machines, name).await?;
    }
    rig.controller.restart()?;

    for left in (1..=all.len()).rev() {
        let first = rig
            .until("one to drain and the rest to wait", async || {
                let (machines, nodes) = (rig.list(Machines).await?, rig.list(Nodes).await?);
                assert!(
                    nodes.iter().filter(|node| node["spec"]["unschedulable"] == true).count() <= 1
                );
                let waiting = |reason: &'static str| {
                    machines.iter().filter(move |m| condition(m, "Waiting")["reason"] == reason)
                };
                ensure!(machines.len() == left && waiting("ControlPlaneBusy").count() == left - 1);
                Ok(name(waiting("PreTerminateHook").next().context("none is drained")?).to_owned())
            })
            .await;
        rig.patch(Machines, &first, json!({"spec": {"lifecycleHooks": null}})).await?;
        rig.gone(Machines, &first).await;
    }
    rig.require_nothing_left().await
}
