//! The parts of the providerSpec: image, disks, security, spot and diagnostics.

use actuator_api::spec::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the OS disk is made from: `resourceID`, or the four fields of a marketplace image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    pub publisher: String,
    pub offer: String,
    pub sku: Text,
    pub version: Text,
    /// A managed image or a gallery's, from `/resourceGroups/`, `/subscriptions/`,
    /// `/SharedGalleries/` or `/CommunityGalleries/`.
    #[serde(rename = "resourceID")]
    pub resource_id: String,
    /// Whether the VM needs a purchase plan.
    #[serde(rename = "type")]
    pub kind: Option<ImageKind>,
}

impl Image {
    pub fn has_plan(&self) -> bool {
        matches!(self.kind, Some(ImageKind::Id | ImageKind::MarketplaceWithPlan))
            && [&*self.publisher, &self.offer, &self.sku].iter().all(|part| !part.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ImageKind {
    #[serde(rename = "ID")]
    Id,
    MarketplaceNoPlan,
    MarketplaceWithPlan,
}

/// The disk that the VM boots from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OsDisk {
    /// Linux or Windows.
    pub os_type: String,
    pub managed_disk: OsManagedDisk,
    #[serde(rename = "diskSizeGB")]
    pub disk_size_gb: i32,
    pub disk_settings: DiskSettings,
    pub caching_type: Option<Caching>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OsManagedDisk {
    /// Such as Premium_LRS.
    pub storage_account_type: String,
    pub disk_encryption_set: EncryptionSet,
    pub security_profile: DiskSecurity,
}

/// A customer-managed key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EncryptionSet {
    pub id: String,
}

/// How a confidential VM's OS disk is encrypted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskSecurity {
    pub disk_encryption_set: EncryptionSet,
    pub security_encryption_type: Option<Encryption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Encryption {
    #[serde(rename = "VMGuestStateOnly")]
    GuestState,
    #[serde(rename = "DiskWithVMGuestState")]
    DiskAndGuestState,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskSettings {
    /// Makes the OS disk ephemeral.
    pub ephemeral_storage_location: Option<Ephemeral>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Ephemeral {
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Caching {
    None,
    ReadOnly,
    ReadWrite,
}

/// An empty disk that is made with the VM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DataDisk {
    /// The disk's name is the Machine's, `_` and this.
    pub name_suffix: String,
    #[serde(rename = "diskSizeGB")]
    pub disk_size_gb: i32,
    pub managed_disk: DataManagedDisk,
    /// From 0 to 63.
    pub lun: i32,
    pub caching_type: Option<Caching>,
    /// Whether the disk goes with the Machine, or stays.
    pub deletion_policy: Option<DeletionPolicy>,
}

impl DataDisk {
    pub fn name(&self, machine: &str) -> String {
        format!("{machine}_{}", self.name_suffix)
    }

    pub fn is_ultra(&self) -> bool {
        self.managed_disk.storage_account_type == "UltraSSD_LRS"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DataManagedDisk {
    /// Such as Premium_LRS or UltraSSD_LRS.
    pub storage_account_type: String,
    pub disk_encryption_set: EncryptionSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    Delete,
    Detach,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spot {
    /// US dollars an hour. Default, or -1: up to the price on demand.
    pub max_price: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Switch {
    Enabled,
    Disabled,
}

/// Encryption at the host, trusted launch and confidential VMs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityProfile {
    pub encryption_at_host: Option<bool>,
    pub settings: SecuritySettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SecuritySettings {
    /// Which of the other two fields counts.
    pub security_type: Option<SecurityType>,
    #[serde(rename = "confidentialVM")]
    pub confidential_vm: Option<Firmware>,
    pub trusted_launch: Option<Firmware>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SecurityType {
    #[serde(rename = "ConfidentialVM")]
    ConfidentialVm,
    TrustedLaunch,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Firmware {
    pub uefi_settings: Uefi,
}

impl Firmware {
    pub fn has_secure_boot(&self) -> bool {
        self.uefi_settings.secure_boot == Some(Switch::Enabled)
    }

    pub fn has_tpm(&self) -> bool {
        self.uefi_settings.virtualized_trusted_platform_module == Some(Switch::Enabled)
    }

    pub fn has_either(&self) -> bool {
        self.has_secure_boot() || self.has_tpm()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Uefi {
    pub secure_boot: Option<Switch>,
    pub virtualized_trusted_platform_module: Option<Switch>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Diagnostics {
    /// Keeps the serial console's log.
    pub boot: Option<BootDiagnostics>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BootDiagnostics {
    pub storage_account_type: Option<DiagnosticsStorage>,
    pub customer_managed: Option<CustomerStorage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DiagnosticsStorage {
    AzureManaged,
    CustomerManaged,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CustomerStorage {
    /// The storage account's blob endpoint.
    #[serde(rename = "storageAccountURI")]
    pub storage_account_uri: String,
}
