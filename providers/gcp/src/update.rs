//! Exists and Update. Update makes one change at a time, and looks again when it is done.

use actuator_api::{Instance, Presence, Result};
use google_cloud_compute_v1::model::{Instance as Vm, InstancesSetLabelsRequest};

use crate::{
    balancers,
    client::Change,
    site::{Seen, Site},
};

pub async fn exists(site: &Site<'_>) -> Result<Presence> {
    Ok(match site.look().await? {
        Seen::Ours(vm) => Presence::Present(site.report(&vm)),
        Seen::Inserting => Presence::Present(site.inserting()),
        Seen::Nothing | Seen::Nowhere | Seen::Foreign => Presence::Absent,
    })
}

pub async fn update(site: &mut Site<'_>) -> Result<Presence> {
    let pending = site.pending().await?;
    let vm = match site.look().await? {
        Seen::Ours(vm) => vm,
        Seen::Inserting => return Ok(Presence::Present(site.inserting())),
        Seen::Nothing | Seen::Nowhere | Seen::Foreign => return Ok(Presence::Absent),
    };
    let waiting = match pending {
        Some(what) => Some(what),
        None => reconcile(site, &vm).await?,
    };
    Ok(Presence::Present(match waiting {
        Some(what) => site.waiting(site.report(&vm), what),
        None => Instance { setup_complete: true, ..site.report(&vm) },
    }))
}

/// Starts the next change, if one is needed, and says what there is to wait for.
async fn reconcile(site: &mut Site<'_>, vm: &Vm) -> Result<Option<String>> {
    let has_news = balancers::record_wanted(site);
    site.save()?;
    let change = match labels(site, vm)? {
        Some(change) => Some(change),
        // A pool is stored before it is joined, so that a lost reply cannot hide the membership.
        None if has_news => return Ok(Some("its load balancers to be recorded".into())),
        None => balancers::reconcile(site, vm).await?,
    };
    match change {
        Some(change) => site.start(change).await.map(Some),
        None => Ok(None),
    }
}

/// Adds and corrects labels, the UID among them. Any others may be someone else's, and stay.
pub fn labels(site: &Site<'_>, vm: &Vm) -> Result<Option<Change>> {
    let mut labels = vm.labels.clone();
    labels.extend(site.translation().instance_labels());
    if labels == vm.labels {
        return Ok(None);
    }
    let request = InstancesSetLabelsRequest::new()
        .set_labels(labels)
        .set_or_clear_label_fingerprint(vm.label_fingerprint.clone());
    let path = site.zonal(&["instances", &site.call.machine.name, "setLabels"]);
    Change::post("its labels to be set", path).body(&request).map(Some)
}
