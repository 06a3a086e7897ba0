//! TLS from a directory laid out like a Kubernetes Secret, which may change while it is in use.
//!
//! ```text
//! ca.crt, tls.crt, tls.key ─> Reloading ─┬─> the client's channel
//!                                        └─> Identity ─┬─> Acceptor ─> connections
//!                                                Port ─┘
//! ```

mod acceptor;
mod files;
mod port;
mod reloading;

#[cfg(feature = "client")]
pub(crate) use self::reloading::Reloading;
pub use self::{
    acceptor::{Acceptor, Connection, Identity},
    port::Port,
};
