//! Requests to the API server: timed, and made only while leading.

mod publish;
mod sources;
mod watch;

use std::{fmt, time::Duration};

use kube::{
    Client, Resource,
    api::{DeleteParams, DynamicObject, GetParams, ListParams, PostParams, Preconditions},
    core::{Request, request},
};
use machine_lease::Mandate;
use serde_json::Value;

use crate::objects::{Id, MACHINE_API, MANAGER, OURS, kinds::Kind};

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub(crate) enum Failure {
    /// The object has changed since it was read.
    Stale,
    /// The object is not there, or the cluster has no such kind.
    Missing(String),
    Other(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stale => f.write_str("an object changed while it was being written"),
            Self::Missing(why) | Self::Other(why) => f.write_str(why),
        }
    }
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) struct Cluster {
    client: Client,
    pub namespace: String,
    mandate: Mandate,
}

impl Cluster {
    pub fn new(client: Client, namespace: &str, mandate: Mandate) -> Self {
        Self { client, namespace: namespace.into(), mandate }
    }

    fn collection(&self, kind: Kind) -> Request {
        collection(kind, &self.namespace)
    }

    async fn send(
        &self,
        request: std::result::Result<http::Request<Vec<u8>>, request::Error>,
    ) -> Result<Value> {
        let request = request.map_err(|error| Failure::Other(error.to_string()))?;
        if !self.mandate.holds() {
            return Err(Failure::Other("the Lease has run out".into()));
        }
        match tokio::time::timeout(DEADLINE, self.client.request(request)).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(kube::Error::Api(status))) => Err(match status.code {
                404 => Failure::Missing(status.message),
                409 => Failure::Stale,
                _ => Failure::Other(status.message),
            }),
            Ok(Err(error)) => Err(Failure::Other(error.to_string())),
            Err(_) => Err(Failure::Other(format!("the API server did not answer in {DEADLINE:?}"))),
        }
    }

    pub async fn get(&self, id: &Id) -> Result<Option<Value>> {
        self.get_in(&self.namespace, id).await
    }

    async fn get_in(&self, namespace: &str, id: &Id) -> Result<Option<Value>> {
        let request = collection(id.kind, namespace).get(&id.name, &GetParams::default());
        if_there(self.send(request).await)
    }

    /// `None` if the cluster has no such kind.
    pub async fn list(&self, kind: Kind, params: &ListParams) -> Result<Option<Vec<Value>>> {
        let list = if_there(self.send(self.collection(kind).list(params)).await)?;
        Ok(list.map(|list| list["items"].as_array().cloned().unwrap_or_default()))
    }

    /// Those that may be the operator's own.
    pub async fn list_own(&self, kind: Kind) -> Result<Option<Vec<Value>>> {
        self.list(kind, &own(kind)).await
    }

    /// Creates the object, or replaces it if `body` has a resourceVersion.
    pub async fn put(&self, id: &Id, body: &Value) -> Result<Value> {
        let (collection, bytes) = (self.collection(id.kind), body.to_string().into_bytes());
        if body["metadata"]["resourceVersion"].is_null() {
            return self.send(collection.create(&post_params(), bytes)).await;
        }
        if_there(self.send(collection.replace(&id.name, &post_params(), bytes)).await)?
            .ok_or(Failure::Stale)
    }

    /// Deletes the object, if it is still as it was read.
    pub async fn delete(&self, id: &Id, live: &Value) -> Result<()> {
        let field = |name: &str| live["metadata"][name].as_str().map(Into::into);
        let as_read =
            Preconditions { uid: field("uid"), resource_version: field("resourceVersion") };
        let params = DeleteParams::background().preconditions(as_read);
        if_there(self.send(self.collection(id.kind).delete(&id.name, &params)).await).map(drop)
    }
}

fn collection(kind: Kind, namespace: &str) -> Request {
    Request::new(DynamicObject::url_path(&kind.resource(), kind.is_namespaced.then_some(namespace)))
}

/// Outside its namespace the operator's role allows it only one name.
fn own(kind: Kind) -> ListParams {
    match kind.is_namespaced {
        true => ListParams::default().labels(&format!("{}={}", OURS.0, OURS.1)),
        false => named(MACHINE_API),
    }
}

fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}

fn if_there(reply: Result<Value>) -> Result<Option<Value>> {
    match reply {
        Err(Failure::Missing(_)) => Ok(None),
        reply => reply.map(Some),
    }
}
