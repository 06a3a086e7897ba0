//! The cache as a set, deployment, health check or budget sees it.
//!
//! Whichever Machines its plan looks up, it is woken when those or their Nodes next change.

use std::{borrow::Cow, collections::HashSet, sync::Arc};

use kit_plan::{Parsed, Scope, meta};
use kit_runtime::{Follower, WorkItem};
use machine_api::{
    Machine, MachineSet, budget::MachineDisruptionBudget, deployment::MachineDeployment,
    health_check::v1alpha1::CONFIG_MAP,
};
use machine_disruption::Claims;
use machine_plan::{
    budget::Budgets,
    health::{Check, External, HealthView},
    node::{Node, Nodes},
    round::{Inventory, View},
};

use super::{Cache, Data, index::UNREADABLE};

pub(crate) struct Reader {
    cache: Arc<Cache>,
    follower: Follower,
}

impl Reader {
    pub fn new<T: Clone + Send + 'static>(cache: &Arc<Cache>, item: &WorkItem<T>) -> Self {
        Self { cache: cache.clone(), follower: item.follower() }
    }
}

impl Inventory for Reader {
    fn machines_within(&self, namespace: &str, scope: &Scope) -> Vec<Arc<Machine>> {
        let found = self.cache.machines.within(namespace, scope, Some(&self.follower));
        found.into_iter().map(|machine| machine.object).collect()
    }
}

impl Nodes for Reader {
    fn named(&self, name: &str) -> Option<Arc<Node>> {
        self.cache.named(name)
    }

    fn with_provider_id(&self, provider_id: &str) -> Vec<Arc<Node>> {
        self.cache.with_provider_id(provider_id)
    }

    fn with_internal_ip(&self, ip: &str) -> Vec<Arc<Node>> {
        self.cache.with_internal_ip(ip)
    }

    fn control_plane(&self) -> Vec<Arc<Node>> {
        self.cache.nodes.follow_all_in("", &self.follower);
        self.cache.control_plane()
    }

    fn has_machine(&self, key: &str) -> bool {
        self.cache.has_machine(key)
    }
}

impl Budgets for Reader {
    fn budgets_in(&self, namespace: &str) -> Vec<Parsed<MachineDisruptionBudget>> {
        self.cache.budgets.all_in(namespace)
    }

    fn deployments_in(&self, namespace: &str) -> Vec<Arc<MachineDeployment>> {
        self.cache.deployments.objects_in(namespace)
    }

    fn claims_in(&self, namespace: &str) -> Claims {
        self.cache.disruption_claims.get(namespace, machine_disruption::LEASE).unwrap_or_default()
    }

    fn protecting_pod(&self, node: &str) -> Option<String> {
        self.cache.protecting_pods.lock().get(node).cloned()
    }
}

impl View for Reader {
    fn set(&self, key: &str) -> Option<Parsed<MachineSet>> {
        self.cache.sets.get_by_key(key)
    }

    fn deployment(&self, key: &str) -> Option<Parsed<MachineDeployment>> {
        self.cache.deployments.get_by_key(key)
    }

    fn sets_in(&self, namespace: &str) -> Cow<'_, [Arc<MachineSet>]> {
        self.cache.sets.objects_in(namespace).into()
    }
}

impl HealthView for Reader {
    fn checks_in(&self, namespace: &str) -> Vec<Check> {
        self.cache.checks_in(namespace)
    }

    /// Those of other namespaces do no harm.
    fn unreadable_in(&self, _: &str) -> HashSet<String> {
        let machines = self.cache.machines.find(UNREADABLE);
        let sets = self.cache.sets.find(UNREADABLE);
        let all = machines.iter().map(|it| &it.metadata).chain(sets.iter().map(|it| &it.metadata));
        all.map(|of| meta::uid(of).into()).collect()
    }

    fn every_node(&self) -> Vec<Arc<Node>> {
        self.cache.nodes.follow_all_in("", &self.follower);
        self.cache.nodes.all_in("")
    }

    fn unhealthy_conditions(&self, namespace: &str) -> Option<Arc<Data>> {
        self.cache.unhealthy_conditions.get(namespace, CONFIG_MAP)
    }

    fn external(&self, check_uid: &str) -> Arc<External> {
        self.cache.external_of(check_uid)
    }
}
