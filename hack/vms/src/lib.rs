//! Virtual machines that join a kubeadm control plane, for `hack/demo --real` and the slow tests.
//!
//! ```text
//! ControlPlane <─ machine-controller ─> actuator-libvirt ─> libvirtd ─> QEMU ─> kubeadm join
//! ```
//!
//! The guests boot the disks that `hack/tools vms` builds. The control plane listens in libvirtd's
//! network namespace, which has no uplink. All of it needs root.

mod joining;
mod kvm;
mod site;

pub use joining::Certificate;
pub use site::{DEADLINE, Format, MACHINE_SET, Site, obstacle};
