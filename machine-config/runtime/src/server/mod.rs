//! `machine-config-server`: gives booting nodes their pool's config.

mod routes;
mod secrets;

use std::{path::PathBuf, sync::Arc};

use actuator_api_tls::Identity;
use anyhow::{Context, bail, ensure};
use clap::{ArgAction, Parser};
use k8s_openapi::api::core::v1::Secret;
use kube::{Resource, core::Request};
use machine_lease::Mandate;
use machine_requests::Requests;
use parking_lot::Mutex;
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
    api: Requests,
    namespace: String,
    requires_token: bool,
    /// As last read, so that strangers cause no request to the API server.
    token: Mutex<Option<String>>,
}

impl Server {
    fn secrets(&self) -> Request {
        Request::new(Secret::url_path(&(), Some(&self.namespace)))
    }
}

/// Runs until it is told to stop.
pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let (client, stop) = flags.common.start().await?;
    let Flags { listen, tls_dir, url, require_token, namespace, .. } = flags;
    let (is_loopback, is_everywhere) = match listen.host() {
        Some(Host::Ipv4(address)) => (address.is_loopback(), address.is_unspecified()),
        Some(Host::Ipv6(address)) => (address.is_loopback(), address.is_unspecified()),
        host => (host == Some(Host::Domain("localhost")), false),
    };
    let api = Requests::new(client, Mandate::unopposed());
    let requires_token = require_token.unwrap_or(!is_loopback);
    let server = Arc::new(Server { api, namespace, requires_token, token: None.into() });

    let (host, port) = (listen.host_str().unwrap_or_default(), listen.port_or_known_default());
    let (address, routes) =
        (format!("{host}:{}", port.unwrap_or_default()), routes::all(server.clone()));
    let served = match (listen.scheme(), &tls_dir) {
        ("https", Some(dir)) => {
            machine_health::https::serve(
                &address,
                Identity::one_way(dir).context("--tls-dir")?,
                routes,
            )
            .await
        }
        ("https", None) => bail!("--listen {listen} needs --tls-dir"),
        _ => {
            ensure!(tls_dir.is_none(), "--tls-dir needs --listen https://…");
            if !is_loopback {
                tracing::warn!(
                    "without TLS, the token and nodes' credentials cross the network in the clear"
                );
            }
            machine_health::serve(&address, routes).await
        }
    };
    served.with_context(|| format!("--listen {listen}"))?;
    tracing::info!(%listen, requires_token, "serving");

    let url = url.or((!is_everywhere).then_some(listen));
    if url.is_none() {
        tracing::warn!("no user data is kept, since nodes' way here is unknown; give --url");
    }
    tokio::select! {
        never = secrets::keep(&server, url, tls_dir) => match never {},
        () = stop => Ok(()),
    }
}
