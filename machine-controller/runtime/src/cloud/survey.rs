//! Calls that no Machine's worker makes: about a template's capacity, and about orphans.

use std::sync::Arc;

use actuator_api::{
    Actuator, Deletion, Description, Listed, Reply, Request, Resources, Result, Scope,
};
use jiff::Timestamp;
use machine_plan::{
    Blocked,
    place::{Access, Place},
};

use super::{Cloud, Sent, Turn};

/// A place's provider, and the way to its account unless its spec can never work.
pub(crate) type Resolved = (Arc<Description>, Option<Access>);

impl Cloud {
    pub async fn resolve(&self, place: &Place) -> Result<Resolved, Blocked> {
        let (cache, providers) = (&self.cache, self.providers.seen());
        let route = place.route(&providers, &cache.cluster())?;
        let (spec, context) = (place.spec.clone(), route.context.clone());
        let verdict = self.providers.validate(route.provider, route.key, spec, context).await;
        let verdict = verdict.map_err(|error| Blocked::ProviderDown {
            url: providers[route.provider].url.clone(),
            cause: format!("Validate failed: {error}"),
        })?;
        let version = |name: &str| cache.secret_version(&place.namespace, name);
        let access = place.access(&route, &verdict, version)?;
        Ok((route.description, access))
    }

    pub async fn capacity(&self, access: Access) -> Result<Resources> {
        let client = self.providers.client(access.account.provider);
        let (scope, sent, turn) = self.open(access).await?;
        self.conclude("Capacity", sent, turn, client.capacity(scope).await)
    }

    /// The rows, by provider ID. All who ask about an account with the same `tick` share one call.
    pub async fn listing(&self, access: Access, tick: Timestamp) -> Result<Arc<[Listed]>> {
        // Boxed only by the one that fetches.
        let key = (access.account, tick);
        self.listings.get(key, async { Box::pin(self.list(access)).await }).await
    }

    async fn list(&self, access: Access) -> Result<Arc<[Listed]>> {
        let client = self.providers.client(access.account.provider);
        let (scope, sent, turn) = self.open(access).await?;
        let mut rows = self.conclude("List", sent, turn, client.list(scope).await)?;
        rows.sort_by(|a, b| a.instance.provider_id.cmp(&b.instance.provider_id));
        Ok(rows.into())
    }

    pub async fn delete_orphan(&self, access: Access, request: Request) -> Reply<Deletion> {
        let client = self.providers.client(access.account.provider);
        let (scope, sent, turn) = match self.open(access).await {
            Ok(opened) => opened,
            Err(error) => return Err(error).into(),
        };
        // Nothing has drained it, so workloads' volumes may well be attached.
        let mut reply = client.delete(Request { scope, ..request }, true).await;
        reply.outcome = self.conclude("Delete", sent, turn, reply.outcome);
        reply
    }

    async fn open(&self, access: Access) -> Result<(Scope, Sent, Turn)> {
        let Access { account, mut scope, secrets } = access;

        let turn = self.prepare(&mut scope, &secrets, account, None).await?;
        let sent = Sent::now(&scope);
        Ok((scope, sent, turn))
    }
}
