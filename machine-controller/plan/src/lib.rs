//! Every decision of the machine controller, as pure functions.
//!
//! ```text
//! (what was observed, now) ─> machine::Memory::next ─> one step, or a typed reason to wait
//! (what was observed)      ─> set::plan             ─> the Machines to make, adopt and remove
//! (what was observed, now) ─> deployment, health    ─> the sets to resize, the Machines to repair
//! (what was observed)      ─> join::judge           ─> whether a JoinConfig can be used
//! (a write, verdicts)      ─> admission::next       ─> a question for a provider, or the response
//! ```
//!
//! Nothing here does I/O, reads a clock or draws a random number, and whoever carries a step out has
//! no choice left to make.

pub mod admission;
mod blocked;
pub mod budget;
pub mod capacity;
pub mod cluster;
pub mod conditions;
pub mod deployment;
mod digest;
pub mod drain;
mod event;
pub mod fleet;
pub mod health;
pub mod join;
pub mod machine;
mod metadata;
pub mod node;
pub mod pace;
pub mod patch;
pub mod place;
mod portion;
pub mod quorum;
pub mod record;
pub mod routing;
pub mod selector;
pub mod set;
mod time;

pub use blocked::Blocked;
pub use digest::Digest;
pub use event::Event;
pub use portion::Portion;
pub use time::{after, backoff, last_tick};
