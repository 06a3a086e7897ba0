//! How large each of a deployment's sets should be next.

use jiff::Timestamp;
use kit_plan::time::sooner;
use machine_disruption::Hold;

use super::{
    Change,
    children::{ChildSet, Children, Member},
    renewal,
    rules::Rules,
    scale_down::{
        Motive, ScaleDown,
        Victims::{self, Down, Due, Marked, Serving, Tainted, Unmade},
        resized,
    },
    scaling,
};
use crate::autoscaler::is_node_group;

const CHEAPEST_FIRST: &[Victims] = &[Unmade, Down, Serving];

/// The next writes, or else what the gate has against any, if anything.
type Outcome = Result<Vec<Change>, Option<Hold>>;

pub(super) fn resize(children: &Children<'_>, rules: &Rules) -> Vec<Change> {
    next(children, rules).unwrap_or_default()
}

/// Why the gate lets no Machine be replaced now.
pub(super) fn hold(children: &Children<'_>, rules: &Rules) -> Option<Hold> {
    next(children, rules).err()?
}

/// The Machines that planned work has yet to replace: the old ones, or else those that `maxAge` has made due.
pub(super) fn outdated<'a>(children: &'a Children<'a>, rules: &Rules) -> Vec<&'a Member<'a>> {
    let Some(current) = children.current().filter(|_| rules.is_rolling && !rules.is_paused) else {
        return Vec::new();
    };
    if children.old().any(|child| child.size() > 0) {
        return children.old().flat_map(|child| &child.members).collect();
    }
    current.members.iter().filter(|member| member.is_due).collect()
}

/// When a window or `maxAge` next changes the sizes.
pub(super) fn changes_at(children: &Children<'_>) -> Option<Timestamp> {
    let rules = Rules::of(children.seen.deployment).ok()?;
    let due_at = children.current()?.next_renewal();
    let has_work = !outdated(children, &rules).is_empty()
        || children.sum(|child| child.wanted) > rules.replicas;
    sooner(due_at, has_work.then(|| children.gate().changes_at()).flatten())
}

/// The Nodes that are to be replaced, and that a pod protected when they were last read.
pub(super) fn protected_by_pods(children: &Children<'_>) -> Vec<String> {
    let Ok(rules) = Rules::of(children.seen.deployment) else { return Vec::new() };
    let mut members = outdated(children, &rules);
    // Surge that is no longer wanted goes from the current set.
    let oversized = children.current().filter(|current| current.wanted > rules.replicas);
    members.extend(oversized.iter().flat_map(|it| &it.members).filter(|it| !it.is_due));
    let nodes = members.into_iter().filter_map(|member| member.node.clone());
    nodes.filter(|node| children.seen.budgets.protecting_pod(node).is_some()).collect()
}

/// Either shrinks sets or grows one. Room that a shrink frees is used only once it is seen to be free.
fn next(children: &Children<'_>, rules: &Rules) -> Outcome {
    let lead = lead(children, rules).ok_or(None)?;
    let child = &children.sets[lead];
    let is_alone = children.others(Some(lead)).all(|other| other.size() == 0);
    let is_oversized = is_alone && child.wanted > rules.replicas;
    // Under maxAge the one set also holds the surge, so only a part of its excess may have been asked for.
    let renews = rules.has_max_age || (rules.is_rolling && renewal::had_max_age(child.set));
    let asked =
        if renews { scaling::owed(children) } else { child.wanted.saturating_sub(rules.replicas) };
    let is_renewing = is_alone
        && renews
        && !rules.is_paused
        && (is_oversized || !outdated(children, rules).is_empty());
    let is_limited = is_renewing || (rules.is_rolling && children.is_rolling_to(lead));
    if is_limited && !children.sets.iter().all(ChildSet::is_settled) {
        return Err(None);
    }
    if is_oversized && asked > 0 {
        // A scale-down that took the last old Machines leaves the surge, which must cost no available one.
        let is_surge = rules.is_rolling && scaling::owed(children) == 0;
        let spared = if is_surge { child.available().min(rules.min_available) } else { 0 };
        return Ok(Vec::from_iter(resized(children, child, child.wanted - asked, spared, asked)));
    }
    let mut hold = None;
    if (!is_alone || is_renewing) && children.sum(ChildSet::surplus) == 0 {
        match shrink(children, rules, lead, is_renewing) {
            Err(refusal) => hold = refusal,
            changes => return changes,
        }
    }
    grow(children, rules, lead, is_limited).map_err(|refusal| hold.into_iter().chain(refusal).min())
}

/// The set that new Machines go to. While paused, that is the newest set that is known to work.
fn lead(children: &Children<'_>, rules: &Rules) -> Option<usize> {
    if !rules.is_paused {
        return children.current;
    }
    let usable = children.sets.iter().enumerate().filter(|(_, child)| !child.is_deleting());
    let best = usable.max_by_key(|(_, it)| (it.wanted > 0, it.is_proven(), it.size() > 0));
    best.map(|(index, _)| index)
}

