//! Which pools a change of the small kinds reaches: of pools, MachineConfigs, and all that those are generated from.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kit_plan::Parsed;
use kube::{ResourceExt, core::SelectorExt};
use machine_config_api::MachineConfigPool;

use crate::{Cluster, Source, cluster::name, generated, openshift, pool::last_good, render};

/// The names of pools.
#[derive(Default)]
pub(super) struct Reach {
    /// They must be rendered and planned again.
    pub rendered: BTreeSet<String>,
    /// They must only be planned again.
    pub planned: BTreeSet<String>,
}

/// `None` if the change may reach any pool. `named_configs` has those that Nodes name.
pub(super) fn reach(
    old: &Cluster,
    new: &Cluster,
    named_configs: &BTreeMap<String, usize>,
) -> Option<Reach> {
    if !has_same_settings(old, new) || old.pools.len() != new.pools.len() {
        return None;
    }
    let mut reach = Reach::default();
    for (old, new) in old.pools.iter().zip(&new.pools).filter(|(old, new)| !is_same(old, new)) {
        // These say which Nodes and which KubeletConfigs belong to it, and so to no other pool.
        if name(&**old) != name(&**new)
            || old.spec.node_selector != new.spec.node_selector
            || old.labels() != new.labels()
        {
            return None;
        }
        let pools = if renders_alike(old, new) { &mut reach.planned } else { &mut reach.rendered };
        pools.insert(new.name_any());
    }
    for config in configs_only_in(old, new).chain(configs_only_in(new, old)) {
        if generated::bears_on_generation(config) || named_configs.contains_key(config.name()) {
            return None;
        }
        let pools = new.pools.iter().filter(|pool| depends_on(pool, config));
        reach.rendered.extend(pools.map(|pool| pool.name_any()));
    }
    // After OpenShift, any pool may take its OS image from the worker pool's config.
    (reach.rendered.is_empty() || !openshift::configured(new)).then_some(reach)
}

fn has_same_settings(old: &Cluster, new: &Cluster) -> bool {
    fn are_same<K>(old: Option<&[Parsed<K>]>, new: Option<&[Parsed<K>]>) -> bool {
        old.map(<[_]>::len) == new.map(<[_]>::len)
            && old.into_iter().flatten().zip(new.into_iter().flatten()).all(|(a, b)| is_same(a, b))
    }
    // Naming every field makes whoever adds one decide here whether it bears on a pool at rest.
    let Cluster {
        kubelets,
        runtimes,
        controller_config,
        pull_secret,
        lacks_kubeconfig,
        openshift,
        policy,
        // These are compared one by one.
        pools: _,
        configs: _,
        nodes: _,
        in_repair: _,
        control_plane: _,
        // These matter only where work is under way.
        ignore_quorum: _,
        fleets: _,
        pods: _,
        is_fresh: _,
        focus: _,
    } = new;
    are_same(old.kubelets.as_deref(), kubelets.as_deref())
        && are_same(old.runtimes.as_deref(), runtimes.as_deref())
        && are_same(Some(old.controller_config.as_slice()), Some(controller_config.as_slice()))
        && old.pull_secret == *pull_secret
        && old.lacks_kubeconfig == *lacks_kubeconfig
        && old.openshift == *openshift
        && old.policy == *policy
}

/// A cache replaces an object with each new version.
fn is_same<K>(old: &Parsed<K>, new: &Parsed<K>) -> bool {
    Arc::ptr_eq(&old.object, &new.object)
}

/// Whether only its counts and conditions differ.
fn renders_alike(old: &Parsed<MachineConfigPool>, new: &Parsed<MachineConfigPool>) -> bool {
    let unversioned = |it: &ObjectMeta| ObjectMeta { resource_version: None, ..it.clone() };
    old.spec == new.spec
        && old.unreadable == new.unreadable
        && last_good(old) == last_good(new)
        && unversioned(&old.metadata) == unversioned(&new.metadata)
}

/// The versions of MachineConfigs that `one` has and `other` has not.
fn configs_only_in<'a>(one: &'a Cluster, other: &'a Cluster) -> impl Iterator<Item = &'a Source> {
    let is_shared =
        |it: &Arc<Source>| other.configs.get(it.name()).is_some_and(|its| Arc::ptr_eq(it, its));
    one.configs.values().filter(move |it| !is_shared(it)).map(AsRef::as_ref)
}

fn depends_on(pool: &MachineConfigPool, config: &Source) -> bool {
    let selector = render::config_selector(pool).ok().flatten();
    selector.is_some_and(|it| it.matches(config.object.labels()))
        || [&pool.spec.configuration.name, last_good(pool)].contains(&config.name())
        || config.name().starts_with(&render::name_prefix(pool))
}
