//! What the planners of any Kubernetes controller of ours share. It knows nothing of Machines.
//!
//! ```text
//! Raw ─> Parsed ─> a planner ─> patches, Conditions, Events, a Report, a drain's next step
//! ```
//!
//! Nothing here does I/O, reads a clock or draws a random number.

mod condition;
pub mod drain;
mod event;
mod failure;
pub mod meta;
mod node;
pub mod patch;
pub mod pdb;
mod portion;
mod raw;
mod report;
mod scope;
pub mod selector;
pub mod text;
pub mod time;

pub use actuator_api::names;

pub use crate::{
    condition::{Condition, Conditions, WAITING, Why},
    event::{Event, reference},
    failure::Failure,
    portion::Portion,
    raw::{Parsed, Raw, key, kind, namespace_of},
    report::Report,
    scope::Scope,
};
