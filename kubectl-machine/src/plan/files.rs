//! The Machines, sets, deployments and budgets in the files that `-f` names.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use crate::{
    cluster::{Kind, is_object_name},
    text::some_of,
};

/// Each costs two requests, and a place in the simulation.
const MOST_MANIFESTS: usize = 10_000;
/// As JSON. It has room for the largest providerSpec, and for all the annotations that Kubernetes allows.
const LARGEST_MANIFEST: usize = 512 * 1024;

pub struct Manifest {
    pub kind: Kind,
    pub name: String,
    pub namespace: Option<String>,
    pub object: Value,
}

#[derive(Default)]
pub struct Files {
    pub manifests: Vec<Manifest>,
    /// The objects of other kinds, as `KIND NAME`.
    pub others: Vec<String>,
}

pub fn read(paths: &[PathBuf]) -> anyhow::Result<Files> {
    let mut files = Files::default();
    crate::files::each_object(paths, |object| files.add(object))?;
    let others = some_of(&files.others, 5);
    ensure!(
        !files.manifests.is_empty(),
        "-f names no Machine, set, deployment or budget, only {others}"
    );
    Ok(files)
}

impl Files {
    fn add(&mut self, mut object: Value) -> anyhow::Result<()> {
        let text = |field: &str| match object.pointer(&format!("/{}", field.replace('.', "/"))) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
            Some(_) => bail!("{field}: must be text"),
        };
        let required = |field: &str| text(field)?.with_context(|| format!("{field}: is missing"));
        let api = required("apiVersion")?;
        let kind_name = required("kind")?;
        let name = required("metadata.name")?;
        let namespace = text("metadata.namespace")?;

        let own = [Kind::Deployment, Kind::Set, Kind::Machine, Kind::DisruptionBudget];
        let kind = own.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(&kind_name));
        let is_ours =
            |kind: &Kind| api.to_ascii_lowercase().trim().starts_with(&kind.resource().group);
        let Some(kind) = kind.filter(is_ours) else {
            self.others.push(format!("{kind_name} {name} ({api})"));
            return Ok(());
        };
        let wanted = kind.resource().api_version;
        ensure!(api == wanted, "apiVersion: must be {wanted}");
        ensure!(kind_name == kind.name(), "kind: must be spelled {kind}");
        for (field, value) in [("name", Some(&name)), ("namespace", namespace.as_ref())] {
            ensure!(
                value.is_none_or(|value| is_object_name(value)),
                "metadata.{field}: may have only lower-case letters, digits, - and ."
            );
        }
        let size = object.to_string().len();
        ensure!(
            size <= LARGEST_MANIFEST,
            "is {size} bytes as JSON; the limit is {LARGEST_MANIFEST}"
        );
        ensure!(
            self.manifests.len() < MOST_MANIFESTS,
            "at most {MOST_MANIFESTS} objects are planned at once"
        );
        // kubectl always has an annotation of its own there, so it never removes others' with the map.
        if object["metadata"]["annotations"].is_null() {
            object["metadata"]["annotations"] = json!({});
        }
        self.manifests.push(Manifest { kind, name, namespace, object });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(spec: &str) -> Value {
        let api = Kind::Machine.resource().api_version;
        json!({"apiVersion": api, "kind": "Machine", "metadata": {"name": "m"}, "spec": spec})
    }

    #[test]
    fn too_large_an_object_and_too_many_are_refused() {
        let mut files = Files::default();
        let error = files.add(machine(&"x".repeat(LARGEST_MANIFEST))).unwrap_err().to_string();
        assert!(error.ends_with("as JSON; the limit is 524288"), "{error}");
        (0..MOST_MANIFESTS).for_each(|_| files.add(machine("")).unwrap());
        let error = files.add(machine("")).unwrap_err().to_string();
        assert_eq!(error, "at most 10000 objects are planned at once");
    }
}
