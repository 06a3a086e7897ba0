//! The command line that systemd gives the kubelet, from its unit, drop-ins and environment files.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Config, generated::KUBELET_UNIT, unit};

/// Where systemd looks for units and their drop-ins. The first that has a name prevails.
const SEARCHED: [&str; 5] = [
    unit::DIR,
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
/// It is in the names of the variables through which automatic sizing reaches the kubelet: ours and OpenShift's.
const SIZING: &str = "SYSTEM_RESERVED";
/// The bytes that variables may add to the command line. Linux by default starts no program with more.
const MOST_EXPANDED: usize = 2 << 20;

/// A node's files: those on its disk, or those that a config gives it.
pub trait View {
    fn text(&self, path: &str) -> Option<String>;
    /// The names in a folder.
    fn list(&self, folder: &str) -> Vec<String>;
}

impl View for Config {
    fn text(&self, path: &str) -> Option<String> {
        if let Some(file) = self.files.get(path) {
            return file.contents.text();
        }
        let rest = path.strip_prefix(unit::DIR)?.strip_prefix('/')?;
        match rest.split_once(".d/") {
            Some((name, dropin)) => self.units.get(name)?.dropins.get(dropin).cloned(),
            None => self.units.get(rest)?.contents.clone(),
        }
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let name = |path: &String| Some(path.strip_prefix(folder)?.strip_prefix('/')?.to_owned());
        super::paths(self).iter().filter_map(name).filter(|name| !name.contains('/')).collect()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Command {
    /// `ExecStart` as it is written. Empty if there is no such unit.
    pub line: String,
    /// The drop-in that has that line, unless the unit itself has.
    pub dropin: Option<String>,
    pub variables: BTreeMap<String, String>,
    /// By name, without the dashes. The last of a name counts.
    pub flags: BTreeMap<String, String>,
    /// Whether automatic sizing gives it `--system-reserved`. That is not among `flags`.
    pub is_sized: bool,
}

impl Command {
    pub fn find(view: &impl View) -> Self {
        Self::from_dropins(view, |_| true)
    }

    /// As it would be with only these drop-ins.
    pub(super) fn from_dropins(view: &impl View, counts: impl Fn(&str) -> bool) -> Self {
        let mut dropins = BTreeMap::new();
        for folder in SEARCHED.map(|folder| format!("{folder}/{KUBELET_UNIT}.d")) {
            for name in
                view.list(&folder).into_iter().filter(|it| it.ends_with(".conf") && counts(it))
            {
                let path = format!("{folder}/{name}");
                dropins.entry(Some(name)).or_insert_with(|| view.text(&path));
            }
        }
        let own = SEARCHED.iter().find_map(|folder| view.text(&format!("{folder}/{KUBELET_UNIT}")));

        let mut command = Self::default();
        let mut files = Vec::new();
        for (dropin, text) in [(None, own)].into_iter().chain(dropins) {
            let settings = unit::parse(&text.unwrap_or_default()).0;
            for it in settings.into_iter().filter(|it| &*it.section == "Service") {
                match (it.key.as_str(), it.value.as_str()) {
                    ("ExecStart", line) => {
                        (command.line, command.dropin) = (line.into(), dropin.clone())
                    }
                    ("Environment", "") => command.variables.clear(),
                    ("Environment", all) => {
                        command.variables.extend(words(all).iter().filter_map(|it| assignment(it)));
                    }
                    ("EnvironmentFile", "") => files.clear(),
                    ("EnvironmentFile", path) => {
                        files.push(path.trim_start_matches('-').to_owned())
                    }
                    _ => {}
                }
            }
        }
        // Files prevail over `Environment`, wherever they are named. One that is named twice counts at its last place.
        let mut named = BTreeSet::new();
        let files = Vec::from_iter(files.iter().rev().filter(|path| named.insert(*path)));
        for text in files.into_iter().rev().filter_map(|path| view.text(path)) {
            command.variables.extend(variables(&text));
        }
        command.read_flags();
        command
    }

    fn read_flags(&mut self) {
        let (sizing, others): (Vec<_>, Vec<_>) =
            words(&self.line).into_iter().partition(|word| word.contains(SIZING));
        self.is_sized = !sizing.is_empty();
        let mut room = MOST_EXPANDED;
        let arguments: Vec<String> =
            others.iter().flat_map(|word| self.expand(word, &mut room)).collect();
        for (place, argument) in arguments.iter().enumerate().skip(1) {
            let Some(flag) = argument.strip_prefix('-') else { continue };
            let next = arguments.get(place + 1).filter(|it| !it.starts_with('-'));
            let (name, value) = flag.split_once('=').unwrap_or((flag, next.map_or("", |it| it)));
            self.flags.insert(name.trim_start_matches('-').replace('_', "-"), value.into());
        }
    }

    /// `$NAME` as a word of its own gives any number of arguments. `${NAME}` stays within one. Values take
    /// from `room`, and count as empty once that is used up.
    fn expand(&self, word: &str, room: &mut usize) -> Vec<String> {
        let mut value = |name: &str| {
            let value = self.variables.get(name).map_or("", String::as_str);
            *room = room.saturating_sub(value.len());
            if *room == 0 { "" } else { value }
        };
        if let Some(name) = word.strip_prefix('$').filter(|it| !it.starts_with('{')) {
            return words(value(name));
        }
        let mut parts = word.split("${");
        let mut whole = parts.next().unwrap_or_default().to_owned();
        for (name, rest) in parts.filter_map(|part| part.split_once('}')) {
            whole.extend([value(name), rest]);
        }
        vec![whole]
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags.get(name).map(String::as_str)
    }

    pub fn config_dir(&self) -> Option<&str> {
        self.flag("config-dir").map(|it| it.trim_end_matches('/')).filter(|it| it.starts_with('/'))
    }
}

/// What an environment file sets.
pub(crate) fn variables(text: &str) -> BTreeMap<String, String> {
    let text = actuator_api::text::decode_str(text).replace("\r\n", "\n").replace("\\\n", "");
    let mut lines = text.lines().map(str::trim);
    let mut all = BTreeMap::new();
    while let Some(line) = lines.next() {
        let Some((name, mut value)) = assignment(line).filter(|_| !line.starts_with(['#', ';']))
        else {
            continue;
        };
        if let Some(quote) = value.chars().next().filter(|it| ['"', '\''].contains(it)) {
            // A quoted value may go on for several lines.
            let mut is_closed = value[1..].contains(quote);
            while !is_closed && let Some(line) = lines.next() {
                value.extend([" ", line]);
                is_closed = line.contains(quote);
            }
            value = words(&value).join(" ");
        }
        all.insert(name, value);
    }
    all
}

fn assignment(text: &str) -> Option<(String, String)> {
    text.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into()))
}

/// Splits at white space that is not quoted, and drops the quotes.
fn words(text: &str) -> Vec<String> {
    let mut all = vec![String::new()];
    let mut quote = None;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        let literal = match (character, quote) {
            ('\\', _) => characters.next(),
            ('"' | '\'', None) => {
                quote = Some(character);
                None
            }
            _ if quote == Some(character) => {
                quote = None;
                None
            }
            (_, None) if character.is_whitespace() => {
                all.push(String::new());
                None
            }
            _ => Some(character),
        };
        all.last_mut().into_iter().for_each(|word| word.extend(literal));
    }
    all.retain(|word| !word.is_empty());
    all
}
