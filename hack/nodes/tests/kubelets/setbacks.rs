//! One Machine, for which all goes wrong at first: its instance is late, the controller dies,
//! kubeadm fails, and there is no CNI.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;

use crate::site::{Kind, Site, condition, text, until};
use crate::{objects, tokens, user_data};

pub const LATE: &str = "late";
const TAKE_THE_KUBELETS_PORT: &str =
    "systemd-run --unit=squatter --socket-property=ListenStream=10250 true";
const REMOVE_THE_CNI: &str = "mv /etc/containerd/cni.template /root";

pub async fn a_token_is_renewed_while_its_instance_is_late(site: &Site) -> Result<()> {
    site.cloud.hold()?;
    let cloud_config = user_data::cloud_config(&[TAKE_THE_KUBELETS_PORT, REMOVE_THE_CNI]);
    site.apply(objects::user_data(LATE, &cloud_config)).await?;
    site.apply(objects::join_config(LATE, json!({"tokenLifetime": "6s"}))).await?;
    site.apply(objects::machine(LATE)).await?;

    let token = tokens::of(site, LATE).await?;
    until("its first expiry to be put off, and to pass", async || {
        let expires = tokens::of(site, LATE).await?.expires;
        ensure!(expires > token.expires && Timestamp::now() > token.expires, "it is {expires}");
        Ok(())
    })
    .await?;
    token.until_accepted(site, true).await
}

/// The provider refuses a call whose user data is not what the instance was made with.
pub async fn a_token_that_expired_while_the_controller_was_down_comes_back(
    site: &mut Site,
) -> Result<()> {
    let token = tokens::of(site, LATE).await?;
    site.controller.kill();
    until("Kubernetes to delete the expired token", async || {
        ensure!(site.list(Kind::Secret, tokens::LABEL).await?.is_empty(), "it is still there");
        Ok(())
    })
    .await?;
    token.until_accepted(site, false).await?;
    site.controller.restart()?;
    token.until_accepted(site, true).await
}

pub async fn a_join_that_fails_is_tried_again(site: &Site) -> Result<()> {
    site.cloud.release()?;
    let failed = "journalctl --unit=millwright-join | grep 'ERROR Port-10250'";
    until("kubeadm's preflight check to fail", async || site.cloud.shell(LATE, failed).await)
        .await?;
    site.cloud.shell(LATE, "systemctl stop squatter.socket").await?;
    until("the Node to register", async || site.get(Kind::Node, LATE).await.map(drop)).await
}

pub async fn a_node_with_no_cni_shows_the_kubelets_words(site: &Site) -> Result<()> {
    until("the Machine to quote the kubelet", async || {
        let machine = site.get(Kind::Machine, LATE).await?;
        let waiting = condition(&machine, "Waiting");
        let quotes = text(&waiting["message"]).contains("cni plugin not initialized");
        ensure!(waiting["reason"] == "NodeNotReady" && quotes, "it has {waiting}");
        Ok(())
    })
    .await?;

    site.cloud.shell(LATE, "mv /root/cni.template /etc/containerd").await?;
    site.ready_machines(&format!("app={LATE}"), 1).await?;
    until("the Machine to stop waiting", async || {
        let machine = site.get(Kind::Machine, LATE).await?;
        let waiting = condition(&machine, "Waiting");
        ensure!(waiting["status"] != "True", "it has {waiting}");
        Ok(())
    })
    .await
}
