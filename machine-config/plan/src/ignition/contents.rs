//! Files' contents: data URLs, gzip and hashes.

use std::io::{Read, Write};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
    prelude::BASE64_STANDARD,
};
use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256, Sha512};

use super::text;
use crate::config::{Contents, hex};

/// Of all of a config's files together, unpacked.
pub(crate) const MOST_BYTES: usize = 8 << 20;
/// A larger file is written packed, since an object holds only about 1.5 MB.
const MOST_UNPACKED: usize = 64 << 10;

/// Takes what it reads from `room`.
pub(super) fn read(resource: &Value, room: &mut usize) -> Result<Contents, String> {
    let Some(source) = resource["source"].as_str() else { return Ok(Contents::left_out()) };
    let mut bytes = decode(source).map_err(|why| format!(".source: {why}"))?;
    let gzip = match text(&resource["compression"]) {
        "" => None,
        "gzip" => {
            let mut unpacked = Vec::new();
            let mut reader = MultiGzDecoder::new(&bytes[..]).take(*room as u64 + 1);
            let read = reader.read_to_end(&mut unpacked);
            read.map_err(|error| format!(".source: is not gzip, as compression says: {error}"))?;
            Some(std::mem::replace(&mut bytes, unpacked))
        }
        _ => return Err(".compression: must be gzip, or empty".into()),
    };
    *room = room.checked_sub(bytes.len()).ok_or_else(|| {
        format!(".source: unpacked, the config's files are larger than {} MiB", MOST_BYTES >> 20)
    })?;
    let (given, actual) = match text(&resource["verification"]["hash"]).split_once('-') {
        None if text(&resource["verification"]["hash"]).is_empty() => ("", String::new()),
        Some(("sha256", given)) => (given, hex(&Sha256::digest(&bytes))),
        Some(("sha512", given)) => (given, hex(&Sha512::digest(&bytes))),
        _ => return Err(".verification.hash: must start with sha256- or sha512-".into()),
    };
    if !given.eq_ignore_ascii_case(&actual) {
        return Err(".verification.hash: is not that of the unpacked contents".into());
    }
    Ok(match gzip {
        Some(gzip) => Contents::packed(gzip, &bytes),
        None => Contents::new(bytes),
    })
}

fn decode(url: &str) -> Result<Vec<u8>, &'static str> {
    let url = url.trim_start();
    if url.is_empty() {
        return Ok(Vec::new());
    }
    let rest =
        url.get(..5).filter(|scheme| scheme.eq_ignore_ascii_case("data:")).map(|_| &url[5..]);
    let rest =
        rest.ok_or("must be a data: URL, so that the config alone says what is on a node")?;
    let (type_, data) = rest.split_once(',').ok_or("has no comma before its data")?;
    let bytes: Vec<u8> = percent_encoding::percent_decode_str(data).collect();
    if !type_.trim_end().to_ascii_lowercase().ends_with(";base64") {
        return Ok(bytes);
    }
    lenient_base64(&bytes).ok_or("is not base64, though it says so")
}

/// As people paste it: folded, and with or without padding.
pub(crate) fn lenient_base64(text: &[u8]) -> Option<Vec<u8>> {
    let config = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    let unfolded: Vec<u8> = text.iter().copied().filter(|c| !c.is_ascii_whitespace()).collect();
    GeneralPurpose::new(&alphabet::STANDARD, config).decode(unfolded).ok()
}

pub(crate) fn data_url(bytes: &[u8]) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(bytes))
}

pub(super) fn write(contents: &Contents) -> Value {
    let bytes = &*contents.bytes();
    let pack = || {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        packer.write_all(bytes).and_then(|()| packer.finish()).ok()
    };
    match (bytes.len() > MOST_UNPACKED).then(pack).flatten() {
        Some(packed) => json!({"source": data_url(&packed), "compression": "gzip"}),
        None => json!({"source": data_url(bytes)}),
    }
}
