//! Reading an object's metadata, in which every field is optional. What is missing reads as empty.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::de::DeserializeOwned;

pub fn name(of: &ObjectMeta) -> &str {
    of.name.as_deref().unwrap_or_default()
}

pub fn namespace(of: &ObjectMeta) -> &str {
    of.namespace.as_deref().unwrap_or_default()
}

pub fn uid(of: &ObjectMeta) -> &str {
    of.uid.as_deref().unwrap_or_default()
}

pub fn created(of: &ObjectMeta) -> Timestamp {
    of.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default()
}

/// The owner that controls the object.
pub fn controller(of: &ObjectMeta) -> Option<&OwnerReference> {
    of.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

/// An annotation that holds JSON. `None` if it is missing or cannot be read.
pub fn json_annotation<T: DeserializeOwned>(of: &ObjectMeta, key: &str) -> Option<T> {
    serde_json::from_str(of.annotations.as_ref()?.get(key)?).ok()
}
