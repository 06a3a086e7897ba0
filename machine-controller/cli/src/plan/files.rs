//! The objects in the files that `-f` names.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use crate::{
    cluster::{API_VERSION, Kind, is_name},
    text::some_of,
};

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
    for path in paths {
        for file in expand(path).with_context(|| path.display().to_string())? {
            let objects = actuator_api::manifest::read(&file).map_err(anyhow::Error::from);
            let added = objects.and_then(|objects| {
                (1..).zip(objects).try_for_each(|(place, object)| {
                    files.add(object).with_context(|| format!("object {place}"))
                })
            });
            added.with_context(|| file.display().to_string())?;
        }
    }
    ensure!(!files.manifests.is_empty() || !files.others.is_empty(), "-f names no object");
    let others = some_of(&files.others, 5);
    ensure!(!files.manifests.is_empty(), "-f names no Machine, set or deployment, only {others}");
    Ok(files)
}

/// A folder stands for the manifests directly in it, as with kubectl.
fn expand(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = path.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<std::io::Result<Vec<_>>>()?;
    let is_manifest =
        |file: &PathBuf| file.extension().is_some_and(|e| e == "yaml" || e == "yml" || e == "json");
    files.retain(|file| is_manifest(file) && !file.is_dir());
    files.sort();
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
        let (api, kind_name) = (required("apiVersion")?, required("kind")?);
        let name = required("metadata.name")?;
        let namespace = text("metadata.namespace")?;

        let own = [Kind::Deployment, Kind::Set, Kind::Machine];
        let kind = own.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(&kind_name));
        let is_ours = api.to_ascii_lowercase().trim().starts_with("machine.openshift.io");
        let Some(kind) = kind.filter(|_| is_ours) else {
            self.others.push(format!("{kind_name} {name} ({api})"));
            return Ok(());
        };
        ensure!(api == API_VERSION, "apiVersion: must be {API_VERSION}");
        ensure!(kind_name == kind.name(), "kind: must be spelled {}", kind.name());
        for (field, value) in [("name", Some(&name)), ("namespace", namespace.as_ref())] {
            ensure!(
                value.is_none_or(|value| is_name(value)),
                "metadata.{field}: may have only lower-case letters, digits, - and ."
            );
        }
        // kubectl always has an annotation of its own there, so it never removes others' with the map.
        if object["metadata"]["annotations"].is_null() {
            object["metadata"]["annotations"] = json!({});
        }
        self.manifests.push(Manifest { kind, name, namespace, object });
        Ok(())
    }
}
