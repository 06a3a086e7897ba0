//! The providerSpec, with its defaults and checks.

use actuator_api::{Context, Problems, SecretPurpose, SecretRef, Spec, xml};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{network::Subnet, quantity::Quantity, uri::Uri};

/// The same as in OpenShift's provider.
const DEFAULT_VOLUME_BYTES: u64 = 17_706_254_336;

/// A QEMU guest of libvirt.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LibvirtSpec {
    /// The host, such as `qemu+tls://host.example.com/system`.
    pub uri: String,
    /// Memory, in MiB.
    pub domain_memory: u32,
    /// Virtual CPUs.
    pub domain_vcpu: u32,
    /// An Ignition configuration from a Secret.
    pub ignition: Option<Ignition>,
    /// The name or key of a volume that holds an Ignition configuration. Used without `ignition`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ign_key: String,
    /// User data for cloud-init. Used without `ignition` and `ignKey`.
    pub cloud_init: Option<CloudInit>,
    /// The boot disk.
    pub volume: Volume,
    /// The libvirt network that the guest joins.
    pub network_interface_name: String,
    /// An IPv4 CIDR. The guest gets its first free address from the 51st on, by a DHCP host entry.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub network_interface_address: String,
    /// Has no effect.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub network_interface_hostname: String,
    /// Has no effect.
    #[serde(rename = "networkUUID", skip_serializing_if = "String::is_empty")]
    pub network_uuid: String,
    /// Whether the guest starts when the host does.
    pub autostart: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Ignition {
    /// The Secret whose `userData` is the configuration.
    pub user_data_secret: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CloudInit {
    /// The Secret whose `userData` is anything that cloud-init reads, or a bare bash script.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user_data_secret: String,
    /// Installs no key.
    pub ssh_access: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    /// The storage pool for the Machine's volumes.
    pub pool_name: String,
    /// The base image: a volume's name in that pool, or its key in any.
    #[serde(rename = "baseVolumeID")]
    pub base_volume_id: String,
    /// Has no effect.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub volume_name: String,
    /// Such as `120Gi`. Defaults to about 16.5 GiB, and is never less than the base image's.
    pub volume_size: Option<Quantity>,
}

/// How the guest is configured.
pub enum Source<'a> {
    Ignition(&'a Ignition),
    IgnitionVolume(&'a str),
    CloudInit(&'a CloudInit),
}

impl LibvirtSpec {
    /// Each that is given, with its field. Only the first is used.
    fn sources(&self) -> impl Iterator<Item = (&'static str, Source<'_>)> {
        let key = Some(self.ign_key.as_str()).filter(|key| !key.is_empty());
        let sources = [
            self.ignition.as_ref().map(|it| ("ignition", Source::Ignition(it))),
            key.map(|it| ("ignKey", Source::IgnitionVolume(it))),
            self.cloud_init.as_ref().map(|it| ("cloudInit", Source::CloudInit(it))),
        ];
        sources.into_iter().flatten()
    }

    pub fn source(&self) -> Option<Source<'_>> {
        self.sources().next().map(|(_, source)| source)
    }

    pub fn volume_bytes(&self) -> u64 {
        self.volume.volume_size.as_ref().and_then(Quantity::bytes).unwrap_or(DEFAULT_VOLUME_BYTES)
    }

    fn check_source(&self, problems: &mut Problems) {
        let mut sources = self.sources();
        let Some((used, source)) = sources.next() else {
            return problems.error("ignition", "is required without ignKey or cloudInit");
        };
        sources.for_each(|(path, _)| problems.warn(path, format!("has no effect beside {used}")));
        match source {
            Source::Ignition(it) if it.user_data_secret.is_empty() => {
                problems.error("ignition.userDataSecret", "is required");
            }
            Source::CloudInit(it) if it.ssh_access => problems.warn(
                "cloudInit.sshAccess",
                "installs no key, since OpenShift's is the same for everyone; add your own in \
                 the user data",
            ),
            _ => {}
        }
    }
}

impl Spec for LibvirtSpec {
    const KINDS: &'static [&'static str] = &["LibvirtMachineProviderConfig"];
    const API_VERSIONS: &'static [&'static str] = &[
        "libvirtproviderconfig.openshift.io/v1beta1",
        "libvirtproviderconfig.k8s.io/v1beta1",
        "libvirtproviderconfig.k8s.io/v1alpha1",
        "libvirtproviderconfig/v1alpha1",
    ];

    fn check(&self, _: &Context, problems: &mut Problems) {
        if let Err(why) = Uri::parse(&self.uri) {
            problems.error("uri", why);
        }
        for (path, size) in [("domainMemory", self.domain_memory), ("domainVcpu", self.domain_vcpu)]
        {
            if size == 0 {
                problems.error(path, "is required");
            }
        }
        self.check_source(problems);
        for (path, name) in [
            ("volume.poolName", &self.volume.pool_name),
            ("volume.baseVolumeID", &self.volume.base_volume_id),
            ("networkInterfaceName", &self.network_interface_name),
            ("ignKey", &self.ign_key),
        ] {
            if name.is_empty() && path != "ignKey" {
                problems.error(path, "is required");
            } else if !xml::can_carry(name) {
                problems.error(path, "has a control character");
            }
        }
        if self.volume.volume_size.as_ref().is_some_and(|size| size.bytes().is_none()) {
            problems.error("volume.volumeSize", "must be a size such as 120Gi");
        }
        let address = &self.network_interface_address;
        if let Some(why) = Subnet::parse(address).err().filter(|_| !address.is_empty()) {
            problems.error("networkInterfaceAddress", why);
        }
        for (path, value, why) in [
            ("networkInterfaceHostname", &self.network_interface_hostname, "the Machine's name"),
            ("networkUUID", &self.network_uuid, "networkInterfaceName"),
            ("volume.volumeName", &self.volume.volume_name, "the Machine's name"),
        ] {
            if !value.is_empty() {
                problems.note(path, format!("has no effect; {why} is used"));
            }
        }
    }

    fn secrets(&self) -> Vec<SecretRef> {
        match self.source() {
            Some(
                Source::Ignition(Ignition { user_data_secret: name })
                | Source::CloudInit(CloudInit { user_data_secret: name, .. }),
            ) if !name.is_empty() => vec![SecretRef::new(name, SecretPurpose::UserData)],
            _ => Vec::new(),
        }
    }

    fn account(&self) -> String {
        Uri::parse(&self.uri).map(|uri| uri.as_str().into()).unwrap_or_default()
    }
}
