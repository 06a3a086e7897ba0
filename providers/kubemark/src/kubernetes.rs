//! Talking to the API server: bounded requests and watches.

use std::{fmt::Debug, time::Duration};

use anyhow::Context;
use futures::{FutureExt, StreamExt};
use kube::{
    Api, Resource,
    api::ObjectMeta,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::{sync::Semaphore, time};

use crate::errors::ApiError;

/// Shorter than the deadline that the controller gives a call.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// How long a write that got no answer may still land: the API server's default request timeout.
pub const LONGEST_WRITE: Duration = Duration::from_secs(60);

/// Bounds the requests in flight for one kind of work, so that it cannot starve another.
pub struct Lane(Semaphore);

impl Lane {
    pub fn new(width: usize) -> Self {
        Self(Semaphore::new(width))
    }

    /// Runs `work` once there is room.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        // Acquiring fails only on a closed semaphore, and this one is never closed.
        let _room = self.0.acquire().await;
        work.await
    }

    pub fn send<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> impl Future<Output = Result<T, ApiError>> {
        // Boxed, or each idle kubelet would hold the memory of its largest request.
        self.run(answer(Box::pin(request)))
    }

    /// Like [`Self::send`], with `None` where the API server says that there is no such object.
    pub fn find<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> impl Future<Output = Result<Option<T>, ApiError>> {
        self.send(request).map(|outcome| match outcome {
            Err(error) if error.is("NotFound") => Ok(None),
            outcome => outcome.map(Some),
        })
    }
}

/// Waits a bounded time for the answer to a request.
pub async fn answer<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(outcome) => Ok(outcome?),
        Err(_) => Err(ApiError::NoAnswer(format!("waited {REQUEST_TIMEOUT:?}"))),
    }
}

/// How long to pause after this many failures in a row.
pub fn backoff(failures: u32) -> Duration {
    Duration::from_millis(100 << failures.min(6)).mul_f64(0.5 + fastrand::f64())
}

/// Hands `observe` every object and then, in the background, every change. Returns once the listing is
/// complete, and fails if the listing does.
pub async fn follow<K>(
    api: Api<K>,
    config: watcher::Config,
    mut observe: impl FnMut(Event<K>) + Send + 'static,
) -> anyhow::Result<()>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut events = watcher::watcher(api, config).boxed();
    let cannot_list = || format!("cannot list {}", K::plural(&()));
    while let Some(event) =
        time::timeout(REQUEST_TIMEOUT, events.next()).await.with_context(cannot_list)?
    {
        let event = event.with_context(cannot_list)?;
        let synced = matches!(event, Event::InitDone);
        observe(event);
        if synced {
            break;
        }
    }
    tokio::spawn(async move {
        let mut failures = 0;
        while let Some(event) = events.next().await {
            match event {
                // This only announces another try, which may fail too.
                Ok(Event::Init) => observe(Event::Init),
                Ok(event) => {
                    failures = 0;
                    observe(event);
                }
                Err(error) => {
                    tracing::warn!(resource = %K::plural(&()), %error, "the watch broke");
                    time::sleep(backoff(failures)).await;
                    failures += 1;
                }
            }
        }
    });
    Ok(())
}

/// An object's resourceVersion. For the built-in kinds it is a number that grows with each write.
pub fn version(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or_default()
}
