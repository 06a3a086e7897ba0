//! The providers named on the command line, whether each is answering, and their verdicts on specs.
//! None of it touches a cloud, so a standby has it too.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use actuator_api::{
    Actuator, Client, Context, Description, Endpoint, Error, Lookups, Result, TransportError,
    Validation,
};
use machine_api::RawJson;
use machine_plan::{Digest, routing::Provider};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use crate::{cache::Cache, metrics::Metrics};

/// For Describe and Validate, which touch no cloud.
const QUICK: Duration = Duration::from_secs(5);
const ASK_WHILE_UP: Duration = Duration::from_secs(5);
const ASK_WHILE_DOWN: Duration = Duration::from_millis(500);

pub(crate) struct Providers {
    links: Vec<Link>,
    seen: Mutex<Arc<[Provider]>>,
    verdicts: Lookups<Digest, Arc<Validation>>,
    metrics: Arc<Metrics>,
}

struct Link {
    client: Client,
    /// Notified when a call has found the provider unreachable.
    doubted: Notify,
}

impl Providers {
    pub fn new(
        endpoints: &[Endpoint],
        tls_dir: Option<&Path>,
        metrics: Arc<Metrics>,
    ) -> Result<Self, TransportError> {
        let mut links = Vec::new();
        let mut seen = Vec::<Provider>::new();
        for endpoint in endpoints {
            let url = endpoint.to_string();
            if seen.iter().all(|provider| provider.url != url) {
                links
                    .push(Link { client: Client::new(endpoint, tls_dir)?, doubted: Notify::new() });
                let down = Some("no reply yet".into());
                seen.push(Provider { url, description: None, down, reconnects: 0 });
            }
        }
        let verdicts = Lookups::new(Duration::from_secs(600));
        Ok(Self { links, seen: Mutex::new(seen.into()), verdicts, metrics })
    }

    /// Keeps asking each provider what it is, in the background. The future completes once all have
    /// been asked.
    pub fn monitor(self: &Arc<Self>, cache: &Arc<Cache>) -> impl Future + use<> {
        let first_answers = (0..self.links.len()).map(|index| {
            let providers = self.clone();
            let cache = cache.clone();
            tokio::spawn(async move {
                providers.ask(index, &cache).await;
                tokio::spawn(providers.keep_asking(index, cache));
            })
        });
        futures::future::join_all(first_answers.collect::<Vec<_>>())
    }

    pub async fn validate(
        &self,
        index: usize,
        key: Digest,
        spec: RawJson,
        context: Context,
    ) -> Result<Arc<Validation>> {
        let fetch = async || {
            let began = Instant::now();
            let outcome = self.quick_client(index).validate(spec.as_str(), &context).await;
            self.measure(index, "Validate", began, outcome.as_ref().err());
            outcome.map(Arc::new)
        };
        // Boxed only by the one that fetches.
        self.verdicts.get(key, async { Box::pin(fetch()).await }).await
    }

    pub fn seen(&self) -> Arc<[Provider]> {
        self.seen.lock().clone()
    }

    pub(super) fn client(&self, index: usize) -> &Client {
        &self.links[index].client
    }

    fn quick_client(&self, index: usize) -> Client {
        self.client(index).clone().with_deadline(QUICK)
    }

    pub(super) fn measure(&self, index: usize, call: &str, began: Instant, error: Option<&Error>) {
        self.metrics.called(&self.seen()[index], call, began.elapsed(), error);
        if error.is_some_and(Client::is_unreachable) {
            self.links[index].doubted.notify_one();
        }
    }

    async fn keep_asking(self: Arc<Self>, index: usize, cache: Arc<Cache>) {
        loop {
            tokio::time::sleep(ASK_WHILE_DOWN).await;
            if self.seen()[index].down.is_none() {
                // Timing out is the usual case.
                let _ = timeout(ASK_WHILE_UP, self.links[index].doubted.notified()).await;
            }
            self.ask(index, &cache).await;
        }
    }

    /// Asks the provider what it is, and wakes the workers if anything has changed.
    async fn ask(&self, index: usize, cache: &Cache) {
        let answer = self.quick_client(index).describe().await;
        let is_changed = update(&mut Arc::make_mut(&mut self.seen.lock())[index], answer);
        if is_changed {
            self.metrics.provider_seen(&self.seen()[index]);
            cache.wake_callers_in("");
            cache.fleet_changed.wake();
        }
    }
}

fn update(provider: &mut Provider, answer: Result<Description>) -> bool {
    let url = &provider.url;
    match answer {
        Ok(new) if provider.down.is_none() && provider.description.as_deref() == Some(&new) => {
            false
        }
        Ok(new) => {
            tracing::info!(url, name = new.name, version = new.version, "a provider is answering");
            provider.reconnects += 1;
            provider.description = Some(Arc::new(new));
            provider.down = None;
            true
        }
        Err(error) if provider.down.as_ref() == Some(&error.message) => false,
        Err(error) => {
            tracing::warn!(url, error = error.message, "a provider is not answering");
            provider.down = Some(error.message);
            true
        }
    }
}
