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
use tokio::sync::Notify;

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
    /// A call has found it unreachable.
    doubted: Notify,
}

impl Providers {
    pub fn new(
        endpoints: &[Endpoint],
        tls_dir: Option<&Path>,
        metrics: Arc<Metrics>,
    ) -> Result<Self, TransportError> {
        let (mut links, mut seen) = (Vec::new(), Vec::<Provider>::new());
        for endpoint in endpoints {
            let url = endpoint.to_string();
            if seen.iter().all(|provider| provider.url != url) {
                links
                    .push(Link { client: Client::new(endpoint, tls_dir)?, doubted: Notify::new() });
                seen.push(Provider {
                    url,
                    description: None,
                    down: Some("no reply yet".into()),
                    reconnects: 0,
                });
            }
        }
        let verdicts = Lookups::new(Duration::from_secs(600));
        Ok(Self { links, seen: Mutex::new(seen.into()), verdicts, metrics })
    }

    /// Keeps asking each provider what it is, in the background. The future completes once all have
    /// been asked.
    pub fn monitor(self: &Arc<Self>, cache: &Arc<Cache>) -> impl Future + use<> {
        let first_answers = (0..self.links.len()).map(|index| {
            let (providers, cache) = (self.clone(), cache.clone());
            let (asked, first_answer) = tokio::sync::oneshot::channel::<()>();
            tokio::spawn(async move {
                let mut asked = Some(asked);
                loop {
                    if providers.ask(index).await {
                        providers.metrics.provider_seen(&providers.seen()[index]);
                        cache.machines.wake_all_in("");
                        cache.fleet_changed.wake();
                    }
                    drop(asked.take());
                    providers.due(index).await;
                }
            });
            first_answer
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
        let fetch = async {
            let began = Instant::now();
            let outcome = self.quick_client(index).validate(spec.as_str(), &context).await;
            self.measure(index, "Validate", began, outcome.as_ref().err());
            outcome.map(Arc::new)
        };
        self.verdicts.get(key, fetch).await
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

    /// Waits until it is time to ask the provider again.
    async fn due(&self, index: usize) {
        tokio::time::sleep(ASK_WHILE_DOWN).await;
        if self.seen()[index].down.is_none() {
            // Timing out is the usual case.
            let _ = tokio::time::timeout(ASK_WHILE_UP, self.links[index].doubted.notified()).await;
        }
    }

    /// Asks the provider what it is, and says whether anything has changed.
    async fn ask(&self, index: usize) -> bool {
        let answer = self.quick_client(index).describe().await;
        let mut all = self.seen().to_vec();
        let is_changed = update(&mut all[index], answer);
        if is_changed {
            *self.seen.lock() = all.into();
        }
        is_changed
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
