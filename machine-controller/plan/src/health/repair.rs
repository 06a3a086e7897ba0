//! Which of a check's Machines are repaired now, and how.

use std::{cell::LazyCell, sync::Arc};

use jiff::Timestamp;
use kit_plan::{Event, Scope, time::sooner};
use kube::ResourceExt;
use machine_api::{Machine, Phase, fence, names};

use super::{
    Action, Form, Observed, Plan, Presence, Step,
    evaluation::{Evaluation, OtherCheck, other_checks},
    external::{self, ObjectKind},
    fencing,
    hold::Hold,
    policy::{Policy, Strategy},
    target::{Cause, Problem, Target},
    zone::Zones,
};
use crate::{
    quorum::{self, Outage},
    set::{self, BackOffDecision},
};

/// The most steps that rest on one reading of the cluster.
const MOST_AT_ONCE: usize = 32;

type Lazy<'a, T> = LazyCell<T, Box<dyn FnOnce() -> T + 'a>>;

pub(super) struct Repairs<'a> {
    pub plan: Plan,
    /// Why Machines are left alone, each with the Machine's name.
    pub holds: Vec<(Hold, String)>,
    evaluation: &'a Evaluation,
    seen: Observed<'a>,
    now: Timestamp,
    other_checks: Lazy<'a, Vec<OtherCheck<'a>>>,
    zones: Zones<'a>,
}

impl<'a> Repairs<'a> {
    fn new(evaluation: &'a Evaluation, seen: Observed<'a>, now: Timestamp) -> Self {
        Self {
            plan: Plan::default(),
            holds: Vec::new(),
            evaluation,
            seen,
            now,
            other_checks: LazyCell::new(Box::new(move || other_checks(seen))),
            zones: Zones::new(seen),
        }
    }

    pub fn choose(evaluation: &'a Evaluation, seen: Observed<'a>, now: Timestamp) -> Self {
        let mut repairs = Self::new(evaluation, seen, now);
        for target in evaluation.targets.iter().filter(|target| !target.machine.is_deleting()) {
            repairs.notice(target);
            if let Err(hold) = repairs.repair_if_due(target) {
                repairs.hold(target, hold);
            }
        }
        let begun = repairs.plan.steps.iter().filter(|step| step.is_repair());
        repairs.plan.to_repair = begun.map(|step| step.machine.key()).collect();
        repairs.plan.steps.truncate(MOST_AT_ONCE);
        repairs
    }

    /// Holds every repair that is due, for a check that is paused or invalid.
    pub fn withhold(
        evaluation: &'a Evaluation,
        hold: &Hold,
        seen: Observed<'a>,
        now: Timestamp,
    ) -> Self {
        let mut repairs = Self::new(evaluation, seen, now);
        for target in evaluation.targets.iter().filter(|target| !target.is_in_flight()) {
            if repairs.is_due(target.problem.as_ref().and_then(|problem| problem.due)) {
                repairs.hold(target, hold.clone());
            }
        }
        repairs
    }

    /// Has the Machines that are to be repaired say that the API server refuses.
    pub fn note_refusal(&mut self) {
        for target in &self.evaluation.targets {
            if self.plan.to_repair.contains(&target.machine.key()) {
                self.tell_machine(target, &Hold::Refused);
            }
        }
    }

    fn tell_machine(&mut self, target: &Target, hold: &Hold) {
        let problem = target.problem.as_ref().filter(|problem| self.is_due(problem.due));
        let held = problem.and_then(|problem| hold.for_machine(self.seen.check, &problem.cause));
        self.plan.held.extend(held.map(|held| (target.machine.key(), held)));
    }

    fn title(&self) -> String {
        format!("MachineHealthCheck {}", self.seen.check.object.name_any())
    }

    fn notice(&mut self, target: &Target) {
        if let Some(Problem { cause: Cause::Condition { node, rule }, due: Some(due) }) =
            &target.problem
        {
            let type_ = &rule.type_;
            let status = &rule.status;
            let check = self.title();
            let message =
                format!("Node {node} has {type_}={status}, which {check} allows until {due:.0}");
            let event = Event::normal("DetectedUnhealthy", message);
            self.plan.notices.push((target.machine.clone(), event));
        }
    }

