//! The objects in the files that `-f` names.

use std::path::{Path, PathBuf};

use actuator_api::manifest::{self, Allowance};
use anyhow::{Context, ensure};
use serde_json::Value;

/// An error of `take` is told with the file's name and the object's place in it.
pub fn each_object(
    paths: &[PathBuf],
    mut take: impl FnMut(Value) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut count = 0;
    let mut allowance = Allowance::default();
    for path in paths {
        for file in expand(path).with_context(|| path.display().to_string())? {
            let objects = manifest::read_within(&file, &mut allowance).map_err(anyhow::Error::from);
            let taken = objects.and_then(|objects| {
                count += objects.len();
                (1..).zip(objects).try_for_each(|(place, object)| {
                    take(object).with_context(|| format!("object {place}"))
                })
            });
            taken.with_context(|| file.display().to_string())?;
        }
    }
    ensure!(count > 0 || paths.is_empty(), "-f names no object");
    Ok(())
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
