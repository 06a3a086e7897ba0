//! The programs that configure nodes.

use anyhow::Result;
use serde_json::json;

use crate::rig::{Rig, deployment, image, pod};

const DAEMON: &str = "apps/v1/DaemonSet/machine-config-daemon";
const THEIRS: &str = "--namespace=openshift-machine-config-operator";

#[tokio::test]
async fn they_run_while_their_image_is_named_and_never_beside_openshifts() -> Result<()> {
    let mut rig = Rig::start(&[]).await?;
    rig.set_settings("providers: []\nmachineConfigHost: FD00::1").await?;
    rig.set_images(r#"{"machineConfigOperator": "config:1"}"#).await?;
    rig.run(&[]).await?;
    let server =
        rig.until("apps/v1/DaemonSet/machine-config-server", |it| image(it) == "config:1").await?;
    assert_eq!(pod(&server)["containers"][0]["args"][3], "--url=https://[fd00::1]:22623");
    rig.get("v1/Secret/machine-config-server-tls").await?;
    let daemon = rig.until(DAEMON, |it| image(it) == "config:1").await?;
    assert_eq!(
        json!([pod(&daemon)["hostPID"], pod(&daemon)["volumes"][0]["hostPath"]["path"]]),
        json!([true, "/"])
    );
    rig.finish_rollout("machine-config-controller").await?;
    rig.until_says(&["Available=True"]).await?;

    rig.cluster.create_namespace("openshift-machine-config-operator").await?;
    rig.cluster
        .kubectl(&[THEIRS, "create", "deployment", "machine-config-operator", "--image=theirs"])
        .await?;
    rig.another_pass().await?;
    rig.until_says(&[
        "Degraded=True IncumbentConfiguresNodes",
        "Deployment machine-config-operator",
    ])
    .await?;
    rig.until_gone(DAEMON).await?;
    rig.cluster
        .kubectl(&[THEIRS, "scale", "deployment", "machine-config-operator", "--replicas=0"])
        .await?;
    rig.another_pass().await?;
    rig.get(DAEMON).await?;

    rig.set_images("{}").await?;
    rig.until_gone(&deployment("machine-config-controller")).await?;
    rig.requests().map(drop)
}
