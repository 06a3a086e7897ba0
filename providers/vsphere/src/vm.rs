//! A virtual machine, as far as it is read.

use actuator_api::{
    ProviderId,
    spec::is_uuid,
    xml::{Element, Find},
};

use crate::vim::{Object, Ref, option};

/// The marks in a VM's `extraConfig`. A clone made by hand copies them, but not its instance UUID.
pub const CLUSTER_MARK: &str = "millwright.cluster-id";
pub const UID_MARK: &str = "millwright.machine-uid";
/// A name for each disk that the VM was made with, between commas.
pub const DISKS_MARK: &str = "millwright.disks";

/// Single keys, since the whole `extraConfig` holds the user data.
const CLUSTER: &str = r#"config.extraConfig["millwright.cluster-id"]"#;
const UID: &str = r#"config.extraConfig["millwright.machine-uid"]"#;
const DISKS: &str = r#"config.extraConfig["millwright.disks"]"#;

pub const PROPERTIES: &[&str] = &[
    "name",
    "parent",
    "config.uuid",
    "config.instanceUuid",
    "config.template",
    "config.createDate",
    "runtime.powerState",
    "runtime.connectionState",
    "runtime.host",
    "guest.net",
    "guest.hostName",
    CLUSTER,
    UID,
    DISKS,
];

#[derive(Clone, Debug)]
pub struct Vm {
    pub id: Ref,
    pub name: String,
    pub folder: Option<Ref>,
    pub host: Option<Ref>,
    /// The BIOS UUID. Empty while the VM is being made, and if its files are out of reach.
    pub uuid: String,
    pub instance_uuid: String,
    pub is_template: bool,
    pub created: String,
    /// `poweredOn`, `poweredOff` or `suspended`.
    pub power: String,
    /// If not, `power` is only what vCenter last knew.
    pub is_connected: bool,
    pub addresses: Vec<String>,
    /// As the guest gives it.
    pub hostname: String,
    pub cluster_mark: Option<String>,
    pub uid_mark: Option<String>,
    pub disks_made: Option<usize>,
}

impl Vm {
    pub fn read(object: &Object) -> Self {
        let mark = |path| object.value(path)?.text_at("value").filter(|value| !value.is_empty());
        // The guest's own interfaces, such as a pod network's, belong to no device.
        let mut nics: Vec<_> = (object.items("guest.net").into_iter())
            .filter_map(|nic| Some((nic.text_at("deviceConfigId")?.parse::<u32>().ok()?, nic)))
            .collect();
        nics.sort_by_key(|(device, _)| *device);
        let addresses = nics.iter().flat_map(|(_, nic)| nic.all("ipAddress"));
        Self {
            id: object.id.clone(),
            name: object.text("name").into(),
            folder: object.reference("parent"),
            host: object.reference("runtime.host"),
            uuid: object.text("config.uuid").to_ascii_lowercase(),
            instance_uuid: object.text("config.instanceUuid").to_ascii_lowercase(),
            is_template: object.text("config.template") == "true",
            created: object.text("config.createDate").into(),
            power: object.text("runtime.powerState").into(),
            is_connected: object.text("runtime.connectionState") == "connected",
            addresses: addresses.filter_map(|address| address.text()).map(Into::into).collect(),
            hostname: object.text("guest.hostName").into(),
            cluster_mark: mark(CLUSTER).map(Into::into),
            uid_mark: mark(UID).map(Into::into),
            disks_made: mark(DISKS).map(|names| names.split(',').count()),
        }
    }

    pub fn provider_id(&self) -> ProviderId {
        ProviderId::new(format!("vsphere://{}", self.uuid))
    }

    /// The UID of the Machine that it was made for or adopted by.
    pub fn machine_uid(&self) -> Option<&str> {
        self.uid_mark.as_deref().filter(|uid| *uid == self.instance_uuid)
    }

    pub fn is_on(&self) -> bool {
        self.power == "poweredOn"
    }

    pub fn is_off(&self) -> bool {
        self.power == "poweredOff"
    }
}

/// The BIOS UUID in a provider ID.
pub fn uuid_in(provider_id: &ProviderId) -> Option<String> {
    let text = provider_id.as_str().to_ascii_lowercase();
    text.strip_prefix("vsphere://").filter(|uuid| is_uuid(uuid)).map(Into::into)
}

/// The entries of `extraConfig` that say whose a VM is.
pub fn marks(cluster: &str, uid: &str) -> [Element; 2] {
    [(CLUSTER_MARK, cluster), (UID_MARK, uid)].map(|(key, value)| option("extraConfig", key, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_marks_are_read() {
        for marks in stored::samples::<serde_json::Value>("vsphere extraConfig") {
            for (key, path, value) in [
                (CLUSTER_MARK, CLUSTER, "demo"),
                (UID_MARK, UID, "u"),
                (DISKS_MARK, DISKS, "boot,data"),
            ] {
                assert_eq!(marks[key], value);
                assert_eq!(path, format!("config.extraConfig[{key:?}]"));
            }
        }
    }
}
