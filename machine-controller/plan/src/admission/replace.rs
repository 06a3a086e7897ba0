//! Keeping the controller's state on a Machine through `kubectl replace`.
//!
//! The controller would put it back a moment later. But a Machine that loses its finalizer while it is
//! being deleted is gone by then, and its instance runs on.

use kube::ResourceExt;
use machine_api::{Machine, names};
use serde_json::{Value, json};

use crate::machine::dropped_by_replace;

/// The JSON Patch that gives `new` what the controller had stored on `old`. An update that keeps the
/// attempt record gets none, so a finalizer can still be removed by hand.
pub(super) fn undo(old: &Machine, new: &Machine) -> Vec<Value> {
    let Some(dropped) = dropped_by_replace(old, new) else { return Vec::new() };
    let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let mut annotations = new.annotations().clone();
    annotations.extend(dropped.annotations);
    let mut patch = vec![add("/metadata/annotations", json!(annotations))];
    if old.has_finalizer() && !new.has_finalizer() {
        let finalizers = [new.finalizers(), &[names::FINALIZER.into()]].concat();
        patch.push(add("/metadata/finalizers", json!(finalizers)));
    }
    patch.extend(dropped.provider_id.map(|id| add("/spec/providerID", json!(id))));
    patch
}
