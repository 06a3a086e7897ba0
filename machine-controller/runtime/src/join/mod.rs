//! The worker of one JoinConfig. It gathers what the planner judges by, hands the verdict to the
//! Machines through the cache, and keeps the status.

mod requests;
mod rights;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use machine_api::join::JoinConfig;
use machine_plan::join::{self, Joins, Unusable, Verdict};

pub(crate) use self::{
    requests::{approve, delete_token, write_token},
    rights::Rights,
};
use crate::{
    Controller,
    api::Failure,
    cache::{Basis, Held, Job, Loose},
};

/// The reason of a verdict that says nothing of the JoinConfig itself.
const REQUEST_FAILED: &str = "APIRequestFailed";
/// Nothing tells the controller when it is granted a role, so it asks this often until then.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub(crate) async fn work(controller: Arc<Controller>, mut job: Job) {
    let Controller { api, cache, rights, .. } = &*controller;
    while let Some(Held { object: config, unreadable }) = cache.joining.configs.read(&mut job) {
        let verdict = match cache.verdict(&config) {
            Some(Ok(usable)) if rights.are_confirmed() => Ok(usable),
            _ => {
                let basis = cache.basis(&config);
                let verdict = match unreadable {
                    Some(why) => Err(Unusable::new("InvalidSpec", &*why)),
                    None => judge(&controller, &config, &basis).await,
                };
                cache.set_verdict(&config, basis, verdict.clone());
                verdict
            }
        };
        let mut is_settled = rights.are_confirmed()
            && !verdict.as_ref().is_err_and(|unusable| unusable.reason == REQUEST_FAILED);
        if let Some(patch) = join::report(&config, &verdict, Timestamp::now()) {
            match api.patch_status::<Loose<JoinConfig>>(&config.metadata, &patch).await {
                Ok(()) | Err(Failure::Stale) => {}
                Err(error) => {
                    tracing::warn!(join_config = job.key, %error, "cannot update the status");
                    is_settled = false;
                }
            }
        }
        tokio::select! {
            () = job.woken() => {}
            () = tokio::time::sleep(ASK_AGAIN_AFTER), if !is_settled => {}
        }
    }
    cache.forget_verdict(&job.uid);
}

async fn judge(controller: &Controller, config: &JoinConfig, basis: &Basis) -> Verdict {
    let Controller { api, cloud, rights, .. } = controller;
    // First, since Machines that are joining need the key whatever is wrong with the JoinConfig.
    let key = rights.key(api).await;
    let namespace = config.metadata.namespace.as_deref().unwrap_or_default();
    let name = config.metadata.name.as_deref().unwrap_or_default();
    let secret = match basis.secret_version {
        Some(_) => {
            let secret = cloud.read_secret(namespace, name).await;
            Some(secret.map_err(|error| Unusable::new(REQUEST_FAILED, error.message))?)
        }
        None => None,
    };
    join::judge(join::Observed { config, secret, cluster_info: basis.cluster_info.as_deref(), key })
}
