//! The planners, on a cluster in memory.

mod bounds;
mod changes;
mod coreos;
mod corpus;
mod drains;
mod generated;
mod grub;
mod layout;
mod membership;
mod narrowing;
mod openshift;
mod reading;
mod released;
mod rendering;
mod rollouts;
mod tuning;
mod world;
