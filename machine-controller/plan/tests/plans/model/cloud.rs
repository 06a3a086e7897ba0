//! A provider and its cloud, which keep to `actuator.proto` and promise no more.

use actuator_api::{
    AddressClaim, AddressKind, Behaviour, Description, ErrorKind, Instance, InstanceState,
    OptionalCall, ProviderId, Reply, Request, SecretPurpose, SecretRef, Validation,
};
use jiff::Timestamp;
use machine_plan::machine::{Found, Verb};
use serde_json::json;

use super::secs;

/// How clouds differ. The default is the kindest. Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    pub lacks_tokens: bool,
    pub lacks_list: bool,
    pub window: u64,
    /// The first create of an attempt makes only a side resource.
    pub makes_nic: bool,
    /// How long an instance is without its provider ID.
    pub build_time: u64,
    pub boot_time: u64,
    pub needs_update: bool,
    /// How many deletes answer "in progress".
    pub slow_deletes: u32,
    /// Its Nodes have no provider ID.
    pub links_by_ip: bool,
    /// Its specs want addresses from pools that depend on their size.
    pub uses_pools: bool,
}

/// What may befall a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    ReplyLost,
    /// It times out, and a create or a switch of the power reaches the cloud this many seconds later.
    Late(u64),
    /// With whether the provider vouches that nothing was made.
    Refused(ErrorKind, bool),
    Stillborn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    Building,
    Running,
    Stopped,
    Stillborn,
    Deleting,
    Gone,
}

#[derive(Debug)]
pub struct Server {
    pub id: String,
    pub ip: String,
    pub life: Life,
    pub boots_at: Timestamp,
    /// What it was made from.
    pub spec: String,
    /// How often it has been powered off.
    pub stops: u32,
    /// It has been powered on again, and its kubelet has yet to notice.
    pub(super) is_restarted: bool,
    stops_at: Option<Timestamp>,
    token: Option<u32>,
    visible_at: Timestamp,
    built_at: Timestamp,
    is_doomed: bool,
    has_run: bool,
    is_set_up: bool,
    deletes: u32,
}

pub struct Cloud {
    pub kind: &'static str,
    pub traits: Traits,
    pub servers: Vec<Server>,
    /// When the side resource, if there is one, shows in reads. Its name is unique.
    pub nic: Option<Timestamp>,
    /// How long a power-off takes, in seconds.
    pub stop_time: u64,
    /// A create is refused for lack of capacity if its spec has one of these in it.
    pub full: Vec<&'static str>,
    /// Whether the lack shows only in an instance that never runs.
    pub fails_late: bool,
    /// The spec of each create that was answered.
    pub asked_for: Vec<String>,
    late: Vec<(Timestamp, Verb, Request)>,
}

impl Server {
    pub fn is_live(&self) -> bool {
        matches!(self.life, Life::Building | Life::Running | Life::Stopped)
    }

    pub fn start(&mut self, boots_at: Timestamp) {
        (self.life, self.boots_at, self.is_restarted) = (Life::Running, boots_at, true);
    }

    fn finish_stopping(&mut self, now: Timestamp) {
        if self.stops_at.take_if(|time| *time <= now).is_some() && self.life == Life::Running {
            (self.life, self.stops) = (Life::Stopped, self.stops + 1);
        }
    }

    fn is_seen(&self, now: Timestamp) -> bool {
        self.life != Life::Gone && self.visible_at <= now
    }

    /// All that a listing must say.
    fn row(&self) -> Instance {
        Instance {
            state: match self.life {
                Life::Building => InstanceState::Creating,
                Life::Running => InstanceState::Running,
                Life::Stopped => InstanceState::Stopped,
                Life::Stillborn => InstanceState::Failed(ErrorKind::NoCapacity.because("no host")),
                Life::Deleting => InstanceState::Deleting,
                Life::Gone => InstanceState::Terminated,
            },
            cloud_state: format!("{:?}", self.life),
            provider_id: self.has_run.then(|| ProviderId::new(&self.id)),
            setup_complete: self.is_set_up,
            ..Instance::default()
        }
    }

