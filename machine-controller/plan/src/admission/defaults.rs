//! Adds a provider's defaults to a spec, and changes nothing that the user wrote.
//!
//! The provider's defaulted spec cannot simply replace the user's: it has lost unknown fields, has
//! its own spellings, and spells out every zero. Nor is anything added inside the user's lists:
//! `kubectl apply` compares and replaces a list whole, so it would take those defaults for an edit.

use serde_json::{Map, Value, json};

/// Fills `spec` in from `defaulted`, and gives the JSON Patch that does the same at `pointer`.
pub(super) fn fill(spec: &mut Value, defaulted: &Value, pointer: &str) -> Vec<Value> {
    let (Value::Object(written), Value::Object(defaults)) = (spec, defaulted) else {
        return Vec::new();
    };
    let mut patch = Vec::new();
    for (key, default) in defaults {
        let member = |key: &str| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
        let mut spellings = written.iter_mut().filter(|(given, _)| given.eq_ignore_ascii_case(key));
        match (spellings.next(), spellings.next()) {
            (Some((given, value)), None) => patch.extend(fill(value, default, &member(given))),
            (Some(_), Some(_)) => {}
            (None, _) => {
                if let Some(value) = without_zeros(default) {
                    patch.push(json!({"op": "add", "path": member(key), "value": value}));
                    written.insert(key.clone(), value);
                }
            }
        }
    }
    patch
}

/// `None` if it says no more than leaving it out does.
fn without_zeros(value: &Value) -> Option<Value> {
    match value {
        Value::Object(fields) => {
            let kept = fields.iter().filter_map(|(k, v)| Some((k.clone(), without_zeros(v)?)));
            Some(kept.collect::<Map<_, _>>()).filter(|kept| !kept.is_empty()).map(Value::Object)
        }
        Value::Array(items) if items.is_empty() => None,
        Value::Array(items) => {
            let item = |item| without_zeros(item).unwrap_or_else(|| item.clone());
            Some(items.iter().map(item).collect())
        }
        _ if value.is_null() || *value == false || *value == 0.0 || *value == "" => None,
        _ => Some(value.clone()),
    }
}
