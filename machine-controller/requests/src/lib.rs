//! Requests to the API server: bounded, timed, and made only while leading.
//!
//! ```text
//! a controller ─┬─ drain ──┬─> Requests ─> API server
//!               └─ Events ─┘
//! ```

pub mod drain;
mod events;

use std::{fmt, sync::Arc, time::Duration};

use kube::{Client, core::Status};
use machine_lease::Mandate;
use tokio::sync::Semaphore;

pub use crate::events::Events;

/// Each costs a connection. More would only queue in the API server.
const MOST_AT_ONCE: usize = 48;
const DEADLINE: Duration = Duration::from_secs(20);

/// Why a request did not have its effect, or may not have.
#[derive(Debug)]
pub enum Failure {
    /// It was planned from a stale object. Plan again.
    Stale,
    Refused(Box<Status>),
    Other(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stale => f.write_str("the object has changed"),
            Self::Refused(status) => f.write_str(&status.message),
            Self::Other(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for Failure {}

impl From<kube::core::request::Error> for Failure {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl Failure {
    pub fn has_code(&self, code: u16) -> bool {
        matches!(self, Self::Refused(status) if status.code == code)
    }
}

/// An API server that is still starting answers 404 for a whole kind, and names no object.
pub fn is_missing(status: &Status) -> bool {
    status.code == 404 && status.details.as_ref().is_some_and(|details| !details.name.is_empty())
}

#[derive(Clone)]
pub struct Requests {
    client: Client,
    mandate: Mandate,
    slots: Arc<Semaphore>,
}

impl Requests {
    pub fn new(client: Client, mandate: Mandate) -> Self {
        Self { client, mandate, slots: Arc::new(Semaphore::new(MOST_AT_ONCE)) }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Returns at once while we lead. Otherwise never: the process is about to exit.
    pub async fn require_mandate(&self) {
        if !self.mandate.holds() {
            std::future::pending::<()>().await;
        }
    }

    /// Makes one request, which must not have been polled yet.
    pub async fn send<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        let _slot = self.slots.acquire().await;
        self.require_mandate().await;
        match tokio::time::timeout(DEADLINE, request).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(kube::Error::Api(status))) => Err(Failure::Refused(status)),
            Ok(Err(error)) => Err(Failure::Other(error.to_string())),
            Err(_) => Err(Failure::Other(format!("the API server did not answer in {DEADLINE:?}"))),
        }
    }
}
