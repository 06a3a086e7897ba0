//! The providerSpec: its fields and their defaults.

mod check;

use actuator_api::{
    AddressClaim, Context, Problems, SecretRef, Spec,
    spec::{SecretName, secret_refs},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A virtual machine, cloned from a template.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VsphereSpec {
    /// The name, inventory path or instance UUID of the VM or template to clone.
    pub template: String,
    /// Where the VM goes.
    pub workspace: Workspace,
    /// Its NICs, which replace the template's.
    pub network: Network,
    /// Default: the template's.
    #[serde(rename = "numCPUs")]
    pub num_cpus: u16,
    /// Default: `numCPUs`, or else the template's.
    pub num_cores_per_socket: u16,
    /// Default: the template's.
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u32,
    /// What the template's first disk grows to, in a full clone. Default: it keeps its size.
    #[serde(rename = "diskGiB")]
    pub disk_gib: u32,
    /// Tags to attach, by URN; at most 10.
    #[serde(rename = "tagIDs")]
    pub tag_ids: Vec<String>,
    /// The template's snapshot that a linked clone starts from. Default: its current one.
    pub snapshot: String,
    /// `fullClone`, the default, or `linkedClone`.
    pub clone_mode: String,
    /// Blank disks, made and destroyed with the VM; at most 29.
    pub data_disks: Vec<DataDisk>,
    /// Holds, under `userData`, what the VM boots with.
    pub user_data_secret: Option<SecretName>,
    /// Holds `SERVER.username` and `SERVER.password`.
    pub credentials_secret: Option<SecretName>,
}

/// A place in a vCenter. Each object is given by name or by inventory path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Workspace {
    /// The vCenter's host name or address.
    pub server: String,
    /// Default: the only one.
    pub datacenter: String,
    /// Default: the datacenter's top folder of VMs.
    pub folder: String,
    /// Default: the datacenter's only one.
    pub datastore: String,
    /// Default: that of the datacenter's only cluster.
    pub resource_pool: String,
    /// A VM group of the pool's cluster, to be joined before the VM first starts.
    pub vm_group: String,
}

/// A VM's NICs.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Network {
    /// From 1 to 10.
    pub devices: Vec<Nic>,
}

/// A vmxnet3 NIC. It uses DHCP unless it has `ipAddrs` or `addressesFromPools`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Nic {
    /// A network or port group of the pool's cluster.
    pub network_name: String,
    /// The gateway of the static addresses, unless a pool gives one.
    pub gateway: String,
    /// Static addresses, such as `192.0.2.10/24`.
    pub ip_addrs: Vec<String>,
    /// The addresses of DNS servers.
    pub nameservers: Vec<String>,
    /// Pools that each give a static address.
    pub addresses_from_pools: Vec<Pool>,
}

/// A pool of Cluster API's IPAM.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pool {
    /// Its API group.
    pub group: String,
    /// Becomes the `kind` in the claim's `poolRef`.
    pub resource: String,
    /// Its name.
    pub name: String,
}

/// A blank disk on the controller of the template's first disk.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DataDisk {
    /// Letters, digits, `-` and `_`; at most 80.
    pub name: String,
    /// From 1 to 16384.
    #[serde(rename = "sizeGiB")]
    pub size_gib: u32,
    /// Default: what the datastore's policy says.
    pub provisioning_mode: Option<Provisioning>,
}

/// When a disk's space is allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Provisioning {
    Thin,
    Thick,
    EagerlyZeroed,
}

impl VsphereSpec {
    pub fn is_linked(&self) -> bool {
        self.clone_mode == "linkedClone"
    }
}

pub fn claim_key(device: usize, pool: usize) -> String {
    format!("{device}-{pool}")
}

impl Spec for VsphereSpec {
    const KINDS: &'static [&'static str] = &["VSphereMachineProviderSpec"];
    const API_VERSIONS: &'static [&'static str] = &[
        "machine.openshift.io/v1beta1",
        "machine.openshift.io/v1",
        "vsphereprovider.openshift.io/v1beta1",
        "vsphereprovider.openshift.io/v1",
    ];

    fn apply_defaults(&mut self, _context: &Context) {
        let named = |name: &str| SecretName { name: name.into(), namespace: None };
        self.user_data_secret.get_or_insert_with(|| named("worker-user-data"));
        self.credentials_secret.get_or_insert_with(|| named("vsphere-cloud-credentials"));
        if self.num_cores_per_socket == 0 {
            self.num_cores_per_socket = self.num_cpus;
        }
    }

    fn choose_written_defaults(&mut self, _context: &Context) {
        // OpenShift's webhook does not write this default.
        if self.num_cores_per_socket == self.num_cpus {
            self.num_cores_per_socket = 0;
        }
    }

    fn check(&self, _context: &Context, problems: &mut Problems) {
        check::all(self, problems);
    }

    fn secrets(&self) -> Vec<SecretRef> {
        secret_refs(self.credentials_secret.as_ref(), None, self.user_data_secret.as_ref())
    }

    fn account(&self) -> String {
        format!("{}/{}", self.workspace.server, self.workspace.datacenter.trim_start_matches('/'))
    }

    fn address_claims(&self) -> Vec<AddressClaim> {
        let nics = self.network.devices.iter().enumerate();
        nics.flat_map(|(device, nic)| {
            nic.addresses_from_pools.iter().enumerate().map(move |(index, pool)| AddressClaim {
                key: claim_key(device, index),
                group: pool.group.clone(),
                kind: pool.resource.clone(),
                pool: pool.name.clone(),
            })
        })
        .collect()
    }
}
