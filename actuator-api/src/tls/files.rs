//! One reading of a directory's certificates, with errors that name the file.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use crate::TransportError;

/// A file that cannot be read is an error only to whoever needs it.
#[derive(PartialEq)]
pub(crate) struct Files {
    ca: PemFile,
    crt: PemFile,
    key: PemFile,
}

pub(super) fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

impl Files {
    pub(super) fn read(dir: &Path) -> Self {
        let [ca, crt, key] = ["ca.crt", "tls.crt", "tls.key"].map(|name| PemFile::read(dir, name));
        Self { ca, crt, key }
    }

    /// The CAs of `ca.crt`.
    pub(super) fn roots(&self) -> Result<RootCertStore, TransportError> {
        let mut roots = RootCertStore::empty();
        match roots.add_parsable_certificates(self.ca.certificates()?) {
            (0, _) => Err(self.ca.error("holds no valid certificate")),
            _ => Ok(roots),
        }
    }

    /// `tls.crt` and `tls.key`, if they belong together.
    pub(super) fn certified_key(&self) -> Result<CertifiedKey, TransportError> {
        let Self { crt, key, .. } = self;
        let chain = crt.certificates()?;
        let private = PrivateKeyDer::from_pem_slice(key.text()?.as_bytes())
            .map_err(|_| key.error("holds no unencrypted private key in PEM"))?;
        CertifiedKey::from_der(chain, private, &crypto()).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => key.error("is not the key of tls.crt"),
            rustls::Error::InvalidCertificate(_) => crt.error(error),
            _ => key.error(error),
        })
    }

    /// The CAs to trust and the identity to present, as tonic takes them.
    #[cfg(feature = "client")]
    pub(crate) fn for_client(&self) -> Result<tonic::transport::ClientTlsConfig, TransportError> {
        use tonic::transport::{Certificate, ClientTlsConfig, Identity};
        // tonic's own errors name no file, and it passes over a CA that it cannot read.
        self.roots()?;
        self.certified_key()?;
        // An error only says that a provider was installed before.
        let _ = Arc::unwrap_or_clone(crypto()).install_default();
        Ok(ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(self.ca.text()?))
            .identity(Identity::from_pem(self.crt.text()?, self.key.text()?)))
    }
}

#[derive(PartialEq)]
struct PemFile {
    path: PathBuf,
    text: Result<String, String>,
}

impl PemFile {
    fn read(dir: &Path, name: &str) -> Self {
        let path = dir.join(name);
        let text = std::fs::read(&path)
            .map(|bytes| String::from_utf8_lossy(&bytes).replace('\u{feff}', ""))
            .map_err(|error| error.to_string());
        Self { path, text }
    }

    fn text(&self) -> Result<&str, TransportError> {
        self.text.as_deref().map_err(|why| self.error(why))
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TransportError> {
        let all = CertificateDer::pem_slice_iter(self.text()?.as_bytes());
        match all.collect::<Result<Vec<_>, _>>() {
            Ok(all) if all.is_empty() => Err(self.error("holds no certificate in PEM")),
            Ok(all) => Ok(all),
            Err(_) => Err(self.error("is cut short, or is not PEM")),
        }
    }

    fn error(&self, cause: impl fmt::Display) -> TransportError {
        TransportError::new(self.path.display(), cause)
    }
}
