//! One reading of a directory's certificates, with errors that name the file.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use actuator_api_text::decode_pem;
use rustls::{
    RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use crate::Error;

/// A file that cannot be read is an error only to whoever needs it.
#[derive(PartialEq)]
pub struct Files {
    ca: PemFile,
    crt: PemFile,
    key: PemFile,
}

/// The CAs that a client trusts and the identity that it presents, in PEM.
pub struct ClientPem<'a> {
    pub ca: &'a str,
    pub crt: &'a str,
    pub key: &'a str,
}

pub(crate) fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

impl Files {
    pub(crate) fn read(dir: &Path) -> Self {
        let [ca, crt, key] = ["ca.crt", "tls.crt", "tls.key"].map(|name| PemFile::read(dir, name));
        Self { ca, crt, key }
    }

    /// The CAs of `ca.crt`.
    pub(crate) fn roots(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        match roots.add_parsable_certificates(self.ca.certificates()?) {
            (0, _) => Err(self.ca.error("holds no valid certificate")),
            _ => Ok(roots),
        }
    }

    /// `tls.crt` and `tls.key`, if they belong together.
    pub(crate) fn certified_key(&self) -> Result<CertifiedKey, Error> {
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

    /// The three files, checked. tonic's own errors name no file, and it passes over a bad CA.
    pub fn for_client(&self) -> Result<ClientPem<'_>, Error> {
        self.roots()?;
        self.certified_key()?;
        // An error only says that a provider was installed before.
        let _ = Arc::unwrap_or_clone(crypto()).install_default();
        Ok(ClientPem { ca: self.ca.text()?, crt: self.crt.text()?, key: self.key.text()? })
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
        let text =
            std::fs::read(&path).map(|bytes| decode_pem(&bytes)).map_err(|error| error.to_string());
        Self { path, text }
    }

    fn text(&self) -> Result<&str, Error> {
        self.text.as_deref().map_err(|why| self.error(why))
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let all = CertificateDer::pem_slice_iter(self.text()?.as_bytes());
        match all.collect::<Result<Vec<_>, _>>() {
            Ok(all) if all.is_empty() => Err(self.error("holds no certificate in PEM")),
            Ok(all) => Ok(all),
            Err(_) => Err(self.error("is cut short, or is not PEM")),
        }
    }

    fn error(&self, cause: impl fmt::Display) -> Error {
        Error::new(self.path.display(), cause)
    }
}
