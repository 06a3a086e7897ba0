//! The engine's REST API, and one SSO session for each set of credentials.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use actuator_api::{
    ErrorKind, Lookups, Result, Scope,
    http::{self, no_answer},
    xml::{self, Element, Find, Node},
};
use parking_lot::Mutex;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, header};
use serde_json::Value;

use crate::{catalogue::Entry, credentials::Login, errors};

/// A session in use is renewed this often. The engine ends an idle one sooner.
const SESSION_KEPT: Duration = Duration::from_secs(6 * 3600);

/// A few wrong passwords lock an oVirt account. A mended Secret is another login, and does not wait.
const REFUSAL_KEPT: Duration = Duration::from_secs(600);

const CATALOGUE_KEPT: Duration = Duration::from_secs(60);
const LOGOUT_DEADLINE: Duration = Duration::from_secs(3);

pub struct Engines {
    by_login: Lookups<Login, Arc<Engine>>,
    all: Mutex<Vec<Weak<Engine>>>,
}

impl Engines {
    pub fn new() -> Self {
        Self { by_login: Lookups::new(SESSION_KEPT), all: Mutex::default() }
    }

    pub async fn connect(&self, scope: &Scope) -> Result<Arc<Engine>> {
        let login = Login::read(scope)?;
        let open = async {
            let engine = Arc::new(Engine {
                client: login.client(&scope.context)?,
                login: login.clone(),
                token: Lookups::new(SESSION_KEPT).keeping_refusals(REFUSAL_KEPT),
                last_token: Mutex::default(),
                catalogue: Lookups::new(CATALOGUE_KEPT),
            });
            let mut all = self.all.lock();
            all.retain(|engine| engine.strong_count() > 0);
            all.push(Arc::downgrade(&engine));
            Ok(engine)
        };
        self.by_login.get(login.clone(), open).await
    }

    pub async fn log_out(&self) {
        let engines: Vec<_> = self.all.lock().iter().filter_map(Weak::upgrade).collect();
        futures::future::join_all(engines.iter().map(|engine| engine.log_out())).await;
    }
}

pub struct Engine {
    client: Client,
    login: Login,
    token: Lookups<(), String>,
    last_token: Mutex<Option<String>>,
    /// Listings, by their path and query.
    pub catalogue: Lookups<String, Arc<Vec<Entry>>>,
}

/// The parameters of a request.
pub type Query<'a> = &'a [(&'a str, &'a str)];

impl Engine {
    /// The host and port.
    pub fn address(&self) -> String {
        self.login.url[url::Position::BeforeHost..url::Position::AfterPort].into()
    }

    /// Reads the `<kind>` at a path. Any other document is an error, and never an empty answer.
    pub async fn get<T>(
        &self,
        path: &[&str],
        query: Query<'_>,
        kind: &str,
        read: impl FnOnce(Node<'_, '_>) -> T,
    ) -> Result<T> {
        let text = self.send(Method::GET, path, query, None).await?;
        let document = xml::parse(&text)?;
        let found = document.root().at(kind).map(read);
        found.ok_or_else(|| {
            ErrorKind::Unavailable.because(format!("the engine's reply is no <{kind}>"))
        })
    }

    /// Reads each `<kind>` of the collection at a path. Without `max`, the engine does not page.
    pub async fn list<T>(
        &self,
        path: &[&str],
        query: Query<'_>,
        kind: &str,
        read: impl Fn(Node<'_, '_>) -> T,
    ) -> Result<Vec<T>> {
        let each = |all: Node<'_, '_>| all.all(kind).into_iter().map(read).collect();
        self.get(path, query, &format!("{kind}s"), each).await
    }

    pub async fn post(&self, path: &[&str], query: Query<'_>, body: Element) -> Result<()> {
        self.send(Method::POST, path, query, Some(body)).await.map(drop)
    }

    pub async fn put(&self, path: &[&str], body: Element) -> Result<()> {
        self.send(Method::PUT, path, &[], Some(body)).await.map(drop)
    }

    pub async fn delete(&self, path: &[&str], query: Query<'_>) -> Result<()> {
        self.send(Method::DELETE, path, query, None).await.map(drop)
    }

    async fn send(
        &self,
        method: Method,
        path: &[&str],
        query: Query<'_>,
        body: Option<Element>,
    ) -> Result<String> {
        let url = http::url(&self.login.url, path)?;
        let send = async || {
            let token = self.token.get((), self.log_in()).await?;
            let mut request = (self.client.request(method.clone(), url.clone()).query(query))
                .bearer_auth(&token)
                .header("version", "4")
                .header(header::ACCEPT, "application/xml")
                // Refusals have no codes, and are told apart by their words.
                .header(header::ACCEPT_LANGUAGE, "en-US");
            if let Some(body) = &body {
                request =
                    request.header(header::CONTENT_TYPE, "application/xml").body(body.to_string());
            }
            let response = request.send().await.map_err(no_answer)?;
            if response.status() == StatusCode::UNAUTHORIZED {
                self.token.forget_if(&(), |kept| *kept == token);
            }
            Result::<Response>::Ok(response)
        };
        let mut response = send().await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            response = send().await?;
        }
        let (status, headers) = (response.status(), response.headers().clone());
        let text = response.text().await.map_err(no_answer)?;
        if status.is_success() { Ok(text) } else { Err(errors::from_api(status, &headers, &text)) }
    }

    fn sso(&self, path: &str) -> RequestBuilder {
        let mut url = self.login.url.clone();
        url.set_path(path);
        self.client.post(url).header(header::ACCEPT, "application/json")
    }

    async fn log_in(&self) -> Result<String> {
        let password = String::from_utf8_lossy(self.login.password.expose());
        let form = [
            ("grant_type", "password"),
            ("scope", "ovirt-app-api"),
            ("username", &self.login.username),
            ("password", &password),
        ];
        let request = self.sso("/ovirt-engine/sso/oauth/token").form(&form);
        let response = request.send().await.map_err(no_answer)?;
        let status = response.status();
        let reply: Value = response.json().await.unwrap_or_default();
        let token =
            reply["access_token"].as_str().ok_or_else(|| errors::from_sso(status, &reply))?;
        *self.last_token.lock() = Some(token.into());
        Ok(token.into())
    }

    async fn log_out(&self) {
        let Some(token) = self.last_token.lock().take() else { return };
        let request = self.sso("/ovirt-engine/services/sso-logout").timeout(LOGOUT_DEADLINE);
        if let Err(error) = request.form(&[("scope", ""), ("token", &token)]).send().await {
            tracing::warn!("cannot log out: {}", no_answer(error));
        }
    }
}
