//! Requests to the API server.

mod snapshot;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, anyhow};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kit_runtime::{Api, Failure, election::Leadership};
use kube::{
    Resource,
    api::{GetParams, ListParams, Patch, PatchParams},
    core::{ApiResource, GroupVersionKind, Request, Status},
};
use machine_api::names::DEFAULT_NAMESPACE;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, IntoStaticStr};

pub use kit_plan::{Raw, names::is_object_name};

pub use self::snapshot::{Follower, Snapshot};
use crate::flags::Connection;

/// The API of Machines, sets, deployments and health checks.
pub const API_VERSION: &str = "machine.openshift.io/v1beta1";

const NAME: &str = "kubectl-machine";
const PAGE: u32 = 500;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, IntoStaticStr, Display)]
#[serde(into = "&str")]
pub enum Kind {
    #[strum(serialize = "MachineDeployment")]
    Deployment,
    #[strum(serialize = "MachineSet")]
    Set,
    Machine,
    #[strum(serialize = "MachineHealthCheck")]
    Check,
    /// A health check in the form of `healthchecking.openshift.io`.
    #[strum(serialize = "MachineHealthCheck")]
    OlderCheck,
    Node,
    Pod,
    #[strum(serialize = "PodDisruptionBudget")]
    Budget,
    ConfigMap,
    Namespace,
    #[strum(serialize = "MachineConfigPool")]
    Pool,
    MachineConfig,
    KubeletConfig,
    /// Which changes to a node need no reboot.
    #[strum(serialize = "MachineConfiguration")]
    Policy,
}

impl Kind {
    pub fn name(self) -> &'static str {
        self.into()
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

    fn resource(self) -> ApiResource {
        let (group, version) = match self {
            Self::Deployment | Self::Set | Self::Machine | Self::Check => {
                ("machine.openshift.io", "v1beta1")
            }
            Self::OlderCheck => ("healthchecking.openshift.io", "v1alpha1"),
            Self::Node | Self::Namespace | Self::Pod | Self::ConfigMap => ("", "v1"),
            Self::Budget => ("policy", "v1"),
            Self::Pool | Self::MachineConfig | Self::KubeletConfig => {
                ("machineconfiguration.openshift.io", "v1")
            }
            Self::Policy => ("operator.openshift.io", "v1"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, self.name()))
    }

    /// Requests about its objects in `namespace`. Pods and cluster-scoped kinds ignore the namespace.
    pub fn within(self, namespace: &str) -> Request {
        let namespace = match self {
            Self::Node | Self::Namespace | Self::Pod => None,
            Self::Pool | Self::MachineConfig | Self::KubeletConfig | Self::Policy => None,
            _ => Some(namespace),
        };
        Request::new(Raw::url_path(&self.resource(), namespace))
    }
}

/// The HTTP status with which the API server refused, if it did.
pub fn code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref()? {
        Failure::Refused(status) => Some(status.code),
        _ => None,
    }
}

pub struct Reply {
    pub body: Vec<u8>,
    /// From the API server and its webhooks.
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
    pub async fn connect(connection: &Connection) -> anyhow::Result<Self> {
        let kubeconfig = connection.kubeconfig.as_deref();
        let context = connection.context.as_deref();
        let client = kit_connect::client_in(kubeconfig, context).await?;
        let namespace = match (&connection.namespace, client.default_namespace()) {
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
        let (head, body) = tokio::time::timeout(TIMEOUT, exchange)
            .await
            .map_err(|_| anyhow!("the API server has not answered in {TIMEOUT:?}"))?
            .map_err(|error| {
                let error = anyhow::Error::from(error);
                anyhow!("cannot reach the API server: {}", error.root_cause())
            })?;
        if !head.status.is_success() {
            let mut status = serde_json::from_slice::<Status>(&body).unwrap_or_default();
            status.code = head.status.as_u16();
            if status.message.is_empty() {
                status.message = head.status.to_string();
            }
            return Err(Failure::Refused(status.into()).into());
        }
        // Each is `299 - "TEXT"`.
        let warnings = head.headers.get_all(http::header::WARNING).into_iter().map(|header| {
            let header = String::from_utf8_lossy(header.as_bytes());
            let quoted = header.splitn(3, ' ').last().unwrap_or_default();
            serde_json::from_str(quoted).unwrap_or_else(|_| quoted.into())
        });
        Ok(Reply { warnings: warnings.collect(), body })
    }

    /// Sends a read of `kind`. If it fails with 404, the object or the kind really does not exist: an API
    /// server that is still starting answers 404 too, and that becomes an error with no [`code`].
    async fn read(&self, kind: Kind, request: http::Request<Vec<u8>>) -> anyhow::Result<Reply> {
        let reply = self.send(request).await;
        let failure = reply.as_ref().err().and_then(|error| error.downcast_ref::<Failure>());
        if failure.is_some_and(|it| it.has_code(404) && !it.is_missing_object()) {
            let api = Api::new(self.client.clone(), Leadership::uncontested(), NAME);
            let confirmed = api.confirm_unserved(&kind.resource()).await;
            confirmed.map_err(|doubt| anyhow!("{doubt}; try again in a moment"))?;
        }
        reply
    }

    pub async fn get(&self, kind: Kind, name: &str) -> anyhow::Result<Option<Raw>> {
        let request = kind.within(&self.namespace).get(name, &GetParams::default())?;
        match self.read(kind, request).await {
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
            let reply = self.read(kind, kind.within(&self.namespace).list(&params)?).await?;
            let page: Page = serde_json::from_slice(&reply.body)
                .with_context(|| format!("cannot read the list of {kind}s"))?;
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
        let params = PatchParams::apply(NAME);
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
