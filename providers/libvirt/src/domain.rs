//! What a domain's XML says about it.

use actuator_api::{
    ErrorKind, Result,
    xml::{self, Find},
};

use crate::marks::Mark;

pub struct Definition {
    pub name: String,
    pub uuid: String,
    pub mark: Option<Mark>,
    /// Whether it has the mark of another domain, from which it was cloned.
    pub is_copy: bool,
    /// Whether it has a process, running or not.
    pub is_active: bool,
    /// The paths of its first disk and of those that back it. Any other may be a workload's.
    pub files: Vec<String>,
    /// Those of its first NIC.
    pub network: String,
    pub mac: String,
}

/// A path's directory and last part.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

impl Definition {
    pub fn read(text: &str) -> Result<Self> {
        let document = xml::parse(text)?;
        let root = document.root_element();
        let (Some(name), Some(uuid)) = (root.text_at("name"), root.text_at("uuid")) else {
            return Err(ErrorKind::Unavailable.because("a domain has no name or UUID"));
        };
        let disk = root.at("devices/disk");
        let sources = disk.iter().flat_map(|disk| disk.descendants());
        let of_nic = |path, name| {
            let value = root.at("devices/interface").and_then(|nic| nic.at(path)?.attribute(name));
            value.unwrap_or_default().to_owned()
        };
        let mark = Mark::read(root, uuid);
        Ok(Self {
            name: name.into(),
            uuid: uuid.into(),
            is_copy: mark.is_none() && Mark::find(root).is_some(),
            mark,
            is_active: root.attribute("id").is_some_and(|id| id != "-1"),
            files: sources.filter_map(|it| it.attribute("file").map(Into::into)).collect(),
            network: of_nic("source", "network"),
            mac: of_nic("mac", "address"),
        })
    }

    pub fn file_named(&self, name: &str) -> Option<&String> {
        self.files.iter().find(|path| split(path).1 == name)
    }

    /// OpenShift's provider marks nothing. But it names a disk for its domain, and the installer
    /// names the network for the cluster.
    pub fn is_in(&self, cluster: &str) -> bool {
        match &self.mark {
            Some(mark) => mark.cluster == cluster,
            None if self.is_copy => false,
            None => self.network == cluster && self.file_named(&self.name).is_some(),
        }
    }
}
