//! How a Machine's instance becomes a Node.
//!
//! ```text
//! JoinConfig, cluster-info, the user's Secret ─> Usable ─ frozen for one attempt ─> Recipe
//! Recipe, Token ─> user data ─> the instance's kubelet ─> Csr ─ approval ─> Node
//! ```
//!
//! The steps that a Machine takes with these are in `machine/joining`.

pub(crate) mod approval;
mod config;
mod csr;
mod destination;
mod kubeadm;
mod recipe;
mod template;
pub mod token;
mod user_data;

use std::sync::Arc;

use machine_api::{Machine, join::JoinConfig};

pub(crate) use self::csr::NODE_PREFIX;
pub use self::{
    config::{Observed, Timing, Usable, Verdict, judge, report},
    csr::{Csr, Outcome, Signer},
    recipe::Recipe,
};

/// Look-ups in the caches that joining needs.
pub trait Joins {
    fn config(&self, namespace: &str, name: &str) -> Option<Arc<JoinConfig>>;
    /// Those of every namespace.
    fn configs(&self) -> Vec<Arc<JoinConfig>>;
    /// The kubeconfig in the ConfigMap kube-public/cluster-info.
    fn cluster_info(&self) -> Option<Arc<str>>;
    /// The addresses of the Service `kubernetes`, at which pods reach the API server.
    fn api_service_ips(&self) -> Vec<String>;
    /// `None` until the JoinConfig, its Secret and cluster-info have been judged as they are now.
    fn verdict(&self, config: &JoinConfig) -> Option<Verdict>;
    /// `None` until a JoinConfig has needed it.
    fn key(&self) -> Option<token::Key>;
    /// The kubelet certificate requests that this user made.
    fn requests_from(&self, user: &str) -> Vec<Arc<Csr>>;
    /// The kubelet certificate requests whose subject is the Node of this name.
    fn requests_for(&self, node: &str) -> Vec<Arc<Csr>>;
    /// The Machines, of any namespace, that have this name, or whose instance or Node has.
    fn machines_named(&self, name: &str) -> Vec<Arc<Machine>>;
    /// The Machines, of any namespace, that have this internal or external IP address.
    fn machines_at(&self, ip: &str) -> Vec<Arc<Machine>>;
}
