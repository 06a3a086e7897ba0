//! Reading a Node cheaply. Most of its status is the list of its images, and each heartbeat brings all of it.

use k8s_openapi::api::core::v1::{
    AttachedVolume, Node, NodeAddress, NodeCondition, NodeStatus, NodeSystemInfo,
};
use serde::Deserialize;

use crate::Raw;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    addresses: Option<Vec<NodeAddress>>,
    conditions: Option<Vec<NodeCondition>>,
    node_info: Option<NodeSystemInfo>,
    volumes_attached: Option<Vec<AttachedVolume>>,
}

impl Raw {
    /// Of the status, it has only `addresses`, `conditions`, `nodeInfo` and `volumesAttached`.
    pub fn read_node(&self) -> Node {
        let status = self.part("status").map(|status| {
            let Status { addresses, conditions, node_info, volumes_attached } = status;
            NodeStatus { addresses, conditions, node_info, volumes_attached, ..Default::default() }
        });
        Node { metadata: self.metadata.clone(), spec: self.part("spec"), status }
    }
}