    fn found(&self) -> Found {
        let mut instance = self.row();
        if self.has_run {
            instance.addresses = vec![AddressKind::InternalIp.at(&self.ip)];
            instance.labels = [(actuator_api::labels::ZONE.into(), "a".into())].into();
            let spot = self.spec.contains("spot").then(|| ("spot".into(), "yes".into()));
            instance.node_labels.extend(spot);
            instance.provider_status = Some(json!({"instanceId": self.id}));
        }
        Found::Instance(Box::new(instance))
    }
}

impl Cloud {
    pub(super) fn new(kind: &'static str, traits: Traits) -> Self {
        Self {
            kind,
            traits,
            servers: Vec::new(),
            nic: None,
            stop_time: 0,
            full: Vec::new(),
            fails_late: false,
            asked_for: Vec::new(),
            late: Vec::new(),
        }
    }

    pub fn describe(&self) -> Description {
        Description {
            kinds: vec![self.kind.into()],
            optional_calls: [OptionalCall::SetPower]
                .into_iter()
                .chain((!self.traits.lacks_list).then_some(OptionalCall::List))
                .collect(),
            behaviour: Behaviour {
                visibility_window: secs(self.traits.window),
                create_is_repeatable: !self.traits.lacks_tokens,
            },
            ..Description::default()
        }
    }

    pub(super) fn validate(&self, spec: &str) -> Validation {
        let mut validation = Validation::default();
        if spec.contains("Invalid") || !spec.contains(self.kind) {
            validation.problems.error("size", "is unreadable");
        } else {
            validation.secrets = vec![
                SecretRef::new("credentials", SecretPurpose::Credentials),
                SecretRef::new("user-data", SecretPurpose::UserData),
            ];
            let pools = if spec.contains("Large") { &["far", "near"][..] } else { &["near"] };
            let pools = pools.iter().enumerate().filter(|_| self.traits.uses_pools);
            validation.address_claims = Vec::from_iter(pools.map(|(index, pool)| AddressClaim {
                key: index.to_string(),
                pool: pool.to_string(),
                ..AddressClaim::default()
            }));
        }
        validation
    }

    pub(super) fn call(
        &mut self,
        verb: Verb,
        request: &Request,
        mishap: Option<Mishap>,
        now: Timestamp,
    ) -> Reply<Found> {
        let timeout = || Err(ErrorKind::Unavailable.because("timed out")).into();
        match mishap {
            Some(Mishap::Refused(kind, vouches)) => {
                let error = kind.because("refused");
                return Err(if vouches { error.with_nothing_made() } else { error }).into();
            }
            Some(Mishap::Late(delay)) => {
                if verb == Verb::Create || verb.is_power() {
                    self.late.push((now + secs(delay), verb, request.clone()));
                }
                return timeout();
            }
            _ => {}
        }
        if verb == Verb::Create {
            self.asked_for.push(request.scope.spec_json.clone());
        }
        self.switch(verb, now);
        let seen = self.servers.iter_mut().find(|server| server.is_seen(now));
        let reply = match (verb, seen) {
            (Verb::Create, _) => self.create(request, mishap == Some(Mishap::Stillborn), now),
            (Verb::Delete, _) => self.delete(now),
            (_, None) => Ok(Found::Nothing).into(),
            (Verb::List, Some(server)) => Ok(Found::Instance(Box::new(server.row()))).into(),
            (_, Some(server)) => {
                server.is_set_up |= verb == Verb::Update;
                Ok(server.found()).into()
            }
        };
        if mishap == Some(Mishap::ReplyLost) { timeout() } else { reply }
    }

