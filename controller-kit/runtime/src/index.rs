//! Finds the keys of the objects that have a term, such as an address or a label.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash, RandomState},
    sync::{Arc, LazyLock},
};

/// Only its hash is kept. That is keyed at random, so nobody can make two terms collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Term(u64);

impl Term {
    pub fn of(what: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one(what))
    }
}

#[derive(Default)]
pub(crate) struct Index(BTreeSet<(Term, Arc<str>)>);

impl Index {
    /// Moves an object from its `old` terms to its `new` ones. Most changes keep them all.
    pub fn update(&mut self, key: &Arc<str>, old: &BTreeSet<Term>, new: &BTreeSet<Term>) {
        for term in old.difference(new) {
            self.0.remove(&(*term, key.clone()));
        }
        self.0.extend(new.difference(old).map(|term| (*term, key.clone())));
    }

    /// In their order.
    pub fn keys(&self, term: Term) -> impl Iterator<Item = &str> {
        let from_first = self.0.range((term, Arc::default())..);
        from_first.take_while(move |(found, _)| *found == term).map(|(_, key)| &**key)
    }

    /// Of several lists of terms, the one with the fewest keys. It counts no further than that number.
    pub fn rarest(&self, mut choices: Vec<Vec<Term>>) -> Option<Vec<Term>> {
        let keys = |terms: &Vec<Term>| terms.clone().into_iter().flat_map(|term| self.keys(term));
        let mut counters: Vec<_> = choices.iter().map(keys).collect();
        let mut turns = (0..counters.len()).cycle();
        let first_to_end = turns.find(|turn| counters[*turn].next().is_none())?;
        drop(counters);
        Some(choices.swap_remove(first_to_end))
    }
}
