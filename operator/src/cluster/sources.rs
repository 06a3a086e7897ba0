//! Reads what the administrator and OpenShift have stated.

use std::{
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use kit_runtime::Trigger;
use kube::core::{ApiResource, GroupVersionKind};
use serde::Deserialize;

use super::{Cache, Cluster, Result};
use crate::{
    k8s::*,
    objects::{
        Id,
        machine_config::{NO_TOKEN, SERVER},
    },
    plan::is_running_rival,
    setup::{Infrastructure, InheritedCertificate, Sources, Text},
};

pub(super) const SYSTEM: &str = "kube-system";
pub(super) const INSTALL_CONFIG: &str = "cluster-config-v1";
const MACHINE_CONFIG_NAMESPACE: &str = "openshift-machine-config-operator";
const SERVER_TLS: &str = "machine-config-server-tls";
/// The server makes this Secret, which outlives it.
const SERVER_TOKEN: &str = "machine-config-server-token";

#[derive(Deserialize)]
struct ControllerConfigSpec {
    #[serde(rename = "rootCAData")]
    ca: Option<ByteString>,
}

impl Cluster {
    /// The platform and the proxy are listed afresh. One that only seemed absent would change what is deployed.
    pub async fn sources(&self) -> Result<Sources> {
        let own = &self.flags.namespace;
        self.relist(&self.infrastructure, "").await?;
        self.relist(&self.proxy, "").await?;
        self.relist(&self.install_config, SYSTEM).await?;
        Ok(Sources {
            infrastructure: self.infrastructure.only().as_ref().map(Infrastructure::read),
            proxy: self.proxy.only().map(|it| it.part("status").unwrap_or_default()),
            install_config: text(&self.install_config, SYSTEM, INSTALL_CONFIG, "install-config"),
            images: match &self.flags.images_json {
                Some(path) => file(path),
                None => text(&self.config_maps, own, "machine-api-operator-images", "images.json"),
            },
            settings: text(&self.config_maps, own, "millwright-operator", "config.yaml"),
            in_payload: self.flags.payload,
        })
    }

    /// Names those of OpenShift's workloads for configuring nodes that have or may get pods.
    pub async fn machine_config_rivals(&self) -> Result<Vec<String>> {
        let mut rivals = Vec::new();
        for id in [
            Id::of::<Deployment>("machine-config-operator"),
            Id::of::<Deployment>("machine-config-controller"),
            Id::of::<DaemonSet>("machine-config-daemon"),
            Id::of::<DaemonSet>("machine-config-server"),
        ] {
            let live = self.api.get(&id.kind, MACHINE_CONFIG_NAMESPACE, &id.name).await?;
            rivals.extend(live.filter(|it| is_running_rival(&id, it)).map(|_| id.to_string()));
        }
        Ok(rivals)
    }

    /// Only on OpenShift. On another cluster, anyone might own a namespace of that name.
    /// A server that has already required a token inherits nothing.
    pub async fn inherited_certificate(&self) -> Result<Option<InheritedCertificate>> {
        if self.infrastructure.only().is_none() {
            return Ok(None);
        }
        let secret = self.api.get(&kind::<Secret>(), MACHINE_CONFIG_NAMESPACE, SERVER_TLS).await?;
        let data = secret.and_then(|it| it.read::<Secret>().0.data).unwrap_or_default();
        let pem = |bytes: &ByteString| {
            Some(actuator_api::text::decode_pem(&bytes.0)).filter(|it| !it.is_empty())
        };
        let [Some(certificate), Some(key)] =
            ["tls.crt", "tls.key"].map(|key| data.get(key).and_then(pem))
        else {
            return Ok(None);
        };
        if self.has_served_with_token(&certificate).await? {
            return Ok(None);
        }
        let group = "machineconfiguration.openshift.io";
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", "ControllerConfig"));
        let config = self.api.get(&resource, "", "machine-config-controller").await?;
        let ca = config.and_then(|it| it.part::<ControllerConfigSpec>("spec")?.ca);
        // Ignition also trusts a certificate that is itself among the CAs.
        let ca = ca.as_ref().and_then(pem).unwrap_or_else(|| certificate.clone());
        Ok(Some(InheritedCertificate { ca, certificate, key }))
    }

    /// Whether our server has been deployed, and not with OpenShift's certificate `theirs`. It then keeps its token.
    /// Two objects bear out each answer, so that deleting one changes nothing.
    async fn has_served_with_token(&self, theirs: &str) -> Result<bool> {
        let server = self.get(&Id::of::<DaemonSet>(SERVER)).await?;
        let token = self.get(&Id::of::<Secret>(SERVER_TOKEN)).await?;
        let has_served = server.is_some() || token.is_some();
        let pod = server.and_then(|it| it.read::<DaemonSet>().0.spec?.template.spec);
        let containers = pod.into_iter().flat_map(|it| it.containers);
        let is_open = containers.filter_map(|it| it.args).flatten().any(|it| it == NO_TOKEN);
        let tls = self.get(&Id::of::<Secret>(SERVER_TLS)).await?;
        let certificate = tls.and_then(|it| it.read::<Secret>().0.data?.remove("tls.crt"));
        let has_theirs = certificate.is_some_and(|it| it.0 == theirs.as_bytes());
        Ok(has_served && !is_open && !has_theirs)
    }
}

pub(crate) fn config_map_entry(config_map: &Raw, key: &str) -> Option<Vec<u8>> {
    let (ConfigMap { data, binary_data, .. }, _) = config_map.read();
    let text = data.and_then(|mut data| data.remove(key));
    text.map(String::into_bytes).or_else(|| Some(binary_data?.remove(key)?.0))
}

fn text(cache: &Cache, namespace: &str, name: &str, key: &str) -> Text {
    let entry = |it| config_map_entry(&it, key).ok_or("the ConfigMap has no such key".into());
    let bytes = cache.get(namespace, name).map(entry).transpose();
    Text { place: format!("{key} in the ConfigMap {namespace}/{name}"), bytes }
}

fn file(path: &Path) -> Text {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(Text::MOST_BYTES as u64 + 1).read_to_end(&mut bytes));
    let bytes = read.map(|_| Some(bytes)).map_err(|error| error.to_string());
    Text { place: path.display().to_string(), bytes }
}

/// Editors and the kubelet replace a file rather than write to it, which reading it anew survives.
pub(super) async fn poll(path: PathBuf, trigger: Trigger) {
    let mut last = None;
    loop {
        let now = Some(file(&path).bytes);
        if now != last {
            trigger.wake();
        }
        last = now;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
