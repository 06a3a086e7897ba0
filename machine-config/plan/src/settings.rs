//! Settings that the planners look into, such as the kubelet's, and the limits that keep that cheap.

use std::collections::BTreeMap;

use serde_json::Value;

/// Of a file or a field. Real ones have a few kilobytes, and a pass may read them several times.
pub(crate) const MOST_BYTES: usize = 256 << 10;
/// Of the keys that lead to a value, together. Each of [`Leaves`] has its own copy of them.
const LONGEST_PATH: usize = 512;
/// A YAML file's aliases can give it far more values than it has bytes.
const MOST_VALUES: usize = 20_000;

/// Values by their paths, such as `kubeletConfig.maxPods`.
pub(crate) type Leaves = BTreeMap<String, Value>;

/// The object in a YAML or JSON file, if that is within the limits.
pub(crate) fn document(bytes: &[u8]) -> Option<Value> {
    let last = actuator_api::manifest::parse(bytes).ok()?.pop();
    last.filter(|it| it.is_object() && check(it).is_ok())
}

/// The value of a field of settings, or which limit it exceeds.
pub(crate) fn read(field: &machine_api::RawJson) -> Result<Value, String> {
    if field.as_str().len() > MOST_BYTES {
        return Err(format!("is larger than {} KiB", MOST_BYTES >> 10));
    }
    let value = field.to_value().ok_or("is nested too deeply")?;
    check(&value).map(|()| value)
}

fn check(value: &Value) -> Result<(), String> {
    // Each with the length of its path.
    let mut unseen = vec![(value, 0)];
    for _ in 0..=MOST_VALUES {
        match unseen.pop() {
            None => return Ok(()),
            Some((_, length)) if length > LONGEST_PATH => {
                return Err(format!(
                    "has a setting whose path is longer than {LONGEST_PATH} bytes"
                ));
            }
            Some((Value::Object(fields), length)) => {
                unseen.extend(fields.iter().map(|(key, it)| (it, length + 1 + key.len())));
            }
            Some((Value::Array(items), length)) => {
                unseen.extend(items.iter().map(|it| (it, length)))
            }
            Some(_) => {}
        }
    }
    Err(format!("has more than {MOST_VALUES} values"))
}

pub(crate) fn leaves(value: &Value) -> Leaves {
    fn add(all: &mut Leaves, prefix: &str, value: &Value) {
        for (key, value) in value.as_object().into_iter().flatten() {
            match value {
                Value::Object(_) => add(all, &format!("{prefix}{key}."), value),
                Value::Null => {}
                _ => _ = all.insert(format!("{prefix}{key}"), value.clone()),
            }
        }
    }
    let mut all = Leaves::new();
    add(&mut all, "", value);
    all
}
