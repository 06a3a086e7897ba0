//! Every decision about node configuration, as pure functions.
//!
//! ```text
//! ControllerConfig, KubeletConfigs ─ generated ─> MachineConfigs ─ render ─> Config ─ rollout ─> Nodes
//! Config ─┬─ serve ──────────────> Ignition, for a first boot
//!         └─ change, tree, os ───> what a daemon does to a running node
//! ```
//!
//! [`pass::Pass`] puts the controller's work in order, and [`daemon::State`] the daemon's.
//! [`tracker::Tracker`] narrows each pass to the pools that may need something.
//! Nothing here does I/O, reads a clock or draws a random number.

pub mod bootstrap;
pub mod change;
pub mod changeable;
pub mod cluster;
pub mod comeback;
pub mod config;
pub mod coreos;
pub mod daemon;
pub mod drain;
pub mod forecast;
pub mod gates;
pub mod generated;
pub mod grub;
mod ignition;
pub mod layout;
pub mod node;
pub mod openshift;
pub mod os;
pub mod pass;
pub mod pods;
pub mod pool;
mod read;
pub mod render;
pub mod retention;
pub mod serve;
mod settings;
mod step;
pub mod supplied;
pub mod tracker;
pub mod tree;
mod unit;
pub mod user_data;

pub use crate::{
    cluster::{Cluster, Source},
    config::Config,
    step::{Kind, Step, Write},
};
