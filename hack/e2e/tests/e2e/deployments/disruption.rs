//! A rollout and a config reboot on the same Nodes, with both real controllers under their shipped roles.

use std::{collections::BTreeSet, convert::Infallible, fs, pin::pin, time::Duration};

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use lab::Process;

use super::pool::{Pool, cores, limits};
use crate::{
    cli::{HELD_UP, says},
    rig::*,
};

const BUDGETS: Kind = Other("apis/millwright.dev/v1", "machinedisruptionbudgets");
const PREFIX: &str = "machineconfiguration.openshift.io";

/// Starts machine config's controller, with a pool of every Node.
async fn start_config(rig: &Rig) -> Result<Process> {
    let roles = lab::repo_root().join("deploy/operator/machine-config-roles.yaml");
    rig.cluster.apply(&fs::read_to_string(roles)?).await?;
    let spec = json!({
        "machineConfigSelector": {"matchLabels": {"role": "worker"}},
        "nodeSelector": {"matchLabels": {"kubernetes.io/os": "linux"}},
    });
    rig.cluster.apply(&config_object("MachineConfigPool", "worker", spec)).await?;
    rig.cluster.apply(&motd(0)).await?;
    let user = format!("system:serviceaccount:{NAMESPACE}:millwright-machine-config-controller");
    let kubeconfig = rig.cluster.kubeconfig_of_account(&user)?.display().to_string();
    rig.cluster.spawn("machine-config-controller", ["--kubeconfig", &kubeconfig])
}

fn config_object(kind: &str, name: &str, spec: Value) -> String {
    let metadata = json!({"name": name, "labels": {"role": "worker"}});
    json!({"apiVersion": format!("{PREFIX}/v1"), "kind": kind, "metadata": metadata, "spec": spec})
        .to_string()
}

/// A change of this needs a reboot.
fn motd(version: u8) -> String {
    let file = json!({"path": "/etc/motd", "contents": {"source": format!("data:,{version}")}});
    let config = json!({"ignition": {"version": "3.2.0"}, "storage": {"files": [file]}});
    config_object("MachineConfig", "motd", json!({"config": config}))
}

async fn config_pool(rig: &Rig) -> Result<Value> {
    Ok(serde_json::from_str(&rig.kubectl("get mcp worker -o json").await?)?)
}

/// Plays the daemons, since hollow Nodes have no disk. A reboot lasts until the next look.
async fn play_daemons(rig: &Rig) -> Result<Infallible> {
    let key = |name: &str| format!("{PREFIX}/{name}");
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        for node in rig.list(Nodes).await? {
            let has =
                |name| node["metadata"]["annotations"][key(name)].as_str().unwrap_or_default();
            let desired = has("desiredConfig");
            let drain = format!("drain-{desired}");
            let report = if has("state").is_empty() {
                let born_with = &config_pool(rig).await?["spec"]["configuration"]["name"];
                json!({key("state"): born_with.as_str().map(|_| "Done"), key("currentConfig"): born_with})
            } else if desired.is_empty() || desired == has("currentConfig") {
                continue;
            } else if has("lastAppliedDrain") == drain {
                let uncordon = format!("uncordon-{desired}");
                json!({key("state"): "Done", key("currentConfig"): desired, key("desiredDrain"): uncordon})
            } else {
                json!({key("state"): "Working", key("desiredDrain"): drain})
            };
            // The Node may have gone meanwhile.
            _ = rig.patch(Nodes, name(&node), json!({"metadata": {"annotations": report}})).await;
        }
    }
}

/// Fails as soon as fewer than this many Nodes take pods. The watch shows every state that they pass through.
async fn require_serving(rig: &Rig, least: usize) -> Result<Infallible> {
    let nodes = Api::<Node>::all(rig.cluster.client());
    let mut events = pin!(watcher(nodes, watcher::Config::default()).default_backoff());
    let mut serving = BTreeSet::new();
    while let Some(event) = events.try_next().await? {
        match event {
            watcher::Event::InitApply(node) => _ = serving.insert(node.name_any()),
            watcher::Event::Apply(node)
                if node.spec.as_ref().is_some_and(|it| it.unschedulable != Some(true)) =>
            {
                serving.insert(node.name_any());
            }
            watcher::Event::Apply(node) | watcher::Event::Delete(node) => {
                serving.remove(&node.name_any());
                ensure!(serving.len() >= least, "only {serving:?} take pods");
            }
            _ => {}
        }
    }
    anyhow::bail!("the watch has ended")
}