    fn create(&mut self, request: &Request, is_doomed: bool, now: Timestamp) -> Reply<Found> {
        let attempt = &request.attempt;
        if attempt.not_after.expect("a create without not_after") < now {
            return Err(ErrorKind::Unavailable.because("too late").with_nothing_made()).into();
        }
        let token = (!self.traits.lacks_tokens).then_some(attempt.number);
        let is_known = |server: &&Server| {
            server.is_seen(now)
                || server.id == attempt.checkpoint
                || (token.is_some() && server.token == token)
        };
        if let Some(server) = self.servers.iter().rfind(is_known) {
            return Ok(server.found()).into();
        }
        if self.traits.makes_nic && attempt.checkpoint.is_empty() {
            self.make_nic(now);
            let instance = Instance { state: InstanceState::Creating, ..Instance::default() };
            let outcome = Ok(Found::Instance(Box::new(instance)));
            return Reply { outcome, checkpoint: Some("nic".into()) };
        }
        if request.scope.spec_json.contains("Refused") {
            let error = ErrorKind::InvalidSpec.because("no such size");
            return Err(if self.nic.is_none() { error.with_nothing_made() } else { error }).into();
        }
        let is_full = self.full.iter().any(|word| request.scope.spec_json.contains(word));
        if is_full && !self.fails_late {
            let error = ErrorKind::NoCapacity.because("no host");
            return Err(if self.nic.is_none() { error.with_nothing_made() } else { error }).into();
        }
        let number = self.servers.len();
        self.launch(token, is_doomed || is_full, now);
        let server = &mut self.servers[number];
        server.spec.clone_from(&request.scope.spec_json);
        Reply { outcome: Ok(server.found()), checkpoint: Some(server.id.clone()) }
    }

    fn switch(&mut self, verb: Verb, now: Timestamp) {
        for server in self.servers.iter_mut().filter(|server| server.is_seen(now)) {
            match (verb, server.life) {
                (Verb::PowerOff, Life::Running) => {
                    server.stops_at.get_or_insert(now + secs(self.stop_time));
                }
                (Verb::PowerOn, Life::Running) => server.stops_at = None,
                (Verb::PowerOn, Life::Stopped) => server.start(now + secs(self.traits.boot_time)),
                _ => {}
            }
            server.finish_stopping(now);
        }
    }

    fn delete(&mut self, now: Timestamp) -> Reply<Found> {
        for server in self.servers.iter_mut().filter(|server| server.is_seen(now)) {
            server.deletes += 1;
            if server.deletes <= self.traits.slow_deletes {
                server.life = Life::Deleting;
                return Reply { outcome: Ok(server.found()), checkpoint: Some("deleting".into()) };
            }
            server.life = Life::Gone;
        }
        self.nic.take_if(|visible_at| *visible_at <= now);
        Ok(Found::Nothing).into()
    }

    pub(super) fn make_nic(&mut self, now: Timestamp) {
        self.nic.get_or_insert(now + secs(self.traits.window));
    }

    pub(super) fn launch(
        &mut self,
        token: Option<u32>,
        is_doomed: bool,
        now: Timestamp,
    ) -> &Server {
        let (number, built_at) = (self.servers.len(), now + secs(self.traits.build_time));
        self.servers.push(Server {
            id: format!("cloud:///{}-{number}", self.kind),
            ip: format!("10.0.{}.{number}", self.kind.len()),
            life: Life::Building,
            boots_at: built_at + secs(self.traits.boot_time),
            spec: String::new(),
            stops: 0,
            is_restarted: false,
            stops_at: None,
            token,
            visible_at: now + secs(self.traits.window),
            built_at,
            is_doomed,
            has_run: false,
            is_set_up: !self.traits.needs_update,
            deletes: 0,
        });
        self.finish_builds(now);
        &self.servers[number]
    }

    fn finish_builds(&mut self, now: Timestamp) {
        for server in &mut self.servers {
            if server.life == Life::Building && server.built_at <= now {
                server.has_run = !server.is_doomed;
                server.life = if server.is_doomed { Life::Stillborn } else { Life::Running };
            }
        }
    }

    pub(super) fn tick(&mut self, now: Timestamp) {
        self.finish_builds(now);
        let due: Vec<_> = self.late.extract_if(.., |(time, ..)| *time <= now).collect();
        for (_, verb, request) in due {
            if verb == Verb::Create {
                self.create(&request, false, now);
            }
            self.switch(verb, now);
        }
        self.servers.iter_mut().for_each(|server| server.finish_stopping(now));
    }

    pub(super) fn alarms(&self) -> impl Iterator<Item = Timestamp> {
        let servers = self.servers.iter().flat_map(|server| [server.built_at, server.boots_at]);
        let stops = self.servers.iter().filter_map(|server| server.stops_at);
        servers.chain(stops).chain(self.late.iter().map(|(time, ..)| *time))
    }

    /// How many instances and side resources it holds.
    pub fn holdings(&self) -> usize {
        self.servers.iter().filter(|s| s.life != Life::Gone).count() + self.nic.iter().len()
    }
}
