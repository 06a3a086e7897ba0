//! Ignition 2.2, as far as it can say the same as 3.x.

use serde_json::{Value, json};

use super::{at, entries, pointer, remove, text};

/// The lists whose entries name a file system in 2.2.
const NODES: [&str; 3] = [".storage.files", ".storage.directories", ".storage.links"];
const ONLY_IN_3: [&str; 5] = [
    ".kernelArguments",
    ".storage.disks",
    ".storage.filesystems",
    ".storage.luks",
    ".storage.raid",
];

/// Fields that 3.x does not know are left in, to be warned of.
pub(super) fn to_v3(mut value: Value) -> Result<Value, String> {
    refuse_the_untranslatable(&value)?;
    value["ignition"]["version"] = super::version(2).into();
    remove(&mut value, ".networkd");
    for list in NODES {
        edit(&mut value, list, "path", |node| {
            remove(node, ".filesystem");
            remove(node, ".append");
            // In 2.2 a file with no source is an empty one.
            if list == NODES[0] && at(node, ".contents.source").is_none() {
                node["contents"] = json!({"source": ""});
            }
        });
    }
    edit(&mut value, ".systemd.units", "name", |unit| {
        if unit["enable"] == true && unit.get("enabled").is_none() {
            unit["enabled"] = true.into();
        }
        remove(unit, ".enable");
    });
    edit(&mut value, ".passwd.users", "name", |_| {});
    edit(&mut value, ".storage.filesystems", "device", |it| *it = it["mount"].take());
    edit(&mut value, ".storage.disks", "device", |disk| {
        edit(disk, ".partitions", "", |it| {
            [".size", ".start"].iter().for_each(|key| remove(it, key))
        });
    });
    Ok(value)
}

fn refuse_the_untranslatable(value: &Value) -> Result<(), String> {
    let refuse = |path: &str, why: &str| Err(format!("{path}: {why}"));
    let use_3 = "has no counterpart in Ignition 3; write this config in 3.x";
    if at(value, ".ignition.config.append").is_some() {
        return refuse(".ignition.config.append", "a MachineConfig cannot refer to another config");
    }
    if value.get("networkd").is_some() {
        return refuse(".networkd", "is not supported; write its units as files");
    }
    for (place, node) in NODES.iter().flat_map(|list| entries(value, list)) {
        if !["", "root"].contains(&text(&node["filesystem"])) {
            return refuse(&format!("{place}.filesystem"), "must be root");
        }
        if node["append"] == true {
            return refuse(&format!("{place}.append"), "cannot be undone; give the whole file");
        }
    }
    for (place, user) in entries(value, ".passwd.users") {
        if user.get("create").is_some() {
            return refuse(&format!("{place}.create"), use_3);
        }
    }
    for (place, it) in entries(value, ".storage.filesystems") {
        if !it["mount"].is_object() || it["mount"].get("create").is_some() {
            return refuse(&place, &format!("without mount, or with mount.create, it {use_3}"));
        }
    }
    for (disk, it) in entries(value, ".storage.disks") {
        for (place, partition) in entries(it, ".partitions") {
            if ["size", "start"].iter().any(|key| partition.get(key).is_some_and(|it| it != 0)) {
                return refuse(&format!("{disk}{place}"), &format!("a count of sectors {use_3}"));
            }
        }
    }
    Ok(())
}

/// Changes each entry of a list. 2.2 allows several of one `key`: later fields win, and lists add up.
fn edit(value: &mut Value, list: &str, key: &str, change: impl Fn(&mut Value)) {
    let Some(Value::Array(list)) = value.pointer_mut(&pointer(list)) else { return };
    let mut places = std::collections::HashMap::new();
    for mut entry in std::mem::take(list) {
        if entry.is_object() {
            change(&mut entry);
        }
        let name = entry.get(key).map(Value::to_string);
        let place = name.map_or(list.len(), |name| *places.entry(name).or_insert(list.len()));
        let (Some(earlier), Value::Object(fields)) = (list.get_mut(place), &mut entry) else {
            list.push(entry);
            continue;
        };
        for (field, later) in std::mem::take(fields) {
            match (&mut earlier[field], later) {
                (Value::Array(items), Value::Array(more)) => items.extend(more),
                (earlier, later) => *earlier = later,
            }
        }
    }
}

/// A 3.x config of ours in 2.2, or the path of what cannot be said there.
pub(super) fn from_v3(mut value: Value) -> Result<Value, String> {
    if let Some(path) = ONLY_IN_3.iter().find(|path| at(&value, path).is_some()) {
        return Err((*path).into());
    }
    let accounts = entries(&value, ".passwd.users").chain(entries(&value, ".passwd.groups"));
    if let Some((place, _)) = { accounts }.find(|(_, it)| it.get("shouldExist").is_some()) {
        return Err(format!("{place}.shouldExist"));
    }
    for list in NODES {
        edit(&mut value, list, "", |node| node["filesystem"] = "root".into());
    }
    value["ignition"]["version"] = "2.2.0".into();
    Ok(value)
}
