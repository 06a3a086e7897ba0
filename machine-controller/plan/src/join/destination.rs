//! Where a Node finds the API server, and how it knows that it is the right one.

use std::net::Ipv6Addr;

use actuator_api::manifest;
use base64::{Engine, prelude::BASE64_STANDARD};
use kit_plan::{Why, names::is_object_name};
use machine_api::join::JoinConfigSpec;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use x509_parser::pem::Pem;

use super::{Joins, config::invalid_spec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    /// `HOST:PORT`.
    pub endpoint: String,
    /// PEM certificates, and nothing else.
    pub ca_bundle: String,
}

impl Destination {
    /// `cluster_info` is the kubeconfig in the ConfigMap of that name. The spec overrules it.
    pub fn find(spec: &JoinConfigSpec, cluster_info: Option<&str>) -> Result<Self, Why> {
        let cluster = published_cluster(cluster_info);
        let published = |key: &str| cluster[key].as_str();
        let unpublished = |what: &str, field: &str| {
            let lack =
                if cluster_info.is_some() { "has no usable" } else { "is missing, and so is the" };
            Why::new(
                "NoClusterInfo",
                format!("The ConfigMap kube-public/cluster-info {lack} {what}; set spec.{field}"),
            )
        };

        let endpoint = match &spec.endpoint {
            Some(given) => endpoint(given).ok_or_else(|| {
                invalid_spec("endpoint", "is not HOST:PORT, such as api.example.com:6443")
            })?,
            None => published("server")
                .and_then(endpoint)
                .ok_or_else(|| unpublished("API server's address", "endpoint"))?,
        };
        let ca_bundle = match &spec.ca_bundle {
            Some(given) => bundle(given.as_bytes()).map_err(|why| invalid_spec("caBundle", why))?,
            None => published("certificate-authority-data")
                .and_then(|data| bundle(&BASE64_STANDARD.decode(data).ok()?).ok())
                .ok_or_else(|| unpublished("certificate authority", "caBundle"))?,
        };
        Ok(Self { endpoint, ca_bundle })
    }

    /// The first certificate's pin, as `kubeadm join --discovery-token-ca-cert-hash` takes it.
    pub fn ca_cert_hash(&self) -> Option<String> {
        let pem = Pem::iter_from_buffer(self.ca_bundle.as_bytes()).next()?.ok()?;
        let hash = Sha256::digest(pem.parse_x509().ok()?.public_key().raw);
        Some(hash.iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}")))
    }
}

/// Every name and IP address at which Nodes and pods are told to find the API server.
pub(super) fn api_servers(joins: &dyn Joins) -> Vec<String> {
    let configs = joins.configs();
    let cluster = published_cluster(joins.cluster_info().as_deref());
    let given = configs.iter().filter_map(|config| config.spec.endpoint.as_deref());
    let endpoints = given.chain(cluster["server"].as_str()).filter_map(endpoint);
    let host = |it: String| Some(it.rsplit_once(':')?.0.trim_matches(['[', ']']).into());
    endpoints.filter_map(host).chain(joins.api_service_ips()).collect()
}

/// The cluster in cluster-info's kubeconfig, or null.
fn published_cluster(cluster_info: Option<&str>) -> Value {
    let kubeconfig = cluster_info.and_then(|text| manifest::parse(text.as_bytes()).ok()?.pop());
    kubeconfig.unwrap_or_default()["clusters"][0]["cluster"].clone()
}

/// Reads `HOST:PORT`, or a URL with no path.
fn endpoint(text: &str) -> Option<String> {
    let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let (address, default_port) = match text.strip_prefix("https://") {
        Some(address) => (address, Some(443)),
        None => (text.as_str(), None),
    };
    let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
        Some((host, port)) => (host, port.parse::<u16>().ok().filter(|port| *port != 0)?),
        None => (address, default_port?),
    };
    let is_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => is_object_name(host),
    };
    is_host.then(|| format!("{host}:{port}"))
}

/// The certificates, written out anew, so that nothing pasted beside them reaches a Node.
fn bundle(text: &[u8]) -> Result<String, &'static str> {
    const NOT_PEM: &str = "is not PEM certificates, which begin with -----BEGIN CERTIFICATE-----";
    let mut bundle = String::new();
    for block in Pem::iter_from_buffer(actuator_api::text::decode_pem(text).as_bytes()) {
        let block = block.map_err(|_| NOT_PEM)?;
        if block.label != "CERTIFICATE" || block.parse_x509().is_err() {
            return Err("holds a PEM block that is not a certificate");
        }
        bundle += "-----BEGIN CERTIFICATE-----\n";
        for line in block.contents.chunks(48) {
            bundle += &BASE64_STANDARD.encode(line);
            bundle += "\n";
        }
        bundle += "-----END CERTIFICATE-----\n";
    }
    if bundle.is_empty() { Err(NOT_PEM) } else { Ok(bundle) }
}
