//! Bootstrap tokens. Each is derived and never read back, so the controller needs no right to read
//! the Secrets of kube-system, and a restart changes no user data.

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use sha2::{Digest as _, Sha256};

/// Where the API server looks for bootstrap tokens. The key lies there too.
pub const NAMESPACE: &str = "kube-system";
/// The name of the Secret that holds the [`Key`].
pub const KEY_SECRET: &str = "millwright-join-key";
/// The group of our tokens. kubeadm has the requests of its own group approved unseen.
pub const GROUP: &str = "system:bootstrappers:millwright";
/// Label on a token's Secret.
pub const MACHINE_UID: &str = "millwright.dev/machine-uid";

/// What every token is derived from.
#[derive(Clone, Copy, PartialEq, derive_more::Debug)]
#[debug("[redacted]")]
pub struct Key(pub [u8; 32]);

/// The public half of a Machine's token. It does not depend on the key, so the token's Secret can be
/// removed without that.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenId(String);

impl TokenId {
    pub fn of(machine_uid: &str) -> Self {
        Self(base36(&Sha256::digest(machine_uid), 6))
    }

    /// Whom the API server takes the token's bearer for.
    pub fn user(&self) -> String {
        format!("system:bootstrap:{}", self.0)
    }

    pub fn secret_name(&self) -> String {
        format!("bootstrap-token-{}", self.0)
    }
}

/// The token of one Machine. It is the same in every attempt, since `kubectl replace` drops the record
/// that counts them.
#[derive(Clone, PartialEq, derive_more::Debug)]
#[debug("{}.[redacted]", id.0)]
pub struct Token {
    id: TokenId,
    secret: String,
    machine_uid: String,
}

/// What a token is good for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Terms {
    pub expires: Timestamp,
    /// Whether cluster-info is signed with it, as `kubeadm join --token` needs. That costs a write.
    pub signs: bool,
}

impl Token {
    pub fn derive(key: &Key, machine_uid: &str) -> Self {
        let mac = Hmac::<Sha256>::new_from_slice(&key.0).expect("HMAC takes a key of any length");
        let mac = mac.chain_update(machine_uid).finalize();
        let secret = base36(&mac.into_bytes(), 16);
        Self { id: TokenId::of(machine_uid), secret, machine_uid: machine_uid.into() }
    }

    /// `ID.SECRET`, for the user data and nothing else.
    pub fn expose(&self) -> String {
        format!("{}.{}", self.id.0, self.secret)
    }

    /// The Secret that makes the API server accept the token. `machine` is its `namespace/name`.
    pub fn to_secret(&self, machine: &str, terms: Terms) -> Secret {
        let Terms { expires, signs } = terms;
        let data = [
            ("token-id", self.id.0.clone()),
            ("token-secret", self.secret.clone()),
            ("expiration", format!("{expires:.0}")),
            ("usage-bootstrap-authentication", "true".into()),
            ("usage-bootstrap-signing", signs.to_string()),
            ("auth-extra-groups", GROUP.into()),
            ("description", format!("Joins the Machine {machine}")),
        ];
        Secret {
            metadata: ObjectMeta {
                name: Some(self.id.secret_name()),
                namespace: Some(NAMESPACE.into()),
                labels: Some([(MACHINE_UID.into(), self.machine_uid.clone())].into()),
                ..ObjectMeta::default()
            },
            type_: Some("bootstrap.kubernetes.io/token".into()),
            string_data: Some(data.into_iter().map(|(key, value)| (key.into(), value)).collect()),
            ..Secret::default()
        }
    }
}

/// The first 128 bits of a hash as `length` digits and lower-case letters, as a token must be.
fn base36(hash: &[u8], length: u32) -> String {
    let number = hash.iter().take(16).fold(0, |sum, byte| sum << 8 | u128::from(*byte));
    let digit = |place| char::from_digit((number / 36_u128.pow(place) % 36) as u32, 36);
    (0..length).filter_map(digit).collect()
}
