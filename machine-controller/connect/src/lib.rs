//! Finds the cluster, as kubectl or a pod would.

use std::path::Path;

use anyhow::Context;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};

/// A client for the cluster of `--kubeconfig`, or else of `$KUBECONFIG`, `~/.kube/config` or the pod.
pub async fn client(kubeconfig: Option<&Path>) -> anyhow::Result<kube::Client> {
    let mut config = match kubeconfig {
        Some(path) => {
            let read = async || {
                let file = Kubeconfig::read_from(path)?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await
            };
            // The parser's own error quotes the file, tokens and all.
            read().await.map_err(|error| {
                let first_line = error.to_string().lines().next().unwrap_or_default().to_owned();
                anyhow::anyhow!("--kubeconfig {}: {first_line}", path.display())
            })?
        }
        None => {
            Config::infer().await.ok().context("no cluster found; name one with --kubeconfig")?
        }
    };
    // A disruption budget refuses with 429, and a hidden retry could outlast a Lease.
    config.default_retry = false;
    Ok(config.try_into()?)
}
