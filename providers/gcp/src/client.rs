//! Requests to Compute Engine.
//!
//! The bodies are the SDK's generated types, but they travel over `actuator_api::http`: the SDK's
//! clients build their own connection, and have no way to take the cluster's CA bundle.

use std::{sync::Arc, time::Duration};

use actuator_api::{
    Context, ErrorKind, Grant, Lookups, Result, Scope, SecretBytes, SecretPurpose, Sessions, http,
};
use google_cloud_compute_v1::model::{self, Instance as Vm, Operation};
use reqwest::{Method, RequestBuilder, Response};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use crate::{
    cluster::Platform,
    context::is_done,
    credentials::{Access, Credentials, Issuers},
    errors::Refusal,
    flags::Flags,
    names,
};

/// Tokens last an hour, but a federated one no longer than the pod's token that it was given for.
const TOKEN_KEPT: Duration = Duration::from_secs(300);

/// Google locks no account, so this only spares its token services.
const REFUSAL_KEPT: Duration = Duration::from_secs(2);

/// What Compute Engine said. An error around it means that nothing was heard.
pub type Answer<T> = Result<T, Refusal>;

/// All that decides what a request may see.
pub type Login = (Credentials, Context);

/// The steps of a resource's path, from `projects`.
pub type Path = Vec<String>;

pub fn path(steps: &[&str]) -> Path {
    steps.iter().map(|step| step.to_string()).collect()
}

pub async fn read<T: DeserializeOwned>(reply: Response) -> Result<Answer<T>> {
    let (status, retry_after) = (reply.status(), http::retry_after(reply.headers()));
    let body = http::body(reply).await?;
    if !status.is_success() {
        return Ok(Err(Refusal::read(status.as_u16(), retry_after, &body)));
    }
    // The parser's own error may quote the reply, which holds user data or a token.
    serde_json::from_slice(&body).map(Ok).map_err(|error| {
        let at = format!("line {}, column {}", error.line(), error.column());
        ErrorKind::Unavailable.because(format!("the cloud's reply is unreadable at {at}"))
    })
}

/// All that outlives a call.
pub struct Gcp {
    pub flags: Flags,
    http: http::Clients,
    sessions: Sessions<Login, Access>,
    pub machine_types: Lookups<(Login, Path), model::MachineType>,
    /// Whether each image supports UEFI.
    pub is_uefi: Lookups<(Login, Path), bool>,
    /// A recent look at the cluster's instances in each zone, shared by the Machines that wait there.
    pub zones: Lookups<(Login, Path), Arc<Vec<Vm>>>,
}

impl Gcp {
    pub fn new(flags: Flags) -> Self {
        Self {
            http: http::Clients::default(),
            sessions: Sessions::new(REFUSAL_KEPT),
            machine_types: Lookups::new(Duration::from_secs(3600)),
            is_uefi: Lookups::new(Duration::from_secs(300)),
            zones: Lookups::new(flags.poll_interval.0 / 2),
            flags,
        }
    }

    pub async fn connect(&self, scope: &Scope) -> Result<Compute<'_>> {
        let context = &scope.context;
        let flags = &self.flags;
        let platform = Platform::of(context)?;
        let base = platform.endpoint("compute", flags.compute_endpoint.as_ref(), "compute/v1")?;
        let http = self.http.get(context.ca_bundle()).await?;
        let login = (self.credentials(scope).await?, context.clone());
        let mut compute = Compute { gcp: self, http, base, login, own_project: None, platform };
        compute.own_project = self.sessions.token(&compute.login, compute.sign_in()).await?.project;
        Ok(compute)
    }

    async fn credentials(&self, scope: &Scope) -> Result<Credentials> {
        if let Some(secret) = scope.secret(SecretPurpose::Credentials) {
            let file = secret.require("service_account.json")?.clone();
            return Ok(Credentials { file, is_own: false });
        }
        let Some(path) = &self.flags.credentials_file else {
            return Err(ErrorKind::NotAuthorised.because(
                "there is no Secret gcp-cloud-credentials; make it, name another in \
                 credentialsSecret, or give the provider GOOGLE_APPLICATION_CREDENTIALS",
            ));
        };
        let file = tokio::fs::read(path).await.map_err(|error| {
            ErrorKind::NotAuthorised.because(format!("cannot read {}: {error}", path.display()))
        })?;
        Ok(Credentials { file: SecretBytes::new(file), is_own: true })
    }
}

