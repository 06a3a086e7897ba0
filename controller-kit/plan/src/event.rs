//! Kubernetes Events. Each rides on a write, so that it is recorded once.

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::core::ApiResource;

/// Something that a person would want to know.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Event {
    pub fn normal(reason: &'static str, message: impl Into<String>) -> Self {
        Self { is_warning: false, reason, message: crate::text::shorten(message.into()) }
    }

    pub fn warning(reason: &'static str, message: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }

    /// For an object that could not be parsed.
    pub fn unreadable(why: &str) -> Self {
        Self::warning("FailedValidate", format!("It is left alone until this is mended: {why}"))
    }
}

/// How an Event names the object that it is about.
pub fn reference(kind: &ApiResource, of: &ObjectMeta) -> ObjectReference {
    ObjectReference {
        api_version: Some(kind.api_version.clone()),
        kind: Some(kind.kind.clone()),
        namespace: of.namespace.clone(),
        name: of.name.clone(),
        uid: of.uid.clone(),
        ..ObjectReference::default()
    }
}
