//! The latest known version of each object of one kind.
//!
//! Both the watch and the replies to our own writes go in, and the newer wins. So a controller
//! always reads its own writes, however far the watch lags.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::index::{Index, Term};

/// Longer than any request or watch event can be late.
const TOMBSTONE_KEPT: Duration = Duration::from_secs(600);

/// Which object, and which version of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identity {
    /// `namespace/name`, or `/name` for a cluster-scoped object.
    pub key: String,
    pub uid: String,
    /// The resourceVersions of one kind are numbers that only grow, short of a restore of etcd.
    pub version: u64,
    pub generation: Option<i64>,
}

/// An empty `namespace` means all.
pub(crate) fn is_in(key: &str, namespace: &str) -> bool {
    namespace.is_empty() || key.strip_prefix(namespace).is_some_and(|rest| rest.starts_with('/'))
}

impl From<&ObjectMeta> for Identity {
    fn from(meta: &ObjectMeta) -> Self {
        let version = meta.resource_version.as_ref().and_then(|text| text.parse().ok());
        Self {
            key: kit_plan::key(meta),
            uid: meta.uid.clone().unwrap_or_default(),
            version: version.unwrap_or(u64::MAX),
            generation: meta.generation,
        }
    }
}

impl From<Identity> for ObjectMeta {
    fn from(id: Identity) -> Self {
        let (namespace, name) = id.key.split_once('/').unwrap_or_default();
        Self {
            namespace: Some(namespace.into()),
            name: Some(name.into()),
            uid: Some(id.uid),
            resource_version: Some(id.version.to_string()),
            ..Self::default()
        }
    }
}

struct Entry<T> {
    uid: Box<str>,
    version: u64,
    generation: Option<i64>,
    heard_at: Instant,
    value: T,
}

impl<T> Entry<T> {
    fn identity(&self, key: &str) -> Identity {
        let Self { version, generation, .. } = *self;
        Identity { key: key.into(), uid: self.uid.to_string(), version, generation }
    }
}

type Terms<T> = Box<dyn Fn(&T) -> Vec<Term> + Send>;

pub(crate) struct Store<T> {
    entries: HashMap<Arc<str>, Entry<T>>,
    terms: Vec<Terms<T>>,
    index: Index,
    /// By UID: when an object was removed, and the last version that a late reply must not bring back.
    tombstones: HashMap<Box<str>, (Instant, u64)>,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self {
            entries: HashMap::new(),
            terms: Vec::new(),
            index: Index::default(),
            tombstones: HashMap::new(),
        }
    }
}

impl<T> Store<T> {
    /// Call it while the store is empty.
    pub fn index_by(&mut self, terms: impl Fn(&T) -> Vec<Term> + Send + 'static) {
        self.terms.push(Box::new(terms));
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, key: &str) -> Option<&T> {
        self.entries.get(key).map(|entry| &entry.value)
    }

    pub fn get_with_uid(&self, key: &str, uid: &str) -> Option<&T> {
        self.entries.get(key).filter(|entry| &*entry.uid == uid).map(|entry| &entry.value)
    }

    /// An empty `namespace` means all.
    pub fn values_in(&self, namespace: &str) -> impl Iterator<Item = &T> {
        let inside = self.entries.iter().filter(move |(key, _)| is_in(key, namespace));
        inside.map(|(_, entry)| &entry.value)
    }

    /// The objects of a namespace that pass a test of their UID and value.
    pub fn identities(&self, namespace: &str, test: impl Fn(&str, &T) -> bool) -> Vec<Identity> {
        let chosen = self
            .entries
            .iter()
            .filter(|(key, it)| is_in(key, namespace) && test(&it.uid, &it.value));
        chosen.map(|(key, entry)| entry.identity(key)).collect()
    }

    pub fn find(&self, term: &str) -> Vec<T>
    where
        T: Clone,
    {
        self.index.keys(Term::of(term)).filter_map(|key| self.get(key)).cloned().collect()
    }

    /// Whether this version should replace what is known. Hearing of the known one again confirms it.
    ///
    /// `read_at` is when the read that gave it began, if a read did. A read overrules all that was heard
    /// before then, whatever its version, since etcd may have been restored.
    pub fn is_news(&mut self, id: &Identity, read_at: Option<Instant>) -> bool {
        let overrules = |heard_at| read_at.is_some_and(|began| heard_at < began);
        let tombstone = self.tombstones.get(&*id.uid);
        if tombstone.is_some_and(|&(at, last)| id.version <= last && !overrules(at)) {
            return false;
        }
        let Some(known) = self.entries.get_mut(&*id.key) else { return true };
        if id.version == known.version && id.version != u64::MAX {
            known.heard_at = Instant::now();
            return false;
        }
        id.version >= known.version || overrules(known.heard_at)
    }

