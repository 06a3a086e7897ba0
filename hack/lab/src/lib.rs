//! Starts real Kubernetes control planes on loopback, for tests and the demo.
//!
//! ```text
//! hack/tools ─> etcd <─ kube-apiserver <─ controller manager, scheduler, each Process under test
//! ```
//!
//! Every process and directory goes away with the value that owns it, or else with the program
//! that made it, however that ends.

pub mod audit;
mod blank;
mod cluster;
mod components;
mod definitions;
mod gateway;
mod kubeconfig;
mod locate;
pub mod pki;
mod process;
mod ready;
mod scratch;
mod server;
mod skip;
mod spares;
mod wait;
mod watchdog;

pub use cluster::{Cluster, ClusterBuilder};
pub use definitions::schemaless_crd;
pub use gateway::{Fault, Gateway};
pub use locate::{binary, corpus, free_port, repo_root, tools};
pub use nix::sys::signal::Signal;
pub use process::{Process, output};
pub use scratch::Scratch;
pub use skip::skip;
pub use wait::eventually;
