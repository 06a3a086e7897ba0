//! The order of a MachineDeployment's reads and writes.
//!
//! It reads the deployment, its sets, its Machines and then the Nodes. Whoever marks a Machine and then
//! scales the deployment down has done both by the time that the Machines are read.
//!
//! Planned work first reads the claims and the budgets (see `machine_disruption::Claims`), and last the pods
//! of the Nodes that it has chosen. If a pod protects one of those, it chooses again.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use kit_plan::{
    Report, meta, patch,
    time::{after, sooner},
};
use machine_api::{
    Machine,
    deployment::{MachineDeployment, MachineDeploymentStatus},
};
use machine_disruption::ACT_WITHIN;

use super::{Change, Observed, children::Children, rules::is_rolling, sizes};
use crate::{
    conditions::set_unreadable,
    round::{Failure, LastRound, Next, Read, Request, Selection, Stages, Subject, View, Write},
    set,
};

/// Under OnDelete an old set should be shrunk before it replaces a deleted Machine from its old template.
/// So the deployment reacts this many times as fast as its sets.
const HASTE_ON_DELETE: u32 = 10;

/// Pods are not watched, so a Node that one protects is read again this often.
const RECHECK_PODS: Duration = Duration::from_secs(10);

pub struct DeploymentRound {
    subject: Subject,
    stage: Stage,
    /// The deployment's generation that the writes were planned for.
    generation: Option<i64>,
    /// What the plan from the cache called for.
    needs: Needs,
    /// The resourceVersion of the Lease of claims, as this round read it.
    claims_version: Option<String>,
    /// When the claims of this round's plan may no longer be acted on.
    claims_end: Option<Timestamp>,
    /// The Nodes whose pods this round has read.
    pods_read: HashSet<String>,
    recheck_pods_at: Timestamp,
    last: LastRound,
}

/// The costly reads that a plan rests on.
#[derive(Clone, Copy, Default, PartialEq)]
struct Needs {
    nodes: bool,
    budgets: bool,
    claims: bool,
}

impl Needs {
    fn of(changes: &[Change]) -> Self {
        let any = |test: fn(&Change) -> bool| changes.iter().any(test);
        Self {
            nodes: any(|it| it.removes_machines),
            budgets: any(|it| !it.replaces.is_empty()),
            claims: any(|it| matches!(it.write, Write::StoreClaims(_))),
        }
    }

    fn covers(self, other: Self) -> bool {
        self.nodes >= other.nodes && self.budgets >= other.budgets && self.claims >= other.claims
    }
}

/// What the round does when it is next asked.
#[derive(Default)]
enum Stage {
    #[default]
    PlanFromCache,
    ReadSets,
    ReadMachines,
    PlanAfresh,
    End,
}

