//! `/config/POOL`: who may have it, and how many are sent it at once.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Bytes,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::{sync::OwnedSemaphorePermit, time::timeout};

use super::{
    Server,
    offers::{Refusal, not_yet},
};

/// A response that is being sent fills its connection's buffers, in this process and in the kernel.
pub(super) const MOST_SENT_AT_ONCE: usize = 32;
/// After this long a response is sent all the same, so that clients which read slowly or not at all keep no node from
/// booting. Ignition by default waits 10 s for the headers.
const LONGEST_WAIT_FOR_A_TURN: Duration = Duration::from_secs(5);

/// A body that holds its turn until the last of it has been written, or its connection has closed.
struct Sending {
    body: Bytes,
    _turn: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Sending {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

pub(super) fn all(server: Arc<Server>) -> Router {
    Router::new()
        .route("/config/{pool}", get(config))
        .route("/healthz", get(async || "ok\n"))
        .with_state(server)
}

async fn config(
    State(server): State<Arc<Server>>,
    Path(pool): Path<String>,
    headers: HeaderMap,
) -> Response {
    let no_store = (header::CACHE_CONTROL, "no-store");
    let response = match answer(&server, &pool, &headers).await {
        Ok(body) => ([(header::CONTENT_TYPE, "application/json"), no_store], body).into_response(),
        Err(Refusal(status, why)) => {
            tracing::info!(?pool, status = status.as_u16(), "refused: {why}");
            let challenge = (status == StatusCode::UNAUTHORIZED)
                .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
            (status, [no_store], challenge, format!("{why}\n")).into_response()
        }
    };
    server.requests.count(response.status());
    response
}

async fn answer(server: &Server, pool: &str, headers: &HeaderMap) -> Result<Bytes, Refusal> {
    let all = |name| {
        headers.get_all(name).iter().filter_map(|it| it.to_str().ok()).collect::<Vec<_>>().join(",")
    };
    if server.requires_token {
        let token =
            server.token.only().flatten().ok_or_else(|| not_yet("the server has no token yet"))?;
        let given = all(header::AUTHORIZATION);
        let given =
            given.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"));
        let given = given.map_or("", |(_, token)| token.trim());
        if aws_lc_rs::constant_time::verify_slices_are_equal(given.as_bytes(), token.as_bytes())
            .is_err()
        {
            let why = "this needs the bearer token that the pool's user data has";
            return Err(Refusal(StatusCode::UNAUTHORIZED, why.into()));
        }
    }

    let body = server.offers.body(server, pool, &all(header::ACCEPT)).await?;
    let turn = timeout(LONGEST_WAIT_FOR_A_TURN, server.turns.clone().acquire_owned()).await;
    Ok(Bytes::from_owner(Sending { body, _turn: turn.ok().and_then(Result::ok) }))
}
