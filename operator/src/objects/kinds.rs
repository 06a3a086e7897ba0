//! The kinds of object that the operator reads or writes.

use kube::core::{ApiResource, GroupVersionKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Kind {
    pub name: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
    pub is_namespaced: bool,
}

impl Kind {
    const fn namespaced(
        api_version: &'static str,
        name: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { name, api_version, plural, is_namespaced: true }
    }

    const fn global(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { name, api_version, plural, is_namespaced: false }
    }

    pub fn group(&self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn resource(&self) -> ApiResource {
        let version = self.api_version.rsplit('/').next().unwrap_or_default();
        let gvk = GroupVersionKind::gvk(self.group(), version, self.name);
        ApiResource::from_gvk_with_plural(&gvk, self.plural)
    }
}

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const OPENSHIFT: &str = "config.openshift.io/v1";

pub(crate) const CLUSTER_OPERATOR: Kind =
    Kind::global(OPENSHIFT, "ClusterOperator", "clusteroperators");
pub(crate) const CONFIG_MAP: Kind = Kind::namespaced("v1", "ConfigMap", "configmaps");
pub(crate) const DAEMON_SET: Kind = Kind::namespaced("apps/v1", "DaemonSet", "daemonsets");
pub(crate) const DEPLOYMENT: Kind = Kind::namespaced("apps/v1", "Deployment", "deployments");
pub(crate) const HEALTH_CHECK: Kind =
    Kind::namespaced("machine.openshift.io/v1beta1", "MachineHealthCheck", "machinehealthchecks");
pub(crate) const INFRASTRUCTURE: Kind =
    Kind::global(OPENSHIFT, "Infrastructure", "infrastructures");
pub(crate) const LEASE: Kind = Kind::namespaced("coordination.k8s.io/v1", "Lease", "leases");
pub(crate) const MUTATING_WEBHOOK: Kind =
    Kind::global(ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
pub(crate) const NETWORK_POLICY: Kind =
    Kind::namespaced("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
pub(crate) const POD: Kind = Kind::namespaced("v1", "Pod", "pods");
pub(crate) const POLICY: Kind =
    Kind::global(ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
pub(crate) const POLICY_BINDING: Kind = Kind::global(
    ADMISSION,
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
);
pub(crate) const PROXY: Kind = Kind::global(OPENSHIFT, "Proxy", "proxies");
pub(crate) const SECRET: Kind = Kind::namespaced("v1", "Secret", "secrets");
pub(crate) const SERVICE: Kind = Kind::namespaced("v1", "Service", "services");
pub(crate) const VALIDATING_WEBHOOK: Kind =
    Kind::global(ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");

/// Those that it deploys, and so also restores and removes.
pub(crate) const DEPLOYED: [Kind; 10] = [
    POLICY,
    POLICY_BINDING,
    MUTATING_WEBHOOK,
    VALIDATING_WEBHOOK,
    HEALTH_CHECK,
    DAEMON_SET,
    DEPLOYMENT,
    SERVICE,
    NETWORK_POLICY,
    SECRET,
];
