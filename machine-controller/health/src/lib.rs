//! HTTP endpoints: those for health and metrics, and the serving of a program's own.
//!
//! ```text
//! kubelet ─> /healthz, /readyz        Prometheus ─> /metrics
//! ```

#[cfg(feature = "https")]
pub mod https;

use std::{io, sync::Arc};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::net::TcpListener;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `/healthz`, and `/readyz`, which asks `ready` and shows the reason that it gives for "no".
pub fn probes(ready: impl Fn() -> Result<(), String> + Clone + Send + Sync + 'static) -> Router {
    let readyz = async move || match ready() {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readyz))
}

/// `/metrics`.
pub fn metrics(registry: Registry) -> Router {
    let registry = Arc::new(registry);
    let scrape = async move || {
        let mut text = String::new();
        encode(&mut text, &registry)
            .map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    Router::new().route("/metrics", get(scrape))
}

/// Serves `routes` in the background. As in Go, `:8081` means every interface, and `0` means off.
pub async fn serve(address: &str, routes: Router) -> io::Result<()> {
    let listener = match address.strip_prefix(':') {
        _ if address == "0" => return Ok(()),
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await?,
            Ok(both_families) => both_families,
        },
        None => TcpListener::bind(address).await?,
    };
    tokio::spawn(async move {
        if let Err(error) = axum::serve(listener, routes).await {
            tracing::error!(%error, "an HTTP endpoint has stopped");
        }
    });
    Ok(())
}
