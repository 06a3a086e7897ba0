//! The Helm chart: installing, upgrading and uninstalling, while Machines run.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use lab::eventually;
use serde_json::Value;

use crate::site::{CONTROLLER, DEADLINE, MACHINE_API, OPERATOR, PROVIDER, Site, text};
use crate::{install, machines};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const KUBEMARK: &str = "--set=settings.providers[0].name=kubemark";

pub async fn installing_leads_to_running_pods(site: &Site) -> Result<()> {
    let built = site.build_images(&[], &[OPERATOR, PROVIDER, "actuator-conformance"]).await?;
    // Other names for the same images make an earlier release that costs no second build.
    for key in ["machineAPIOperator", "clusterAPIControllerKubemark"] {
        let image = text(&built[key]);
        site.node.tag(image, &image.replace(VERSION, "earlier"))?;
    }
    helm(site, &["install", "millwright", "deploy/", KUBEMARK, "--set=images.tag=earlier"]).await?;
    for app in [OPERATOR, CONTROLLER, PROVIDER] {
        install::starts_at_the_first_try(site, app).await?;
    }
    all_run(site, "earlier").await
}

pub async fn an_upgrade_replaces_the_pods_and_no_machine(site: &Site) -> Result<()> {
    let before = fleet(site).await?;
    // The argument is that of `Site::configure`.
    let slow = "--set=settings.providers[0].args={--call-latency=100ms}";
    helm(site, &["upgrade", "millwright", "deploy/", KUBEMARK, slow]).await?;
    all_run(site, VERSION).await?;
    let provider = Value::from(site.pods(PROVIDER).await?).to_string();
    ensure!(provider.contains("--call-latency"), "the provider lacks its argument: {provider}");
    grows_and_keeps(site, &before).await
}

pub async fn uninstalling_leaves_the_machines_and_their_controller(site: &Site) -> Result<()> {
    let before = fleet(site).await?;
    helm(site, &["uninstall", "millwright"]).await?;
    eventually("the operator to go", DEADLINE, async || {
        ensure!(site.pods(OPERATOR).await?.is_empty(), "its pod is still there");
        Ok(())
    })
    .await?;
    grows_and_keeps(site, &before).await
}

async fn helm(site: &Site, args: &[&str]) -> Result<()> {
    let mut helm = site.command(&lab::tools("helm").await?.join("helm"));
    let output = helm.arg("--namespace=kube-system").args(args).output().await?;
    ensure!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

pub async fn all_run(site: &Site, tag: &str) -> Result<()> {
    for app in [OPERATOR, CONTROLLER, PROVIDER] {
        eventually(&format!("{app} to run the tag {tag}"), DEADLINE, async || {
            let image = site.pod(app).await?.image;
            ensure!(image.ends_with(tag), "it runs {image}");
            Ok(())
        })
        .await?;
    }
    site.settled().await
}

/// The UIDs of the Machines and of their instances.
async fn fleet(site: &Site) -> Result<BTreeSet<String>> {
    let mut all = site.list(&format!("{MACHINE_API}/machines"), "").await?;
    all.extend(machines::instances(site).await?);
    Ok(all.iter().map(|it| text(&it["metadata"]["uid"]).to_owned()).collect())
}

/// A new Machine shows that the controller is at work, and so has had its chance to replace the others.
async fn grows_and_keeps(site: &Site, before: &BTreeSet<String>) -> Result<()> {
    machines::grow(site, 1).await?;
    let after = fleet(site).await?;
    ensure!(!before.is_empty() && before.is_subset(&after), "{before:?} became {after:?}");
    Ok(())
}
