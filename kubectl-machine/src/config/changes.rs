//! The difference between two configs, as text that people can read.

use std::{collections::BTreeMap, time::Duration};

use machine_config_plan::{
    Config,
    change::differing,
    config::{File, Unit},
};
use serde::Serialize;
use similar::TextDiff;

use crate::text::{Page, Tone};

const CONTEXT: usize = 2;
/// After this the difference is still right, but may not be the shortest.
const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct Change {
    /// Such as `file /etc/motd`.
    subject: String,
    /// added, removed or changed.
    how: &'static str,
    /// As in a unified diff.
    lines: Vec<String>,
}

pub fn between(old: &Config, new: &Config, show_secrets: bool) -> Vec<Change> {
    // Either version of a secret may give the other away.
    let is_secret = |path: &str| {
        [old, new].iter().filter_map(|it| it.files.get(path)).any(|it| it.mode() & 0o004 == 0)
    };
    let is_hidden = |path: &str| !show_secrets && is_secret(path);
    let (old, new) = (texts(old, &is_hidden), texts(new, &is_hidden));
    let change = |subject: &str| {
        let (was, is) = (old.get(subject), new.get(subject));
        let how = match (was, is) {
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        let [was, is] = [was, is].map(|text| text.map_or("", String::as_str));
        let diff = TextDiff::configure().timeout(TIMEOUT).diff_lines(was, is);
        let text =
            diff.unified_diff().context_radius(CONTEXT).missing_newline_hint(false).to_string();
        let lines = text
            .lines()
            .skip(1)
            .map(|line| if line.starts_with("@@") { " …" } else { line }.into());
        Change { subject: subject.into(), how, lines: lines.collect() }
    };
    differing(&old, &new).into_iter().map(change).collect()
}

/// Each part of a config, by its subject.
fn texts(config: &Config, is_hidden: &impl Fn(&str) -> bool) -> BTreeMap<String, String> {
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
    let wholes =
        wholes.into_iter().filter(|it| !it.1.is_empty()).map(|(name, text)| (name.into(), text));
    let files =
        config.files.iter().map(|(path, it)| (format!("file {path}"), file(it, is_hidden(path))));
    let units = config.units.iter().map(|(name, it)| (format!("unit {name}"), unit(it)));
    let keys = config
        .ssh_keys
        .iter()
        .map(|(user, it)| (format!("SSH keys of {user}"), lines(&mut it.iter())));
    // These may hold password hashes and disks' keys.
    let first_boot = config
        .first_boot
        .keys()
        .map(|(list, key)| (format!("{list} {key}"), "(at first boot)\n".into()));
    wholes.chain(files).chain(units).chain(keys).chain(first_boot).collect()
}

fn file(file: &File, is_hidden: bool) -> String {
    let [user, group] =
        [&file.user, &file.group].map(|it| it.as_ref().map_or("root".into(), ToString::to_string));
    let bytes = file.contents.bytes();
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
        page.line(Tone::Strong.of(&self.subject).and(Tone::Faint, format!(" {}", self.how)));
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
