//! Each test has a control plane of its own. One binary, since linking is slow.

mod addresses;
mod baremetal;
mod clouds;
mod deletion;
mod libvirt;
mod machines;
mod main_job;
mod monitoring;
mod nodelink;
mod operation;
mod promises;
mod providers;
mod rig;
mod sets;
mod takeover;
mod webhook;