fn grow(children: &Children<'_>, rules: &Rules, lead: usize, is_limited: bool) -> Outcome {
    let total = children.sum(|child| child.wanted);
    let elsewhere = total - children.sets[lead].wanted;
    let is_alone = children.others(Some(lead)).all(|other| other.size() == 0);
    let (child, surge) = match stand_in(children, rules, lead) {
        Some(old) => (old, None),
        None => (&children.sets[lead], Some(Surge::of(children, rules))),
    };
    if child.surplus() > 0 && (is_limited || !is_alone) {
        // To grow it now would call off the removals that it was just given.
        return Err(None);
    }
    let mut more = match &surge {
        None => rules.min_available - elsewhere,
        Some(surge) if is_alone => (rules.replicas + surge.most).saturating_sub(total),
        Some(surge) => (rules.replicas + surge.most.min(elsewhere)).saturating_sub(total),
    };
    if is_limited {
        more = more.min(rules.max_total.saturating_sub(children.sum(ChildSet::footprint)));
    }
    let Surge { mut nodes, hold, .. } = surge.unwrap_or_default();
    let change = resized(children, child, child.wanted + more, 0, 0).ok_or(hold)?;
    nodes.truncate((total + more).saturating_sub(rules.replicas));
    Ok(vec![if nodes.is_empty() { change } else { change.planned_for(nodes) }])
}

/// The old set to grow in place of the lead. No Machine of the new template is available yet, and none may
/// ever be. If the deployment is scaled up meanwhile, an old set that works provides the capacity.
fn stand_in<'a>(
    children: &'a Children<'a>,
    rules: &Rules,
    lead: usize,
) -> Option<&'a ChildSet<'a>> {
    let child = &children.sets[lead];
    let elsewhere: usize = children.others(Some(lead)).map(|other| other.wanted).sum();
    let is_unproven = child.wanted > 0 && !child.is_proven();
    let is_needed =
        rules.is_rolling && !rules.is_paused && is_unproven && elsewhere < rules.min_available;
    children.old().rfind(|old| is_needed && old.wanted > 0 && old.is_proven())
}

/// How many Machines beyond `replicas` would be of use. No replacement is made for a Machine that the gate
/// would keep however many places it had, since it would run idle until the next window.
#[derive(Default)]
struct Surge {
    most: usize,
    /// The Nodes that may be replaced.
    nodes: Vec<String>,
    /// Why others may not.
    hold: Option<Hold>,
}

impl Surge {
    fn of(children: &Children<'_>, rules: &Rules) -> Self {
        let mut surge = Self::default();
        if rules.is_paused || !rules.is_rolling {
            return surge;
        }
        surge.most = children.old().map(ChildSet::vacancies).sum();
        let gate = std::cell::LazyCell::new(|| children.gate());
        for member in outdated(children, rules) {
            match member.node.as_ref().map_or(Ok(()), |_| gate.admits(member.name())) {
                Ok(()) => {
                    surge.most += 1;
                    surge.nodes.extend(member.node.clone());
                }
                Err(hold) => surge.hold = surge.hold.take().into_iter().chain([hold]).min(),
            }
        }
        surge
    }
}

fn shrink(children: &Children<'_>, rules: &Rules, lead: usize, is_renewing: bool) -> Outcome {
    let all: Vec<usize> = (0..children.sets.len()).collect();
    let old: Vec<usize> = all.iter().copied().filter(|index| *index != lead).collect();
    let motive = match scaling::owed(children) {
        _ if rules.is_paused || !rules.is_rolling => Motive::Asked(usize::MAX),
        0 => Motive::Planned(children.gate()),
        asked => Motive::Asked(asked),
    };
    let mut plan = ScaleDown::new(children, rules, motive);

    if !rules.is_rolling && !rules.is_paused {
        for index in &old {
            // An old set may have replaced a deleted Machine before it was scaled down. The replacement got
            // our mark from the template, and is removed again.
            let members = &children.sets[*index].members;
            plan.take(&[Unmade], &[*index], usize::MAX);
            plan.take(&[Marked], &[*index], members.iter().filter(|m| m.has_our_mark()).count());
        }
    }
    // An autoscaler marks the Machine that it has drained, in whichever set, and then scales down.
    let marks_are_meaningful =
        |index: &usize| *index != lead || children.sets[*index].marks_are_meaningful();
    let marked: Vec<usize> = all.iter().copied().filter(marks_are_meaningful).collect();
    // If surge let its Machine go between those two steps, the scale-down would cost another.
    let awaits_scale_down = rules.is_rolling
        && is_node_group(&children.seen.deployment.metadata)
        && scaling::owed(children) == 0;
    if !awaits_scale_down {
        plan.take(&[Tainted, Marked], &marked, plan.total().saturating_sub(rules.replicas));
    }

    if rules.is_paused || !rules.is_rolling {
        plan.take(CHEAPEST_FIRST, &all, plan.total().saturating_sub(rules.max_total));
        return plan.changes();
    }
    // An old Machine that is not Ready may come back, so it too goes only as new Machines become available.
    let mut most = rules.replicas;
    if is_renewing {
        let unavailable = plan.kept_where(lead, |it| it.is_due && !it.is_available());
        let standing = plan.kept_available(lead) + unavailable;
        plan.take(&[Due], &[lead], standing.saturating_sub(rules.min_available));
        most += plan.kept_where(lead, |member| member.is_due);
    } else {
        let standing = plan.total() - plan.kept(lead) + plan.kept_available(lead);
        plan.take(CHEAPEST_FIRST, &old, standing.saturating_sub(rules.min_available));
    }
    let excess = plan.total().saturating_sub(rules.max_total);
    plan.take(CHEAPEST_FIRST, &[lead], excess.max(plan.kept(lead).saturating_sub(most)));
    plan.changes()
}
