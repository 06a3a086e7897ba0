//! How large each of a deployment's sets should be next.

use machine_api::names;

use super::{
    Change,
    cuts::{
        Cuts,
        Victims::{self, Marked, Ready, Tainted, Unmade, Unready},
        resized,
    },
    family::{Family, Group},
    rules::Rules,
};

const CHEAPEST_FIRST: &[Victims] = &[Unmade, Unready, Ready];

/// Either shrinks sets or grows one. Room that a shrink frees is used only once it is seen to be free.
pub(super) fn resize(family: &Family<'_>, rules: &Rules) -> Vec<Change> {
    let Some(lead) = lead(family, rules) else { return Vec::new() };
    let others = || family.others(Some(lead));
    let is_limited = rules.is_rolling && family.is_rolling_to(lead);
    if is_limited && !family.groups.iter().all(Group::is_settled) {
        return Vec::new();
    }
    let resize = |group: &Group<'_>, size| resized(family, group, size, 0).into_iter().collect();
    let is_alone = others().all(|group| group.size() == 0);
    if is_alone && family.groups[lead].wanted > rules.replicas {
        return resize(&family.groups[lead], rules.replicas);
    }
    if !is_alone && family.sum(Group::surplus) == 0 {
        let changes = shrink(family, rules, lead);
        if !changes.is_empty() {
            return changes;
        }
    }
    let (group, more) = growth(family, rules, lead);
    if group.surplus() > 0 && (is_limited || !is_alone) {
        // To grow it now would call off the removals that it was just given.
        return Vec::new();
    }
    let room = rules.ceiling.saturating_sub(family.sum(Group::footprint));
    resize(group, group.wanted + if is_limited { more.min(room) } else { more })
}

/// The set that new Machines go to. In a pause that is the newest that is known to work.
fn lead(family: &Family<'_>, rules: &Rules) -> Option<usize> {
    if !rules.is_paused {
        return family.current;
    }
    let usable = family.groups.iter().enumerate().filter(|(_, group)| !group.is_deleting());
    let best = usable.max_by_key(|(_, g)| (g.wanted > 0, g.available() > 0, g.size() > 0));
    best.map(|(index, _)| index)
}

/// The set to grow, and by how much if there is room.
fn growth<'a>(family: &'a Family<'a>, rules: &Rules, lead: usize) -> (&'a Group<'a>, usize) {
    let group = &family.groups[lead];
    let elsewhere: usize = family.others(Some(lead)).map(|other| other.wanted).sum();
    if rules.is_paused || !rules.is_rolling {
        return (group, rules.replicas.saturating_sub(group.wanted + elsewhere));
    }
    // Capacity that is asked for during a trial must not hang on a template that may never work.
    let is_on_trial = group.wanted > 0 && group.available() == 0;
    let proven = family.old().rfind(|old| old.wanted > 0 && old.available() > 0);
    match proven.filter(|_| is_on_trial && elsewhere < rules.floor) {
        Some(old) => (old, rules.floor - elsewhere),
        None => (group, rules.replicas.saturating_sub(group.wanted)),
    }
}

fn shrink(family: &Family<'_>, rules: &Rules, lead: usize) -> Vec<Change> {
    let all: Vec<usize> = (0..family.groups.len()).collect();
    let old: Vec<usize> = all.iter().copied().filter(|index| *index != lead).collect();
    let mut cuts = Cuts::new(family, rules.is_rolling.then_some(rules.floor));

    if !rules.is_rolling && !rules.is_paused {
        for index in &old {
            // What an old set made before it could be stopped was born with our mark.
            let members = &family.groups[*index].members;
            cuts.take(&[Unmade], &[*index], usize::MAX);
            cuts.take(&[Marked], &[*index], members.iter().filter(|m| m.has_our_mark()).count());
        }
    }
    // An autoscaler marks the Machine that it has drained, in whichever set, and then scales down.
    let marks_tell = |index: &usize| {
        let template = &family.groups[*index].set.spec.template.metadata;
        *index != lead
            || !names::DELETE_MACHINE.iter().any(|k| template.annotations.contains_key(*k))
    };
    let marked: Vec<usize> = all.iter().copied().filter(marks_tell).collect();
    cuts.take(&[Tainted, Marked], &marked, cuts.total().saturating_sub(rules.replicas));

    if rules.is_paused || !rules.is_rolling {
        cuts.take(CHEAPEST_FIRST, &all, cuts.total().saturating_sub(rules.ceiling));
        return cuts.changes();
    }
    // An old Machine that is not Ready may come back, so even it goes only as new ones take over.
    let standing = cuts.total() - cuts.kept(lead) + cuts.kept_available(lead);
    cuts.take(CHEAPEST_FIRST, &old, standing.saturating_sub(rules.floor));

    let excess = cuts.total().saturating_sub(rules.ceiling);
    cuts.take(CHEAPEST_FIRST, &[lead], excess.max(cuts.kept(lead).saturating_sub(rules.replicas)));
    cuts.changes()
}
