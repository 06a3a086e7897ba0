//! What a MachineConfig says, decoded, and the same however it was spelled.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap},
    io::Read,
    sync::Arc,
};

use flate2::read::MultiGzDecoder;
use machine_config_api::MachineConfigSpec;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{ignition, os::Os, settings};

pub const DEFAULT_MODE: u32 = 0o644;

/// Its serialised form gives rendered configs their names, so a change to it rolls every pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Config {
    /// By path.
    pub files: BTreeMap<String, File>,
    pub units: BTreeMap<String, Unit>,
    /// By user.
    pub ssh_keys: BTreeMap<String, BTreeSet<String>>,
    pub first_boot: FirstBoot,
    pub os: Os,
    pub fips: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct File {
    pub contents: Contents,
    pub mode: Option<u32>,
    pub user: Option<Owner>,
    pub group: Option<Owner>,
}

#[derive(Clone, Debug, PartialEq, Serialize, derive_more::Display)]
#[serde(rename_all = "camelCase")]
pub enum Owner {
    Id(u32),
    Name(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Unit {
    pub contents: Option<String>,
    pub enabled: Option<bool>,
    pub mask: Option<bool>,
    /// By name. An empty one writes no file.
    pub dropins: BTreeMap<String, String>,
}

/// A file's bytes. They may be secret, so only their digest is ever printed or serialised.
#[derive(Clone, Serialize, derive_more::Debug)]
#[serde(transparent)]
#[debug("{size} bytes, sha256-{digest}")]
pub struct Contents {
    digest: String,
    #[serde(skip)]
    size: usize,
    #[serde(skip)]
    held: Held,
    /// The file names none, so it keeps those of an earlier config, or else is empty.
    #[serde(skip)]
    is_left_out: bool,
}

/// What came packed stays packed, since it may be a thousand times as large unpacked.
#[derive(Clone)]
enum Held {
    Plain(Arc<[u8]>),
    /// It has been unpacked once, and so is known to be whole.
    Gzip(Arc<[u8]>),
}

/// What only Ignition can set up, in its own form: by list, such as `storage.disks`, and then by
/// each entry's key. Entries hold password hashes and disks' keys, so they are never printed.
#[derive(Clone, Default, PartialEq, Serialize, derive_more::Debug)]
#[debug("{:?}", Vec::from_iter(self.keys()))]
pub struct FirstBoot(pub BTreeMap<&'static str, BTreeMap<String, Value>>);

impl Config {
    /// Lays `later` over this as Ignition would: field by field, within entries of the same key.
    pub fn merge(&mut self, later: &Self) {
        for (path, file) in &later.files {
            let mut file = file.clone();
            let is_left_out = std::mem::take(&mut file.contents.is_left_out);
            if let Some(earlier) = self.files.remove(path) {
                if is_left_out {
                    file.contents = earlier.contents;
                }
                file.mode = file.mode.or(earlier.mode);
                file.user = file.user.or(earlier.user);
                file.group = file.group.or(earlier.group);
            }
            self.files.insert(path.clone(), file);
        }
        for (name, unit) in &later.units {
            let merged = self.units.entry(name.clone()).or_default();
            merged.contents = unit.contents.clone().or(merged.contents.take());
            merged.enabled = unit.enabled.or(merged.enabled);
            merged.mask = unit.mask.or(merged.mask);
            merged.dropins.extend(unit.dropins.clone());
        }
        for (user, keys) in &later.ssh_keys {
            self.ssh_keys.entry(user.clone()).or_default().extend(keys.iter().cloned());
        }
        for (list, entries) in &later.first_boot.0 {
            for (key, entry) in entries {
                let merged = self.first_boot.0.entry(list).or_default().entry(key.clone());
                overlay(merged.or_default(), entry);
            }
        }
        self.os.merge(&later.os);
        self.fips |= later.fips;
    }

    /// Drops what only says the default, which matters no longer once all is merged.
    pub fn settled(mut self) -> Self {
        let root = [Owner::Id(0), Owner::Name("root".into())];
        for file in self.files.values_mut() {
            file.mode = file.mode.filter(|mode| *mode != DEFAULT_MODE);
            file.user.take_if(|user| root.contains(user));
            file.group.take_if(|group| root.contains(group));
        }
        self.units.values_mut().for_each(|unit| unit.dropins.retain(|_, text| !text.is_empty()));
        self.units.retain(|_, unit| *unit != Unit::default());
        self
    }

    /// 128 bits, in hex.
    pub fn digest(&self) -> String {
        let mut whole = json!(Self { os: self.os.in_canonical_order(), ..self.clone().settled() });
        whole.sort_all_objects();
        hex(&Sha256::digest(whole.to_string())[..16])
    }

    pub fn to_spec(&self) -> MachineConfigSpec {
        let Os { image, kernel_arguments, extensions, kernel, extensions_image } = &self.os;
        let list = |items: Vec<String>| Some(items).filter(|items| !items.is_empty());
        MachineConfigSpec {
            config: Some((&ignition::write::oldest_fit(self)).into()),
            kernel_arguments: list(kernel_arguments.clone()),
            extensions: list(extensions.iter().cloned().collect()),
            fips: self.fips.then_some(true),
            kernel_type: kernel.clone(),
            os_image_url: image.clone(),
            extensions_image: extensions_image.clone(),
        }
    }
}

/// Partitions of one number, or else of one label, are one; other lists grow.
fn overlay(under: &mut Value, over: &Value) {
    fn key(item: &Value) -> &Value {
        match item["number"].as_u64() {
            Some(1..) => &item["number"],
            _ => item.get("label").unwrap_or(item),
        }
    }
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            over.iter().for_each(|(key, it)| overlay(under.entry(key).or_insert(Value::Null), it));
        }
        (Value::Array(under), Value::Array(over)) => {
            // Of several with one key, the first is kept.
            let places: HashMap<Value, usize> = under
                .iter()
                .enumerate()
                .rev()
                .map(|(place, it)| (key(it).clone(), place))
                .collect();
            for item in over {
                match places.get(key(item)) {
                    Some(place) => overlay(&mut under[*place], item),
                    None => under.push(item.clone()),
                }
            }
        }
        (under, over) => *under = over.clone(),
    }
}

impl File {
    pub fn new(contents: impl Into<Vec<u8>>, mode: u32) -> Self {
        Self { contents: Contents::new(contents), mode: Some(mode), user: None, group: None }
    }

