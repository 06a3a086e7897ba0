//! Takes a safeguard out at the simulator's boundary, so that the product needs no switches.

use std::{sync::Arc, time::Duration};

use actuator_api::{Reply, Request};
use jiff::Timestamp;
use machine_api::{Machine, names};
use machine_plan::machine::{Found, Verb};
use serde_json::Value;

use super::{Promise, World, api::patched_metadata, cache::Cache, round_worker::Kind};

/// Each comment says what happens without it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Safeguard {
    /// An attempt is only in the cache when its create goes out.
    StoredAttempt,
    /// Providers describe their visibility window as zero.
    VisibilityWindow,
    /// Providers start things however late a create comes.
    NotAfter,
    /// Providers without tokens say that a create may be sent twice.
    WaitAfterLostReply,
    /// Each failed create is taken to have made nothing.
    UnknownOutcome,
    /// Calls do not carry the checkpoint.
    Checkpoint,
    /// The API server ignores a patch's resourceVersion.
    ConditionalWrites,
    /// Clocks differ by a minute.
    CloseClocks,
    /// An error is read as absence.
    ErrorIsNotAbsence,
    /// What needs a sole leader is asked of two that overlap.
    Lease,
    /// A set's Machines get random names.
    SerialNames,
    /// A set acts on its cache.
    FreshRead,
    /// A deployment acts on its cache.
    DeploymentRead,
    /// A health check acts on its cache.
    CheckRead,
    /// Health checks read and repair at the same time.
    RepairLock,
    /// A drain is shown no pods.
    PodList,
    /// Every Machine seems to have the annotation that overrules the control plane's quorum.
    Quorum,
    /// A Machine sees no other that has its instance.
    Original,
    /// A Machine's owner is not seen to be stale.
    StaleOwner,
    /// A worker is not woken at the time that its planner named.
    Timers,
}

impl World {
    /// From now on, only the promise that it guards is checked.
    pub fn take_out(&mut self, safeguard: Safeguard, guarded: Promise) {
        self.without = Some((safeguard, guarded));
        for description in self.providers.iter_mut().filter_map(|p| p.description.as_mut()) {
            let behaviour = &mut Arc::make_mut(description).behaviour;
            match safeguard {
                Safeguard::VisibilityWindow => behaviour.visibility_window = Duration::ZERO,
                Safeguard::WaitAfterLostReply => behaviour.create_is_repeatable = true,
                _ => {}
            }
        }
    }

    pub(super) fn lacks(&self, safeguard: Safeguard) -> bool {
        self.without.is_some_and(|(out, _)| out == safeguard)
    }

    /// Whether the reads of this kind's rounds leave the cache as it is.
    pub(super) fn skips_reads(&self, kind: Kind) -> bool {
        self.lacks(match kind {
            Kind::Set => Safeguard::FreshRead,
            Kind::Deployment => Safeguard::DeploymentRead,
            Kind::Check => Safeguard::CheckRead,
        })
    }

    /// Whether the patch opens an attempt, and has gone into the cache alone.
    pub(super) fn skips_attempt(
        &self,
        cache: &mut Cache,
        machine: &Machine,
        patch: &Value,
    ) -> bool {
        let record = || patch["metadata"]["annotations"][names::ATTEMPT].as_str();
        let skips = self.lacks(Safeguard::StoredAttempt)
            && record().is_some_and(|record| record.contains("\"open\""));
        if skips {
            let metadata = patched_metadata(&machine.metadata, patch);
            let name = metadata.name.clone().expect("a name");
            cache.machines.rows.insert(name, Arc::new(Machine { metadata, ..machine.clone() }));
        }
        skips
    }

    /// The Machine as its planner sees it.
    pub(super) fn spoil_machine(&self, mut machine: Arc<Machine>) -> Arc<Machine> {
        if self.lacks(Safeguard::Quorum) {
            let annotations =
                Arc::make_mut(&mut machine).metadata.annotations.get_or_insert_default();
            annotations.insert(names::IGNORE_QUORUM.into(), "true".into());
        }
        if self.lacks(Safeguard::StaleOwner) && self.has_stale_owner(&machine) {
            Arc::make_mut(&mut machine).metadata.owner_references = None;
        }
        machine
    }

    pub(super) fn spoil_request(&self, request: &mut Request) {
        if self.lacks(Safeguard::NotAfter) {
            request.attempt.not_after = Some(Timestamp::MAX);
        }
        if self.lacks(Safeguard::Checkpoint) {
            request.attempt.checkpoint.clear();
        }
    }

    pub(super) fn spoil_reply(&self, verb: Verb, reply: &mut Reply<Found>) {
        match &mut reply.outcome {
            Err(error) if verb == Verb::Create => {
                error.nothing_made |= self.lacks(Safeguard::UnknownOutcome);
            }
            Err(_) if self.lacks(Safeguard::ErrorIsNotAbsence) => {
                reply.outcome = Ok(Found::Nothing)
            }
            _ => {}
        }
    }
}
