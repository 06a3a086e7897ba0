//! The last release's installation, as real pods, upgraded in place with kustomize.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::eventually;
use pods::{sandboxed, steps};
use serde_json::{Value, json};

use super::fleet::{Fleet, Snapshot};
use crate::site::{CONTROLLER, CORE, DEADLINE, NAMESPACE, OPERATOR, PROVIDER, Site, items, text};
use crate::{admission, chart, doctor, permissions};

const TAG: &str = "next";
/// Between the steps of the scale-up, to keep the fleet small.
const PAUSE: Duration = Duration::from_secs(1);

#[tokio::test]
#[ignore = "slow: builds the last release"]
async fn the_operator_upgrades_an_installation_in_place() -> Result<()> {
    let release = super::last_release().await?;
    let test = "upgrade::with_operator::the_operator_upgrades_an_installation_in_place";
    sandboxed(test, async |sandbox| {
        let site = Site::start(sandbox).await?;
        let outcome = upgrade(&site, &release).await;
        if outcome.is_err() {
            site.explain().await;
        }
        outcome
    })
    .await
}

async fn upgrade(site: &Site, release: &Path) -> Result<()> {
    install(site, release).await?;
    let images = site.build_images(&["--tag", TAG], &[OPERATOR, PROVIDER]).await?;
    let fleet = Fleet::half_rolled(site.cluster(), release).await?;
    let left = fleet.snapshot().await?;
    let certificate = providers_certificate(site).await?;

    // Machines are being made from before the upgrade until the last old pod has gone.
    let mut workers = 2;
    let scale_up = async {
        loop {
            workers += 1;
            fleet.scale_workers(workers).await?;
            let has_grown =
                |now: &Snapshot| now.instances.len() >= left.instances.len() + workers - 2;
            fleet.until("another worker", has_grown).await?;
            tokio::time::sleep(PAUSE).await;
        }
    };
    tokio::select! {
        outcome = apply_todays(site, &images) => outcome?,
        failure = scale_up => return failure,
    }
    // The last edit may have been cut short.
    fleet.scale_workers(workers).await?;
    fleet.finish(&left, workers).await?;

    ensure!(providers_certificate(site).await? == certificate, "the certificates were replaced");
    steps!(
        site,
        admission::a_misspelt_field_draws_a_suggestion,
        admission::an_invalid_spec_is_refused_with_its_path,
        doctor::every_part_passes,
    );
    permissions::none_was_forbidden(&site.cluster().audit()?)
}

/// As that release's docs/images.md and docs/operator.md say to.
async fn install(site: &Site, release: &Path) -> Result<()> {
    site.build_images_of(release, &release.join("bin"), &[], &[OPERATOR, PROVIDER]).await?;
    site.kubectl(&["apply", "-k", &release.join("deploy").to_string_lossy()]).await?;
    let platform = release.join("deploy/kubemark/install-config.yaml");
    site.kubectl(&["apply", "-f", &platform.to_string_lossy()]).await?;
    site.settled().await
}

/// Applies the folder that docs/images.md describes, and waits until the upgrade is done.
async fn apply_todays(site: &Site, images: &Value) -> Result<()> {
    let checkout = site.cluster().dir().join("checkout");
    let folder = checkout.join("mine");
    fs::create_dir_all(&folder)?;
    std::os::unix::fs::symlink(lab::repo_root().join("deploy"), checkout.join("deploy"))?;
    let kustomization = json!({
        "resources": ["../deploy"],
        "images": [{"name": "localhost/millwright/machine-api-operator", "newTag": TAG}],
        "configMapGenerator": [{
            "name": "machine-api-operator-images",
            "namespace": NAMESPACE,
            "behavior": "replace",
            "files": ["images.json"],
        }],
    });
    fs::write(folder.join("kustomization.yaml"), kustomization.to_string())?;
    fs::write(folder.join("images.json"), images.to_string())?;
    site.kubectl(&["apply", "-k", &folder.to_string_lossy()]).await?;

    chart::all_run(site, TAG).await?;
    for app in [OPERATOR, CONTROLLER, PROVIDER] {
        ensure!(site.pod(app).await?.restarts == 0, "the new {app} has crashed");
    }
    eventually("the operator to report its version", DEADLINE, async || {
        let status = site.status().await?;
        let own = items(&status["versions"]).iter().find(|it| it["name"] == "operator");
        let version = own.map(|it| text(&it["version"]));
        ensure!(version == Some(env!("CARGO_PKG_VERSION")), "it reports {version:?}");
        Ok(())
    })
    .await
}

/// With the CAs that it trusts. Old and new pods must go on trusting each other.
async fn providers_certificate(site: &Site) -> Result<Value> {
    Ok(site.get(&format!("{CORE}/secrets"), &format!("{PROVIDER}-tls")).await?["data"].take())
}
