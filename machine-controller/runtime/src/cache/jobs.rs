//! Objects that each have a worker, and the means to wake it.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use kube::Resource;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};

use super::store::{Identity, Indexed, Store};

/// An object that has a worker, as cached.
#[derive(Debug)]
pub(crate) struct Held<K> {
    pub object: Arc<K>,
    pub unreadable: Option<Arc<str>>,
}

impl<K> Clone for Held<K> {
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), unreadable: self.unreadable.clone() }
    }
}

/// The care of one object. A namesake with another UID is another job.
#[derive(Clone)]
pub(crate) struct Job {
    pub key: String,
    pub uid: String,
    bell: watch::Receiver<()>,
}

impl Job {
    /// Waits until something that the worker sees has changed since it last read its object.
    pub async fn woken(&mut self) {
        // An error means that the object has gone, which the worker is about to find.
        let _ = self.bell.changed().await;
    }
}

pub(crate) struct Jobs<K> {
    store: Mutex<Store<Held<K>>>,
    bells: Mutex<HashMap<String, (String, watch::Sender<()>)>>,
    unclaimed: Mutex<VecDeque<Job>>,
    posted: Notify,
}

impl<K> Default for Jobs<K> {
    fn default() -> Self {
        Self {
            store: Mutex::default(),
            bells: Mutex::default(),
            unclaimed: Mutex::default(),
            posted: Notify::new(),
        }
    }
}

impl<K: Resource> Jobs<K>
where
    Held<K>: Indexed,
{
    pub fn store(&self) -> MutexGuard<'_, Store<Held<K>>> {
        self.store.lock()
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.store().iter().map(|(_, held)| held.object.clone()).collect()
    }

    pub fn all_in(&self, namespace: &str) -> Vec<Arc<K>> {
        let store = self.store();
        let all = store.iter().map(|(_, held)| &held.object);
        all.filter(|object| object.meta().namespace.as_deref() == Some(namespace))
            .cloned()
            .collect()
    }

    /// The job's object; `None` once the job is over.
    pub fn read(&self, job: &mut Job) -> Option<Held<K>> {
        job.bell.has_changed().ok()?;
        job.bell.mark_unchanged();
        self.store()
            .get(&job.key)
            .filter(|held| held.object.meta().uid.as_ref() == Some(&job.uid))
            .cloned()
    }

    /// Whether the job's object is still there, with the spec that `object` has.
    pub fn is_unedited(&self, object: &K, job: &mut Job) -> bool {
        self.read(job).is_some_and(|now| now.object.meta().generation == object.meta().generation)
    }

    /// Waits until that is no longer so.
    pub async fn edited(&self, object: &K, job: &mut Job) {
        while self.is_unedited(object, job) {
            job.woken().await;
        }
    }

    /// Gives every object a worker, for as long as it exists.
    pub async fn staff<W>(&self, work: impl Fn(Job) -> W) -> std::convert::Infallible
    where
        W: Future<Output: Send> + Send + 'static,
    {
        let mut workers = tokio::task::JoinSet::new();
        loop {
            tokio::select! {
                job = self.new_job() => drop(workers.spawn(work(job))),
                Some(ended) = workers.join_next() => {
                    // A worker that panicked has dropped its job, which the next change hands out anew.
                    if let Err(error) = ended {
                        tracing::error!(%error, "a worker has crashed");
                    }
                }
            }
        }
    }

    /// The next object that has no worker yet.
    async fn new_job(&self) -> Job {
        loop {
            if let Some(job) = self.unclaimed.lock().pop_front() {
                return job;
            }
            self.posted.notified().await;
        }
    }

    pub fn wake(&self, key: &str) {
        if let Some((_, bell)) = self.bells.lock().get(key) {
            bell.send_replace(());
        }
    }

    /// Wakes the workers of a namespace, or all for `None`.
    pub fn wake_all(&self, namespace: Option<&str>) {
        for (key, (_, bell)) in self.bells.lock().iter() {
            if namespace.is_none_or(|namespace| key.split('/').next() == Some(namespace)) {
                bell.send_replace(());
            }
        }
    }

    /// As [`Store::put`], and wakes the object's worker or posts the job.
    pub(super) fn put(&self, id: Identity, held: Held<K>) -> Option<Option<Held<K>>> {
        let (key, uid) = (id.key.clone(), id.uid.clone());
        let old = self.store().put(id, held)?;
        let mut bells = self.bells.lock();
        if !bells.get(&key).is_some_and(|(known, bell)| *known == uid && bell.send(()).is_ok()) {
            let (sender, bell) = watch::channel(());
            bells.insert(key.clone(), (uid.clone(), sender));
            self.unclaimed.lock().push_back(Job { key, uid, bell });
            self.posted.notify_one();
        }
        Some(old)
    }

    pub(super) fn remove(&self, id: &Identity) -> Option<Held<K>> {
        let old = self.store().remove(id)?;
        self.bells.lock().remove(&id.key);
        Some(old)
    }
}
