//! Keeps the autoscaler's capacity annotations on a set or deployment.

use std::time::Duration;

use actuator_api::{OptionalCall, Resources};
use machine_api::{MachineSet, MachineTemplate, deployment::MachineDeployment};
use machine_plan::{Event, backoff, capacity, place::Place};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    Controller,
    api::{Failure, Kind},
    cache::{Held, Indexed, Job, Loose},
    owner::Owner,
};

/// Each change to one of its Machines wakes the worker, and none of those matters here.
const GATHER: Duration = Duration::from_millis(500);
/// While there is no provider, Secret or cluster ID. Looking for them makes no call to a cloud.
const LOOK_AGAIN: Duration = Duration::from_secs(3);

/// A kind that the autoscaler can scale.
pub(crate) trait Scalable: Owner {
    /// `None` if the object is another API's to manage.
    fn template(&self) -> Option<&MachineTemplate>;
}

impl Scalable for MachineSet {
    fn template(&self) -> Option<&MachineTemplate> {
        self.other_authority().is_none().then_some(&self.spec.template)
    }
}

impl Scalable for MachineDeployment {
    fn template(&self) -> Option<&MachineTemplate> {
        Some(&self.spec.template)
    }
}

/// The last call that failed, and when to make it again.
struct Setback {
    place: Place,
    streak: u32,
    retry_at: Instant,
}

pub(crate) async fn work<K: Scalable>(controller: &Controller, mut job: Job)
where
    Held<K>: Indexed,
    Loose<K>: Kind,
{
    let Controller { api, cache, .. } = controller;
    let (mut setback, mut refusals) = (None, 0);
    // Kept, since the object often changes between the answer and the write.
    let mut answer: Option<(Place, Resources)> = None;
    while let Some(Held { object, unreadable }) = K::jobs(controller).read(&mut job) {
        let (meta, mut again_at) = (object.meta(), None);
        let is_live = unreadable.is_none() && meta.deletion_timestamp.is_none();
        if let Some(template) = object.template().filter(|_| is_live)
            && let Some(spec) = &template.spec.provider_spec.value
        {
            let mut offers = capacity::known(meta, spec);
            if offers.is_none() {
                let namespace = meta.namespace.as_deref().unwrap_or_default();
                let place = Place::of_template(namespace, template, &cache.cluster());
                answer = match (answer.filter(|(of, _)| Some(of) == place.as_ref()), place) {
                    (None, Some(place)) => {
                        let offers = ask(controller, &*object, &place, &mut setback).await;
                        offers.map(|offers| (place, offers))
                    }
                    (answer, _) => answer,
                };
                offers = answer.clone().map(|(_, offers)| offers);
                again_at = Some(Instant::now() + LOOK_AGAIN);
            }
            if let Some(patch) = capacity::annotate(meta, spec, offers) {
                match api.patch::<Loose<K>>(meta, &patch).await {
                    Ok(()) | Err(Failure::Stale) => refusals = 0,
                    Err(error) => {
                        tracing::warn!(object = job.key, %error, "cannot annotate its capacity");
                        refusals += 1;
                        sleep(backoff(LOOK_AGAIN, Duration::from_secs(300), refusals)).await;
                    }
                }
                continue;
            }
        }
        match again_at {
            Some(time) => drop(timeout_at(time, job.woken()).await),
            None => job.woken().await,
        }
        sleep(GATHER).await;
    }
}

async fn ask(
    controller: &Controller,
    object: &impl Scalable,
    place: &Place,
    setback: &mut Option<Setback>,
) -> Option<Resources> {
    let last = setback.as_ref().filter(|setback| setback.place == *place);
    if last.is_some_and(|last| Instant::now() < last.retry_at) {
        return None;
    }
    let (provider, access) = controller.cloud.reach(place).await.ok()?;
    let access = access.filter(|_| provider.answers(OptionalCall::Capacity))?;
    let error = match controller.cloud.capacity(access).await {
        Ok(offers) => return Some(offers),
        Err(error) => error,
    };
    let streak = last.map_or(0, |last| last.streak) + 1;
    if streak == 2 {
        let message = format!("The autoscaler cannot scale it from zero: Capacity failed: {error}");
        controller.events.tell(object, Event::warning("CapacityUnknown", message));
    }
    let retry_at =
        Instant::now() + backoff(Duration::from_secs(5), Duration::from_secs(600), streak);
    *setback = Some(Setback { place: place.clone(), streak, retry_at });
    None
}
