//! The claims by which two programs avoid taking the last place together.
//!
//! A namespace keeps all of its claims in one Lease, so overlapping budgets need no order and no release.
//!
//! 1. A program reads the Lease, and then the budgets, sets, Machines and Nodes, from the API server.
//! 2. If the gate has a place, it adds a claim to the Lease, conditional on the version that it read.
//!    Of two programs that saw the same place, one gets a conflict and begins again.
//! 3. It makes the write that takes the Machine out: it scales a set down, or gives a Node its config or cordon.
//!    That write is conditional too, and the claim names the version that it rests on.
//!
//! The claim counts until that object has a later version. By then the write either shows on the object, or
//! can never land.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kit_plan::{meta, time::after};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The Lease's name.
pub const LEASE: &str = "millwright-disruption";
const ANNOTATION: &str = "millwright.dev/claims";

/// A program sends no write on the strength of a claim that is older than this.
pub const ACT_WITHIN: Duration = Duration::from_secs(55);
/// When a claim that was never acted on expires. It also allows for the minute that the API server gives
/// a write, and for clocks that differ.
const LIFETIME: Duration = Duration::from_secs(120);

/// The object that a claim's write goes to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    MachineSet(String),
    Node(String),
}

impl Target {
    pub fn name(&self) -> &str {
        let (Self::MachineSet(name) | Self::Node(name)) = self;
        name
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// The Machine's name.
    pub machine: String,
    pub target: Target,
    /// The target's resourceVersion before the write.
    pub version: String,
    pub expires: Timestamp,
}

impl Claim {
    pub fn new(machine: &str, target: Target, version: &str, now: Timestamp) -> Self {
        Self {
            machine: machine.into(),
            target,
            version: version.into(),
            expires: after(now, LIFETIME),
        }
    }
}

/// One namespace's Lease. The default stands for one that does not exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claims {
    metadata: ObjectMeta,
    all: Vec<Claim>,
}

impl From<ObjectMeta> for Claims {
    fn from(metadata: ObjectMeta) -> Self {
        Self { all: meta::json_annotation(&metadata, ANNOTATION).unwrap_or_default(), metadata }
    }
}

impl Claims {
    pub fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    pub fn version(&self) -> Option<&str> {
        self.metadata.resource_version.as_deref()
    }

    /// The names of the Machines that have a claim, pending or not.
    pub fn machines(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|claim| claim.machine.as_str())
    }

    pub(crate) fn is_on(&self, target: &Target) -> bool {
        self.all.iter().any(|claim| claim.target == *target)
    }

    /// Those whose write may yet land. `version_of` gives a target's resourceVersion, unless it has gone.
    pub fn pending(
        &self,
        version_of: impl Fn(&Target) -> Option<String>,
        now: Timestamp,
    ) -> Vec<Claim> {
        let number = |version: &str| version.parse::<u64>().unwrap_or(0);
        let is_pending = |claim: &&Claim| {
            // A time far ahead is a slip, and must not hold a place until then.
            (now..after(now, 2 * LIFETIME)).contains(&claim.expires)
                && claim.expires != now
                && version_of(&claim.target).is_some_and(|it| number(&it) <= number(&claim.version))
        };
        self.all.iter().filter(is_pending).cloned().collect()
    }

    /// The Lease with just these claims. Create it if it has no resourceVersion, and else replace it.
    pub fn lease(&self, namespace: &str, claims: &[Claim]) -> Lease {
        let mut metadata = self.metadata.clone();
        metadata.name = Some(LEASE.into());
        metadata.namespace = Some(namespace.into());
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.insert(ANNOTATION.into(), json!(claims).to_string());
        Lease { metadata, spec: None }
    }
}
