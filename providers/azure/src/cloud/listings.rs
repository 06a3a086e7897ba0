//! Reads that overlap share a listing of their resource group.
//!
//! Azure's listings can lag behind a GET by minutes, and draw on a far smaller allowance. So a row is
//! only ever a short cut, which its reader may decline, and any trouble sends all back to their GETs.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use actuator_api::{Batcher, ErrorKind, Result};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{Arm, Resource, text};
use crate::{
    errors,
    ids::{self, Id},
};

/// Fewer readers are served more cheaply by a GET each.
const FEWEST_READERS: usize = 4;
/// The longest wait for a listing, which leaves the call time for its GETs.
const PATIENCE: Duration = Duration::from_secs(8);
/// How long listings are left alone after one failed or was late.
const REST: Duration = Duration::from_secs(60);

/// By ID in lower case.
type Rows = HashMap<String, Value>;

/// The readers of one kind of resource in one group.
pub(super) struct Queue {
    under_way: AtomicUsize,
    listings: Batcher<(), Option<Rows>>,
    rests_until: Mutex<Option<Instant>>,
}

/// Counts a read as under way until it ends or is dropped.
struct Reading<'a>(&'a Queue);

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.under_way.fetch_sub(1, SeqCst);
    }
}

impl Queue {
    fn new() -> Self {
        Self { under_way: 0.into(), listings: Batcher::new(usize::MAX), rests_until: None.into() }
    }

    fn is_resting(&self) -> bool {
        self.rests_until.lock().is_some_and(|end| Instant::now() < end)
    }

    fn rest(&self, why: impl std::fmt::Display) {
        tracing::info!(%why, "a listing failed; reading each resource by itself for a while");
        *self.rests_until.lock() = Some(Instant::now() + REST);
    }

    /// The row for `id`, if any, in a listing that is asked for after this call. `None` without one.
    async fn row(
        &self,
        id: &Id,
        gathering: Duration,
        list: impl Future<Output = Result<Rows>>,
    ) -> Option<Option<Value>> {
        let list_if_worthwhile = |readers: Vec<()>| async move {
            if readers.len() < FEWEST_READERS || self.is_resting() {
                return None;
            }
            list.await.map_err(|error| self.rest(error)).ok()
        };
        let listing = self.listings.ask((), gathering, list_if_worthwhile);
        let listing =
            tokio::time::timeout(PATIENCE, listing).await.map_err(|late| self.rest(late)).ok()?;
        let rows = Option::as_ref(&listing)?;
        Some(rows.get(&id.to_string().to_lowercase()).cloned())
    }
}

impl Arm<'_> {
    /// Like [`read`](Self::read), but what a shared listing has, or lacks, stands if it `will_do`.
    pub async fn read_in_company(
        &self,
        group: &Id,
        id: &Id,
        will_do: impl Fn(Option<&Resource>) -> bool,
    ) -> Result<Option<Resource>> {
        let kinds = [ids::VM, ids::NIC, ids::PUBLIC_IP];
        let kind = kinds.into_iter().find(|kind| group.all(kind).covers(&id.to_string()));
        let Some(kind) = kind else { return self.read(id).await };
        let key = (self.login.clone(), group.all(kind));
        let queue = self.cloud.queues.get(key, async { Ok(Arc::new(Queue::new())) }).await?;

        let has_company = queue.under_way.fetch_add(1, SeqCst) > 0;
        let _reading = Reading(&queue);
        let gathering = self.cloud.flags.poll_interval.0 / 10;
        if has_company
            && !queue.is_resting()
            && let Some(row) = queue.row(id, gathering, Box::pin(self.rows(group, kind))).await
        {
            let found = row.map(|body| Resource { id: id.clone(), body });
            if will_do(found.as_ref()) {
                return Ok(found);
            }
        }
        self.read(id).await
    }

    /// A GET, with the instance view if it is of a VM.
    pub async fn read(&self, id: &Id) -> Result<Option<Resource>> {
        let is_vm = id.kind().eq_ignore_ascii_case(ids::VM);
        self.get(id, if is_vm { &[("$expand", "instanceView")] } else { &[] }).await
    }

    async fn rows(&self, group: &Id, kind: &str) -> Result<Rows> {
        let rows = match kind {
            ids::VM => self.vms(group).await?,
            _ => self.list(&group.all(kind), &[]).await?,
        };
        let has_no_view = |vm: &Value| vm["properties"]["instanceView"].is_null();
        if kind == ids::VM && !rows.is_empty() && rows.iter().all(has_no_view) {
            return Err(ErrorKind::Unavailable.because("Azure lists no instance views"));
        }
        Ok(rows.into_iter().map(|row| (key(&row), row)).collect())
    }

    /// A group's VMs, each with its instance view if Azure gives one.
    pub async fn vms(&self, group: &Id) -> Result<Vec<Value>> {
        // Only the listing of a whole subscription has power states, and it has no tags.
        let (own, all) = (group.all(ids::VM), self.subscription.all(ids::VM));
        let both = tokio::join!(self.list(&own, &[]), self.list(&all, &[("statusOnly", "true")]));
        let (mut vms, statuses) = match both {
            (Err(error), _) if errors::is_absence(&error) => return Ok(Vec::new()),
            (vms, Err(error)) if error.code == "AuthorizationFailed" => (vms?, Vec::new()),
            (vms, statuses) => (vms?, statuses?),
        };
        let view = |row: &Value| (key(row), row["properties"]["instanceView"].clone());
        let mut views: Rows = statuses.iter().map(view).collect();
        for vm in &mut vms {
            let view = views.remove(&key(vm)).unwrap_or_default();
            if let Some(properties) = vm.get_mut("properties").and_then(Value::as_object_mut) {
                properties.insert("instanceView".into(), view);
            }
        }
        Ok(vms)
    }
}

fn key(row: &Value) -> String {
    text(&row["id"]).to_lowercase()
}
