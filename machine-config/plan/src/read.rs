//! From a MachineConfig's spec to a [`Config`], or to what is wrong with it.

use std::collections::BTreeSet;

use machine_config_api::MachineConfigSpec;

use crate::{Config, daemon::STATE_DIR, ignition, os::Os, serve, unit};

/// The rest are counted.
const MOST_WARNINGS: usize = 50;

impl Config {
    /// The config and its warnings, or an error. Each starts with the path of its field.
    pub fn read(spec: &MachineConfigSpec) -> Result<(Self, Vec<String>), String> {
        let mut warnings = Vec::new();
        let mut config = match &spec.config {
            Some(raw) => {
                let value = raw.to_value().ok_or("spec.config: is nested too deeply")?;
                ignition::read(value, &mut warnings).map_err(|why| format!("spec.config{why}"))?
            }
            None => Self::default(),
        };
        if warnings.len() > MOST_WARNINGS {
            let more = warnings.len() - MOST_WARNINGS;
            warnings = warnings[..MOST_WARNINGS].into();
            warnings.push(format!(": has {more} more warnings"));
        }
        warnings.iter_mut().for_each(|warning| warning.insert_str(0, "spec.config"));
        let mut os = Os::read(spec)?;
        os.merge(&config.os);
        (config.os, config.fips) = (os, spec.fips == Some(true));
        config.check_paths()?;
        Ok((config, warnings))
    }

    /// Whether all that it puts on a disk can be there together.
    pub(crate) fn check_paths(&self) -> Result<(), String> {
        let listed = |name| self.first_boot.keys().filter(move |it| it.0 == name).map(|it| it.1);
        let of_units = self.units.iter().flat_map(|(name, it)| unit::paths(name, it));
        let files = self.files.keys().cloned().chain(of_units);
        let mut leaves = BTreeSet::new();
        for path in files.chain(self.link_paths().map(Into::into)) {
            if is_within(&path, STATE_DIR) || serve::RESERVED.contains(&path.as_str()) {
                return Err(format!("{path}: is Millwright's own; choose another path"));
            }
            if !leaves.insert(path.clone()) {
                return Err(format!("{path}: is given twice, among the files, links and units"));
            }
        }
        if let Some(path) = listed("storage.directories").find(|path| leaves.contains(*path)) {
            return Err(format!("{path}: is given as a directory, and as a file or link"));
        }
        let all = leaves.iter().map(String::as_str).chain(listed("storage.directories"));
        let all = BTreeSet::from_iter(all.chain([STATE_DIR]));
        for leaf in &leaves {
            let inside = format!("{leaf}/");
            if let Some(path) =
                all.range(inside.as_str()..).next().filter(|it| it.starts_with(&inside))
            {
                return Err(format!("{leaf}: is a file or link, so it cannot hold {path}"));
            }
        }
        Ok(())
    }
}

/// Whether `path` is `folder`, or lies in it.
pub(crate) fn is_within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The folders that `path` lies in, from the nearest. The root is the empty one.
pub(crate) fn folders(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..end])
}
