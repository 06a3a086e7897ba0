//! ContainerRuntimeConfigs, as CRI-O's drop-ins. containerd has no such settings.

use actuator_api::spec::parse_quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kit_plan::Parsed;
use machine_config_api::{ContainerRuntimeConfig, TuningStatus};
use serde_json::{Value, json};

use super::{
    KUBELET_CONFIG,
    fields::{self, Notes, Type},
    tuning::{Request, Site, Tuning},
};
use crate::{
    Cluster, Config, Kind,
    config::{DEFAULT_MODE, File},
    layout::{self, Runtime, View},
    node::Node,
    settings::{self, Leaves},
};

/// The path of each field's drop-in is this and the field's name, as on OpenShift.
pub(crate) const CRIO_DROPIN: &str = "/etc/crio/crio.conf.d/01-ctrcfg-";
const CRIO_FOLDER: &str = "/etc/crio/crio.conf.d";
const STORAGE: &str = "/etc/containers/storage.conf";
const FIELD: &str = "containerRuntimeConfig";
/// conmon's buffer, which a log must be larger than.
const LEAST_LOG: f64 = 8192.0;

const SETTINGS: Type = Type::Struct(&[
    ("defaultRuntime", Type::OneOf(&["crun", "runc"])),
    ("logLevel", Type::OneOf(&["fatal", "panic", "error", "warn", "info", "debug", "trace"])),
    ("logSizeMax", Type::Size),
    ("overlaySize", Type::Size),
    ("pidsLimit", Type::WholeOrUnset(20, i64::MAX)),
]);
/// The fields that are keys of the table `crio.runtime`.
const KEYS: [(&str, &str); 4] = [
    ("defaultRuntime", "default_runtime"),
    ("logLevel", "log_level"),
    ("logSizeMax", "log_size_max"),
    ("pidsLimit", "pids_limit"),
];
/// The tables of [`STORAGE`] in which `size` is the quota of a container. The later prevails.
const SIZE_TABLES: [&str; 2] = ["storage.options", "storage.options.overlay"];

impl Tuning for ContainerRuntimeConfig {
    const KIND: Kind = Kind::Runtime;
    const SUFFIX: &str = "-generated-containerruntime";

    fn all(cluster: &Cluster) -> Option<&[Parsed<Self>]> {
        cluster.runtimes.as_deref()
    }

    fn selector(&self) -> Option<&LabelSelector> {
        self.spec.machine_config_pool_selector.as_ref()
    }

    fn status(&self) -> Option<&TuningStatus> {
        self.status.as_ref()
    }

    fn read(&self) -> Result<Request, String> {
        let path = format!("spec.{FIELD}");
        let given =
            self.spec.container_runtime_config.as_ref().map_or(Ok(Value::Null), settings::read);
        let given = given.map_err(|why| format!("{path}: {why}"))?;
        let mut notes = Notes::default();
        let mut settings = fields::read(SETTINGS, &given, &path, &mut notes)?.unwrap_or(json!({}));
        if let Some(unknown) = notes.unknown.first() {
            return Err(format!("{unknown}: is not supported"));
        }
        if let Some(bytes) = settings["logSizeMax"].as_str().and_then(parse_quantity) {
            if (0.0..=LEAST_LOG).contains(&bytes) {
                return Err(format!(
                    "{path}.logSizeMax: must be more than 8Ki, or negative for no limit"
                ));
            }
            settings["logSizeMax"] = json!(bytes.ceil() as i64);
        }
        if let Some(size) = settings["overlaySize"].as_str() {
            if parse_quantity(size) < Some(1.0) {
                return Err(format!("{path}.overlaySize: must be a size, such as 10G"));
            }
            settings["overlaySize"] = json!(storage_size(size));
        }
        Ok(Request { spec: json!({FIELD: settings}), warnings: Vec::new() })
    }

