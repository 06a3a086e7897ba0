//! The operating system: its image, packages and kernel, and the commands that change them.

use std::collections::BTreeSet;

use machine_config_api::MachineConfigSpec;
use serde::Serialize;
use serde_json::Value;

use crate::grub::unquoted;

const IPSEC: &str = "ipsec";
const EXTENSIONS: [(&str, &[&str]); 7] = [
    (IPSEC, &["NetworkManager-libreswan", "libreswan"]),
    ("kerberos", &["krb5-workstation", "libkadm5"]),
    ("kernel-devel", &["kernel-devel", "kernel-headers"]),
    ("sandboxed-containers", &["kata-containers"]),
    ("sysstat", &["sysstat"]),
    ("two-node-ha", &["fence-agents-all", "pacemaker", "pcs"]),
    ("usbguard", &["usbguard"]),
];
/// The packages of the default kernel, which the image has, and of those that can replace it.
const BASE_KERNEL: [&str; 5] =
    ["kernel", "kernel-core", "kernel-modules", "kernel-modules-core", "kernel-modules-extra"];
const KERNELS: [(&str, &[&str]); 2] = [
    (
        "64k-pages",
        &[
            "kernel-64k-core",
            "kernel-64k-modules",
            "kernel-64k-modules-core",
            "kernel-64k-modules-extra",
        ],
    ),
    ("realtime", &["kernel-rt-core", "kernel-rt-modules", "kernel-rt-modules-extra"]),
];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Os {
    /// `None` leaves the node's as it is.
    pub image: Option<String>,
    pub kernel_arguments: Vec<String>,
    pub extensions: BTreeSet<String>,
    /// `None` for the default one.
    pub kernel: Option<String>,
    /// The image that holds the packages of extensions and kernels. `None` for the node's own repositories.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extensions_image: Option<String>,
}

/// What a node has booted, as its tool reports it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Booted {
    pub image: Option<String>,
    pub kernel_arguments: Vec<String>,
    pub packages: BTreeSet<String>,
}

impl Os {
    pub(crate) fn read(spec: &MachineConfigSpec) -> Result<Self, String> {
        let given = |text: &Option<String>| {
            Some(text.as_ref()?.trim().to_owned()).filter(|it| !it.is_empty())
        };
        let image = |field, text| match given(text) {
            Some(name) if !is_image_name(&name) => {
                Err(format!("spec.{field}: is not the name of a container image"))
            }
            name => Ok(name),
        };
        let mut os = Self {
            image: image("osImageURL", &spec.os_image_url)?,
            extensions_image: image("baseOSExtensionsContainerImage", &spec.extensions_image)?,
            ..Self::default()
        };
        for (index, text) in spec.kernel_arguments.iter().flatten().enumerate() {
            let at_field = |why| format!("spec.kernelArguments[{index}]: {why}");
            os.kernel_arguments.extend(split_arguments(text).map_err(at_field)?);
        }
        for (index, name) in spec.extensions.iter().flatten().enumerate() {
            let unknown = |all| format!("spec.extensions[{index}]: must be one of {all}");
            os.extensions.insert(known(name, &EXTENSIONS).map_err(unknown)?);
        }
        let kernel = given(&spec.kernel_type).filter(|it| !it.eq_ignore_ascii_case("default"));
        let unknown = |all| format!("spec.kernelType: must be one of default, {all}");
        os.kernel = kernel.map(|name| known(&name, &KERNELS)).transpose().map_err(unknown)?;
        Ok(os)
    }

    pub(crate) fn merge(&mut self, later: &Self) {
        self.image = later.image.clone().or(self.image.take());
        self.kernel = later.kernel.clone().or(self.kernel.take());
        self.extensions_image = later.extensions_image.clone().or(self.extensions_image.take());
        self.extensions.extend(later.extensions.iter().cloned());
        // Each `hugepages` counts for the `hugepagesz` before it. Elsewhere the last one does.
        let mut repeated = BTreeSet::new();
        let mut added = Vec::from_iter(
            later
                .kernel_arguments
                .iter()
                .rev()
                .filter(|it| family(it) == HUGE_PAGES || repeated.insert(*it)),
        );
        added.reverse();
        self.kernel_arguments.retain(|earlier| !repeated.contains(earlier));
        self.kernel_arguments.extend(added.into_iter().cloned());
    }

    /// Arguments keep their order only among those that bear on each other.
    pub(crate) fn in_canonical_order(&self) -> Self {
        let mut os = self.clone();
        os.kernel_arguments.sort_by(|a, b| family(a).cmp(family(b)));
        os
    }

    pub fn has_packages(&self) -> bool {
        self.kernel.is_some() || !self.extensions.is_empty()
    }

