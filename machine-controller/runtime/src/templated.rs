//! What sets and deployments have in common for the workers that ask a provider about their template.

use kube::Resource;
use machine_api::{Conditions, MachineSet, MachineTemplate, deployment::MachineDeployment};
use machine_plan::can_launch;

use crate::cache::Cache;

pub(crate) trait Templated: Resource<DynamicType = ()> + Send + Sync + 'static {
    fn template(&self) -> &MachineTemplate;

    fn conditions(&self) -> Conditions;

    fn observed_generation(&self) -> Option<i64>;

    /// False if it is being deleted, or is another API's to manage.
    fn is_active(&self) -> bool;

    /// Whether it is kept only so that a rollout can be undone.
    fn is_history(&self, cache: &Cache) -> bool;
}

impl Templated for MachineSet {
    fn template(&self) -> &MachineTemplate {
        &self.spec.template
    }

    fn conditions(&self) -> Conditions {
        self.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default()
    }

    fn observed_generation(&self) -> Option<i64> {
        self.status.as_ref()?.observed_generation
    }

    fn is_active(&self) -> bool {
        self.metadata.deletion_timestamp.is_none() && self.other_authority().is_none()
    }

    fn is_history(&self, cache: &Cache) -> bool {
        // The list of deployments is a copy, which most sets can do without.
        if self.spec.replicas != 0 || self.metadata.owner_references.is_none() {
            return false;
        }
        let namespace = kit_plan::meta::namespace(&self.metadata);
        can_launch::is_history(self, &cache.deployments.objects_in(namespace))
    }
}

impl Templated for MachineDeployment {
    fn template(&self) -> &MachineTemplate {
        &self.spec.template
    }

    fn conditions(&self) -> Conditions {
        self.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default()
    }

    fn observed_generation(&self) -> Option<i64> {
        self.status.as_ref()?.observed_generation
    }

    fn is_active(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
    }

    fn is_history(&self, _: &Cache) -> bool {
        false
    }
}
