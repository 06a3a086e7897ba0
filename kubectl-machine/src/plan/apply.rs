//! An object as `kubectl apply` would leave it, from a dry run on the API server.

use anyhow::{Context, bail, ensure};
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Map, Value, json};

use super::files::Manifest;
use crate::{
    cluster::{Cluster, Raw},
    flags,
};

/// Where kubectl keeps the manifest that it applied last.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub struct Applied {
    pub before: Option<Raw>,
    pub after: Raw,
    pub warnings: Vec<String>,
}

pub async fn dry_run(
    cluster: &Cluster,
    manifest: &Manifest,
    flags: &flags::Plan,
) -> anyhow::Result<Applied> {
    let Manifest { kind, name, object, .. } = manifest;
    let before = cluster.get(*kind, name).await?;
    let objects = kind.within(&cluster.namespace);
    let manager = if flags.server_side { "kubectl" } else { "kubectl-client-side-apply" };
    let params = PatchParams::apply(manager).dry_run().validation_strict();
    let request = match &before {
        _ if flags.server_side => {
            let params = PatchParams { force: flags.force_conflicts, ..params };
            objects.patch(name, &params, &Patch::Apply(object))?
        }
        Some(live) => {
            objects.patch(name, &params, &Patch::Merge(patch(&last_applied(live)?, object)))?
        }
        None => {
            let mut object = object.clone();
            // As in a manifest that was saved from a cluster.
            object["metadata"]["resourceVersion"] = json!("");
            let params = PostParams { dry_run: true, field_manager: Some(manager.into()) };
            let mut request = objects.create(&params, serde_json::to_vec(&object)?)?;
            *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse()?;
            request
        }
    };
    ensure!(request.uri().query().is_some_and(|q| q.contains("dryRun=All")), "not a dry run");
    match cluster.send(request).await {
        Ok(reply) => Ok(Applied {
            before,
            after: serde_json::from_slice(&reply.body)?,
            warnings: reply.warnings,
        }),
        Err(error) if crate::cluster::code(&error).is_some() => bail!("would be refused: {error}"),
        Err(error) => Err(error),
    }
}

fn last_applied(live: &Raw) -> anyhow::Result<Value> {
    let text = live.metadata.annotations.as_ref().and_then(|all| all.get(LAST_APPLIED));
    let parsed = text.filter(|text| !text.is_empty()).map(|text| serde_json::from_str(text));
    parsed.unwrap_or(Ok(Value::Null)).with_context(|| format!("its annotation {LAST_APPLIED}"))
}

/// The merge patch of a client-side apply: it sets all that the manifest has, and removes what the
/// last one had and this one lacks. A null removes a field only the first time that it is applied.
fn patch(last: &Value, manifest: &Value) -> Value {
    let Value::Object(fields) = manifest else { return manifest.clone() };
    let dropped = last.as_object().into_iter().flatten().filter(|(k, _)| !fields.contains_key(*k));
    let mut all: Map<_, _> = dropped.map(|(key, _)| (key.clone(), Value::Null)).collect();
    for (key, value) in fields {
        if !(value.is_null() && last.get(key).is_some_and(Value::is_null)) {
            all.insert(key.clone(), patch(&last[key], value));
        }
    }
    all.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_last_manifest_had_is_removed() {
        let last = json!({"gone": 1, "inner": {"a": 1, "b": 2}, "list": [{"x": 1}], "null": null});
        let manifest = json!({"inner": {"a": 1}, "list": [{}], "null": null, "cleared": null});
        let expected =
            json!({"gone": null, "inner": {"a": 1, "b": null}, "list": [{}], "cleared": null});
        assert_eq!(patch(&last, &manifest), expected);
    }
}
