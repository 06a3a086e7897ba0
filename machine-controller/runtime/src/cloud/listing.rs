//! The one `List` call for each account and resync period, which all its Machines share.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use actuator_api::{Listed, Lookups, ProviderId, Result};
use jiff::Timestamp;
use machine_plan::{
    machine::{Found, Verb, without_details},
    pace::{Account, Purpose},
    place::Access,
};
use parking_lot::Mutex;

use super::{Cloud, survey::ticket};

/// Long enough for all who woke at one tick to ask.
const KEPT: Duration = Duration::from_secs(5);

/// By provider ID, and without labels, annotations or statuses.
type Rows = Arc<[Listed]>;

pub(super) struct Listings {
    rows: Lookups<(Account, Timestamp), Rows>,
    /// Every Machine waits at once, so they share one copy of what the call would need.
    awaited: Mutex<HashMap<(Account, Timestamp), Weak<Access>>>,
}

impl Default for Listings {
    fn default() -> Self {
        Self { rows: Lookups::new(KEPT), awaited: Mutex::default() }
    }
}

impl Listings {
    fn share(&self, access: Access, tick: Timestamp) -> Arc<Access> {
        let key = (access.account, tick);
        let mut awaited = self.awaited.lock();
        awaited.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            awaited.retain(|_, access| access.strong_count() > 0);
            let access = Arc::new(access);
            awaited.insert(key, Arc::downgrade(&access));
            access
        })
    }
}

impl Cloud {
    /// All who ask about an account with the same `tick` share one call.
    pub async fn listing(&self, access: Access, tick: Timestamp) -> Result<Rows> {
        self.rows(&access, tick).await
    }

    /// One instance's row. The future is small, and does not hold `access`.
    pub(super) fn find_in_listing(
        &self,
        access: Access,
        tick: Timestamp,
        id: Option<ProviderId>,
    ) -> impl Future<Output = Result<Found>> + use<> {
        let (cloud, access) = (self.clone(), self.listings.share(access, tick));
        async move {
            let rows = cloud.rows(&access, tick).await?;
            let found = rows.binary_search_by(|row| row.instance.provider_id.cmp(&id));
            Ok(found.map_or(Found::Nothing, |at| Found::Instance(rows[at].instance.clone().into())))
        }
    }

    async fn rows(&self, access: &Access, tick: Timestamp) -> Result<Rows> {
        // Boxed only by the one that fetches.
        let fetch = async { Box::pin(self.list(access)).await };
        self.listings.rows.get((access.account, tick), fetch).await
    }

    async fn list(&self, access: &Access) -> Result<Rows> {
        let ticket = ticket(access, Purpose::Call(Verb::List));
        let mut scope = access.scope.clone();
        let sent = self.prepare(&mut scope, &access.secrets, ticket, None).await?;
        let client = self.providers.client(access.account.provider);
        let brief = |row: Listed| Listed { instance: without_details(row.instance), ..row };
        let mut rows = self.conclude("List", sent, client.list_as(scope, brief).await)?;
        rows.sort_unstable_by(|a, b| a.instance.provider_id.cmp(&b.instance.provider_id));
        Ok(rows.into())
    }
}
