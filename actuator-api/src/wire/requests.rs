//! Conversions of what the controller sends.

use jiff::Timestamp;

use super::{given, v1};
use crate::{
    Attempt, ClaimedAddress, ClusterId, Context, Machine, ProviderId, Request, Scope, Secret,
    SecretBytes, SecretPurpose,
};

/// Converts between [`Request`] and a message that has its three fields.
macro_rules! request_messages {
    ($($message:ident $({ $extra:ident })?),+) => {$(
        impl From<Request> for v1::$message {
            fn from(request: Request) -> Self {
                Self {
                    machine: Some(request.machine.into()),
                    attempt: Some(request.attempt.into()),
                    scope: Some(request.scope.into()),
                    $($extra: Default::default(),)?
                }
            }
        }

        impl From<v1::$message> for Request {
            fn from(message: v1::$message) -> Self {
                Self {
                    machine: message.machine.unwrap_or_default().into(),
                    attempt: message.attempt.unwrap_or_default().into(),
                    scope: message.scope.unwrap_or_default().into(),
                }
            }
        }
    )+};
}

request_messages!(
    CreateRequest,
    ExistsRequest,
    UpdateRequest,
    DeleteRequest { volumes_attached },
    SetPowerRequest { power }
);

impl From<Machine> for v1::Machine {
    fn from(machine: Machine) -> Self {
        let claimed = machine.claimed_addresses.into_iter().map(|claimed| v1::ClaimedAddress {
            key: claimed.key,
            address: claimed.address.to_string(),
            prefix: claimed.prefix.into(),
            gateway: claimed.gateway.map(|gateway| gateway.to_string()).unwrap_or_default(),
        });
        Self {
            namespace: machine.namespace,
            name: machine.name,
            uid: machine.uid,
            labels: machine.labels,
            annotations: machine.annotations,
            provider_id: machine.provider_id.unwrap_or_default().to_string(),
            provider_status_json: machine
                .provider_status
                .map(|s| s.to_string())
                .unwrap_or_default(),
            claimed_addresses: claimed.collect(),
        }
    }
}

impl From<v1::Machine> for Machine {
    fn from(machine: v1::Machine) -> Self {
        // A provider must check anyway that each of its claims has an address.
        let claimed = machine.claimed_addresses.iter().filter_map(|c| {
            ClaimedAddress::parse(&c.key, &c.address, c.prefix.into(), &c.gateway).ok()
        });
        Self {
            namespace: machine.namespace,
            name: machine.name,
            uid: machine.uid,
            labels: machine.labels,
            annotations: machine.annotations,
            provider_id: given(machine.provider_id).map(ProviderId::new),
            provider_status: serde_json::from_str(&machine.provider_status_json).ok(),
            claimed_addresses: claimed.collect(),
        }
    }
}

impl From<Attempt> for v1::Attempt {
    fn from(attempt: Attempt) -> Self {
        let not_after = attempt.not_after.map(|time| std::time::SystemTime::from(time).into());
        Self { number: attempt.number, not_after, checkpoint: attempt.checkpoint }
    }
}

impl From<v1::Attempt> for Attempt {
    fn from(attempt: v1::Attempt) -> Self {
        let not_after = attempt.not_after.and_then(|t| Timestamp::new(t.seconds, t.nanos).ok());
        Self { number: attempt.number, not_after, checkpoint: attempt.checkpoint }
    }
}

impl From<Scope> for v1::Scope {
    fn from(scope: Scope) -> Self {
        let secrets = scope.secrets.into_iter().map(|secret| v1::Secret {
            name: secret.name,
            purpose: secret.purpose.into(),
            data: secret.data.into_iter().map(|(k, v)| (k, v.expose().to_vec())).collect(),
        });
        Self {
            spec_json: scope.spec_json,
            secrets: secrets.collect(),
            context: Some(scope.context.into()),
            namespace: scope.namespace,
        }
    }
}

impl From<v1::Scope> for Scope {
    fn from(scope: v1::Scope) -> Self {
        let secrets = scope.secrets.into_iter().map(|secret| Secret {
            name: secret.name,
            purpose: SecretPurpose::from_wire(secret.purpose),
            data: secret.data.into_iter().map(|(k, v)| (k, SecretBytes::new(v))).collect(),
        });
        Self {
            spec_json: scope.spec_json,
            secrets: secrets.collect(),
            context: scope.context.unwrap_or_default().into(),
            namespace: scope.namespace,
        }
    }
}

impl From<Context> for v1::Context {
    fn from(context: Context) -> Self {
        Self { cluster_id: context.cluster_id.to_string(), documents: context.documents }
    }
}

impl From<v1::Context> for Context {
    fn from(context: v1::Context) -> Self {
        Self { cluster_id: ClusterId::new(context.cluster_id), documents: context.documents }
    }
}
