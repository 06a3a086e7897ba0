//! The rule that keeps a majority of the control plane in service, and so etcd's quorum.

use std::sync::Arc;

use machine_api::{
    Machine,
    fence::{Fence, PROGRESS},
    names,
};

use crate::{
    Blocked,
    conditions::WAITING,
    machine::Machines,
    node::{Node, Nodes, internal_ips},
};

/// The reason of the `Waiting` condition of a Machine that this rule holds.
pub(crate) const REASON: &str = "ControlPlaneQuorum";

/// A control plane that shrinks below this has lost members that etcd still counts.
const SMALLEST_FOR_DELETION: usize = 3;

/// The annotations of a Machine that is being fenced, by this controller or by another.
const UNDER_WAY: [&str; 3] = [PROGRESS, names::REMEDIATION_REQUEST, names::EXTERNAL_REMEDIATION];

/// How a Node is to be taken out of service.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outage {
    Deletion,
    Fencing,
}

/// Whether the Machine's status says that this rule holds it.
pub(crate) fn is_held(machine: &Machine) -> bool {
    machine.condition(WAITING).is_some_and(|waiting| waiting.reason == REASON)
}

/// Passes unless `node`, which is `machine`'s, is needed for a majority of the control plane.
pub(crate) fn require(
    outage: Outage,
    machine: &Machine,
    node: &Node,
    nodes: &dyn Nodes,
    machines: &dyn Machines,
) -> Result<(), Blocked> {
    if !node.is_control_plane() || !node.is_ready() || machine_disruption::ignores_quorum(machine) {
        return Ok(());
    }
    let all = nodes.control_plane();
    let mut without_node = machines.of_control_plane();
    without_node.retain(|member| !all.iter().any(|node| may_belong_to(node, member)));
    let size = all.len() + without_node.len();
    let size = if outage == Outage::Deletion { size.max(SMALLEST_FOR_DELETION) } else { size };

    let stays = |other: &&Arc<Node>| {
        other.uid != node.uid
            && other.is_ready()
            && !other.deleting
            && !other.annotations.contains_key(names::REBOOTING)
            && !(machines.for_node(other).iter())
                .any(|it| may_belong_to(other, it) && is_leaving(it, outage, machine))
    };
    let remaining = all.iter().filter(stays).count();
    if 2 * remaining > size {
        return Ok(());
    }
    Err(Blocked::ControlPlaneQuorum { node: node.name.clone(), remaining, size })
}

/// Whether anything ties the Node to the Machine, which may not have linked it yet.
fn may_belong_to(node: &Node, machine: &Machine) -> bool {
    let has_address = |ip: &str| node.internal_ips.iter().any(|own| own == ip);
    node.machine() == Some(&machine.key())
        || machine.node_ref().is_some_and(|to| to.uid.as_ref() == Some(&node.uid))
        || machine.provider_id().is_some_and(|id| node.provider_id.as_deref() == Some(id))
        || (machine.node_ref().is_none() && internal_ips(machine.addresses()).any(has_address))
}

/// Whether `other` may take its Node out at any moment, as far as `asking` must assume.
///
/// 1. Fencing is requested on two control-plane Machines at once.
/// 2. Each counts the other as gone, so both are held, and their statuses say so.
/// 3. The Machine with the earlier name sees that the other is held, stops counting it as gone, and goes ahead.
/// 4. A held Machine removes its condition, and is judged again, before it powers anything off.
fn is_leaving(other: &Machine, outage: Outage, asking: &Machine) -> bool {
    let gives_way = is_held(other) && (outage == Outage::Deletion || other.key() > asking.key());
    other.is_deleting()
        || UNDER_WAY.iter().any(|key| other.annotation(key).is_some())
        || (matches!(Fence::of(other), Some(Ok(_))) && !gives_way)
}
