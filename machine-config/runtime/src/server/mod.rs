//! `machine-config-server`: gives booting nodes their pool's config.

mod metrics;
mod offers;
mod routes;
mod secrets;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, bail, ensure};
use clap::{ArgAction, Parser};
use k8s_openapi::api::core::v1::Secret;
use kit_runtime::{
    Api, Informer,
    election::Leadership,
    http,
    metrics::{Endpoint, registry},
    program,
};
use tokio::sync::Semaphore;
use url::{Host, Position, Url};

use crate::{Common, DEFAULT_NAMESPACE};

const NAME: &str = "machine-config-server";

/// Serves each pool's rendered config to Ignition, at /config/POOL.
#[derive(Debug, Parser)]
#[command(name = NAME, version)]
pub struct Flags {
    /// https://ADDRESS:PORT with --tls-dir, such as https://0.0.0.0:22623, or http://ADDRESS:PORT
    #[arg(long, value_name = "URL", value_parser = origin)]
    listen: Url,
    /// Holds tls.crt and tls.key, and the ca.crt that nodes are told to trust
    #[arg(long, value_name = "DIR")]
    tls_dir: Option<PathBuf>,
    /// Where nodes reach the server, for the user data [default: --listen, if that is one address]
    #[arg(long, value_name = "URL", value_parser = origin)]
    url: Option<Url>,
    /// Serve only those who have the token in the user data [default: unless on loopback]
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true,
          default_missing_value = "true", hide_possible_values = true)]
    require_token: Option<bool>,
    /// Where its Secrets are, which is where the Machines are
    #[arg(long, value_name = "NS", default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    #[command(flatten)]
    metrics: Endpoint,
    #[command(flatten)]
    common: Common,
}

fn origin(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let is_bare = |url: &Url| {
        &url[Position::BeforePath..] == "/"
            && url[Position::BeforeUsername..Position::BeforeHost].is_empty()
    };
    url.filter(is_bare).ok_or("must be http://HOST:PORT or https://HOST:PORT".into())
}

struct Server {
    api: Api,
    namespace: String,
    requires_token: bool,
    /// It is watched, so that strangers cause no request to the API server.
    token: Informer<Option<String>>,
    offers: offers::Offers,
    /// One for each response that is being sent.
    turns: Arc<Semaphore>,
    requests: metrics::Requests,
}

/// Runs until it is told to stop.
pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let (client, stop) = program::start(&flags.common).await?;
    http::serve_probes(&flags.common, || Ok(())).await?;
    let Flags { listen, tls_dir, url, require_token, namespace, metrics, .. } = flags;
    let (is_loopback, is_everywhere) = match listen.host() {
        Some(Host::Ipv4(address)) => (address.is_loopback(), address.is_unspecified()),
        Some(Host::Ipv6(address)) => (address.is_loopback(), address.is_unspecified()),
        host => (host == Some(Host::Domain("localhost")), false),
    };
    let api = Api::new(client, Leadership::uncontested(), NAME);
    let requires_token = require_token.unwrap_or(!is_loopback);
    let token = Informer::new::<Secret>(|raw| Some(secrets::read_token(raw)));
    let server = Arc::new(Server {
        api,
        namespace,
        requires_token,
        token,
        offers: Default::default(),
        turns: Arc::new(Semaphore::new(routes::MOST_SENT_AT_ONCE)),
        requests: Default::default(),
    });
    let scraped = server.clone();
    metrics.serve_or_warn(registry(move |out| scraped.requests.encode(out))).await;

    let host = listen.host_str().unwrap_or_default();
    let address = format!("{host}:{}", listen.port_or_known_default().unwrap_or_default());
    let routes = routes::all(server.clone());
    let served = match (listen.scheme(), &tls_dir) {
        ("https", Some(dir)) => {
            let identity = http::Identity::one_way(dir).context("--tls-dir")?;
            http::serve_tls(&address, identity, routes).await
        }
        ("https", None) => bail!("--listen {listen} needs --tls-dir"),
        _ => {
            ensure!(tls_dir.is_none(), "--tls-dir needs --listen https://…");
            if !is_loopback {
                tracing::warn!(
                    "without TLS, the token and nodes' credentials cross the network in the clear"
                );
            }
            http::serve(&address, routes).await
        }
    };
    served.with_context(|| format!("--listen {listen}"))?;
    tracing::info!(%listen, requires_token, "serving");

    let url = url.or((!is_everywhere).then_some(listen));
    if url.is_none() {
        tracing::warn!(
            "no user data is kept, since the address at which nodes reach the server is unknown; give --url"
        );
    }
    tokio::select! {
        never = secrets::keep(&server, url.as_ref(), tls_dir.as_deref()) => match never {},
        () = stop => Ok(()),
    }
}
