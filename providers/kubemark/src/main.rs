//! A provider whose servers are hollow: they register Nodes and take pods, but run nothing. On
//! request it misbehaves as real clouds do.
//!
//! ```text
//! call ─> actuator ─> cloud ─> one ConfigMap per instance ─> kubelet ─> Node, Lease, pod statuses
//!            └─ spec, translate, errors (pure)
//! ```

mod actuator;
mod cloud;
mod errors;
mod flags;
mod health;
mod kubelet;
mod kubernetes;
mod record;
mod spec;
mod static_machine;
mod translate;

fn main() -> std::process::ExitCode {
    actuator_api::main(actuator::Kubemark::start)
}
