//! How a worker learns that it has reason to look again.
//!
//! Each object has a worker of its own, so there is no shared queue of keys. Any number of wake-ups that
//! come while a worker is busy count as one.

use std::{collections::HashMap, sync::Arc};

use tokio::sync::{mpsc, watch};

use crate::Informer;

/// Wakes workers. It carries the `metadata.generation` of their object, if they have one.
#[derive(Clone, Default)]
pub struct Trigger(watch::Sender<Option<i64>>);

impl Trigger {
    pub fn wake(&self) {
        self.0.send_modify(|_| ());
    }

    pub fn subscribe(&self) -> Wakeups {
        Wakeups(self.0.subscribe())
    }
}

/// The receiving end of a [`Trigger`].
#[derive(Clone)]
pub struct Wakeups(watch::Receiver<Option<i64>>);

impl Wakeups {
    /// Forgets the wake-ups so far, since the worker is about to look. False once its object has gone.
    pub fn clear(&mut self) -> bool {
        self.0.mark_unchanged();
        self.0.has_changed().is_ok()
    }

    /// Waits for a wake-up, or for the object to go.
    pub async fn next(&mut self) {
        let _ = self.0.changed().await;
    }

    pub(crate) fn generation(&self) -> Option<i64> {
        *self.0.borrow()
    }

    /// Waits until the object no longer has this generation, or has gone.
    pub(crate) async fn edited(&mut self, generation: Option<i64>) {
        let _ = self.0.wait_for(|now| *now != generation).await;
    }
}

/// The object that a worker is for. A later object of the same name gets another worker.
#[derive(Clone)]
pub struct WorkItem<T> {
    /// `namespace/name`, or `/name` for a cluster-scoped object.
    pub key: Arc<str>,
    pub uid: Arc<str>,
    pub wakeups: Wakeups,
    pub cache: Informer<T>,
}

impl<T: Clone> WorkItem<T> {
    /// The object as it is now, or `None` once it has gone.
    pub fn get(&self) -> Option<T> {
        self.cache.store().get_with_uid(&self.key, &self.uid).cloned()
    }
}

/// An object that has no worker yet: its key, its UID, and that worker's wake-ups.
pub(crate) type Arrival = (Arc<str>, Arc<str>, Wakeups);

/// The triggers of one kind's workers, by key, each with its object's UID.
pub(crate) struct Workers {
    triggers: HashMap<Arc<str>, (Arc<str>, Trigger)>,
    arrivals: mpsc::UnboundedSender<Arrival>,
}

impl Workers {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Arrival>) {
        let (arrivals, receiver) = mpsc::unbounded_channel();
        (Self { triggers: HashMap::new(), arrivals }, receiver)
    }

    /// Wakes the object's worker, or asks for one.
    pub fn changed(&mut self, key: &str, uid: &str, generation: Option<i64>) {
        match self.triggers.get(key) {
            Some((known, trigger)) if **known == *uid => drop(trigger.0.send_replace(generation)),
            _ => {
                let trigger = Trigger(watch::Sender::new(generation));
                let (key, uid) = (Arc::<str>::from(key), Arc::<str>::from(uid));
                let _ = self.arrivals.send((key.clone(), uid.clone(), trigger.subscribe()));
                self.triggers.insert(key, (uid, trigger));
            }
        }
    }

    /// Dropping the trigger ends the worker.
    pub fn removed(&mut self, key: &str) {
        self.triggers.remove(key);
    }

    pub fn wake(&self, key: &str) {
        self.triggers.get(key).inspect(|(_, trigger)| trigger.wake());
    }

    pub fn wake_where(&self, test: impl Fn(&str) -> bool) {
        self.triggers.iter().filter(|(key, _)| test(key)).for_each(|(_, (_, it))| it.wake());
    }
}
