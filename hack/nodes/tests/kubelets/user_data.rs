//! The user's own user data, as the real cloud-init runs it.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::objects::WEB_LABEL;
use crate::setbacks::LATE;
use crate::site::{Kind, Site, names};

const GREETING: &str = "Grüße, 世界";
/// Prints when the join was first started, or 0 if it has not been.
const JOIN_STARTED: &str =
    "systemctl show millwright-join --value --property=InactiveExitTimestampMonotonic";

/// A cloud-config that writes text outside ASCII, and has these further commands. The pause gives a
/// join that starts too early the time to show.
pub fn cloud_config(commands: &[&str]) -> String {
    let commands = String::from_iter(commands.iter().map(|command| format!("  - {command}\n")));
    with_crlf(&format!(
        r#"#cloud-config
write_files:
  - {{path: /root/greeting, content: "{GREETING}"}}
runcmd:
  - sleep 2
  - {JOIN_STARTED} >/root/runcmd
{commands}"#
    ))
}

/// That cloud-config and a script. The former is in base64, as `cloud-init devel make-mime` writes
/// it: cloud-init itself garbles a part that has raw bytes outside ASCII.
pub fn multipart() -> String {
    let cloud_config = BASE64_STANDARD.encode(cloud_config(&[]));
    with_crlf(&format!(
        r#"Content-Type: multipart/mixed; boundary="parts"
MIME-Version: 1.0

--parts
Content-Type: text/cloud-config; charset="utf-8"
Content-Transfer-Encoding: base64

{cloud_config}

--parts
Content-Type: text/x-shellscript

#!/bin/sh
{JOIN_STARTED} >/root/script

--parts--
"#
    ))
}

/// As an editor on Windows saves it.
fn with_crlf(text: &str) -> String {
    text.replace('\n', "\r\n")
}

pub async fn a_multipart_ran_before_the_join(site: &Site) -> Result<()> {
    for machine in names(&site.list(Kind::Machine, WEB_LABEL).await?) {
        check_cloud_config(site, &machine).await?;
        let started = site.cloud.shell(&machine, "cat /root/script").await?;
        ensure!(started == "0", "the script saw the join start at {started}");
    }
    Ok(())
}

pub async fn a_plain_cloud_config_ran_before_the_join(site: &Site) -> Result<()> {
    check_cloud_config(site, LATE).await
}

async fn check_cloud_config(site: &Site, machine: &str) -> Result<()> {
    let shell = async |script| site.cloud.shell(machine, script).await;
    let greeting = shell("cat /root/greeting").await?;
    ensure!(greeting == GREETING, "write_files wrote {greeting:?}");
    let started = shell("cat /root/runcmd").await?;
    ensure!(started == "0", "runcmd saw the join start at {started}");
    ensure!(shell(JOIN_STARTED).await? != "0", "systemd knows of no join");
    // This fails if any part did.
    shell("cloud-init status --wait").await.map(drop)
}
