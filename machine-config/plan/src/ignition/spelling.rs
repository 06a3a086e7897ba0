//! Reads keys as Go does, in any letter case, and drops what says nothing.

use serde_json::{Map, Value};

/// Ignition's own are seven deep.
const MOST_DEPTH: usize = 16;

/// The fields of every version that have a capital in them.
const CAMEL_CASE: [&str; 28] = [
    "certificateAuthorities",
    "homeDir",
    "httpHeaders",
    "httpProxy",
    "httpResponseHeaders",
    "httpTotal",
    "httpsProxy",
    "kernelArguments",
    "keyFile",
    "mountOptions",
    "needsNetwork",
    "noCreateHome",
    "noLogInit",
    "noProxy",
    "noUserGroup",
    "openOptions",
    "passwordHash",
    "primaryGroup",
    "shouldExist",
    "shouldNotExist",
    "sizeMiB",
    "sshAuthorizedKeys",
    "startMiB",
    "typeGuid",
    "wipeFilesystem",
    "wipePartitionEntry",
    "wipeTable",
    "wipeVolume",
];

/// `None` for null, and for a list or map with nothing left in it.
pub(super) fn tidy(value: Value, depth: usize) -> Result<Option<Value>, String> {
    if depth > MOST_DEPTH {
        return Err(format!(": is nested more than {MOST_DEPTH} deep"));
    }
    Ok(match value {
        Value::Null => None,
        Value::Array(items) => {
            // An empty entry stays, so that errors count entries as the user does.
            let item = |item| Ok(tidy(item, depth + 1)?.unwrap_or(Map::new().into()));
            let items: Vec<Value> = items.into_iter().map(item).collect::<Result<_, String>>()?;
            (!items.is_empty()).then(|| items.into())
        }
        Value::Object(fields) => {
            let mut tidied = Map::new();
            for (key, value) in fields {
                let known = CAMEL_CASE.iter().find(|known| known.eq_ignore_ascii_case(&key));
                let key = known.map_or_else(|| plain(&key), |known| (*known).into());
                tidied.extend(tidy(value, depth + 1)?.map(|value| (key, value)));
            }
            (!tidied.is_empty()).then(|| tidied.into())
        }
        scalar => Some(scalar),
    })
}

/// No field has other characters than these, and paths to unknown ones must read back.
fn plain(key: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    key.chars().take(64).map(plain).collect()
}
