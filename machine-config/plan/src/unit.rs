//! systemd's unit files: their names, places and syntax.

use std::rc::Rc;

use crate::config::Unit;

pub(crate) const DIR: &str = "/etc/systemd/system";
const TYPES: [&str; 11] = [
    "service",
    "socket",
    "device",
    "mount",
    "automount",
    "swap",
    "target",
    "path",
    "timer",
    "slice",
    "scope",
];
/// Ignition's parser refuses a longer line.
const LONGEST_LINE: usize = 2047;

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c);
    match name.rsplit_once('.') {
        Some((stem, type_)) if !stem.is_empty() && TYPES.contains(&type_) => {
            // With `.requires` after it, it names a folder.
            let fits = name.len() <= 246 && name.chars().all(is_legal);
            fits.then_some(()).ok_or("may have at most 246 letters, digits and : - _ . \\ @".into())
        }
        _ => Err("must end in a type of unit, such as .service".into()),
    }
}

pub(crate) fn path(name: &str) -> String {
    format!("{DIR}/{name}")
}

pub(crate) fn dropin_path(name: &str, dropin: &str) -> String {
    format!("{DIR}/{name}.d/{dropin}")
}

/// Those that the unit's own text, mask and drop-ins take.
pub(crate) fn paths(name: &str, unit: &Unit) -> Vec<String> {
    let own = (unit.contents.is_some() || unit.mask == Some(true)).then(|| path(name));
    let dropins = unit.dropins.iter().filter(|(_, text)| !text.is_empty());
    own.into_iter().chain(dropins.map(|(dropin, _)| dropin_path(name, dropin))).collect()
}

#[derive(Debug, PartialEq)]
pub(crate) struct Setting {
    pub section: Rc<str>,
    pub key: String,
    pub value: String,
}

/// The settings, and the first line that Ignition would refuse. No error quotes the text.
pub(crate) fn parse(text: &str) -> (Vec<Setting>, Option<String>) {
    let mut settings = Vec::<Setting>::new();
    let mut error = None;
    let mut section = None::<Rc<str>>;
    let mut goes_on = false;
    for (number, line) in (1..).zip(actuator_api::text::decode_str(text).lines()) {
        let mut refuse =
            |why: &str| _ = error.get_or_insert_with(|| format!("line {number} {why}"));
        if line.len() > LONGEST_LINE {
            refuse(&format!("is longer than {LONGEST_LINE} bytes"));
        }
        let line = line.trim();
        if line.starts_with(['#', ';']) {
            continue;
        }
        let continues = std::mem::replace(&mut goes_on, line.ends_with('\\'));
        let line = line.strip_suffix('\\').unwrap_or(line);
        if let Some(last) = settings.last_mut().filter(|_| continues) {
            last.value.extend([" ", line]);
        } else if let Some(header) = line.strip_prefix('[') {
            section = header.strip_suffix(']').map(Into::into);
            if section.is_none() {
                refuse("starts a section and does not end in ]");
            }
        } else if let Some(section) = section.as_ref().filter(|_| !line.is_empty()) {
            match line.split_once('=') {
                Some((key, value)) => settings.push(Setting {
                    section: section.clone(),
                    key: key.trim().into(),
                    value: value.trim().into(),
                }),
                None => refuse("is neither a section, a comment nor KEY=VALUE"),
            }
        }
    }
    (settings, error)
}
