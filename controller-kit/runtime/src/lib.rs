//! What any Kubernetes controller of ours needs at run time. It knows nothing of Machines.
//!
//! ```text
//! API server ─ watch ─> Informer ─ wakes ─> driver ─> Reconciler ─ writes ─> Api ─> API server
//!                          ^───────────────── each reply ──────────────────────┘
//! ```
//!
//! | Part | Its job |
//! |---|---|
//! | [`Informer`], [`Watches`] | The cached objects of one kind, and the watch that keeps them current |
//! | [`Api`] | Every request: limited, timed, and made only while leading |
//! | [`driver`] | Calls a [`Reconciler`] when there is reason to, with debouncing, back-off and a restart after a panic |
//! | [`status`] | Keeps an object's status, at a limited rate |
//! | [`election`] | Leader election on a Lease |
//! | [`metrics`] | The metrics endpoint, and series of bounded number |
//! | [`drain`], [`http`], [`program`] | Evictions; the probes; a program's start and end |
//!
//! kube-runtime does the watching. Its `Controller` and `Store` are not used, since they have no indexes,
//! keep no state for each object, and do not show a controller its own writes.

mod api;
mod catch_up;
mod discovery;
pub mod drain;
pub mod driver;
pub mod election;
mod events;
pub mod http;
mod index;
mod informer;
pub mod metrics;
pub mod program;
mod queue;
mod scoped;
pub mod status;
mod store;
mod watch;
mod writes;

pub use kit_plan::Failure;

pub use crate::{
    api::{Api, Listing, collection},
    driver::{Reconciler, Requeue},
    informer::{Change, Informer},
    queue::{Trigger, Wakeups, WorkItem},
    scoped::Follower,
    watch::{Need, Watch, Watches},
};
