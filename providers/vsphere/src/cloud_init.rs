//! The metadata for cloud-init's VMware data source. It is JSON, which keeps any name a string.
//!
//! Only a MAC address tells NICs apart in every guest, and vCenter assigns those as it clones. So
//! the clone gets metadata without a network, which is added before the VM is first powered on.

use std::net::IpAddr;

use actuator_api::{
    Machine,
    xml::{Element, Find},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use crate::{
    devices::{DEVICES, Device},
    guest::Interface,
    vim::{Object, option},
};

pub const METADATA_KEY: &str = "guestinfo.metadata";
const METADATA: &str = r#"config.extraConfig["guestinfo.metadata"]"#;

/// The default route of the first NIC that has one is preferred.
const FIRST_METRIC: usize = 100;

fn identity(machine: &Machine) -> Value {
    json!({"instance-id": machine.uid, "local-hostname": machine.name})
}

/// In base64: what a clone is given.
pub fn first_metadata(machine: &Machine) -> String {
    BASE64_STANDARD.encode(identity(machine).to_string())
}

/// Without a network configuration, cloud-init runs DHCP on one NIC.
pub fn needs_network(interfaces: &[Interface]) -> bool {
    !matches!(interfaces, [only] if only.addresses.is_empty() && only.nameservers.is_empty())
}

/// What a VM that has yet to run says of its network.
pub struct Unstarted {
    metadata: String,
    /// In the order of the spec's NICs, since vCenter gives devices their keys in that order.
    macs: Vec<String>,
}

impl Unstarted {
    pub const PROPERTIES: &[&str] = &[METADATA, DEVICES];

    pub fn read(vm: &Object) -> Self {
        let mut devices = Device::all(vm);
        devices.sort_by_key(|device| device.key);
        let metadata = vm.value(METADATA).and_then(|option| option.text_at("value"));
        Self {
            metadata: metadata.unwrap_or_default().into(),
            macs: devices.into_iter().filter_map(|device| device.mac).collect(),
        }
    }

    /// False too for a VM that we did not clone, whose metadata is not ours to replace.
    pub fn lacks_network(&self, machine: &Machine) -> bool {
        self.metadata == first_metadata(machine)
    }

    /// The entry of `extraConfig` with the network. `None` unless each NIC has its MAC address.
    pub fn with_network(&self, machine: &Machine, interfaces: &[Interface]) -> Option<Element> {
        if self.macs.len() != interfaces.len() {
            return None;
        }
        let nics = interfaces.iter().zip(&self.macs).enumerate();
        let mut ethernets: Map<_, _> = nics
            .map(|(index, (nic, mac))| (format!("nic{index}"), ethernet(nic, mac, index)))
            .collect();
        // cloud-init 22.4 reads a route to ::/0 as one to ::/64. `gateway6` has no metric, so only
        // one NIC may have it.
        let mut gateways =
            interfaces.iter().map(|nic| nic.gateways().find(IpAddr::is_ipv6)).enumerate();
        if let Some((index, gateway)) = gateways.find(|(_, gateway)| gateway.is_some()) {
            ethernets[&format!("nic{index}")]["gateway6"] = json!(gateway);
        }
        let mut metadata = identity(machine);
        metadata["network"] = json!({"version": 2, "ethernets": ethernets});
        Some(option("extraConfig", METADATA_KEY, &BASE64_STANDARD.encode(metadata.to_string())))
    }
}

/// One NIC, in version 2 of cloud-init's network configuration.
fn ethernet(nic: &Interface, mac: &str, index: usize) -> Value {
    let metric = FIRST_METRIC + index;
    let mut ethernet = json!({"match": {"macaddress": mac.to_ascii_lowercase()}});
    if nic.addresses.is_empty() {
        ethernet["dhcp4"] = true.into();
        ethernet["dhcp4-overrides"] = json!({"route-metric": metric});
    } else {
        let addresses = nic.addresses.iter().map(|it| format!("{}/{}", it.address, it.length));
        ethernet["addresses"] = addresses.collect();
    }
    if let Some(via) = nic.gateways().find(IpAddr::is_ipv4) {
        ethernet["routes"] = json!([{"to": "0.0.0.0/0", "via": via, "metric": metric}]);
    }
    if !nic.nameservers.is_empty() {
        ethernet["nameservers"] = json!({"addresses": nic.nameservers});
    }
    ethernet
}
