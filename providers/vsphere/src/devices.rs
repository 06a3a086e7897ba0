//! A VM's virtual devices, and which of its disks are its own.

use actuator_api::xml::{Element, Find, Node};

use crate::vim::{Object, plain_type, type_of};

pub const DEVICES: &str = "config.hardware.device";

/// An edit replaces the whole device, so these parts of it go back to vCenter as they came.
#[rustfmt::skip]
const ECHOED: &[&str] = &[
    "key", "deviceInfo", "label", "summary", "backing", "controllerKey", "unitNumber",
    "fileName", "datastore", "diskMode", "split", "writeThrough", "thinProvisioned", "eagerlyScrub",
    "uuid", "parent", "sharing", "keyId", "providerId", "id",
    "deviceName", "network", "port", "switchUuid", "portgroupKey", "opaqueNetworkId", "opaqueNetworkType",
];

/// Writes a node again under `name`, with those of its children that are echoed.
fn echo(node: Node, name: &'static str) -> Element {
    let mut element = Element::new(name);
    for (attribute, value) in [("type", plain_type(node)), ("xsi:type", type_of(node))] {
        if let Some(value) = value {
            element = element.attribute(attribute, value);
        }
    }
    if node.first_element_child().is_none() {
        return element.text(node.text().unwrap_or_default());
    }
    element.children(node.children().filter_map(|child| {
        Some(echo(child, ECHOED.iter().find(|name| **name == child.tag_name().name())?))
    }))
}

pub struct Device {
    pub key: i32,
    pub controller: Option<i32>,
    pub unit: Option<i32>,
    /// The unit that a SCSI controller takes on its own bus.
    pub own_unit: Option<i32>,
    pub is_nic: bool,
    pub mac: Option<String>,
    pub disk: Option<Disk>,
    echoed: Element,
}

pub struct Disk {
    pub kib: u64,
    /// `[DATASTORE] FOLDER/NAME.vmdk`.
    file: String,
    /// As a CSI volume is first class, and an in-tree volume independent.
    looks_like_a_volume: bool,
}

impl Device {
    pub fn all(vm: &Object) -> Vec<Self> {
        vm.items(DEVICES).into_iter().map(Self::read).collect()
    }

    fn read(node: Node) -> Self {
        let number = |name| node.text_at(name)?.parse().ok();
        let kind = type_of(node).unwrap_or_default();
        let disk = node.text_at("capacityInKB").map(|kib| Disk {
            kib: kib.parse().unwrap_or_default(),
            file: node.text_at("backing/fileName").unwrap_or_default().into(),
            looks_like_a_volume: node.at("vDiskId").is_some()
                || node.at("backing/lunUuid").is_some()
                || node.text_at("backing/diskMode") != Some("persistent"),
        });
        let nics = ["VirtualE1000", "VirtualVmxnet", "VirtualPCNet32", "VirtualSriovEthernetCard"];
        Self {
            key: number("key").unwrap_or_default(),
            controller: number("controllerKey"),
            unit: number("unitNumber"),
            own_unit: number("scsiCtlrUnitNumber"),
            is_nic: nics.iter().any(|family| kind.starts_with(family)),
            mac: node.text_at("macAddress").filter(|mac| !mac.is_empty()).map(Into::into),
            disk,
            echoed: echo(node, "device"),
        }
    }

    /// Takes it off its VM. With no `fileOperation`, a disk's file stays.
    pub fn removal(&self) -> Element {
        let device = self.echoed.clone().fields("capacityInKB", self.disk.as_ref().map(|d| d.kib));
        Element::new("deviceChange").field("operation", "remove").child(device)
    }

    pub fn growth(&self, kib: u64) -> Element {
        let disk =
            self.echoed.clone().field("capacityInKB", kib).field("capacityInBytes", kib << 10);
        Element::new("deviceChange").field("operation", "edit").child(disk)
    }
}

/// The folder and the name, without its extension, in `[DATASTORE] FOLDER/NAME.EXTENSION`.
fn folder_and_stem(file: &str) -> Option<(&str, &str)> {
    let (folder, name) = file.split_once("] ")?.1.rsplit_once('/')?;
    Some((folder, name.rsplit_once('.')?.0))
}

/// 0 for `NAME` and N for `NAME_N`, also with a snapshot's `-000001` after it.
fn ordinal(stem: &str, name: &str) -> Option<u32> {
    let rest = stem.strip_prefix(name)?;
    let is_delta = |digits: &str| digits.len() == 6 && digits.bytes().all(|c| c.is_ascii_digit());
    match rest.split_once('-').filter(|(_, end)| is_delta(end)).map_or(rest, |(base, _)| base) {
        "" => Some(0),
        base => base.strip_prefix('_')?.parse().ok(),
    }
}

