//! Tags, which only vCenter's REST API has.

use std::{collections::BTreeMap, time::Duration};

use actuator_api::{ClusterId, Error, ErrorKind, Lookups, Result, http, labels};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    cloud_config::Topology,
    errors::{self, NOT_AUTHENTICATED, malformed},
    privileges::FOR_TAGS,
    session::{Api, Session, Token},
    vim::Ref,
};

const TOKEN: &str = "vmware-api-session-id";
const KEPT: Duration = Duration::from_secs(600);

type Labels = BTreeMap<String, String>;

/// A tag or a category.
#[derive(Clone, Default, Deserialize)]
struct Named {
    name: String,
    #[serde(default)]
    category_id: String,
}

pub struct TagCaches {
    named: Lookups<String, Named>,
    cluster_tags: Lookups<ClusterId, Option<String>>,
    zones: Lookups<(Ref, Topology), Labels>,
}

impl Default for TagCaches {
    fn default() -> Self {
        let named = Lookups::new(KEPT * 6);
        Self { named, cluster_tags: Lookups::new(KEPT), zones: Lookups::new(KEPT) }
    }
}

fn object_id(object: &Ref) -> Value {
    json!({"type": object.kind, "id": object.id})
}

fn words(messages: &Value) -> String {
    let messages = messages.as_array().into_iter().flatten();
    let texts: Vec<&str> = messages.filter_map(|m| m["default_message"].as_str()).collect();
    texts.join(" ")
}

/// The reply's `value`.
async fn send(request: RequestBuilder) -> Result<Value> {
    let reply = request.send().await.map_err(http::no_answer)?;
    let (status, bytes) = (reply.status(), http::body(reply).await?);
    let body = serde_json::from_slice::<Value>(if bytes.is_empty() { b"{}" } else { &bytes });
    if status.is_success() {
        return Ok(body.map_err(|_| malformed("JSON"))?.get("value").cloned().unwrap_or_default());
    }
    let mut error = errors::of_status(status);
    let body = body.unwrap_or_default();
    error.message =
        format!("{} {}", error.message, words(&body["value"]["messages"])).trim().into();
    Err(match body["type"].as_str() {
        _ if status == StatusCode::UNAUTHORIZED => error.with_code(NOT_AUTHENTICATED),
        Some(code) => error.with_code(code),
        None => error,
    })
}

impl Session {
    fn rest(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/rest/com/vmware/cis/{path}", self.origin()))
    }

    /// Gives the token, and the request that logs it out.
    pub async fn rest_login(&self, user: &str, password: &str) -> Result<(Token, RequestBuilder)> {
        let reply =
            send(self.rest(Method::POST, "session").basic_auth(user, Some(password))).await?;
        let secret = reply.as_str().ok_or_else(|| malformed("session ID"))?;
        let logout = self.rest(Method::DELETE, "session").header(TOKEN, secret);
        Ok((Token { secret: secret.into(), key: String::new() }, logout))
    }

    /// A GET, or with a body a POST. Every ID in `path` is one that vCenter gave, or is escaped.
    async fn tagging<T: DeserializeOwned + Default>(
        &self,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        let path = format!("tagging/{path}");
        let value = self.with_token(Api::Rest, |token| {
            let request = match &body {
                Some(body) => self.rest(Method::POST, &path).json(body),
                None => self.rest(Method::GET, &path),
            };
            send(request.header(TOKEN, token.secret))
        });
        let value: Option<T> =
            serde_json::from_value(value.await?).map_err(|_| malformed("tags"))?;
        Ok(value.unwrap_or_default())
    }

    async fn named(&self, collection: &str, id: &str) -> Result<Named> {
        self.tags.named.get(id.into(), self.tagging(&format!("{collection}/id:{id}"), None)).await
    }

