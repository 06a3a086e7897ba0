//! Finds out a set's or deployment's condition `CanLaunch`, which the object's status writer then stores.

use std::{sync::Arc, time::Duration};

use actuator_api::Validation;
use jiff::Timestamp;
use kit_plan::{Parsed, Report, meta};
use kit_runtime::{Failure, Reconciler, Requeue, WorkItem, driver::drive};
use machine_plan::{
    Digest,
    can_launch::{self, Observed, Outcome, Reporter, Step},
};
use parking_lot::Mutex;

use crate::{
    Controller,
    capacity::{DEBOUNCE, LOOK_AGAIN},
    cloud::Check,
    templated::Templated,
};

/// One object's condition, shared by the worker here and the status writer.
pub(crate) struct CanLaunch<K> {
    item: WorkItem<Parsed<K>>,
    reporter: Mutex<Reporter>,
    /// Whether the last leader saw a launch from the present spec that overruled the provider's check.
    inherits_launch: bool,
}

impl<K: Templated> CanLaunch<K> {
    /// `None` if the object has gone. Call it before the status is first written.
    pub fn new(item: &WorkItem<Parsed<K>>) -> Option<Self> {
        let object = item.get()?.object;
        let is_edited = object.observed_generation() != object.meta().generation;
        let reporter =
            Reporter::new(object.template(), &object.conditions(), is_edited, Timestamp::now());
        let inherits_launch = reporter.rests_on_launch();
        Some(Self { item: item.clone(), reporter: Mutex::new(reporter), inherits_launch })
    }

    pub async fn work(&self, controller: &Controller) {
        let inherits_launch = self.inherits_launch;
        let worker =
            Worker { controller, own: self, inherits_launch, validation: None, check: None };
        drive(self.item.wakeups.clone(), worker).await;
    }

    pub fn amend(&self, parsed: &Parsed<K>, report: &mut Report) {
        let object = &*parsed.object;
        if parsed.unreadable.is_none() && object.is_active() {
            let mut reporter = self.reporter.lock();
            reporter.follow(object.template(), Timestamp::now());
            reporter.amend(report, &object.conditions(), object.meta());
        }
    }
}

struct Worker<'a, K> {
    controller: &'a Controller,
    own: &'a CanLaunch<K>,
    /// Applies to the first question alone, since any other has new inputs.
    inherits_launch: bool,
    validation: Option<(Digest, Arc<Validation>)>,
    /// Kept even while the provider is down, so that its return costs no second call.
    check: Option<Arc<Check>>,
}

impl<K: Templated> Reconciler for Worker<'_, K> {
    async fn reconcile(&mut self) -> Result<Requeue, Failure> {
        let cloud = &self.controller.cloud;
        let CanLaunch { item, reporter, .. } = self.own;
        loop {
            let Some(object) = item.get().and_then(Parsed::readable).filter(|it| it.is_active())
            else {
                self.check = None;
                return Ok(Requeue::OnChange);
            };
            let now = Timestamp::now();
            reporter.lock().follow(object.template(), now);
            let mut again_at = None;
            let outcome = match self.plan(&object) {
                Step::Validate(route, spec) => {
                    let key = route.key;
                    match cloud.providers.validate(route.provider, key, spec, route.context).await {
                        Ok(validation) => self.validation = Some((key, validation)),
                        Err(_) => return Ok(Requeue::after(LOOK_AGAIN)),
                    }
                    continue;
                }
                Step::Show(outcome) => {
                    self.check.take_if(|_| outcome != Outcome::Unchanged);
                    outcome
                }
                Step::Check(question) => {
                    let has_launched = std::mem::take(&mut self.inherits_launch)
                        && reporter.lock().rests_on_launch();
                    let check = self.check.insert(cloud.check(question, has_launched));
                    let inquiry = check.inquiry.lock();
                    again_at = inquiry.due();
                    inquiry.outcome()
                }
            };
            if reporter.lock().take(outcome, now) {
                item.cache.wake(&item.key);
            }
            return Ok(again_at.into());
        }
    }

    fn debounce(&self, _: Duration) -> Duration {
        DEBOUNCE
    }
}

impl<K: Templated> Worker<'_, K> {
    fn plan(&self, object: &K) -> Step {
        let Controller { cache, cloud, .. } = self.controller;
        if object.is_history(cache) {
            return Step::Show(Outcome::NotAsked);
        }
        let namespace = meta::namespace(object.meta());
        can_launch::next(Observed {
            namespace,
            template: object.template(),
            providers: &cloud.providers.seen(),
            cluster: &cache.cluster(),
            validation: self.validation.as_ref(),
            secret_version: &|name| cache.secret_version(namespace, name),
            join_config: &|name| can_launch::join_config(&**cache, namespace, name),
        })
    }
}
