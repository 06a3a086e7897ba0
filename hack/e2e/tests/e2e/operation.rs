//! Running the controller: election, probes, metrics, logs and flags.

use std::time::{Duration, Instant};

use lab::{Process, Signal};

use crate::rig::*;

const LEASE: &str = "millwright-machine-controller";

async fn says(rig: &Rig, controller: &Process, words: &str) {
    rig.until(words, async || holds!(controller.log().contains(words))).await;
}

#[tokio::test]
async fn a_leader_hands_over_at_once_and_a_frozen_one_never_acts_again() -> Result<()> {
    let cluster = lab::Cluster::builder().audit_log();
    let mut rig =
        Setup { cluster, controller: vec!["--leader-elect"], ..Setup::default() }.start().await?;
    let args = ["--leader-elect=true", "--provider", &rig.provider_url];
    let writes_of = |rig: &Rig, user: &str| {
        let requests = rig.cluster.audit()?.into_iter();
        anyhow::Ok(
            requests.filter(|r| r.user == user && r.is_write() && r.resource != "leases").count(),
        )
    };
    says(&rig, &rig.controller, "serving").await;
    let mut second = rig.another_controller("second", &args)?;
    says(&rig, &second, "waiting to lead").await;
    rig.run(machine("under-the-first")).await?;
    assert_eq!(writes_of(&rig, "second")?, 0);

    let stopped = Instant::now();
    assert!(rig.controller.terminate().await?.success());
    says(&rig, &second, "leading").await;
    assert!(stopped.elapsed() < Duration::from_secs(10), "it waited for the Lease to expire");
    says(&rig, &second, "serving").await;

    second.signal(Signal::SIGSTOP)?;
    let _third = rig.another_controller("third", &args)?;
    // The frozen leader's watches fill with work that it would do on waking.
    rig.create(Sets, &set("s", 3)).await?;
    rig.settled("s", 3).await;
    second.signal(Signal::SIGCONT)?;
    assert!(!second.wait(PATIENCE).await?.success());
    assert_says(&second.log(), &["stopped leading"]);
    assert_eq!(writes_of(&rig, "second")?, 0);
    assert_eq!(rig.get(Leases, LEASE).await?["spec"]["leaseTransitions"], 2);
    rig.ledger.assert_one_each(4);
    Ok(())
}

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_before_its_lease_expires() -> Result<()> {
    let mut rig = Setup::default().start().await?;
    rig.controller.kill();
    let gateway = lab::Gateway::start(&rig.cluster, rig.cluster.kubeconfig()).await?;
    let mut leader = rig.another_controller(
        "cut-off",
        &["--leader-elect", "--kubeconfig", &gateway.kubeconfig, "--provider", &rig.provider_url],
    )?;
    says(&rig, &leader, "serving").await;
    drop(gateway);

    assert!(!leader.wait(PATIENCE).await?.success());
    let ended = jiff::Timestamp::now();
    let lease = rig.get(Leases, LEASE).await?["spec"].take();
    let held_for = ended.duration_since(text(&lease["renewTime"]).parse()?).as_secs();
    assert!(Some(held_for) < lease["leaseDurationSeconds"].as_i64(), "it acted for {held_for} s");
    Ok(())
}

#[tokio::test]
async fn probes_metrics_and_logs_tell_what_is_going_on() -> Result<()> {
    let mut rig = Setup { kubemark: vec!["--max-instances=2"], ..Setup::default() }.start().await?;
    let (health, metrics) =
        (format!("127.0.0.1:{}", lab::free_port()?), format!("127.0.0.1:{}", lab::free_port()?));
    rig.kubectl("delete crd machinesets.machine.openshift.io").await?;
    let args = [
        "--provider",
        &rig.provider_url,
        "--health-addr",
        &health,
        "--metrics-bind-address",
        &metrics,
        "--log-format=json",
    ];
    rig.controller = rig.another_controller("watched", &args)?;
    let answers = async |address: &str, path: &str, words: &[&str]| {
        rig.until(&format!("{path} to say {words:?}"), async || {
            let reply = http_get(address, path).await?;
            holds!(words.iter().all(|word| reply.contains(word)), "it says {reply}")
        })
        .await;
    };
    answers(&health, "/healthz", &["200 OK"]).await;
    answers(&health, "/readyz", &["503", "MachineSets", "deploy/crds"]).await;
    rig.cluster.install_crds(lab::repo_root().join("deploy/crds")).await?;
    answers(&health, "/readyz", &["200 OK"]).await;

    rig.create(Sets, &set("s", 3)).await?;
    rig.create(Machines, &with(machine("odd"), json!({"spec": {"providerID": "a\"b\\c"}}))).await?;
    let set = format!(r#"{{name="s",namespace="{NAMESPACE}"}}"#);
    let series = [
        "\nmapi_machine_items 4\n",
        "\nmapi_machineset_items 1\n",
        &format!("\nmapi_machine_set_status_replicas{set} 3\n"),
        &format!("\nmapi_machine_set_status_replicas_ready{set} 2\n"),
        &format!("\nmapi_machine_set_status_replicas_available{set} 2\n"),
        "\nmapi_machineset_created_timestamp_seconds{name=\"s\"",
        "\nmapi_machine_created_timestamp_seconds{name=\"s-",
        r#"spec_provider_id="a\"b\\c""#,
        "\nmapi_machine_phase_transition_seconds_count{phase=\"Running\"} 2\n",
        "\nmapi_instance_create_failed{name=\"s-",
        "\nmapi_mao_collector_up{kind=\"mapi_machine_items\"} 1\n",
        "\nmillwright_provider_call_seconds_count{provider=\"kubemark\",call=\"Create\"}",
        "\nmillwright_provider_call_errors_total{provider=\"kubemark\",call=\"Create\",kind=\"NoCapacity\"}",
        &format!("\nmillwright_provider_up{{url=\"{}\"}} 1\n", rig.provider_url),
    ];
    answers(&metrics, "/metrics", &series).await;

    assert!(rig.controller.terminate().await?.success());
    let lines = rig
        .controller
        .log()
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<Vec<Value>, _>>()?;
    assert!(
        lines
            .iter()
            .any(|line| line["reason"] == "Create" && text(&line["name"]).starts_with("s-"))
    );
    Ok(())
}

#[test]
fn bad_flags_are_named() -> Result<()> {
    let kubeconfig = lab::repo_root().join("LICENSE").display().to_string();
    for (args, words) in [
        (&["--provider", "http://127.0.0.1:1"][..], &["--provider", "https://HOST:PORT"][..]),
        (
            &["--provider", "unix:///none", "--resync-period", "often"],
            &["--resync-period", "such as 30s"],
        ),
        (&["--provider", "unix:///none", "--kubeconfig", "/none"], &["--kubeconfig /none"]),
        (
            &["--provider", "unix:///none", "--kubeconfig", &kubeconfig],
            &["--kubeconfig", "LICENSE"],
        ),
    ] {
        let output =
            std::process::Command::new(lab::binary("machine-controller")?).args(args).output()?;
        assert!(matches!(output.status.code(), Some(1 | 2)), "{args:?}: {}", output.status);
        assert_says(&String::from_utf8_lossy(&output.stderr), words);
    }
    Ok(())
}
