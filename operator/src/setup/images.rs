//! images.json.

use actuator_api::text::decode;
use serde_json::Value;

use super::{Text, member};

/// The key of the image that holds the controller.
pub(super) const CONTROLLER: &str = "machineAPIOperator";
/// The key of the image that holds the programs which configure nodes.
pub(super) const MACHINE_CONFIG: &str = "machineConfigOperator";

pub(super) struct Images<'a> {
    text: &'a Text,
    entries: Value,
}

impl<'a> Images<'a> {
    pub fn read(text: &'a Text) -> Result<Self, String> {
        let entries = document(text)?;
        // The file may be the ConfigMap's manifest.
        let entries = match entries["data"]["images.json"].as_str() {
            Some(inner) => {
                document(&Text { place: text.place.clone(), bytes: Ok(Some(inner.into())) })?
            }
            None => entries,
        };
        Ok(Self { text, entries })
    }

    pub fn get_if_there(&self, key: &str) -> Result<Option<String>, String> {
        (!member(&self.entries, key).is_null()).then(|| self.get(key)).transpose()
    }

    pub fn get(&self, key: &str) -> Result<String, String> {
        let problem = |why: &str| self.text.problem(format!("the key {key} {why}"));
        match member(&self.entries, key) {
            Value::Null => Err(problem("is missing")),
            Value::String(image) => check(image).map(|()| image.clone()).map_err(problem),
            _ => Err(problem("is not a string")),
        }
    }
}

fn document(text: &Text) -> Result<Value, String> {
    let bytes = text.bytes()?.ok_or_else(|| text.problem("is missing"))?;
    // Much broken JSON is good YAML, with another meaning.
    if let Ok(json) = decode(bytes)
        && json.trim_ascii_start().starts_with('{')
        && let Err(error) = serde_json::from_str::<Value>(&json)
    {
        return Err(text.problem(format!("is not JSON: {error}")));
    }
    text.document()?.ok_or_else(|| text.problem("is empty"))
}

/// Only what can never be pulled is refused. The container runtime knows the whole grammar.
pub(super) fn check(image: &str) -> Result<(), &'static str> {
    if image.is_empty() {
        Err("is empty")
    } else if image.len() > 1024 || !image.bytes().all(|byte| byte.is_ascii_graphic()) {
        Err("is not an image's name, which has at most 1024 ASCII characters and no spaces")
    } else {
        Ok(())
    }
}
