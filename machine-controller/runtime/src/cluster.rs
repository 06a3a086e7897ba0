//! The worker of one Cluster. Its content reaches providers through the cache; this keeps its status.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use machine_api::cluster::Cluster;
use machine_plan::cluster;

use crate::{
    Controller,
    api::Failure,
    cache::{Held, Job, Loose},
};

const AFTER_A_REFUSAL: Duration = Duration::from_secs(10);

pub(crate) async fn work(controller: Arc<Controller>, mut job: Job) {
    let Controller { api, cache, events, .. } = &*controller;
    while let Some(Held { object, unreadable }) = cache.clusters.read(&mut job) {
        let patch = match unreadable {
            None => cache.see_clusters(|seen| cluster::report(&object, seen, Timestamp::now())),
            Some(why) => {
                events.tell_unreadable(&*object, &why);
                None
            }
        };
        let Some(patch) = patch else {
            job.woken().await;
            continue;
        };
        match api.patch_status::<Loose<Cluster>>(&object.metadata, &patch).await {
            Ok(()) | Err(Failure::Stale) => {}
            Err(error) => {
                tracing::warn!(cluster = job.key, %error, "cannot update the status");
                tokio::time::sleep(AFTER_A_REFUSAL).await;
            }
        }
    }
}
