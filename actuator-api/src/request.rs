//! What the controller sends: all that a call needs, so that a provider keeps no state.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    ClaimedAddress, Error, ErrorKind, Instance, InstanceState, Problems, ProviderId, Result,
    Secret, SecretPurpose, Severity, documents, secret, spec, text,
};

/// Defines a string that must not be mixed up with other strings.
macro_rules! text_newtype {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
        pub struct $name(String);

        impl $name {
            /// Wraps the text.
            pub fn new(text: impl Into<String>) -> Self {
                Self(text.into())
            }

            /// The text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }
    };
}
pub(crate) use text_newtype;

text_newtype! {
    /// What goes into the cloud's cluster tag.
    ClusterId
}

/// The longest checkpoint that the controller stores.
pub const MAX_CHECKPOINT_BYTES: usize = 4096;

/// A call about one Machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    /// Whom it is about.
    pub machine: Machine,
    /// The try at making its instance.
    pub attempt: Attempt,
    /// Its spec, Secrets and cluster.
    pub scope: Scope,
}

/// The Machine that a call is about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    /// Its namespace.
    pub namespace: String,
    /// Its name, which a later Machine may have too.
    pub name: String,
    /// Its UID, which proves ownership of an instance.
    pub uid: String,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
    /// `None` until a reply has given it.
    pub provider_id: Option<ProviderId>,
    /// `status.providerStatus` as last stored.
    pub provider_status: Option<serde_json::Value>,
    /// For a create only: one for each of the spec's address claims.
    pub claimed_addresses: Vec<ClaimedAddress>,
}

/// One try at making an instance.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attempt {
    /// From 1; zero when this controller has sent no create.
    pub number: u32,
    /// Set for a create. Past this time the provider starts nothing new.
    pub not_after: Option<Timestamp>,
    /// The last checkpoint that a reply gave; empty if none has.
    pub checkpoint: String,
}

/// What any call to the cloud needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    /// `providerSpec.value`, as the user wrote it.
    pub spec_json: String,
    /// Just the Secrets that this call needs.
    pub secrets: Vec<Secret>,
    /// The cluster.
    pub context: Context,
    /// The namespace of the Machines that the call is for.
    pub namespace: String,
}

impl Scope {
    /// The first Secret sent for this purpose.
    pub fn secret(&self, purpose: SecretPurpose) -> Option<&Secret> {
        self.secrets.iter().find(|secret| secret.purpose == purpose)
    }

    /// Blanks out whatever the error quotes of this scope's Secrets: clouds like to echo a request.
    pub fn redact(&self, mut error: Error) -> Error {
        error.code = secret::redact(error.code, &self.secrets);
        error.message = secret::redact(error.message, &self.secrets);
        error
    }

    /// The same for the words about an instance that are shown on its Machine.
    #[doc(hidden)]
    pub fn redact_instance(&self, instance: &mut Instance) {
        if let InstanceState::Failed(cause) = &mut instance.state {
            *cause = self.redact(cause.clone());
        }
        instance.waiting_for =
            instance.waiting_for.take().map(|text| secret::redact(text, &self.secrets));
    }
}

/// What is known about the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context {
    /// Empty only when a file is validated offline.
    pub cluster_id: ClusterId,
    /// Those of the [`documents`](crate::documents) asked for that this cluster has.
    pub documents: BTreeMap<String, String>,
}

impl Context {
    /// The PEM certificates that the cluster trusts besides the system's. Empty if it has none.
    pub fn ca_bundle(&self) -> &str {
        self.documents.get(documents::CA_BUNDLE).map_or("", |pem| text::decode_str(pem))
    }

    /// One cloud's part of the Infrastructure's `status.platformStatus`, such as `aws`, read as Go
    /// would. The default where there is none. What cannot be read is an error: an endpoint that was
    /// passed over would send credentials to the wrong host.
    pub fn platform_status<T>(&self, platform: &str) -> Result<T>
    where
        T: Default + serde::de::DeserializeOwned + schemars::JsonSchema,
    {
        let unreadable = |why: String| {
            ErrorKind::Unavailable.because(format!("the Infrastructure is unreadable: {why}"))
        };
        let Some(json) = self.documents.get(documents::INFRASTRUCTURE) else {
            return Ok(T::default());
        };
        let mut whole: serde_json::Value = serde_json::from_str(text::decode_str(json))
            .map_err(|error| unreadable(error.to_string()))?;
        let part = whole.pointer_mut(&format!("/status/platformStatus/{platform}"));
        let mut problems = Problems::default();
        let status =
            spec::decode(part.map(serde_json::Value::take).unwrap_or_default(), &mut problems);
        match problems.of(Severity::Error).next() {
            Some(p) => {
                Err(unreadable(format!("platformStatus.{platform}.{}: {}", p.path, p.message)))
            }
            None => Ok(status),
        }
    }
}
