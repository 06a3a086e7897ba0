//! The part of a namespace that a plan looks at, so that its cost does not grow with the rest.

use std::{collections::BTreeSet, sync::Arc};

use kube::{
    Resource, ResourceExt,
    core::{Selector, SelectorExt},
};

/// The objects that match any of the selectors, or have any of the owners.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub selectors: Vec<Selector>,
    /// UIDs. An owner counts whether or not it is the object's controller.
    pub owners: BTreeSet<String>,
}

impl Scope {
    pub fn everything() -> Self {
        Self::selected_by(Selector::default())
    }

    pub fn selected_by(selector: Selector) -> Self {
        Self { selectors: vec![selector], owners: BTreeSet::new() }
    }

    pub fn owned_by(uid: &str) -> Self {
        Self { selectors: Vec::new(), owners: [uid.into()].into() }
    }

    pub fn contains(&self, object: &impl Resource) -> bool {
        self.selectors.iter().any(|selector| selector.matches(object.labels()))
            || object.owner_references().iter().any(|owner| self.owners.contains(&owner.uid))
    }

    /// Those of `all` that it contains. A cache with an index finds the same ones faster.
    pub fn pick<'a, K: Resource + 'a>(
        &self,
        all: impl IntoIterator<Item = &'a Arc<K>>,
    ) -> Vec<Arc<K>> {
        all.into_iter().filter(|it| self.contains(&***it)).cloned().collect()
    }
}
