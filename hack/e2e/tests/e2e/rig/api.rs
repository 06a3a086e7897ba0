//! Reading and writing objects as plain JSON, so that the tests share no type with the controller.

use anyhow::{Context, Result};
use http::{Method, Request, header::CONTENT_TYPE};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::Rig;

const OURS: &str = "apis/machine.openshift.io/v1beta1";

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Machines,
    Sets,
    Deployments,
    Checks,
    Clusters,
    /// Any other namespaced kind: `apis/GROUP/VERSION`, and its plural.
    Other(&'static str, &'static str),
    JoinConfigs,
    Nodes,
    CertificateRequests,
    /// The Secrets of kube-system.
    Tokens,
    Claims,
    Addresses,
    Secrets,
    ConfigMaps,
    Events,
    Leases,
    /// In the namespace `default`.
    Pods,
    /// kubemark's records.
    Instances,
}

/// The whole reply of one of the controller's own endpoints.
pub async fn http_get(address: &str, path: &str) -> Result<String> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    Ok(reply)
}

impl Rig {
    fn path(&self, kind: Kind) -> String {
        let (group, namespace, plural) = match kind {
            Kind::Nodes => return "/api/v1/nodes".into(),
            Kind::CertificateRequests => {
                return "/apis/certificates.k8s.io/v1/certificatesigningrequests".into();
            }
            Kind::Tokens => ("api/v1", "kube-system", "secrets"),
            Kind::JoinConfigs => ("apis/millwright.dev/v1", self.namespace, "joinconfigs"),
            Kind::Machines => (OURS, self.namespace, "machines"),
            Kind::Sets => (OURS, self.namespace, "machinesets"),
            Kind::Deployments => (OURS, self.namespace, "machinedeployments"),
            Kind::Checks => (OURS, self.namespace, "machinehealthchecks"),
            Kind::Clusters => (OURS, self.namespace, "clusters"),
            Kind::Other(group, plural) => (group, self.namespace, plural),
            Kind::Claims => {
                ("apis/ipam.cluster.x-k8s.io/v1beta1", self.namespace, "ipaddressclaims")
            }
            Kind::Addresses => {
                ("apis/ipam.cluster.x-k8s.io/v1beta1", self.namespace, "ipaddresses")
            }
            Kind::Leases => ("apis/coordination.k8s.io/v1", self.namespace, "leases"),
            Kind::Secrets => ("api/v1", self.namespace, "secrets"),
            Kind::ConfigMaps => ("api/v1", self.namespace, "configmaps"),
            Kind::Events => ("api/v1", self.namespace, "events"),
            Kind::Pods => ("api/v1", "default", "pods"),
            Kind::Instances => ("api/v1", "kubemark-actuator", "configmaps"),
        };
        format!("/{group}/namespaces/{namespace}/{plural}")
    }

    /// Gives the reply's text, or `None` for 404. `rest` follows the collection's path.
    pub async fn request(
        &self,
        method: Method,
        kind: Kind,
        rest: &str,
        body: String,
    ) -> Result<Option<String>> {
        let type_ = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = Request::builder()
            .method(method)
            .uri(self.path(kind) + rest)
            .header(CONTENT_TYPE, type_);
        match self.cluster.client().request_text(request.body(body.into_bytes())?).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            reply => Ok(Some(reply?)),
        }
    }

    pub async fn find(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        let reply = self.request(Method::GET, kind, &format!("/{name}"), String::new()).await?;
        Ok(reply.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Value> {
        self.find(kind, name).await?.with_context(|| format!("{name} is not among the {kind:?}"))
    }

    pub async fn list(&self, kind: Kind) -> Result<Vec<Value>> {
        let query = if matches!(kind, Kind::Instances) {
            "?labelSelector=millwright.dev/kubemark-instance"
        } else {
            ""
        };
        let reply =
            self.request(Method::GET, kind, query, String::new()).await?.context("no such kind")?;
        Ok(serde_json::from_value(serde_json::from_str::<Value>(&reply)?["items"].take())?)
    }

    pub async fn create(&self, kind: Kind, object: &Value) -> Result<()> {
        self.request(Method::POST, kind, "", object.to_string())
            .await?
            .map(drop)
            .context("no such kind")
    }

    /// `name` may end in `/status`.
    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Result<()> {
        let reply =
            self.request(Method::PATCH, kind, &format!("/{name}"), patch.to_string()).await?;
        reply.map(drop).with_context(|| format!("{name} is not among the {kind:?}"))
    }

    pub async fn delete(&self, kind: Kind, name: &str) -> Result<()> {
        let reply = self.request(Method::DELETE, kind, &format!("/{name}"), String::new()).await?;
        reply.map(drop).with_context(|| format!("{name} is not among the {kind:?}"))
    }
}