    /// Whether a node that has `old` must change to have this. As in OpenShift, a new extensions image
    /// is no reason by itself.
    pub fn differs_from(&self, old: &Self) -> bool {
        let image = self.image.clone().or(old.image.clone());
        let extensions_image = old.extensions_image.clone();
        Self { image, extensions_image, ..self.in_canonical_order() } != old.in_canonical_order()
    }

    fn extension_packages(&self) -> Vec<&'static str> {
        let chosen = EXTENSIONS.iter().filter(|(name, _)| self.extensions.contains(*name));
        Vec::from_iter(BTreeSet::from_iter(chosen.flat_map(|(_, packages)| packages.to_vec())))
    }

    fn kernel_packages(&self) -> Vec<&'static str> {
        let chosen = KERNELS.iter().find(|(name, _)| self.kernel.as_deref() == Some(name));
        chosen.map(|(_, packages)| packages.to_vec()).unwrap_or_default()
    }

    /// The first thing of this that the node has not booted.
    pub fn missing_from(&self, booted: &Booted) -> Option<String> {
        if let Some(image) = self.missing_image(booted) {
            return Some(format!("the image {image}"));
        }
        let there = Vec::from_iter(booted.kernel_arguments.iter().map(|it| unquoted(it)));
        let mut arguments = self.kernel_arguments.iter();
        if let Some(argument) = arguments.find(|it| !there.contains(&unquoted(it))) {
            return Some(format!("the kernel argument {argument}"));
        }
        let packages = [self.extension_packages(), self.kernel_packages()].concat();
        let package = packages.into_iter().find(|it| !booted.packages.contains(*it))?;
        Some(format!("the package {package}"))
    }

    /// The image, if the node has booted another.
    pub fn missing_image(&self, booted: &Booted) -> Option<&str> {
        self.image.as_deref().filter(|_| self.image != booted.image)
    }

    /// The image whose packages rpm-ostree needs to stage this. It looks every layered package up again for a
    /// new OS image, and none for kernel arguments.
    pub fn extensions_image_for<'a>(&'a self, old: &'a Self, booted: &Booted) -> Option<&'a str> {
        let is_needed = (self.has_packages() || old.has_packages())
            && self.rpm_ostree_commands(old, booted, None).iter().any(|it| it[0] != "kargs");
        self.extensions_image.as_deref().or(old.extensions_image.as_deref()).filter(|_| is_needed)
    }

    /// The arguments of each run of rpm-ostree that it takes to stage this, with nothing staged yet.
    /// Only what `old` asked for is taken away, so that the administrator's own additions stay.
    /// `offered` names the files of the extensions image, if that is in use.
    pub fn rpm_ostree_commands(
        &self,
        old: &Self,
        booted: &Booted,
        offered: Option<&[String]>,
    ) -> Vec<Vec<String>> {
        let image = self.missing_image(booted);
        let has = |package: &str| booted.packages.contains(package);
        let (mut old_extensions, mut new_extensions) =
            (old.extension_packages(), self.extension_packages());
        let installed = booted.packages.iter().find_map(|it| ipsec_for_ovs(it));
        old_extensions.extend(installed.filter(|_| old.extensions.contains(IPSEC)));
        let fitting = offered
            .map_or(installed, |files| files.iter().filter_map(|it| ipsec_for_ovs(it)).max());
        new_extensions.extend(fitting.filter(|_| self.extensions.contains(IPSEC)));
        old_extensions.retain(|it| has(it) && !new_extensions.contains(it));
        new_extensions.retain(|it| !has(it));
        // Another kernel makes way for a new image and comes again, since what it replaces differs between images.
        let (mut old_kernel, mut new_kernel) = (old.kernel_packages(), self.kernel_packages());
        old_kernel.retain(|it| has(it) && (image.is_some() || !new_kernel.contains(it)));
        new_kernel.retain(|it| !has(it) || old_kernel.contains(it));

        let command = |lead: &[&str], prefix: &str, items: &[&str]| -> Option<Vec<String>> {
            let rest = items.iter().map(|item| format!("{prefix}{item}"));
            (!items.is_empty())
                .then(|| lead.iter().map(|word| (*word).into()).chain(rest).collect())
        };
        let with_base_kernel = |verb| [&["override", verb][..], &BASE_KERNEL].concat();
        // Old packages go before the new image comes, which may have no version of them.
        let commands = [
            command(&["uninstall"], "", &old_extensions),
            command(&with_base_kernel("reset"), "--uninstall=", &old_kernel),
            // Without the flag, it refuses while Zincati is running or has failed.
            command(
                &["rebase", "--bypass-driver"],
                "ostree-unverified-registry:",
                image.as_slice(),
            ),
            command(&with_base_kernel("remove"), "--install=", &new_kernel),
            command(&["install"], "", &new_extensions),
            self.arguments_command(old, booted),
        ];
        commands.into_iter().flatten().collect()
    }

    /// All of the old go and all of the new come, since their order may matter.
    fn arguments_command(&self, old: &Self, booted: &Booted) -> Option<Vec<String>> {
        let new = &self.kernel_arguments;
        let mut there = booted.kernel_arguments.clone();
        let is_same =
            self.in_canonical_order().kernel_arguments == old.in_canonical_order().kernel_arguments;
        // A node that has been rolled back lacks some of the old, and has the new as they were.
        let has_all = |arguments: &[String]| arguments.iter().all(|it| there.contains(it));
        let has_none_to_lose =
            old.kernel_arguments.iter().all(|it| !there.contains(it) || new.contains(it));
        if has_all(new) && (is_same || (has_none_to_lose && !has_all(&old.kernel_arguments))) {
            return None;
        }
        let mut take = |argument: &&String| {
            there.iter().position(|it| it == *argument).map(|place| there.remove(place)).is_some()
        };
        let gone = old.kernel_arguments.iter().filter(&mut take).map(|it| format!("--delete={it}"));
        let changes: Vec<_> = gone.chain(new.iter().map(|it| format!("--append={it}"))).collect();
        (!changes.is_empty()).then(|| ["kargs".into()].into_iter().chain(changes).collect())
    }
}

