//! Keeps a set's size and status as `runtime/src/set.rs` does, one request at a step.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kit_plan::time::backoff;
use machine_api::MachineSet;
use machine_plan::set::{self, Change, Observed, Replacement};

use super::{
    Safeguard, World,
    controller::{Cache, Shared},
    secs,
    set_checks::Round,
    writes::{Failure, Write},
};

const GATHER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct SetWorker {
    stage: Stage,
    size: Bell,
    status: Bell,
    /// Why the last round of changes failed.
    refusal: Option<String>,
    failures: u32,
    /// The generation whose edit ends the back-off after a refusal.
    backs_off_from: Option<i64>,
}

/// What a round does next.
#[derive(Default)]
enum Stage {
    #[default]
    Look,
    ReadSet,
    /// With the generation that was read.
    ReadMachines(Round, Option<i64>),
    Plan(Round, Option<i64>),
    /// They are all under way, and land in any order.
    Write(Vec<Write>, Result<(), Failure>),
}

/// When one of the worker's two loops goes round again.
#[derive(Default)]
struct Bell {
    is_resting: bool,
    is_rung: bool,
    until: Option<Timestamp>,
    /// Nothing wakes it before then.
    sleeps_until: Timestamp,
}

impl Bell {
    fn is_due(&mut self, now: Timestamp) -> bool {
        if self.is_resting && (self.is_rung || self.until.is_some_and(|time| time <= now)) {
            (self.is_resting, self.sleeps_until) = (false, now + GATHER);
        }
        !self.is_resting && self.sleeps_until <= now
    }
}

impl SetWorker {
    pub fn wake(&mut self) {
        (self.size.is_rung, self.status.is_rung) = (true, true);
    }

    pub fn alarms(&self) -> impl Iterator<Item = Timestamp> {
        let bells = [&self.size, &self.status].into_iter();
        bells.filter_map(|bell| if bell.is_resting { bell.until } else { Some(bell.sleeps_until) })
    }

    /// The writes that may yet land, though the process has died.
    pub fn under_way(self) -> Vec<Write> {
        if let Stage::Write(writes, _) = self.stage { writes } else { Vec::new() }
    }

    fn end_round(&mut self, outcome: Result<(), Failure>, set: &MachineSet, now: Timestamp) {
        let refusal = if let Err(Failure::Other(why)) = outcome { Some(why) } else { None };
        self.status.is_rung |= self.refusal != refusal;
        if refusal.is_some() {
            self.failures += 1;
            self.size.sleeps_until =
                now + backoff(Duration::from_millis(250), secs(60), self.failures);
            self.backs_off_from = set.metadata.generation;
        } else {
            (self.failures, self.size.is_resting) = (0, true);
        }
        self.refusal = refusal;
    }
}

