//! The difference between two configs, as text that people can read.

use std::{collections::BTreeMap, time::Duration};

use machine_config_plan::{
    Config,
    change::differing,
    config::{File, Owner, Unit},
    node::Node,
};
use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;

use super::existing;
use crate::text::{Page, Tone, some_of};

const CONTEXT: usize = 2;
/// After this the difference is still right, but may not be the shortest.
const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct Change {
    /// Such as `file /etc/motd`.
    subject: String,
    /// added, replaced, removed or changed.
    how: &'static str,
    /// For a path that is new to the config: what the nodes have there, or that this cannot be known.
    replaces: Option<String>,
    /// As in a unified diff.
    lines: Vec<String>,
}

/// One thing that a config sets.
#[derive(Default, PartialEq)]
struct Part {
    text: String,
    /// Compared, and never shown.
    secret: Value,
    /// Where it is written, if a node may have something of its own there.
    path: Option<String>,
}

impl From<String> for Part {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

/// `nodes` are those that would get `new`.
pub fn between(old: &Config, new: &Config, nodes: &[&Node], show_secrets: bool) -> Vec<Change> {
    // Either version of a secret may give the other away.
    let is_secret = |path: &str| {
        [old, new].iter().filter_map(|it| it.files.get(path)).any(|it| it.mode() & 0o004 == 0)
    };
    let is_hidden = |path: &str| !show_secrets && is_secret(path);
    let (old, new) = (parts(old, &is_hidden), parts(new, &is_hidden));
    let change = |subject: &str| {
        let (was, is) = (old.get(subject), new.get(subject));
        let (how, replaces) = match (was, is) {
            (_, None) => ("removed", None),
            (None, Some(Part { path: Some(path), .. })) => addition(path, nodes),
            (None, _) => ("added", None),
            _ => ("changed", None),
        };
        let [was, is] = [was, is].map(|part| part.map_or("", |it| it.text.as_str()));
        let diff = TextDiff::configure().timeout(TIMEOUT).diff_lines(was, is);
        let text =
            diff.unified_diff().context_radius(CONTEXT).missing_newline_hint(false).to_string();
        let lines = text
            .lines()
            .skip(1)
            .map(|line| if line.starts_with("@@") { " …" } else { line }.into());
        Change { subject: subject.into(), how, replaces, lines: lines.collect() }
    };
    differing(&old, &new).into_iter().map(change).collect()
}

/// How a path that is new to the config changes the nodes, and what it replaces.
fn addition(path: &str, nodes: &[&Node]) -> (&'static str, Option<String>) {
    let having = nodes.iter().filter_map(|node| Some((node.name(), existing::at(node, path)?)));
    let (names, held): (Vec<_>, Vec<_>) = having.unzip();
    match held.first() {
        Some(what) => ("replaced", Some(format!("On {} it is {what}.", some_of(&names, 3)))),
        None => ("added", Some("Whether a node has one already cannot be known from here.".into())),
    }
}

/// Each part of a config, by its subject.
fn parts(config: &Config, is_hidden: &impl Fn(&str) -> bool) -> BTreeMap<String, Part> {
    let lines = |items: &mut dyn Iterator<Item = &String>| {
        items.map(|it| format!("{it}\n")).collect::<String>()
    };
    let os = &config.os;
    let wholes = [
        ("OS image", lines(&mut os.image.iter())),
        ("kernel type", lines(&mut os.kernel.iter())),
        ("kernel arguments", lines(&mut os.kernel_arguments.iter())),
        ("extensions", lines(&mut os.extensions.iter())),
        ("FIPS", if config.fips { "on\n" } else { "" }.into()),
    ];
    let wholes = wholes.into_iter().filter(|it| !it.1.is_empty());
    let mut all: BTreeMap<String, Part> =
        wholes.map(|(name, text)| (name.into(), text.into())).collect();
    let at = |path: &str, text: String| Part { path: Some(path.into()), ..text.into() };
    for (path, it) in &config.files {
        all.insert(format!("file {path}"), at(path, file(it, is_hidden(path))));
    }
    for (path, it) in config.directories() {
        all.insert(format!("directory {path}"), at(&path, directory(it.mode, [it.user, it.group])));
    }
    for (path, target) in config.links() {
        all.insert(format!("link {path}"), at(&path, format!("(to {target})\n")));
    }
    for (name, it) in &config.units {
        let path = it.contents.as_ref().map(|_| format!("/etc/systemd/system/{name}"));
        all.insert(format!("unit {name}"), Part { path, ..unit(it).into() });
    }
    for (user, keys) in &config.ssh_keys {
        all.insert(format!("SSH keys of {user}"), lines(&mut keys.iter()).into());
    }
    let hidden = |text: &str, secret: Value| Part { text: text.into(), secret, path: None };
    for (user, hash) in config.password_hashes() {
        all.insert(
            format!("password of {user}"),
            hidden("(its hash is never shown)\n", hash.into()),
        );
    }
    // These may hold disks' keys.
    for (list, entries) in config.unchangeable().0 {
        let part = |(key, entry)| (format!("{list} {key}"), hidden("(at first boot)\n", entry));
        all.extend(entries.into_iter().map(part));
    }
    all
}

/// What is not given stays as the node has it.
fn directory(mode: Option<u32>, [user, group]: [Option<Owner>; 2]) -> String {
    let mode = mode.map(|it| format!("(mode {it:04o})\n"));
    let owners =
        [user.map(|it| format!("(user {it})\n")), group.map(|it| format!("(group {it})\n"))];
    mode.into_iter().chain(owners.into_iter().flatten()).collect()
}

fn file(file: &File, is_hidden: bool) -> String {
    let [user, group] =
        [&file.user, &file.group].map(|it| it.as_ref().map_or("root".into(), ToString::to_string));
    let bytes = &*file.contents.bytes();
    let digest = &file.contents.digest()[..8];
    let body = match str::from_utf8(bytes) {
        _ if is_hidden => {
            format!("({} bytes, digest {digest}; --show-secrets shows them)\n", bytes.len())
        }
        Ok(text) if !text.contains('\0') => text.into(),
        _ => format!("({} bytes that are not text, digest {digest})\n", bytes.len()),
    };
    format!("(mode {:04o}, {user}:{group})\n{body}", file.mode())
}

fn unit(unit: &Unit) -> String {
    let state = |given: Option<bool>, [yes, no]: [&'static str; 2]| {
        given.map(|it| format!("({})\n", if it { yes } else { no }))
    };
    let states =
        [state(unit.enabled, ["enabled", "disabled"]), state(unit.mask, ["masked", "unmasked"])];
    let own = unit.contents.iter().map(|text| format!("{}\n", text.trim_end()));
    let dropins =
        unit.dropins.iter().map(|(name, text)| format!("(drop-in {name})\n{}\n", text.trim_end()));
    states.into_iter().flatten().chain(own).chain(dropins).collect()
}

impl Change {
    pub fn write(&self, page: &mut Page) {
        page.gap();
        let (tone, how) = match (self.how, &self.replaces) {
            ("added", Some(_)) => (Tone::Faint, "added or replaced"),
            (how, Some(_)) => (Tone::Warning, how),
            (how, None) => (Tone::Faint, how),
        };
        page.line(Tone::Strong.of(&self.subject).and(tone, format!(" {how}")));
        self.replaces.iter().for_each(|what| page.line(tone.of(format!("  {what}"))));
        for line in &self.lines {
            let tone = match line.chars().next() {
                Some('+') => Tone::Good,
                Some('-') => Tone::Bad,
                _ => Tone::Faint,
            };
            page.line(tone.of(format!("  {line}")));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config(hash: &str, mode: u32, target: &str) -> Config {
        let storage = json!({
            "directories": [{"path": "/srv/data", "mode": mode}],
            "links": [{"path": "/etc/localtime", "target": target}],
        });
        let passwd = json!({"users": [{"name": "core", "passwordHash": hash}]});
        let ignition =
            json!({"ignition": {"version": "3.2.0"}, "storage": storage, "passwd": passwd});
        let spec = serde_json::from_str(&json!({"config": ignition}).to_string()).unwrap();
        Config::read(&spec).unwrap().0
    }

    #[test]
    fn a_changed_directory_link_or_password_is_shown_but_no_hash() {
        let (old, new) = (config("$6$old", 0o700, "/a"), config("$6$new", 0o750, "/b"));
        let shown = between(&old, &new, &[], true).into_iter();
        let shown = shown.map(|it| format!("{} {} {}", it.subject, it.how, it.lines.concat()));
        assert_eq!(
            Vec::from_iter(shown),
            [
                "directory /srv/data changed -(mode 0700)+(mode 0750)",
                "link /etc/localtime changed -(to /a)+(to /b)",
                "password of core changed ",
            ]
        );
    }
}
