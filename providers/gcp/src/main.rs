//! Millwright's provider for Google Compute Engine.
//!
//! ```text
//! actuator ─> launch, upkeep, removal ─> site (where the instance lives) ─> client ─> Compute Engine
//!             spec ─> request                                               errors, report <─┘
//! ```

mod actuator;
mod balancers;
mod client;
mod cluster;
mod credentials;
mod errors;
mod flags;
mod launch;
mod metadata;
mod names;
mod notice;
mod removal;
mod report;
mod request;
mod site;
mod spec;
mod upkeep;

fn main() -> std::process::ExitCode {
    actuator_termination::main(async |flags| anyhow::Ok(actuator::Gcp::new(flags)))
}
