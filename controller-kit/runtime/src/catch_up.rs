//! Brings a large cache up to date without listing it.
//!
//! 1. A listing of one object gives the cluster's present resourceVersion.
//! 2. A new watch replays the changes since the version to which the cache is known to be complete.
//! 3. Once that watch has shown a change or a bookmark of the present version or later, the cache lacks
//!    nothing that a full listing would have had.
//!
//! The API server sends a bookmark 2 s before a watch ends, so these watches are short. It can vouch for the
//! present version only if etcd tells it of its progress. Wherever the proof fails, the kind is listed after all.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use kit_plan::Raw;
use kube::{
    api::{WatchEvent, WatchParams},
    core::ObjectList,
};
use tokio::time::timeout;

use crate::{Api, Failure, Informer, api::collection, informer::Subscription};

const WATCH_SECONDS: u32 = 3;
/// An etcd that cannot be asked for its progress reports it within 10 s, as kubeadm sets it up.
const PATIENCE: Duration = Duration::from_secs(12);
/// For how long a kind is listed at once, after the API server has failed to vouch for it in time.
const AFTER_NO_PROOF: Duration = Duration::from_mins(10);

/// How far a cache is known to be complete. Our own writes show early, and so say nothing about that.
#[derive(Default)]
pub(crate) struct Progress {
    /// It has every change up to this resourceVersion.
    complete_to: Option<u64>,
    /// The highest version that its watch has shown since it last listed.
    watched_to: u64,
    no_proof_at: Option<Instant>,
}

impl Progress {
    pub fn listing_began(&mut self) {
        (self.complete_to, self.watched_to) = (None, 0);
    }

    pub fn listing_ended(&mut self) {
        self.complete_to = Some(self.watched_to);
    }

    /// The watch, or the listing with which it begins, has shown this version.
    pub fn watched(&mut self, version: Option<u64>) {
        self.watched_to = self.watched_to.max(version.unwrap_or_default());
        self.reach(version);
    }

    /// The watch resumes where it was, but etcd may have been restored meanwhile.
    pub fn watch_failed(&mut self) {
        self.complete_to = None;
    }

    fn reach(&mut self, version: Option<u64>) {
        self.complete_to = self.complete_to.map(|known| known.max(version.unwrap_or_default()));
    }
}

pub(crate) fn number(version: Option<&str>) -> Option<u64> {
    version?.parse().ok()
}

impl Api {
    /// Afterwards the cache shows every change that was made before this call. `watch` is the cache's.
    pub(crate) async fn catch_up<T: Clone>(
        &self,
        cache: &Informer<T>,
        watch: &Subscription<T>,
    ) -> Result<(), Failure> {
        let watched_to = cache.progress().watched_to;
        let request =
            collection(cache.kind(), &watch.namespace).list(&watch.selectors.clone().limit(1))?;
        let page: ObjectList<Raw> = self.send(self.client().request(request)).await?;
        // Versions go back only when etcd is restored.
        let present = number(page.metadata.resource_version.as_deref());
        let present = present.filter(|present| watched_to <= *present);

        // Whoever waits here usually finds that the one before has done its work too.
        let _turn = watch.catching_up.lock().await;
        if let Some(present) = present {
            match timeout(PATIENCE, self.replay(cache, watch, present)).await {
                Ok(Ok(true)) => return Ok(()),
                Ok(Ok(false)) => {}
                Ok(Err(error)) => tracing::debug!(%error, "cannot replay the latest changes"),
                Err(_) => cache.progress().no_proof_at = Some(Instant::now()),
            }
        }
        let listed_at = self.list_all(cache, &watch.namespace).await?;
        // A watch that resumed from beyond a restored etcd's version misses the changes up to there.
        cache.progress().complete_to = present.and(listed_at);
        Ok(())
    }

    /// Whether the cache is now complete to `present`.
    async fn replay<T: Clone>(
        &self,
        cache: &Informer<T>,
        watch: &Subscription<T>,
        present: u64,
    ) -> Result<bool, Failure> {
        let params = WatchParams {
            label_selector: watch.selectors.label_selector.clone(),
            field_selector: watch.selectors.field_selector.clone(),
            ..WatchParams::default().timeout(WATCH_SECONDS)
        };
        let is_complete = || cache.progress().complete_to >= Some(present);
        while !is_complete() {
            let Progress { complete_to, no_proof_at, .. } = *cache.progress();
            let is_hopeless = no_proof_at.is_some_and(|at| at.elapsed() < AFTER_NO_PROOF);
            let Some(from) = complete_to.filter(|_| !is_hopeless) else { return Ok(false) };
            let request =
                collection(cache.kind(), &watch.namespace).watch(&params, &from.to_string())?;
            let mut events = pin!(self.send(self.client().request_events::<Raw>(request)).await?);
            while !is_complete() {
                let event = events.try_next().await;
                let version = match event.map_err(|error| Failure::Other(error.to_string()))? {
                    Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                        cache.put(&object);
                        object.metadata.resource_version
                    }
                    Some(WatchEvent::Deleted(object)) => {
                        cache.remove((&object.metadata).into());
                        object.metadata.resource_version
                    }
                    // A watch gets one bookmark, so another needs a new watch.
                    Some(WatchEvent::Bookmark(mark)) => {
                        cache.progress().reach(number(Some(&mark.metadata.resource_version)));
                        break;
                    }
                    // The API server no longer has the changes since `from`.
                    Some(WatchEvent::Error(_)) => return Ok(false),
                    None => break,
                };
                cache.progress().reach(number(version.as_deref()));
            }
        }
        Ok(true)
    }
}
