//! What the engine says of a VM and its parts.

use actuator_api::xml::{Find, Node};

use crate::marks::{self, Mark};

/// What `Vm` needs besides the VM itself.
pub const FOLLOW: (&str, &str) = ("follow", "tags,reported_devices");

pub fn text(node: Node<'_, '_>, path: &str) -> String {
    node.text_at(path).unwrap_or_default().into()
}

pub fn id(node: Node<'_, '_>) -> String {
    node.attribute("id").unwrap_or_default().into()
}

pub fn id_at(node: Node<'_, '_>, path: &str) -> String {
    node.at(path).map(id).unwrap_or_default()
}

pub struct Vm {
    pub id: String,
    pub name: String,
    pub status: String,
    pub comment: String,
    pub cluster_id: String,
    pub tags: Vec<String>,
    /// What the guest agent reports: each interface's name beside each of its addresses.
    pub addresses: Vec<(String, String)>,
    pub is_protected: bool,
    pub is_pinned: bool,
}

impl Vm {
    pub fn read(vm: Node<'_, '_>) -> Self {
        let addresses = |device: Node<'_, '_>| -> Vec<_> {
            let ips = device.all("ips/ip").into_iter();
            ips.map(|ip| (text(device, "name"), text(ip, "address"))).collect()
        };
        let devices = vm.all("reported_devices/reported_device");
        Self {
            id: id(vm),
            name: text(vm, "name"),
            status: text(vm, "status"),
            comment: text(vm, "comment"),
            cluster_id: id_at(vm, "cluster"),
            tags: vm.all("tags/tag").into_iter().map(|tag| text(tag, "name")).collect(),
            addresses: devices.into_iter().flat_map(addresses).collect(),
            is_protected: text(vm, "delete_protected") == "true",
            is_pinned: text(vm, "cpu_pinning_policy") == "resize_and_pin_numa",
        }
    }

    pub fn mark(&self) -> Option<Mark> {
        Mark::read(&self.comment, &self.id)
    }

    /// Whether its comment has the mark of another VM, from which it was cloned or restored.
    pub fn is_copy(&self) -> bool {
        self.mark().is_none() && self.comment.split_whitespace().any(marks::is_mark)
    }

    pub fn has_tag(&self, name: &str) -> bool {
        self.tags.iter().any(|tag| tag == name)
    }

    pub fn is_in(&self, cluster: &str) -> bool {
        self.mark().map_or_else(|| self.has_tag(cluster), |mark| mark.cluster == cluster)
    }

    pub fn is_down(&self) -> bool {
        self.status == "down"
    }

    pub fn is_locked(&self) -> bool {
        self.status == "image_locked"
    }

    /// Whether a host has taken it on. From `wait_for_launch` it may still fall back to `down`.
    pub fn is_launched(&self) -> bool {
        !["", "unassigned", "image_locked", "down", "wait_for_launch"].contains(&&*self.status)
    }
}

pub struct Disk {
    pub id: String,
    pub alias: String,
    pub bytes: u64,
    pub is_locked: bool,
    /// Known only for a disk that was read through its attachment.
    pub is_bootable: bool,
    /// Known only for a disk that was read with `all_content`.
    pub is_attached: bool,
}

impl Disk {
    pub fn read(disk: Node<'_, '_>) -> Self {
        Self {
            id: id(disk),
            alias: text(disk, "alias"),
            bytes: text(disk, "provisioned_size").parse().unwrap_or_default(),
            is_locked: text(disk, "status") == "locked",
            is_bootable: false,
            is_attached: disk.at("vms/vm").is_some(),
        }
    }

    /// An attachment has its disk's ID.
    pub fn read_attachment(attachment: Node<'_, '_>) -> Self {
        let disk = Self::read(attachment.at("disk").unwrap_or(attachment));
        Self { is_bootable: text(attachment, "bootable") == "true", ..disk }
    }
}
