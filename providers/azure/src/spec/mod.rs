//! The providerSpec: its fields and their defaults.

mod check;
mod machine;

use std::collections::BTreeMap;

use actuator_api::{
    Context, Problems, SecretRef, Spec,
    spec::{SecretName, Text, is_openshift, secret_refs},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::machine::*;

const CREDENTIALS: &str = "azure-cloud-credentials";
const USER_DATA: &str = "worker-user-data";
const IS_ARM: bool = cfg!(target_arch = "aarch64");

/// An Azure virtual machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AzureSpec {
    /// Holds, under `userData`, what the VM boots with.
    pub user_data_secret: Option<SecretName>,
    /// Holds the subscription and how to sign in to it.
    pub credentials_secret: Option<SecretName>,
    /// The region. Default: that of the credentials.
    pub location: String,
    /// The availability zone, such as "1".
    pub zone: Text,
    /// Where the VM, its parts, its load balancers and its security groups are. Default: that of the
    /// credentials.
    pub resource_group: String,
    /// Where the virtual network is. Default: the resource group of the credentials.
    pub network_resource_group: String,
    /// Such as Standard_D4s_v3.
    pub vm_size: String,
    pub image: Image,
    pub os_disk: OsDisk,
    pub data_disks: Vec<DataDisk>,
    /// An OpenSSH public key, in base64.
    pub ssh_public_key: String,
    /// Whether the VM gets a public address of its own.
    #[serde(rename = "publicIP")]
    pub public_ip: bool,
    /// For the VM and its parts.
    pub tags: BTreeMap<String, Text>,
    /// The name of the NIC's network security group.
    pub security_group: String,
    /// The names of the NIC's application security groups.
    pub application_security_groups: Vec<String>,
    /// The name of the virtual network.
    pub vnet: String,
    /// The name of the subnet.
    pub subnet: String,
    /// The name of a load balancer, all of whose pools the NIC joins.
    pub public_load_balancer: String,
    /// The name of another.
    pub internal_load_balancer: String,
    /// Which of the public load balancer's inbound NAT rules leads to the NIC, from 0.
    pub nat_rule: Option<u32>,
    /// The name or ID of a user-assigned identity.
    pub managed_identity: String,
    /// Makes it a spot VM, even if empty.
    #[serde(rename = "spotVMOptions")]
    pub spot_vm_options: Option<Spot>,
    pub security_profile: Option<SecurityProfile>,
    /// Whether ultra disks can be attached. Default: if a data disk is one.
    #[serde(rename = "ultraSSDCapability")]
    pub ultra_ssd_capability: Option<Switch>,
    /// Whether the NIC uses SR-IOV.
    pub accelerated_networking: bool,
    /// The name of an availability set that exists.
    pub availability_set: String,
    pub diagnostics: Diagnostics,
    /// The ID of a capacity reservation group.
    #[serde(rename = "capacityReservationGroupID")]
    pub capacity_reservation_group_id: String,
}

impl Spec for AzureSpec {
    const KINDS: &'static [&'static str] = &["AzureMachineProviderSpec"];
    const API_VERSIONS: &'static [&'static str] = &[
        "machine.openshift.io/v1beta1",
        "azureproviderconfig.openshift.io/v1beta1",
        "azureproviderconfig.openshift.io/v1alpha1",
    ];

    fn apply_defaults(&mut self, context: &Context) {
        let cluster = context.cluster_id.as_str();
        if self.vm_size.is_empty() {
            self.vm_size = if IS_ARM { "Standard_D4ps_V5" } else { "Standard_D4s_V3" }.into();
        }
        if self.vnet.is_empty() && self.subnet.is_empty() {
            self.vnet = format!("{cluster}-vnet");
            self.subnet = format!("{cluster}-worker-subnet");
        }
        if self.image == Image::default() {
            self.image = default_image(cluster, self.security_profile.is_some());
        }
        let user_data = self.user_data_secret.get_or_insert_default();
        for (secret, name) in
            [(Some(user_data), USER_DATA), (self.credentials_secret.as_mut(), CREDENTIALS)]
        {
            if let Some(secret) = secret.filter(|secret| secret.name.is_empty()) {
                secret.name = name.into();
            }
        }
    }

    fn choose_written_defaults(&mut self, context: &Context) {
        // Once named, the Secret is required. Outside OpenShift the provider's own identity may serve.
        if is_openshift(context) {
            let secret = (self.credentials_secret)
                .get_or_insert_with(|| SecretName { name: CREDENTIALS.into(), namespace: None });
            if secret.namespace.as_ref().is_none_or(String::is_empty) {
                secret.namespace = Some("openshift-machine-api".into());
            }
        }
    }

    fn check(&self, context: &Context, problems: &mut Problems) {
        check::all(self, context, problems);
    }

    fn secrets(&self) -> Vec<SecretRef> {
        secret_refs(
            self.credentials_secret.as_ref(),
            Some(CREDENTIALS),
            self.user_data_secret.as_ref(),
        )
    }

    fn account(&self) -> String {
        self.resource_group.to_lowercase()
    }
}

/// A security profile needs a generation 2 image, which the installer puts in the cluster's gallery.
fn default_image(cluster: &str, is_secured: bool) -> Image {
    if is_secured {
        let gallery = format!("Microsoft.Compute/galleries/gallery_{}", cluster.replace('-', "_"));
        let resource_id = format!(
            "/resourceGroups/{cluster}-rg/providers/{gallery}/images/{cluster}-gen2/versions/latest"
        );
        return Image { resource_id, ..Image::default() };
    }
    Image {
        publisher: "azureopenshift".into(),
        offer: "aro4".into(),
        sku: Text(if IS_ARM { "420-arm" } else { "aro_420" }.into()),
        version: Text("9.6.20251015".into()),
        ..Image::default()
    }
}

impl AzureSpec {
    pub fn is_windows(&self) -> bool {
        self.os_disk.os_type.eq_ignore_ascii_case("Windows")
    }

    /// `None` if `sshPublicKey` is not text in base64.
    pub fn ssh_key(&self) -> Option<String> {
        use base64::{Engine, prelude::BASE64_STANDARD};
        let encoded = self.ssh_public_key.replace(['\r', '\n'], "");
        String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
    }

    pub fn capacity_reservation_group(&self) -> &str {
        self.capacity_reservation_group_id.trim_start_matches("azure://")
    }
}
