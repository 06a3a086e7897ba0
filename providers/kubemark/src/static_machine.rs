//! A static Machine stands for a Node that something else runs. Nothing is started or stopped.

use std::time::Duration;

use actuator_api::{AddressKind, Instance, InstanceState, Machine, ProviderId};
use k8s_openapi::api::core::v1::{Node, NodeAddress};

use crate::translate::provider_status;

const ANNOTATION: &str = "machine.openshift.io/static-machine";

/// The name of the Node that the Machine stands for, if it is static.
pub fn node_name(machine: &Machine) -> Option<&str> {
    machine.annotations.get(ANNOTATION).map(|name| name.trim())
}

pub fn instance(name: &str, node: Option<Node>) -> Instance {
    let Some(node) = node else {
        let what = format!("Node {name:?}, which {ANNOTATION} names, to exist");
        let pending = in_state(name, InstanceState::Creating, "Pending");
        return pending.waiting(what, Duration::from_secs(2));
    };
    let provider_id = node.spec.and_then(|spec| spec.provider_id).filter(|id| !id.is_empty());
    // A Machine needs an ID to count as provisioned. Its Node is then matched by address.
    let provider_id = provider_id.unwrap_or_else(|| format!("kubemark://static/{name}"));
    let addresses = node.status.and_then(|status| status.addresses).unwrap_or_default();
    Instance {
        provider_id: Some(ProviderId::new(provider_id)),
        addresses: addresses.iter().filter_map(|a| Some(kind(a)?.at(&a.address))).collect(),
        setup_complete: true,
        ..in_state(name, InstanceState::Running, "Running")
    }
}

fn in_state(name: &str, state: InstanceState, cloud_state: &str) -> Instance {
    let provider_status = Some(provider_status(name, cloud_state));
    Instance { provider_status, ..Instance::new(state, cloud_state) }
}

fn kind(address: &NodeAddress) -> Option<AddressKind> {
    use AddressKind::{ExternalDns, ExternalIp, Hostname, InternalDns, InternalIp};
    let kinds = [InternalIp, ExternalIp, InternalDns, ExternalDns, Hostname];
    kinds.into_iter().find(|kind| kind.as_str() == address.type_)
}
