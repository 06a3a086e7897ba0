//! By how much sets can shrink, given that each picks its own victims.
//!
//! A removal is taken to cost an available Machine, unless the victim is not Ready. Such a one is
//! marked beforehand, so that it goes first. Whatever changes before the set acts, it spares as many
//! available Machines as these sums leave it.

use std::{cmp::Reverse, sync::Arc};

use kit_plan::Event;
use kube::ResourceExt;
use machine_api::{
    Machine, MachineSet,
    deployment::{CALLING_OFF, REVERSED_AT, ROLLED_DOWN},
};

use super::{
    Change,
    family::{Family, Group, Member},
    template::MARK,
};
use crate::set::{Mark, Spared};

/// The removals of one round.
pub(super) struct Cuts<'a> {
    family: &'a Family<'a>,
    cuts: Vec<Cut<'a>>,
    /// How many more available Machines may go; `None` for any number.
    spare: Option<usize>,
}

/// What is left to take from one set, and what has been taken.
struct Cut<'a> {
    vacancies: usize,
    /// Marked ones last, and before them those with the least to lose. They are taken from the end.
    unready: Vec<&'a Member<'a>>,
    ready: usize,
    /// Those of `ready` that are marked.
    marked: usize,
    /// Those of `marked` whose Node has the autoscaler's taint.
    tainted: usize,
    /// How many stay available, at the worst.
    available: usize,
    kept: usize,
    to_mark: Vec<&'a Arc<Machine>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Victims {
    /// Marked, and with the autoscaler's taint on the Node.
    Tainted,
    Marked,
    /// Machines that the set has yet to make.
    Unmade,
    Unready,
    Ready,
}

impl<'a> Cuts<'a> {
    /// No set may have a surplus, so that all that is available now is there to stay.
    pub fn new(family: &'a Family<'a>, floor: Option<usize>) -> Self {
        let spare = floor.map(|floor| family.sum(Group::available).saturating_sub(floor));
        Self { family, cuts: family.groups.iter().map(Cut::of).collect(), spare }
    }

    pub fn kept(&self, index: usize) -> usize {
        self.cuts[index].kept
    }

    pub fn kept_available(&self, index: usize) -> usize {
        self.cuts[index].available
    }

    pub fn total(&self) -> usize {
        self.cuts.iter().map(|cut| cut.kept).sum()
    }

    /// Takes at most `quota` Machines from the sets at `indices`, one sort after the other.
    pub fn take(&mut self, sorts: &[Victims], indices: &[usize], mut quota: usize) {
        for sort in sorts {
            for index in indices {
                let cut = &mut self.cuts[*index];
                while let Some((taken, cost)) = cut.take(*sort, quota, self.spare) {
                    quota -= taken;
                    self.spare = self.spare.map(|spare| spare - cost);
                }
            }
        }
    }

    /// The marks, or once those are all in place, the new sizes.
    pub fn changes(self) -> Vec<Change> {
        let unmarked = self.cuts.iter().flat_map(|cut| &cut.to_mark);
        let marks: Vec<Change> = unmarked.map(|machine| mark(machine, true)).collect();
        if !marks.is_empty() {
            return marks;
        }
        let resize = |(group, cut): (&Group<'_>, &Cut<'_>)| {
            resized(self.family, group, cut.kept, self.spare.map_or(0, |_| cut.available))
        };
        self.family.groups.iter().zip(&self.cuts).filter_map(resize).collect()
    }
}

impl<'a> Cut<'a> {
    fn of(group: &'a Group<'a>) -> Self {
        let ours = group.members.iter().filter(|member| member.is_ours() && !member.is_off_limits);
        let (ready, mut unready): (Vec<_>, Vec<_>) = ours.partition(|member| member.is_ready());
        unready.sort_by_key(|member| (member.mark, Reverse(member.stake)));
        Self {
            vacancies: group.vacancies(),
            unready,
            ready: ready.len(),
            marked: ready.iter().filter(|member| member.is_marked()).count(),
            tainted: ready.iter().filter(|member| member.mark == Mark::Tainted).count(),
            available: group.available(),
            kept: group.wanted,
            to_mark: Vec::new(),
        }
    }

    /// One step: how many Machines it took, and how many available ones that may cost.
    fn take(
        &mut self,
        sort: Victims,
        quota: usize,
        spare: Option<usize>,
    ) -> Option<(usize, usize)> {
        // A set gives its vacancies up before any Machine.
        if quota == 0 || (self.vacancies > 0) != (sort == Victims::Unmade) {
            return None;
        }
        let next_unready = self.unready.last().copied().filter(|member| match sort {
            Victims::Tainted => member.mark == Mark::Tainted,
            Victims::Marked => member.is_marked(),
            _ => sort == Victims::Unready,
        });
        let (taken, ready) = match sort {
            Victims::Unmade => (self.vacancies.min(quota), 0),
            _ if next_unready.is_some() => (1, 0),
            Victims::Tainted if self.tainted > 0 => (1, 1),
            Victims::Marked if self.marked > 0 => (1, 1),
            Victims::Ready if self.ready > 0 => (1, 1),
            _ => return None,
        };
        let cost = ready.min(self.available);
        if spare.is_some_and(|spare| spare < cost) {
            return None;
        }
        if sort == Victims::Unmade {
            self.vacancies -= taken;
        } else if let Some(member) = next_unready {
            self.unready.pop();
            self.to_mark.extend((!member.is_marked()).then_some(member.machine));
        } else {
            self.ready -= 1;
            self.marked = self.marked.saturating_sub(1);
            self.tainted = self.tainted.saturating_sub(1);
        }
        self.available -= cost;
        self.kept -= taken;
        Some((taken, cost))
    }
}

/// The write that puts our mark on a Machine, or takes it off.
pub(super) fn mark(old: &Arc<Machine>, is_wanted: bool) -> Change {
    let mut new = Machine::clone(old);
    new.annotations_mut().remove(MARK.0);
    new.annotations_mut().extend(is_wanted.then(|| (MARK.0.into(), MARK.1.into())));
    Change::Mark { old: old.clone(), new: Arc::new(new) }
}

/// The write that gives the group's set this size, if it is new. `spared` of the Machines that are
/// available now must stay.
pub(super) fn resized(
    family: &Family<'_>,
    group: &Group<'_>,
    size: usize,
    spared: usize,
) -> Option<Change> {
    let was = group.wanted;
    if size == was {
        return None;
    }
    let mut set = MachineSet::clone(group.set);
    set.spec.replicas = size.try_into().ok()?;
    let available = group.members.iter().filter(|member| member.is_available());
    let latest = available.filter_map(|member| member.ready_since).max().filter(|_| spared > 0);
    Spared::store(latest.map(|ready_since| Spared { machines: spared, ready_since }), &mut set);
    if set.spec.replicas >= family.seen.deployment.spec.replicas {
        set.annotations_mut().remove(ROLLED_DOWN);
    } else if size < was {
        set.annotations_mut().insert(ROLLED_DOWN.into(), "true".into());
    }
    let called_off = if size < was { group.vacancies() } else { group.surplus() };
    if called_off > 0 {
        set.annotations_mut().insert(REVERSED_AT.into(), format!("{:.3}", family.now));
    }
    // Even with no vacancy in sight: it may be replacing a Machine that was deleted since the read.
    if called_off > 0 || size < was {
        set.annotations_mut().insert(CALLING_OFF.into(), "true".into());
    }
    let message = format!("Scaled MachineSet {} from {was} to {size}", set.name_any());
    Change::edit(group.set, set, Some(Event::normal("ScalingMachineSet", message)))
}
