//! Turns a file into text, however an editor or a shell saved it.
//!
//! Call it where the bytes enter the program. Notepad begins UTF-8 with a byte-order mark (BOM),
//! and PowerShell's `>` writes UTF-16.

#![warn(missing_docs)]

use std::borrow::Cow;

/// Bytes that are neither UTF-8 nor UTF-16 with a BOM. It never quotes them: they may be a Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: is not UTF-8 text; save the file as UTF-8")]
pub struct NotText {
    line: usize,
}

/// The text of a file in UTF-8, or in UTF-16 with a BOM. The BOM is left out.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        return Err(NotText { line: 1 + before.matches('\n').count() });
    }
    Ok(text)
}

/// [`decode`], for a file that arrives inside a string. `kubectl create --from-file` keeps a file's
/// BOM in the ConfigMap's value, and so does `$(cat FILE)` in an annotation.
pub fn decode_str(text: &str) -> &str {
    match decode(text.as_bytes()) {
        Ok(Cow::Borrowed(decoded)) => decoded,
        _ => text,
    }
}

/// [`decode`], for formats such as YAML, whose files people join with `cat`. Each of the
/// joined files may have a BOM of its own.
pub fn decode_concatenated(bytes: &[u8]) -> Result<String, NotText> {
    Ok(decode(bytes)?.split_inclusive('\n').map(decode_str).collect())
}

/// [`decode_concatenated`] for PEM, which never fails. The lines around the blocks mean nothing, and
/// exporters write names there in the system's own encoding.
pub fn decode_pem(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.split_inclusive('\n').map(decode_str).collect()
}
