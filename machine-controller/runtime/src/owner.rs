//! The worker of a set or a deployment. What it owns and its status are kept side by side, so that a
//! long scale-up shows its progress.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::Resource;
use machine_plan::{backoff, set::Report};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::{
    Controller,
    api::{Failure, Kind},
    cache::{Held, Indexed, Job, Jobs, Loose},
};

const BETWEEN_STATUS_WRITES: Duration = Duration::from_secs(1);
/// Planning reads every Machine of the namespace, so changes are gathered for at least this long.
const GATHER: Duration = Duration::from_millis(100);
/// And for this many times as long as a plan takes, or a large fleet would do nothing else.
const LEISURE: u32 = 100;
const LONGEST_GATHER: Duration = Duration::from_secs(2);

pub(crate) trait Owner: Resource<DynamicType = ()> + Sized {
    fn jobs(controller: &Controller) -> &Jobs<Self>;
    /// Plans, and makes the changes.
    async fn round(&self, controller: &Controller, job: Job) -> Result<(), Failure>;
    /// When the passing of time alone calls for another round.
    fn again_at(&self, controller: &Controller) -> Option<Timestamp>;
    /// `refusal` is why the last round failed.
    fn report(&self, controller: &Controller, refusal: Option<&str>) -> Report;

    /// `usual` is how long changes are gathered before a round, unless this one is in a hurry.
    fn gather(&self, usual: Duration) -> Duration {
        usual
    }
}

struct Worker<'a, K> {
    controller: &'a Controller,
    jobs: &'a Jobs<K>,
    refusal: Mutex<Option<String>>,
    gather: Mutex<Duration>,
}

pub(crate) async fn work<K: Owner>(controller: &Controller, job: Job)
where
    Held<K>: Indexed,
    Loose<K>: Kind,
{
    let (jobs, refusal, gather) = (K::jobs(controller), Mutex::default(), GATHER.into());
    let worker = Worker { controller, jobs, refusal, gather };
    tokio::join!(worker.keep_owned(job.clone()), worker.keep_status(job));
}

impl<K: Owner> Worker<'_, K>
where
    Held<K>: Indexed,
    Loose<K>: Kind,
{
    async fn keep_owned(&self, mut job: Job) {
        let mut failures = 0;
        while let Some(Held { object, unreadable }) = self.jobs.read(&mut job) {
            // Before the round, so that a moment that comes during it is not slept through.
            let again_at = object.again_at(self.controller);
            let outcome = match unreadable {
                None => object.round(self.controller, job.clone()).await,
                Some(_) => Ok(()),
            };
            let is_stale = matches!(outcome, Err(Failure::Stale));
            let refusal = outcome.err().filter(|_| !is_stale).map(|failure| failure.to_string());
            if std::mem::replace(&mut *self.refusal.lock(), refusal.clone()) != refusal {
                self.jobs.wake(&job.key);
            }
            let pause = if let Some(error) = refusal {
                tracing::warn!(kind = &*K::kind(&()), object = job.key, error, "a change failed");
                failures += 1;
                backoff(Duration::from_millis(250), Duration::from_secs(60), failures)
            } else {
                failures = 0;
                if !is_stale {
                    tokio::select! {
                        () = job.woken() => {}
                        () = crate::sleep_until(again_at) => {}
                    }
                }
                object.gather(*self.gather.lock())
            };
            // A person's edit is acted on at once. Timing out is the usual case.
            let _ = timeout(pause, self.jobs.edited(&object, &mut job)).await;
        }
    }

    async fn keep_status(&self, mut job: Job) {
        let Controller { api, events, .. } = self.controller;
        let mut told = None;
        while let Some(Held { object, unreadable }) = self.jobs.read(&mut job) {
            if let Some(why) = &unreadable {
                if told.replace(why.clone()).as_ref() != Some(why) {
                    events.tell_unreadable(&*object, why);
                }
                job.woken().await;
                continue;
            }
            told = None;
            let (refusal, began) = (self.refusal.lock().clone(), Instant::now());
            let report = object.report(self.controller, refusal.as_deref());
            let gather = (began.elapsed() * LEISURE).clamp(GATHER, LONGEST_GATHER);
            *self.gather.lock() = gather;

            let Some(patch) = report.patch else {
                tokio::select! {
                    () = job.woken() => sleep(gather).await,
                    () = crate::sleep_until(report.again_at) => {}
                }
                continue;
            };
            match api.patch_status::<Loose<K>>(object.meta(), &patch).await {
                Ok(()) => report.event.into_iter().for_each(|event| events.tell(&*object, event)),
                Err(Failure::Stale) => {
                    sleep(GATHER).await;
                    continue;
                }
                Err(error) => tracing::warn!(object = job.key, %error, "cannot update the status"),
            }
            sleep(BETWEEN_STATUS_WRITES.max(gather)).await;
        }
    }
}