    /// Whether there is a tag with this URN, which a spec gave.
    pub async fn has_tag(&self, urn: &str) -> Result<bool> {
        let escaped: String = url::form_urlencoded::byte_serialize(urn.as_bytes()).collect();
        match self.named("tag", &escaped.replace("%3A", ":")).await {
            Err(error) if error.code == "404" || error.code.ends_with(".not_found") => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    async fn id_of(
        &self,
        collection: &str,
        ids: Vec<String>,
        name: &str,
    ) -> Result<Option<String>> {
        let check = |id: String| async move {
            self.named(collection, &id).await.map(|found| (found.name == name).then_some(id))
        };
        let found: Vec<_> = stream::iter(ids).map(check).buffered(8).try_collect().await?;
        Ok(found.into_iter().flatten().next())
    }

    /// The tag by which an installer finds the cluster's VMs, if it made one.
    pub async fn cluster_tag(&self, cluster: &ClusterId) -> Result<Option<String>> {
        let search = async {
            let all = self.tagging("category", None).await?;
            let name = format!("openshift-{cluster}");
            let Some(category) = self.id_of("category", all, &name).await? else { return Ok(None) };
            let path = format!("tag/id:{category}?~action=list-tags-for-category");
            self.id_of("tag", self.tagging(&path, Some(json!({}))).await?, cluster.as_str()).await
        };
        self.tags.cluster_tags.get(cluster.clone(), search).await
    }

    pub async fn tags_on(&self, object: &Ref) -> Result<Vec<String>> {
        let body = json!({"object_id": object_id(object)});
        self.tagging("tag-association?~action=list-attached-tags", Some(body)).await
    }

    /// The IDs of the objects that have the cluster's tag.
    pub async fn tagged(&self, cluster: &ClusterId) -> Result<Vec<String>> {
        let Some(tag) = self.cluster_tag(cluster).await? else { return Ok(Vec::new()) };
        let path = format!("tag-association/id:{tag}?~action=list-attached-objects");
        let objects: Vec<Value> = self.tagging(&path, Some(json!({}))).await?;
        Ok(objects.iter().filter_map(|object| object["id"].as_str()).map(Into::into).collect())
    }

    /// Attaches those of the tags that the VM lacks.
    pub async fn attach(&self, vm: &Ref, mut tags: Vec<String>) -> Result<()> {
        if !tags.is_empty() {
            let attached = self.tags_on(vm).await?;
            tags.retain(|tag| !attached.contains(tag));
        }
        if tags.is_empty() {
            return Ok(());
        }
        let body = json!({"object_id": object_id(vm), "tag_ids": tags});
        let path = "tag-association?~action=attach-multiple-tags-to-object";
        let explain = |mut error: Error| {
            if error.signed_in {
                error.message = format!("{} (attaching tags needs {FOR_TAGS})", error.message);
            }
            error
        };
        let outcome: Value = self.tagging(path, Some(body)).await.map_err(explain)?;
        if outcome["success"] == true {
            return Ok(());
        }
        let why = format!("a tag cannot be attached: {}", words(&outcome["error_messages"]));
        Err(ErrorKind::Unavailable.because(why))
    }

    /// The region and zone of a host, from the nearest tags on it and on what holds it.
    pub async fn zone_labels(&self, host: &Ref, topology: &Topology) -> Result<Labels> {
        if *topology == Topology::default() {
            return Ok(Labels::new());
        }
        let search = async {
            let lineage = self.locate(|inventory| {
                let lineage: Vec<Ref> = inventory.lineage(host).cloned().collect();
                let hidden =
                    || ErrorKind::Unavailable.because("this account cannot see the VM's host");
                (lineage.len() > 1).then_some(lineage).ok_or_else(hidden)
            });
            let lineage: Vec<Value> = lineage.await?.iter().map(object_id).collect();
            let path = "tag-association?~action=list-attached-tags-on-objects";
            let rows: Vec<Value> = self.tagging(path, Some(json!({"object_ids": lineage}))).await?;
            let mut tags: Vec<String> = Vec::new();
            for object in &lineage {
                let row = rows.iter().find(|row| row["object_id"]["id"] == object["id"]);
                let ids = row.and_then(|row| row["tag_ids"].as_array()).into_iter().flatten();
                tags.extend(ids.filter_map(Value::as_str).map(Into::into));
            }
            let mut found = Labels::new();
            for id in tags {
                let tag = self.named("tag", &id).await?;
                let category = self.named("category", &tag.category_id).await?.name;
                for (label, wanted) in
                    [(labels::REGION, &topology.region), (labels::ZONE, &topology.zone)]
                {
                    if category == *wanted {
                        found.entry(label.into()).or_insert_with(|| tag.name.clone());
                    }
                }
            }
            Ok(found)
        };
        self.tags.zones.get((host.clone(), topology.clone()), search).await
    }
}
