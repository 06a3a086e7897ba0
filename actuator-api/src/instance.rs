//! What a provider reports about the cloud.

use std::{collections::BTreeMap, time::Duration};

use crate::{Error, request::text_newtype};

text_newtype! {
    /// An instance's name as its Node's `spec.providerID` has it.
    ProviderId
}

/// The labels that providers give a Machine or its Node.
pub mod labels {
    /// Shown by `kubectl get machines` as TYPE.
    pub const INSTANCE_TYPE: &str = "machine.openshift.io/instance-type";
    /// Shown as REGION.
    pub const REGION: &str = "machine.openshift.io/region";
    /// Shown as ZONE.
    pub const ZONE: &str = "machine.openshift.io/zone";
    /// On a spot or preemptible instance's Machine and Node, with an empty value.
    pub const INTERRUPTIBLE: &str = "machine.openshift.io/interruptible-instance";
}

/// A server in the cloud.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    /// Where it is in its life.
    pub state: InstanceState,
    /// The cloud's own word for the state.
    pub cloud_state: String,
    /// `None` until the instance exists, since `create` is not called again once this is given.
    /// `None` too for a failed or terminated instance that never ran: the controller then has it
    /// deleted, and begins a new attempt.
    pub provider_id: Option<ProviderId>,
    /// The ways to reach it.
    pub addresses: Vec<Address>,
    /// For the Machine; see [`labels`].
    pub labels: BTreeMap<String, String>,
    /// For the Machine.
    pub annotations: BTreeMap<String, String>,
    /// For its Node.
    pub node_labels: BTreeMap<String, String>,
    /// An object for `status.providerStatus`. `None` keeps what is stored. Each change costs a write.
    pub provider_status: Option<serde_json::Value>,
    /// False while `update` has work left to do.
    pub setup_complete: bool,
    /// Words that complete "waiting for …". Shown on the Machine.
    pub waiting_for: Option<String>,
    /// When to ask again.
    pub ask_again_after: Option<Duration>,
}

impl Instance {
    /// An instance of which only the state is known, with the cloud's own word for that.
    pub fn new(state: InstanceState, cloud_state: impl Into<String>) -> Self {
        Self { state, cloud_state: cloud_state.into(), ..Self::default() }
    }

    /// Says that set-up is waiting for `what`, and when to ask again.
    #[must_use]
    pub fn waiting(self, what: impl Into<String>, ask_again_after: Duration) -> Self {
        Self {
            waiting_for: Some(what.into()),
            ask_again_after: Some(ask_again_after),
            setup_complete: false,
            ..self
        }
    }
}

/// Where an instance is in its life.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum InstanceState {
    /// It exists, and no more is known.
    #[default]
    Unknown,
    /// The cloud is still making it.
    Creating,
    /// Powered on.
    Running,
    /// Powered off.
    Stopped,
    /// The cloud gave up on it.
    Failed(Error),
    /// The cloud is removing it.
    Deleting,
    /// The cloud still lists it, but it is gone for good.
    Terminated,
}

/// A way to reach an instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// What sort of address it is.
    pub kind: AddressKind,
    /// An IP address or a name.
    pub address: String,
}

/// The types of Kubernetes' NodeAddress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressKind {
    /// Reachable within the cluster. A Node without a provider ID is matched by this.
    InternalIp,
    /// Reachable from outside.
    ExternalIp,
    /// A name for an internal address.
    InternalDns,
    /// A name for an external address.
    ExternalDns,
    /// What the instance calls itself.
    Hostname,
}

impl AddressKind {
    /// As Kubernetes spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InternalIp => "InternalIP",
            Self::ExternalIp => "ExternalIP",
            Self::InternalDns => "InternalDNS",
            Self::ExternalDns => "ExternalDNS",
            Self::Hostname => "Hostname",
        }
    }

    /// An address of this kind.
    pub fn at(self, address: impl Into<String>) -> Address {
        Address { kind: self, address: address.into() }
    }
}

/// Whether a Machine has an instance.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "short-lived, and plainer to write without a Box")]
pub enum Presence {
    /// It has this one.
    Present(Instance),
    /// The cloud itself said that it has none. Never the answer to an error.
    Absent,
}

impl From<Option<Instance>> for Presence {
    fn from(instance: Option<Instance>) -> Self {
        instance.map_or(Self::Absent, Self::Present)
    }
}

/// How far a deletion has come.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "short-lived, and plainer to write without a Box")]
pub enum Deletion {
    /// Something remains.
    InProgress(Instance),
    /// The cloud itself said that neither the instance nor anything made for it remains.
    Gone,
}

/// One row of a listing.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    /// The Machine UID that the instance bears, if any.
    pub machine_uid: Option<String>,
    /// The name of the Machine that it was made for.
    pub machine_name: String,
    /// At least its state, cloud state and provider ID; `setup_complete` unless it needs an update.
    pub instance: Instance,
}

/// What a Node made from a spec would offer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// Virtual CPUs.
    pub cpus: u32,
    /// Memory.
    pub memory_bytes: u64,
    /// GPUs.
    pub gpus: u32,
    /// As in the `kubernetes.io/arch` label, such as `amd64`.
    pub architecture: String,
}

/// Whether an instance should run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    /// It should.
    On,
    /// It should not.
    Off,
}
