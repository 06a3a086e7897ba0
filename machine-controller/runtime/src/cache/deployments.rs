//! MachineDeployments in the cache.

use std::sync::Arc;

use kube::{Client, runtime::watcher::Config};
use machine_api::deployment::{MachineDeployment, MachineDeploymentSpec, MachineDeploymentStatus};

use super::{
    Cache, Cached, Held, Identity, Loose, kinds::listed_into, loose::parts, scoped, store::Indexed,
    watch::Need,
};

parts! { MachineDeployment: MachineDeploymentSpec, MachineDeploymentStatus; }

impl Indexed for Held<MachineDeployment> {}

impl Cache {
    /// A cluster that has only OpenShift's definitions does not serve them.
    pub(super) fn follow_deployments(self: &Arc<Self>, client: &Client, namespace: &str) {
        let api = scoped::<Loose<MachineDeployment>>(client, namespace);
        self.follow("MachineDeployments", api, Config::default(), Need::Optional);
    }
}

impl Cached for Loose<MachineDeployment> {
    listed_into!(cache => cache.deployments.store());

    fn put(self, cache: &Cache) {
        cache.deployments.put((&self.object.metadata).into(), self.into());
    }

    fn remove(id: &Identity, cache: &Cache) {
        cache.deployments.remove(id);
    }
}
