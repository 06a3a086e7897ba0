//! The lists that are kept in Ignition's own form, checked as far as a slip would stop a node from booting.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{check_path, entries, mode, owner, text};
use crate::{changeable::PASSWORD_HASH, config::FirstBoot};

/// Each list, and the field that tells its entries apart.
const LISTS: [(&str, &str); 9] = [
    ("kernelArguments.shouldNotExist", ""),
    ("passwd.groups", "name"),
    ("passwd.users", "name"),
    ("storage.directories", "path"),
    ("storage.disks", "device"),
    ("storage.filesystems", "device"),
    ("storage.links", "path"),
    ("storage.luks", "name"),
    ("storage.raid", "name"),
];
const FORMATS: [&str; 6] = ["btrfs", "ext4", "none", "swap", "vfat", "xfs"];
const RAID_LEVELS: [&str; 15] = [
    "linear", "raid0", "0", "stripe", "raid1", "1", "mirror", "raid4", "4", "raid5", "5", "raid6",
    "6", "raid10", "10",
];

pub(super) fn read(value: &Value) -> Result<FirstBoot, String> {
    let mut all = FirstBoot::default();
    for (list, field) in LISTS {
        let mut seen = BTreeSet::new();
        for (place, entry) in entries(value, &format!(".{list}")) {
            let key = text(entry.get(field).unwrap_or(entry));
            check(list, entry).map_err(|why| format!("{place}{why}"))?;
            if !seen.insert(key) {
                return Err(format!("{place}: {key} is given twice"));
            }
            let mut entry = entry.clone();
            if let Some(fields) = entry.as_object_mut().filter(|_| list == "passwd.users") {
                // Keys can change on a running node, and a name alone only says whose they are.
                fields.remove("sshAuthorizedKeys");
                if let Some(hash) = fields.get_mut(PASSWORD_HASH) {
                    // As pasted from a program's output, it ends in a line break.
                    *hash = text(hash).trim().into();
                }
                if fields.len() == 1 {
                    continue;
                }
            }
            all.0.entry(list).or_default().insert(key.into(), entry);
        }
    }
    Ok(all)
}

fn check(list: &str, entry: &Value) -> Result<(), String> {
    let path =
        |field: &str| check_path(text(&entry[field])).map_err(|why| format!(".{field}: {why}"));
    let one_of = |field: &str, legal: &[&str]| {
        let why = format!(".{field}: must be one of {}", legal.join(", "));
        legal.contains(&text(&entry[field])).then_some(()).ok_or(why)
    };
    let require = |holds: bool, why: &str| holds.then_some(()).ok_or(why.to_owned());
    match list {
        "passwd.groups" | "passwd.users" => {
            let name = text(&entry["name"]);
            let is_legal = |c: char| c.is_ascii_alphanumeric() || "_.-@$".contains(c);
            let is_name = name.starts_with(|c| !".-".contains(c)) && name.chars().all(is_legal);
            require(is_name, ".name: is not a legal name for a user or group")?;
            let is_hash =
                !text(&entry[PASSWORD_HASH]).trim().contains(|c: char| c == ':' || c.is_control());
            require(is_hash, ".passwordHash: has a colon or a line break; give only the hash")
        }
        "storage.directories" | "storage.links" => {
            path("path").and(mode(entry)).and(owner(entry, "user")).and(owner(entry, "group"))?;
            require(
                list != "storage.links" || !text(&entry["target"]).is_empty(),
                ".target: is missing",
            )
        }
        "storage.disks" => {
            path("device")?;
            entries(entry, ".partitions").try_for_each(|(place, partition)| {
                let label = text(&partition["label"]);
                let is_named = partition["number"].as_i64() > Some(0) || !label.is_empty();
                require(is_named, &format!("{place}: needs a number or a label"))?;
                let why = format!("{place}.label: may have 36 characters, and no colon");
                require(label.len() <= 36 && !label.contains(':'), &why)
            })
        }
        "storage.filesystems" => {
            path("device")?;
            if !["", "/"].contains(&text(&entry["path"])) {
                path("path")?;
            }
            let is_bare = entry.as_object().is_some_and(|fields| fields.len() == 1);
            if is_bare { Ok(()) } else { one_of("format", &FORMATS) }
        }
        "storage.luks" => path("device"),
        "storage.raid" => {
            require(entry.get("devices").is_some(), ".devices: is missing")?;
            one_of("level", &RAID_LEVELS)
        }
        _ => Ok(()),
    }
}
