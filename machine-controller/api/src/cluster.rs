//! The Cluster resource.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, RawJson, is_default};

/// What providers are told about the cluster.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "machine.openshift.io",
    version = "v1beta1",
    kind = "Cluster",
    namespaced,
    status = "ClusterStatus",
    derive = "Default",
    derive = "PartialEq",
    doc = "What providers are told about the cluster, where there is no OpenShift Infrastructure.",
    printcolumn = r#"{"name":"ID","type":"string","jsonPath":".status.clusterID"}"#,
    printcolumn = r#"{"name":"In use","type":"string","jsonPath":".status.conditions[?(@.type==\"InUse\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// Goes into the cluster tag of instances whose Machine has no cluster label. The default is the
    /// Cluster's name.
    #[serde(rename = "clusterID")]
    #[schemars(length(max = 63), regex(pattern = r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$"))]
    pub cluster_id: Option<String>,
    /// The cluster's address ranges.
    pub cluster_network: ClusterNetwork,
    /// Where the Kubernetes API is. The first is for people, the last for Nodes.
    pub api_endpoints: Vec<ApiEndpoint>,
    /// Settings by platform, such as aws, each with the fields that OpenShift's Infrastructure has
    /// for it under status.platformStatus.
    pub platforms: BTreeMap<String, RawJson>,
}

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterNetwork {
    /// The Machines' own addresses.
    pub machines: Ranges,
    /// Pods' addresses.
    pub pods: Ranges,
    /// Services' addresses.
    pub services: Ranges,
    /// The DNS domain of Services.
    pub service_domain: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ranges {
    /// Such as 10.0.0.0/16.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("items" = {"type": "string", "format": "cidr"}))]
    pub cidr_blocks: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApiEndpoint {
    /// A name or an IP address.
    #[schemars(
        length(max = 253),
        regex(
            pattern = r"^([A-Za-z0-9][-A-Za-z0-9.]*|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*)$"
        )
    )]
    pub host: String,
    /// The TCP port.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
}

/// What the controller last saw.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The ID that this Cluster gives.
    #[serde(rename = "clusterID")]
    pub cluster_id: Option<String>,
    /// InUse says whether providers are told of this Cluster, or why not.
    pub conditions: Conditions,
}