fn observe<T>(cache: &Cache, set: &MachineSet, plan: impl FnOnce(Observed<'_>) -> T) -> T {
    let machines = Vec::from_iter(cache.machines.rows.values().cloned());
    plan(Observed { set, machines: &machines, nodes: cache })
}

impl World {
    pub(super) fn keep_size(&mut self, shared: &mut Shared, worker: &mut SetWorker) -> bool {
        let Some(set) = shared.cache.set().cloned() else { return false };
        if worker.backs_off_from.take_if(|old| Some(*old) != set.metadata.generation).is_some() {
            worker.size.sleeps_until = self.now;
        }
        if !worker.size.is_due(self.now) {
            return false;
        }
        worker.backs_off_from = None;
        match self.resize(shared, worker, &set) {
            Ok(Some(stage)) => worker.stage = stage,
            outcome => worker.end_round(outcome.map(drop), &set, self.now),
        }
        true
    }

    /// Gives the next stage, unless the round is over.
    fn resize(
        &mut self,
        shared: &mut Shared,
        worker: &mut SetWorker,
        set: &Arc<MachineSet>,
    ) -> Result<Option<Stage>, Failure> {
        let (cache, now) = (&mut shared.cache, self.now + shared.skew);
        let is_fresh = !self.lacks(Safeguard::FreshRead);
        Ok(match std::mem::take(&mut worker.stage) {
            Stage::Look => {
                let replacement = observe(cache, set, |seen| set::replace(seen, now));
                worker.size.until = replacement.again_at.map(|time| time - shared.skew);
                worker.size.is_rung = false;
                if let Some(patch) = observe(cache, set, set::advance) {
                    return self.send(cache, Write::Set(set.clone(), patch)).map(|()| None);
                }
                let is_done = observe(cache, set, set::plan).is_empty() && replacement.is_empty();
                (!is_done).then_some(Stage::ReadSet)
            }
            Stage::ReadSet => {
                self.read()?;
                if is_fresh {
                    cache.sets.refresh(&self.api.sets, set);
                }
                let generation = cache.set().and_then(|set| set.metadata.generation);
                Some(Stage::ReadMachines(self.begin_round(), generation))
            }
            Stage::ReadMachines(round, generation) => {
                self.read()?;
                let cached = cache.machines.rows.values().filter(|machine| !machine.is_deleting());
                let wanted = Vec::from_iter(self.api.machines.all().chain(cached).cloned());
                for machine in wanted.iter().filter(|_| is_fresh) {
                    cache.machines.refresh(&self.api.machines, machine);
                }
                Some(Stage::Plan(round, generation))
            }
            Stage::Plan(_, generation) if generation != set.metadata.generation => None,
            Stage::Plan(..) if !set::has_serial(set) => None,
            Stage::Plan(round, _) => {
                let changes = observe(cache, set, set::plan);
                if changes.is_empty() {
                    let Replacement { patch, delete, .. } =
                        observe(cache, set, |seen| set::replace(seen, now));
                    for (machine, _) in delete {
                        self.send(cache, Write::Replace(machine))?;
                    }
                    let stored =
                        patch.map(|patch| self.send(cache, Write::Set(set.clone(), patch)));
                    return stored.unwrap_or(Ok(())).map(|()| None);
                }
                self.check_choice(&round, &changes);
                let writes = changes.into_iter().map(|change| self.write_of(change, set, &round));
                Some(Stage::Write(writes.collect(), Ok(())))
            }
            Stage::Write(mut writes, outcome) => {
                let write = writes.swap_remove(self.rng.usize(..writes.len()));
                let outcome = outcome.and(self.send(cache, write));
                if writes.is_empty() {
                    return outcome.map(|()| None);
                }
                Some(Stage::Write(writes, outcome))
            }
        })
    }

    fn write_of(&mut self, change: Change, set: &MachineSet, round: &Round) -> Write {
        match change {
            Change::Create(mut name) => {
                if self.lacks(Safeguard::SerialNames) {
                    name = format!("set-{}", self.rng.u32(..));
                }
                Write::CreateMachine(set::new_machine(set, &name).into(), round.clone())
            }
            Change::Delete(machine) => Write::ScaleDown(machine, round.clone()),
            Change::Reown(machine, patch) => Write::Machine(machine, patch),
        }
    }

    pub(super) fn keep_status(&mut self, shared: &mut Shared, worker: &mut SetWorker) -> bool {
        let (bell, cache) = (&mut worker.status, &mut shared.cache);
        let Some(set) = cache.set().filter(|_| bell.is_due(self.now)).cloned() else {
            return false;
        };
        let (refusal, now) = (worker.refusal.as_deref(), self.now + shared.skew);
        let report = observe(cache, &set, |seen| set::report(seen, refusal, now));
        (bell.is_rung, bell.until) = (false, report.again_at.map(|time| time - shared.skew));
        match report.patch.map(|patch| self.send(cache, Write::Set(set, patch))) {
            None => bell.is_resting = true,
            Some(Err(Failure::Stale)) => bell.sleeps_until = self.now + GATHER,
            Some(_) => bell.sleeps_until = self.now + secs(1),
        }
        true
    }
}
