//! What CoreOS needs besides its config: a kubelet at first boot, a way to its registry, and no updater of its own.
//!
//! None of this is part of a rendered config, so it starts no rollout and is never drift. The server adds it for a
//! new node, and the daemon sees to it on a running one.

use crate::{
    Config,
    config::{DEFAULT_MODE, File},
    generated::{KUBELET_CONFIG, KUBELET_UNIT},
    serve::OPENSHIFT_FIRST_BOOT,
    unit,
};

/// Where our base configs and OpenShift's keep the proxy's variables.
pub const PROXY: &str = "/etc/mco/proxy.env";
/// The rpm-ostree command only asks this service to pull, so the proxy must be in the service's environment.
pub const RPM_OSTREED: Dropin = Dropin {
    unit: "rpm-ostreed.service",
    text: "[Service]\nEnvironmentFile=-/etc/mco/proxy.env\n",
};
/// These keep off the units that would update a node, and reboot it undrained.
pub const UPDATERS: [Dropin; 2] = [
    Dropin { unit: "zincati.service", text: NEVER },
    Dropin { unit: "bootc-fetch-apply-updates.timer", text: NEVER },
];
const NEVER: &str = "# The pool updates this node. To undo this, enable the unit in a MachineConfig.\n\
                     [Unit]\nConditionPathExists=!/\n";
const DROPIN: &str = "10-millwright.conf";

const FIRST_BOOT_UNIT: &str = "millwright-first-boot.service";
/// Under `/var`, which all of ostree's deployments share. The unit names it too.
const FIRST_BOOT_DIR: &str = "/var/lib/millwright/first-boot";
const RESOLVED: &str = "/etc/systemd/resolved.conf.d/10-millwright.conf";

/// A drop-in of ours, for a unit that the operating system ships.
pub struct Dropin {
    pub unit: &'static str,
    pub text: &'static str,
}

impl Dropin {
    pub fn path(&self) -> String {
        unit::dropin_path(self.unit, DROPIN)
    }

    /// Unless the config has something of its own at that path.
    fn add_to(&self, config: &mut Config) {
        if !self.is_replaced_in(config) {
            let unit = config.units.entry(self.unit.into()).or_default();
            unit.dropins.insert(DROPIN.into(), self.text.into());
        }
    }

    pub fn is_replaced_in(&self, config: &Config) -> bool {
        config.files.contains_key(&self.path())
            || config.units.get(self.unit).is_some_and(|it| it.dropins.contains_key(DROPIN))
    }
}

/// What a config means for one of the [`UPDATERS`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Updates {
    /// The config brings the node's image or its kubelet.
    Off,
    /// The config enables the unit.
    On,
    /// Something else set the node up, and may have its own way to drain it.
    AsTheyAre,
}

pub fn updates(config: &Config, updater: &Dropin) -> Updates {
    let has_kubelet = config.units.get(KUBELET_UNIT).is_some_and(|it| it.contents.is_some());
    match () {
        () if updater.is_replaced_in(config) => Updates::AsTheyAre,
        () if config.units.get(updater.unit).is_some_and(|it| it.enabled == Some(true)) => {
            Updates::On
        }
        () if has_kubelet || config.os.image.is_some() => Updates::Off,
        () => Updates::AsTheyAre,
    }
}

/// Adds what a new node needs to the config that it is served. OpenShift's configs have their own.
pub(crate) fn add_for_new_node(config: &mut Config) {
    if config.units.contains_key(OPENSHIFT_FIRST_BOOT) {
        return;
    }
    for updater in &UPDATERS {
        if updates(config, updater) == Updates::Off {
            updater.add_to(config);
        }
    }
    // The kubelet hands /etc/resolv.conf to CoreDNS, which would send its queries to itself if that named
    // systemd-resolved's stub on 127.0.0.53. With the stub off, the file lists the real servers.
    let settings = config.files.get(KUBELET_CONFIG).and_then(|it| it.contents.text());
    if settings.is_some_and(|it| !it.contains("resolvConf")) {
        let file = File::new("[Resolve]\nDNSStubListener=no\n", DEFAULT_MODE);
        config.files.entry(RESOLVED.into()).or_insert(file);
    }
    let Some(image) = config.os.image.clone() else { return };
    RPM_OSTREED.add_to(config);
    for (name, text) in [("image", image.as_str()), ("rebase.sh", include_str!("rebase.sh"))] {
        config.files.insert(format!("{FIRST_BOOT_DIR}/{name}"), File::new(text, DEFAULT_MODE));
    }
    let unit = config.units.entry(FIRST_BOOT_UNIT.into()).or_default();
    unit.contents.get_or_insert_with(|| include_str!("millwright-first-boot.service").into());
    unit.enabled.get_or_insert(true);
}

/// The proxy's variables in the text of [`PROXY`]. Our base configs quote the values, and OpenShift's do not.
pub fn proxy_variables(text: &str) -> Vec<(String, String)> {
    let variable = |line: &str| {
        let (name, value) = line.split_once('=')?;
        let (name, value) = (name.trim(), value.trim());
        let known = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];
        let unquoted = ['\'', '"'].iter().find_map(|it| value.strip_prefix(*it)?.strip_suffix(*it));
        known
            .iter()
            .any(|it| it.eq_ignore_ascii_case(name))
            .then(|| (name.into(), unquoted.unwrap_or(value).into()))
    };
    text.lines().filter_map(variable).collect()
}
