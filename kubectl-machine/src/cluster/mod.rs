//! Requests to the API server.

mod survey;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, anyhow};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{
    api::{GetParams, ListParams, Patch, PatchParams},
    core::{Request, Status},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use kit_plan::{Raw, names::is_object_name};

pub use self::survey::{Follower, Survey};
use crate::flags::Place;

/// Where the controller works unless it is told otherwise.
pub const DEFAULT_NAMESPACE: &str = "openshift-machine-api";
/// The API of Machines, sets, deployments and health checks.
pub const API_VERSION: &str = "machine.openshift.io/v1beta1";

const PAGE: u32 = 500;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Kind {
    Deployment,
    Set,
    Machine,
    Check,
    /// A health check in the form of `healthchecking.openshift.io`.
    OlderCheck,
    Node,
    Pod,
    Budget,
    ConfigMap,
    Namespace,
    Pool,
    MachineConfig,
    KubeletConfig,
    /// Which changes to a node need no reboot.
    Policy,
}

impl From<Kind> for &str {
    fn from(kind: Kind) -> Self {
        kind.name()
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Deployment => "MachineDeployment",
            Self::Set => "MachineSet",
            Self::Machine => "Machine",
            Self::Check | Self::OlderCheck => "MachineHealthCheck",
            Self::Node => "Node",
            Self::Pod => "Pod",
            Self::Budget => "PodDisruptionBudget",
            Self::ConfigMap => "ConfigMap",
            Self::Namespace => "Namespace",
            Self::Pool => "MachineConfigPool",
            Self::MachineConfig => "MachineConfig",
            Self::KubeletConfig => "KubeletConfig",
            Self::Policy => "MachineConfiguration",
        }
    }

    /// Its short name, as in `set/NAME`.
    pub fn word(self) -> String {
        match self {
            Self::Deployment => "deployment".into(),
            Self::Set => "set".into(),
            Self::Pool => "pool".into(),
            _ => self.name().to_ascii_lowercase(),
        }
    }

    /// Requests about its objects in `namespace`, which a kind of the whole cluster ignores.
    pub fn within(self, namespace: &str) -> Request {
        let plural = self.name().to_ascii_lowercase() + "s";
        Request::new(match self {
            Self::Node | Self::Namespace | Self::Pod => format!("/api/v1/{plural}"),
            Self::ConfigMap => format!("/api/v1/namespaces/{namespace}/{plural}"),
            Self::Budget => format!("/apis/policy/v1/namespaces/{namespace}/{plural}"),
            Self::Pool | Self::MachineConfig | Self::KubeletConfig => {
                format!("/apis/machineconfiguration.openshift.io/v1/{plural}")
            }
            Self::Policy => format!("/apis/operator.openshift.io/v1/{plural}"),
            Self::OlderCheck => {
                format!(
                    "/apis/healthchecking.openshift.io/v1alpha1/namespaces/{namespace}/{plural}"
                )
            }
            _ => format!("/apis/{API_VERSION}/namespaces/{namespace}/{plural}"),
        })
    }
}

/// The API server's refusal of a request.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// The HTTP status with which the API server refused, if it did.
pub fn code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

pub struct Reply {
    pub body: Vec<u8>,
    /// What the API server and its webhooks remarked.
    pub warnings: Vec<String>,
}

/// Objects by name, and the version to watch them from.
#[derive(Default)]
pub struct Listing {
    pub objects: BTreeMap<String, Raw>,
    version: String,
}

#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    pub namespace: String,
}

impl Cluster {
    pub async fn connect(place: &Place) -> anyhow::Result<Self> {
        let (kubeconfig, context) = (place.kubeconfig.as_deref(), place.context.as_deref());
        let client = kit_connect::client_in(kubeconfig, context).await?;
        let namespace = match (&place.namespace, client.default_namespace()) {
            (Some(named), _) => named,
            (None, "default" | "") => DEFAULT_NAMESPACE,
            (None, of_context) => of_context,
        };
        anyhow::ensure!(
            is_object_name(namespace),
            "{namespace:?} is not a legal name for a namespace"
        );
        Ok(Self { namespace: namespace.into(), client })
    }

    /// Where kubectl puts an object that names no namespace, unless it is given `-n`.
    pub fn context_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { client: self.client.clone(), namespace: namespace.into() }
    }

    pub async fn send(&self, request: http::Request<Vec<u8>>) -> anyhow::Result<Reply> {
        let exchange = async {
            let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
            Ok::<_, kube::Error>((head, body.collect_bytes().await?.to_vec()))
        };
        let (head, body) = tokio::time::timeout(PATIENCE, exchange)
            .await
            .map_err(|_| anyhow!("the API server has not answered in {PATIENCE:?}"))?
            .map_err(|error| {
                let error = anyhow::Error::from(error);
                anyhow!("cannot reach the API server: {}", error.root_cause())
            })?;
        if !head.status.is_success() {
            let said = serde_json::from_slice::<Status>(&body).map(|status| status.message);
            let message = said.ok().filter(|said| !said.is_empty());
            let message = message.unwrap_or_else(|| head.status.to_string());
            return Err(Refusal { code: head.status.as_u16(), message }.into());
        }
        // Each is `299 - "TEXT"`.
        let warnings = head.headers.get_all(http::header::WARNING).into_iter().map(|header| {
            let header = String::from_utf8_lossy(header.as_bytes());
            let quoted = header.splitn(3, ' ').last().unwrap_or_default();
            serde_json::from_str(quoted).unwrap_or_else(|_| quoted.into())
        });
        Ok(Reply { warnings: warnings.collect(), body })
    }

    pub async fn get(&self, kind: Kind, name: &str) -> anyhow::Result<Option<Raw>> {
        let request = kind.within(&self.namespace).get(name, &GetParams::default())?;
        match self.send(request).await {
            Err(error) if code(&error) == Some(404) => Ok(None),
            reply => Ok(Some(serde_json::from_slice(&reply?.body)?)),
        }
    }

    /// `fields` is a field selector, or empty.
    pub async fn list(&self, kind: Kind, fields: &str) -> anyhow::Result<Listing> {
        #[derive(Deserialize)]
        struct Page {
            metadata: ListMeta,
            items: Option<Vec<Raw>>,
        }
        let mut params = ListParams::default().fields(fields).limit(PAGE);
        let mut listing = Listing::default();
        loop {
            let reply = self.send(kind.within(&self.namespace).list(&params)?).await?;
            let page: Page = serde_json::from_slice(&reply.body)
                .with_context(|| format!("cannot read the list of {}s", kind.name()))?;
            listing.objects.extend(page.items.into_iter().flatten().map(|raw| (raw.key(), raw)));
            listing.version = page.metadata.resource_version.unwrap_or_default();
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(listing);
            }
        }
    }

    /// Sends a merge patch. False if it names a resourceVersion that is no longer the object's.
    pub async fn patch(&self, kind: Kind, name: &str, patch: &Value) -> anyhow::Result<bool> {
        let params = PatchParams::apply("kubectl-machine");
        let request = kind.within(&self.namespace).patch(name, &params, &Patch::Merge(patch))?;
        match self.send(request).await {
            Err(error) if code(&error) == Some(409) => Ok(false),
            reply => {
                for warning in reply?.warnings {
                    crate::output::remark(&format!("Warning: {warning}"));
                }
                Ok(true)
            }
        }
    }
}
