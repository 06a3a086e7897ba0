//! The worker of one JoinConfig. It gathers what the planner judges by, hands the verdict to the
//! Machines through the cache, and keeps the status.

mod requests;
mod rights;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kit_plan::{Parsed, Why, meta};
use kit_runtime::{Failure, Reconciler, Requeue, WorkItem, driver::drive, status};
use machine_api::join::JoinConfig;
use machine_plan::join::{self, Joins, Verdict};

pub(crate) use self::{
    requests::{approve, delete_token, write_token},
    rights::Rights,
};
use crate::{Controller, cache::Basis};

/// The reason of a verdict that says nothing of the JoinConfig itself.
const REQUEST_FAILED: &str = "APIRequestFailed";
/// Nothing tells the controller when it is granted a role, so it asks this often until then.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub(crate) async fn work(controller: Arc<Controller>, item: WorkItem<Parsed<JoinConfig>>) {
    let Controller { api, cache, .. } = &*controller;
    let report = |config: &Parsed<JoinConfig>| {
        let verdict = cache.verdict(config);
        verdict.and_then(|verdict| join::report(config, &verdict, Timestamp::now())).into()
    };
    tokio::join!(
        drive(item.wakeups.clone(), Judge { controller: &controller, item: &item }),
        status::keep(api, item.clone(), report),
    );
    cache.forget_verdict(&item.uid);
}

struct Judge<'a> {
    controller: &'a Controller,
    item: &'a WorkItem<Parsed<JoinConfig>>,
}

impl Reconciler for Judge<'_> {
    async fn reconcile(&mut self) -> Result<Requeue, Failure> {
        let Controller { cache, rights, .. } = self.controller;
        let Some(config) = self.item.get() else { return Ok(Requeue::OnChange) };
        if rights.are_confirmed() && matches!(cache.verdict(&config), Some(Ok(_))) {
            return Ok(Requeue::OnChange);
        }
        let basis = cache.basis(&config);
        let verdict = match &config.unreadable {
            Some(why) => Err(Why::new("InvalidSpec", &**why)),
            None => judge(self.controller, &config, &basis).await,
        };
        let is_settled = rights.are_confirmed()
            && !verdict.as_ref().is_err_and(|unusable| unusable.reason == REQUEST_FAILED);
        cache.set_verdict(&config, basis, verdict);
        Ok(if is_settled { Requeue::OnChange } else { Requeue::after(ASK_AGAIN_AFTER) })
    }
}

async fn judge(controller: &Controller, config: &JoinConfig, basis: &Basis) -> Verdict {
    let Controller { api, cache, cloud, rights, .. } = controller;
    // First, since Machines that are joining need the key whatever is wrong with the JoinConfig.
    let key = rights.key(api, cache).await;
    let namespace = meta::namespace(&config.metadata);
    let name = meta::name(&config.metadata);
    let secret = match basis.secret_version {
        Some(_) => {
            let secret = cloud.read_secret(namespace, name).await;
            Some(secret.map_err(|error| Why::new(REQUEST_FAILED, error.message))?)
        }
        None => None,
    };
    join::judge(join::Observed { config, secret, cluster_info: basis.cluster_info.as_deref(), key })
}
