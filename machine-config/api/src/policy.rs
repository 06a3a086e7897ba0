//! The MachineConfiguration resource, as far as it says which changes need no reboot.

use kube::CustomResource;
use machine_api::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of the one that counts.
pub const NAME: &str = "cluster";

/// How changes reach a running node. OpenShift's further fields are kept, and not read.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "operator.openshift.io",
    version = "v1",
    kind = "MachineConfiguration",
    derive = "Default",
    derive = "PartialEq",
    doc = "Which changes to a node need less than a reboot. The one named cluster counts."
)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[serde(rename_all = "camelCase")]
pub struct MachineConfigurationSpec {
    /// A change that no rule covers drains and reboots the node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_disruption_policy: Policy,
}

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Policy {
    /// Rules for files. The longest path that matches counts.
    #[schemars(length(max = 50))]
    pub files: Vec<FileRule>,
    /// Rules for units, with their drop-ins.
    #[schemars(length(max = 50))]
    pub units: Vec<UnitRule>,
    /// The rule for SSH keys. The default is None.
    pub sshkey: KeyRule,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileRule {
    /// A file, or a folder and all that is in it.
    pub path: String,
    /// What a change needs, in order.
    #[schemars(length(max = 10))]
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnitRule {
    /// Such as chronyd.service.
    pub name: String,
    /// What a change needs, in order.
    #[schemars(length(max = 10))]
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeyRule {
    /// What a change needs, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 10))]
    pub actions: Vec<Action>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.reload) == (self.type == 'Reload')", "message": "reload goes with the type Reload"},
    {"rule": "has(self.restart) == (self.type == 'Restart')", "message": "restart goes with the type Restart"},
]))]
pub struct Action {
    /// What to do.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["None", "DaemonReload", "Reload", "Restart", "Drain", "Reboot"]))]
    pub type_: String,
    /// The unit to reload.
    pub reload: Option<Service>,
    /// The unit to restart.
    pub restart: Option<Service>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    /// Such as chronyd.service.
    pub service_name: String,
}
