//! Reading users' files as kubectl does: YAML or JSON, several documents, Lists.

mod allowance;
mod json;
mod scope;
mod yaml;

use std::{io::Read, path::Path};

use serde_json::Value;

#[doc(hidden)]
pub use self::allowance::Allowance;
use self::allowance::weight;
#[doc(hidden)]
pub use self::scope::{
    DocumentFile, Secrets, cluster_id, infrastructure, namespace, secrets, strings,
};
use crate::text;

/// The largest file that is read.
#[doc(hidden)]
pub const MAX_FILE_BYTES: usize = 16 * 1024 * 1024;

/// The deepest nesting that is read.
const MAX_DEPTH: usize = 64;

/// Why a file cannot be read. It never quotes the file, which may hold Secrets.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(String);

/// What is wrong, and on which line.
struct Fault {
    line: usize,
    why: String,
}

impl From<Fault> for Unreadable {
    fn from(Fault { line, why }: Fault) -> Self {
        Self(format!("line {line}: {why}"))
    }
}

/// One document of a file, and the line that it starts on.
struct Document {
    line: usize,
    value: Value,
}

/// The objects in a file, or on standard input for `-`.
pub fn read(path: &Path) -> Result<Vec<Value>, Unreadable> {
    read_within(path, &mut Allowance::default())
}

/// The same for one of several files whose objects are all kept.
#[doc(hidden)]
pub fn read_within(path: &Path, allowance: &mut Allowance) -> Result<Vec<Value>, Unreadable> {
    let mut bytes = Vec::new();
    let limit = MAX_FILE_BYTES as u64 + 1;
    if path == Path::new("-") {
        std::io::stdin().take(limit).read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes))
    }
    .map_err(|error| Unreadable(error.to_string()))?;
    parse_within(&bytes, allowance)
}

/// The objects in a file's bytes, with Lists opened and empty documents left out.
pub fn parse(bytes: &[u8]) -> Result<Vec<Value>, Unreadable> {
    parse_within(bytes, &mut Allowance::default())
}

fn parse_within(bytes: &[u8], allowance: &mut Allowance) -> Result<Vec<Value>, Unreadable> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Unreadable(format!("is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let text = text::decode_concatenated(bytes).map_err(|error| Unreadable(error.to_string()))?;
    // The YAML parser would take a NUL for the end of the file. UTF-16 with no BOM is full of them.
    if let Some(index) = text.lines().position(|line| line.contains('\0')) {
        return Err(
            Fault { line: index + 1, why: "holds a NUL; save the file as UTF-8".into() }.into()
        );
    }
    let mut objects = Vec::new();
    for Document { line, value } in documents(&text, allowance)? {
        open(value, &mut objects, allowance).map_err(|why| Fault { line, why })?;
    }
    Ok(objects)
}

/// The spec of a Machine, or of the Machines that a set or deployment makes, with the path that
/// leads to the object holding it. `None` for any other kind of object.
#[doc(hidden)]
pub fn machine_template(object: &Value) -> Option<(&'static str, &Value)> {
    match object["kind"].as_str()? {
        "Machine" => Some(("", object)),
        "MachineSet" | "MachineDeployment" => Some(("spec.template.", &object["spec"]["template"])),
        _ => None,
    }
}

/// Completes an error that says what `objects` lack.
#[doc(hidden)]
pub fn kind_instead(objects: &[Value]) -> String {
    match objects.first().map(|object| object["kind"].as_str()) {
        None => String::new(),
        Some(None) => "; its first object has no \"kind\"".into(),
        Some(Some(kind)) => format!("; its first object's kind is {kind:?}"),
    }
}

fn documents(text: &str, allowance: &mut Allowance) -> Result<Vec<Document>, Fault> {
    if !text.trim_start().starts_with('{') {
        return yaml::documents(text, allowance);
    }
    let unspent = *allowance;
    let json = match json::documents(text, allowance) {
        Err(fault) if !allowance.is_overspent() => fault,
        outcome => return outcome,
    };
    // What only starts like JSON is flow YAML. If it is neither, it is the one that got further.
    *allowance = unspent;
    yaml::documents(text, allowance).map_err(|yaml| {
        let line = text.lines().nth(json.line.saturating_sub(1)).unwrap_or_default();
        if line.trim_start().starts_with('/') {
            Fault { why: "JSON has no comments".into(), ..json }
        } else if yaml.line > json.line || allowance.is_overspent() {
            yaml
        } else {
            json
        }
    })
}

fn too_deep(line: usize) -> Fault {
    Fault { line, why: format!("is nested more than {MAX_DEPTH} levels deep") }
}

/// To kubectl, a List is whatever has `items`.
fn open(
    document: Value,
    objects: &mut Vec<Value>,
    allowance: &mut Allowance,
) -> Result<(), String> {
    let mut fields = match document {
        Value::Object(fields) => fields,
        Value::Null => return Ok(()),
        _ => return Err("expected an object with apiVersion and kind".into()),
    };
    let items = match fields.remove("items") {
        Some(Value::Array(items)) => items,
        Some(Value::Null) => Vec::new(),
        Some(_) => return Err("items: expected a list".into()),
        None => {
            allowance.spend(allowance::SLOT)?;
            objects.push(fields.into());
            return Ok(());
        }
    };
    let kind = fields.get("kind").and_then(Value::as_str).and_then(|k| k.strip_suffix("List"));
    for mut item in items {
        // The items of a MachineList need not say that they are Machines.
        if let (Some(kind), Some(item)) = (kind.filter(|k| !k.is_empty()), item.as_object_mut())
            && !item.contains_key("kind")
            && !item.contains_key("apiVersion")
        {
            let version = fields.get("apiVersion").unwrap_or(&Value::Null);
            let kind = Value::from(kind);
            allowance.spend(allowance::MAP + weight(&kind) + weight(version))?;
            item.insert("kind".into(), kind);
            item.insert("apiVersion".into(), version.clone());
        }
        open(item, objects, allowance)?;
    }
    Ok(())
}
