//! The back-off after the API server refuses a request. Each sort of request backs off by itself.

use std::time::Duration;

use jiff::Timestamp;
use kit_plan::time::{after, backoff};

use crate::machine::Request;

#[derive(Clone, Debug, Default)]
pub(in crate::machine) struct Refusals(Vec<RefusedRequest>);

#[derive(Clone, Debug)]
pub(in crate::machine) struct RefusedRequest {
    request: Request,
    pub why: String,
    pub streak: u32,
    pub retry_at: Timestamp,
}

impl Refusals {
    /// The latest refusal of this sort, unless such a request has succeeded since.
    pub fn of(&self, request: Request) -> Option<&RefusedRequest> {
        self.0.iter().find(|refused| refused.request == request)
    }

    pub(super) fn requested(
        &mut self,
        request: Request,
        outcome: Result<(), String>,
        now: Timestamp,
    ) {
        let streak = self.of(request).map_or(1, |refused| refused.streak.saturating_add(1));
        self.0.retain(|refused| refused.request != request);
        if let Err(why) = outcome {
            let delay = backoff(Duration::from_millis(250), Duration::from_secs(30), streak);
            self.0.push(RefusedRequest { request, why, streak, retry_at: after(now, delay) });
        }
    }
}
