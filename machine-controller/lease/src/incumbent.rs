//! The Leases of OpenShift's own machine controllers, which must never run beside ours.

use k8s_openapi::api::coordination::v1::Lease;

use crate::{OURS, holder};

pub const LEASES: &[&str] = &[
    "cluster-api-provider-healthcheck-leader",
    "cluster-api-provider-libvirt-leader",
    "cluster-api-provider-machineset-leader",
    "cluster-api-provider-nodelink-leader",
    "cluster-api-provider-openstack-leader",
    "cluster-api-provider-ovirt-leader",
    "cluster-api-provider-vsphere-leader",
    "controller-leader-election-capbm",
];

/// The Lease's holder, if it has one that is not a process of Millwright's.
pub fn foreign_holder(lease: &Lease) -> Option<&str> {
    Some(holder(lease)).filter(|holder| !holder.is_empty() && !holder.starts_with(OURS))
}
