//! Installing, and staying installed.

use anyhow::{Result, ensure};
use lab::eventually;
use serde_json::Value;

use crate::machines;
use crate::site::{CONTROLLER, DEADLINE, NAMESPACE, OPERATOR, PROVIDER, Site};

pub async fn deploy_leads_to_running_pods(site: &Site) -> Result<()> {
    site.build_images(&[], &[OPERATOR, PROVIDER, "actuator-conformance"]).await?;
    site.kubectl(&["apply", "-k", "deploy/"]).await?;
    site.kubectl(&["apply", "-f", "deploy/kubemark/settings.yaml"]).await?;
    for app in [OPERATOR, CONTROLLER, PROVIDER] {
        let crashed = eventually(app, DEADLINE, async || {
            let restarts =
                |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
            if site.pods(app).await?.iter().any(|pod| restarts(pod) > Some(0)) {
                return Ok(true);
            }
            site.pod(app).await.map(|_| false)
        });
        ensure!(!crashed.await?, "{app} did not start at the first try");
    }
    site.settled().await?;

    site.configure("").await?;
    eventually("the provider to get its arguments", DEADLINE, async || {
        let pods = site.pods(PROVIDER).await?;
        ensure!(pods.iter().all(|pod| pod["spec"].to_string().contains("--call-latency")));
        site.pod(PROVIDER).await
    })
    .await?;
    site.settled().await
}

pub async fn deleted_controllers_come_back(site: &Site) -> Result<()> {
    let old = site.pod(CONTROLLER).await?;
    site.kubectl(&["delete", "--namespace", NAMESPACE, "deployment/machine-api-controllers"])
        .await?;
    eventually("a new controller pod", DEADLINE, async || {
        ensure!(site.pod(CONTROLLER).await?.name != old.name, "the old one is still there");
        Ok(())
    })
    .await?;
    machines::grow(site, 1).await?;
    site.settled().await
}
