//! Ignition's JSON, read and written. Errors and warnings start with a path such as `.storage.files[0]`.

mod contents;
mod first_boot;
mod spelling;
mod v2;
pub(crate) mod write;

use ignition_config::v3_5 as schema;
use serde_json::Value;

pub(crate) use self::contents::{MOST_BYTES, data_url, lenient_base64};
use crate::{
    Config,
    config::{File, Owner, Unit},
    os, unit,
};

/// The newest version is 3.5.0.
pub(crate) const NEWEST_MINOR: u32 = 5;
const LONGEST_PATH: usize = 4000;
const LONGEST_NAME: usize = 255;

pub(crate) fn read(value: Value, warnings: &mut Vec<String>) -> Result<Config, String> {
    let Some(mut value) = spelling::tidy(value, 0)? else { return Ok(Config::default()) };
    let known = "2.2.0, or 3.0.0 to 3.5.0";
    match value["ignition"]["version"].as_str() {
        Some("2.2.0") => value = v2::to_v3(value)?,
        Some(given) if (0..=NEWEST_MINOR).any(|minor| given == version(minor)) => {}
        Some(given) => return Err(format!(".ignition.version: is {given:?}; write {known}")),
        None => return Err(format!(".ignition.version: must be text: {known}")),
    }
    for field in ["merge", "replace"] {
        if value["ignition"]["config"].get(field).is_some() {
            let why = "a MachineConfig cannot refer to another config; put that in one of its own";
            return Err(format!(".ignition.config.{field}: {why}"));
        }
    }
    // Once for errors with their paths, and again without what its own version does not know.
    typed(&value)?;
    for path in unknown_keys(&value) {
        let declared = value["ignition"]["version"].as_str().unwrap_or_default();
        // Left over from 2.2 in many files, where it meant what 3.x does anyway.
        if !(path.ends_with(".filesystem") && at(&value, &path).is_some_and(|it| it == "root")) {
            warnings.push(format!("{path}: is not a field of Ignition {declared}, and is ignored"));
        }
        remove(&mut value, &path);
    }
    for field in ["proxy", "security", "timeouts"] {
        if value["ignition"].get(field).is_some() {
            warnings.push(format!(".ignition.{field}: has no effect, since nothing is fetched"));
        }
    }
    convert(&value, warnings)
}

pub(crate) fn version(minor: u32) -> String {
    format!("3.{minor}.0")
}

/// The bytes of each resource that has them in its URL, as far as they are within the limit of one config.
pub(crate) fn inline_contents(resources: &[Value]) -> Vec<Option<Vec<u8>>> {
    let mut room = MOST_BYTES;
    let read = |resource: &Value| {
        let contents = contents::read(resource, &mut room);
        // A failed unpacking has taken its time too.
        if contents.is_err() && resource["compression"] == "gzip" {
            room = room.min(MOST_BYTES / resources.len());
        }
        Some(contents.ok()?.bytes().into())
    };
    resources.iter().map(read).collect()
}

fn typed(value: &Value) -> Result<schema::Config, String> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        // The parser quotes the value, which may be a secret.
        let cause = error.inner().to_string();
        let expected = cause.rsplit_once(", expected ").map(|(_, what)| match what {
            "i64" => "must be a whole number".into(),
            "a sequence" => "must be a list".into(),
            _ if what.starts_with("struct") => "must be a map".into(),
            _ => format!("must be {what}"),
        });
        format!(".{}: {}", error.path(), expected.unwrap_or(cause))
    })
}

/// The paths of the fields that the config's own version lacks.
fn unknown_keys(value: &Value) -> Vec<String> {
    let parsed = ignition_config::Config::parse_str(&value.to_string());
    let warnings = parsed.map(|(_, warnings)| warnings).unwrap_or_default();
    let path = |warning| {
        let ignition_config::Warning::UnusedKey(path) = warning else { return None };
        let steps = path.split('.').skip(1).map(|step| match step.parse::<usize>() {
            Ok(index) => format!("[{index}]"),
            Err(_) => format!(".{step}"),
        });
        Some(steps.collect())
    };
    warnings.into_iter().filter_map(path).collect()
}

fn pointer(path: &str) -> String {
    path.replace(['.', '['], "/").replace(']', "")
}

fn at<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    value.pointer(&pointer(path))
}

fn remove(value: &mut Value, path: &str) {
    if let Some((parent, key)) = pointer(path).rsplit_once('/')
        && let Some(Value::Object(fields)) = value.pointer_mut(parent)
    {
        fields.remove(key);
    }
}

