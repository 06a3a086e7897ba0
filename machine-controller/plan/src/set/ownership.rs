//! Which Machines a set adopts, which it releases, and which it may delete.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kit_plan::patch;
use kube::{
    Resource, ResourceExt,
    core::{Expression, Selector, SelectorExt},
};
use machine_api::{Machine, MachineSet, MachineTemplate, deployment::TEMPLATE_DIGEST};
use machine_disruption::has_control_plane_role;
use serde_json::json;

use super::{Change, Observed, likely_node, naming, owns, selects};
use crate::{deployment, node::Nodes};

pub(crate) fn makes_control_plane(template: &MachineTemplate) -> bool {
    has_control_plane_role(&template.metadata.labels, &template.spec)
}

/// Whether the Machine is of the control plane, and a set with this template is not.
pub(crate) fn is_off_limits(
    template: &MachineTemplate,
    machine: &Machine,
    nodes: &dyn Nodes,
) -> bool {
    let has_control_plane_node =
        || likely_node(nodes, machine).is_some_and(|it| it.is_control_plane());
    !makes_control_plane(template)
        && (has_control_plane_role(machine.labels(), &machine.spec) || has_control_plane_node())
}

/// Whether the set would adopt the Machine. `selector` is the set's.
pub fn adopts(set: &MachineSet, selector: &Selector, machine: &Machine, nodes: &dyn Nodes) -> bool {
    machine.controller().is_none()
        && is_manageable(machine)
        && selects(selector, machine)
        && deployment::lets_adopt(set, machine)
        && !is_off_limits(&set.spec.template, machine, nodes)
}

/// Whether the set owns the Machine, and must let it go.
///
/// A control-plane Machine that a worker set made itself stays. Its template evidently makes such
/// Machines, so a replacement would be one more.
pub(super) fn must_release(seen: Observed<'_>, selector: &Selector, machine: &Machine) -> bool {
    let is_misplaced = || {
        !naming::is_made_by(seen.set, machine)
            && is_off_limits(&seen.set.spec.template, machine, seen.nodes)
    };
    owns(seen.set, machine)
        && is_manageable(machine)
        && (!selects(selector, machine) || is_misplaced())
}

/// Why [`must_release`] holds, for people.
pub(super) fn why_released(selector: &Selector, machine: &Machine) -> String {
    let name = machine.name_any();
    let Some(unmet) = selector.clone().into_iter().find(|term| !term.matches(machine.labels()))
    else {
        return format!("{name} is of the control plane, and the set's template is not");
    };
    let (Expression::In(key, _)
    | Expression::NotIn(key, _)
    | Expression::Equal(key, _)
    | Expression::NotEqual(key, _)
    | Expression::Exists(key)
    | Expression::DoesNotExist(key)) = &unmet;
    let change = machine.label(key).map_or("removed".into(), |value| format!("set to {value:?}"));
    format!("the label {key} of {name} was {change}, and spec.selector wants {unmet}")
}

/// Whether its owners may be changed.
pub(crate) fn is_manageable(machine: &Machine) -> bool {
    !machine.is_deleting() && machine.other_authority().is_none()
}

/// The reference by which a set or a deployment controls what it makes.
pub(crate) fn owner(parent: &impl Resource<DynamicType = ()>) -> Option<OwnerReference> {
    Some(OwnerReference { block_owner_deletion: Some(true), ..parent.controller_owner_ref(&())? })
}

fn other_owners<'a>(
    set: &'a MachineSet,
    machine: &'a Machine,
) -> impl Iterator<Item = &'a OwnerReference> {
    machine.owner_references().iter().filter(|owner| set.metadata.uid.as_ref() != Some(&owner.uid))
}

pub(super) fn adopt(set: &MachineSet, machine: &Arc<Machine>) -> Option<Change> {
    let own = owner(set)?;
    let owners: Vec<_> = [&own].into_iter().chain(other_owners(set, machine)).collect();
    let patch = json!({"metadata": {"ownerReferences": owners}});
    Some(Change::PatchOwners(machine.clone(), patch::conditional(patch, &machine.metadata)))
}

/// The Machine leaves the set's deployment too.
pub(super) fn release(set: &MachineSet, machine: &Arc<Machine>) -> Change {
    let owners: Vec<_> =
        other_owners(set, machine).filter(|owner| !deployment::is_deployment(owner)).collect();
    let patch =
        json!({"metadata": {"ownerReferences": owners, "annotations": {TEMPLATE_DIGEST: null}}});
    Change::PatchOwners(machine.clone(), patch::conditional(patch, &machine.metadata))
}
