//! Where a Machine, or a template, differs from a template.

use machine_api::{Machine, MachineSpec, MachineTemplate};
use serde::Serialize;
use serde_json::Value;

/// One field that differs. A side that lacks it is null.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub field: String,
    pub from: Value,
    pub to: Value,
}

impl Difference {
    /// The field without the path that leads to a providerSpec.
    pub fn short_field(&self) -> &str {
        self.field.split_once("providerSpec.value.").map_or(&self.field, |(_, rest)| rest)
    }

    /// `FIELD: FROM → TO`.
    pub fn describe(&self) -> String {
        const LONGEST: usize = 60;
        let side = |value: &Value| {
            let mut text = if value.is_null() { "unset".into() } else { value.to_string() };
            if text.len() > LONGEST {
                text.truncate(text.floor_char_boundary(LONGEST));
                text.push('…');
            }
            text
        };
        format!("{}: {} → {}", self.short_field(), side(&self.from), side(&self.to))
    }
}

/// Every field that differs. A list counts as one.
pub fn between(from: &impl Serialize, to: &impl Serialize) -> Vec<Difference> {
    let value = |result: serde_json::Result<Value>| result.unwrap_or_default();
    between_values(&value(serde_json::to_value(from)), &value(serde_json::to_value(to)))
}

/// The same, with no copy of either side.
pub fn between_values(from: &Value, to: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare("", from, to, &mut found);
    found
}

fn compare(field: &str, from: &Value, to: &Value, found: &mut Vec<Difference>) {
    // Each difference repeats its path, so an object with a longer path counts as one.
    const LONGEST_PATH: usize = 256;
    if from == to {
        return;
    }
    if field.len() > LONGEST_PATH
        || ![from, to].iter().all(|side| side.is_object() || side.is_null())
    {
        return found.push(Difference { field: field.into(), from: from.clone(), to: to.clone() });
    }
    let keys = [from, to].into_iter().filter_map(Value::as_object).flat_map(|side| side.keys());
    for key in keys.collect::<std::collections::BTreeSet<_>>() {
        let inner = if field.is_empty() { key.clone() } else { format!("{field}.{key}") };
        compare(&inner, &from[key], &to[key], found);
    }
}

/// How a Machine made from the template today would differ from this one. Others add labels,
/// annotations and hooks to a Machine, so those count only where the template has them.
pub fn of(machine: &Machine, template: &MachineTemplate) -> Vec<Difference> {
    let wanted = &template.spec;
    let mut spec = MachineSpec {
        provider_id: wanted.provider_id.clone(),
        authoritative_api: wanted.authoritative_api.clone(),
        lifecycle_hooks: wanted.lifecycle_hooks.clone(),
        ..machine.spec.clone()
    };
    spec.metadata.annotations.retain(|key, _| wanted.metadata.annotations.contains_key(key));
    let mut metadata = template.metadata.clone();
    let labels = metadata.labels.keys();
    metadata.labels =
        labels.filter_map(|key| Some((key.clone(), machine.label(key)?.to_owned()))).collect();
    let actual = MachineTemplate { metadata, spec };
    if actual == *template { Vec::new() } else { between(&actual, template) }
}
