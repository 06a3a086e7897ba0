//! Stand-ins for other projects' CustomResourceDefinitions.

use serde_json::json;

/// A definition of version `v1` that checks no field, as JSON. `name` is `PLURAL.GROUP`, and `scope` is
/// `Namespaced` or `Cluster`.
pub fn schemaless_crd(name: &str, kind: &str, scope: &str) -> String {
    let (plural, group) = name.split_once('.').unwrap_or_default();
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {"group": group, "names": {"kind": kind, "plural": plural}, "scope": scope, "versions": [version]},
    })
    .to_string()
}
