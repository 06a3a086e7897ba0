//! Logins to vCenters: one for each credential, shared by all Machines.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use actuator_api::{
    Context, Error, ErrorKind, Lookups, Result, Scope, SecretBytes, SecretPurpose, documents, http,
    text,
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{
    blueprint::{Blueprint, BlueprintKey},
    cloud_config::CloudConfig,
    flags::Flags,
    group::Joins,
    inventory::Inventory,
    tags::TagCaches,
    vim::{Content, Ref, Task},
};

/// vCenter itself ends a session that is idle for half an hour.
const IDLE: Duration = Duration::from_secs(3600);
const MOST_SESSIONS: usize = 64;
const LOOKUPS_KEPT: Duration = Duration::from_secs(120);
const LOGOUT_DEADLINE: Duration = Duration::from_secs(3);

/// Whether this is a host's name or address and nothing more. It begins a Secret's keys too.
pub fn is_server(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        && url::Host::parse(text).is_ok()
}

/// All that a session depends on, so that a rotated Secret takes effect at once.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Login {
    origin: String,
    is_insecure: bool,
    ca_bundle: String,
    user: String,
    password: SecretBytes,
}

/// A vCenter has two APIs, each with a login of its own.
#[derive(Clone, Copy)]
pub enum Api {
    Soap,
    Rest,
}

#[derive(Default)]
struct Tokens {
    by_api: [Option<String>; 2],
    refusal: Option<(Instant, Error)>,
}

pub struct Session {
    login: Login,
    backoff: Duration,
    /// Held during a login, so that those who need it wait for the one.
    tokens: tokio::sync::Mutex<Tokens>,
    pub http: reqwest::Client,
    pub poll: Duration,
    pub content: OnceCell<Content>,
    pub inventory: Lookups<(), Arc<Inventory>>,
    pub blueprints: Lookups<BlueprintKey, Arc<Blueprint>>,
    pub recent_tasks: Lookups<(), Arc<Vec<Task>>>,
    /// The task last started on an object for a purpose, until its end has been seen.
    pub underway: Lookups<(Ref, &'static str), Ref>,
    pub joins: Joins,
    pub tags: TagCaches,
}

impl Session {
    fn new(login: Login, context: &Context, flags: &Flags) -> Result<Self> {
        if login.is_insecure {
            let vcenter = &login.origin;
            tracing::warn!(vcenter, "the cloud config switches the check of its certificate off");
        }
        let trust = |builder: reqwest::ClientBuilder| {
            builder.tls_danger_accept_invalid_certs(login.is_insecure)
        };
        Ok(Self {
            http: http::client_with(context, trust)?,
            login,
            backoff: flags.login_backoff.0,
            tokens: tokio::sync::Mutex::default(),
            poll: flags.poll_interval.0,
            content: OnceCell::new(),
            inventory: Lookups::new(LOOKUPS_KEPT),
            blueprints: Lookups::new(LOOKUPS_KEPT),
            recent_tasks: Lookups::new(flags.poll_interval.0 / 2),
            underway: Lookups::new(Duration::from_secs(600)),
            joins: Joins::default(),
            tags: TagCaches::default(),
        })
    }

    /// `https://HOST:PORT`.
    pub fn origin(&self) -> &str {
        &self.login.origin
    }

    async fn token(&self, api: Api) -> Result<String> {
        let mut tokens = self.tokens.lock().await;
        if let Some(token) = &tokens.by_api[api as usize] {
            return Ok(token.clone());
        }
        // Single sign-on counts the failures of both APIs towards locking the account.
        if let Some((at, refusal)) = &tokens.refusal
            && at.elapsed() < self.backoff
        {
            return Err(refusal.clone());
        }
        let (user, password) = (&self.login.user, self.login.password.expose());
        let password = String::from_utf8_lossy(password);
        let outcome = match api {
            Api::Soap => self.soap_login(user, &password).await,
            Api::Rest => self.rest_login(user, &password).await,
        };
        match outcome {
            Ok(token) => Ok(tokens.by_api[api as usize].insert(token).clone()),
            Err(refusal) if refusal.kind == ErrorKind::NotAuthorised => {
                tokens.refusal = Some((Instant::now(), refusal.clone()));
                Err(refusal)
            }
            Err(error) => Err(error),
        }
    }

