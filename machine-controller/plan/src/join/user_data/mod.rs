//! The two formats of user data, and putting the user's own part before the join.

pub(super) mod cloud_init;
pub(super) mod ignition;

use std::{collections::BTreeMap, io::Read};

use actuator_api::{SecretBytes, UserData};
use flate2::read::MultiGzDecoder;
use machine_api::join::Format;

use crate::Digest;

/// As much as a Secret holds, and more than any cloud takes.
pub(super) const MOST_BYTES: u64 = 1 << 20;

/// Files that only root may read, and a systemd unit to enable and start.
pub(super) struct Installation {
    /// Each path with its text, which ends in a newline.
    pub files: Vec<(&'static str, String)>,
    /// Its name and text.
    pub unit: (&'static str, &'static str),
}

/// When our part of the user data joins.
#[derive(Clone, Copy)]
pub(super) enum Start {
    AtOnce,
    /// It installs a unit, which waits for the user's part to end.
    ThroughUnit,
}

/// What the Secret with a JoinConfig's name holds.
#[derive(Default, derive_more::Debug)]
#[debug("[redacted]")]
pub(super) struct OwnPart {
    /// Empty if the user has no user data.
    text: String,
    /// Passed on, since providers read switches such as `disableTemplating` there.
    pub other_keys: BTreeMap<String, SecretBytes>,
}

impl OwnPart {
    /// An error completes "Secret NAME …", and never quotes the Secret.
    pub fn read(secret: Option<BTreeMap<String, SecretBytes>>) -> Result<Self, String> {
        let Some(mut other_keys) = secret else { return Ok(Self::default()) };
        let given = other_keys.remove(UserData::KEY).ok_or("has no key userData")?;
        let mut bytes = given.expose().to_vec();
        // cloud-init takes gzip, which is what Terraform writes by default.
        if bytes.starts_with(&[0x1f, 0x8b]) {
            bytes.clear();
            let unpacked =
                MultiGzDecoder::new(given.expose()).take(MOST_BYTES + 1).read_to_end(&mut bytes);
            if unpacked.map_err(|_| "holds gzip data that is damaged")? as u64 > MOST_BYTES {
                return Err("holds gzip data that unpacks to more than 1 MiB".into());
            }
        }
        let text = str::from_utf8(&bytes).map_err(|_| "is not UTF-8 text; save it as UTF-8")?;
        Ok(Self { text: tidy(text), other_keys })
    }

    pub fn digest(&self) -> Digest {
        let others =
            self.other_keys.iter().flat_map(|(key, value)| [key.as_bytes(), value.expose()]);
        Digest::of(others.chain([self.text.as_bytes()]))
    }
}

/// Without what editors add, and with which a guest would not know the text for what it is.
pub(super) fn tidy(text: &str) -> String {
    actuator_api::text::decode_str(text).trim_start().replace("\r\n", "\n")
}

/// User data that does what the user's own part says, and then joins.
pub(super) fn combine(
    format: Format,
    own: &OwnPart,
    join: String,
    start: Start,
) -> Result<String, String> {
    match format {
        _ if own.text.is_empty() => Ok(join),
        Format::CloudInit => cloud_init::combine(&own.text, &join, start),
        Format::Ignition => ignition::combine(&own.text, &join),
    }
}
