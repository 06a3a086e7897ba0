//! The stored objects of one kind, and a controller's copy of them.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use machine_api::{
    Machine, MachineSet, deployment::MachineDeployment, health_check::MachineHealthCheck,
    ipam::Claim,
};
use machine_plan::node::Node;

pub trait Object: Clone {
    fn name(&self) -> &str;
    fn id(&self) -> &str;
    fn version(&self) -> u64;
    fn set_version(&mut self, version: usize);
}

macro_rules! objects {
    ($($kind:ty),*) => {$(
        impl Object for $kind {
            fn name(&self) -> &str {
                self.metadata.name.as_deref().expect("a name")
            }

            fn id(&self) -> &str {
                self.metadata.uid.as_deref().unwrap_or_default()
            }

            fn version(&self) -> u64 {
                self.metadata.resource_version.as_ref().and_then(|v| v.parse().ok()).expect("a version")
            }

            fn set_version(&mut self, version: usize) {
                self.metadata.resource_version = Some(version.to_string());
            }
        }
    )*};
}
objects!(Machine, MachineSet, MachineDeployment, MachineHealthCheck, Claim);

impl Object for Node {
    fn name(&self) -> &str {
        &self.name
    }

    fn id(&self) -> &str {
        &self.uid
    }

    fn version(&self) -> u64 {
        self.resource_version.parse().expect("a version")
    }

    fn set_version(&mut self, version: usize) {
        self.resource_version = version.to_string();
    }
}

/// What the API server holds, and each change that it has ever told of.
pub struct Table<T> {
    pub rows: BTreeMap<String, Arc<T>>,
    /// With whether the object still exists.
    log: Vec<(Arc<T>, bool)>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), log: Vec::new() }
    }
}

impl<T: Object> Table<T> {
    pub fn all(&self) -> impl Iterator<Item = &Arc<T>> {
        self.rows.values()
    }

    /// Grows with every change.
    pub fn revision(&self) -> usize {
        self.log.len()
    }

    /// The object as it is now, and not a namesake.
    pub fn present(&self, of: &T) -> Option<Arc<T>> {
        self.rows.get(of.name()).filter(|row| row.id() == of.id()).cloned()
    }

    pub fn put(&mut self, mut object: T) -> Arc<T> {
        object.set_version(self.log.len() + 1);
        let object = Arc::new(object);
        self.log.push((object.clone(), true));
        self.rows.insert(object.name().into(), object.clone());
        object
    }

    pub fn remove(&mut self, name: &str) {
        self.log.extend(self.rows.remove(name).map(|row| (row, false)));
    }

    pub fn retain(&mut self, stays: impl Fn(&T) -> bool) {
        let gone = self.rows.extract_if(.., |_, row| !stays(row));
        self.log.extend(gone.map(|(_, row)| (row, false)));
    }
}

/// As `controller-kit/runtime/src/store.rs`: the watch and replies both go in, and the newer version wins.
/// So a watch that lags replays what is no longer so only for objects that no reply has told of.
pub struct View<T> {
    pub rows: BTreeMap<String, Arc<T>>,
    /// The old and new versions of what has changed, until their workers have been woken.
    pub news: Vec<Arc<T>>,
    /// The watch delivers nothing before this time.
    pub stalled_until: Timestamp,
    tombstones: Vec<String>,
    cursor: usize,
}

impl<T: Object> View<T> {
    pub fn of(table: &Table<T>) -> Self {
        Self {
            rows: table.rows.clone(),
            news: table.all().cloned().collect(),
            stalled_until: Timestamp::MIN,
            tombstones: Vec::new(),
            cursor: table.log.len(),
        }
    }

    /// The watch has expired, and the changes that it had yet to deliver are never seen.
    pub fn relist(&mut self, table: &Table<T>) {
        let old = std::mem::replace(self, Self::of(table));
        self.news.extend(old.rows.into_values());
    }

    pub fn has_backlog(&self, table: &Table<T>) -> bool {
        self.cursor < table.log.len()
    }

    /// Takes in one event, if there is one to be had.
    pub fn follow(&mut self, table: &Table<T>, now: Timestamp) -> bool {
        let event = table.log.get(self.cursor).filter(|_| self.stalled_until <= now);
        match event {
            Some((object, true)) => self.put(object),
            Some((object, false)) => self.remove(object),
            None => return false,
        }
        self.cursor += 1;
        true
    }

    /// Reads the object of this name, or takes the one of this UID out.
    pub fn refresh(&mut self, table: &Table<T>, of: &T) {
        match table.rows.get(of.name()) {
            Some(object) => self.put(object),
            None => self.remove(of),
        }
    }

    /// Reads each object that passes the test, whether as it is stored or as it is cached.
    pub fn read(&mut self, table: &Table<T>, test: impl Fn(&T) -> bool) {
        let stored = table.all().filter(|object| test(object));
        let cached = self.rows.values().filter(|object| test(object));
        for object in Vec::from_iter(stored.chain(cached).cloned()) {
            self.refresh(table, &object);
        }
    }

    pub fn put(&mut self, object: &Arc<T>) {
        let is_news =
            |known: &Arc<T>| !Arc::ptr_eq(known, object) && known.version() < object.version();
        if self.rows.get(object.name()).is_none_or(is_news)
            && !self.tombstones.iter().any(|uid| uid == object.id())
        {
            self.news.extend(self.rows.insert(object.name().into(), object.clone()));
            self.news.push(object.clone());
        }
    }

    fn remove(&mut self, object: &T) {
        self.tombstones.push(object.id().into());
        if self.rows.get(object.name()).is_some_and(|known| known.id() == object.id()) {
            self.news.extend(self.rows.remove(object.name()));
        }
    }
}
