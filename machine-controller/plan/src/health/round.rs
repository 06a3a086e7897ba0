//! The order of a health check's reads and writes.
//!
//! ```text
//! plan from the cache ─┬─ no repair is due ─────────────────────────────────────────────────> report
//!                      └─ lock out other checks ─> read everything ─> plan again ─> repair ─> report
//! ```
//!
//! Two checks may select the same Machines, and each counts the other's repairs against its own limit. If
//! both read before either wrote, both would use the last repair that a limit allows. The lock prevents that.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kit_plan::{
    Report, meta,
    time::{after, backoff},
};

use super::{Check, External, Form, HeldByCheck, Observed, Plan, RefusedStep, Step};
use crate::{
    node::Node,
    round::{End, Failure, Next, Read, Request, Stages, Subject, View},
};

/// A plan looks at every Machine that the check selects, so changes are gathered for at least this long.
const DEBOUNCE: Duration = Duration::from_millis(250);
/// How often a remediator's objects are read, since they are not watched.
const POLL: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// What a health check sees of the cache, besides sets and Machines.
pub trait HealthView: View {
    /// Of both forms.
    fn checks_in(&self, namespace: &str) -> Vec<Check>;
    /// The UIDs of the Machines and sets that could not be parsed.
    fn unreadable_in(&self, namespace: &str) -> HashSet<String>;
    fn every_node(&self) -> Vec<Arc<Node>>;
    /// The data of the ConfigMap `node-unhealthy-conditions`.
    fn unhealthy_conditions(&self, namespace: &str) -> Option<Arc<BTreeMap<String, String>>>;
    /// The answers to this check's latest [`Read::Remediator`].
    fn external(&self, check_uid: &str) -> Arc<External>;
}

pub struct HealthRound {
    subject: Subject,
    stage: Stage,
    /// When the remediator's objects are next read. `None` while the check has none.
    poll_at: Option<Timestamp>,
    retry: Option<Retry>,
    /// The notices that have been recorded and still hold, by Machine UID and reason. `None` before the first plan.
    recorded: Option<HashSet<(String, &'static str)>>,
    /// What the Machines were last told. `None` before the first round has ended.
    published: Option<HeldByCheck>,
    /// The latest plan's report, and the resourceVersion of the check that it is for.
    report: (Report, Option<String>),
}

/// The back-off after a step that the API server refused. The status is kept up meanwhile.
struct Retry {
    refused: RefusedStep,
    streak: u32,
    at: Timestamp,
}

/// What the round does when it is next asked.
#[derive(Default)]
enum Stage {
    /// Read the remediator's objects, if the check has a remediator.
    #[default]
    Begin,
    /// Find out whether any repair is due. If one is, take the lock and read the checks.
    PlanFromCache,
    /// Read the sets, Machines and Nodes. A read that fails counts as a refusal of the `intended` step.
    ReadMachines { intended: Step },
    /// Read the remediator's objects again, now that the Machines are fresh.
    ReadRemediator { intended: Step },
    /// Choose the repairs from what has just been read.
    PlanAfresh,
    /// Take the next step, and remember the first that was refused.
    Repair { under_way: Option<Box<Step>>, rest: VecDeque<Step>, refused: Option<RefusedStep> },
    /// Plan once more, so that the status shows the repairs.
    Report,
    /// End the round, once its last Events are recorded.
    End(End),
}

impl<V: HealthView> Stages<V> for HealthRound {
    fn next(&mut self, failure: Option<Failure>, view: &V, now: Timestamp) -> Next {
        let stage = std::mem::take(&mut self.stage);
        let Some((stage, requests)) = self.advance(stage, failure, view, now) else {
            // The check has gone.
            return Next::End(End::default());
        };
        match stage {
            Stage::End(end) if requests.is_empty() => return Next::End(end),
            stage => self.stage = stage,
        }
        Next::in_turn(requests)
    }

    fn report(&self, view: &V, _: Timestamp) -> Report {
        let (report, version) = &self.report;
        let checks = view.checks_in(self.subject.namespace());
        let own = checks.iter().find(|check| self.subject.is(&*check.object));
        // A change to the check begins another round, which brings another report.
        let is_current =
            own.is_some_and(|check| check.object.metadata.resource_version == *version);
        if is_current { report.clone() } else { Report::default() }
    }

