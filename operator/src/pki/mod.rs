//! The certificate authorities, and their rotation.
//!
//! There is one for each role, so that whom a server trusts is said by its `ca.crt` alone, and a
//! provider in any language needs to check no names. Pods see a changed Secret late and not all at
//! once, so a rotation takes three steps, each a sixth of the lifetime after the last:
//!
//! ```text
//! the new CA is trusted ─> it signs ─> the old one is no longer trusted
//! ```

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use kit_plan::time::after;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, Error, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

/// How far a peer's clock may be behind ours.
const SKEW: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Role {
    Server,
    Controller,
    Conformance,
}

/// A certificate and its key, in PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pair {
    pub certificate: String,
    pub key: String,
}

/// All keys and certificates, as they are stored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pki {
    authorities: BTreeMap<Role, Authority>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Authority {
    /// The certificate of the signer before this one, while it is still trusted.
    previous: Option<String>,
    signer: Generation,
    next: Option<Generation>,
    /// When the last step was taken. Steps count from here, so that none is hurried after a pause.
    stepped_at: Timestamp,
    /// What `signer` has issued, by name.
    issued: BTreeMap<String, Pair>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Generation {
    name: String,
    #[serde(flatten)]
    pair: Pair,
    made_at: Timestamp,
    expires_at: Timestamp,
}

impl Pki {
    /// Takes the steps that are due, and leaves a certificate for exactly the `wanted` names.
    pub fn renew(
        &mut self,
        wanted: &[(Role, String)],
        lifetime: Duration,
        now: Timestamp,
    ) -> Result<(), Error> {
        self.authorities.retain(|role, _| wanted.iter().any(|(wanted, _)| wanted == role));
        for (role, authority) in &mut self.authorities {
            authority.step(*role, lifetime, now)?;
            authority.issued.retain(|name, _| wanted.contains(&(*role, name.clone())));
        }
        for (role, name) in wanted {
            let mut authority = match self.authorities.remove(role) {
                Some(authority) => authority,
                None => Authority::new(*role, lifetime, now)?,
            };
            if !authority.issued.contains_key(name) {
                authority.issued.insert(name.clone(), authority.signer.issue(*role, name)?);
            }
            self.authorities.insert(*role, authority);
        }
        Ok(())
    }

    /// When `renew` will next have something to do.
    pub fn due_at(&self, lifetime: Duration) -> Option<Timestamp> {
        self.authorities.values().map(|authority| authority.due_at(lifetime)).min()
    }

    pub fn pair(&self, role: Role, name: &str) -> Option<&Pair> {
        self.authorities.get(&role)?.issued.get(name)
    }

    /// A `ca.crt` that trusts these roles.
    pub fn bundle(&self, roles: &[Role]) -> String {
        let authorities = roles.iter().filter_map(|role| self.authorities.get(role));
        let trusted = authorities.flat_map(|it| {
            let generations = [&it.signer].into_iter().chain(&it.next);
            it.previous.iter().chain(generations.map(|generation| &generation.pair.certificate))
        });
        trusted.map(String::as_str).collect()
    }
}

impl Authority {
    fn new(role: Role, lifetime: Duration, now: Timestamp) -> Result<Self, Error> {
        let signer = Generation::new(role, lifetime, now)?;
        Ok(Self { previous: None, signer, next: None, stepped_at: now, issued: BTreeMap::new() })
    }

    fn due_at(&self, lifetime: Duration) -> Timestamp {
        let Generation { made_at, expires_at, .. } = self.signer;
        // A lifetime that was lengthened does not help the certificates made before.
        let own = Duration::try_from(expires_at.duration_since(made_at)).unwrap_or_default();
        let lifetime = lifetime.min(own);
        match (&self.previous, &self.next) {
            (None, None) => after(made_at, lifetime / 3),
            _ => after(self.stepped_at, lifetime / 6),
        }
        .min(expires_at)
    }

    fn step(&mut self, role: Role, lifetime: Duration, now: Timestamp) -> Result<(), Error> {
        if now < self.due_at(lifetime) {
            return Ok(());
        }
        self.stepped_at = now;
        if let Some(next) = self.next.take().filter(|next| now < next.expires_at) {
            self.previous = Some(std::mem::replace(&mut self.signer, next).pair.certificate);
            self.issued.clear();
        } else if now >= self.signer.expires_at {
            *self = Self::new(role, lifetime, now)?;
        } else {
            self.previous = None;
            if now >= self.due_at(lifetime) {
                self.next = Some(Generation::new(role, lifetime, now)?);
            }
        }
        Ok(())
    }
}

impl Generation {
    fn new(role: Role, lifetime: Duration, now: Timestamp) -> Result<Self, Error> {
        let pair = Pair { certificate: String::new(), key: String::new() };
        let name = format!("Millwright {role:?} CA {}", now.as_second());
        let mut new = Self { name, pair, made_at: now, expires_at: after(now, lifetime) };
        let key = KeyPair::generate()?;
        let certificate = new.own_params().self_signed(&key)?.pem();
        new.pair = Pair { certificate, key: key.serialize_pem() };
        Ok(new)
    }

    fn params(&self, name: &str) -> CertificateParams {
        let time = |at: Timestamp| {
            let since_epoch = Duration::from_secs(at.as_second().max(0).unsigned_abs());
            rcgen::date_time_ymd(1970, 1, 1) + since_epoch
        };
        let mut params = CertificateParams::default();
        (params.not_before, params.not_after) = (time(self.made_at) - SKEW, time(self.expires_at));
        // A common name has at most 64 characters.
        params.distinguished_name.push(DnType::CommonName, name.split('.').next().unwrap_or(name));
        params
    }

    fn own_params(&self) -> CertificateParams {
        let mut params = self.params(&self.name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params
    }

    fn issue(&self, role: Role, name: &str) -> Result<Pair, Error> {
        let mut params = self.params(name);
        params.subject_alt_names = CertificateParams::new([name.into()])?.subject_alt_names;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![match role {
            Role::Server => ExtendedKeyUsagePurpose::ServerAuth,
            Role::Controller | Role::Conformance => ExtendedKeyUsagePurpose::ClientAuth,
        }];
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::new(self.own_params(), KeyPair::from_pem(&self.pair.key)?);
        let key = KeyPair::generate()?;
        Ok(Pair { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }
}

#[cfg(test)]
mod tests;