/// Compute Engine, as one set of credentials sees it.
pub struct Compute<'a> {
    pub gcp: &'a Gcp,
    pub http: reqwest::Client,
    base: Url,
    pub login: Login,
    /// The project that the credentials belong to.
    pub own_project: Option<String>,
    pub platform: Platform,
}

impl Compute<'_> {
    /// The project of a spec that names `named`, which may be nothing.
    pub fn project(&self, named: &str) -> Result<String> {
        let own = self.own_project.as_deref().unwrap_or_default();
        let project = [named, own, &self.platform.project_id].into_iter().find(|p| !p.is_empty());
        project.filter(|project| names::is_project(project)).map(String::from).ok_or_else(|| {
            let why = "found no project; set projectID in the providerSpec";
            ErrorKind::NotAuthorised.because(why).with_signed_in().with_field("projectID")
        })
    }

    async fn sign_in(&self) -> Result<Grant<Access>> {
        let issuers =
            Issuers { http: &self.http, flags: &self.gcp.flags, platform: &self.platform };
        Ok(Grant::new(issuers.log_in(&self.login.0).await?, TOKEN_KEPT))
    }

    fn request(&self, method: Method, path: &[String]) -> Result<RequestBuilder> {
        Ok(self.http.request(method, http::url(&self.base, path)?))
    }

    /// Sends what `request` builds, and builds it again if the token has been revoked.
    pub async fn send<T: DeserializeOwned>(
        &self,
        request: &(dyn Fn() -> Result<RequestBuilder> + Sync),
    ) -> Result<Answer<T>> {
        let send = |access: Access| async move {
            let reply = request()?.header("authorization", access.authorization).send().await;
            match read(reply.map_err(http::no_answer)?).await? {
                Err(refusal) if refusal.error.is_failed_sign_in() => Err(refusal.error),
                answer => Ok(answer),
            }
        };
        match self.gcp.sessions.with_token(&self.login, || self.sign_in(), send).await {
            Err(error) if error.is_failed_sign_in() => Ok(Err(Refusal { status: 401, error })),
            outcome => outcome,
        }
    }

    /// A page of one item from a collection.
    pub async fn sample<T: DeserializeOwned>(&self, path: &[String]) -> Result<Answer<T>> {
        self.send(&|| Ok(self.request(Method::GET, path)?.query(&[("maxResults", 1)]))).await
    }

    /// One resource, or `None` if Compute Engine says that it does not exist.
    pub async fn look_up<T: DeserializeOwned>(&self, path: &[String]) -> Result<Answer<Option<T>>> {
        Ok(match (self.send(&|| self.request(Method::GET, path)).await?, path) {
            (Err(refusal), [.., collection, name]) if refusal.is_missing(collection, name) => {
                Ok(None)
            }
            (answer, _) => answer.map(Some),
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[String]) -> Result<Option<T>> {
        Ok(self.look_up(path).await??)
    }

    /// A resource that the spec names in `field`.
    pub async fn require<T: DeserializeOwned>(&self, field: &str, path: &[String]) -> Result<T> {
        self.get(path).await?.ok_or_else(|| {
            let why = format!("{field}: {} does not exist", path.join("/"));
            ErrorKind::InvalidSpec.because(why).with_code("notFound")
        })
    }

    /// Starts an operation. `is_timely` is asked just before each time that the request is sent.
    pub async fn change(
        &self,
        change: &Change,
        is_timely: impl Fn() -> Result<()> + Sync,
    ) -> Result<Answer<Operation>> {
        let request = || {
            is_timely()?;
            let request = self.request(change.method.clone(), &change.path)?.query(&change.query);
            Ok(match &change.body {
                Some(body) => request.json(body),
                // Google refuses a POST that does not give its length.
                None => request.header("content-length", 0),
            })
        };
        self.send(&request).await
    }

    async fn pages<P: DeserializeOwned>(
        &self,
        request: impl Fn() -> Result<RequestBuilder> + Sync,
        next: fn(&P) -> &Option<String>,
    ) -> Result<Vec<P>> {
        let mut pages = Vec::new();
        let mut token = None;
        loop {
            let page = self.send(&|| Ok(request()?.query(&[("pageToken", &token)]))).await??;
            token = next(&page).clone().filter(|token| !token.is_empty());
            pages.push(page);
            if token.is_none() {
                return Ok(pages);
            }
        }
    }

    fn filtered(&self, steps: &[&str], filter: &str) -> Result<RequestBuilder> {
        Ok(self.request(Method::GET, &path(steps))?.query(&[("filter", filter)]))
    }

    fn cluster_filter(&self) -> Result<String> {
        let label = names::cluster_label(&self.login.1.cluster_id);
        match label.is_ascii() && names::is_label_key(&label) {
            true => Ok(format!("labels.{label}:*")),
            false => Err(ErrorKind::Unavailable
                .because(format!("the cluster's ID does not fit in a label: {label:?}"))),
        }
    }

    /// The cluster's instances in one zone.
    pub async fn instances_in(&self, project: &str, zone: &str) -> Result<Vec<Vm>> {
        let filter = self.cluster_filter()?;
        let request = || self.filtered(&["projects", project, "zones", zone, "instances"], &filter);
        let pages = self.pages(request, |page: &model::InstanceList| &page.next_page_token).await?;
        Ok(pages.into_iter().flat_map(|page| page.items).collect())
    }

    /// The cluster's instances in all zones.
    pub async fn instances(&self, project: &str) -> Result<Vec<Vm>> {
        let filter = self.cluster_filter()?;
        let request = || self.filtered(&["projects", project, "aggregated", "instances"], &filter);
        let pages =
            self.pages(request, |page: &model::InstanceAggregatedList| &page.next_page_token);
        let pages = pages.await?;
        if let Some(zone) = pages.iter().find_map(|page| page.unreachables.first()) {
            return Err(ErrorKind::Unavailable.because(format!("{zone} cannot be listed just now")));
        }
        let zones = pages.into_iter().flat_map(|page| page.items.into_values());
        Ok(zones.flat_map(|zone| zone.instances).collect())
    }

    /// Whether an insert of the instance called `name` is under way.
    ///
    /// Google's own samples filter operations by `targetLink`, and nothing of Google's by status. That
    /// filter takes a whole URL, whose host depends on the universe, so any other operation shows how
    /// to spell it.
    pub async fn is_inserting(&self, project: &str, zone: &str, name: &str) -> Result<bool> {
        let steps = ["projects", project, "zones", zone, "operations"];
        let any: model::OperationList = self.sample(&path(&steps)).await??;
        if any.items.is_empty() && any.next_page_token.is_none_or(|token| token.is_empty()) {
            return Ok(false);
        }
        let zone = any.items.into_iter().find_map(|operation| operation.zone).ok_or_else(|| {
            ErrorKind::Unavailable.because("the zone's operations cannot be listed just now")
        })?;
        let filter = format!(r#"targetLink="{zone}/instances/{name}""#);
        let request = || self.filtered(&steps, &filter);
        let pages =
            self.pages(request, |page: &model::OperationList| &page.next_page_token).await?;
        let mut operations = pages.iter().flat_map(|page| &page.items);
        Ok(operations.any(|it| it.operation_type.as_deref() == Some("insert") && !is_done(it)))
    }

    /// The links of an instance group's members, running or not.
    pub async fn members(&self, group: &[String]) -> Result<Vec<String>> {
        use model::instance_groups_list_instances_request::InstanceState;
        let all =
            model::InstanceGroupsListInstancesRequest::new().set_instance_state(InstanceState::All);
        let path = [group, &path(&["listInstances"])].concat();
        let request = || Ok(self.request(Method::POST, &path)?.json(&all));
        let pages =
            self.pages(request, |page: &model::InstanceGroupsListInstances| &page.next_page_token);
        let members = pages.await?.into_iter().flat_map(|page| page.items);
        Ok(members.filter_map(|member| member.instance).collect())
    }
}

/// A request that starts an operation.
pub struct Change {
    /// Words that complete "waiting for …".
    pub what: String,
    pub method: Method,
    path: Path,
    query: Vec<(&'static str, String)>,
    body: Option<Value>,
}

impl Change {
    pub fn new(what: impl Into<String>, method: Method, path: Path) -> Self {
        Self { what: what.into(), method, path, query: Vec::new(), body: None }
    }

    pub fn post(what: impl Into<String>, path: Path) -> Self {
        Self::new(what, Method::POST, path)
    }

    pub fn query(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.query.push((name, value.into()));
        self
    }

    pub fn body(self, body: &impl Serialize) -> Result<Self> {
        let unwritable =
            |error| ErrorKind::Unavailable.because(format!("cannot write the request: {error}"));
        Ok(Self { body: Some(serde_json::to_value(body).map_err(unwritable)?), ..self })
    }
}