    /// Takes a version in. Gives `None` if it is no news, and otherwise what it replaced.
    pub fn put(&mut self, id: Identity, value: T, read_at: Option<Instant>) -> Option<Option<T>> {
        if !self.is_news(&id, read_at) {
            return None;
        }
        self.tombstones.remove(&*id.uid);
        let Identity { key, uid, version, generation } = id;
        let (key, old) = match self.entries.remove_entry(&*key) {
            Some((key, old)) => (key, Some(old.value)),
            None => (key.into(), None),
        };
        self.reindex(&key, old.as_ref(), Some(&value));
        let entry = Entry { uid: uid.into(), version, generation, heard_at: Instant::now(), value };
        self.entries.insert(key, entry);
        Some(old)
    }

    /// Removes the object, unless a later version is known. Gives what it removed.
    pub fn remove(&mut self, id: &Identity) -> Option<T> {
        if self.tombstones.len() == self.tombstones.capacity() {
            self.tombstones.retain(|_, (at, _)| at.elapsed() < TOMBSTONE_KEPT);
        }
        let last = self.tombstones.get(&*id.uid).map_or(0, |&(_, last)| last);
        self.tombstones.insert(id.uid.as_str().into(), (Instant::now(), id.version.max(last)));
        let known = self.entries.get(&*id.key)?;
        if *known.uid != id.uid || known.version > id.version {
            return None;
        }
        let (key, old) = self.entries.remove_entry(&*id.key)?;
        self.reindex(&key, Some(&old.value), None);
        Some(old.value)
    }

    /// The objects of a namespace that were last heard of before this time.
    pub fn unheard_of_since(&self, time: Instant, namespace: &str) -> Vec<Identity> {
        let silent =
            self.entries.iter().filter(|(key, it)| it.heard_at < time && is_in(key, namespace));
        silent.map(|(key, entry)| entry.identity(key)).collect()
    }

    fn reindex(&mut self, key: &Arc<str>, old: Option<&T>, new: Option<&T>) {
        let terms = |value: &T| self.terms.iter().flat_map(|terms| terms(value)).collect();
        let [old, new]: [BTreeSet<_>; 2] = [old, new].map(|it| it.map(terms).unwrap_or_default());
        self.index.update(key, &old, &new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store() -> Store<&'static str> {
        let mut store = Store::default();
        store.index_by(|value| vec![Term::of(value)]);
        store
    }

    fn id(key: &str, uid: &str, version: u64) -> Identity {
        Identity { key: key.into(), uid: uid.into(), version, generation: None }
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_own_write() {
        let mut store = store();
        store.put(id("m", "u", 9), "written", None);
        assert_eq!(store.put(id("m", "u", 8), "watched", None), None);
        assert_eq!((store.find("written"), store.find("watched")), (vec!["written"], vec![]));
    }

    #[test]
    fn a_late_reply_does_not_bring_a_deleted_object_back() {
        let mut store = store();
        store.remove(&id("m", "u", 10));
        store.put(id("m", "u", 9), "ghost", None);
        assert_eq!(store.get("m"), None);
    }

    #[test]
    fn an_object_that_left_the_selector_and_came_back_stays_whichever_is_heard_first() {
        let mut store = store();
        store.remove(&id("m", "u", 10));
        store.put(id("m", "u", 11), "back", None);
        assert_eq!(store.remove(&id("m", "u", 10)), None);
        assert_eq!(store.get("m"), Some(&"back"));
    }

    #[test]
    fn the_deletion_of_a_namesake_removes_nothing() {
        let mut store = store();
        store.put(id("m", "new", 9), "new", None);
        assert_eq!(store.remove(&id("m", "old", u64::MAX)), None);
        assert_eq!(store.get("m"), Some(&"new"));
    }

    #[test]
    fn a_read_overrules_what_was_heard_before_it_began_and_nothing_later() {
        let mut store = store();
        let early = Some(Instant::now());
        store.put(id("changed", "a", 90), "before", None);
        store.remove(&id("deleted", "b", u64::MAX));
        let late = Some(Instant::now() + Duration::from_millis(1));
        for (read_at, expected) in [(early, 0), (late, 2)] {
            store.put(id("changed", "a", 5), "restored", read_at);
            store.put(id("deleted", "b", 6), "restored", read_at);
            assert_eq!(store.find("restored").len(), expected);
        }
        store.put(id("deleted", "b", 7), "edited since", None);
        assert_eq!(store.get("deleted"), Some(&"edited since"));
    }

    #[test]
    fn a_listing_overrules_the_past_but_not_writes_made_meanwhile() {
        let mut store = store();
        store.put(id("restored", "a", 90), "before", None);
        store.put(id("unchanged", "b", 3), "same", None);
        store.put(id("deleted", "c", 4), "gone", None);
        let began = Instant::now();
        store.put(id("created", "d", 7), "ours", None);
        store.put(id("restored", "a", 5), "after", Some(began));
        store.put(id("unchanged", "b", 3), "same", Some(began));
        assert_eq!(store.unheard_of_since(began, ""), [id("deleted", "c", 4)]);
        assert_eq!(store.get("restored"), Some(&"after"));
    }
}