    fn generate(site: &Site<'_>, specs: &[&Value]) -> Result<Config, String> {
        // Base configs assume CRI-O, which only a node can contradict.
        let has_containerd =
            |node: &&Node| node.layout().is_some_and(|it| it.runtime == Some(Runtime::Containerd));
        let is_assumed = site.base.files.contains_key(KUBELET_CONFIG)
            && !site.members.iter().any(has_containerd);
        site.require_reachable(is_assumed || site.stored.is_some(), layout::unreachable_runtime)?;

        let mut settings = json!({});
        specs.iter().for_each(|spec| json_patch::merge(&mut settings, &spec[FIELD]));
        let mut config = Config::default();
        let mut add =
            |path: String, text: String| config.files.insert(path, File::new(text, DEFAULT_MODE));
        for (field, key) in KEYS {
            if let Some(value) = settings.get(field) {
                add(
                    format!("{CRIO_DROPIN}{field}"),
                    format!("[crio]\n  [crio.runtime]\n    {key} = {value}\n"),
                );
            }
        }
        if let Some(size) = settings["overlaySize"].as_str() {
            match site.base.text(STORAGE) {
                Some(text) => add(STORAGE.into(), with_size(&text, size)),
                // The file is the node's own.
                None => add(
                    format!("{CRIO_DROPIN}overlaySize"),
                    format!("[crio]\n  storage_option = [\"overlay.size={size}\"]\n"),
                ),
            };
        }
        Ok(config)
    }

    fn found(config: &Config) -> Leaves {
        let mut found = Leaves::new();
        let mut set = |field: &str, value| found.insert(format!("{FIELD}.{field}"), value);
        let storage = config.text(STORAGE).unwrap_or_default();
        for table in SIZE_TABLES {
            if let Some(Value::String(size)) = value(&storage, table, "size").filter(|it| it != "")
            {
                set("overlaySize", json!(storage_size(&size)));
            }
        }
        let mut names = config.list(CRIO_FOLDER);
        names.sort();
        for text in names.iter().filter_map(|name| config.text(&format!("{CRIO_FOLDER}/{name}"))) {
            for (field, key) in KEYS {
                value(&text, "crio.runtime", key).into_iter().for_each(|it| _ = set(field, it));
            }
            let options = value(&text, "crio", "storage_option").unwrap_or_default();
            let options = options.as_array().into_iter().flatten();
            if let Some(size) =
                options.rev().find_map(|it| it.as_str()?.strip_prefix("overlay.size="))
            {
                set("overlaySize", json!(size));
            }
        }
        found
    }

    fn obstacle(node: &Node, config: &Config, _: &Leaves) -> Option<String> {
        let is_assumed =
            node.layout()?.runtime.is_none() && config.files.contains_key(KUBELET_CONFIG);
        layout::unreachable_runtime(node).filter(|_| !is_assumed)
    }
}

/// A quantity as containers' storage reads it, which knows `8G` and `8GiB`, but neither `8Gi` nor `8e9`.
fn storage_size(quantity: &str) -> String {
    match parse_quantity(quantity) {
        Some(_) if quantity.ends_with('i') => format!("{quantity}B"),
        Some(bytes) if !quantity.ends_with(['k', 'M', 'G', 'T', 'P']) => format!("{bytes:.0}"),
        _ => quantity.into(),
    }
}

/// The lines of a TOML file, each with the table that it is in.
fn lines(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().scan("", |table, line| {
        if let Some((name, _)) = line.trim().strip_prefix('[').and_then(|it| it.split_once(']')) {
            *table = name.trim();
        }
        Some((*table, line))
    })
}

/// What a line assigns to `key`, without its comment.
fn assigned<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.trim().strip_prefix(key)?.trim_start().strip_prefix('=')?.split('#').next()
}

/// A value that is written on one line. The null stands for one that JSON would spell otherwise.
fn value(text: &str, table: &str, key: &str) -> Option<Value> {
    let text = lines(text).filter(|it| it.0 == table).find_map(|(_, line)| assigned(line, key))?;
    Some(serde_json::from_str(&text.replace('\'', "\"")).unwrap_or_default())
}

fn with_size(storage: &str, size: &str) -> String {
    let table = SIZE_TABLES[0];
    let mut setting = Some(format!("size = \"{size}\"\n"));
    let mut text = String::new();
    for (own, line) in lines(storage) {
        if !SIZE_TABLES.contains(&own) || assigned(line, "size").is_none() {
            text.extend([line, "\n"]);
            text.extend(setting.take_if(|_| own == table));
        }
    }
    text.extend(setting.map(|setting| format!("[{table}]\n{setting}")));
    text
}
