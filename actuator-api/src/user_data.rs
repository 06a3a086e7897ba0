//! What an instance boots with: its format, and the errors for user data that cannot be delivered.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use crate::{Error, ErrorKind, Result, Scope, Secret, SecretPurpose, text};

/// The `userData` of a call's Secret.
#[derive(Clone, Copy)]
pub struct UserData<'a> {
    secret: &'a Secret,
    bytes: &'a [u8],
}

/// What kind of user data it is, and so which program in the guest reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UserDataFormat {
    /// An Ignition configuration.
    Ignition,
    /// A `#cloud-config` for cloud-init.
    CloudConfig,
    /// Other text that cloud-init knows by its first line, such as `#!` or `#include`.
    CloudInitPart,
    /// A MIME message for cloud-init, usually multipart.
    Mime,
    /// Compressed with gzip, which cloud-init unpacks.
    Gzip,
    /// None of these, such as a script with no `#!` line, or PowerShell.
    Unknown,
}

impl UserDataFormat {
    /// Tells the formats apart as cloud-init does, except that a BOM and UTF-16 are decoded first.
    pub fn of(bytes: &[u8]) -> Self {
        /// How far cloud-init looks for a MIME header.
        const HEAD_BYTES: usize = 4096;
        const MIME_HEADER: &[u8] = b"mime-version:";
        const PARTS: [&str; 7] = [
            "#!",
            "#include",
            "#part-handler",
            "#cloud-boothook",
            "#cloud-config-archive",
            "#cloud-config-jsonp",
            "## template:",
        ];
        let decoded = text::decode(bytes);
        let text = decoded.as_deref().map_or(bytes, str::as_bytes).trim_ascii_start();
        let head = text[..text.len().min(HEAD_BYTES)].to_ascii_lowercase();
        let is_ignition = |config: BTreeMap<String, IgnoredAny>| config.contains_key("ignition");
        if bytes.starts_with(b"\x1f\x8b") {
            Self::Gzip
        } else if serde_json::from_slice(text).is_ok_and(is_ignition) {
            Self::Ignition
        } else if PARTS.iter().any(|start| head.starts_with(start.as_bytes())) {
            Self::CloudInitPart
        } else if head.starts_with(b"#cloud-config") {
            Self::CloudConfig
        } else if head.split(|byte| *byte == b'\n').any(|line| line.starts_with(MIME_HEADER)) {
            Self::Mime
        } else {
            Self::Unknown
        }
    }

    /// Whether cloud-init acts on it.
    pub fn is_cloud_init(self) -> bool {
        !matches!(self, Self::Ignition | Self::Unknown)
    }
}

impl Scope {
    /// The user data that came with this call. Without any, the error waits for the Secret.
    pub fn user_data(&self) -> Result<UserData<'_>> {
        let secret = self.secret(SecretPurpose::UserData);
        let missing = || ErrorKind::Unavailable.because("the user data Secret is missing");
        UserData::of(secret.ok_or_else(missing)?)
    }
}

impl<'a> UserData<'a> {
    /// The Secret's key that holds it.
    pub const KEY: &'static str = "userData";

    /// The user data in `secret`.
    pub fn of(secret: &'a Secret) -> Result<Self> {
        Ok(Self { secret, bytes: secret.require(Self::KEY)?.expose() })
    }

