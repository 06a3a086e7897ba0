//! What a call needs before it is sent: a provider, a verdict on the spec, its Secrets, and a turn in the
//! account's queue.

use std::{sync::Arc, time::Duration};

use actuator_api::{
    Attempt, Description, Error, ErrorKind, InstanceState, ProviderId, Scope, Secret,
    SecretPurpose, SecretRef, Validation,
};
use jiff::Timestamp;
use kit_plan::{meta, names::is_object_name, time::after};
use machine_api::{Machine, RawJson, names};

use super::{Call, Flow, Found, Planner, Step, Stop, Verb, Wait, claims, memory::Sent};
use crate::{
    Blocked, Digest,
    join::token,
    pace::{self, Account, Purpose, Ticket},
    record::{Fallback, Home, State},
    routing,
};

const VALIDATE_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// The provider that serves a Machine, and its verdict on the Machine's present spec.
pub(super) struct Cloud<'a> {
    pub provider: usize,
    pub description: &'a Description,
    /// With the fallback, if any, in it.
    pub spec: RawJson,
    pub fallback: Option<Fallback>,
    pub validation: Arc<Validation>,
    /// Why the present spec can never work.
    pub invalid: Option<Error>,
    pub home: Home,
    documents: Digest,
}

impl Cloud<'_> {
    /// Stands for the instance that `spec` describes in this cluster.
    pub fn desired(&self, spec: &RawJson) -> Digest {
        Digest::of([spec.as_str()]).and(self.documents)
    }

    /// For a call that carries `spec`, which may be an open attempt's and no longer the Machine's.
    fn ticket(&self, account: Account, verb: Verb, spec: &RawJson) -> Ticket {
        let spec = if *spec == self.spec {
            pace::spec_digest(spec, &self.validation)
        } else {
            Digest::of([spec.as_str()])
        };
        Ticket::new(account, Purpose::Call(verb), spec)
    }
}

/// Why a spec can never work for a Machine in `namespace`.
pub(crate) fn invalidity(validation: &Validation, namespace: &str) -> Option<Error> {
    let disallowed =
        || Some(ErrorKind::InvalidSpec.because(why_disallowed(validation, namespace)?));
    validation.problems.as_error().or_else(disallowed)
}

/// Why a Machine in `namespace` cannot have a spec, even if its provider finds no error in it.
pub(crate) fn why_disallowed(validation: &Validation, namespace: &str) -> Option<String> {
    let why = validation.secrets.iter().find_map(|secret| misnamed(secret, namespace));
    why.or_else(|| claims::why_disallowed(&validation.address_claims))
}

/// Why a Machine in `namespace` may not have this Secret.
fn misnamed(secret: &SecretRef, namespace: &str) -> Option<String> {
    secret.outside(namespace).or_else(|| {
        let name = &secret.name;
        if namespace == token::NAMESPACE && name == token::KEY_SECRET {
            return Some(format!("Secret {name} is the controller's own"));
        }
        (!is_object_name(name)).then(|| format!("{name:?} cannot be the name of a Secret"))
    })
}

impl<'a> Planner<'a> {
    /// Finds the provider, and has the spec validated.
    pub(super) fn cloud(&self) -> Flow<Cloud<'a>> {
        let home = self.home();
        let spec = match (&self.machine.spec.provider_spec.value, home) {
            (Some(spec), _) => spec.clone(),
            (None, Some(home)) => RawJson::from(&serde_json::json!({"kind": home.kind})),
            (None, None) => return Err(Blocked::NoProviderSpec.into()),
        };
        let fallback = self.record.as_ref().and_then(|record| record.fallback.clone());
        let spec = fallback.as_ref().map(|fallback| fallback.apply(&spec)).unwrap_or(spec);
        let label = self.machine.label(names::CLUSTER_ID).filter(|id| !id.is_empty());
        let cluster = home.map(|home| home.cluster.as_str()).or(label);
        let cluster = cluster.or(self.seen.cluster.id.as_deref()).ok_or(Blocked::NoClusterId)?;
        let kind = home.map(|home| home.kind.clone());
        let kind = kind.or_else(|| self.seen.cluster.kind_of(&spec, self.seen.providers));
        let (provider, description) = routing::route(self.seen.providers, kind.as_deref())?;

