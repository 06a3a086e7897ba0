//! Calls to providers: with their Secrets, in their turn, measured, and shared where they can be.

mod checks;
mod providers;
mod queue;
mod secrets;
mod survey;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use actuator_api::{
    Actuator, Client, Deletion, Listed, Lookups, Power, Presence, Reply, Result, Scope, Secret,
    SecretPurpose, SecretRef,
};
use jiff::Timestamp;
use kit_runtime::Api;
use machine_plan::{
    machine::{Call, Found, Memory, Verb, fallback::Misses},
    pace::{Account, Ticket},
    place::Access,
};
use parking_lot::Mutex;

pub(crate) use self::{
    checks::Check,
    providers::Providers,
    queue::{Permit, Waiter},
};
use crate::cache::Cache;

#[derive(Clone, derive_more::Deref)]
#[deref(forward)]
pub(crate) struct Cloud(Arc<Shared>);

pub(crate) struct Shared {
    pub providers: Arc<Providers>,
    pub queues: queue::AccountQueues,
    api: Api,
    cache: Arc<Cache>,
    /// By the UID of the set.
    misses: Mutex<HashMap<String, Misses>>,
    secrets: secrets::Secrets,
    checks: checks::Checks,
    listings: Lookups<(Account, Timestamp), Arc<[Listed]>>,
}

impl Cloud {
    pub fn new(providers: Arc<Providers>, api: Api, cache: Arc<Cache>, most_calls: usize) -> Self {
        Self(Arc::new(Shared {
            providers,
            queues: queue::AccountQueues::new(most_calls),
            api,
            cache,
            misses: Mutex::default(),
            secrets: secrets::Secrets::default(),
            checks: checks::Checks::default(),
            listings: Lookups::new(Duration::from_secs(5)),
        }))
    }

    /// Lets a Machine and the others of its set learn which specs lack capacity.
    pub fn share_misses(&self, set_uid: &str, memory: &mut Memory, now: Timestamp) {
        let mut all = self.misses.lock();
        memory.share_misses(all.entry(set_uid.into()).or_default(), now);
        all.retain(|_, misses| misses.expire(now));
    }

    /// Makes the call. Without a permit it waits for one.
    pub async fn call(self, call: Box<Call>, permit: Option<Permit>) -> Reply<Found> {
        if call.verb == Verb::List {
            return self.find_in_listing(call).await.into();
        }
        // Every Machine awaits a listing at once, so their futures must not have room for this one.
        Box::pin(self.send(call, permit)).await
    }

    async fn send(&self, call: Box<Call>, permit: Option<Permit>) -> Reply<Found> {
        let Call { verb, ticket, mut request, secrets, volumes_attached, .. } = *call;
        let sent = match self.prepare(&mut request.scope, &secrets, ticket, permit).await {
            Ok(sent) => sent,
            Err(error) => return Err(error.with_nothing_made()).into(),
        };
        let client = self.providers.client(ticket.account.provider);
        let found = |instance| Found::Instance(Box::new(instance));
        let present = |presence| match presence {
            Presence::Present(instance) => found(instance),
            Presence::Absent => Found::Nothing,
        };
        let mut reply = match verb {
            Verb::Create => {
                let reply = client.create(request).await;
                self.checks.create_ended(&self.cache, ticket, reply.outcome.as_ref());
                reply.map(found)
            }
            Verb::Exists | Verb::List => client.exists(request).await.map(present),
            Verb::Update => client.update(request).await.map(present),
            Verb::PowerOff => client.set_power(request, Power::Off).await.map(present),
            Verb::PowerOn => client.set_power(request, Power::On).await.map(present),
            Verb::Delete => {
                client.delete(request, volumes_attached).await.map(|deletion| match deletion {
                    Deletion::InProgress(instance) => found(instance),
                    Deletion::Gone => Found::Nothing,
                })
            }
        };
        if let Ok(Found::Instance(instance)) = &mut reply.outcome {
            sent.secrets.redact_instance(instance);
        }
        reply.outcome = self.conclude(&verb.to_string(), sent, reply.outcome);
        reply
    }

    async fn find_in_listing(&self, call: Box<Call>) -> Result<Found> {
        let Call { ticket: Ticket { account, .. }, request, secrets, listed_since, .. } = *call;
        let rows =
            self.listing(Access { account, scope: request.scope, secrets }, listed_since).await?;
        let id = request.machine.provider_id;
        let found = rows.binary_search_by(|row| row.instance.provider_id.cmp(&id));
        Ok(found.map_or(Found::Nothing, |at| Found::Instance(Box::new(rows[at].instance.clone()))))
    }

    /// Fills in the Secrets, and returns when the call may go out.
    async fn prepare(
        &self,
        scope: &mut Scope,
        secrets: &[SecretRef],
        ticket: Ticket,
        permit: Option<Permit>,
    ) -> Result<Sent> {
        self.add_secrets(scope, secrets).await?;
        let permit = match permit {
            Some(permit) => permit,
            None => self.queues.join(ticket).permit().await,
        };
        self.api.require_leadership().await;
        let secrets = Scope { secrets: scope.secrets.clone(), ..Scope::default() };
        Ok(Sent { permit, ticket, began: Instant::now(), secrets })
    }

    async fn add_secrets(&self, scope: &mut Scope, secrets: &[SecretRef]) -> Result<()> {
        for SecretRef { name, purpose, .. } in secrets {
            let data = if *purpose == SecretPurpose::Credentials {
                self.read_credentials(&scope.namespace, name).await?
            } else {
                self.read_secret(&scope.namespace, name).await?
            };
            scope.secrets.push(Secret { name: name.clone(), purpose: *purpose, data });
        }
        Ok(())
    }

    /// Tells the metrics and the account how a call went. A provider in another language may not
    /// have kept Secrets out of its error.
    fn conclude<T>(&self, call: &str, sent: Sent, outcome: Result<T>) -> Result<T> {
        let outcome = outcome.map_err(|error| sent.secrets.redact(error));
        let error = outcome.as_ref().err();
        self.providers.measure(sent.permit.account().provider, call, sent.began, error);
        if !error.is_some_and(Client::is_unreachable) {
            sent.permit.end(sent.ticket, error);
        }
        if error.is_some_and(|error| error.is_failed_sign_in()) {
            self.checks.sign_in_failed(&self.cache, sent.ticket.account);
        }
        outcome
    }
}

/// What is kept of a call while it is under way.
struct Sent {
    permit: Permit,
    ticket: Ticket,
    began: Instant,
    /// A scope of nothing but the call's Secrets.
    secrets: Scope,
}
