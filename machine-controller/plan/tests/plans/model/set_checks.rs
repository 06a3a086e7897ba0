//! Promise 4: a set never overshoots, or removes more than it should.
//!
//! No write can be made conditional on the set's size. So each is judged by the sizes that were
//! wanted from the moment at which its round began until it landed, whatever the round has read.

use std::sync::Arc;

use kit_plan::selector::selects;
use kube::ResourceExt;
use machine_api::{Machine, deployment::SPARED, names};

use super::{Promise, World, round_worker::Kind};

/// What bears on a set's size. A deployment's ledger has only its rounds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Entry {
    /// A round has begun, while the set's true size was this.
    Began(i32),
    Scaled(i32),
    /// Not in order to scale down.
    Deleted,
    /// By the round that began at this entry.
    Grown(usize),
    Shrunk(usize),
}

/// Says which round a write belongs to, and what was so when that round began.
#[derive(Clone)]
pub(super) struct Ticket {
    pub kind: Kind,
    /// That of the round's set, deployment or check.
    pub name: String,
    /// Its place in that object's ledger. For a check, its place among the samples.
    pub began: usize,
    /// Whether its sender has given up on it, or died.
    pub is_late: bool,
    /// The UIDs of the Machines that were marked to go.
    marked: Vec<String>,
}

fn is_marked(machine: &Machine) -> bool {
    machine.annotation(names::DELETE_MACHINE[0]).is_some()
}

impl World {
    pub fn members(&self) -> impl Iterator<Item = &Arc<Machine>> {
        self.machines().filter(|machine| !machine.is_deleting())
    }

    /// A set that has been pruned has none.
    fn members_of(&self, set: &str) -> impl Iterator<Item = &Arc<Machine>> {
        let set = self.api.sets.rows.get(set);
        self.members().filter(move |it| set.is_some_and(|set| selects(&set.spec.selector, &***it)))
    }

    /// Those of the user's deployment or set.
    pub fn replicas(&self) -> i32 {
        let of_deployment = self.api.deployment().map(|deployment| deployment.spec.replicas);
        of_deployment.or(self.api.set().map(|set| set.spec.replicas)).expect("a set")
    }

    pub(super) fn begin_round(&mut self, kind: Kind, name: &str) -> Ticket {
        let size = self.api.sets.rows.get(name).map_or(0, |set| set.spec.replicas);
        let began = match kind {
            Kind::Set | Kind::Deployment => self.enter(name, Entry::Began(size)),
            Kind::Check => self.take_sample(),
        };
        let marked = self.members().filter(|m| is_marked(m)).map(|m| m.uid().into()).collect();
        Ticket { kind, name: name.into(), began, is_late: false, marked }
    }

    /// Gives the entry's place.
    fn enter(&mut self, name: &str, entry: Entry) -> usize {
        let ledger = self.ledgers.entry(name.into()).or_default();
        ledger.push(entry);
        ledger.len() - 1
    }

    pub(super) fn note_size(&mut self, set: &str, replicas: i32) {
        self.enter(set, Entry::Scaled(replicas));
    }

    /// For a deletion that is no scale-down.
    pub(super) fn note_deletion(&mut self, machine: &Machine) {
        let sets = self.api.sets.all().filter(|set| selects(&set.spec.selector, machine));
        for name in Vec::from_iter(sets.map(|set| set.name_any())) {
            self.enter(&name, Entry::Deleted);
        }
    }

    fn entries_since(&self, ticket: &Ticket) -> &[Entry] {
        &self.ledgers[&ticket.name][ticket.began..]
    }

    /// Whether the next round of the same object has begun, in this process or another.
    pub(super) fn is_overtaken(&self, ticket: &Ticket) -> bool {
        self.entries_since(ticket)[1..].iter().any(|entry| matches!(entry, Entry::Began(_)))
    }

    fn sizes_since(&self, ticket: &Ticket) -> impl Iterator<Item = i32> {
        self.entries_since(ticket).iter().filter_map(|entry| match entry {
            Entry::Began(size) | Entry::Scaled(size) => Some(*size),
            _ => None,
        })
    }

    /// Where the earliest round began that has written since this one began: late, or as another leader.
    fn crossed_by(&self, ticket: &Ticket) -> Option<usize> {
        let others = self.entries_since(ticket).iter().filter_map(|entry| match entry {
            Entry::Grown(by) | Entry::Shrunk(by) if *by != ticket.began => Some(*by),
            _ => None,
        });
        others.min()
    }

    pub(super) fn check_growth(&mut self, ticket: &Ticket) {
        // Rounds that cross pick the same names, unless Machines have gone or the size changed between.
        let is_upset =
            |e: &Entry| matches!(e, Entry::Scaled(_) | Entry::Deleted | Entry::Shrunk(_));
        let ledger = &self.ledgers[&ticket.name];
        let is_excused = (self.crossed_by(ticket))
            .is_some_and(|other| ledger[other.min(ticket.began)..].iter().any(is_upset));
        let size = self.members_of(&ticket.name).count() as i32;
        let fits = Some(size) <= self.sizes_since(ticket).max();
        self.require(Promise::SetSize, fits || is_excused, "the set overshoots");
        self.enter(&ticket.name, Entry::Grown(ticket.began));
    }

    pub(super) fn check_shrinkage(&mut self, ticket: &Ticket) {
        let deleted = self.entries_since(ticket).iter().filter(|entry| **entry == Entry::Deleted);
        let left = (self.members_of(&ticket.name).count() + deleted.count()) as i32;
        let fits = Some(left) >= self.sizes_since(ticket).min();
        self.require(
            Promise::SetSize,
            fits || self.crossed_by(ticket).is_some(),
            "the set removes too many",
        );
        self.enter(&ticket.name, Entry::Shrunk(ticket.began));
    }

    /// For the deletions that a round begins together.
    pub(super) fn check_choice(&self, ticket: &Ticket, victims: &[Arc<Machine>]) {
        // What a rollout tells its set to spare outranks marks.
        let set = self.api.sets.rows.get(&ticket.name);
        if set.is_none_or(|set| set.annotations().contains_key(SPARED)) {
            return;
        }
        let chosen = Vec::from_iter(victims.iter().filter_map(|it| self.api.with_uid(it.uid())));
        let is_passed_over = |machine: &Arc<Machine>| {
            ticket.marked.iter().any(|uid| uid == machine.uid())
                && is_marked(machine)
                && !chosen.contains(&machine)
        };
        let is_fair = chosen.iter().all(|machine| is_marked(machine))
            || !self.members_of(&ticket.name).any(is_passed_over);
        self.require(
            Promise::SetSize,
            is_fair,
            "the set passes over a Machine that is marked to go",
        );
    }
}
