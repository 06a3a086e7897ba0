//! An API server that is still starting answers 404 for whole kinds, which is not their absence.

use anyhow::{Result, ensure};
use lab::{Fault, Gateway};
use serde_json::json;

use crate::rig::{Rig, deployment};

const PROXY: &str = "http://proxy.invalid:3128";
const LAST_GOOD: &str = "v1/ConfigMap/millwright-last-good";
const STARTING: Fault =
    Fault::Starting { api_version: "config.openshift.io/v1", plural: "proxies" };

#[tokio::test]
async fn providers_keep_the_proxy_through_404s_and_a_restart_during_them() -> Result<()> {
    let rig = Rig::start(&[]).await?;
    let definition = lab::schemaless_crd("proxies.config.openshift.io", "Proxy", "Cluster");
    rig.cluster.define(&definition).await?;
    let set_proxy = async |url: &str| {
        let proxy = json!({
            "apiVersion": "config.openshift.io/v1",
            "kind": "Proxy",
            "metadata": {"name": "cluster"},
            "status": {"httpsProxy": url},
        });
        rig.cluster.apply(&proxy.to_string()).await
    };
    let provider = deployment("actuator-aws");
    let until_deployed = async |url: &str| {
        rig.until(LAST_GOOD, |it| it["data"].to_string().contains(url)).await?;
        rig.until(&provider, |it| it["spec"].to_string().contains(url)).await
    };
    set_proxy(PROXY).await?;
    rig.set_platform("aws").await?;

    let token = rig.kubectl(&["create", "token", "millwright-operator"]).await?;
    let gateway = Gateway::start(&rig.cluster, rig.kubeconfig_with(&token)?).await?;
    let args = ["start", "--kubeconfig", &gateway.kubeconfig];
    let mut operator = rig.cluster.spawn("machine-api-operator", args)?;
    let deployed = until_deployed(PROXY).await?;
    let last_good = rig.get(LAST_GOOD).await?;

    let outlast = async |fault: Fault| {
        gateway.play(fault);
        // An edit of one of its sources makes the operator look again.
        let nudge = json!({"metadata": {"annotations": {"nudge": fastrand::u64(..).to_string()}}});
        rig.patch("v1/ConfigMap/machine-api-operator-images", nudge).await?;
        rig.wait("four requests to be denied", async || {
            ensure!(gateway.denials() >= 4);
            Ok(())
        })
        .await?;
        assert_eq!(rig.get(LAST_GOOD).await?["data"], last_good["data"], "during {fault:?}");
        assert_eq!(rig.get(&provider).await?["spec"], deployed["spec"], "during {fault:?}");
        anyhow::Ok(())
    };
    outlast(STARTING).await?;
    operator.terminate().await?;
    operator.restart()?;
    outlast(STARTING).await?;

    // The one new generation is for this edit, so the proxy was at no time taken away.
    set_proxy("http://other.invalid:3128").await?;
    gateway.mend();
    let after = until_deployed("http://other.invalid:3128").await?;
    let generations = [deployed, after].map(|it| it["metadata"]["generation"].as_u64());
    assert_eq!(generations[0].map(|it| it + 1), generations[1]);
    Ok(())
}
