//! Requests to Resource Manager. None is retried, and none waits for the operation that it starts.

use std::sync::Arc;

use actuator_api::{ErrorKind, Result, http};
use reqwest::Method;
use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use super::{Azure, Platform, Resource, Skus, login::Login, text};
use crate::{errors, ids::Id};

/// A listing with more is going round in circles.
const MOST_PAGES: usize = 1000;

/// One subscription, as one identity sees it.
pub struct Arm<'a> {
    pub cloud: &'a Azure,
    pub(super) http: reqwest::Client,
    pub(super) login: Login,
    pub subscription: Id,
    pub platform: Platform,
    pub(super) default_group: String,
    pub(super) default_region: String,
}

/// What must hold for a write to go ahead.
#[derive(Clone, Copy)]
pub enum Condition<'a> {
    Absent,
    /// The resource is still as it was read.
    Unchanged(&'a Resource),
}

/// Those of the wire types that requests are built from.
fn api_version(id: &Id) -> &'static str {
    match id.kind().as_str() {
        "microsoft.compute/disks" => "2024-03-02",
        "microsoft.compute/skus" => "2021-07-01",
        kind if kind.starts_with("microsoft.compute/") => "2024-07-01",
        _ => "2024-03-01",
    }
}

fn or_default<'a>(given: &'a str, default: &'a str, what: &str) -> Result<&'a str> {
    [given, default].into_iter().find(|name| !name.is_empty()).ok_or_else(|| {
        ErrorKind::Unavailable.because(format!("neither the spec nor the credentials give {what}"))
    })
}

impl Arm<'_> {
    /// The resource group of this name, or that of the credentials if the name is empty.
    pub fn group(&self, name: &str) -> Result<Id> {
        let name = or_default(name, &self.default_group, "a resource group")?;
        self.subscription.child("resourceGroups", name)
    }

    /// Likewise for a region. Azure also takes `East US` for `eastus`.
    pub fn region(&self, name: &str) -> Result<String> {
        let name = or_default(name, &self.default_region, "a region")?;
        Ok(name.replace(' ', "").to_lowercase())
    }

    fn url(&self, id: &Id, query: &[(&str, &str)]) -> Result<Url> {
        let mut url = http::url(&self.login.endpoints.resource_manager, id.segments())?;
        url.query_pairs_mut().append_pair("api-version", api_version(id)).extend_pairs(query);
        Ok(url)
    }

    async fn bearer(&self) -> Result<String> {
        let tokens = &self.cloud.tokens;
        tokens.forget_if(&self.login, |token| token.good_until <= Instant::now());
        Ok(tokens.get(self.login.clone(), self.login.sign_in(&self.http)).await?.bearer)
    }

    async fn send(
        &self,
        method: Method,
        url: Url,
        write: Option<(&Value, Condition<'_>)>,
    ) -> Result<Value> {
        let path = url.path().to_owned();
        let mut request = self.http.request(method.clone(), url).bearer_auth(self.bearer().await?);
        if let Some((body, condition)) = write {
            request = match condition {
                Condition::Absent => request.header("If-None-Match", "*"),
                Condition::Unchanged(read) => match text(&read.body["etag"]) {
                    "" => request,
                    etag => request.header("If-Match", etag),
                },
            }
            .json(body);
        }
        let reply = request.send().await.map_err(http::no_answer)?;
        let (status, delay) = (reply.status(), http::retry_after(reply.headers()));
        tracing::debug!(%method, path, status = status.as_u16(), "asked Azure");
        let bytes = reply.bytes().await.map_err(http::no_answer)?;
        let body = serde_json::from_slice(&bytes).unwrap_or_default();
        if status.is_success() {
            return Ok(body);
        }
        if status == reqwest::StatusCode::UNAUTHORIZED {
            self.cloud.tokens.forget(&self.login);
        }
        let mut error = errors::from_reply(status.as_u16(), &body);
        error.retry_after = delay;
        // Only a request to make something says anything about the spec.
        let is_create = matches!(write, Some((_, Condition::Absent)));
        Err(if is_create { error } else { error.not_the_spec() })
    }

    /// `None` only if Azure says that there is no such resource.
    pub async fn get(&self, id: &Id, query: &[(&str, &str)]) -> Result<Option<Resource>> {
        match self.send(Method::GET, self.url(id, query)?, None).await {
            Ok(body) if body["id"].is_string() => Ok(Some(Resource { id: id.clone(), body })),
            Ok(_) => Err(ErrorKind::Unavailable.because(format!("the reply is not {id}"))),
            Err(error) if errors::is_absence(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn list(&self, id: &Id, query: &[(&str, &str)]) -> Result<Vec<Value>> {
        let unreadable = || ErrorKind::Unavailable.because(format!("the reply is no list of {id}"));
        let mut url = self.url(id, query)?;
        let mut rows = Vec::new();
        for _ in 0..MOST_PAGES {
            let mut page = self.send(Method::GET, url.clone(), None).await?;
            rows.append(
                page.get_mut("value").and_then(Value::as_array_mut).ok_or_else(unreadable)?,
            );
            let next = match text(&page["nextLink"]) {
                "" => return Ok(rows),
                link => Url::parse(link).map_err(|_| unreadable())?,
            };
            // The token goes to no other host, whichever the link names.
            url.set_path(next.path());
            url.set_query(next.query());
        }
        Err(unreadable())
    }

    pub async fn put(&self, id: &Id, body: &Value, condition: Condition<'_>) -> Result<Resource> {
        let body = self.send(Method::PUT, self.url(id, &[])?, Some((body, condition))).await?;
        Ok(Resource { id: id.clone(), body })
    }

    pub async fn patch(&self, read: &Resource, body: &Value) -> Result<()> {
        let write = Some((body, Condition::Unchanged(read)));
        self.send(Method::PATCH, self.url(&read.id, &[])?, write).await.map(drop)
    }

    pub async fn delete(&self, id: &Id) -> Result<()> {
        match self.send(Method::DELETE, self.url(id, &[])?, None).await {
            Err(error) if !errors::is_absence(&error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Something that many Machines name in the spec's `field`, such as a subnet.
    pub async fn shared(&self, field: &str, id: &Id) -> Result<Arc<Resource>> {
        let fetch = async {
            self.get(id, &[]).await?.map(Arc::new).ok_or_else(|| {
                let why = format!("{field}: {id} does not exist");
                ErrorKind::Unavailable.because(why).with_code("NotFound")
            })
        };
        self.cloud.shared.get((self.login.clone(), id.clone()), fetch).await
    }

    /// Likewise for all of a kind. The body is the list.
    pub async fn shared_list(&self, id: &Id) -> Result<Arc<Resource>> {
        let fetch = async {
            Ok(Arc::new(Resource { id: id.clone(), body: self.list(id, &[]).await?.into() }))
        };
        self.cloud.shared.get((self.login.clone(), id.clone()), fetch).await
    }

    pub async fn skus(&self, region: &str) -> Result<Arc<Skus>> {
        let id = self.subscription.all("Microsoft.Compute/skus");
        let filter = format!("location eq '{}'", region.replace('\'', "''"));
        let fetch = async {
            Ok(Arc::new(Skus::new(region, &self.list(&id, &[("$filter", &filter)]).await?)))
        };
        self.cloud.skus.get((self.login.clone(), id.clone(), region.into()), fetch).await
    }
}
