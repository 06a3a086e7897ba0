//! The one loop that every reconciler runs in.
//!
//! ```text
//! reconcile ─┬─ done ───> wait for a wake-up or the time it named ─> debounce ─┬─> reconcile
//!            ├─ stale ────────────────────────────────────────────> debounce ─┤
//!            └─ failed ───────────────────────────────────────────> back off ─┘
//! ```

use std::{
    convert::Infallible,
    panic::AssertUnwindSafe,
    pin::pin,
    task::Poll,
    time::{Duration, Instant},
};

use futures::FutureExt;
use jiff::Timestamp;
use kit_plan::time::{after, backoff};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::Instrument;

use crate::{Failure, Informer, Trigger, Wakeups, WorkItem};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const DEBOUNCE: Duration = Duration::from_millis(100);
/// A reconciler whose planning is costly waits this many times as long as it takes, up to a limit.
const DEBOUNCE_PER_PLANNING: u32 = 100;
const LONGEST_DEBOUNCE: Duration = Duration::from_secs(2);

/// Brings one thing to the state that it should be in.
#[expect(async_fn_in_trait, reason = "each reconciler's own type says whether its future is Send")]
pub trait Reconciler {
    /// Failures in a row are retried after twice as long each time, up to this.
    const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

    /// Looks at the cache, and acts. [`Failure::Stale`] is no failure: it asks for another look.
    async fn reconcile(&mut self) -> Result<Requeue, Failure>;

    /// How long changes are gathered before the next look. `usual` is 100 ms, or more if planning is
    /// costly, so that it takes about 1% of the time.
    fn debounce(&self, usual: Duration) -> Duration {
        usual
    }
}

/// When a reconciler wants to be called again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requeue {
    OnChange,
    /// At this time, or on a change before it.
    At(Timestamp),
    /// After this long and no sooner, whatever changes.
    Pause(Duration),
}

impl Requeue {
    /// After this long, or on a change before it.
    pub fn after(delay: Duration) -> Self {
        Self::At(after(Timestamp::now(), delay))
    }
}

impl From<Option<Timestamp>> for Requeue {
    fn from(time: Option<Timestamp>) -> Self {
        time.map_or(Self::OnChange, Self::At)
    }
}

/// Calls the reconciler whenever there is reason to, until its object has gone.
pub async fn drive<R: Reconciler>(mut wakeups: Wakeups, mut reconciler: R) {
    let mut failures = 0;
    while wakeups.clear() {
        let generation = wakeups.generation();
        let (outcome, planning) = time_first_poll(reconciler.reconcile()).await;
        let usual = (planning * DEBOUNCE_PER_PLANNING).clamp(DEBOUNCE, LONGEST_DEBOUNCE);
        let mut delay = reconciler.debounce(usual);
        let streak = std::mem::take(&mut failures);
        match outcome {
            Ok(Requeue::OnChange) => wakeups.next().await,
            Ok(Requeue::At(time)) => tokio::select! {
                () = wakeups.next() => {}
                () = sleep_until(Some(time)) => {}
            },
            Ok(Requeue::Pause(pause)) => {
                sleep(pause.max(delay)).await;
                continue;
            }
            Err(Failure::Stale) => {}
            Err(error) => {
                failures = streak + 1;
                delay = backoff(FIRST_BACKOFF, R::LONGEST_BACKOFF, failures);
                tracing::warn!(%error, "cannot reconcile; trying again in {delay:?}");
            }
        }
        // An edit of the object's spec ends the delay, since a person is waiting for its effect.
        let _ = timeout(delay, wakeups.edited(generation)).await;
    }
}

/// Also gives how long `work` ran before it first had to wait. A reconciler spends that time planning.
async fn time_first_poll<F: Future>(work: F) -> (F::Output, Duration) {
    let mut work = pin!(work);
    let began = Instant::now();
    let first = futures::poll!(&mut work);
    let elapsed = began.elapsed();
    match first {
        Poll::Ready(output) => (output, elapsed),
        Poll::Pending => (work.await, elapsed),
    }
}

/// Gives every object of a kind its own task, which runs `work` in a span with the object's name.
pub async fn for_each_object<T, W, F>(cache: &Informer<T>, work: W) -> Infallible
where
    T: Clone + Send + 'static,
    W: Fn(WorkItem<T>) -> F + Clone + Send + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    let mut arrivals = cache.arrivals();
    // Dropping the set ends the tasks, so none outlives the leader's term.
    let mut tasks = JoinSet::new();
    loop {
        tokio::select! {
            Some((key, uid, wakeups)) = arrivals.recv() => {
                let object = key.trim_start_matches('/');
                let span = tracing::error_span!("reconcile", kind = cache.kind().kind, object);
                let item = WorkItem { key, uid, wakeups, cache: cache.clone() };
                let work = work.clone();
                tasks.spawn(restart_after_panic(move || work(item.clone())).instrument(span));
            }
            Some(_) = tasks.join_next() => {}
        }
    }
}

/// Drives a reconciler that is for no one object. After a panic, `make` gives another.
pub async fn singleton<R: Reconciler>(
    name: &'static str,
    trigger: &Trigger,
    mut make: impl FnMut() -> R,
) -> Infallible {
    let span = tracing::error_span!("reconcile", object = name);
    restart_after_panic(|| drive(trigger.subscribe(), make())).instrument(span).await;
    unreachable!("a reconciler runs for as long as its trigger exists")
}

/// A worker's state is lost with it, which is as safe as a restart of the process.
async fn restart_after_panic<F: Future<Output = ()>>(mut work: impl FnMut() -> F) {
    for panics in 1.. {
        if AssertUnwindSafe(work()).catch_unwind().await.is_ok() {
            return;
        }
        let delay = backoff(Duration::from_secs(1), Duration::from_secs(60), panics);
        tracing::error!("a worker has panicked; starting it again in {delay:?}");
        sleep(delay).await;
    }
}

/// Sleeps until `time`, or for ever.
pub async fn sleep_until(time: Option<Timestamp>) {
    let Some(time) = time else { return std::future::pending().await };
    let delay = Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
    // The timer rounds to milliseconds, and waking early would plan the same wait again.
    sleep(delay + Duration::from_millis(1)).await;
}

#[cfg(test)]
mod tests;