    pub fn mode(&self) -> u32 {
        self.mode.unwrap_or(DEFAULT_MODE)
    }
}

impl Contents {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes: Arc<[u8]> = bytes.into().into();
        Self::held_as(Held::Plain(bytes.clone()), &bytes)
    }

    /// `bytes` must be what `gzip` unpacks to.
    pub(crate) fn packed(gzip: Vec<u8>, bytes: &[u8]) -> Self {
        Self::held_as(Held::Gzip(gzip.into()), bytes)
    }

    fn held_as(held: Held, bytes: &[u8]) -> Self {
        Self { digest: hex(&Sha256::digest(bytes)), size: bytes.len(), held, is_left_out: false }
    }

    pub(crate) fn left_out() -> Self {
        Self { is_left_out: true, ..Self::new("") }
    }

    /// Those that came packed are unpacked at each call.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        match &self.held {
            Held::Plain(bytes) => Cow::Borrowed(bytes),
            Held::Gzip(gzip) => {
                let mut bytes = Vec::with_capacity(self.size);
                let read = MultiGzDecoder::new(&gzip[..]).read_to_end(&mut bytes);
                read.expect("gzip that has been unpacked before");
                Cow::Owned(bytes)
            }
        }
    }

    /// In bytes, unpacked.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The bytes, unless they are too many for a file of settings.
    pub(crate) fn settings(&self) -> Option<Cow<'_, [u8]>> {
        (self.size <= settings::MOST_BYTES).then(|| self.bytes())
    }

    /// The same as text.
    pub(crate) fn text(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.settings()?).into())
    }

    /// The object in a YAML or JSON file of settings.
    pub(crate) fn document(&self) -> Option<Value> {
        settings::document(&self.settings()?)
    }

    /// The SHA-256, in hex.
    pub fn digest(&self) -> &str {
        &self.digest
    }
}

impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        (&self.digest, self.is_left_out) == (&other.digest, other.is_left_out)
    }
}

impl FirstBoot {
    /// Each entry's list and key.
    pub fn keys(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().flat_map(|(list, entries)| entries.keys().map(|key| (*list, key.as_str())))
    }

    pub fn get(&self, list: &str, key: &str) -> Option<&Value> {
        self.0.get(list)?.get(key)
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
