//! HTTP endpoints: the probes, and the serving of a program's own routes.
//!
//! ```text
//! kubelet ─> /healthz, /readyz
//! ```

mod connection;

use std::{io, net::SocketAddr, sync::Arc};

use actuator_api_tls::{Acceptor, Connection, Port};
use anyhow::Context;
use axum::{Router, http::StatusCode, routing::get, serve::Listener};

pub use actuator_api_tls::Identity;

use crate::program::Common;

/// Serves `/healthz` and `/readyz` at the address of `--health-addr`, if that is given. `/readyz` asks
/// `ready`, and shows the reason that it gives for "no".
pub async fn serve_probes(
    flags: &Common,
    ready: impl Fn() -> Result<(), String> + Clone + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let Some(address) = &flags.health_addr else { return Ok(()) };
    let readyz = async move || match ready() {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    };
    let routes =
        Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readyz));
    serve(address, routes).await.with_context(|| format!("--health-addr {address}"))
}

/// Serves `routes` in the background. As in Go, `:8081` means every interface, and `0` means off.
///
/// A client that stalls is dropped. Only a route that reads a request's body must limit that itself.
pub async fn serve(address: &str, routes: Router) -> io::Result<()> {
    if address == "0" {
        return Ok(());
    }
    let listener = reserve(address).await?.open()?;
    tokio::spawn(accept(listener, routes));
    Ok(())
}

/// The same over TLS, with a certificate that may change meanwhile.
pub async fn serve_tls(address: &str, identity: Arc<Identity>, routes: Router) -> io::Result<()> {
    let acceptor = Acceptor::open(reserve(address).await?, identity)?;
    tokio::spawn(accept(TlsListener(acceptor), routes));
    Ok(())
}

/// `axum::serve` would wait for a stalled client for ever.
async fn accept(mut listener: impl Listener, routes: Router) {
    loop {
        let (stream, _) = listener.accept().await;
        tokio::spawn(connection::serve(stream, routes.clone()));
    }
}

async fn reserve(address: &str) -> io::Result<Port> {
    let host = if address.starts_with(':') { "[::]" } else { "" };
    Port::reserve(&format!("{host}{address}")).await
}

struct TlsListener(Acceptor);

impl Listener for TlsListener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        self.0.accept().await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.address()
    }
}