    /// Sends a request with the API's token, and again with a new one if vCenter has ended that.
    pub async fn with_token<T, F: Future<Output = Result<T>>>(
        &self,
        api: Api,
        send: impl Fn(String) -> F,
    ) -> Result<T> {
        let token = self.token(api).await?;
        match send(token.clone()).await {
            Err(error) if error.code == crate::errors::NOT_AUTHENTICATED => {
                self.tokens.lock().await.by_api[api as usize].take_if(|now| *now == token);
                send(self.token(api).await?).await
            }
            outcome => outcome,
        }
    }

    async fn close(&self) {
        let log_out = async {
            let [soap, rest] = std::mem::take(&mut self.tokens.lock().await.by_api);
            let soap = async { Some(self.soap_logout(&soap?).await) };
            let rest = async { Some(self.rest_logout(&rest?).await) };
            let (soap, rest) = tokio::join!(soap, rest);
            for error in soap.into_iter().chain(rest).filter_map(Result::err) {
                tracing::debug!(vcenter = self.origin(), code = error.code, "cannot log out");
            }
        };
        let _ = tokio::time::timeout(LOGOUT_DEADLINE, log_out).await;
    }
}

pub struct Sessions {
    pub flags: Flags,
    /// What `--cloud-config` holds.
    own_config: String,
    open: Mutex<HashMap<Login, (Instant, Arc<Session>)>>,
}

impl Sessions {
    pub fn new(flags: Flags) -> Result<Self, String> {
        let mut own_config = String::new();
        if let Some(file) = &flags.cloud_config {
            let unusable = |why: String| format!("--cloud-config {}: {why}", file.display());
            let bytes = std::fs::read(file).map_err(|why| unusable(why.to_string()))?;
            own_config = text::decode(&bytes).map_err(|why| unusable(why.to_string()))?.into();
            CloudConfig::parse(&own_config).map_err(|why| unusable(why.to_string()))?;
        }
        Ok(Self { flags, own_config, open: Mutex::default() })
    }

    pub fn config(&self, context: &Context) -> Result<CloudConfig> {
        let text = context.documents.get(documents::CLOUD_CONFIG).unwrap_or(&self.own_config);
        CloudConfig::parse(text)
    }

    /// It logs in when it is first used.
    pub fn get(&self, server: &str, scope: &Scope) -> Result<Arc<Session>> {
        if !is_server(server) {
            return Err(ErrorKind::Unavailable.because("workspace.server names no vCenter"));
        }
        let lack = || ErrorKind::NotAuthorised.because("the credentialsSecret does not exist");
        let secret = scope.secret(SecretPurpose::Credentials).ok_or_else(lack)?;
        let config = self.config(&scope.context)?;
        let login = Login {
            origin: format!("https://{server}:{}", config.port(server)?),
            is_insecure: config.is_insecure(server),
            ca_bundle: scope.context.ca_bundle().into(),
            user: secret.require_text(&format!("{server}.username"))?.into(),
            password: SecretBytes::new(secret.require_text(&format!("{server}.password"))?),
        };

        let mut open = self.open.lock();
        if let Some((used, session)) = open.get_mut(&login) {
            *used = Instant::now();
            return Ok(session.clone());
        }
        let oldest = open.values().map(|(used, _)| *used).min();
        let surplus = oldest.filter(|_| open.len() >= MOST_SESSIONS);
        let ended = open.extract_if(|_, (used, _)| used.elapsed() > IDLE || Some(*used) == surplus);
        for (_, (_, session)) in ended {
            tokio::spawn(async move { session.close().await });
        }
        let session = Arc::new(Session::new(login.clone(), &scope.context, &self.flags)?);
        open.insert(login, (Instant::now(), session.clone()));
        Ok(session)
    }

    pub async fn close(&self) {
        let open = std::mem::take(&mut *self.open.lock());
        futures::future::join_all(open.values().map(|(_, session)| session.close())).await;
    }
}
