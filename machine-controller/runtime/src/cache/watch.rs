//! One watch for each kind, feeding the cache.

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Resource,
    runtime::watcher::{self, Event},
};
use machine_plan::backoff;
use serde::de::DeserializeOwned;

use super::{Cache, Identity};

/// A kind that the cache holds.
pub(crate) trait Cached:
    Resource + Clone + Debug + DeserializeOwned + Send + 'static
{
    /// Takes the object in and wakes whom it concerns.
    fn put(self, cache: &Cache);
    fn remove(id: &Identity, cache: &Cache);
    fn begin_listing(cache: &Cache);
    fn end_listing(cache: &Cache) -> Vec<Identity>;
}

/// Whether the cluster must serve a kind.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Required,
    /// Plain Kubernetes does not have OpenShift's kinds, or Cluster API's.
    Optional,
    /// Optional, and a controller whose roles do not let it watch the kind does without it too.
    IfPermitted,
}

impl Cache {
    /// Watches in the background, for ever. The cache is not filled until this has listed once.
    pub(super) fn follow<K: Cached>(
        self: &Arc<Self>,
        what: &'static str,
        api: Api<K>,
        config: watcher::Config,
        need: Need,
    ) {
        let cache = self.clone();
        cache.set_unfilled(what, Some("not listed yet".into()));
        tokio::spawn(async move {
            let mut events = watcher::watcher(api, config).boxed();
            let (mut failures, mut is_filled) = (0, false);
            while let Some(event) = events.next().await {
                let error = match event {
                    Ok(Event::Init) => {
                        K::begin_listing(&cache);
                        continue;
                    }
                    Ok(event) => {
                        is_filled |= take_in(event, what, &cache);
                        failures = 0;
                        continue;
                    }
                    Err(error) => error,
                };
                failures += 1;
                let code = match &error {
                    watcher::Error::InitialListFailed(kube::Error::Api(status)) => status.code,
                    _ => 0,
                };
                let is_unserved = code == 404;
                if is_unserved && need != Need::Required {
                    is_filled |= take_in::<K>(Event::InitDone, what, &cache);
                } else if code == 403 && need == Need::IfPermitted {
                    if failures == 1 {
                        tracing::warn!(%error, "going on without {what}; see deploy/operator/controller-role.yaml");
                    }
                    cache.set_unfilled(what, None);
                    is_filled = true;
                } else {
                    let hint =
                        if is_unserved { "; install the resources in deploy/crds" } else { "" };
                    tracing::warn!(%error, "cannot watch {what}{hint}");
                    if !is_filled {
                        cache.set_unfilled(what, Some(format!("{error}{hint}")));
                    }
                }
                let is_absent = is_unserved && need == Need::Optional;
                let longest = Duration::from_secs(if is_filled && is_absent { 30 } else { 5 });
                tokio::time::sleep(backoff(Duration::from_millis(200), longest, failures)).await;
            }
        });
    }
}

/// Says whether the event completed a listing.
fn take_in<K: Cached>(event: Event<K>, what: &'static str, cache: &Cache) -> bool {
    match event {
        Event::Init => {}
        Event::Apply(object) | Event::InitApply(object) => object.put(cache),
        Event::Delete(object) => K::remove(&object.meta().into(), cache),
        Event::InitDone => {
            K::end_listing(cache).iter().for_each(|id| K::remove(id, cache));
            cache.set_unfilled(what, None);
            return true;
        }
    }
    false
}
