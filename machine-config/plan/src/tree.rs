//! What a config puts on a disk, path by path.
//!
//! Enabling a unit is making links, here rather than by systemctl, so that each is recorded and can
//! be undone like a file.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{
    Config,
    changeable::Directory,
    config::{DEFAULT_MODE, File, Owner},
    unit,
};

pub const UNIT_DIR: &str = unit::DIR;
/// Where systemd looks for a unit, in order.
const SEARCHED: [&str; 4] =
    [unit::DIR, "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];
/// The settings of `[Install]` that name another unit, and the folder of its that gets the link.
const FOLDERS: [(&str, &str); 3] =
    [("WantedBy", ".wants"), ("RequiredBy", ".requires"), ("UpheldBy", ".upholds")];
const MASK: &str = "/dev/null";
/// Of units that only an `Also` names. A template could name ever more instances of itself.
const MOST_IMPLIED: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    File(File),
    /// SSH keys, whose two folders are the user's own too.
    Keys(File),
    Link(String),
    Directory(Directory),
    /// Whatever the node had here before any config, unless that is a link (with this target).
    NoLink(Option<&'static str>),
}

pub type Tree = BTreeMap<String, Entry>;

pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub home: String,
}

/// What the tree depends on besides the config.
pub trait Disk {
    fn account(&self, user: &str) -> Result<Account, String>;
    fn text(&self, path: &str) -> Option<String>;
    /// The paths in the folders of [`UNIT_DIR`] that hold a link now, or did before a config.
    fn unit_links(&self) -> Vec<String>;
}

/// Files, directories, links, units' own text, masks and SSH keys.
pub fn contents(config: &Config, disk: &impl Disk) -> Result<Tree, String> {
    let mut tree = Tree::new();
    let text = |text: &str| Entry::File(File::new(text, DEFAULT_MODE));
    for (name, it) in &config.units {
        let own = match (it.mask, &it.contents) {
            (Some(true), _) => Some(Entry::Link(MASK.into())),
            (_, Some(contents)) => Some(text(contents)),
            (Some(false), None) => Some(Entry::NoLink(Some(MASK))),
            (None, None) => None,
        };
        tree.extend(own.map(|own| (unit::path(name), own)));
        let dropins = it.dropins.iter().filter(|(_, contents)| !contents.is_empty());
        tree.extend(dropins.map(|(dropin, it)| (unit::dropin_path(name, dropin), text(it))));
    }
    for (user, keys) in &config.ssh_keys {
        let Account { uid, gid, home } = disk.account(user)?;
        let keys: String = keys.iter().map(|key| format!("{key}\n")).collect();
        let file = File {
            user: Some(Owner::Id(uid)),
            group: Some(Owner::Id(gid)),
            ..File::new(keys, 0o600)
        };
        // Ignition's own file, which CoreOS has sshd read.
        let path = format!("{}/.ssh/authorized_keys.d/ignition", home.trim_end_matches('/'));
        tree.insert(path, Entry::Keys(file));
    }
    tree.extend(config.directories().into_iter().map(|(path, it)| (path, Entry::Directory(it))));
    tree.extend(config.links().into_iter().map(|(path, target)| (path, Entry::Link(target))));
    tree.extend(config.files.iter().map(|(path, file)| (path.clone(), Entry::File(file.clone()))));
    Ok(tree)
}

/// The links that enable and disable units. `disk` must have the config's [`contents`] already.
pub fn enablement(config: &Config, disk: &impl Disk) -> Tree {
    let mut tree = Tree::new();
    let all = |state| {
        let units = config.units.iter().filter(move |(_, it)| it.enabled == Some(state));
        Vec::from_iter(units.map(|(name, _)| name.as_str()))
    };
    let disabled = all(false);
    let mut found = if disabled.is_empty() { Vec::new() } else { disk.unit_links() };
    found.retain(|path| {
        path.rsplit('/').next().is_some_and(|it| disabled.binary_search(&it).is_ok())
    });
    let own = links(config, &disabled, disk).into_keys();
    tree.extend(own.chain(found).map(|path| (path, Entry::NoLink(None))));
    let own = links(config, &all(true), disk);
    tree.extend(own.into_iter().map(|(path, target)| (path, Entry::Link(target))));
    tree
}

/// What `systemctl enable` would make of these units and those that they name in `Also`, with each link's target.
fn links(config: &Config, units: &[&str], disk: &impl Disk) -> BTreeMap<String, String> {
    let mut links = BTreeMap::new();
    let mut seen = BTreeSet::new();
    let mut unseen = VecDeque::from_iter(units.iter().map(|name| (*name).to_owned()));
    while let Some(name) = unseen.pop_front() {
        if seen.len() < units.len() + MOST_IMPLIED && seen.insert(name.clone()) {
            unseen.extend(add_links(config, &name, disk, &mut links));
        }
    }
    links
}

/// Adds one unit's links, and gives the units that it names in `Also`. A unit that the node lacks has none,
/// since its package may come with the same update.
fn add_links(
    config: &Config,
    name: &str,
    disk: &impl Disk,
    links: &mut BTreeMap<String, String>,
) -> Vec<String> {
    let (stem, type_) = name.rsplit_once('.').unwrap_or_default();
    let (prefix, instance) = stem.split_once('@').unwrap_or((stem, ""));
    let template = format!("{prefix}@.{type_}");
    let files = [name].into_iter().chain((!instance.is_empty()).then_some(template.as_str()));
    let mut paths = files.flat_map(|file| SEARCHED.map(|dir| format!("{dir}/{file}")));
    let is_masked = config.units.get(name).is_some_and(|it| it.mask == Some(true));
    let found = paths.find_map(|path| Some((disk.text(&path)?, path)));
    let Some((text, target)) = found.filter(|_| !is_masked) else {
        return Vec::new();
    };

    let dropins = config.units.get(name).into_iter().flat_map(|it| it.dropins.values());
    let mut install: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let settings = [&text].into_iter().chain(dropins).flat_map(|text| unit::parse(text).0);
    for setting in settings.filter(|it| &*it.section == "Install") {
        let words = install.entry(setting.key).or_default();
        if setting.value.is_empty() {
            words.clear();
        }
        words.extend(setting.value.split_whitespace().map(|word| word.trim_matches('"').into()));
    }
    let default = install.get("DefaultInstance").and_then(|words| words.last());
    let default = default.filter(|_| stem.ends_with('@'));
    let instance = default.map_or(instance, String::as_str);
    let own = default.map_or(name.into(), |_| format!("{stem}{instance}.{type_}"));
    if unit::check_name(&own).is_err() {
        return Vec::new();
    }
    let named = |key: &str| {
        let specifiers = [("%i", instance), ("%n", &own), ("%N", stem), ("%p", prefix)];
        let fill =
            |word: &String| specifiers.iter().fold(word.clone(), |it, (a, b)| it.replace(a, b));
        let words = install.get(key).into_iter().flatten().map(fill);
        words.filter(|word| unit::check_name(word).is_ok()).collect::<Vec<_>>()
    };

    for (key, folder) in FOLDERS {
        let paths = named(key).into_iter().map(|by| unit::path(&format!("{by}{folder}/{own}")));
        links.extend(paths.map(|path| (path, target.clone())));
    }
    let aliases = named("Alias").into_iter().filter(|alias| alias != name);
    links.extend(aliases.map(|alias| (unit::path(&alias), target.clone())));
    named("Also")
}

/// Whether a folder of [`UNIT_DIR`] is one that enabling puts links in.
pub fn holds_links(folder: &str) -> bool {
    FOLDERS.iter().any(|(_, ending)| folder.ends_with(ending))
}
