//! Requests to Resource Manager. Only a refused token has one sent again, and none waits for its operation.

use std::sync::Arc;

use actuator_api::{Error, ErrorKind, Result, http};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use url::Url;

use super::{Azure, Platform, Resource, Skus, login::Login, text};
use crate::{
    errors,
    ids::{self, Id},
};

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
    /// Whether what many Machines share is read anew.
    pub skips_caches: bool,
}

/// A request's body, and what must hold for it to be sent or carried out.
struct Write<'a> {
    id: &'a Id,
    body: &'a Value,
    condition: (&'static str, &'a str),
    check_time: &'a (dyn Fn() -> Result<()> + Sync),
}

struct Reply {
    status: StatusCode,
    body: Value,
}

/// For what is written, those of the wire types that requests are built from.
fn api_version(id: &Id) -> &'static str {
    let is_gallery = id.segments().step_by(2).any(|it| it.to_lowercase().ends_with("galleries"));
    match id.kind().as_str() {
        "" => "2021-04-01",
        "microsoft.authorization/permissions" => "2022-04-01",
        "microsoft.compute/disks" | "microsoft.compute/diskencryptionsets" => "2024-03-02",
        "microsoft.compute/skus" => "2021-07-01",
        "microsoft.managedidentity/userassignedidentities" => "2023-01-31",
        _ if is_gallery => "2024-03-03",
        kind if kind.starts_with("microsoft.compute/") => "2024-07-01",
        _ => "2024-03-01",
    }
}

fn or_default<'a>(given: &'a str, default: &'a str, field: &str) -> Result<&'a str> {
    [given, default].into_iter().find(|name| !name.is_empty()).ok_or_else(|| {
        let why = format!("{field}: neither the spec nor the credentials give one");
        ErrorKind::Unavailable.because(why).with_field(field)
    })
}

