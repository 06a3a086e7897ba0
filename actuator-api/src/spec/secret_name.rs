//! How a providerSpec names a Secret.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Problems, SecretPurpose, SecretRef};

/// A reference to a Secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SecretName {
    /// The Secret's name.
    pub name: String,
    /// If given, it must be the Machine's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

impl SecretName {
    /// Reports a reference that names nothing. `path` is that of the field which holds it.
    pub fn check(&self, path: &str, problems: &mut Problems) {
        if self.name.is_empty() {
            problems.error(format!("{path}.name"), "is missing; give the name of a Secret");
        }
    }

    /// Its entry in [`Spec::secrets`](super::Spec::secrets), unless it names nothing.
    pub fn used_for(&self, purpose: SecretPurpose) -> Option<SecretRef> {
        let namespace = self.namespace.clone().filter(|namespace| !namespace.is_empty());
        (!self.name.is_empty())
            .then(|| SecretRef { namespace, ..SecretRef::new(&self.name, purpose) })
    }
}

/// The answer to [`Spec::secrets`](super::Spec::secrets), for a spec that may name credentials and
/// user data. If it names no credentials, the Secret `default_credentials` is sent where it exists.
pub fn secret_refs(
    credentials: Option<&SecretName>,
    default_credentials: Option<&str>,
    user_data: Option<&SecretName>,
) -> Vec<SecretRef> {
    let optional =
        |name| SecretRef { optional: true, ..SecretRef::new(name, SecretPurpose::Credentials) };
    let credentials = match credentials {
        Some(secret) => secret.used_for(SecretPurpose::Credentials),
        None => default_credentials.map(optional),
    };
    let user_data = user_data.and_then(|secret| secret.used_for(SecretPurpose::UserData));
    credentials.into_iter().chain(user_data).collect()
}
