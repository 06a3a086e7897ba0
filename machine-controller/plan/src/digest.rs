//! Short fingerprints. Some are stored, so the function never changes.

use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};
use sha2::{Digest as _, Sha256};

/// 64 bits of the SHA-256 of some byte strings, each preceded by its length.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    SerializeDisplay,
    DeserializeFromStr,
    derive_more::Display,
)]
#[display("{_0:016x}")]
pub struct Digest(pub u64);

impl Digest {
    pub fn of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut sha = Sha256::new();
        for part in parts {
            sha.update((part.as_ref().len() as u64).to_be_bytes());
            sha.update(part);
        }
        Self(sha.finalize().iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    pub fn and(self, other: Self) -> Self {
        Self::of([self.0.to_be_bytes(), other.0.to_be_bytes()])
    }
}

impl FromStr for Digest {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}
