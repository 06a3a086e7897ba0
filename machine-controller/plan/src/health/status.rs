//! A check's status: its counts, whether it may act, and whom it leaves alone. No message holds the
//! time that has passed, so a check that holds back writes nothing.

use actuator_api::labels;
use jiff::Timestamp;
use kit_plan::{Event, Portion, Why, meta, patch, text::some_of};
use machine_api::{
    Condition,
    health_check::{
        EFFECTIVE, MachineHealthCheckStatus, REMEDIATION_ALLOWED, REQUEST_AVAILABLE,
        TEMPLATE_AVAILABLE,
    },
    names,
};

use super::{
    Action, Check, External, Observed, Plan, RefusedStep,
    evaluation::{self, Evaluation},
    hold::{Hold, TOO_MANY_UNHEALTHY},
    policy::{Policy, Rule, STATUSES, Strategy},
    repair::deletable,
};
use crate::conditions::WAITING;

const RESTRICTED: &str = "RemediationRestricted";

/// Whether the status says that more Machines are unhealthy than `maxUnhealthy` allows.
pub fn is_short_circuited(status: &MachineHealthCheckStatus) -> bool {
    status.conditions.get(REMEDIATION_ALLOWED).is_some_and(|c| c.reason == TOO_MANY_UNHEALTHY)
}

/// A reason and a message.
type Because = (&'static str, String);

pub(super) struct StatusBuilder<'a> {
    check: &'a Check,
    status: MachineHealthCheckStatus,
    events: Vec<Event>,
    now: Timestamp,
}

impl<'a> StatusBuilder<'a> {
    pub fn new(check: &'a Check, now: Timestamp) -> Self {
        Self { check, status: check.object.status.clone().unwrap_or_default(), events: vec![], now }
    }

    pub fn finish(self, plan: Plan) -> Plan {
        let old = self.check.object.status.clone().unwrap_or_default();
        let patch = patch::status(&old, &self.status, &self.check.object.metadata);
        Plan { patch, events: self.events, ..plan }
    }

    /// Sets a condition that has a cause, and warns with `event` when its reason is new.
    fn explain(&mut self, type_: &str, holds: bool, because: Because, event: Option<&'static str>) {
        let (reason, message) = because;
        let conditions = &mut self.status.conditions;
        if conditions.get(type_).is_none_or(|old| old.reason != reason) {
            self.events.extend(event.map(|event| Event::warning(event, &message)));
            conditions.put(type_, None);
        }
        conditions.set(Condition::new(type_, Some(holds), self.now).because(reason, message));
    }

    /// Sets a condition that is True unless there is a fault.
    fn judge(&mut self, type_: &str, fault: Option<Because>, event: &'static str) {
        match fault {
            Some(fault) => self.explain(type_, false, fault, Some(event)),
            None => self.status.conditions.set(Condition::new(type_, Some(true), self.now)),
        }
    }

    /// Says why the check repairs nothing. Its counts of Machines stay as they were.
    fn stop(&mut self, because: Because, event: Option<&'static str>) -> Hold {
        let (reason, message) = because.clone();
        self.explain(REMEDIATION_ALLOWED, false, because, event);
        self.status.remediations_allowed = Some(0);
        for type_ in [EFFECTIVE, TEMPLATE_AVAILABLE, REQUEST_AVAILABLE] {
            self.status.conditions.put(type_, None);
        }
        Hold::Stopped { reason, message }
    }

    pub fn paused(&mut self) -> Hold {
        let message =
            format!("Nothing is repaired until the annotation {} is removed", names::PAUSED);
        self.stop(("Paused", message), None)
    }

    pub fn invalid(&mut self, Why { reason, message }: &Why) -> Hold {
        let message = format!("Nothing is repaired until this is mended: {message}");
        self.stop((reason, message), Some("FailedValidate"))
    }

    pub fn counts(&mut self, evaluation: &Evaluation) {
        let number = |count: usize| Some(i32::try_from(count).unwrap_or(i32::MAX));
        let total = evaluation.total();
        let unhealthy = evaluation.unhealthy();
        let limit = evaluation.limit();
        self.status.expected_machines = number(evaluation.targets.len());
        self.status.current_healthy = number(evaluation.healthy);
        self.status.remediations_allowed = number(limit.saturating_sub(unhealthy));

        let fault = evaluation.is_over_limit().then(|| {
            let mut not_healthy: Vec<String> =
                evaluation.not_healthy().filter_map(|t| t.machine.metadata.name.clone()).collect();
            not_healthy.extend((evaluation.lacking > 0).then(|| format!("{} yet to be made", evaluation.lacking)));
            let message = format!(
                "{unhealthy} of {total} Machines are unhealthy, starting or being repaired ({}), and \
                 maxUnhealthy allows {limit}. Nothing is repaired until they are fewer, or it is raised",
                some_of(not_healthy, ", ")
            );
            (TOO_MANY_UNHEALTHY, message)
        });
        self.judge(REMEDIATION_ALLOWED, fault, RESTRICTED);
    }

