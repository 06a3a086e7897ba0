//! JSON with some of it changed. Null stays null, unlike in a merge patch.

use serde_json::Value;

/// Objects are merged at every depth.
pub fn merged(mut base: Value, changes: Value) -> Value {
    match changes {
        Value::Object(fields) if base.is_object() => {
            for (key, value) in fields {
                base[&key] = merged(base[&key].take(), value);
            }
            base
        }
        other => other,
    }
}

/// Each field of `changes` is replaced whole.
pub fn replaced(mut base: Value, changes: &Value) -> Value {
    for (key, value) in changes.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
    base
}
