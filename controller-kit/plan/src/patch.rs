//! JSON merge patches, which leave alone the fields that this controller does not know.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::{Map, Value, json};

/// The patch that turns `old` into `new`, if they differ.
pub fn difference(old: &impl Serialize, new: &impl Serialize) -> Option<Value> {
    let value = |result: serde_json::Result<Value>| result.unwrap_or_default();
    between(&value(serde_json::to_value(old)), value(serde_json::to_value(new)))
}

fn between(old: &Value, new: Value) -> Option<Value> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let removed = old.keys().filter(|key| !new.contains_key(*key));
            let mut patch: Map<_, _> = removed.map(|key| (key.clone(), Value::Null)).collect();
            for (key, value) in new {
                let change = between(old.get(&key).unwrap_or(&Value::Null), value);
                patch.extend(change.map(|change| (key, change)));
            }
            (!patch.is_empty()).then_some(Value::Object(patch))
        }
        (old, new) => (*old != new).then_some(new),
    }
}

/// Makes `patch` apply only to the very version of the object that was planned from.
pub fn conditional(mut patch: Value, on: &ObjectMeta) -> Value {
    patch["metadata"]["resourceVersion"] = json!(on.resource_version);
    patch
}

/// The conditional patch for the status subresource, if `old` and `new` differ.
pub fn status<T: Serialize>(old: &T, new: &T, on: &ObjectMeta) -> Option<Value> {
    Some(conditional(json!({"status": difference(old, new)?}), on))
}

/// The conditional patch that sets these annotations, and removes those that are null.
pub fn annotations(annotations: Value, on: &ObjectMeta) -> Value {
    conditional(json!({"metadata": {"annotations": annotations}}), on)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_holds_only_what_changed() {
        let old = json!({"same": 1, "gone": 2, "inner": {"a": 1, "b": 2}, "list": [1, 2]});
        let new = json!({"same": 1, "added": 3, "inner": {"a": 1}, "list": [1]});
        let patch = json!({"gone": null, "added": 3, "inner": {"b": null}, "list": [1]});
        assert_eq!(difference(&old, &new), Some(patch));
        assert_eq!(difference(&old, &old), None);
    }
}
