//! User data for Ignition.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::Installation;

fn data_url(text: &str) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(text))
}

/// In the oldest version of spec 3, which every later Ignition reads.
pub(in crate::join) fn config(installation: &Installation) -> String {
    let files = installation.files.iter().map(|(path, text)| {
        json!({"path": path, "mode": 0o600, "overwrite": true, "contents": {"source": data_url(text)}})
    });
    let (unit, contents) = installation.unit;
    let config = json!({
        "ignition": {"version": "3.0.0"},
        "storage": {"files": files.collect::<Vec<_>>()},
        "systemd": {"units": [{"name": unit, "enabled": true, "contents": contents}]},
    });
    config.to_string()
}

pub(in crate::join) fn read(text: &str) -> Result<Value, String> {
    // The parser's own message may quote the text.
    let config: Value = serde_json::from_str(text).map_err(|error| {
        let line = error.line();
        format!("is not JSON, at line {line}, yet spec.format is Ignition")
    })?;
    match config["ignition"]["version"].as_str() {
        Some(version) if version.starts_with("3.") => Ok(config),
        _ => Err("is not an Ignition config of spec 3: see its ignition.version".into()),
    }
}

/// The user's config, with the join as the last of the configs that Ignition merges into it.
pub(super) fn combine(own: &str, join: &str) -> Result<String, String> {
    let mut config = read(own)?;
    if !config["ignition"]["config"]["replace"]["source"].is_null() {
        return Err("has ignition.config.replace, which would discard the join; use merge".into());
    }
    let merged = field(&mut config["ignition"], "config", Map::new().into())
        .and_then(|sources| field(sources, "merge", json!([]))?.as_array_mut())
        .ok_or("has an ignition.config.merge that is not a list")?;
    merged.push(json!({"source": data_url(join)}));
    Ok(config.to_string())
}

/// A field of an object, set to `default` if it is missing or null.
fn field<'a>(object: &'a mut Value, key: &str, default: Value) -> Option<&'a mut Value> {
    let value = object.as_object_mut()?.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = default;
    }
    Some(value)
}
