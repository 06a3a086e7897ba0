//! Health checks: whom they repair, how, and when they hold back.

mod config_map;
mod limits;
mod silence;
mod strategies;
mod verdicts;
pub mod ward;
