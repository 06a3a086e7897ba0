//! Reading a providerSpec as Go would, and saying what is wrong with it.
//!
//! ```text
//! JSON ─> envelope ─> conform to the schema ─> serde ─> defaults ─> the provider's own checks
//! ```
//!
//! No stage gives up: what cannot be read is reported and left out, so that the instance of a spec
//! that was broken later can still be found and deleted.

mod conform;
mod duration;
mod findings;
mod gaps;
mod scalars;
mod secret_name;
mod typed;

use std::{
    any::TypeId,
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

pub use duration::GoDuration;
pub use scalars::{Text, parse_quantity};
pub use secret_name::{SecretName, secret_refs};

#[cfg(feature = "manifest")]
pub(crate) use self::conform::whole_number;
use self::findings::Findings;
use crate::{AddressClaim, Context, Problems, SecretRef, Validation};

/// The largest providerSpec that is read, as JSON.
#[doc(hidden)]
pub const MAX_SPEC_BYTES: usize = 64 * 1024;

/// The most problems of one severity that `Validate` lists. The controller keeps each reply a while.
const MOST_LISTED: usize = 100;

/// Each part of a value repeats its parent's path, so a longer path is cut.
const LONGEST_PATH: usize = 512;

/// A providerSpec. Derive `Default`, `Serialize`, `Deserialize` and `JsonSchema`, give the struct
/// `#[serde(default)]`, and leave out `apiVersion`, `kind` and `metadata`.
///
/// Reading follows the schema, so a serde `alias` is an unknown field, and an enum may have at most
/// one variant that is an object.
pub trait Spec:
    Default + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static
{
    /// The values that `kind` has had, the current one first.
    const KINDS: &'static [&'static str];
    /// The values that `apiVersion` has had, the current one first.
    const API_VERSIONS: &'static [&'static str];

    /// Fills in what the user may leave out.
    fn apply_defaults(&mut self, _context: &Context) {}

    /// Turns the defaulted spec into the one that `Validate` reports, and whose defaults the webhook
    /// writes down. Clear here a value that equals a default which must stay unwritten. Both specs
    /// must make the same instance.
    fn choose_written_defaults(&mut self, _context: &Context) {}

    /// Reports what the types alone do not. Runs after the defaults.
    fn check(&self, _context: &Context, _problems: &mut Problems) {}

    /// The Secrets that it names.
    fn secrets(&self) -> Vec<SecretRef> {
        Vec::new()
    }

    /// Machines with the same account and credentials are throttled together, and one listing
    /// covers them all. Typically the region.
    fn account(&self) -> String {
        String::new()
    }

    /// The addresses that the controller must claim before it calls `create`.
    fn address_claims(&self) -> Vec<AddressClaim> {
        Vec::new()
    }
}

/// Decodes, defaults and checks a spec. Fields that cannot be read are left at their defaults.
pub fn read<S: Spec>(json: &str, context: &Context) -> (S, Problems) {
    let mut found = Findings::default();
    let mut spec: S = match parse(json) {
        Ok(mut fields) => {
            take_envelope::<S>(&mut fields, &mut found.problems);
            decode_with(Value::Object(fields), &cached_schema::<S>(), &mut found)
        }
        Err(why) => {
            found.refuse("", why);
            S::default()
        }
    };
    spec.apply_defaults(context);
    let mut checked = Problems::default();
    spec.check(context, &mut checked);
    (spec, found.with_checks(&checked))
}

/// The answer to `Validate`.
pub fn validate<S: Spec>(json: &str, context: &Context) -> Validation {
    let (mut spec, problems) = read::<S>(json, context);
    let secrets = spec.secrets();
    let account = spec.account();
    let address_claims = spec.address_claims();
    spec.choose_written_defaults(context);
    let mut defaulted = serde_json::to_value(&spec).unwrap_or_else(|_| json!({}));
    drop_nulls(&mut defaulted);
    if let Some(fields) = defaulted.as_object_mut() {
        fields.insert("apiVersion".into(), json!(S::API_VERSIONS.first()));
        fields.insert("kind".into(), json!(S::KINDS.first()));
    }
    let defaulted_spec_json = defaulted.to_string();
    let problems = problems.at_most(MOST_LISTED);
    Validation { problems, defaulted_spec_json, secrets, account, address_claims }
}

/// Whether the cluster is OpenShift. Its Infrastructure names the platform's type, and the document
/// that is made from a Cluster does not.
pub fn is_openshift(context: &Context) -> bool {
    context.platform_status::<String>("type").is_ok_and(|platform| !platform.is_empty())
}

