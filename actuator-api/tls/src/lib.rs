//! TLS from a directory laid out like a Kubernetes Secret, which may change while it is in use.
//!
//! ```text
//! ca.crt, tls.crt, tls.key ─> Reloading ─┬─> the client's channel
//!                                        └─> Identity ─┬─> Acceptor ─> connections
//!                                                Port ─┘
//! ```
//!
//! This crate is internal to Millwright, and may change in any release.

mod acceptor;
mod files;
mod port;
mod reloading;

use std::fmt::Display;

pub use self::{
    acceptor::{Acceptor, Connection, Identity},
    files::{ClientPem, Files},
    port::Port,
    reloading::Reloading,
};

/// Why a set of certificates cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    /// `subject` is the file or address at fault.
    pub fn new(subject: impl Display, cause: impl Display) -> Self {
        Self(format!("{subject}: {cause}"))
    }
}
