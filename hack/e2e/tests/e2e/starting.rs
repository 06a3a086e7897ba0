//! An API server that is still starting answers 404 for whole kinds, which is not their absence.

use lab::{Fault, Gateway};

use crate::rig::*;

const STARTING: Fault =
    Fault::Starting { api_version: "config.openshift.io/v1", plural: "infrastructures" };

/// A rig whose controller has yet to be started, with a gateway under the controller's roles.
async fn start() -> Result<(Rig, Gateway)> {
    let mut rig = Setup::tapped().start().await?;
    rig.controller.kill();
    let kubeconfig = rig.cluster.kubeconfig_of_account(CONTROLLER_USER)?;
    let gateway = Gateway::start(&rig.cluster, kubeconfig).await?;
    Ok((rig, gateway))
}

async fn install_infrastructure(rig: &Rig) -> Result<()> {
    let name = "infrastructures.config.openshift.io";
    rig.cluster.define(&lab::schemaless_crd(name, "Infrastructure", "Cluster")).await?;
    let platform = json!({"type": "AWS", "aws": {"region": "eu-west-1"}});
    let infrastructure = json!({
        "apiVersion": "config.openshift.io/v1",
        "kind": "Infrastructure",
        "metadata": {"name": "cluster"},
        "status": {"infrastructureName": "test", "platformStatus": platform},
    });
    rig.cluster.apply(&infrastructure.to_string()).await
}

/// For each call about the Machine so far, whether it carried the Infrastructure.
fn had_context(rig: &Rig, machine: &str) -> Vec<bool> {
    let calls = rig.tap.calls(machine).into_iter();
    calls.map(|call| call.request.scope.context.documents.contains_key("infrastructure")).collect()
}

/// The controller asks again only once it has acted on the last answer.
async fn until_denied_twice(rig: &Rig, gateway: &Gateway) {
    rig.until("two listings to be denied", async || holds!(gateway.denials() >= 2)).await;
}

#[tokio::test]
async fn an_infrastructure_is_done_without_then_found_and_then_kept_through_404s() -> Result<()> {
    let (mut rig, gateway) = start().await?;
    let args = ["--kubeconfig", &gateway.kubeconfig, "--provider", &rig.provider_url];
    rig.controller = rig.another_controller("behind-gateway", &args)?;
    rig.run(machine("before")).await?;
    assert!(!had_context(&rig, "before").contains(&true));

    install_infrastructure(&rig).await?;
    rig.until("a call with the Infrastructure", async || {
        holds!(had_context(&rig, "before").contains(&true))
    })
    .await;

    gateway.play(STARTING);
    until_denied_twice(&rig, &gateway).await;
    rig.run(machine("during")).await?;
    assert!(!had_context(&rig, "during").contains(&false), "a call lacked the Infrastructure");
    assert_eq!(had_context(&rig, "before").last(), Some(&true));
    Ok(())
}

#[tokio::test]
async fn a_controller_that_starts_during_404s_waits_for_the_infrastructure() -> Result<()> {
    let (mut rig, gateway) = start().await?;
    install_infrastructure(&rig).await?;
    rig.create(Machines, &machine("m")).await?;
    let probes = format!("127.0.0.1:{}", lab::free_port()?);
    let args = ["--kubeconfig", &gateway.kubeconfig, "--provider", &rig.provider_url];
    let args = [&args[..], &["--health-addr", &probes]].concat();

    gateway.play(STARTING);
    rig.controller = rig.another_controller("behind-gateway", &args)?;
    for (fault, why) in [
        (STARTING, "the API server is not ready"),
        (Fault::Unserved("infrastructures"), "the cluster defines them"),
    ] {
        gateway.play(fault);
        until_denied_twice(&rig, &gateway).await;
        rig.until("the controller to say why it waits, or to act", async || {
            let says_why = http_get(&probes, "/readyz").await?.contains(why);
            holds!(says_why || !rig.tap.calls("m").is_empty())
        })
        .await;
        assert_eq!(had_context(&rig, "m"), [false; 0], "it acted during {fault:?}");
    }

    gateway.mend();
    rig.phase("m", "Running").await;
    assert!(!had_context(&rig, "m").contains(&false), "a call lacked the Infrastructure");
    Ok(())
}
