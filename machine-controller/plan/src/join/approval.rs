//! Which certificates a Machine's kubelet may have. An error completes "It is not approved, since …".

use std::{net::IpAddr, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeAddress;
use kit_plan::meta;
use machine_api::{Machine, Phase};
use serde_json::{Value, json};

use super::{Csr, Joins, csr::Content, destination::api_servers};
use crate::{
    node::{Node, Nodes},
    record,
};

/// A Machine, and those whose names and addresses it must not get.
#[derive(Clone, Copy)]
pub(crate) struct Applicant<'a> {
    pub machine: &'a Machine,
    pub nodes: &'a dyn Nodes,
    pub joins: &'a dyn Joins,
}

impl Applicant<'_> {
    fn name(&self) -> &str {
        meta::name(&self.machine.metadata)
    }

    /// Judges a request that was made with the Machine's token.
    pub fn client(&self, request: &Csr) -> Result<(), String> {
        let content = self.for_own_name(request)?;
        if !(content.dns_names.is_empty() && content.ips.is_empty()) {
            return Err("it asks for addresses, which a client certificate does not have".into());
        }
        self.name_holder().map_or(Ok(()), |holder| Err(format!("{holder} has that name")))
    }

    /// Judges a request that was made by the Machine's Node. `reported` is what the provider says.
    pub fn serving(&self, request: &Csr, reported: &[NodeAddress]) -> Result<(), String> {
        let Content { dns_names, ips, .. } = self.for_own_name(request)?;
        let api_servers = api_servers(self.joins);
        let unreported = |name: &dyn std::fmt::Display| {
            format!("it names {name}, which the provider does not report for the instance")
        };
        // Some providers report what the guest tells them, and anyone who writes a Machine chooses
        // its name. So even those must be nobody else's.
        let taken = |name: &dyn std::fmt::Display, holder: &str| {
            format!("it names {name}, which belongs to {holder}")
        };
        for name in dns_names {
            let is_own = name == self.name();
            if !is_own && !reported.iter().any(|it| it.address.eq_ignore_ascii_case(name)) {
                return Err(unreported(name));
            } else if is_cluster_name(name) || api_servers.contains(name) {
                return Err(taken(name, "the API server or a Service"));
            } else if !is_own && self.nodes.named(name).is_some() {
                return Err(taken(name, "another Node"));
            } else if !is_own
                && let Some(holder) = self.others(self.joins.machines_named(name)).min()
            {
                return Err(taken(name, &holder));
            }
        }
        for ip in ips {
            let is_it =
                |text: &str| text.parse::<IpAddr>().is_ok_and(|it| it.to_canonical() == *ip);
            if !reported.iter().any(|it| is_it(&it.address)) {
                return Err(unreported(ip));
            } else if ip.is_loopback() || api_servers.iter().any(|it| is_it(it)) {
                return Err(taken(ip, "the API server"));
            } else if let Some(holder) = self.address_holder(&ip.to_string()) {
                return Err(taken(ip, &holder));
            }
        }
        match dns_names.is_empty() && ips.is_empty() {
            true => Err("it names no address".into()),
            false => Ok(()),
        }
    }

    fn for_own_name<'r>(&self, request: &'r Csr) -> Result<&'r Content, String> {
        let content = request.content.as_ref().map_err(|why| why.to_string())?;
        if !request.is_in_group {
            Err(format!("its user {} is not in the group that may ask for it", request.user))
        } else if content.node != self.name() {
            Err(format!("it is for the Node {}, and not for {}", content.node, self.name()))
        } else {
            Ok(content)
        }
    }

    /// Who stands in the way of a Node that has the Machine's name.
    pub fn name_holder(&self) -> Option<String> {
        if self.nodes.named(self.name()).is_some() {
            return Some(format!("the existing Node {}", self.name()));
        }
        // Of namesakes in several namespaces, one that has begun to join comes first, then the older.
        let rank = |it: &Machine| (!record::joins(it), it.created(), it.key());
        let mut namesakes = self.joins.machines_named(self.name()).into_iter();
        let rival = namesakes.find(|other| {
            other.metadata.name == self.machine.metadata.name
                && other.key() != self.machine.key()
                && record::joins(other)
                && rank(other) < rank(self.machine)
        });
        rival.map(|other| format!("the Machine {}", other.key()))
    }

    /// Those of `machines` that are not this one, and may still have their instances.
    fn others(&self, machines: Vec<Arc<Machine>>) -> impl Iterator<Item = String> {
        let is_other =
            |it: &Arc<Machine>| it.uid() != self.machine.uid() && !it.is_in(Phase::Failed);
        machines
            .into_iter()
            .filter(is_other)
            .map(|machine| format!("the Machine {}", machine.key()))
    }

    fn address_holder(&self, ip: &str) -> Option<String> {
        // A worker Node that has a Machine is not believed, or its kubelet could claim any address to block
        // another's certificate. A Node that is not Ready may be just the address's previous holder.
        let counts = |node: &Arc<Node>| {
            node.is_control_plane() || (node.machine().is_none() && node.is_ready())
        };
        let nodes = self.nodes.with_internal_ip(ip).into_iter();
        let nodes = nodes.filter(|node| node.name != self.name() && counts(node));
        self.others(self.joins.machines_at(ip))
            .chain(nodes.map(|node| format!("the Node {}", node.name)))
            .min()
    }
}

/// Whether pods take this name for the API server or another Service. They trust the signer's CA.
fn is_cluster_name(name: &str) -> bool {
    ["localhost", "kubernetes", "kubernetes.default"].contains(&name)
        || name.split('.').nth(2) == Some("svc")
}

/// The merge patch for the `approval` subresource.
pub(crate) fn patch(request: &Csr, machine: &Machine, now: Timestamp) -> Value {
    let approved = json!({
        "type": "Approved",
        "status": "True",
        "reason": "MillwrightApproved",
        "message": format!("It matches the Machine {}", machine.key()),
        "lastUpdateTime": format!("{now:.0}"),
    });
    json!({
        "metadata": {"uid": request.uid, "resourceVersion": request.resource_version},
        "status": {"conditions": [approved]},
    })
}