/// The disks that did not come with a VM, which was made with `made` of them and has its
/// configuration in the file `vmx`. A name alone proves nothing: Storage vMotion moves attached
/// volumes into the VM's folder and names them after it, as vCenter does with a disk added by hand.
/// Nor does its number, which starts again on each datastore. So name and slot must agree.
pub fn foreign_disks<'a>(
    devices: &'a [Device],
    name: &str,
    vmx: &str,
    made: usize,
) -> Vec<&'a Device> {
    let (home, vmx_stem) = folder_and_stem(vmx).unwrap_or((name, name));
    let disks = devices.iter().filter_map(|device| Some((device, device.disk.as_ref()?)));
    let mut own: Vec<(Option<u32>, i32)> = (disks.clone().enumerate())
        .filter(|(_, (_, disk))| !disk.looks_like_a_volume)
        .filter_map(|(place, (device, disk))| {
            let (folder, stem) = folder_and_stem(&disk.file)?;
            let number = ordinal(stem, vmx_stem).or(ordinal(stem, name));
            // An imported or linked boot disk may be named after anything.
            let fits = (number.is_some() || place == 0) && [home, name].contains(&folder);
            fits.then_some((number, device.key))
        })
        .collect();
    own.sort_unstable_by_key(|(_, key)| *key);
    let last_slot = own.iter().take(made).map(|(_, key)| *key).max();
    own.sort_by_key(|(number, _)| (number.unwrap_or(0), number.is_none()));
    own.truncate(made);
    own.retain(|(_, key)| Some(*key) <= last_slot);
    disks.map(|(device, _)| device).filter(|d| own.iter().all(|(_, key)| *key != d.key)).collect()
}

#[cfg(test)]
mod tests {
    use actuator_api::xml;

    use super::*;

    /// The places of the foreign ones among disks that each have a file, a mode and perhaps more.
    fn foreign(made: usize, disks: &[(&str, &str, &str)]) -> Vec<i32> {
        let devices = disks.iter().enumerate().map(|(key, (file, mode, more))| {
            let backing = format!("<fileName>{file}.vmdk</fileName><diskMode>{mode}</diskMode>");
            let text =
                format!("<d><key>{key}</key><backing>{backing}</backing><capacityInKB/>{more}</d>");
            Device::read(xml::parse(&text).unwrap().root_element())
        });
        let devices: Vec<Device> = devices.collect();
        foreign_disks(&devices, "m", "[ds] 5f2e/m.vmx", made).iter().map(|d| d.key).collect()
    }

    #[test]
    fn only_the_disks_that_a_vm_was_made_with_are_its_own() {
        let plain = |file| (file, "persistent", "");
        let boot = plain("[ds] 5f2e/m");
        for own in ["[ds] 5f2e/m_1", "[other] m/m_2", "[ds] 5f2e/m_1-000002"] {
            assert_eq!(foreign(2, &[boot, plain(own)]), [0; 0], "{own}");
        }
        assert_eq!(foreign(1, &[plain("[ds] 5f2e/rhcos-000001")]), [0; 0]);
        for volume in [
            plain("[ds] kubevols/m_1"),
            plain("[ds] 5f2e/data"),
            plain("[ds] 5f2e/m2"),
            plain("[ds] m_1"),
            ("[ds] 5f2e/m_1", "independent_persistent", ""),
            ("[ds] 5f2e/m_1", "persistent", "<vDiskId/>"),
        ] {
            assert_eq!(foreign(9, &[boot, volume]), [1], "{volume:?}");
        }
        assert_eq!(foreign(1, &[plain("[ds] fcd/a")]), [0]);
        assert_eq!(foreign(2, &[boot, plain("[ds] 5f2e/m_1"), plain("[ds] 5f2e/m_2")]), [2]);
    }

    #[test]
    fn a_disk_is_spared_if_its_name_and_its_slot_disagree() {
        let plain = |file| (file, "persistent", "");
        let (boot, data) = (plain("[ds] 5f2e/m"), plain("[ds] 5f2e/m_1"));
        // Added on another datastore; renamed by a move; on a controller before the boot disk's.
        assert_eq!(foreign(2, &[boot, data, plain("[other] m/m")]), [1, 2]);
        assert_eq!(foreign(2, &[boot, plain("[ds] 5f2e/m_2"), data]), [1, 2]);
        assert_eq!(foreign(1, &[plain("[ds] 5f2e/database"), boot]), [0, 1]);
    }
}
