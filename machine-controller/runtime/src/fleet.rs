//! Looks for orphans, deletes those that a person names, and keeps the fleet report.

use std::{collections::HashSet, sync::Arc, time::Duration};

use actuator_api::{ErrorKind, OptionalCall};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Node},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::api::ListParams;
use machine_api::{
    Machine,
    fleet::{CONFIG_MAP, Orphan},
};
use machine_plan::{
    backoff,
    fleet::{Census, Finding, Observed, Order, Update},
    last_tick,
    node::Nodes,
    place::Place,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    Controller,
    api::Failure,
    cache::{FleetMap, Loose},
};

/// An account that is paused gives no turn, and must not keep the others from being searched.
const PATIENCE: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 8;

struct Worker<'a> {
    controller: &'a Controller,
    census: Mutex<Census>,
    /// The watched one; empty for all.
    namespace: &'a str,
}

pub(crate) async fn serve(controller: Arc<Controller>, namespace: &str, own_namespace: &str) {
    let census = Census::resume(&controller.cache.fleet.stored()).into();
    let worker = Worker { controller: &controller, census, namespace };
    tokio::join!(worker.keep_looking(), worker.keep_report(own_namespace));
}

impl Worker<'_> {
    fn requests(&self) -> Vec<Orphan> {
        self.controller.cache.fleet.stored().requests().unwrap_or_default()
    }

    async fn keep_looking(&self) {
        let Controller { cache, resync, .. } = self.controller;
        let mut bell = cache.fleet.bell.subscribe();
        let mut requests = Vec::new();
        loop {
            // The tick at which Machines want a listing too, so that one serves all.
            let now = Timestamp::now();
            let tick = last_tick(now, *resync).checked_add(*resync).unwrap_or(Timestamp::MAX);
            let due = self.census.lock().due(&requests, now).map_or(tick, |due| due.min(tick));
            let asked = async {
                while self.requests().iter().all(|new| requests.contains(new)) {
                    let _ = bell.changed().await;
                }
            };
            let began = tokio::select! {
                () = crate::sleep_until(Some(due)) => due,
                () = asked => Timestamp::now(),
            };
            requests = self.requests();
            self.survey(&requests, began).await;
            cache.fleet.bell.send_replace(());
        }
    }

    async fn survey(&self, requests: &[Orphan], began: Timestamp) {
        let Controller { api, cache, .. } = self.controller;
        let (machines, sets) = (cache.machines.all(), cache.sets.all());
        let places = self.census.lock().places(&machines, &sets, &cache.cluster(), began);
        drop(machines);
        let findings = self.look_in(places, began).await;

        // A Machine that has just been restored from a backup may not be in the cache yet.
        let may_delete = !requests.is_empty() && {
            let listed = api.list::<Loose<Machine>>(self.namespace, ListParams::default()).await;
            listed.inspect_err(|error| tracing::warn!(%error, "cannot list Machines")).is_ok()
        };
        let orders = {
            let machines = cache.machines.all();
            let seen = Observed { machines: &machines, nodes: &**cache, namespace: self.namespace };
            let mut census = self.census.lock();
            census.count(findings, seen, began);
            if may_delete || requests.is_empty() { census.orders(requests) } else { Vec::new() }
        };
        futures::stream::iter(orders)
            .for_each_concurrent(AT_ONCE, |order| self.delete(order))
            .await;
    }

    async fn look_in(&self, places: Vec<Place>, tick: Timestamp) -> Vec<(Place, Finding)> {
        let cloud = &self.controller.cloud;
        let (mut findings, mut accounts, mut listings) = (Vec::new(), HashSet::new(), Vec::new());
        for place in places {
            match cloud.reach(&place).await {
                Err(blocked) => findings.push((place, Finding::Blind(blocked.to_string()))),
                Ok((provider, _)) if !provider.answers(OptionalCall::List) => {
                    let why = format!("The provider {} cannot list its instances", provider.name);
                    findings.push((place, Finding::Blind(why)));
                }
                Ok((provider, Some(access))) if accounts.insert(access.account) => {
                    listings.push(async move {
                        let name = &provider.name;
                        let finding = match timeout(PATIENCE, cloud.listing(access, tick)).await {
                            Ok(Ok(rows)) => Finding::Rows(provider, rows),
                            // Without the message, whose request ID would make each report differ.
                            Ok(Err(error)) => Finding::Blind(format!(
                                "List failed at {name}: {} {}",
                                error.kind.as_str(),
                                error.code
                            )),
                            Err(_) => Finding::Blind(format!("List got no turn at {name}")),
                        };
                        (place, finding)
                    });
                }
                Ok(_) => {}
            }
        }
        findings.extend(futures::future::join_all(listings).await);
        findings
    }

    async fn delete(&self, Order { orphan, place, request }: Order) {
        let Controller { api, cache, cloud, .. } = self.controller;
        tracing::info!(provider_id = orphan.provider_id, "deleting an orphan on request");
        let call = async {
            match cloud.reach(&place).await {
                Ok((_, Some(access))) => cloud.delete_orphan(access, request).await,
                Ok(_) => Err(ErrorKind::InvalidSpec.because("no valid spec leads to it")).into(),
                Err(blocked) => Err(ErrorKind::Unavailable.because(blocked.to_string())).into(),
            }
        };
        let late = |_| Err(ErrorKind::Unavailable.because("Delete got no turn")).into();
        let reply = timeout(PATIENCE, call).await.unwrap_or_else(late);
        if !self.census.lock().absorb(&orphan, reply) {
            return;
        }
        for node in cache.with_provider_id(&orphan.provider_id) {
            let (name, uid) = (Some(node.name.clone()), Some(node.uid.clone()));
            let meta = ObjectMeta { name, uid, ..ObjectMeta::default() };
            if let Err(error) = api.delete::<Loose<Node>>(&meta).await {
                tracing::info!(node = node.name, %error, "an orphan's Node was not deleted");
            }
        }
    }

    async fn keep_report(&self, namespace: &str) {
        let Controller { cache, cloud, events, metrics, .. } = self.controller;
        let mut bell = cache.fleet.bell.subscribe();
        let mut refusals = 0;
        loop {
            bell.mark_unchanged();
            let (stored, providers) = (cache.fleet.stored(), cloud.providers.seen());
            let update = self.census.lock().update(&stored, &providers);
            metrics.count_orphans(&providers, self.census.lock().orphans());
            let Some(Update { patch, events: news }) = update else {
                let _ = bell.changed().await;
                continue;
            };
            match self.write(stored.metadata, namespace, patch).await {
                Ok(()) => {
                    refusals = 0;
                    let metadata = cache.fleet.stored().metadata;
                    let about = ConfigMap { metadata, ..ConfigMap::default() };
                    news.into_iter().for_each(|event| events.tell(&about, event));
                }
                Err(Failure::Stale) => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot write the ConfigMap {CONFIG_MAP}");
                    refusals += 1;
                    sleep(backoff(Duration::from_secs(1), Duration::from_secs(60), refusals)).await;
                }
            }
        }
    }

    async fn write(
        &self,
        mut meta: ObjectMeta,
        namespace: &str,
        patch: serde_json::Value,
    ) -> Result<(), Failure> {
        let api = &self.controller.api;
        if meta.uid.is_some() {
            return api.patch::<FleetMap>(&meta, &patch).await;
        }
        (meta.name, meta.namespace) = (Some(CONFIG_MAP.into()), Some(namespace.into()));
        api.create::<FleetMap>(&meta, &json!({"metadata": meta, "data": patch["data"]})).await
    }
}
