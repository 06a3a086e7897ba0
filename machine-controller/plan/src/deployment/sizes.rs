//! How large each of a deployment's sets should be next.

use machine_api::names;

use super::{
    Change,
    children::{ChildSet, Children},
    rules::Rules,
    scale_down::{
        ScaleDown,
        Victims::{self, Marked, Ready, Tainted, Unmade, Unready},
        resized,
    },
};

const CHEAPEST_FIRST: &[Victims] = &[Unmade, Unready, Ready];

/// Either shrinks sets or grows one. Room that a shrink frees is used only once it is seen to be free.
pub(super) fn resize(children: &Children<'_>, rules: &Rules) -> Vec<Change> {
    let Some(lead) = lead(children, rules) else { return Vec::new() };
    let others = || children.others(Some(lead));
    let is_limited = rules.is_rolling && children.is_rolling_to(lead);
    if is_limited && !children.sets.iter().all(ChildSet::is_settled) {
        return Vec::new();
    }
    let resize =
        |child: &ChildSet<'_>, size| resized(children, child, size, 0).into_iter().collect();
    let is_alone = others().all(|child| child.size() == 0);
    if is_alone && children.sets[lead].wanted > rules.replicas {
        return resize(&children.sets[lead], rules.replicas);
    }
    if !is_alone && children.sum(ChildSet::surplus) == 0 {
        let changes = shrink(children, rules, lead);
        if !changes.is_empty() {
            return changes;
        }
    }
    let (child, more) = growth(children, rules, lead);
    if child.surplus() > 0 && (is_limited || !is_alone) {
        // To grow it now would call off the removals that it was just given.
        return Vec::new();
    }
    let room = rules.max_total.saturating_sub(children.sum(ChildSet::footprint));
    resize(child, child.wanted + if is_limited { more.min(room) } else { more })
}

/// The set that new Machines go to. While paused, that is the newest set that is known to work.
fn lead(children: &Children<'_>, rules: &Rules) -> Option<usize> {
    if !rules.is_paused {
        return children.current;
    }
    let usable = children.sets.iter().enumerate().filter(|(_, child)| !child.is_deleting());
    let best = usable.max_by_key(|(_, it)| (it.wanted > 0, it.available() > 0, it.size() > 0));
    best.map(|(index, _)| index)
}

/// The set to grow, and by how much if there is room.
fn growth<'a>(children: &'a Children<'a>, rules: &Rules, lead: usize) -> (&'a ChildSet<'a>, usize) {
    let child = &children.sets[lead];
    let elsewhere: usize = children.others(Some(lead)).map(|other| other.wanted).sum();
    if rules.is_paused || !rules.is_rolling {
        return (child, rules.replicas.saturating_sub(child.wanted + elsewhere));
    }
    // No Machine of the new template is available yet, and none may ever be. If the deployment is scaled up
    // meanwhile, an old set that works provides the capacity.
    let is_unproven = child.wanted > 0 && child.available() == 0;
    let proven = children.old().rfind(|old| old.wanted > 0 && old.available() > 0);
    match proven.filter(|_| is_unproven && elsewhere < rules.min_available) {
        Some(old) => (old, rules.min_available - elsewhere),
        None => (child, rules.replicas.saturating_sub(child.wanted)),
    }
}

fn shrink(children: &Children<'_>, rules: &Rules, lead: usize) -> Vec<Change> {
    let all: Vec<usize> = (0..children.sets.len()).collect();
    let old: Vec<usize> = all.iter().copied().filter(|index| *index != lead).collect();
    let mut plan = ScaleDown::new(children, rules.is_rolling.then_some(rules.min_available));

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
    let marks_are_meaningful = |index: &usize| {
        let template = &children.sets[*index].set.spec.template.metadata;
        *index != lead
            || !names::DELETE_MACHINE.iter().any(|k| template.annotations.contains_key(*k))
    };
    let marked: Vec<usize> = all.iter().copied().filter(marks_are_meaningful).collect();
    plan.take(&[Tainted, Marked], &marked, plan.total().saturating_sub(rules.replicas));

    if rules.is_paused || !rules.is_rolling {
        plan.take(CHEAPEST_FIRST, &all, plan.total().saturating_sub(rules.max_total));
        return plan.changes();
    }
    // An old Machine that is not Ready may come back, so it too goes only as new Machines become available.
    let standing = plan.total() - plan.kept(lead) + plan.kept_available(lead);
    plan.take(CHEAPEST_FIRST, &old, standing.saturating_sub(rules.min_available));

    let excess = plan.total().saturating_sub(rules.max_total);
    plan.take(CHEAPEST_FIRST, &[lead], excess.max(plan.kept(lead).saturating_sub(rules.replicas)));
    plan.changes()
}