    fn hold(&mut self, target: &Target, hold: Hold) {
        if matches!(hold, Hold::NoOwner | Hold::NoSet) {
            let message = format!("{} leaves it alone. {hold}", self.title());
            let event = Event::normal("SkippedNoController", message);
            self.plan.notices.push((target.machine.clone(), event));
        }
        self.plan.again_at = sooner(self.plan.again_at, hold.until());
        self.tell_machine(target, &hold);
        self.holds.push((hold, target.machine.name_any()));
    }

    /// Whether the time has come. If it is still to come, the plan is made again then.
    fn is_due(&mut self, time: Option<Timestamp>) -> bool {
        self.plan.again_at = sooner(self.plan.again_at, time.filter(|time| self.now < *time));
        time.is_some_and(|time| time <= self.now)
    }

    fn push(&mut self, machine: &Arc<Machine>, action: Action, cause: String) {
        self.plan.steps.push(Step { machine: machine.clone(), action, cause });
    }

    fn repair_if_due(&mut self, target: &Target) -> Result<(), Hold> {
        let machine = &target.machine;
        let policy = &self.evaluation.policy;
        let problem = target.problem.as_ref();
        if let Some(api) = machine.other_authority() {
            return problem.map_or(Ok(()), |_| Err(Hold::OtherAuthority(api.into())));
        }
        if let Some(Problem { cause: Cause::Unclear(why), .. }) = problem {
            return Err(Hold::Unclear(why.clone()));
        }
        if self.sync_request(target)? {
            return Ok(());
        }
        if machine.annotation(names::EXTERNAL_REMEDIATION).is_some() {
            return Err(Hold::AskedByOpenShift);
        }
        // The fencing of a Machine that has failed will never end.
        let is_lost = machine.is_in(Phase::Failed) && !matches!(policy.strategy, Strategy::Fence);
        if machine.annotation(fence::ANNOTATION).is_some() && !is_lost {
            return self.follow_fencing(target);
        }

        let Some(problem) = problem.filter(|problem| self.is_due(problem.due)) else {
            return Ok(());
        };
        let action = match &policy.strategy {
            Strategy::Delete => deletable(target, policy).map(|()| Action::Delete),
            Strategy::Fence => fencing::begin(machine, self.now),
            Strategy::External(template) => template.request(machine, self.seen.external),
        };
        self.repair(target, action?, &problem.cause.to_string())
    }

    fn follow_fencing(&mut self, target: &Target) -> Result<(), Hold> {
        let machine = &target.machine;
        let is_back = target.node.as_ref().is_some_and(|node| node.is_ready());
        if matches!(self.evaluation.policy.strategy, Strategy::Fence)
            && !is_back
            && self.is_due(fencing::overdue_at(machine, self.evaluation.policy.startup))
        {
            let action = fencing::repeat(machine, self.now)?;
            return self.repair(target, action, "no Node is Ready since it was last fenced");
        }
        Err(fencing::progress(machine))
    }

    /// Keeps a Machine's remediation request and its annotation in line with its health, and says whether
    /// that took a step. It runs even while the check is over its limit, or finished repairs would count for ever.
    fn sync_request(&mut self, target: &Target) -> Result<bool, Hold> {
        let machine = &target.machine;
        let evaluation = self.evaluation;
        let is_marked = machine.annotation(names::REMEDIATION_REQUEST).is_some();
        let unmark = || Action::Mark(external::mark(machine, None));
        let Some(kind) = external::kind_for(machine, &evaluation.policy) else {
            if is_marked {
                self.push(machine, unmark(), String::new());
            }
            return Ok(is_marked);
        };
        let presence = self.seen.external.presence(&kind, machine);
        if !is_marked && !matches!(presence, Some(Presence::Present { .. } | Presence::Leaving)) {
            return Ok(false);
        }

        let asks = |policy| asks_with(policy, &kind);
        let others: Vec<_> = (self.other_checks.iter())
            .filter(|other| asks(&other.policy))
            .filter_map(|it| it.evaluation_for(machine, self.seen, self.now)?.target(machine))
            .collect();
        let is_asking = asks(&evaluation.policy);
        let in_flight = Hold::Requested { kind: kind.kind.clone() };
        if !is_asking && !others.is_empty() {
            return Err(in_flight);
        }
        let is_healthy = others.into_iter().chain([target]).all(|target| target.problem.is_none());
        let action = match presence {
            Some(_) if !is_marked => Action::Mark(external::mark(machine, Some(&kind))),
            Some(Presence::Present { uid }) if is_healthy => {
                Action::Withdraw { kind, uid: uid.clone() }
            }
            Some(Presence::Absent) if is_healthy || !is_asking => unmark(),
            Some(Presence::Absent) => return Ok(false),
            Some(_) => return Err(in_flight),
            None => return Err(Hold::RemediatorUnavailable),
        };
        self.push(machine, action, String::new());
        Ok(true)
    }

