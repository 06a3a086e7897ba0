//! Calls that no Machine's worker makes: about a template's capacity, and about orphans.

use std::sync::Arc;

use actuator_api::{Actuator, Deletion, Description, Reply, Request, Resources, Result};
use machine_plan::{
    Blocked, Digest,
    machine::Verb,
    pace::{Purpose, Ticket},
    place::{Access, Place},
};

use super::Cloud;

/// A place's provider, and the way to its account unless its spec can never work.
pub(crate) type Resolved = (Arc<Description>, Option<Access>);

impl Cloud {
    pub async fn resolve(&self, place: &Place) -> Result<Resolved, Blocked> {
        let providers = self.providers.seen();
        let route = place.route(&providers, &self.cache.cluster())?;
        let spec = place.spec.clone();
        let context = route.context.clone();
        let verdict = self.providers.validate(route.provider, route.key, spec, context).await;
        let verdict = verdict.map_err(|error| Blocked::ProviderDown {
            url: providers[route.provider].url.clone(),
            cause: format!("Validate failed: {error}"),
        })?;
        let version = |name: &str| self.cache.secret_version(&place.namespace, name);
        let access = place.access(&route, &verdict, version)?;
        Ok((route.description, access))
    }

    pub async fn capacity(&self, access: Access) -> Result<Resources> {
        let ticket = ticket(&access, Purpose::Capacity);
        let Access { account, mut scope, secrets } = access;
        let sent = self.prepare(&mut scope, &secrets, ticket, None).await?;
        let client = self.providers.client(account.provider);
        self.conclude("Capacity", sent, client.capacity(scope).await)
    }

    pub async fn delete_orphan(&self, access: Access, request: Request) -> Reply<Deletion> {
        let ticket = ticket(&access, Purpose::Call(Verb::Delete));
        let Access { account, mut scope, secrets } = access;
        let sent = match self.prepare(&mut scope, &secrets, ticket, None).await {
            Ok(sent) => sent,
            Err(error) => return Err(error).into(),
        };
        let client = self.providers.client(account.provider);
        // Nothing has drained it, so workloads' volumes may well be attached.
        let mut reply = client.delete(Request { scope, ..request }, true).await;
        reply.outcome = self.conclude("Delete", sent, reply.outcome);
        reply
    }
}

pub(super) fn ticket(access: &Access, purpose: Purpose) -> Ticket {
    Ticket::new(access.account, purpose, Digest::of([&access.scope.spec_json]))
}