    pub fn effective(&mut self, evaluation: &Evaluation, seen: Observed<'_>) {
        match why_ineffective(evaluation, seen) {
            Some(why) => self.explain(EFFECTIVE, false, why, Some("CannotRemediate")),
            None => self.status.conditions.put(EFFECTIVE, None),
        }
    }

    pub fn external(
        &mut self,
        evaluation: &Evaluation,
        found: &External,
        refusal: Option<&RefusedStep>,
    ) {
        let template = evaluation.policy.template();
        match template.map(|template| template.body(found)) {
            None => self.status.conditions.put(TEMPLATE_AVAILABLE, None),
            Some(None) => {}
            Some(Some(body)) => {
                let fault = body.err().map(|why| ("ExternalRemediationTemplateNotFound", why));
                self.judge(TEMPLATE_AVAILABLE, fault, "CannotRemediate");
            }
        }
        let refusal = refusal.filter(|it| matches!(it.step.action, Action::Request { .. }));
        match refusal.map(|it| it.why.clone()).or_else(|| found.trouble.clone()) {
            None if template.is_none() => self.status.conditions.put(REQUEST_AVAILABLE, None),
            why => {
                let fault = why.map(|why| ("ExternalRemediationRequestCreationFailed", why));
                self.judge(REQUEST_AVAILABLE, fault, "CannotRemediate");
            }
        }
    }

    pub fn waiting(&mut self, mut holds: Vec<(Hold, String)>, refusal: Option<&RefusedStep>) {
        holds.sort();
        let groups: Vec<_> = holds.chunk_by(|a, b| a.0 == b.0).collect();
        let sentences = groups.iter().map(|group| {
            let names = some_of(group.iter().map(|(_, name)| name.clone()), ", ");
            format!("{names}: {}", group[0].0.to_string().trim_end_matches('.'))
        });
        match (refusal, holds.first()) {
            (Some(RefusedStep { step, why }), _) => {
                let name = meta::name(&step.machine.metadata);
                let message = format!("{name}: {}", step.refused(why).message);
                self.explain(WAITING, true, ("APIRequestFailed", message), None);
            }
            (None, Some((first, _))) => {
                let event = match first.reason() {
                    "ZoneSilent" | "OtherCheckAtLimit" => Some(RESTRICTED),
                    "CannotFence" | "FencingFailed" => Some("CannotRemediate"),
                    _ => None,
                };
                self.explain(WAITING, true, (first.reason(), some_of(sentences, ". ")), event);
            }
            (None, None) => self.status.conditions.put(WAITING, None),
        }
    }
}

/// Why the check, or a part of it, can never act, whichever Machines there are.
pub(super) fn why_never_effective(policy: &Policy) -> Option<Because> {
    let is_impossible =
        |rule: &Rule| rule.type_.is_empty() || !STATUSES.contains(&rule.status.as_str());
    if let Some(index) = policy.rules.iter().position(is_impossible) {
        let message = format!(
            "spec.unhealthyConditions[{index}]: no Node can match it; it needs a type, and the \
             status \"True\", \"False\" or \"Unknown\""
        );
        return Some(("ImpossibleCondition", message));
    }
    matches!(policy.limit, Portion::Number(0) | Portion::Percent(0))
        .then(|| ("LimitIsZero", "spec.maxUnhealthy: is 0, which allows no repair".into()))
}

/// Why the check, or a part of it, can never act as things stand.
fn why_ineffective(evaluation: &Evaluation, seen: Observed<'_>) -> Option<Because> {
    let policy = &evaluation.policy;
    let total = evaluation.total();
    if let Some(why) = why_never_effective(policy) {
        return Some(why);
    }
    if let Portion::Percent(percent) = policy.limit
        && total > 0
        && evaluation.limit() == 0
    {
        let message = format!(
            "spec.maxUnhealthy: {percent}% of {total} Machines rounds down to 0, which allows \
             no repair; raise it, or give a number"
        );
        return Some(("LimitIsZero", message));
    }
    // Providers add this label, and most clusters have a check for it and no spot instance.
    let is_for_spot = policy.selector.to_string().contains(labels::INTERRUPTIBLE);
    if total == 0 && !is_for_spot && evaluation::sets(policy, seen).next().is_none() {
        let message = "spec.selector: matches no Machine, and no MachineSet's template, in the \
                       check's own namespace";
        return Some(("NoMachines", message.into()));
    }
    let deletes_none = matches!(policy.strategy, Strategy::Delete)
        && evaluation.targets.iter().all(|target| deletable(target, policy).is_err());
    let first = evaluation.targets.first().filter(|_| deletes_none && evaluation.lacking == 0)?;
    let name = first.machine.metadata.name.as_deref()?;
    let why = deletable(first, policy).err()?;
    Some(("NoneDeletable", format!("It may delete none of its Machines. {name}: {why}")))
}
