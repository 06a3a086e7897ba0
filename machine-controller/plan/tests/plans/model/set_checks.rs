//! Promise 4: a set never overshoots, or removes more than it should.
//!
//! No write can be made conditional on the set's size. So each is judged by the sizes that were
//! wanted from the moment at which its round read the set until it landed.

use std::sync::Arc;

use machine_api::{Machine, names};
use machine_plan::set::Change;

use super::{Promise, World};

/// What bears on the set's size.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Entry {
    /// A round has read the set, whose true size was this.
    Read(i32),
    Scaled(i32),
    /// Not in order to scale down.
    Deleted,
    /// By the round that began at this entry.
    Grown(usize),
    Shrunk(usize),
}

#[derive(Clone)]
pub(super) struct Round {
    /// Its place in the ledger.
    began: usize,
    /// The UIDs of the Machines that were marked to go by then.
    marked: Vec<String>,
}

fn is_marked(machine: &Machine) -> bool {
    machine.annotation(names::DELETE_MACHINE[0]).is_some()
}

impl World {
    pub fn members(&self) -> impl Iterator<Item = &Arc<Machine>> {
        self.machines().filter(|machine| !machine.is_deleting())
    }

    pub fn replicas(&self) -> i32 {
        self.api.set().expect("a set").spec.replicas
    }

    pub(super) fn begin_round(&mut self) -> Round {
        self.ledger.push(Entry::Read(self.replicas()));
        let marked = self.members().filter(|m| is_marked(m)).map(|m| m.uid().into()).collect();
        Round { began: self.ledger.len() - 1, marked }
    }

    fn sizes_since(&self, round: &Round) -> impl Iterator<Item = i32> {
        self.ledger[round.began..].iter().filter_map(|entry| match entry {
            Entry::Read(size) | Entry::Scaled(size) => Some(*size),
            _ => None,
        })
    }

    /// Where the earliest round began that has written since this one read: late, or as another leader.
    fn crossed_by(&self, round: &Round) -> Option<usize> {
        let others = self.ledger[round.began..].iter().filter_map(|entry| match entry {
            Entry::Grown(by) | Entry::Shrunk(by) if *by != round.began => Some(*by),
            _ => None,
        });
        others.min()
    }

    pub(super) fn check_growth(&mut self, round: &Round) {
        // Rounds that cross pick the same names, unless Machines have gone or the size changed between.
        let is_upset =
            |e: &Entry| matches!(e, Entry::Scaled(_) | Entry::Deleted | Entry::Shrunk(_));
        let is_excused = (self.crossed_by(round))
            .is_some_and(|other| self.ledger[other.min(round.began)..].iter().any(is_upset));
        let fits = Some(self.members().count() as i32) <= self.sizes_since(round).max();
        self.require(Promise::SetSize, fits || is_excused, "the set overshoots");
        self.ledger.push(Entry::Grown(round.began));
    }

    pub(super) fn check_shrinkage(&mut self, round: &Round) {
        let deleted = self.ledger[round.began..].iter().filter(|entry| **entry == Entry::Deleted);
        let left = (self.members().count() + deleted.count()) as i32;
        let fits = Some(left) >= self.sizes_since(round).min();
        self.require(
            Promise::SetSize,
            fits || self.crossed_by(round).is_some(),
            "the set removes too many",
        );
        self.ledger.push(Entry::Shrunk(round.began));
    }

    pub(super) fn check_choice(&self, round: &Round, changes: &[Change]) {
        let chosen = Vec::from_iter(changes.iter().filter_map(|change| match change {
            Change::Delete(machine) => self.api.with_uid(machine.uid()),
            _ => None,
        }));
        let is_spared = |machine: &Arc<Machine>| {
            round.marked.iter().any(|uid| uid == machine.uid()) && !chosen.contains(&machine)
        };
        let is_fair = chosen.iter().all(|m| is_marked(m)) || !self.members().any(is_spared);
        self.require(
            Promise::SetSize,
            is_fair,
            "the set passes over a Machine that is marked to go",
        );
    }
}
