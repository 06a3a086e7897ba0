//! `examples/conformance-job.yaml`.

use anyhow::{Result, ensure};
use lab::eventually;

use crate::site::{CORE, DEADLINE, NAMESPACE, Site, holds, text};
use crate::{machines, tls};

const SECRET: &str = "millwright-conformance-tls";

pub async fn the_suite_passes_as_a_job_once_switched_on(site: &Site) -> Result<()> {
    has_no_identity(site).await?;
    site.configure("conformance: true").await?;
    // The Job would try again by itself, but only after 10 s.
    let identity = eventually("the provider to trust the identity", DEADLINE, async || {
        let identity = tls::identity(site, SECRET).await?;
        tls::call(site, Some(&identity)).await.map(|()| identity)
    })
    .await?;

    site.kubectl(&["apply", "-f", "examples/conformance-job.yaml"]).await?;
    let jobs = format!("/apis/batch/v1/namespaces/{NAMESPACE}/jobs");
    let passed = eventually("the Job to end", 2 * DEADLINE, async || {
        let status = &site.get(&jobs, "conformance").await?["status"];
        ensure!(holds(status, "Complete") || holds(status, "Failed"), "{status}");
        Ok(holds(status, "Complete"))
    })
    .await?;
    let log = site.kubectl(&["logs", "--namespace", NAMESPACE, "job/conformance"]).await?;
    let cases = log.lines().filter(|line| line.starts_with("ok ")).count();
    ensure!(passed && cases >= 20, "{log}");
    ensure!(machines::instances(site).await?.is_empty(), "the suite left instances");
    // Only the controller deletes a Node, and the suite goes around it.
    let hollow = "--selector=topology.kubernetes.io/region=kubemark";
    site.kubectl(&["delete", "nodes", hollow, "--wait=false"]).await?;

    site.configure("").await?;
    eventually("the identity to be withdrawn", DEADLINE, async || {
        has_no_identity(site).await?;
        tls::refused(site, Some(&identity)).await
    })
    .await
}

async fn has_no_identity(site: &Site) -> Result<()> {
    let secrets = site.list(&format!("{CORE}/secrets"), "").await?;
    ensure!(secrets.iter().all(|it| text(&it["metadata"]["name"]) != SECRET), "{SECRET} exists");
    Ok(())
}
