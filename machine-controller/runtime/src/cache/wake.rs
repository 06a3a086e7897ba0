//! Whose workers a change to each kind wakes. An object's own worker is woken by its informer.
//!
//! Sets, deployments, health checks and budgets follow the Machines that [they read](super::Reader). So a
//! change of a Node, a set, a deployment or a claim is passed on as a change of the Machines concerned.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kit_plan::{Parsed, Scope, meta};
use kit_runtime::Change;
use kube::Resource;
use machine_api::{
    Machine, MachineSet, MachineTemplate, budget::MachineDisruptionBudget,
    deployment::MachineDeployment, health_check::MachineHealthCheck, ipam::Claim,
};
use machine_disruption::Claims;
use machine_plan::{
    deployment::owns,
    machine::concerns_machines,
    node::{Node, Nodes},
};

use super::{
    Cache,
    index::{by_node, machine_terms, node_terms},
};

pub(super) fn machine(cache: &Cache, change: Change<'_, Parsed<Machine>>) {
    change.versions().for_each(|machine| cache.machines.wake_followers(&machine.metadata));
    if let (Some(removed), None) = (change.old, change.new) {
        // Another Machine may have been waiting for this one's Node.
        machines_with(cache, machine_terms(removed));
    }
}

pub(super) fn set(cache: &Cache, change: Change<'_, Parsed<MachineSet>>) {
    for set in change.versions() {
        let own = meta::uid(&set.metadata);
        let owners = set.controller().map(|owner| owner.uid.as_str()).into_iter().chain([own]);
        followers_of_template(cache, change.namespace(), &set.spec.template, owners);
    }
    // A check may select Machines by a label that their provider gives, and heeds their set's back-off.
    let is_edited = is_edited(&change);
    let old = change.old.filter(|old| old.unreadable.is_none());
    let concerns_machines =
        change.new.is_some_and(|new| concerns_machines(old.map(|it| &**it), new));
    let Some(set) = change.versions().last().filter(|_| is_edited || concerns_machines) else {
        return;
    };
    let own = Scope::owned_by(meta::uid(&set.metadata));
    for machine in cache.machines.within(change.namespace(), &own, None) {
        cache.machines.wake_followers(&machine.metadata);
        if concerns_machines {
            cache.machines.wake(&machine.key());
        }
    }
}

pub(super) fn deployment(cache: &Cache, change: Change<'_, Parsed<MachineDeployment>>) {
    let sets = cache.sets.objects_in(change.namespace());
    for deployment in change.versions().filter(|_| is_edited(&change)) {
        let own = sets.iter().filter(|set| owns(deployment, set));
        let owners = own.map(|set| meta::uid(&set.metadata));
        followers_of_template(cache, change.namespace(), &deployment.spec.template, owners);
    }
}

pub(super) fn node(cache: &Cache, change: Change<'_, Arc<Node>>) {
    match (change.old, change.new) {
        (Some(old), Some(new)) if new.is_heartbeat_of(old) => return,
        (Some(removed), None) => drop(cache.protecting_pods.lock().remove(&removed.name)),
        _ => {}
    }
    cache.nodes.wake_followers(&ObjectMeta::default());
    for node in change.versions() {
        machines_with(cache, node_terms(node).into_iter().chain([by_node(&node.name)]));
        if node.is_control_plane() {
            // Another control-plane Machine may be waiting for its turn to drain.
            machines_with(cache, cache.control_plane().iter().map(|other| by_node(&other.name)));
        }
    }
}

/// Wakes the Machines that the claim may be named after, since it need not have an owner yet.
pub(super) fn claim(cache: &Cache, Change { key, .. }: Change<'_, Arc<Claim>>) {
    key.match_indices("-claim-").for_each(|(end, _)| cache.machines.wake(&key[..end]));
}

pub(super) fn secret(cache: &Cache, change: Change<'_, String>) {
    let is_in_use = cache.secrets_in_use.lock().remove(change.key);
    if is_in_use {
        cache.wake_callers_in(change.namespace());
    }
    // A JoinConfig includes the Secret of its own name.
    cache.joining.configs.wake(change.key);
}

pub(super) fn namespace(cache: &Cache, change: Change<'_, bool>) {
    if change.new == Some(&true) && change.old != change.new {
        cache.namespace_terminating.wake();
        cache.machines.wake_all_in(change.key.trim_start_matches('/'));
    }
}

/// Checks heed each other's limits, so an edit of one concerns them all.
pub(super) fn check(cache: &Cache, change: Change<'_, Parsed<MachineHealthCheck>>) {
    if is_edited(&change) {
        all_checks(cache, change);
    }
}

pub(super) fn all_checks<T>(cache: &Cache, change: Change<'_, T>) {
    cache.checks.iter().for_each(|(_, checks)| checks.wake_all_in(change.namespace()));
}

pub(super) fn budget(cache: &Cache, change: Change<'_, Parsed<MachineDisruptionBudget>>) {
    if is_edited(&change) {
        cache.deployments.wake_all_in(change.namespace());
    }
}

pub(super) fn disruption_claims(cache: &Cache, change: Change<'_, Claims>) {
    let names = change.versions().flat_map(Claims::machines);
    for machine in names.filter_map(|name| cache.machines.get(change.namespace(), name)) {
        cache.machines.wake_followers(&machine.metadata);
    }
}

/// Whether more than the object's status has changed.
fn is_edited<K: Resource>(change: &Change<'_, Parsed<K>>) -> bool {
    let Some((old, new)) = change.old.zip(change.new) else { return true };
    let unversioned = |it: &Parsed<K>| ObjectMeta { resource_version: None, ..it.meta().clone() };
    old.unreadable != new.unreadable || unversioned(old) != unversioned(new)
}

/// Wakes those who would count a Machine of this template, or of one of these owners.
fn followers_of_template<'a>(
    cache: &Cache,
    namespace: &str,
    template: &MachineTemplate,
    owners: impl Iterator<Item = &'a str>,
) {
    let owner = |uid: &str| OwnerReference { uid: uid.into(), ..OwnerReference::default() };
    cache.machines.wake_followers(&ObjectMeta {
        namespace: Some(namespace.into()),
        labels: Some(template.metadata.labels.clone()),
        owner_references: Some(owners.map(owner).collect()),
        ..ObjectMeta::default()
    });
}

fn machines_with(cache: &Cache, terms: impl IntoIterator<Item = String>) {
    for machine in terms.into_iter().flat_map(|term| cache.machines_with(&term)) {
        cache.machines.wake(&machine.key());
        cache.machines.wake_followers(&machine.metadata);
    }
}
