//! Joining by a JoinConfig's `template`, beside a Secret of the user's.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::site::{Site, name};
use crate::{certificates, lifecycle, objects};

const MANUAL: &str = include_str!("../../../../docs/joining.md");

pub async fn the_manuals_script_joins_after_a_jinja_part(site: &Site) -> Result<()> {
    let own = "## template: jinja\n#!/bin/sh\necho user on {{ v1.platform }} >>/root/order\n";
    let template = format!("#!/bin/sh\necho join >>/root/order\n{}\n", join_commands()?.join("\n"));
    joins_in_order(site, "script", own, &template, "user on nocloud\njoin").await
}

/// Unless told otherwise, cloud-init would replace the user's `runcmd` with the template's.
pub async fn a_cloud_config_is_appended_to_the_users(site: &Site) -> Result<()> {
    let own = "#cloud-config\nruncmd:\n  - echo user >>/root/order\n";
    let commands = String::from_iter(join_commands()?.iter().map(|line| format!("  - {line}\n")));
    let template = format!("#cloud-config\nruncmd:\n  - echo join >>/root/order\n{commands}");
    joins_in_order(site, "cloud-config", own, &template, "user\njoin").await
}

/// The commands of the manual's example.
fn join_commands() -> Result<Vec<&'static str>> {
    let (_, script) =
        MANUAL.split_once("template: |\n    #!/bin/sh\n").context("the manual has no template")?;
    Ok(script.lines().map_while(|line| line.strip_prefix("    ")).collect())
}

/// Joins one Machine, compares what its user data wrote to `/root/order`, and deletes it.
async fn joins_in_order(
    site: &Site,
    machine: &str,
    own: &str,
    template: &str,
    order: &str,
) -> Result<()> {
    site.apply(objects::user_data(machine, own)).await?;
    site.apply(objects::join_config(machine, json!({"template": template}))).await?;
    let mut manifest = objects::machine(machine);
    manifest["spec"]["taints"] = objects::taints();
    site.apply(manifest).await?;

    for joined in site.ready_machines(&format!("app={machine}"), 1).await? {
        lifecycle::check_node(site, &joined).await?;
        certificates::got_both_from_our_approver(site, name(&joined)).await?;
    }
    let written =
        site.cloud.shell(machine, "cloud-init status --wait >&2; cat /root/order").await?;
    ensure!(written == order, "the parts ran as {written:?}");
    site.kubectl(&format!("delete machine {machine} --wait=false")).await.map(drop)
}
