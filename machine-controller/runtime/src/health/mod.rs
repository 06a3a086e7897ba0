//! The workers of health checks.

mod external;
mod fresh;
mod metrics;
mod worker;

use std::sync::Arc;

pub(crate) use self::metrics::encode_metrics;
use crate::{Controller, cache::health::FORMS};

pub(crate) async fn serve(controller: Arc<Controller>) {
    let turn = Arc::default();
    let staffed = FORMS.map(|form| {
        let (controller, turn) = (&controller, &turn);
        let work = move |job| worker::work(controller.clone(), Arc::clone(turn), form, job);
        controller.cache.health.jobs(form).staff(work)
    });
    futures::future::join_all(staffed).await;
}
