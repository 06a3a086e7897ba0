//! The admission webhook's HTTPS endpoint. Standbys serve it too.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Json, Router,
    body::{Bytes, HttpBody},
    extract::{self, DefaultBodyLimit, FromRequest},
    http::StatusCode,
    routing::post,
};
use kit_runtime::http::Identity;
use kube::api::{DynamicObject, ListParams};
use machine_api::{Machine, names};
use machine_plan::admission::{
    self, Observed, Request, Response, Stage, Step, Verdicts, control_plane,
};
use serde_json::Value;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout, timeout_at},
};

use crate::{cache::Cache, cloud::Providers};

/// An object and its old version, of at most 3 MiB each, and the rest.
const LARGEST_REQUEST: usize = 7 << 20;
/// A request that may be larger than this waits its turn, so that many at once cannot exhaust memory.
const ORDINARY_REQUEST: u64 = 256 << 10;
static LARGE_REQUESTS: Semaphore = Semaphore::const_new(4);
/// For a request's body to arrive, for providers, and for reading Machines. The API server waits 10 s.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct Webhook {
    pub providers: Arc<Providers>,
    pub cache: Arc<Cache>,
    pub client: kube::Client,
}

impl Webhook {
    /// Serves in the background. `:8443` means every interface.
    pub async fn serve(self, address: &str, tls_dir: &Path) -> anyhow::Result<()> {
        let identity = Identity::one_way(tls_dir).context("--webhook-tls-dir")?;
        let answer = move |extract::Path(hook): extract::Path<String>, http| async move {
            self.answer(&hook, http).await
        };
        let routes = Router::new()
            .route("/{hook}", post(answer))
            .layer(DefaultBodyLimit::max(LARGEST_REQUEST));
        let served = kit_runtime::http::serve_tls(address, identity, routes).await;
        served.with_context(|| format!("--webhook-addr {address}"))
    }

    async fn answer(
        &self,
        hook: &str,
        http: extract::Request,
    ) -> Result<Json<Value>, (StatusCode, String)> {
        // OpenShift's paths go on to name the kind, which the request does too.
        let stage = match hook.split('-').next() {
            Some("mutate") => Stage::Mutate,
            Some("validate") => Stage::Validate,
            _ => return Err((StatusCode::NOT_FOUND, "expected /mutate or /validate".into())),
        };
        let is_large = http.body().size_hint().upper().is_none_or(|size| size > ORDINARY_REQUEST);
        let receive = async {
            let turn = if is_large { LARGE_REQUESTS.acquire().await.ok() } else { None };
            (turn, Bytes::from_request(http, &()).await)
        };
        let (_turn, body) = timeout(TIMEOUT, receive)
            .await
            .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".into()))?;
        let body = body.map_err(|rejection| (rejection.status(), rejection.body_text()))?;
        let request = Request::decode(&body).map_err(|why| (StatusCode::BAD_REQUEST, why))?;
        let mut response = self.review(stage, &request).await;
        if let Some(namespace) = control_plane::namespace_to_read(&request, &response) {
            let machines = self.control_plane(namespace).await;
            response = control_plane::adjust(response, machines);
        }
        Ok(Json(response.encode(&request)))
    }

    /// The control plane's Machines. They come from the API server, since a standby caches none.
    async fn control_plane(&self, namespace: &str) -> Result<Vec<Value>, String> {
        let kind = kit_plan::kind::<Machine>();
        let api =
            kube::Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &kind);
        // That operator's CRD makes it select by this label.
        let masters = ListParams::default().labels(&format!("{}=master", names::ROLE));
        match timeout(TIMEOUT, api.list(&masters)).await {
            Ok(Ok(listed)) => Ok(listed.into_iter().map(|machine| machine.data).collect()),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!("no reply in {TIMEOUT:?}")),
        }
    }

    async fn review(&self, stage: Stage, request: &Request) -> Response {
        let deadline = Instant::now() + TIMEOUT;
        let providers = self.providers.seen();
        let cluster = self.cache.whole_cluster();
        let cluster = cluster.as_deref().map_err(String::as_str);
        let mut verdicts = Verdicts::new();
        loop {
            let seen = Observed { providers: &providers, cluster, verdicts: &verdicts };
            match admission::next(stage, request, seen) {
                Step::Respond(response) => return response,
                Step::Validate { provider, key, spec, context } => {
                    let asked = self.providers.validate(provider, key, spec, context);
                    let verdict = match timeout_at(deadline, asked).await {
                        Ok(verdict) => verdict.map_err(|error| error.message),
                        Err(_) => Err(format!("no reply in {TIMEOUT:?}")),
                    };
                    verdicts.insert(key, verdict);
                    // A cached verdict comes at once, and the controller shares this thread.
                    tokio::task::yield_now().await;
                }
            }
        }
    }
}
