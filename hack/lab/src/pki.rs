//! Throwaway certificates for mutual TLS on loopback.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

/// Two directories under one CA, each holding `ca.crt`, `tls.crt` and `tls.key`.
#[derive(Clone, Debug)]
pub struct Pki {
    /// For a server at `localhost` or `127.0.0.1`.
    pub server: PathBuf,
    /// For its client.
    pub client: PathBuf,
}

/// Makes a new CA, and writes `dir/server` and `dir/client`.
pub fn write(dir: impl AsRef<Path>) -> Result<Pki> {
    let pki = Pki { server: dir.as_ref().join("server"), client: dir.as_ref().join("client") };
    let authority = Authority::new()?;
    authority.server(&[])?.write(&pki.server)?;
    authority.client("client", "millwright")?.write(&pki.client)?;
    Ok(pki)
}

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate with its key and its CA, all in PEM.
pub(crate) struct Identity {
    pub(crate) ca: String,
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Authority {
    pub(crate) fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Millwright lab CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    pub(crate) fn server(&self, other_names: &[&str]) -> Result<Identity> {
        let names = ["localhost", "127.0.0.1"].iter().chain(other_names);
        let mut params = CertificateParams::new(Vec::from_iter(names.map(ToString::to_string)))?;
        params.distinguished_name.push(DnType::CommonName, "localhost");
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub(crate) fn client(&self, user: &str, group: &str) -> Result<Identity> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, user);
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<Identity> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.0)?.pem();
        Ok(Identity { ca: self.0.pem(), certificate, key: key.serialize_pem() })
    }
}

impl Identity {
    pub(crate) fn write(&self, dir: &Path) -> Result<()> {
        fs::create_dir_all(dir)
            .and_then(|()| fs::write(dir.join("ca.crt"), &self.ca))
            .and_then(|()| fs::write(dir.join("tls.crt"), &self.certificate))
            .and_then(|()| fs::write(dir.join("tls.key"), &self.key))
            .with_context(|| format!("cannot write certificates to {}", dir.display()))
    }
}