    fn debounce(&self, _: &V, usual: Duration) -> Duration {
        usual.max(DEBOUNCE)
    }
}

type Transition = Option<(Stage, Vec<Request>)>;

impl HealthRound {
    pub fn new(subject: Subject) -> Self {
        Self {
            subject,
            stage: Stage::default(),
            poll_at: None,
            retry: None,
            recorded: None,
            published: None,
            report: Default::default(),
        }
    }

    /// Gives the next stage, and the requests that come before it.
    fn advance(
        &mut self,
        stage: Stage,
        failure: Option<Failure>,
        view: &impl HealthView,
        now: Timestamp,
    ) -> Transition {
        let namespace = || self.subject.namespace().to_owned();
        let refusal = failure.as_ref().and_then(Failure::refusal);
        match stage {
            Stage::Begin => {
                let is_due = self.poll_at.is_none_or(|time| time <= now);
                Some((Stage::PlanFromCache, vec![self.read_remediator(is_due, view, now)?]))
            }
            Stage::PlanFromCache => self.conclude(true, view, now),
            Stage::ReadMachines { intended } | Stage::ReadRemediator { intended }
                if failure.is_some() =>
            {
                self.end_repairs(refusal.map(|why| RefusedStep { step: intended, why }), view, now)
            }
            Stage::ReadMachines { intended } => {
                let has_older =
                    view.checks_in(&namespace()).iter().any(|it| it.form == Form::V1Alpha1);
                let conditions =
                    has_older.then(|| Read::UnhealthyConditions { namespace: namespace() });
                // The Nodes come last, so that none that a Machine names is too new to be in the cache.
                let reads = conditions.into_iter().chain([
                    Read::AllSets { namespace: namespace() },
                    Read::AllMachines { namespace: namespace() },
                    Read::AllNodes,
                ]);
                Some((Stage::ReadRemediator { intended }, reads.map(Request::Read).collect()))
            }
            Stage::ReadRemediator { .. } => {
                Some((Stage::PlanAfresh, vec![self.read_remediator(true, view, now)?]))
            }
            Stage::PlanAfresh => {
                let rest = self.plan(view, now)?.0.steps.into();
                Some((Stage::Repair { under_way: None, rest, refused: None }, Vec::new()))
            }
            // Steps are independent, so one that fails does not stop the rest.
            Stage::Repair { under_way, mut rest, mut refused } => {
                refused = refused
                    .or(under_way.zip(refusal).map(|(step, why)| RefusedStep { step: *step, why }));
                let Some(step) = rest.pop_front() else {
                    return self.end_repairs(refused, view, now);
                };
                let mut requests = step.requests();
                let check_uid = self.subject.uid.clone();
                requests.extend(step.is_repair().then_some(Request::CountRepair { check_uid }));
                Some((Stage::Repair { under_way: Some(step.into()), rest, refused }, requests))
            }
            Stage::Report => self.conclude(false, view, now),
            Stage::End(end) => Some((Stage::End(end), Vec::new())),
        }
    }

