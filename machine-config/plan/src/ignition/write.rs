//! A [`Config`] as Ignition's JSON. The operating system is no part of that.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{NEWEST_MINOR, contents, entries, spelling, unknown_keys, v2, version};
use crate::Config;

/// Every OpenShift still in use reads it.
const USUAL_MINOR: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub enum Version {
    #[display("2.2.0")]
    V2_2,
    /// By its minor number.
    #[display("{}", version(*_0))]
    V3(u32),
}

/// In 3.2, or the first later version that can say it all.
pub(crate) fn oldest_fit(config: &Config) -> Value {
    let whole = newest(config);
    (USUAL_MINOR..NEWEST_MINOR).find_map(|minor| lower(whole.clone(), minor).ok()).unwrap_or(whole)
}

/// The config, or the path of the first thing that this version cannot say.
pub(crate) fn at_version(config: &Config, version: Version) -> Result<Value, String> {
    let written = match version {
        Version::V2_2 => v2::from_v3(newest(config)),
        Version::V3(minor) => lower(newest(config), minor),
    };
    written.map_err(|path| path.trim_start_matches('.').into())
}

fn lower(mut value: Value, minor: u32) -> Result<Value, String> {
    value["ignition"]["version"] = version(minor).into();
    // The one value, as against field, that a later version added.
    let unformatted =
        entries(&value, ".storage.filesystems").find(|(_, it)| it["format"] == "none");
    let unformatted = unformatted.filter(|_| minor < 3).map(|(place, _)| format!("{place}.format"));
    unknown_keys(&value).into_iter().chain(unformatted).next().map_or(Ok(value), Err)
}

fn newest(config: &Config) -> Value {
    let mut value = json!({"ignition": {"version": version(NEWEST_MINOR)}});
    let mut lists = config.first_boot.0.clone();
    for (name, keys) in &config.ssh_keys {
        let user = lists.entry("passwd.users").or_default().entry(name.clone());
        user.or_insert_with(|| json!({"name": name}))["sshAuthorizedKeys"] = json!(keys);
    }
    let files = config.files.iter().map(|(path, file)| {
        let entry = json!({
            "path": path, "contents": contents::write(&file.contents), "overwrite": true,
            "mode": file.mode(), "user": file.user, "group": file.group,
        });
        (path.clone(), entry)
    });
    lists.insert("storage.files", files.collect());
    let units = config.units.iter().map(|(name, unit)| {
        let dropins =
            unit.dropins.iter().map(|(name, text)| json!({"name": name, "contents": text}));
        let entry = json!({
            "name": name, "contents": unit.contents, "enabled": unit.enabled, "mask": unit.mask,
            "dropins": dropins.collect::<Vec<_>>(),
        });
        (name.clone(), entry)
    });
    lists.insert("systemd.units", units.collect::<BTreeMap<_, _>>());
    for (list, entries) in lists {
        let (section, list) = list.split_once('.').unwrap_or_default();
        value[section][list] = entries.into_values().collect();
    }
    spelling::tidy(value, 0).ok().flatten().unwrap_or_default()
}