    /// The Secret that it is in.
    pub fn secret(&self) -> &'a Secret {
        self.secret
    }

    /// The bytes as they are stored, to be handed to the cloud and nothing else.
    pub fn expose(&self) -> &'a [u8] {
        self.bytes
    }

    /// The bytes as the guest needs them. Neither cloud-init nor Ignition reads a BOM or UTF-16, and
    /// a `#!` line that ends in CRLF names no interpreter, so text becomes plain UTF-8. Binary data,
    /// the line ends of MIME bodies, and formats that are not known stay as they are.
    pub fn for_guest(&self) -> Vec<u8> {
        let Ok(text) = text::decode(self.bytes) else { return self.bytes.to_vec() };
        let is_from_windows = text.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r'));
        match self.format() {
            UserDataFormat::Unknown => self.bytes.to_vec(),
            UserDataFormat::CloudConfig | UserDataFormat::CloudInitPart if is_from_windows => {
                text.replace("\r\n", "\n").into()
            }
            _ => text.into_owned().into(),
        }
    }

    /// Its format.
    pub fn format(&self) -> UserDataFormat {
        UserDataFormat::of(self.bytes)
    }

    /// An error that names the Secret or JoinConfig and goes on with `why`, such as "is not UTF-8".
    /// Either can be mended, so the error waits for that and never fails the Machine.
    pub fn unusable(&self, why: impl std::fmt::Display) -> Error {
        let kind = if self.secret.is_generated() { "JoinConfig" } else { "Secret" };
        let name = &self.secret.name;
        ErrorKind::Unavailable.because(format!("the user data of {kind} {name} {why}"))
    }

    /// Refuses user data whose `size`, as `cloud` counts it, is over that cloud's `limit`.
    pub fn require_fit(&self, size: usize, limit: usize, cloud: &str) -> Result<()> {
        if size > limit {
            return Err(self.unusable(format!("is {size} bytes; {cloud} takes at most {limit}")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{UserDataFormat::*, *};
    use crate::SecretBytes;

    fn holding(bytes: &[u8]) -> Secret {
        let data = [(UserData::KEY.into(), SecretBytes::new(bytes))].into();
        Secret { name: "s".into(), purpose: SecretPurpose::UserData, data }
    }

    #[test]
    fn a_format_is_known_by_how_it_begins() {
        for (bytes, format) in [
            (&b"\xef\xbb\xbf {\"ignition\": {}}\r\n"[..], Ignition),
            (b"\n#Cloud-Config\nusers: []", CloudConfig),
            (b"#cloud-config-archive\n[]", CloudInitPart),
            (b"#!/bin/sh\necho 'MIME-Version: 1.0'\n\xff", CloudInitPart),
            (b"## template: jinja\n#cloud-config", CloudInitPart),
            (b"Content-Type: multipart/mixed; boundary=b\r\nMIME-Version: 1.0\r\n", Mime),
            (b"\x1f\x8b\x08", Gzip),
            (b"{ echo a; } >log", Unknown),
            (b"<powershell>", Unknown),
            (b"", Unknown),
        ] {
            assert_eq!(UserDataFormat::of(bytes), format, "{}", bytes.escape_ascii());
        }
    }

    #[test]
    fn only_what_a_windows_editor_added_is_taken_out() {
        let for_guest = |bytes| UserData::of(&holding(bytes)).unwrap().for_guest();
        assert_eq!(for_guest(b"\xef\xbb\xbf#!/bin/sh\r\na\r\n"), b"#!/bin/sh\na\n");
        assert_eq!(for_guest(b"\xef\xbb\xbf{\"ignition\":{}}"), b"{\"ignition\":{}}");
        assert_eq!(for_guest(b"\xff\xfe#\0!\0a\0\r\0\n\0"), b"#!a\n");
        for kept in [
            &b"#!/bin/sh\ncat <<E\na\r\nE\n"[..],
            b"MIME-Version: 1.0\r\n\r\na\r\n",
            b"\xef\xbb\xbf<powershell>\r\n",
            b"\x1f\x8b\r\n",
        ] {
            assert_eq!(for_guest(kept), kept);
        }
    }

    #[test]
    fn too_much_names_the_secret_or_the_join_config() {
        let mut secret = holding(b"");
        let refusal = |secret: &Secret| UserData::of(secret).unwrap().require_fit(3, 2, "EC2");
        assert_eq!(UserData::of(&secret).unwrap().require_fit(2, 2, "EC2"), Ok(()));
        let why = "the user data of Secret s is 3 bytes; EC2 takes at most 2";
        assert_eq!(refusal(&secret), Err(ErrorKind::Unavailable.because(why)));
        secret.data.insert(Secret::JOIN_TOKEN.into(), SecretBytes::new("t"));
        assert!(refusal(&secret).unwrap_err().message.contains("of JoinConfig s is"));
    }
}
