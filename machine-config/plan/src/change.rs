//! What going from one config to another asks of a running node.

use std::collections::{BTreeMap, BTreeSet};

use machine_config_api::policy::{Action, Policy};
use serde::{Deserialize, Serialize};

use crate::{
    Config,
    generated::{KUBELET_CA, KUBELET_UNIT, PULL_SECRET},
    read::{folders, is_within},
    supplied::CLOUD_CA,
    unit,
};

/// The kubelet reads the first two again by itself. The CAs are renewed with no rollout in any case.
const NEED_NOTHING: [&str; 3] = [PULL_SECRET, KUBELET_CA, CLOUD_CA];

/// What it takes for a change to have its effect, once the files are written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disruption {
    pub drain: bool,
    /// If so, the rest is not needed.
    pub reboot: bool,
    pub daemon_reload: bool,
    pub services: Vec<(Verb, String)>,
    /// The first thing that calls for the reboot.
    pub cause: Option<String>,
}

/// It displays as systemctl's command.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[serde(rename_all = "camelCase")]
#[display(rename_all = "lowercase")]
pub enum Verb {
    Reload,
    Restart,
}

/// The keys whose values differ, or that only one has.
pub fn differing<'a, V: PartialEq>(
    old: &'a BTreeMap<String, V>,
    new: &'a BTreeMap<String, V>,
) -> BTreeSet<&'a str> {
    let keys = old.keys().chain(new.keys());
    keys.filter(|key| old.get(*key) != new.get(*key)).map(String::as_str).collect()
}

/// Why a node that has `old` can never have `new`.
pub fn refusal(old: &Config, new: &Config) -> Option<String> {
    let (was, is) = (old.unchangeable(), new.unchangeable());
    let mut keys = is.keys().chain(was.keys());
    let has_kubelet =
        |config: &Config| config.units.get(KUBELET_UNIT).is_some_and(|it| it.contents.is_some());
    if let Some((list, key)) = keys.find(|(list, key)| was.get(list, key) != is.get(list, key)) {
        Some(format!("spec.config.{list} ({key}) cannot change on a running node"))
    } else if old.fips != new.fips {
        Some("spec.fips cannot change on a running node".into())
    } else if has_kubelet(old) && !has_kubelet(new) {
        Some(format!("{KUBELET_UNIT} would be removed, and the node lost to the cluster"))
    } else {
        None
    }
}

impl Disruption {
    pub fn between(old: &Config, new: &Config, policy: &Policy) -> Self {
        let (old, new) = (&old.clone().settled(), &new.clone().settled());
        let mut all = Self::default();
        if new.os.differs_from(&old.os) {
            all.add(None, "the operating system");
        }
        let directories = (old.directories(), new.directories());
        let links = (old.links(), new.links());
        let mut paths = differing(&old.files, &new.files);
        paths.extend(differing(&directories.0, &directories.1));
        paths.extend(differing(&links.0, &links.1));
        // Of several rules for one path the last counts, and for one unit the first.
        let for_files: BTreeMap<_, _> =
            policy.files.iter().map(|rule| (rule.path.trim_end_matches('/'), rule)).collect();
        let for_units: BTreeMap<_, _> =
            policy.units.iter().rev().map(|rule| (rule.name.as_str(), rule)).collect();
        let mut applied = BTreeSet::new();
        for path in paths {
            // The daemon adds a drop-in to the kubelet's unit for these.
            all.daemon_reload |= is_within(path, crate::layout::FOLDER);
            let rule = [path].into_iter().chain(folders(path)).find_map(|it| for_files.get(it));
            // A rule for a whole folder does not overrule what is known of one file in it.
            let is_free = NEED_NOTHING.contains(&path) && rule.is_none_or(|rule| rule.path != path);
            if !is_free && rule.is_none_or(|rule| applied.insert(&rule.path)) {
                all.add(rule.map(|rule| &rule.actions[..]), path);
            }
        }
        for name in differing(&old.units, &new.units) {
            all.daemon_reload = true;
            all.add(for_units.get(name).map(|rule| &rule.actions[..]), name);
        }
        if old.ssh_keys != new.ssh_keys {
            all.add(Some(&policy.sshkey.actions), "SSH keys");
        }
        let mut named = BTreeSet::new();
        all.services.retain(|service| named.insert(service.clone()));
        if all.reboot { Self { daemon_reload: false, services: Vec::new(), ..all } } else { all }
    }

    /// Whether it could cost the node its kubelet, as the restart of any service could.
    pub fn is_risky(&self) -> bool {
        self.reboot || !self.services.is_empty()
    }

    /// No rule, or an action that is not understood, means a reboot, which always works.
    fn add(&mut self, actions: Option<&[Action]>, subject: &str) {
        let reboot = [Action::default()];
        for Action { type_, reload, restart } in actions.unwrap_or(&reboot) {
            let service = match (type_.as_str(), reload, restart) {
                ("Reload", Some(it), _) => Some((Verb::Reload, it.service_name.clone())),
                ("Restart", _, Some(it)) => Some((Verb::Restart, it.service_name.clone())),
                _ => None,
            };
            match (type_.as_str(), service.filter(|(_, name)| unit::check_name(name).is_ok())) {
                (_, Some(service)) => self.services.push(service),
                ("None", _) => {}
                ("DaemonReload", _) => self.daemon_reload = true,
                ("Drain", _) => self.drain = true,
                _ => {
                    (self.drain, self.reboot) = (true, true);
                    self.cause.get_or_insert_with(|| subject.into());
                }
            }
        }
    }
}

impl std::fmt::Display for Disruption {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut parts: Vec<String> = self.drain.then(|| "drain".into()).into_iter().collect();
        parts.extend(self.cause.iter().map(|cause| format!("reboot (for {cause})")));
        parts.extend(self.services.iter().map(|(verb, name)| format!("{verb} {name}")));
        f.write_str(&if parts.is_empty() { "no drain or reboot".into() } else { parts.join(", ") })
    }
}
