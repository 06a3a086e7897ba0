//! Which of a Machine's labels and taints are its template's, and so may be removed again.
//!
//! It is kept on the Machine. A kubelet may write its Node's annotations, and could have its own
//! taints removed by listing them there.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Taint;
use serde::{Deserialize, Serialize};

/// Labels' values by their key, or taints' by their [`id`].
pub(super) type Entries = BTreeMap<String, String>;

/// A Node may have one taint of each key and effect.
pub(super) fn id(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}

pub(super) fn entries(taints: &[Taint]) -> Entries {
    taints.iter().map(|taint| (id(taint), taint.value.clone().unwrap_or_default())).collect()
}

/// A part is `None` while it is not propagated.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub labels: Option<Keys>,
    pub taints: Option<Keys>,
}

#[serde_with::apply(BTreeSet => #[serde(skip_serializing_if = "BTreeSet::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Keys {
    /// In the Machine's spec because of the template.
    pub given: BTreeSet<String>,
    /// Those of them that the Node already had from someone else.
    shared: BTreeSet<String>,
    /// Removed from the Machine's spec, and yet to be removed from the Node.
    pub leaving: BTreeSet<String>,
}

/// What the Node has of labels, or of taints.
#[derive(Default)]
pub(super) struct OnNode {
    pub entries: Entries,
    /// The controller has yet to write to it, so all that it has is others'.
    pub is_new: bool,
}

impl Keys {
    pub fn given(keys: impl Iterator<Item = String>) -> Self {
        Self { given: keys.collect(), ..Self::default() }
    }

    /// Brings `spec` in line with `template`, but for the keys in `spared`.
    pub fn follow(
        &mut self,
        template: &Entries,
        spec: &mut Entries,
        node: &OnNode,
        spared: &BTreeSet<String>,
    ) {
        self.given.retain(|key| !spared.contains(key));
        if node.is_new {
            let is_there = |key: &&String| node.entries.get(*key) == spec.get(*key);
            self.shared = self.given.iter().filter(is_there).cloned().collect();
            self.leaving.clear();
        }
        for (key, value) in template.iter().filter(|(key, _)| !spared.contains(*key)) {
            if spec.insert(key.clone(), value.clone()).as_ref() == Some(value) {
                continue;
            }
            let is_ours = self.leaving.remove(key)
                || (self.given.contains(key) && !self.shared.contains(key));
            self.given.insert(key.clone());
            if !is_ours && node.entries.get(key) == Some(value) {
                self.shared.insert(key.clone());
            } else {
                self.shared.remove(key);
            }
        }
        for key in self.given.extract_if(.., |key| !template.contains_key(key)) {
            spec.remove(&key);
            if !self.shared.contains(&key) && !node.is_new {
                self.leaving.insert(key);
            }
        }
        self.shared.retain(|key| self.given.contains(key));
        self.leaving.retain(|key| node.entries.contains_key(key) && !spec.contains_key(key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_annotations_open_whole() {
        stored::opens_whole::<Ledger>("propagation ledger");
    }
}
