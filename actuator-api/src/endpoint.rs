//! Where a provider listens.

use std::{fmt, path::PathBuf, str::FromStr};

use tonic::transport::Uri;

/// A provider's address. Requests carry Secrets, so there is no plain-text TCP.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Endpoint {
    /// `unix:///run/aws.sock`
    #[display("unix://{}", _0.display())]
    Unix(PathBuf),
    /// `https://host:port`, with mutual TLS. Holds `host:port`.
    #[display("https://{_0}")]
    Tls(String),
}

/// Why a provider cannot be served or dialled.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TransportError(String);

impl TransportError {
    pub(crate) fn new(subject: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self(format!("{subject}: {cause}"))
    }

    #[cfg(any(feature = "client", feature = "serve"))]
    pub(crate) fn tls(error: actuator_api_tls::Error) -> Self {
        Self(error.to_string())
    }
}

impl FromStr for Endpoint {
    type Err = TransportError;

    fn from_str(url: &str) -> Result<Self, TransportError> {
        if let Some(path) = url.strip_prefix("unix://").filter(|path| !path.is_empty()) {
            return Ok(Self::Unix(path.into()));
        }
        let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("https"));
        let is_bare = |uri: &&Uri| uri.path() == "/" && !url.contains(['@', '?', '#']);
        match uri.as_ref().filter(is_bare).and_then(Uri::authority) {
            Some(authority) if authority.port().is_some() => Ok(Self::Tls(authority.to_string())),
            _ => Err(TransportError::new(url, "expected unix:///PATH or https://HOST:PORT")),
        }
    }
}

#[cfg(any(feature = "client", feature = "serve"))]
impl Endpoint {
    /// The directory of certificates, which an `https` endpoint must be given.
    pub(crate) fn require_dir<T>(&self, tls_dir: Option<T>) -> Result<T, TransportError> {
        tls_dir.ok_or_else(|| {
            TransportError::new(self, "needs --tls-dir, holding ca.crt, tls.crt and tls.key")
        })
    }
}

/// The innermost cause of an error: tonic's outer ones say only "transport error".
#[cfg(any(feature = "client", feature = "cloud", feature = "serve"))]
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
