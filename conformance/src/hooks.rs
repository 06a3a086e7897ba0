//! Ways to reach the cloud behind the provider's back. Each switches more cases on.

use std::sync::Arc;

use actuator_api::{ProviderId, Request};
use anyhow::Result;
use async_trait::async_trait;

/// Something in the cloud that a provider could make, or destroy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{kind} {id}")]
pub struct Held {
    kind: String,
    id: String,
}

const INSTANCE: &str = "instance";

impl Held {
    /// A server, or a host that is claimed.
    pub fn instance(id: impl Into<String>) -> Self {
        Self::other(INSTANCE, id)
    }

    /// Anything else, such as a `"NIC"`, a `"disk"` or a `"load balancer target"`.
    pub fn other(kind: impl Into<String>, id: impl Into<String>) -> Self {
        Self { kind: kind.into(), id: id.into() }
    }

    /// Whether it was made by [`instance`](Self::instance).
    pub fn is_instance(&self) -> bool {
        self.kind == INSTANCE
    }
}

/// Lists what the cloud holds. Every case must then leave the cloud as it found it, and never have
/// more instances than Machines; so cases run one at a time, and nothing else may use the cloud.
#[async_trait]
pub trait Inventory: Send + Sync {
    /// All that exists, whatever its tags, and also if reads cannot see it yet. Include what a
    /// provider must not destroy, such as base images. Leave out terminated instances.
    async fn holdings(&self) -> Result<Vec<Held>>;
}

/// When a cloud call fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The cloud does nothing, and answers with an error.
    Before,
    /// The cloud does what was asked, and answers with an error all the same.
    After,
}

/// Makes one of the provider's calls to the cloud fail, as an outage would (HTTP 500, a reset).
/// The other hooks' own calls must not count.
#[async_trait]
pub trait Faults: Send + Sync {
    /// Has the `nth` call from now fail, counting from 1. If the provider's SDK retries by itself,
    /// fail those retries too, or the provider's own code never sees the error.
    async fn arm(&self, nth: usize, moment: Moment) -> Result<()>;

    /// The name of the call that has failed since [`arm`](Self::arm), if it was reached.
    async fn fired(&self) -> Result<Option<String>>;

    /// Lets all calls through again, and forgets any that failed.
    async fn disarm(&self) -> Result<()>;
}

/// Makes instances as OpenShift's provider would have.
#[async_trait]
pub trait Plant: Send + Sync {
    /// Makes a running instance with the Machine's name and cluster tag, and no Machine UID. Adds
    /// to `request.machine` any annotations or providerStatus that OpenShift's provider would have
    /// stored.
    async fn plant(&self, request: &mut Request) -> Result<ProviderId>;
}

/// Removes instances as someone at the cloud's console would.
#[async_trait]
pub trait Vanish: Send + Sync {
    /// Removes the Machine's instance, and returns once it is gone. What the cloud would leave
    /// behind, such as a NIC, stays.
    async fn vanish(&self, request: &Request) -> Result<()>;
}

/// For a cloud where a repeated create can make a second instance, and the provider can prove that
/// it did.
#[async_trait]
pub trait Duplicate: Send + Sync {
    /// Makes a second instance as the provider's own Create would have: with the Machine's marks, and
    /// with that proof, such as the attempt's token.
    async fn duplicate(&self, request: &Request) -> Result<()>;
}

/// Copies instances as someone who wants to examine one would: by "launch more like this", a clone or
/// a restored backup.
#[async_trait]
pub trait CopyInstance: Send + Sync {
    /// Makes a copy of the Machine's instance, and gives the copy's provider ID. The copy, its disks
    /// and its NICs get every tag of the original's, and its name too if the cloud allows that.
    async fn copy_instance(&self, request: &Request) -> Result<ProviderId>;

    /// Removes all that [`copy_instance`](Self::copy_instance) made, and returns once it is gone.
    async fn remove_copy(&self, copy: &ProviderId) -> Result<()>;
}

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub inventory: Option<Arc<dyn Inventory>>,
    pub faults: Option<Arc<dyn Faults>>,
    pub plant: Option<Arc<dyn Plant>>,
    pub vanish: Option<Arc<dyn Vanish>>,
    pub duplicate: Option<Arc<dyn Duplicate>>,
    pub copy_instance: Option<Arc<dyn CopyInstance>>,
}