    /// `None`, here and below, once the check has gone.
    fn observe<T>(
        &self,
        view: &impl HealthView,
        plan: impl FnOnce(Observed<'_>) -> T,
    ) -> Option<T> {
        let namespace = self.subject.namespace();
        let mut others = view.checks_in(namespace);
        let check = others.swap_remove(others.iter().position(|it| self.subject.is(&*it.object))?);
        let unreadable = view.unreadable_in(namespace);
        let mut sets = view.sets_in(namespace);
        if !unreadable.is_empty() {
            sets.to_mut().retain(|set| !unreadable.contains(meta::uid(&set.metadata)));
        }
        Some(plan(Observed {
            check: &check,
            others: &others,
            machines: &|scope| view.machines_within(namespace, scope),
            unreadable: &unreadable,
            sets: &sets,
            nodes: view,
            every_node: &|| view.every_node(),
            config_map: view.unhealthy_conditions(namespace).as_deref(),
            external: &view.external(&self.subject.uid),
        }))
    }

    /// Also gives the resourceVersion of the check that was planned for.
    fn plan(&self, view: &impl HealthView, now: Timestamp) -> Option<(Plan, Option<String>)> {
        let refused = self.retry.as_ref().map(|retry| &retry.refused);
        self.observe(view, |seen| {
            (super::plan(seen, refused, now), seen.check.object.metadata.resource_version.clone())
        })
    }

    fn read_remediator(
        &mut self,
        anew: bool,
        view: &impl HealthView,
        now: Timestamp,
    ) -> Option<Request> {
        let questions = self.observe(view, super::questions)?;
        if anew {
            let has_any = questions.template.is_some() || !questions.requests.is_empty();
            self.poll_at = has_any.then(|| after(now, POLL));
        }
        let namespace = self.subject.namespace().into();
        let check_uid = self.subject.uid.clone();
        Some(Read::Remediator { namespace, check_uid, questions, anew }.into())
    }

    /// Plans from the cache. Begins the repairs if any are due and `may_repair`, and otherwise ends the round.
    fn conclude(&mut self, may_repair: bool, view: &impl HealthView, now: Timestamp) -> Transition {
        let (plan, version) = self.plan(view, now)?;
        let mut requests = self.record_new_notices(&plan);
        let Plan { steps, patch, events, again_at, held, to_repair, .. } = plan;
        self.retry.take_if(|_| steps.is_empty());
        let repair_at = steps.first().map(|_| self.retry.as_ref().map_or(now, |retry| retry.at));
        if may_repair
            && repair_at.is_some_and(|time| time <= now)
            && let Some(intended) = steps.into_iter().next()
        {
            let checks = Read::AllChecks { namespace: self.subject.namespace().into() };
            requests.extend([Request::LockRepairs, checks.into()]);
            return Some((Stage::ReadMachines { intended }, requests));
        }
        requests.extend(self.publish(held, &to_repair));
        let report = (Report { patch, events, ..Report::default() }, version);
        let changes_report = report.0.patch.is_some() && report != self.report;
        self.report = report;
        let again_at = [again_at, repair_at, self.poll_at].into_iter().flatten().min();
        Some((Stage::End(End { failure: None, again_at, changes_report }), requests))
    }

    /// Tells the Machines which repairs are held back, if that has changed.
    fn publish(&mut self, mut held: HeldByCheck, to_repair: &BTreeSet<String>) -> Option<Request> {
        // A hold that has just ended stands until the repair begins. That saves a write, which would also
        // make the repair's conditional request fail.
        for (machine, earlier) in self.published.iter().flatten() {
            if to_repair.contains(machine) {
                held.entry(machine.clone()).or_insert_with(|| earlier.clone());
            }
        }
        if self.published.as_ref() == Some(&held) {
            return None;
        }
        self.published = Some(held.clone());
        let namespace = self.subject.namespace().into();
        Some(Request::PublishHeldRepairs { namespace, check_uid: self.subject.uid.clone(), held })
    }

    /// Notes the first step that was `refused`, and looks at the remediator's objects again for the report.
    fn end_repairs(
        &mut self,
        refused: Option<RefusedStep>,
        view: &impl HealthView,
        now: Timestamp,
    ) -> Transition {
        let mut requests = Vec::new();
        let last = self.retry.take();
        if let Some(refused) = refused {
            if last.as_ref().is_none_or(|last| last.refused.why != refused.why) {
                let event = refused.step.refused(&refused.why);
                requests.push(Request::record(&*refused.step.machine, event));
            }
            let streak = last.map_or(0, |last| last.streak).saturating_add(1);
            let at = after(now, backoff(DEBOUNCE, LONGEST_RETRY, streak));
            self.retry = Some(Retry { refused, streak, at });
        }
        requests.push(self.read_remediator(true, view, now)?);
        Some((Stage::Report, requests))
    }

    fn record_new_notices(&mut self, plan: &Plan) -> Vec<Request> {
        // If the status is up to date when this process begins, the previous leader has recorded them all.
        let are_inherited = self.recorded.is_none() && plan.patch.is_none();
        let before = self.recorded.take().unwrap_or_default();
        let recorded = self.recorded.insert(HashSet::new());
        let mut requests = Vec::new();
        for (machine, event) in &plan.notices {
            let key = (machine.uid().to_owned(), event.reason);
            if !are_inherited && !before.contains(&key) {
                requests.push(Request::record(&**machine, event.clone()));
            }
            recorded.insert(key);
        }
        requests
    }
}
