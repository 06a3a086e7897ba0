//! Reading a [`Scope`] of a cache, and being woken when something in it changes.
//!
//! A worker that reads a scope *follows* the terms that it was looked up by. The next change of an object
//! with such a term wakes the worker once, and its next plan follows whatever that one reads. So whom a
//! change wakes follows from what the planners read, and needs no rule of its own.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Deref,
    sync::{Arc, Weak},
};

use kit_plan::{Scope, meta};
use kube::{
    Resource,
    api::ObjectMeta,
    core::{Expression, Selector},
};

use crate::{Informer, WorkItem, index::Term, store::is_in};

type Wake = dyn Fn() + Send + Sync;

/// Wakes one object's worker.
pub struct Follower(Arc<Wake>);

impl<T: Clone + Send + 'static> WorkItem<T> {
    pub fn follower(&self) -> Follower {
        let (cache, key) = (self.cache.clone(), self.key.clone());
        Follower(Arc::new(move || cache.wake(&key)))
    }
}

#[derive(Default)]
pub(crate) struct Followers(HashMap<Term, Vec<Weak<Wake>>>);

impl Followers {
    fn add(&mut self, term: Term, follower: &Follower) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, all| all.iter().any(|it| it.strong_count() > 0));
        }
        let follower = Arc::downgrade(&follower.0);
        let all = self.0.entry(term).or_default();
        all.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&follower));
        all.push(follower);
    }
}

fn label(key: &str, value: &str) -> Term {
    Term::of(("label", key, value))
}

fn owner(uid: &str) -> Term {
    Term::of(("owner", uid))
}

/// No object is indexed by it, and every change in the namespace counts for it.
fn anything_in(namespace: &str) -> Term {
    Term::of(("namespace", namespace))
}

fn terms(of: &ObjectMeta) -> Vec<Term> {
    let labels = of.labels.iter().flatten().map(|(key, value)| label(key, value));
    labels.chain(of.owner_references.iter().flatten().map(|it| owner(&it.uid))).collect()
}

/// For each of the selector's requirements that names values, the terms of which a match must have one.
fn required_terms(selector: &Selector) -> Vec<Vec<Term>> {
    let terms = |expression| match expression {
        Expression::Equal(key, value) => Some(vec![label(&key, &value)]),
        Expression::In(key, values) => Some(values.iter().map(|it| label(&key, it)).collect()),
        _ => None,
    };
    selector.clone().into_iter().filter_map(terms).collect()
}

impl<T: Clone> Informer<T> {
    /// Wakes those who follow a scope that may contain an object with this metadata. It need not exist.
    pub fn wake_followers(&self, of: &ObjectMeta) {
        let terms = terms(of).into_iter().chain([meta::namespace(of), ""].map(anything_in));
        let mut followers = self.followers();
        let woken: Vec<_> = terms.filter_map(|term| followers.0.remove(&term)).flatten().collect();
        drop(followers);
        woken.iter().filter_map(Weak::upgrade).for_each(|wake| wake());
    }

    /// Has the next [`Self::wake_followers`] in the namespace wake `follower`. An empty `namespace` means all.
    pub fn follow_all_in(&self, namespace: &str, follower: &Follower) {
        self.followers().add(anything_in(namespace), follower);
    }
}

impl<K: Resource + 'static, T: Clone + Deref<Target = K> + 'static> Informer<T> {
    /// Indexes the objects by their labels and owners, which [`Self::within`] needs.
    pub fn scoped(self) -> Self {
        self.store().index_by(|object| terms(object.meta()));
        self
    }

    /// The scope's objects, in the order of their keys. An empty `namespace` means all.
    ///
    /// The `follower` is woken by the next [`Self::wake_followers`] that concerns the scope. Call that for
    /// both versions of each object that changes.
    pub fn within(&self, namespace: &str, scope: &Scope, follower: Option<&Follower>) -> Vec<T> {
        let store = self.store();
        let rarest = scope.selectors.iter().map(|it| store.index().rarest(required_terms(it)));
        let Some(of_selectors) = rarest.collect::<Option<Vec<_>>>() else {
            // A selector that names no value, such as the empty one, has to be tried on every object.
            follower.inspect(|follower| self.follow_all_in(namespace, follower));
            let all = store.values_in(namespace).filter(|it| scope.contains(&***it));
            let mut found: Vec<T> = all.cloned().collect();
            found.sort_by(|a, b| {
                let [a, b] = [a, b].map(|it| (&it.meta().namespace, &it.meta().name));
                a.cmp(&b)
            });
            return found;
        };
        let owners = scope.owners.iter().map(|uid| owner(uid));
        let terms: BTreeSet<Term> = of_selectors.into_iter().flatten().chain(owners).collect();
        if let Some(follower) = follower {
            terms.iter().for_each(|term| self.followers().add(*term, follower));
        }
        let keys = terms.iter().flat_map(|term| store.index().keys(*term));
        let mut keys: Vec<&str> = keys.filter(|key| is_in(key, namespace)).collect();
        keys.sort();
        keys.dedup();
        let found = keys.into_iter().filter_map(|key| store.get(key));
        found.filter(|it| scope.contains(&***it)).cloned().collect()
    }
}

#[cfg(test)]
mod tests;
