//! The terms by which each kind can be looked up, besides its name.

use std::sync::Arc;

use kit_plan::{Parsed, meta};
use machine_api::{Machine, ipam::Claim};
use machine_plan::{
    join::{Csr, token::TokenId},
    node::{Node, likely_names},
};

pub(super) const CONTROL_PLANE: &str = "control-plane";
pub(super) const UNREADABLE: &str = "unreadable";

pub(super) fn by_id(provider_id: &str) -> String {
    format!("id {provider_id}")
}

pub(super) fn by_ip(ip: &str) -> String {
    format!("ip {ip}")
}

pub(super) fn by_node(name: &str) -> String {
    format!("node {name}")
}

/// The user who asks for a certificate.
pub(super) fn by_user(name: &str) -> String {
    format!("user {name}")
}

pub(super) fn unreadable<K>(object: &Parsed<K>) -> Vec<String> {
    Vec::from_iter(object.unreadable.as_ref().map(|_| UNREADABLE.into()))
}

pub(super) fn machine_terms(machine: &Parsed<Machine>) -> Vec<String> {
    let ips = machine.addresses().iter().filter(|address| address.type_.ends_with("IP"));
    let mut terms: Vec<String> = ips.map(|address| by_ip(&address.address)).collect();
    terms.extend(machine.provider_id().map(by_id));
    terms.extend(machine_disruption::counts_for_quorum(machine).then(|| CONTROL_PLANE.to_owned()));
    let mut names = likely_names(machine, machine.addresses());
    match machine.node_ref().and_then(|to| to.name.clone()) {
        Some(node) if names.contains(&node) => {}
        Some(node) => names.push(node),
        None => terms.push(by_user(&TokenId::of(Machine::uid(machine)).user())),
    }
    terms.extend(names.iter().map(|name| by_node(name)));
    terms
}

pub(super) fn node_terms(node: &Arc<Node>) -> Vec<String> {
    let role = node.is_control_plane().then(|| CONTROL_PLANE.to_owned());
    let ips = node.internal_ips.iter().map(|ip| by_ip(ip));
    ips.chain(node.provider_id.as_deref().map(by_id)).chain(role).collect()
}

/// The UID of its controlling owner.
pub(super) fn claim_terms(claim: &Arc<Claim>) -> Vec<String> {
    Vec::from_iter(meta::controller(&claim.metadata).map(|owner| owner.uid.clone()))
}

pub(super) fn request_terms(request: &Arc<Csr>) -> Vec<String> {
    request.node().map(by_node).into_iter().chain([by_user(&request.user)]).collect()
}
