//! Each test has a control plane of its own. One binary, since linking is slow.

mod addresses;
mod baremetal;
mod capacity;
mod cli;
mod clouds;
mod cluster;
mod deletion;
mod deployments;
mod fallback;
mod fencing;
mod health;
mod libvirt;
mod machines;
mod main_job;
mod monitoring;
mod nodelink;
mod operation;
mod orphans;
mod promises;
mod propagation;
mod providers;
mod replacement;
mod rig;
mod sets;
mod takeover;
mod webhook;
