//! Every decision of the machine controller, as pure functions.
//!
//! ```text
//! (what was observed, now) ─> machine::Memory::next ─> one step, or a typed reason to wait
//! (what was observed)      ─> set::plan             ─> the Machines to make, adopt and remove
//! (a write, verdicts)      ─> admission::next       ─> a question for a provider, or the response
//! ```
//!
//! Nothing here does I/O, reads a clock or draws a random number, and whoever carries a step out has
//! no choice left to make.

pub mod admission;
mod blocked;
pub mod conditions;
mod digest;
pub mod drain;
mod event;
pub mod machine;
mod metadata;
pub mod node;
pub mod pace;
mod patch;
pub mod record;
pub mod routing;
pub mod set;
mod time;

pub use blocked::Blocked;
pub use digest::Digest;
pub use event::Event;
pub use time::backoff;