/// The entries of the list at `path`, each with its own path.
fn entries<'a>(
    value: &'a Value,
    path: &str,
) -> impl Iterator<Item = (String, &'a Value)> + use<'a> {
    let list = at(value, path).and_then(Value::as_array).into_iter().flatten();
    let path = path.to_owned();
    list.enumerate().map(move |(index, entry)| (format!("{path}[{index}]"), entry))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `value` has passed the schema.
fn convert(value: &Value, warnings: &mut Vec<String>) -> Result<Config, String> {
    let mut config = Config { first_boot: first_boot::read(value)?, ..Config::default() };
    let mut room = contents::MOST_BYTES;
    for (place, entry) in entries(value, ".storage.files") {
        let path = text(&entry["path"]);
        check_path(path).map_err(|why| format!("{place}.path: {why}"))?;
        let name = |what: String| format!("{place}{what} ({path})");
        let file = file(entry, &mut room).map_err(name)?;
        if entry["mode"].as_u64() > Some(0o777) {
            warnings.push(name(".mode: its setuid, setgid and sticky bits are dropped".into()));
        }
        if config.files.insert(path.into(), file).is_some() {
            return Err(name(".path: is given twice".into()));
        }
    }
    for (place, entry) in entries(value, ".systemd.units") {
        let name = text(&entry["name"]);
        unit::check_name(name).map_err(|why| format!("{place}.name: {why}"))?;
        let unit = read_unit(entry).map_err(|why| format!("{place}{why} ({name})"))?;
        if config.units.insert(name.into(), unit).is_some() {
            return Err(format!("{place}.name: {name} is given twice"));
        }
    }
    for (_, user) in entries(value, ".passwd.users") {
        let keys = entries(user, ".sshAuthorizedKeys").flat_map(|(_, keys)| text(keys).lines());
        for key in keys.map(str::trim).filter(|key| !key.is_empty()) {
            config.ssh_keys.entry(text(&user["name"]).into()).or_default().insert(key.into());
        }
    }
    for (place, arguments) in entries(value, ".kernelArguments.shouldExist") {
        let arguments = os::split_arguments(text(arguments));
        config.os.kernel_arguments.extend(arguments.map_err(|why| format!("{place}: {why}"))?);
    }
    Ok(config)
}

/// As Ignition's own check, which wants a path that needs no simplifying.
pub(crate) fn check_path(path: &str) -> Result<(), String> {
    let Some(rest) = path.strip_prefix('/') else { return Err("must start with /".into()) };
    if rest.split('/').any(|name| ["", ".", ".."].contains(&name)) {
        Err("must have no part that is empty, . or .., and no / at its end".into())
    } else if path.len() > LONGEST_PATH || rest.split('/').any(|name| name.len() > LONGEST_NAME) {
        Err(format!("may have {LONGEST_PATH} bytes, and {LONGEST_NAME} in each part"))
    } else if path.contains(char::is_control) {
        Err("has a control character".into())
    } else {
        Ok(())
    }
}

fn file(entry: &Value, room: &mut usize) -> Result<File, String> {
    if entry.get("append").is_some() {
        return Err(".append: cannot be undone or checked; give the whole file in contents".into());
    }
    Ok(File {
        contents: contents::read(&entry["contents"], room)
            .map_err(|why| format!(".contents{why}"))?,
        mode: mode(entry)?.map(|mode| mode & 0o777),
        user: owner(entry, "user")?,
        group: owner(entry, "group")?,
    })
}

pub(crate) fn mode(entry: &Value) -> Result<Option<u32>, String> {
    let legal = |mode: i64| u32::try_from(mode).ok().filter(|mode| *mode <= 0o7777);
    let why = ".mode: must be from 0 to 07777; in JSON, 0644 is written 420";
    entry["mode"].as_i64().map(|mode| legal(mode).ok_or(why.into())).transpose()
}

pub(crate) fn owner(entry: &Value, field: &str) -> Result<Option<Owner>, String> {
    let id = |id: i64| u32::try_from(id).ok().filter(|id| *id != u32::MAX);
    match (entry[field]["id"].as_i64().map(id), text(&entry[field]["name"])) {
        (None, "") => Ok(None),
        (None, name) => Ok(Some(Owner::Name(name.into()))),
        (Some(Some(id)), "") => Ok(Some(Owner::Id(id))),
        (Some(None), _) => Err(format!(".{field}.id: must be from 0 to {}", u32::MAX - 1)),
        (Some(_), _) => Err(format!(".{field}: has both an id and a name; keep one")),
    }
}

fn read_unit(entry: &Value) -> Result<Unit, String> {
    let checked = |place: &str, entry: &Value| match unit::parse(text(&entry["contents"])).1 {
        Some(error) => Err(format!("{place}.contents: {error}")),
        None => Ok(text(&entry["contents"]).to_owned()),
    };
    let mut unit = Unit {
        contents: Some(checked("", entry)?).filter(|contents| !contents.is_empty()),
        enabled: entry["enabled"].as_bool(),
        mask: entry["mask"].as_bool(),
        ..Unit::default()
    };
    for (place, dropin) in entries(entry, ".dropins") {
        let name = text(&dropin["name"]);
        if !name.ends_with(".conf")
            || name.contains('/')
            || check_path(&format!("/{name}")).is_err()
        {
            return Err(format!("{place}.name: must be a file's name that ends in .conf"));
        }
        if unit.dropins.insert(name.into(), checked(&place, dropin)?).is_some() {
            return Err(format!("{place}.name: {name} is given twice"));
        }
    }
    Ok(unit)
}