fn observe<T>(
    view: &impl View,
    deployment: &MachineDeployment,
    plan: impl FnOnce(Observed<'_>) -> T,
) -> T {
    let namespace = meta::namespace(&deployment.metadata);
    let sets = view.sets_in(namespace);
    let machines = view.machines_within(namespace, &super::scope(deployment, &sets));
    plan(Observed { deployment, sets: &sets, machines: &machines, nodes: view, budgets: view })
}

impl<V: View> Stages<V> for DeploymentRound {
    fn next(&mut self, failure: Option<Failure>, view: &V, now: Timestamp) -> Next {
        let stage = std::mem::take(&mut self.stage);
        let Some(deployment) = self.deployment(view).filter(|_| failure.is_none()) else {
            return self.last.end(failure);
        };
        let (stage, requests) = match stage {
            Stage::PlanFromCache => {
                observe(view, &deployment, |seen| self.plan_from_cache(&deployment, seen, now))
            }
            Stage::ReadSets => {
                self.generation = deployment.metadata.generation;
                self.read_sets(view)
            }
            Stage::ReadMachines => observe(view, &deployment, |seen| self.read_machines(seen)),
            Stage::PlanAfresh => {
                match observe(view, &deployment, |seen| self.plan_afresh(seen, now)) {
                    Some(transition) => transition,
                    None => return self.last.end(Some(Failure::Stale)),
                }
            }
            Stage::End => return self.last.end(None),
        };
        self.stage = stage;
        Next::in_turn(requests)
    }

    fn report(&self, view: &V, now: Timestamp) -> Report {
        let Some(deployment) = view.deployment(&self.subject.key) else { return Report::default() };
        if let Some(why) = &deployment.unreadable {
            // A status that cannot be read would be written again and again.
            let Some(old) = deployment.status.clone() else { return Report::unreadable(why) };
            let mut new = MachineDeploymentStatus {
                observed_generation: deployment.metadata.generation,
                ..old.clone()
            };
            set_unreadable(&mut new.conditions, why, now);
            return Report {
                patch: patch::status(&old, &new, &deployment.metadata),
                ..Report::unreadable(why)
            };
        }
        observe(view, &deployment, |seen| {
            super::report(seen, self.last.refusal.as_deref(), now).update
        })
    }

    fn is_outdated(&self, view: &V, now: Timestamp) -> bool {
        self.claims_end.is_some_and(|end| end < now)
            || self.deployment(view).is_none_or(|it| it.metadata.generation != self.generation)
    }

    fn debounce(&self, view: &V, usual: Duration) -> Duration {
        let is_on_delete = self.deployment(view).is_some_and(|it| !is_rolling(&it));
        if is_on_delete { usual / HASTE_ON_DELETE } else { usual }
    }
}

/// The next stage, and the requests that come before it.
type Transition = (Stage, Vec<Request>);

impl DeploymentRound {
    pub fn new(subject: Subject) -> Self {
        Self {
            subject,
            stage: Stage::default(),
            generation: None,
            needs: Needs::default(),
            claims_version: None,
            claims_end: None,
            pods_read: HashSet::new(),
            recheck_pods_at: Timestamp::MIN,
            last: LastRound::default(),
        }
    }

    fn namespace(&self) -> String {
        self.subject.namespace().into()
    }

    /// Finds out whether there is anything to do.
    fn plan_from_cache(
        &mut self,
        deployment: &Arc<MachineDeployment>,
        seen: Observed<'_>,
        now: Timestamp,
    ) -> Transition {
        let children = Children::of(seen, now);
        let protected = sizes::protected_by_pods(&children);
        if !protected.is_empty() && self.recheck_pods_at <= now {
            self.recheck_pods_at = after(now, RECHECK_PODS);
            self.last.changes_report = true;
            return (Stage::PlanFromCache, read_pods(protected));
        }
        let changes_at = sooner(children.changes_at(), sizes::changes_at(&children));
        self.last.again_at = sooner(changes_at, protected.first().map(|_| self.recheck_pods_at));
        let draft = super::changes(&children);
        if draft.is_empty() {
            return (Stage::End, Vec::new());
        }
        self.needs = Needs::of(&draft);
        self.pods_read.clear();
        let claims = self.needs.claims.then(|| Read::Claims { namespace: self.namespace() });
        let reads = [Read::Deployment(deployment.clone())].into_iter().chain(claims);
        (Stage::ReadSets, reads.map(Request::Read).collect())
    }

    fn read_sets(&mut self, view: &impl View) -> Transition {
        self.claims_version = view.claims_in(self.subject.namespace()).version().map(Into::into);
        let budgets = self.needs.budgets.then(|| Read::AllBudgets { namespace: self.namespace() });
        let reads = budgets.into_iter().chain([Read::AllSets { namespace: self.namespace() }]);
        (Stage::ReadMachines, reads.map(Request::Read).collect())
    }

    /// A budget may cover the Machines of other owners too.
    fn read_machines(&self, seen: Observed<'_>) -> Transition {
        let namespace = || self.namespace();
        let mut reads = if self.needs.claims && !seen.budgets.budgets_in(&namespace()).is_empty() {
            vec![
                Read::AllDeployments { namespace: namespace() },
                Read::AllMachines { namespace: namespace() },
            ]
        } else {
            Vec::from_iter(own_machines(seen))
        };
        reads.extend(self.needs.nodes.then_some(Read::AllNodes));
        (Stage::PlanAfresh, reads.into_iter().map(Request::Read).collect())
    }

    /// `None` if the plan rests on something that was not read. The next round reads it.
    fn plan_afresh(&mut self, seen: Observed<'_>, now: Timestamp) -> Option<Transition> {
        let changes = super::plan(seen, now);
        let needs = Needs::of(&changes);
        // The watch may have brought a later Lease, whose claims are newer than what this round has read.
        let claims = seen.budgets.claims_in(self.subject.namespace());
        if !self.needs.covers(needs)
            || (needs.claims && claims.version() != self.claims_version.as_deref())
        {
            return None;
        }
        let chosen = changes.iter().flat_map(|change| &change.replaces);
        let unread: Vec<_> =
            chosen.filter(|node| self.pods_read.insert((*node).clone())).cloned().collect();
        if !unread.is_empty() {
            return Some((Stage::PlanAfresh, read_pods(unread)));
        }
        if !self.pods_read.is_empty() && changes.is_empty() {
            // A pod has turned out to protect its Node, which no watch will report.
            self.recheck_pods_at = after(now, RECHECK_PODS);
            self.last.again_at = sooner(self.last.again_at, Some(self.recheck_pods_at));
            self.last.changes_report = true;
        }
        self.claims_end = needs.claims.then(|| after(now, ACT_WITHIN));
        let requests = changes.into_iter().flat_map(|Change { write, event, .. }| {
            [write.into()].into_iter().chain(event.map(|it| Request::record(seen.deployment, it)))
        });
        Some((Stage::End, requests.collect()))
    }

    fn deployment(&self, view: &impl View) -> Option<Arc<MachineDeployment>> {
        view.deployment(&self.subject.key)?.readable().filter(|it| self.subject.is(&**it))
    }
}

fn read_pods(nodes: Vec<String>) -> Vec<Request> {
    nodes.into_iter().map(|node| Read::Pods { node }.into()).collect()
}

/// Every Machine that the deployment selects, or that the cache thinks it selects or owns.
fn own_machines(seen: Observed<'_>) -> Option<Read> {
    let selector = super::selector(seen.deployment).ok()?;
    let own_sets = seen.sets.iter().filter(|set| super::owns(seen.deployment, set));
    let own_sets: HashSet<&String> = own_sets.filter_map(|set| set.metadata.uid.as_ref()).collect();
    let is_owned =
        |it: &Machine| it.controller().is_some_and(|owner| own_sets.contains(&owner.uid));
    let cached = seen.machines.iter().filter(|it| set::selects(&selector, it) || is_owned(it));
    let expected = cached.map(|machine| machine.uid().into()).collect();
    let namespace = meta::namespace(&seen.deployment.metadata).into();
    let scope = super::scope(seen.deployment, seen.sets);
    Some(Read::SelectedMachines { namespace, selection: Selection { selector, expected, scope } })
}