/// Decodes any JSON as Go would, such as a providerStatus or a context document.
pub fn decode<T: Default + DeserializeOwned + JsonSchema>(
    value: Value,
    problems: &mut Problems,
) -> T {
    let mut found = Findings::default();
    let decoded = decode_with(value, &schema_of::<T>(), &mut found);
    problems.extend(found.problems.iter().cloned());
    decoded
}

fn decode_with<T: Default + DeserializeOwned>(
    value: Value,
    schema: &Value,
    found: &mut Findings,
) -> T {
    conform::at("", value, schema, found)
        .map_or_else(T::default, |value| typed::deserialize(value, found))
}

/// The spec's JSON Schema, for editors.
pub fn schema<S: Spec>() -> Value {
    let mut schema = schema_of::<S>();
    schema["title"] = json!(S::KINDS.first());
    schema["properties"]["apiVersion"] = json!({"type": "string", "enum": S::API_VERSIONS});
    schema["properties"]["kind"] = json!({"type": "string", "enum": S::KINDS});
    schema["properties"]["metadata"] = json!({"type": "object"});
    schema
}

/// The `kind` of a providerSpec, whose key Go matches in any letter case.
#[doc(hidden)]
pub fn kind_of(json: &str) -> Option<String> {
    // Raw values, so that the depth of the other fields does not matter.
    let fields: BTreeMap<String, &serde_json::value::RawValue> = serde_json::from_str(json).ok()?;
    let spellings = fields.iter().filter(|(key, _)| key.eq_ignore_ascii_case("kind"));
    spellings
        .filter_map(|(_, kind)| serde_json::from_str(kind.get()).ok())
        .rfind(|kind: &String| !kind.is_empty())
}

/// Whether it is a UUID in the usual form, with hyphens, in either letter case.
pub fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

/// Removes null members at every depth: to Go and to a merge patch, null means unset.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|s| s.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Every call reads a spec, and building its schema costs more than the reading.
fn cached_schema<S: Spec>() -> Arc<Value> {
    static SCHEMAS: Mutex<BTreeMap<TypeId, Arc<Value>>> = Mutex::new(BTreeMap::new());
    let mut schemas = SCHEMAS.lock().unwrap_or_else(PoisonError::into_inner);
    schemas.entry(TypeId::of::<S>()).or_insert_with(|| Arc::new(schema_of::<S>())).clone()
}

fn parse(json: &str) -> Result<Map<String, Value>, String> {
    if json.len() > MAX_SPEC_BYTES {
        return Err(format!("is {} bytes; the limit is {MAX_SPEC_BYTES}", json.len()));
    }
    match serde_json::from_str(json) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(other) => Err(format!("expected an object, found {}", conform::describe(&other))),
        Err(error) => Err(format!("is not JSON of at most 127 levels: {error}")),
    }
}

/// Takes out the fields that every providerSpec has, and checks them.
fn take_envelope<S: Spec>(fields: &mut Map<String, Value>, problems: &mut Problems) {
    let mut take = |name: &str| {
        let mut keys: Vec<String> =
            fields.keys().filter(|key| key.eq_ignore_ascii_case(name)).cloned().collect();
        keys.sort();
        let values: Vec<Value> = keys.iter().filter_map(|key| fields.remove(key)).collect();
        values.into_iter().rfind(|value| !value.is_null() && value != "")
    };
    let among = |value: &Value, known: &[&str]| {
        value.as_str().is_some_and(|text| known.iter().any(|name| name.eq_ignore_ascii_case(text)))
    };
    let kind = S::KINDS.first().unwrap_or(&"");
    match take("kind") {
        Some(given) if among(&given, S::KINDS) => {}
        Some(given) => problems.error("kind", format!("is {given}; this provider serves {kind}")),
        None => problems.warn("kind", format!("is missing; set it to {kind}")),
    }
    if let Some(given) = take("apiVersion").filter(|given| !among(given, S::API_VERSIONS)) {
        let current = S::API_VERSIONS.first().unwrap_or(&"");
        problems.warn("apiVersion", format!("{given} is unknown; read as {current}"));
    }
    take("metadata");
}

/// The path of the field `key` in the object at `path`.
fn member(path: &str, key: &str) -> String {
    let key = &key[..key.floor_char_boundary(LONGEST_PATH)];
    let mut member = if path.is_empty() { key.into() } else { format!("{path}.{key}") };
    member.truncate(member.floor_char_boundary(LONGEST_PATH));
    member
}
