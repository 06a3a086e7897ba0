//! Keeps the token, and each pool's user data. Every copy of the server writes the same.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use kit_plan::Raw;
use kube::{Resource, ResourceExt, api::PostParams};
use machine_config_api::MachineConfigPool;
use machine_config_plan::{cluster::Parsed, serve};
use serde_json::{Value, json};
use tokio::sync::Notify;
use url::Url;

use super::{NAME, Server};
use crate::mirror::{self, Mirror, collection};

const TOKEN: &str = "machine-config-server-token";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const OURS: &str = "millwright-machine-config-server";
/// Neither the user data nor the CA's file is watched.
const PERIOD: Duration = Duration::from_secs(10);

struct Token(Option<String>);

impl From<&Raw> for Token {
    fn from(secret: &Raw) -> Self {
        let text = crate::entry(secret, "token").and_then(|bytes| String::from_utf8(bytes).ok());
        let is_fit = |it: &String| !it.is_empty() && it.chars().all(|c| c.is_ascii_graphic());
        Self(text.map(|it| it.trim().into()).filter(is_fit))
    }
}

pub(super) async fn keep(
    server: &Server,
    url: Option<Url>,
    tls_dir: Option<PathBuf>,
) -> Infallible {
    let changed = Arc::new(Notify::new());
    let mut tokens = Mirror::<Token>::new(server.secrets(), &changed).only(TOKEN);
    let mut pools =
        Mirror::<Parsed<MachineConfigPool>>::new(collection::<MachineConfigPool>(), &changed);
    let mut last_trouble = None;
    loop {
        let pass = async {
            let token = token(server, &mut tokens).await?;
            let Some(url) = &url else { return Ok(()) };
            let ca = tls_dir.as_deref().map(authority).transpose()?.flatten();
            let mut outcome = anyhow::Ok(());
            for pool in pools.read(&server.api).await? {
                let url = url.as_str().trim_end_matches('/');
                let pointer = serve::pointer(url, &pool.name_any(), ca.as_deref(), Some(&token));
                outcome = outcome.and(point(server, &pool, pointer).await);
            }
            outcome
        };
        let trouble = pass.await.err().map(|error| format!("{error:#}"));
        if let Some(trouble) = trouble.as_ref().filter(|_| trouble != last_trouble) {
            tracing::warn!("cannot keep the Secrets: {trouble}");
        }
        last_trouble = trouble;
        let rest = if last_trouble.is_some() { PERIOD / 5 } else { PERIOD };
        // Timing out is as good as a change.
        let _ = tokio::time::timeout(rest, changed.notified()).await;
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

/// Makes one if there is none, so deleting the Secret revokes the old one.
async fn token(server: &Server, tokens: &mut Mirror<Token>) -> anyhow::Result<String> {
    if tokens.read(&server.api).await?.is_empty() {
        *server.token.lock() = None;
        let mut bytes = [0; 32];
        aws_lc_rs::rand::fill(&mut bytes).ok().context("the system gives no random numbers")?;
        tokens.expire();
        put(server, json!({"name": TOKEN}), json!({"token": BASE64_URL_SAFE_NO_PAD.encode(bytes)}))
            .await?;
    }
    let token = tokens.read(&server.api).await?.pop().and_then(|it| it.0.clone());
    server.token.lock().clone_from(&token);
    token.with_context(|| {
        format!("the Secret {TOKEN} has no token of visible ASCII; delete it for a new one")
    })
}

/// Without the file, nodes rely on the CAs that they have.
fn authority(tls_dir: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    match std::fs::read(tls_dir.join("ca.crt")) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).context("--tls-dir: ca.crt"),
    }
}

/// A Secret of that name which someone else made stays as it is.
async fn point(server: &Server, pool: &MachineConfigPool, pointer: String) -> anyhow::Result<()> {
    let name = format!("{}-user-data", pool.name_any());
    let mut metadata = json!({"name": name});
    if let Some(old) = mirror::get(&server.api, server.secrets(), &name).await? {
        let is_ours =
            old.metadata.labels.iter().flatten().any(|(key, it)| key == MANAGED_BY && it == OURS);
        if !is_ours || crate::entry(&old, "userData").is_some_and(|it| it == pointer.as_bytes()) {
            return Ok(());
        }
        metadata = json!(old.metadata);
    }
    metadata["ownerReferences"] = json!([pool.owner_ref(&())]);
    put(server, metadata, json!({"userData": pointer, "disableTemplating": "true"})).await
}

/// Losing a race to another copy of the server is as good as winning it.
async fn put(server: &Server, mut metadata: Value, data: Value) -> anyhow::Result<()> {
    metadata["labels"][MANAGED_BY] = OURS.into();
    let name = metadata["name"].as_str().unwrap_or_default();
    let body =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
    let params = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
    let request = match metadata["resourceVersion"].is_null() {
        true => server.secrets().create(&params, body.to_string().into()),
        false => server.secrets().replace(name, &params, body.to_string().into()),
    };
    match server.api.send(server.api.client().request_text(request?)).await {
        Ok(_) => tracing::info!("wrote the Secret {name}"),
        Err(failure) if failure.has_code(409) => {}
        Err(failure) => return Err(failure).context(format!("the Secret {name}")),
    }
    Ok(())
}
