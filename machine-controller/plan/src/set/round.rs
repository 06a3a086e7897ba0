//! The order of a MachineSet's reads and writes.
//!
//! Why it reads before it writes:
//!
//! 1. An autoscaler drains a Node, marks its Machine for deletion, and then scales the set down.
//! 2. The watch of sets shows the new size, while the watch of Machines has yet to show the mark.
//! 3. A set that trusted its cache would delete another Machine, whose Node is full of pods.
//!
//! So it reads the set first and the Machines second. Whoever did both steps has done them by then.

use std::sync::Arc;

use jiff::Timestamp;
use kit_plan::{Report, meta};
use machine_api::MachineSet;

use super::{CREATES_AT_ONCE, Change, Observed, Replacement, naming::stored_serial};
use crate::{
    deployment,
    round::{Failure, LastRound, Next, Read, Request, Selection, Stages, Subject, View, Write},
};

pub struct SetRound {
    subject: Subject,
    stage: Stage,
    /// The set's generation as this round read it.
    generation: Option<i64>,
    /// Its next serial at the same moment.
    serial: Option<u32>,
    last: LastRound,
}

/// What the round does when it is next asked.
#[derive(Default)]
enum Stage {
    #[default]
    PlanFromCache,
    ReadMachines,
    ReadNodes,
    PlanAfresh,
    StoreSerial,
    End,
}

fn observe<T>(view: &impl View, set: &MachineSet, plan: impl FnOnce(Observed<'_>) -> T) -> T {
    let machines = view.machines_within(meta::namespace(&set.metadata), &super::scope(set));
    plan(Observed { set, machines: &machines, nodes: view })
}

impl<V: View> Stages<V> for SetRound {
    fn next(&mut self, failure: Option<Failure>, view: &V, now: Timestamp) -> Next {
        let stage = std::mem::take(&mut self.stage);
        let Some(set) = self.set(view).filter(|_| failure.is_none()) else {
            return self.last.end(failure);
        };
        match stage {
            Stage::PlanFromCache => self.plan_from_cache(set, view, now),
            Stage::ReadMachines => {
                self.generation = set.metadata.generation;
                self.serial = stored_serial(&set);
                self.then(Stage::ReadNodes, Next::in_turn(observe(view, &set, read_machines)))
            }
            Stage::ReadNodes => {
                let nodes = observe(view, &set, super::deciding_nodes).into_iter();
                self.then(Stage::PlanAfresh, Next::in_turn(nodes.map(|it| Read::Node(it.into()))))
            }
            // An edit since the set was read calls for new reads. So does a new serial: another leader has
            // then made Machines that this round has not read. Without a serial, a `kubectl replace` has just
            // dropped it, and the next round stores another.
            Stage::PlanAfresh
                if self.is_outdated(view, now)
                    || self.serial.is_none()
                    || self.serial != stored_serial(&set) =>
            {
                self.last.end(None)
            }
            Stage::PlanAfresh => self.plan_afresh(&set, view, now),
            // The serial is stored at once. Otherwise a Machine that is deleted before the next round would
            // have its name used again.
            Stage::StoreSerial => {
                self.generation = set.metadata.generation;
                let patch = observe(view, &set, super::advance);
                let write = patch.map(|patch| Write::PatchSet(set.clone(), patch));
                self.then(Stage::End, Next::in_turn(write))
            }
            Stage::End => self.last.end(None),
        }
    }

    fn report(&self, view: &V, now: Timestamp) -> Report {
        let Some(set) = view.set(&self.subject.key) else { return Report::default() };
        match &set.unreadable {
            Some(why) => super::status::report_unreadable(&set, why, now),
            None => {
                observe(view, &set, |seen| super::report(seen, self.last.refusal.as_deref(), now))
            }
        }
    }

    fn is_outdated(&self, view: &V, _: Timestamp) -> bool {
        self.set(view).is_none_or(|set| set.metadata.generation != self.generation)
    }
}

impl SetRound {
    pub fn new(subject: Subject) -> Self {
        let last = LastRound::default();
        Self { subject, stage: Stage::default(), generation: None, serial: None, last }
    }

    fn set(&self, view: &impl View) -> Option<Arc<MachineSet>> {
        view.set(&self.subject.key)?.readable().filter(|set| self.subject.is(&**set))
    }

    fn then(&mut self, stage: Stage, next: Next) -> Next {
        self.stage = stage;
        next
    }

    /// Finds out whether there is anything to do. Only the set's own records are written on the cache's word.
    fn plan_from_cache(&mut self, set: Arc<MachineSet>, view: &impl View, now: Timestamp) -> Next {
        self.generation = set.metadata.generation;
        observe(view, &set, |seen| {
            let replacement = super::replace(seen, now);
            self.last.again_at = replacement.again_at;
            if let Some(patch) = super::advance(seen) {
                self.then(Stage::End, Next::in_turn([Write::PatchSet(set.clone(), patch)]))
            } else if replacement.is_empty() && super::plan(seen).is_empty() {
                self.last.end(None)
            } else {
                self.then(Stage::ReadMachines, Next::in_turn([Read::Set(set.clone())]))
            }
        })
    }

    fn plan_afresh(&mut self, set: &Arc<MachineSet>, view: &impl View, now: Timestamp) -> Next {
        let changes = observe(view, set, super::plan);
        if changes.is_empty() {
            let replacement = observe(view, set, |seen| super::replace(seen, now));
            return self.then(Stage::End, replace_failed(set, replacement));
        }
        if changes.iter().any(|change| matches!(change, Change::PatchOwners(..)))
            && let Some(owner) = deployment::missing_owner(set, view)
        {
            return self.last.end(Some(Failure::Other(format!(
                "it adopts no Machine while its owner, an earlier MachineDeployment {owner}, does not \
                 exist; remove its metadata.ownerReferences"
            ))));
        }
        let writes = changes.into_iter().map(|change| match change {
            Change::Create(name) => Write::CreateMachine { set: set.clone(), name },
            Change::Delete(machine) => Write::DeleteMachine(machine),
            Change::PatchOwners(machine, patch) => Write::PatchMachine(machine, patch),
        });
        let requests = writes.map(Request::Write).collect();
        self.then(Stage::StoreSerial, Next::Batch { requests, at_once: CREATES_AT_ONCE })
    }
}

/// Every Machine that the set selects, or that the cache thinks it does.
fn read_machines(seen: Observed<'_>) -> Option<Read> {
    let selector = super::selector(seen.set).ok()?;
    let cached =
        seen.machines.iter().filter(|it| super::selects(&selector, it) && !it.is_deleting());
    let expected = cached.map(|machine| machine.uid().into()).collect();
    let namespace = meta::namespace(&seen.set.metadata).into();
    let selection = Selection { selector, expected, scope: super::scope(seen.set) };
    Some(Read::SelectedMachines { namespace, selection })
}

fn replace_failed(set: &Arc<MachineSet>, Replacement { patch, delete, .. }: Replacement) -> Next {
    let deletions = delete.into_iter().flat_map(|(machine, event)| {
        [Write::DeleteUnchangedMachine(machine).into(), Request::record(&**set, event)]
    });
    Next::in_turn(deletions.chain(patch.map(|patch| Write::PatchSet(set.clone(), patch).into())))
}
