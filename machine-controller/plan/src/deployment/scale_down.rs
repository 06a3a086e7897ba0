//! By how much sets can be scaled down, given that each set picks its own victims.
//!
//! 1. Each removal is assumed to cost an available Machine, unless the victim is not Ready.
//! 2. A victim that is not Ready first gets the delete-machine annotation, our *mark*, so that it goes first.
//! 3. Nodes may change before the set acts. So the write that scales the set down also says how many
//!    available Machines it must keep (see `set/spared.rs`).

use std::{cmp::Reverse, sync::Arc};

use kit_plan::Event;
use kube::ResourceExt;
use machine_api::{
    Machine, MachineSet,
    deployment::{CALLING_OFF, REVERSED_AT, ROLLED_DOWN},
};

use super::{
    Change,
    children::{ChildSet, Children, Member},
    template::MARK,
};
use crate::set::{Mark, Spared};

/// The removals of one round.
pub(super) struct ScaleDown<'a> {
    children: &'a Children<'a>,
    sets: Vec<SetScaleDown<'a>>,
    /// How many more available Machines may go; `None` for any number.
    budget: Option<usize>,
}

/// What is left to take from one set, and what has been taken.
struct SetScaleDown<'a> {
    vacancies: usize,
    /// Victims are taken from the end: marked Machines first, then those that cost least to delete.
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

impl<'a> ScaleDown<'a> {
    /// No set may have pending deletes, since every Machine that is available now is counted on to stay.
    pub fn new(children: &'a Children<'a>, min_available: Option<usize>) -> Self {
        let budget = min_available.map(|min| children.sum(ChildSet::available).saturating_sub(min));
        Self { children, sets: children.sets.iter().map(SetScaleDown::of).collect(), budget }
    }

    pub fn kept(&self, index: usize) -> usize {
        self.sets[index].kept
    }

    pub fn kept_available(&self, index: usize) -> usize {
        self.sets[index].available
    }

    pub fn total(&self) -> usize {
        self.sets.iter().map(|set| set.kept).sum()
    }

    /// Takes at most `quota` Machines from the sets at `indices`, one sort after the other.
    pub fn take(&mut self, sorts: &[Victims], indices: &[usize], mut quota: usize) {
        for sort in sorts {
            for index in indices {
                let set = &mut self.sets[*index];
                while let Some((taken, cost)) = set.take(*sort, quota, self.budget) {
                    quota -= taken;
                    self.budget = self.budget.map(|budget| budget - cost);
                }
            }
        }
    }

    /// The marks, or once those are all in place, the new sizes.
    pub fn changes(self) -> Vec<Change> {
        let unmarked = self.sets.iter().flat_map(|set| &set.to_mark);
        let marks: Vec<Change> = unmarked.filter_map(|machine| mark(machine, true)).collect();
        if !marks.is_empty() {
            return marks;
        }
        let resize = |(child, set): (&ChildSet<'_>, &SetScaleDown<'_>)| {
            resized(self.children, child, set.kept, self.budget.map_or(0, |_| set.available))
        };
        self.children.sets.iter().zip(&self.sets).filter_map(resize).collect()
    }
}

impl<'a> SetScaleDown<'a> {
    fn of(child: &'a ChildSet<'a>) -> Self {
        let ours = child.members.iter().filter(|member| member.is_ours() && !member.is_off_limits);
        let (ready, mut unready): (Vec<_>, Vec<_>) = ours.partition(|member| member.is_ready());
        unready.sort_by_key(|member| (member.mark, Reverse(member.deletion_cost)));
        Self {
            vacancies: child.vacancies(),
            unready,
            ready: ready.len(),
            marked: ready.iter().filter(|member| member.is_marked()).count(),
            tainted: ready.iter().filter(|member| member.mark == Mark::Tainted).count(),
            available: child.available(),
            kept: child.wanted,
            to_mark: Vec::new(),
        }
    }

    /// One step: how many Machines it took, and how many available ones that may cost.
    fn take(
        &mut self,
        sort: Victims,
        quota: usize,
        budget: Option<usize>,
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
        if budget.is_some_and(|budget| budget < cost) {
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
pub(super) fn mark(old: &Arc<Machine>, is_wanted: bool) -> Option<Change> {
    let mut new = Machine::clone(old);
    new.annotations_mut().remove(MARK.0);
    new.annotations_mut().extend(is_wanted.then(|| (MARK.0.into(), MARK.1.into())));
    Some(Change { removes_machines: true, ..Change::edit_machine(old, new)? })
}

/// The write that gives the set this size, if it is new. `spared` of the Machines that are
/// available now must stay.
pub(super) fn resized(
    children: &Children<'_>,
    child: &ChildSet<'_>,
    size: usize,
    spared: usize,
) -> Option<Change> {
    let was = child.wanted;
    if size == was {
        return None;
    }
    let mut set = MachineSet::clone(child.set);
    set.spec.replicas = size.try_into().ok()?;
    let available = child.members.iter().filter(|member| member.is_available());
    let latest = available.filter_map(|member| member.ready_since).max().filter(|_| spared > 0);
    Spared::store(latest.map(|ready_since| Spared { machines: spared, ready_since }), &mut set);
    if set.spec.replicas >= children.seen.deployment.spec.replicas {
        set.annotations_mut().remove(ROLLED_DOWN);
    } else if size < was {
        set.annotations_mut().insert(ROLLED_DOWN.into(), "true".into());
    }
    let called_off = if size < was { child.vacancies() } else { child.surplus() };
    if called_off > 0 {
        set.annotations_mut().insert(REVERSED_AT.into(), format!("{:.3}", children.now));
    }
    // Even a set that looks full may be replacing a Machine that was deleted since it was read.
    if called_off > 0 || size < was {
        set.annotations_mut().insert(CALLING_OFF.into(), "true".into());
    }
    let message = format!("Scaled MachineSet {} from {was} to {size}", set.name_any());
    Change::edit(child.set, set, Some(Event::normal("ScalingMachineSet", message)))
}
