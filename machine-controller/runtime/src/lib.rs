//! The machine controller: it watches, asks `machine-plan` what to do, and does it.
//!
//! ```text
//! watches ─> cache ─ wakes ─> a worker for each object ─> plan ─┬─> api ─> cache
//!                                                               └─> cloud ─> providers
//! API server ─> webhook ─> plan ─> providers
//! ```

mod api;
mod cache;
mod capacity;
mod cloud;
mod cluster;
mod deployment;
mod election;
mod flags;
mod fleet;
mod health;
mod join;
mod machine;
mod metrics;
mod owner;
mod set;
mod webhook;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use actuator_api::process;
use anyhow::Context;
use machine_api::{MachineSet, deployment::MachineDeployment};
use machine_lease::Mandate;
use machine_requests::Events;

pub use crate::flags::Flags;
use crate::{
    api::Api,
    cache::Cache,
    cloud::{Cloud, Providers},
    metrics::Metrics,
    webhook::Webhook,
};

/// For the first word from providers and of the context. One that hangs must not hold up the rest.
const FIRST_LOOK: Duration = Duration::from_secs(1);

/// All that the workers of one term as leader share.
struct Controller {
    api: Api,
    cache: Arc<Cache>,
    cloud: Cloud,
    events: Events,
    metrics: Arc<Metrics>,
    resync: Duration,
    rights: join::Rights,
    /// Held from deciding to cordon a control-plane Node until the cache shows it cordoned.
    control_plane: tokio::sync::Mutex<()>,
    request_slots: tokio::sync::Semaphore,
}

/// Runs the controller until it is told to stop, or loses its Lease.
pub async fn run(flags: Flags) -> anyhow::Result<()> {
    process::start(&flags.log);
    let stop = process::stop_signal()?;
    let client = machine_connect::client(flags.kubeconfig.as_deref()).await?;
    // Set once we lead.
    let leaders_cache = Arc::new(OnceLock::<Arc<Cache>>::new());
    let (metrics, registry) = Metrics::new(leaders_cache.clone());
    let providers =
        Arc::new(Providers::new(&flags.providers, flags.tls_dir.as_deref(), metrics.clone())?);

    let cache = Arc::<Cache>::default();
    let webhook = flags.webhook_addr.as_ref().zip(flags.webhook_tls_dir.as_ref());
    if webhook.is_some() {
        cache.follow_context(&client, flags.own_namespace());
    }
    let first_look = futures::future::join(providers.monitor(&cache), cache.filled());
    let _ = tokio::time::timeout(FIRST_LOOK, first_look).await;

    // Before the probes, since a ready pod is sent reviews.
    if let Some((address, tls_dir)) = webhook {
        let webhook = Webhook { providers: providers.clone(), cache: cache.clone() };
        webhook.serve(address, tls_dir).await?;
    }
    if let Some(address) = &flags.metrics_bind_address {
        let served = machine_health::serve(address, machine_health::metrics(registry)).await;
        served.with_context(|| format!("--metrics-bind-address {address}"))?;
    }
    if let Some(address) = &flags.health_addr {
        // A standby is ready: a rolling update stops the leader only once its successor is.
        let cache = leaders_cache.clone();
        let probes = machine_health::probes(move || cache.get().map_or(Ok(()), |c| c.readiness()));
        machine_health::serve(address, probes)
            .await
            .with_context(|| format!("--health-addr {address}"))?;
    }
    let lead = |mandate: Mandate| {
        // Only now, so that it shows all that the last leader did.
        cache.watch(&client, &flags.namespace);
        cache.follow_fleet(&client, flags.own_namespace());
        if webhook.is_none() {
            cache.follow_context(&client, flags.own_namespace());
        }
        let cache = leaders_cache.get_or_init(|| cache.clone()).clone();
        let api = Api::new(client.clone(), cache.clone(), mandate);
        serve(&flags, api, cache, providers, metrics)
    };

    election::run(&flags, &client, lead, stop).await
}

/// Waits for the cache to fill, and then gives every object a worker for as long as it exists.
async fn serve(
    flags: &Flags,
    api: Api,
    cache: Arc<Cache>,
    providers: Arc<Providers>,
    metrics: Arc<Metrics>,
) -> std::convert::Infallible {
    let events = Events::start((*api).clone(), api::MANAGER);
    let cloud = Cloud::new(providers, api.clone(), flags.max_calls_per_account.into());
    cache.filled().await;
    tracing::info!(namespace = flags.namespace, "serving");

    let (resync, control_plane) = (flags.resync_period, Default::default());
    let request_slots = tokio::sync::Semaphore::new(machine::REQUESTS_AT_ONCE);
    let controller = Arc::new(Controller {
        api,
        cache,
        cloud,
        events,
        metrics,
        resync,
        rights: join::Rights::default(),
        control_plane,
        request_slots,
    });
    let Cache { machines, sets, deployments, clusters, joining, .. } = &*controller.cache;
    let (never, ..) = tokio::join!(
        machines.staff(|job| machine::work(controller.clone(), job)),
        sets.staff(|job| {
            let controller = controller.clone();
            async move {
                let sizing = owner::work::<MachineSet>(&controller, job.clone());
                tokio::join!(sizing, capacity::work::<MachineSet>(&controller, job))
            }
        }),
        deployments.staff(|job| {
            let controller = controller.clone();
            async move {
                let rolling = owner::work::<MachineDeployment>(&controller, job.clone());
                tokio::join!(rolling, capacity::work::<MachineDeployment>(&controller, job))
            }
        }),
        clusters.staff(|job| cluster::work(controller.clone(), job)),
        joining.configs.staff(|job| join::work(controller.clone(), job)),
        controller.cloud.keep_credentials(),
        health::serve(controller.clone()),
        fleet::serve(controller.clone(), &flags.namespace, flags.own_namespace()),
    );
    never
}

/// Sleeps until `time`, or for ever.
async fn sleep_until(time: Option<jiff::Timestamp>) {
    let Some(time) = time else { return std::future::pending().await };
    let delay = Duration::try_from(time.duration_since(jiff::Timestamp::now())).unwrap_or_default();
    tokio::time::sleep(delay + Duration::from_millis(1)).await;
}