impl Arm<'_> {
    /// The resource group of this name, or that of the credentials if the name is empty.
    pub fn group(&self, name: &str) -> Result<Id> {
        let name = or_default(name, &self.default_group, "resourceGroup")?;
        self.subscription.child("resourceGroups", name)
    }

    /// Likewise for a region. Azure also takes `East US` for `eastus`.
    pub fn region(&self, name: &str) -> Result<String> {
        let name = or_default(name, &self.default_region, "location")?;
        Ok(name.replace(' ', "").to_lowercase())
    }

    fn url(&self, id: &Id, query: &[(&str, &str)]) -> Result<Url> {
        let mut url = http::url(&self.login.endpoints.resource_manager, id.segments())?;
        url.query_pairs_mut().append_pair("api-version", api_version(id)).extend_pairs(query);
        Ok(url)
    }

    pub async fn sign_in(&self) -> Result<()> {
        self.cloud.sessions.token(&self.login, self.login.sign_in(&self.http)).await.map(drop)
    }

    async fn send(&self, method: Method, url: Url, write: Option<Write<'_>>) -> Result<Reply> {
        let sign_in = || self.login.sign_in(&self.http);
        let send = |token| self.send_as(token, &method, &url, write.as_ref());
        self.cloud.sessions.with_token(&self.login, sign_in, send).await
    }

    async fn send_as(
        &self,
        token: String,
        method: &Method,
        url: &Url,
        write: Option<&Write<'_>>,
    ) -> Result<Reply> {
        let path = url.path();
        let mut request = self.http.request(method.clone(), url.clone()).bearer_auth(token);
        if let Some(Write { id, body, condition: (header, value), check_time }) = write {
            check_time()?;
            request = request.json(body);
            // Of what is written here, Azure's specification has these headers only for VMs.
            if id.kind().eq_ignore_ascii_case(ids::VM) && !value.is_empty() {
                request = request.header(*header, *value);
            }
        }
        let reply = request.send().await.map_err(http::no_answer)?;
        let (status, delay) = (reply.status(), http::retry_after(reply.headers()));
        tracing::debug!(%method, path, status = status.as_u16(), "asked Azure");
        let bytes = http::body(reply).await?;
        let body = serde_json::from_slice(&bytes).unwrap_or_default();
        if status.is_success() {
            return Ok(Reply { status, body });
        }
        let mut error = errors::from_reply(status.as_u16(), &body);
        error.retry_after = delay;
        Err(error)
    }

    /// Only a request to make something says anything about the spec, and this is none.
    async fn fetch(&self, url: Url) -> Result<Value> {
        Ok(self.send(Method::GET, url, None).await.map_err(Error::not_the_spec)?.body)
    }

    /// Whether a resource exists, or a listing has a row.
    pub async fn exists(&self, id: &Id) -> Result<bool> {
        match self.fetch(self.url(id, &[])?).await {
            Ok(body) => {
                let rows = body.get("value").unwrap_or(&body).as_array();
                Ok(rows.is_none_or(|rows| !rows.is_empty()) || !text(&body["nextLink"]).is_empty())
            }
            Err(error) if errors::is_absence(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// `None` only if Azure says that there is no such resource.
    pub async fn get(&self, id: &Id, query: &[(&str, &str)]) -> Result<Option<Resource>> {
        match self.fetch(self.url(id, query)?).await {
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
            let mut page = self.fetch(url.clone()).await?;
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

    /// A VM is refused if its name is taken. Anything else would replace what has its name.
    pub async fn create(
        &self,
        id: &Id,
        body: &Value,
        check_time: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<Resource> {
        let write = Write { id, body, condition: ("If-None-Match", "*"), check_time };
        let body = self.send(Method::PUT, self.url(id, &[])?, Some(write)).await?.body;
        Ok(Resource { id: id.clone(), body })
    }

    /// A PUT or PATCH of what was `read`. For a VM, it is refused if that has changed since.
    pub async fn change(&self, method: Method, read: &Resource, body: &Value) -> Result<()> {
        let condition = ("If-Match", text(&read.body["etag"]));
        let write = Write { id: &read.id, body, condition, check_time: &|| Ok(()) };
        let outcome = self.send(method, self.url(&read.id, &[])?, Some(write)).await;
        outcome.map(drop).map_err(Error::not_the_spec)
    }

    pub async fn patch(&self, read: &Resource, body: &Value) -> Result<()> {
        self.change(Method::PATCH, read, body).await
    }

    /// True if the resource is gone, and false if Azure is still deleting it.
    pub async fn delete(&self, id: &Id) -> Result<bool> {
        match self.send(Method::DELETE, self.url(id, &[])?, None).await {
            Ok(reply) => Ok(reply.status != StatusCode::ACCEPTED),
            Err(error) if errors::is_absence(&error) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Whether the role may read the disks of `group`, such as `id`. OpenShift's may not.
    pub async fn reads_disks(&self, group: &Id, id: &Id) -> Result<bool> {
        let probe = async {
            match self.get(id, &[]).await {
                Err(error) if errors::lacks_permission(&error) => Ok(false),
                outcome => outcome.map(|_| true),
            }
        };
        self.cloud.reads_disks.get((self.login.clone(), group.clone()), probe).await
    }

    /// A disk of `group`. `None` also if the role may not read disks.
    pub async fn disk_if_readable(&self, group: &Id, id: &Id) -> Result<Option<Resource>> {
        if self.reads_disks(group, id).await? { self.get(id, &[]).await } else { Ok(None) }
    }

    /// Something that many Machines name in the spec's `field`, such as a subnet.
    pub async fn shared(&self, field: &str, id: &Id) -> Result<Arc<Resource>> {
        let fetch = async {
            self.get(id, &[]).await?.map(Arc::new).ok_or_else(|| {
                let why = format!("{field}: {id} does not exist");
                ErrorKind::Unavailable.because(why).with_code("NotFound").with_field(field)
            })
        };
        let key = (self.login.clone(), id.clone());
        self.cloud.shared.forget_if(&key, |_| self.skips_caches);
        self.cloud.shared.get(key, fetch).await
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
        let key = (self.login.clone(), id.clone(), region.into());
        self.cloud.skus.forget_if(&key, |_| self.skips_caches);
        self.cloud.skus.get(key, fetch).await
    }
}
