//! Calls to providers: with their Secrets, in their turn, measured, and shared where they can be.

mod checks;
mod listing;
mod providers;
mod queue;
mod secrets;
mod survey;

use std::{collections::HashMap, sync::Arc, time::Instant};

use actuator_api::{
    Actuator, Client, Deletion, Power, Presence, Reply, Result, Scope, Secret, SecretPurpose,
    SecretRef,
};
use futures::FutureExt;
use jiff::Timestamp;
use kit_runtime::Api;
use machine_plan::{
    machine::{Call, Found, Memory, Verb, fallback::Misses},
    pace::Ticket,
    place::Access,
};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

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
    listings: listing::Listings,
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
            listings: listing::Listings::default(),
        }))
    }

    /// Lets a Machine and the others of its set learn which specs lack capacity.
    pub fn share_misses(&self, set_uid: &str, memory: &mut Memory, now: Timestamp) {
        let mut all = self.misses.lock();
        memory.share_misses(all.entry(set_uid.into()).or_default(), now);
        all.retain(|_, misses| misses.expire(now));
    }

    /// Makes the call in a task of its own. Without a permit it waits for one.
    pub fn call(&self, call: Box<Call>, permit: Option<Permit>) -> JoinHandle<Reply<Found>> {
        if call.verb == Verb::List {
            let Call { ticket, request, secrets, listed_since, .. } = *call;
            let access = Access { account: ticket.account, scope: request.scope, secrets };
            let row = self.find_in_listing(access, listed_since, request.machine.provider_id);
            return tokio::spawn(row.map(Reply::from));
        }
        let cloud = self.clone();
        tokio::spawn(async move { cloud.send(call, permit).await })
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
