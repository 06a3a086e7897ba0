//! The worker's own record of a fencing. It outlives the request, which anyone may withdraw while the
//! instance is off.

use std::collections::BTreeMap;

use machine_api::{Machine, fence::PROGRESS, names};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::node::Node;

/// All of an object's annotations must fit into 256 KiB.
const MOST_BYTES: usize = 32 * 1024;

/// Annotations in these domains tell of one registration, such as its pod subnet or its CSI drivers.
/// What they name was released with the Node, and may be another's by now.
const OF_ONE_REGISTRATION: [&str; 7] = [
    "kubernetes.io",
    "k8s.io",
    "millwright.dev",
    "ovn.org",
    "projectcalico.org",
    "cilium.io",
    "flannel.alpha.coreos.com",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The Machine that it was written for.
    pub uid: String,
    pub power: Direction,
    /// The Node that the instance had when it was confirmed off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<OldNode>,
}

/// The only way that the power may be switched. It is stored before the call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Direction {
    Off,
    #[default]
    On,
}

#[serde_with::apply(BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct OldNode {
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

impl Progress {
    /// An annotation that cannot be read may stand for an instance that is off.
    pub fn of(machine: &Machine) -> Option<Self> {
        let text = machine.annotation(PROGRESS)?;
        Some(serde_json::from_str(text).unwrap_or_else(|_| Self::powering_on(machine)))
    }

    pub fn powering_on(machine: &Machine) -> Self {
        Self { uid: machine.uid().into(), ..Self::default() }
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn is_old(&self, node_uid: &str) -> bool {
        self.node.as_ref().is_some_and(|old| old.uid == node_uid)
    }
}

impl OldNode {
    /// Leaves out what the Machine gives each of its Nodes anyway.
    pub fn of(node: &Node, machine: &Machine) -> Self {
        let given = &machine.spec.metadata;
        let [mut labels, mut annotations] =
            [&node.labels, &node.annotations].map(|it| BTreeMap::from_iter(it.clone()));
        labels.retain(|key, _| !given.labels.contains_key(key));
        annotations.retain(|key, _| !given.annotations.contains_key(key) && outlives_node(key));
        let mut room = MOST_BYTES;
        for entries in [&mut labels, &mut annotations] {
            entries.retain(|key, value| {
                let left = room.checked_sub(json!([key, value]).to_string().len());
                left.inspect(|left| room = *left).is_some()
            });
        }
        Self { uid: node.uid.clone(), labels, annotations }
    }

    /// The patch that gives the new Node the old one's keys. A value that the new Node has is kept.
    pub fn restore(&self, node: &Node) -> Option<Value> {
        let (mut labels, mut annotations) = (self.labels.clone(), self.annotations.clone());
        labels.retain(|key, _| !node.labels.contains_key(key));
        annotations.retain(|key, _| !node.annotations.contains_key(key));
        (!labels.is_empty() || !annotations.is_empty()).then(|| {
            json!({"metadata": {
                "uid": node.uid, "resourceVersion": node.resource_version,
                "labels": labels, "annotations": annotations,
            }})
        })
    }
}

fn outlives_node(annotation: &str) -> bool {
    let domain = annotation.split_once('/').map_or("", |(domain, _)| domain);
    let is_within = |parent: &&str| {
        domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let is_a_persons = domain == "cluster-autoscaler.kubernetes.io";
    is_a_persons
        || (annotation != names::NODE_MACHINE && !OF_ONE_REGISTRATION.iter().any(is_within))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_annotations_open_whole() {
        stored::opens_whole::<Progress>("fence progress");
    }
}
