//! What each pool's new nodes are given. All who ask at about the same time share one read and one body.
//!
//! A request is answered from a read of the API server that began after it came, so a pool is served as soon as it is
//! rendered, and a config that has been halted is served no more. One read for each pool is under way at a time.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{body::Bytes, http::StatusCode};
use kit_runtime::{Api, Failure};
use machine_config_api::{ControllerConfig, MachineConfig, MachineConfigPool};
use machine_config_plan::{
    Source, bootstrap,
    generated::CONTROLLER_CONFIG,
    serve::{self, Supply, Version},
};
use parking_lot::Mutex;

use super::Server;
use crate::{kind, kubeconfig};

/// How long the bodies of a pool that nobody asks for are kept, at least.
const KEPT: Duration = Duration::from_mins(10);

/// Ignition tries again after a 5xx, and gives up at a 4xx.
#[derive(Clone)]
pub(super) struct Refusal(pub StatusCode, pub String);

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        tracing::warn!("cannot read the cluster: {failure}");
        not_yet("the server cannot read the cluster; see its log")
    }
}

pub(super) fn not_yet(why: &str) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, why.into())
}

/// By pool, the last read.
#[derive(Default)]
pub(super) struct Offers(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Reading>>>>>);

struct Reading {
    began: Instant,
    found: Result<Offer, Refusal>,
}

struct Offer {
    rendered: Arc<Source>,
    controller_config: Option<ControllerConfig>,
    kubeconfig: Option<Vec<u8>>,
    /// Each is made when it is first asked for, and kept while all of the above stay the same.
    bodies: HashMap<Option<Version>, Result<Body, String>>,
}

#[derive(Clone)]
struct Body {
    bytes: Bytes,
    version: String,
}

impl Offers {
    /// The Ignition config for a client that sent this `Accept` header.
    pub async fn body(&self, server: &Server, pool: &str, accept: &str) -> Result<Bytes, Refusal> {
        let asked_at = Instant::now();
        let slot = self.slot(pool);
        let mut slot = slot.lock().await;
        let reading = match &mut *slot {
            Some(reading) if reading.began > asked_at => reading,
            last => {
                let began = Instant::now();
                let known = last.as_ref().and_then(|it| it.found.as_ref().ok());
                let found = Offer::read(&server.api, &server.namespace, pool, known).await;
                last.insert(Reading { began, found })
            }
        };
        let offer = reading.found.as_mut().map_err(|refusal| refusal.clone())?;
        let body = serve::negotiate(accept, |version| offer.body(version));
        let Body { bytes, version } =
            body.map_err(|why| Refusal(StatusCode::NOT_ACCEPTABLE, why))?;
        tracing::info!(pool, config = offer.rendered.name(), version, "served");
        Ok(bytes)
    }

    /// Anyone may ask for any name, so a slot that has no request and no recent offer is dropped.
    fn slot(&self, pool: &str) -> Arc<tokio::sync::Mutex<Option<Reading>>> {
        let is_recent = |it: &Reading| it.found.is_ok() && it.began.elapsed() < KEPT;
        let mut slots = self.0.lock();
        slots.retain(|_, slot| {
            Arc::strong_count(slot) > 1
                || slot.try_lock().is_ok_and(|it| it.as_ref().is_some_and(is_recent))
        });
        slots.entry(pool.into()).or_default().clone()
    }
}

impl Offer {
    /// Takes from `known` whatever still holds.
    async fn read(
        api: &Api,
        namespace: &str,
        pool: &str,
        known: Option<&Self>,
    ) -> Result<Self, Refusal> {
        let found = api.get(&kind::<MachineConfigPool>(), "", pool).await?;
        let found =
            found.ok_or_else(|| Refusal(StatusCode::NOT_FOUND, "there is no such pool".into()))?;
        let name = serve::config_name(&found.read().0).to_owned();
        let stored = api.get(&kind::<MachineConfig>(), "", &name).await?;
        let known = known.filter(|it| {
            stored.as_ref().is_some_and(|raw| raw.metadata == it.rendered.object.metadata)
        });
        let rendered =
            known.map(|it| it.rendered.clone()).or_else(|| Some(Arc::new(Source::from(&stored?))));
        let rendered = rendered
            .filter(|it| it.intact().is_some())
            .ok_or_else(|| not_yet("the pool has no rendered config yet; see its conditions"))?;

        let given = api.get(&kind::<ControllerConfig>(), "", CONTROLLER_CONFIG).await?;
        let (controller_config, error) = given.map(|it| it.read::<ControllerConfig>()).unzip();
        if let Some(error) = error.flatten() {
            return Err(not_yet(&format!("ControllerConfig {CONTROLLER_CONFIG}: {error}")));
        }
        let spec = controller_config.as_ref().map(|it| &it.spec);
        let kubeconfig = kubeconfig::find(api, namespace, spec).await?;
        let kubeconfig = kubeconfig.map_err(|why| not_yet(&why))?;
        let lack = |config| bootstrap::lack(config, spec, kubeconfig.is_some());
        if let Some(why) = rendered.intact().and_then(lack) {
            return Err(not_yet(&why));
        }

        let known = known
            .filter(|it| it.controller_config == controller_config && it.kubeconfig == kubeconfig);
        let bodies = known.map(|it| it.bodies.clone()).unwrap_or_default();
        Ok(Self { rendered, controller_config, kubeconfig, bodies })
    }

    fn body(&mut self, version: Option<Version>) -> Result<Body, String> {
        let Self { rendered, controller_config, kubeconfig, bodies } = self;
        let controller_config = controller_config.as_ref().map(|it| &it.spec);
        let supply = Supply { controller_config, kubeconfig: kubeconfig.as_deref() };
        let write = || {
            let served = serve::in_version(rendered, supply, version)?;
            let version = served["ignition"]["version"].as_str().unwrap_or_default().into();
            Ok(Body { bytes: served.to_string().into(), version })
        };
        bodies.entry(version).or_insert_with(write).clone()
    }
}
