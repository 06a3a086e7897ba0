//! Finds the cluster, as kubectl or a pod would.

use std::path::Path;

use anyhow::Context;
use kube::config::{Config, KubeConfigOptions, Kubeconfig, KubeconfigError};

/// A client for the cluster of `--kubeconfig`, or else of `$KUBECONFIG`, `~/.kube/config` or the pod.
pub async fn client(kubeconfig: Option<&Path>) -> anyhow::Result<kube::Client> {
    client_in(kubeconfig, None).await
}

/// The same, in the context of this name. A context that is named and missing is an error, and
/// never leads to another cluster.
pub async fn client_in(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
) -> anyhow::Result<kube::Client> {
    let mut config = if kubeconfig.is_none() && context.is_none() {
        Config::infer().await.ok().context("no cluster found; name one with --kubeconfig")?
    } else {
        let file = read(kubeconfig)?;
        if let Some(name) = context {
            let exists = file.contexts.iter().any(|context| context.name == name);
            anyhow::ensure!(exists, "--context {name}: the kubeconfig has no such context");
        }
        let options = KubeConfigOptions { context: context.map(Into::into), ..Default::default() };
        let config = Config::from_custom_kubeconfig(file, &options).await;
        config.map_err(|error| without_content(kubeconfig, &error))?
    };
    // A disruption budget refuses with 429, and a hidden retry could outlast a Lease or an attempt's time.
    config.default_retry = false;
    Ok(config.try_into()?)
}

/// The names of the kubeconfig's contexts.
pub fn contexts(kubeconfig: Option<&Path>) -> anyhow::Result<Vec<String>> {
    Ok(read(kubeconfig)?.contexts.into_iter().map(|context| context.name).collect())
}

fn read(path: Option<&Path>) -> anyhow::Result<Kubeconfig> {
    let file = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    file.map_err(|error| without_content(path, &error))
}

/// The parser's own error quotes the file, tokens and all.
fn without_content(path: Option<&Path>, error: &KubeconfigError) -> anyhow::Error {
    let why = match error {
        KubeconfigError::Parse(_) => "is not a valid kubeconfig".into(),
        _ => error.to_string().lines().next().unwrap_or_default().to_owned(),
    };
    match path {
        Some(path) => anyhow::anyhow!("--kubeconfig {}: {why}", path.display()),
        None => anyhow::anyhow!("$KUBECONFIG or ~/.kube/config: {why}"),
    }
}
