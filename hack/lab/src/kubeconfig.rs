//! Kubeconfigs for a cluster's administrators, and clients made from them.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use k8s_openapi::ByteString;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::json;

use crate::pki::Authority;

/// The group that may do anything.
pub(crate) const ADMINISTRATORS: &str = "system:masters";

/// Writes a self-contained `dir/USER.kubeconfig` for a user of this group on `server`.
pub(crate) fn write(
    dir: &Path,
    server: &str,
    authority: &Authority,
    user: &str,
    group: &str,
) -> Result<PathBuf> {
    let identity = authority.client(user, group)?;
    let base64 = |pem: String| ByteString(pem.into_bytes());
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
        "clusters": [{"name": "lab", "cluster": {
            "server": server,
            "certificate-authority-data": base64(identity.ca),
        }}],
        "users": [{"name": user, "user": {
            "client-certificate-data": base64(identity.certificate),
            "client-key-data": base64(identity.key),
        }}],
    });
    // Renamed into place, since another program of the same user may be reading it.
    let path = dir.join(format!("{user}.kubeconfig"));
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(format!("{config:#}\n").as_bytes())?;
    file.persist(&path)?;
    Ok(path)
}

pub(crate) async fn client(path: &Path) -> Result<Client> {
    // Fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let kubeconfig = Kubeconfig::read_from(path)?;
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}
