//! The planners, on a cluster in memory.

mod changes;
mod corpus;
mod generated;
mod reading;
mod released;
mod rendering;
mod rollouts;
mod world;