impl Booted {
    /// From `rpm-ostree status --json` and `rpm-ostree kargs`.
    pub fn from_rpm_ostree(status: &Value, arguments: &str) -> Result<Self, String> {
        let mut deployments = status["deployments"].as_array().into_iter().flatten();
        let booted = deployments
            .find(|it| it["booted"] == true)
            .ok_or("rpm-ostree lists no booted deployment")?;
        let packages = booted["requested-packages"].as_array().into_iter().flatten();
        let image = booted["container-image-reference"].as_str().and_then(image_in).map(Into::into);
        Ok(Self {
            image,
            kernel_arguments: split_arguments(arguments.trim())?,
            packages: packages.filter_map(|it| Some(it.as_str()?.into())).collect(),
        })
    }

    /// From `bootc status --format=json`.
    pub fn from_bootc(status: &Value) -> Self {
        let image = status["status"]["booted"]["image"]["image"]["image"].as_str();
        Self { image: image.map(Into::into), ..Self::default() }
    }
}

/// The image's name in one of ostree's references, such as `ostree-image-signed:docker://NAME`.
fn image_in(reference: &str) -> Option<&str> {
    let (scheme, mut rest) = reference.split_once(':')?;
    if scheme.starts_with("ostree-remote-") {
        (_, rest) = rest.split_once(':')?;
    }
    if scheme.ends_with("-registry") {
        return Some(rest);
    }
    match rest.split_once(':')? {
        ("registry", name) => Some(name),
        ("docker", name) => name.strip_prefix("//"),
        // The store may be named first, as in `[overlay@/var/lib/containers/storage]NAME`.
        ("containers-storage", name) if name.starts_with('[') => Some(name.split_once(']')?.1),
        ("containers-storage", name) => Some(name),
        _ => None,
    }
}

/// Open vSwitch's IPsec package, such as `openvswitch3.5-ipsec`, if this is its name or the name of its file.
/// Only some extensions images have one, and its name changes with its version.
fn ipsec_for_ovs(name: &str) -> Option<&str> {
    let (version, rest) = name.strip_prefix("openvswitch")?.split_once("-ipsec")?;
    let is_version = !version.is_empty() && version.chars().all(|c| c.is_ascii_digit() || c == '.');
    name.strip_suffix(rest).filter(|_| is_version)
}

fn is_image_name(text: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "./:@_-[]".contains(c);
    !text.starts_with('-') && text.chars().all(is_legal)
}

const HUGE_PAGES: &str = "hugepages";

pub(crate) fn family(argument: &str) -> &str {
    let key = argument.split('=').next().unwrap_or(argument);
    if key.contains(HUGE_PAGES) { HUGE_PAGES } else { key }
}

/// The name as the table spells it, or else all the table's names.
fn known(name: &str, table: &[(&str, &[&str])]) -> Result<String, String> {
    let names = || table.iter().map(|(name, _)| *name);
    let found = names().find(|known| known.eq_ignore_ascii_case(name.trim()));
    found.map(Into::into).ok_or_else(|| names().collect::<Vec<_>>().join(", "))
}

/// At spaces outside double quotes, as the kernel does.
pub(crate) fn split_arguments(text: &str) -> Result<Vec<String>, String> {
    let mut is_quoted = false;
    let words = text.split(|c: char| {
        is_quoted ^= c == '"';
        c.is_ascii_whitespace() && !is_quoted
    });
    let words: Vec<String> = words.filter(|word| !word.is_empty()).map(Into::into).collect();
    match () {
        () if is_quoted => Err("has a quote that is not closed".into()),
        () if words.iter().any(|word| word.contains(char::is_control)) => {
            Err("has a control character".into())
        }
        () => Ok(words),
    }
}