        let documents = self.seen.cluster.digest(Some(&description.documents));
        let url = &self.seen.providers[provider].url;
        let key = self.seen.cluster.verdict_key(url, description, cluster, &spec);
        let validation = match self.memory.validation.as_ref().filter(|verdict| verdict.key == key)
        {
            Some(verdict) if let Ok(validation) = &verdict.outcome => validation.clone(),
            verdict => {
                self.require_answering(provider)?;
                if let Some(verdict) = verdict
                    && let Err(error) = &verdict.outcome
                    && let retry_at = after(verdict.at, VALIDATE_AGAIN_AFTER)
                    && self.now < retry_at
                {
                    let cause = format!("Validate failed: {error}");
                    return Err(Blocked::ProviderDown { url: url.clone(), cause }.until(retry_at));
                }
                let context = self.seen.cluster.context(cluster, &description.documents);
                return Err(Stop::Do(Step::Validate { provider, key, spec, context }));
            }
        };

        let invalid = invalidity(&validation, self.namespace());
        let secrets = match home {
            Some(home) if invalid.is_some() || self.is_bound_to(home) => home.secrets.clone(),
            _ => self.allowed_secrets(&validation),
        };
        let kind = kind.or_else(|| description.kinds.first().cloned()).unwrap_or_default();
        let home = Home { kind, cluster: cluster.into(), secrets };
        Ok(Cloud { provider, description, spec, fallback, validation, invalid, home, documents })
    }

    /// The step that gets a verdict on another spec of the same kind, and that verdict's key.
    pub(super) fn validation_of(&self, like: &Cloud, spec: &RawJson) -> (Digest, Step) {
        let provider = like.provider;
        let cluster = &like.home.cluster;
        let url = &self.seen.providers[provider].url;
        let key = self.seen.cluster.verdict_key(url, like.description, cluster, spec);
        let context = self.seen.cluster.context(cluster, &like.description.documents);
        (key, Step::Validate { provider, key, spec: spec.clone(), context })
    }

    /// What a new attempt with this fallback would be made with.
    pub(super) fn with_fallback(
        &self,
        own: &Cloud<'a>,
        fallback: Fallback,
        spec: RawJson,
        validation: Arc<Validation>,
    ) -> Cloud<'a> {
        let home = Home { secrets: self.allowed_secrets(&validation), ..own.home.clone() };
        let invalid = invalidity(&validation, self.namespace());
        Cloud { spec, fallback: Some(fallback), validation, invalid, home, ..*own }
    }

    fn allowed_secrets(&self, validation: &Validation) -> Vec<SecretRef> {
        let is_allowed = |s: &&SecretRef| misnamed(s, self.namespace()).is_none();
        validation.secrets.iter().filter(is_allowed).cloned().collect()
    }

    /// An attempt keeps the Secrets that it began with, for as long as they work. With another
    /// account's, a create whose reply was lost would look absent.
    fn is_bound_to(&self, home: &Home) -> bool {
        let is_there = |s: &SecretRef| {
            let is_generated = self.join().is_some_and(|join| join.config == s.name);
            s.optional || is_generated || (self.seen.secret_version)(&s.name).is_some()
        };
        self.record.as_ref().is_some_and(|record| record.frozen_spec().is_some())
            && home.secrets.iter().all(is_there)
            && !self.memory.calls.is_shut_out()
    }

    pub(super) fn namespace(&self) -> &str {
        meta::namespace(&self.machine.metadata)
    }

    pub(super) fn require_answering(&self, provider: usize) -> Flow<()> {
        let provider = &self.seen.providers[provider];
        if provider.down.is_some() { Err(provider.blocked().into()) } else { Ok(()) }
    }

    /// The time from which "absent" and "gone" can be believed.
    pub(super) fn visible_by(&self, cloud: &Cloud) -> Option<Timestamp> {
        let window = cloud.description.behaviour.visibility_window;
        let stored = match self.state() {
            Some(State::Settled { visible_by, .. }) => *visible_by,
            _ => None,
        };
        self.memory.creates.latest_start().map(|started| after(started, window)).max(stored)
    }

    /// Waits for the call under way, if there is one: its reply may change everything.
    pub(super) fn require_no_call(&self) -> Flow<()> {
        match self.memory.calls.in_flight() {
            Some(verb) => Err(self.reason_for_repeat(verb, Blocked::Calling(verb)).into()),
            None => Ok(()),
        }
    }

    /// What to say while a call is repeated: the failure or the unfinished instance that it is repeated for.
    fn reason_for_repeat(&self, verb: Verb, otherwise: Blocked) -> Blocked {
        let answer = self.memory.calls.answer().filter(|answer| answer.to.verb == verb);
        match (answer, self.memory.calls.failure(verb)) {
            (Some(answer), _) if let Some(instance) = answer.unfinished() => {
                instance_wait(instance)
            }
            (None, Some(failure)) if verb != Verb::List => {
                Blocked::CallFailed(verb, failure.error.clone())
            }
            _ => otherwise,
        }
    }

    /// Sends the call, or says what it waits for.
    pub(super) fn call(&mut self, cloud: &Cloud, verb: Verb) -> Flow {
        let prepared = self.prepare_call(cloud, verb)?;
        Err(self.send(cloud, verb, prepared))
    }

    /// Goes on asking for an instance that the cloud has said is absent, and meanwhile waits as `blocked`.
    pub(super) fn poll_absent(&mut self, cloud: &Cloud, blocked: Blocked) -> Flow {
        let Err(stop) = self.call(cloud, Verb::Exists);
        Err(stop.edit_wait(|wait| wait.blocked = Some(blocked)))
    }

    /// Passes when a call may go out this very moment.
    pub(super) fn prepare_call(&self, cloud: &Cloud, verb: Verb) -> Flow<PreparedCall> {
        self.require_no_call()?;
        self.require_answering(cloud.provider)?;
        let prepared = self.gather_secrets(cloud, verb)?;
        if verb == Verb::List {
            return Ok(prepared);
        }
        self.require_due(cloud, verb, prepared.inputs)?;
        if self.seen.permit == Some(prepared.account) {
            return Ok(prepared);
        }
        let queued =
            (self.seen.slowed_by)(prepared.account).map_or(Blocked::Queued, Blocked::AccountPaused);
        let blocked = Some(self.reason_for_repeat(verb, queued));
        let was_refused = self.memory.calls.failure(verb).is_some_and(|failure| {
            failure.error.is_failed_sign_in() && failure.of.inputs == prepared.inputs
        });
        let ticket = cloud.ticket(prepared.account, verb, self.spec_to_send(cloud));
        Err(Wait { blocked, queue: Some(Ticket { was_refused, ..ticket }), ..Wait::default() }
            .into())
    }

    /// The account that a `Delete` would go to.
    pub(super) fn account(&self, cloud: &Cloud) -> Flow<Account> {
        Ok(self.gather_secrets(cloud, Verb::Delete)?.account)
    }

    fn gather_secrets(&self, cloud: &Cloud, verb: Verb) -> Flow<PreparedCall> {
        let mut credentials = Vec::new();
        let reconnects = self.seen.providers[cloud.provider].reconnects;
        let mut inputs = cloud.desired(&cloud.spec).and(Digest(reconnects));
        let is_set_up = matches!(self.state(), Some(State::Settled { synced: Some(_), .. }));
        let mut secrets = Vec::new();
        let wants_user_data = verb == Verb::Create || (verb == Verb::Update && !is_set_up);
        let join = if wants_user_data { self.join_in_force(&cloud.home.secrets)? } else { None };
        let generated = match join.as_ref().map(|join| self.user_data(join)).transpose() {
            Err(unusable) if verb == Verb::Create => return Err(unusable),
            generated => generated.ok().flatten(),
        };
        if let Some(recipe) = join.as_ref().and_then(|join| join.recipe.as_ref()) {
            inputs = inputs.and(recipe.digest());
        }
        // The record is an annotation, which anyone who may edit the Machine can write.
        for secret in cloud.home.secrets.iter().filter(|s| misnamed(s, self.namespace()).is_none())
        {
            let is_credentials = secret.purpose == SecretPurpose::Credentials;
            let is_needed = is_credentials || verb == Verb::Create;
            let is_replaced = join.as_ref().is_some_and(|join| join.config == secret.name);
            if !is_credentials && (!wants_user_data || is_replaced) {
                continue;
            }
            let Some(version) = (self.seen.secret_version)(&secret.name) else {
                if is_needed && !secret.optional {
                    return Err(Blocked::SecretMissing { name: secret.name.clone() }.into());
                }
                continue;
            };
            let version = Digest::of([&secret.name, &version]);
            inputs = inputs.and(version);
            if is_credentials {
                credentials.push(version);
            }
            secrets.push(secret.clone());
        }
        let named = [self.namespace(), &cloud.home.cluster, &cloud.validation.account];
        let account = Account::new(cloud.provider, named, &credentials, cloud.documents);
        Ok(PreparedCall { account, inputs, secrets, generated })
    }

    /// Backs off after a failure, and paces polling. A change of any input ends both at once.
    fn require_due(&self, cloud: &Cloud, verb: Verb, inputs: Digest) -> Flow<()> {
        if let Some(failure) = self.memory.calls.failure(verb)
            && failure.of.inputs == inputs
            && self.now < failure.retry_at
        {
            return Err(Blocked::CallFailed(verb, failure.error.clone()).until(failure.retry_at));
        }
        let Some(answer) = self.memory.calls.answer() else { return Ok(()) };
        let was_told = self.memory.calls.instance().is_some_and(|i| i.ask_again_after.is_some());
        let is_polling = answer.to.verb == verb || (was_told && verb == Verb::Update);
        let (blocked, again_at) = match &answer.found {
            Found::Instance(_) => {
                (answer.unfinished().map_or(Blocked::Calling(verb), instance_wait), answer.again_at)
            }
            Found::Nothing if answer.to.is_conclusive => (Blocked::Calling(verb), answer.again_at),
            Found::Nothing => {
                let until = self.visible_by(cloud).unwrap_or(self.now);
                (Blocked::Unseen { until }, answer.again_at.min(until))
            }
        };
        if is_polling && answer.to.inputs == inputs && self.now < again_at {
            return Err(blocked.until(again_at));
        }
        Ok(())
    }

    fn spec_to_send<'s>(&'s self, cloud: &'s Cloud) -> &'s RawJson {
        let frozen = self.record.as_ref().and_then(|record| record.frozen_spec());
        frozen.filter(|_| self.machine.provider_id().is_none()).unwrap_or(&cloud.spec)
    }

    pub(super) fn send(&mut self, cloud: &Cloud, verb: Verb, prepared: PreparedCall) -> Stop {
        let record = self.own_record();
        let spec = &self.spec_to_send(cloud).clone();
        self.memory.calls.sent(Sent {
            verb,
            attempt: record.number,
            account: prepared.account,
            is_for_deletion: self.machine.is_deleting(),
            inputs: prepared.inputs,
            desired: cloud.desired(spec),
            provider_id: self.machine.provider_id().map(Into::into),
            is_conclusive: self.visible_by(cloud).is_none_or(|time| time <= self.now),
            jitter: Digest::of([self.machine.uid()]).0 as u8,
        });
        if let Some(generated) = &prepared.generated {
            self.memory.joining.user_data_sent(record.number, generated.clone());
        }
        let context = self.seen.cluster.context(&cloud.home.cluster, &cloud.description.documents);
        // An inherited Machine may have no record to store its checkpoint in.
        let unstored_checkpoint = self.memory.calls.unstored_checkpoint().cloned();
        let request = actuator_api::Request {
            machine: self.identity(verb),
            scope: Scope {
                spec_json: spec.as_str().into(),
                secrets: Vec::from_iter(prepared.generated),
                namespace: self.namespace().into(),
                context,
            },
            attempt: Attempt {
                number: record.number,
                not_after: self.memory.creates.own_stamp().filter(|_| verb == Verb::Create),
                checkpoint: unstored_checkpoint.unwrap_or(record.checkpoint),
            },
        };
        Stop::Do(Step::Call(Box::new(Call {
            verb,
            ticket: cloud.ticket(prepared.account, verb, spec),
            request,
            secrets: prepared.secrets,
            volumes_attached: self.may_have_volumes(),
            listed_since: self.last_tick(),
        })))
    }

    fn identity(&self, verb: Verb) -> actuator_api::Machine {
        let Machine { metadata, status, .. } = self.machine;
        let mut annotations = metadata.annotations.clone().unwrap_or_default();
        annotations.remove(names::ATTEMPT);
        annotations.remove(machine_api::fence::PROGRESS);
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        // A short wait is not written down, so the latest status may be only in memory.
        let latest = self.memory.calls.details().and_then(|it| it.provider_status());
        actuator_api::Machine {
            namespace: self.namespace().into(),
            name: self.name().into(),
            uid: self.machine.uid().into(),
            labels: metadata.labels.clone().unwrap_or_default(),
            annotations,
            provider_id: self.machine.provider_id().map(ProviderId::new),
            provider_status: latest.or_else(|| {
                super::shortage::without_refusal(
                    status.as_ref()?.provider_status.as_ref()?.to_value()?,
                )
            }),
            claimed_addresses: match self.state() {
                Some(State::Open { addresses, .. }) if verb == Verb::Create => addresses.clone(),
                _ => Vec::new(),
            },
        }
    }
}

/// All that one call needs, once nothing holds it back.
pub(super) struct PreparedCall {
    account: Account,
    inputs: Digest,
    secrets: Vec<SecretRef>,
    /// The user data from a JoinConfig.
    generated: Option<Secret>,
}

/// What an instance that needs another look is waiting for.
pub(super) fn instance_wait(instance: &actuator_api::Instance) -> Blocked {
    let state = match &instance.state {
        InstanceState::Failed(cause) => return Blocked::InstanceFailed(cause.clone()),
        _ if !instance.cloud_state.is_empty() => instance.cloud_state.clone(),
        state => format!("{state:?}").to_lowercase(),
    };
    Blocked::Instance { state, waiting_for: instance.waiting_for.clone() }
}
