//! The kubelets' client and serving certificates.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::lifecycle::read_log;
use crate::objects::WEB_LABEL;
use crate::site::{Kind, Site, condition, name, names, until};
use crate::tokens;

const CLIENT: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const SERVING: &str = "kubernetes.io/kubelet-serving";

/// By now the Machine's token has gone, and the controller has restarted since the Node joined.
pub async fn a_lost_serving_certificate_is_replaced(site: &Site) -> Result<()> {
    let machines = site.list(Kind::Machine, WEB_LABEL).await?;
    let node = name(machines.last().context("there is no Machine")?);
    let user = format!("system:node:{node}");
    let before = issued(site, SERVING, &user).await?;
    let lose =
        "systemctl stop kubelet; rm /var/lib/kubelet/pki/kubelet-server-*; systemctl start kubelet";
    site.cloud.shell(node, lose).await?;
    until("a new serving certificate", async || {
        ensure!(!issued(site, SERVING, &user).await?.is_subset(&before), "it has only {before:?}");
        Ok(())
    })
    .await?;
    read_log(site, node).await
}

pub async fn every_node_got_both_from_our_approver(site: &Site) -> Result<()> {
    for node in names(&site.history(Kind::Node).objects()) {
        got_both_from_our_approver(site, &node).await?;
    }
    for request in site.list(Kind::Csr, "").await? {
        let approved = condition(&request, "Approved");
        ensure!(approved.is_null() || is_ours(approved), "{} has {approved}", name(&request));
    }
    Ok(())
}

pub async fn got_both_from_our_approver(site: &Site, node: &str) -> Result<()> {
    let bootstrapper = format!("system:bootstrap:{}", tokens::of(site, node).await?.id);
    for (signer, user) in [(CLIENT, bootstrapper), (SERVING, format!("system:node:{node}"))] {
        until(&format!("a certificate of {signer} for {node}"), async || {
            ensure!(!issued(site, signer, &user).await?.is_empty(), "{user} has none");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// The requests of `user` that the controller approved and `signer` signed.
async fn issued(site: &Site, signer: &str, user: &str) -> Result<BTreeSet<String>> {
    let mut requests = site.list(Kind::Csr, "").await?;
    requests.retain(|it| it["spec"]["signerName"] == signer && it["spec"]["username"] == user);
    requests.retain(|it| it["status"]["certificate"].is_string());
    Ok(names(requests.iter().filter(|it| is_ours(condition(it, "Approved")))))
}

fn is_ours(approval: &Value) -> bool {
    approval["reason"] == "MillwrightApproved"
}