async fn until_updated(rig: &Rig, other_than: &Value) -> Value {
    rig.until("the pool to be updated", async || {
        let mut pool = config_pool(rig).await?;
        let status = &pool["status"];
        ensure!(
            status["configuration"]["name"] != *other_than && status["readyMachineCount"] == 3,
            "{status}"
        );
        ensure!(status["configuration"] == pool["spec"]["configuration"], "{status}");
        Ok(pool["status"]["configuration"]["name"].take())
    })
    .await
}

async fn pool_waits(rig: &Rig, reason: &str, words: &str) {
    rig.until(&format!("the pool to wait for {reason}"), async || {
        let pool = config_pool(rig).await?;
        let waiting = condition(&pool, "Waiting");
        holds!(
            waiting["reason"] == reason && text(&waiting["message"]).contains(words),
            "{waiting}"
        )
    })
    .await;
}

fn budget(spec: Value) -> Value {
    let spec = with(json!({"selector": {"matchLabels": {"set": "web"}}}), spec);
    let metadata = json!({"name": "workers", "namespace": NAMESPACE});
    json!({"apiVersion": "millwright.dev/v1", "kind": "MachineDisruptionBudget", "metadata": metadata, "spec": spec})
}

/// Runs `scenario` on three workers, of which no more than one may ever be out.
async fn on_three_workers(
    scenario: impl AsyncFnOnce(&Rig, &Pool<'_>, Value) -> Result<()>,
) -> Result<()> {
    let rig = Setup { kubemark: vec!["--boot-time=2s"], ..Setup::default() }.start().await?;
    let _config = start_config(&rig).await?;
    let pool = Pool::run(&rig, "web", 3, limits(0, 1)).await?;
    tokio::select! {
        Err(error) = play_daemons(&rig) => Err(error),
        Err(error) = require_serving(&rig, 2) => Err(error),
        ended = async { scenario(&rig, &pool, until_updated(&rig, &Value::Null).await).await } => ended,
    }
}

#[tokio::test]
async fn promise_11_a_reboot_and_a_rollout_have_one_node_out_with_no_budget() -> Result<()> {
    on_three_workers(async |rig, pool, config| {
        rig.cluster.apply(&motd(1)).await?;
        rig.until("a drain for the config", async || {
            holds!(rig.list(Nodes).await?.iter().any(|node| node["spec"]["unschedulable"] == true))
        })
        .await;
        pool.edit(cores(2)).await?;
        pool.has([0, 3]).await;
        pool.complete().await;
        until_updated(rig, &config).await;
        Ok(())
    })
    .await
}

#[tokio::test]
async fn promise_11_a_budget_keeps_both_to_its_window_and_its_one_place() -> Result<()> {
    on_three_workers(async |rig, pool, config| {
        // Only the budget is in their way.
        pool.edit(limits(0, 3)).await?;
        rig.kubectl(r#"patch mcp worker --type=merge -p {"spec":{"maxUnavailable":3}}"#).await?;
        let in_half_a_year = jiff::Timestamp::now() + Duration::from_hours(24 * 180);
        let schedule = in_half_a_year.strftime("0 12 %-d %-m *").to_string();
        let far_off = json!({"schedule": schedule, "duration": "4h", "timeZone": "Asia/Tokyo"});
        rig.create(BUDGETS, &budget(json!({"windows": [far_off]}))).await?;
        let opens = rig.until("the next window", async || {
            let next = rig.get(BUDGETS, "workers").await?["status"]["nextWindow"].take();
            Ok(next.as_str().context("there is none")?.to_owned())
        });
        let opens = opens.await;
        assert_eq!(opens, in_half_a_year.strftime("%FT03:00:00Z").to_string());

        let old = pool.has([3]).await[0].clone();
        let protected =
            with(pod("job", &old[0]), annotation("karpenter.sh/do-not-disrupt", "true"));
        rig.create(Pods, &protected).await?;
        the_plugin_foretells_the_waits(rig, &opens, &old[0]).await?;

        rig.cluster.apply(&motd(1)).await?;
        pool.edit(cores(2)).await?;
        pool.waits("OutsideWindow", &opens).await;
        pool_waits(rig, "OutsideWindow", &opens).await;
        let typo =
            json!({"windows": [{"schedule": "* * * * *", "duration": "1h", "timeZone": "Zurich"}]});
        rig.patch(BUDGETS, "workers", json!({"spec": typo})).await?;
        pool.waits("InvalidBudget", "spec.windows[0].timeZone").await;
        pool_waits(rig, "InvalidBudget", "spec.windows[0].timeZone").await;
        rig.explained(BUDGETS, "workers", "Ready", "InvalidBudget").await;
        assert_eq!(pool.has([3, 0]).await[0], old);

        let always = json!({"windows": [{"schedule": "* * * * *", "duration": "1h"}]});
        rig.patch(BUDGETS, "workers", json!({"spec": always})).await?;
        pool.waits("DoNotDisrupt", "Pod default/job").await;
        pool_waits(rig, "DoNotDisrupt", "Pod default/job").await;
        assert_eq!(pool.has([1, 2]).await[0], old[..1]);
        // No budget holds a person's cordon back, so the last replacement must have booted first.
        rig.until("three Nodes", async || holds!(rig.list(Nodes).await?.len() == 3)).await;
        rig.kubectl(&format!("cordon {}", old[0])).await?;
        rig.until("the budget to name the cordon", async || {
            let status = &rig.get(BUDGETS, "workers").await?["status"];
            let out = json!([{"name": old[0], "reason": "Cordoned"}]);
            holds!(status["outOfService"] == out && status["disruptionsAllowed"] == 0, "{status}")
        })
        .await;

        rig.patch(Pods, "job", annotation("karpenter.sh/do-not-disrupt", "false")).await?;
        pool.has([0, 3]).await;
        until_updated(rig, &config).await;
        Ok(())
    })
    .await
}

async fn the_plugin_foretells_the_waits(rig: &Rig, opens: &str, protected: &str) -> Result<()> {
    let save = |file: &str, text: String| fs::write(rig.cluster.dir().join(file), text);
    let mut deployment = with(rig.get(Deployments, "web").await?, json!({"spec": cores(2)}));
    deployment["metadata"] = json!({"name": "web", "namespace": NAMESPACE});
    deployment["status"].take();
    save("web.json", deployment.to_string())?;
    let plan = says(rig, "plan -f web.json", HELD_UP).await?;
    let pod = format!("Pod default/job on Node {protected}");
    assert_says(&plan, &["would wait", opens, "2 to remove", "no fewer than 2 available", &pod]);

    save("motd.json", motd(1))?;
    let diff = says(rig, "config diff worker -f motd.json", HELD_UP).await?;
    assert_says(&diff, &["held up", opens, "allows 1 Machine out of service at a time"]);

    // A budget among the files counts as applied.
    let wider = budget(json!({"maxUnavailable": 2, "windows": []}));
    save("budget.json", wider.to_string())?;
    let plan = says(rig, "plan -f web.json -f budget.json", HELD_UP).await?;
    assert_says(&plan, &["no fewer than 1 available", "allows 2 Machines"]);
    holds!(!plan.contains("would wait"), "{plan}")
}

#[tokio::test]
async fn machines_are_renewed_under_max_age_with_none_missing() -> Result<()> {
    let rig = Setup::default().start().await?;
    // The example selects other Machines, and so holds these back in no way.
    let example = lab::repo_root().join("examples/kubemark/disruption-budget.yaml");
    rig.cluster.apply(&fs::read_to_string(example)?).await?;
    rig.explained(BUDGETS, "web", "Ready", "NoMachines").await;

    let pool = Pool::run(&rig, "web", 2, json!({})).await?;
    let [old] = pool.has([2]).await;
    let renewed = async {
        pool.edit(json!({"maxAge": "5s"})).await?;
        for machine in &old {
            rig.gone(Machines, machine).await;
        }
        holds!(pool.sets().await?.len() == 1)
    };
    tokio::select! {
        Err(error) = require_serving(&rig, 2) => return Err(error),
        renewed = renewed => renewed?,
    }
    assert_says(&rig.event("web", "RenewingMachine").await, &["maxAge"]);
    Ok(())
}