    /// Takes the action, unless a limit, the zone or the set's back-off is against it.
    fn repair(&mut self, target: &Target, action: Action, why: &str) -> Result<(), Hold> {
        if self.evaluation.is_over_limit() {
            return Err(Hold::OverLimit);
        }
        let machine = &target.machine;
        if !target.is_terminating() {
            let node = target.node.as_ref();
            node.and_then(|node| self.zones.hold(machine, node, self.now)).map_or(Ok(()), Err)?;
            self.require_room_in_other_checks(machine)?;
        }
        if matches!(action, Action::Request { .. }) {
            self.require_quorum(target)?;
        }
        // Fencing makes no new Machine. A remediator may, by deleting this one.
        let set = self.seen.sets.iter().find(|set| set::owns(set, machine));
        if let Some(set) = set.filter(|_| !matches!(action, Action::Fence(_))) {
            match set::check_back_off(set, machine, self.seen.nodes, self.now) {
                BackOffDecision::Now => {}
                BackOffDecision::Until(until) => {
                    return Err(Hold::BackOff { set: set.name_any(), until });
                }
                BackOffDecision::Store(patch) => {
                    let action = Action::BackOff(set.clone(), patch);
                    if self.plan.steps.iter().all(|step| step.action != action) {
                        self.push(machine, action, String::new());
                    }
                    return Ok(());
                }
            }
        }
        self.push(machine, action, format!("{}, since {why}", self.title()));
        Ok(())
    }

    /// A Machine's own worker keeps the control plane's quorum through a deletion or a fencing, but it
    /// cannot hold a remediator back.
    fn require_quorum(&self, target: &Target) -> Result<(), Hold> {
        let Some(node) = target.node.as_ref().filter(|node| node.is_control_plane()) else {
            return Ok(());
        };
        // The repairs of this round do not show on their Machines yet.
        if node.is_ready() && self.plan.steps.iter().any(Step::is_repair) {
            return Err(Hold::Quorum("Another repair begins first".into()));
        }
        let machines = (self.seen.machines)(&Scope::everything());
        quorum::require(Outage::Fencing, &target.machine, node, self.seen.nodes, &&*machines)
            .map_err(|blocked| Hold::Quorum(blocked.to_string()))
    }

    /// Every check that selects the Machine must be within its limit with this round's repairs counted.
    fn require_room_in_other_checks(&self, machine: &Arc<Machine>) -> Result<(), Hold> {
        for other in self.other_checks.iter().filter(|it| !it.check.is_paused()) {
            let Some(evaluation) = other.evaluation_for(machine, self.seen, self.now) else {
                continue;
            };
            let repairs = self.plan.steps.iter().filter(|step| step.is_repair());
            let begun = repairs.map(|step| &step.machine).chain([machine]);
            let lost =
                begun.filter(|m| evaluation.target(m).is_some_and(Target::is_healthy)).count();
            if evaluation.unhealthy() + lost > evaluation.limit() {
                return Err(Hold::OtherLimit { check: other.check.object.name_any() });
            }
        }
        Ok(())
    }
}

fn asks_with(policy: &Policy, kind: &ObjectKind) -> bool {
    policy.template().is_some_and(|template| template.makes.is(kind))
}

/// OpenShift's rules. A v1beta1 check spares a control-plane Machine only if that has no owner.
pub(super) fn deletable(target: &Target, policy: &Policy) -> Result<(), Hold> {
    let owner = target.machine.controller().ok_or(Hold::NoOwner)?;
    let is_control_plane =
        machine_disruption::has_control_plane_role(target.machine.labels(), &target.machine.spec)
            || target.node.as_ref().is_some_and(|node| node.is_control_plane());
    match policy.form {
        Form::V1Alpha1 if owner.kind != "MachineSet" => Err(Hold::NoSet),
        Form::V1Alpha1 if is_control_plane => Err(Hold::ControlPlane),
        _ => Ok(()),
    }
}
