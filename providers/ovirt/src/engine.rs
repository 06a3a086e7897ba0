//! The engine's REST API, and one SSO session for each set of credentials.

use std::{sync::Arc, time::Duration};

use actuator_api::{
    ErrorKind, Grant, Lookups, Result, Scope, Sessions,
    http::{self, no_answer},
    xml::{self, Element, Find, Node},
};
use reqwest::{Client, Method, RequestBuilder, header};
use serde_json::Value;

use crate::{catalogue::Entry, credentials::Login, errors, permissions};

/// A session in use is renewed this often. The engine ends an idle one sooner.
const SESSION_KEPT: Duration = Duration::from_secs(6 * 3600);

/// A few wrong passwords lock an oVirt account. A mended Secret is another login, and does not wait.
const REFUSAL_KEPT: Duration = Duration::from_secs(600);

const CATALOGUE_KEPT: Duration = Duration::from_secs(60);

pub struct Engines {
    by_login: Lookups<Login, Arc<Engine>>,
    sessions: Arc<Sessions<Login, String>>,
}

impl Engines {
    pub fn new() -> Self {
        Self {
            by_login: Lookups::new(SESSION_KEPT),
            sessions: Arc::new(Sessions::new(REFUSAL_KEPT)),
        }
    }

    pub async fn connect(&self, scope: &Scope) -> Result<Arc<Engine>> {
        let login = Login::read(scope)?;
        let open = async {
            Ok(Arc::new(Engine {
                client: login.client(&scope.context)?,
                login: login.clone(),
                sessions: self.sessions.clone(),
                catalogue: Lookups::new(CATALOGUE_KEPT),
            }))
        };
        self.by_login.get(login.clone(), open).await
    }

    pub async fn sign_out(&self) {
        self.sessions.sign_out().await;
    }
}

pub struct Engine {
    client: Client,
    login: Login,
    sessions: Arc<Sessions<Login, String>>,
    /// Listings, by their path and query.
    pub catalogue: Lookups<String, Arc<Vec<Entry>>>,
}

/// The parameters of a request.
pub type Query<'a> = &'a [(&'a str, &'a str)];

impl Engine {
    /// The same session, with none of the listings that were kept.
    pub fn with_empty_catalogue(&self) -> Self {
        Self {
            client: self.client.clone(),
            login: self.login.clone(),
            sessions: self.sessions.clone(),
            catalogue: Lookups::new(CATALOGUE_KEPT),
        }
    }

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
        let text = self.send(Method::GET, path, query, None, || Ok(())).await?;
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
        self.post_if(path, query, body, || Ok(())).await
    }

    /// `may_send` is asked before each try, since a new sign-in takes time.
    pub async fn post_if(
        &self,
        path: &[&str],
        query: Query<'_>,
        body: Element,
        may_send: impl Fn() -> Result<()>,
    ) -> Result<()> {
        self.send(Method::POST, path, query, Some(body), may_send).await.map(drop)
    }

    pub async fn put(&self, path: &[&str], body: Element) -> Result<()> {
        self.send(Method::PUT, path, &[], Some(body), || Ok(())).await.map(drop)
    }

    pub async fn delete(&self, path: &[&str], query: Query<'_>) -> Result<()> {
        self.send(Method::DELETE, path, query, None, || Ok(())).await.map(drop)
    }

    async fn send(
        &self,
        method: Method,
        path: &[&str],
        query: Query<'_>,
        body: Option<Element>,
        may_send: impl Fn() -> Result<()>,
    ) -> Result<String> {
        let url = http::url(&self.login.url, path)?;
        let send = |token: String| {
            let mut request = (self.client.request(method.clone(), url.clone()).query(query))
                .bearer_auth(token)
                .header("version", "4")
                .header(header::ACCEPT, "application/xml")
                // Refusals have no codes, and are told apart by their words.
                .header(header::ACCEPT_LANGUAGE, "en-US");
            if let Some(body) = &body {
                request =
                    request.header(header::CONTENT_TYPE, "application/xml").body(body.to_string());
            }
            let allowed = may_send();
            async move {
                allowed?;
                exchange(request).await
            }
        };
        let outcome = self.sessions.with_token(&self.login, || self.sign_in(), send).await;
        outcome.map_err(|error| permissions::named_in(error, &method, path))
    }

    fn sso(&self, path: &str) -> RequestBuilder {
        let mut url = self.login.url.clone();
        url.set_path(path);
        self.client.post(url).header(header::ACCEPT, "application/json")
    }

    async fn sign_in(&self) -> Result<Grant<String>> {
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
        let reply = http::body(response).await.unwrap_or_default();
        let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
        let token =
            reply["access_token"].as_str().ok_or_else(|| errors::from_sso(status, &reply))?;
        let sign_out = self.sso("/ovirt-engine/services/sso-logout");
        let sign_out = sign_out.form(&[("scope", ""), ("token", token)]);
        Ok(Grant::new(token.into(), SESSION_KEPT).with_sign_out(async {
            if let Err(error) = sign_out.send().await {
                tracing::warn!("cannot sign out: {}", no_answer(error));
            }
        }))
    }
}

async fn exchange(request: RequestBuilder) -> Result<String> {
    let response = request.send().await.map_err(no_answer)?;
    let (status, headers) = (response.status(), response.headers().clone());
    let text = http::body_text(response).await?;
    if status.is_success() { Ok(text) } else { Err(errors::from_api(status, &headers, &text)) }
}
