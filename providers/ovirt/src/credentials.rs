//! The credentials Secret.

use actuator_api::{
    Context, Error, ErrorKind, Result, Scope, SecretBytes, SecretPurpose, http, text,
};
use reqwest::{Certificate, Client};
use url::Url;

const LARGEST_CA_FILE: u64 = 1 << 20;

/// All that a session with an engine depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Login {
    /// The API's root, such as `https://engine.example.com/ovirt-engine/api`.
    pub url: Url,
    pub username: String,
    pub password: SecretBytes,
    ca_bundle: String,
    ca_file: String,
    is_insecure: bool,
    cluster_ca_bundle: String,
}

fn unusable(why: impl std::fmt::Display) -> Error {
    ErrorKind::NotAuthorised.because(format!("in the credentials Secret, {why}"))
}

impl Login {
    pub fn read(scope: &Scope) -> Result<Self> {
        let secret = scope.secret(SecretPurpose::Credentials);
        let secret = secret
            .ok_or_else(|| ErrorKind::NotAuthorised.because("there is no credentials Secret"))?;
        let optional = |key| match secret.data.contains_key(key) {
            true => secret.require_text(key).map(str::trim),
            false => Ok(""),
        };
        let is_insecure = match optional("ovirt_insecure")?.to_ascii_lowercase().as_str() {
            "1" | "t" | "true" => true,
            "" | "0" | "f" | "false" => false,
            _ => return Err(unusable("ovirt_insecure is neither true nor false")),
        };
        let url = Url::parse(secret.require_text("ovirt_url")?).ok();
        let url =
            url.filter(|url| url.scheme() == "https" || (is_insecure && url.scheme() == "http"));
        let url =
            url.ok_or_else(|| unusable("ovirt_url is not like https://HOST/ovirt-engine/api"))?;
        Ok(Self {
            url,
            username: secret.require_text("ovirt_username")?.into(),
            password: SecretBytes::new(secret.require_text("ovirt_password")?),
            ca_bundle: optional("ovirt_ca_bundle")?.into(),
            ca_file: optional("ovirt_cafile")?.into(),
            is_insecure,
            cluster_ca_bundle: scope.context.ca_bundle().into(),
        })
    }

    pub fn client(&self, context: &Context) -> Result<Client> {
        if self.is_insecure {
            tracing::warn!("ovirt_insecure is true, so the engine's certificate is not verified");
            let trust_all =
                |builder: reqwest::ClientBuilder| builder.tls_danger_accept_invalid_certs(true);
            return http::client_with(&Context::default(), trust_all);
        }
        let authorities = self.authorities()?;
        http::client_with(context, |builder| builder.tls_certs_merge(authorities))
    }

    /// Beside a bundle, the file is often a path on the machine that installed the cluster.
    fn authorities(&self) -> Result<Vec<Certificate>> {
        let (key, pem) = match (self.ca_bundle.as_str(), self.ca_file.as_str()) {
            ("", "") => return Ok(Vec::new()),
            ("", path) => {
                let found = std::fs::metadata(path).ok();
                let found = found.filter(|file| file.is_file() && file.len() <= LARGEST_CA_FILE);
                let pem = found.and_then(|_| std::fs::read(path).ok());
                let why = "ovirt_cafile is no file of at most 1 MiB that the provider can read";
                ("ovirt_cafile", pem.ok_or_else(|| unusable(why))?)
            }
            (pem, _) => ("ovirt_ca_bundle", pem.into()),
        };
        let pem = text::decode_pem(&pem);
        let found =
            Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
        found.ok_or_else(|| unusable(format!("{key} gives no PEM certificate")))
    }
}
