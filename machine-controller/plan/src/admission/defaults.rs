//! Adds a provider's defaults to a spec, and changes no value that the user chose.
//!
//! The provider's defaulted spec cannot simply replace the user's: it has lost unknown fields, has
//! its own spellings, and spells out every zero.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

/// Each operation of a patch repeats its path, so nothing is filled in under a longer one.
const LONGEST_POINTER: usize = 512;

/// Which parts of a spec get defaults.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fill {
    /// Absent fields outside lists. This is for templates, which people apply again and again:
    /// `kubectl apply` compares a list whole, so it would take a default in one for an edit.
    Absent,
    /// Also empty values, and the items of lists, as OpenShift's webhook has it. This is for
    /// Machines, which the ControlPlaneMachineSet operator writes from Go, with `""` for unset.
    Empty,
}

/// Fills `spec` in from `defaulted`, and gives the JSON Patch that does the same at `pointer`.
pub(super) fn fill(spec: &mut Value, defaulted: &Value, mode: Fill, pointer: &str) -> Vec<Value> {
    match (spec, defaulted) {
        _ if pointer.len() > LONGEST_POINTER => Vec::new(),
        (Value::Object(written), Value::Object(defaults)) => {
            fill_fields(written, defaults, mode, pointer)
        }
        _ if mode == Fill::Absent => Vec::new(),
        (Value::Array(written), Value::Array(defaults)) if written.len() == defaults.len() => {
            let mut patch = Vec::new();
            for (index, (item, default)) in written.iter_mut().zip(defaults).enumerate() {
                patch.extend(fill(item, default, mode, &format!("{pointer}/{index}")));
            }
            patch
        }
        (written, default) => match (without_zeros(written), without_zeros(default)) {
            (None, Some(value)) => {
                *written = value;
                vec![json!({"op": "replace", "path": pointer, "value": written})]
            }
            _ => Vec::new(),
        },
    }
}

fn fill_fields(
    written: &mut Map<String, Value>,
    defaults: &Map<String, Value>,
    mode: Fill,
    pointer: &str,
) -> Vec<Value> {
    let mut patch = Vec::new();
    let mut spellings = spellings(written);
    for (key, default) in defaults {
        let member = |key: &str| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
        let spellings = spellings.entry(key.to_ascii_lowercase()).or_default();
        match &spellings[..] {
            [given] => patch.extend(fill(&mut written[given], default, mode, &member(given))),
            [_, _, ..] => {}
            [] => {
                if let Some(value) = without_zeros(default) {
                    patch.push(json!({"op": "add", "path": member(key), "value": value}));
                    written.insert(key.clone(), value);
                    spellings.push(key.clone());
                }
            }
        }
    }
    patch
}

/// For each key in lower case, how the object spells it.
fn spellings(fields: &Map<String, Value>) -> HashMap<String, Vec<String>> {
    let mut spellings = HashMap::<_, Vec<_>>::new();
    for key in fields.keys() {
        spellings.entry(key.to_ascii_lowercase()).or_default().push(key.clone());
    }
    spellings
}

/// The paths of the fields outside lists that have a default, have a value in `old`, and that [`fill`]
/// would fill in `new`. Each path begins with a dot.
pub(super) fn removed(old: &Value, new: &Value, defaulted: &Value, mode: Fill) -> Vec<String> {
    /// By their keys in lower case. Of two spellings, the first counts.
    fn fields(object: &Value) -> HashMap<String, &Value> {
        let fields = object.as_object().into_iter().flatten().rev();
        fields.map(|(key, value)| (key.to_ascii_lowercase(), value)).collect()
    }
    let (old, new) = (fields(old), fields(new));
    let mut paths = Vec::new();
    for (key, default) in defaulted.as_object().into_iter().flatten().filter(|(_, it)| is_set(it)) {
        let lower = key.to_ascii_lowercase();
        let Some(old) = old.get(&lower).filter(|old| is_set(old)) else { continue };
        match new.get(&lower).filter(|new| mode == Fill::Absent || is_set(new)) {
            Some(new) => {
                let inner = removed(old, new, default, mode);
                paths.extend(inner.iter().map(|path| format!(".{key}{path}")));
            }
            None => paths.push(format!(".{key}")),
        }
    }
    paths
}

/// Whether it says more than leaving it out does.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(is_set),
        Value::Array(items) => !items.is_empty(),
        _ => !(value.is_null() || *value == false || *value == 0.0 || *value == ""),
    }
}

/// `None` if it says no more than leaving it out does.
pub(super) fn without_zeros(value: &Value) -> Option<Value> {
    match value {
        Value::Object(fields) => {
            let kept = fields.iter().filter_map(|(k, v)| Some((k.clone(), without_zeros(v)?)));
            Some(kept.collect::<Map<_, _>>()).filter(|kept| !kept.is_empty()).map(Value::Object)
        }
        _ if !is_set(value) => None,
        Value::Array(items) => {
            let item = |item| without_zeros(item).unwrap_or_else(|| item.clone());
            Some(items.iter().map(item).collect())
        }
        _ => Some(value.clone()),
    }
}
