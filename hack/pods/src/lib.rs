//! A cluster that runs real pods, for testing what `deploy/` installs.
//!
//! ```text
//! test ─> sandbox ─> the same test ─> lab's control plane <─ kubelet ─> containerd ─> runc, CNI
//!                                                         <─ kube-proxy, DNS
//! ```
//!
//! The test runs itself again inside namespaces of its own. There it can reach every pod and
//! Service, and nothing else; all that it starts or writes goes away with them.

mod dns;
mod node;
mod sandbox;
mod steps;
mod system;

pub use node::{Node, PAUSE_IMAGE};
pub use sandbox::{Sandbox, sandboxed};
pub use system::System;
