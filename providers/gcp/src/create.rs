//! Create: one insert, followed until its instance is real.
//!
//! Nothing is read before the insert. Names are unique in a zone and the request's ID is the
//! attempt's, so a second insert is either replayed or refused.

use std::sync::Arc;

use actuator_api::{Error, ErrorKind, Instance, InstanceState, Result};
use google_cloud_compute_v1::model::{Image, Instance as Vm, Operation, guest_os_feature::Type};

use crate::{
    balancers,
    client::Change,
    errors,
    names::{self, NAME_RULE},
    report,
    site::{Checkpoint, Insert, Seen, Site, is_done},
    update,
};

/// A recent look at a zone, shared by all the Machines that wait there.
pub struct Zone {
    inserts: Vec<Operation>,
    instances: Vec<Vm>,
}

pub async fn create(site: &mut Site<'_>) -> Result<Instance> {
    if let Some(insert) = site.record.insert.clone() {
        return follow(site, &insert).await.map_err(errors::not_the_spec);
    }
    let request = match prepare(site).await {
        Ok(request) => request,
        Err(error) => return refused(site, error).await,
    };
    site.call.check_time().map_err(Error::with_nothing_made)?;
    balancers::record_wanted(site);
    site.save()?;
    let operation = match site.compute.change(&request).await? {
        Ok(operation) => operation,
        Err(refusal) if refusal.is_certain() => return refused(site, refusal.into()).await,
        Err(refusal) => return Err(refusal.into()),
    };
    let (name, target) = (operation.name.clone(), operation.target_id);
    site.record.insert = name.map(|operation| Insert { operation, target });
    site.save()?;
    if !is_done(&operation) {
        return Ok(site.inserting());
    }
    ended(site, Some(operation)).await.map_err(errors::not_the_spec)
}

async fn prepare(site: &Site<'_>) -> Result<Change> {
    let name = &site.call.machine.name;
    if !names::is_name(name) {
        let why = format!("metadata.name: no instance can be called {name:?}; {NAME_RULE}");
        return Err(ErrorKind::InvalidSpec.because(why));
    }
    let translation = site.translation();
    let mut is_uefi = true;
    if let Some(path) = translation.image_to_inspect() {
        let inspect = async {
            let image: Image = site.compute.require("disks", &path).await?;
            Ok(image.guest_os_features.iter().any(|f| f.r#type == Some(Type::UefiCompatible)))
        };
        let key = (site.compute.login.clone(), path.clone());
        is_uefi = site.compute.gcp.is_uefi.get(key, inspect).await?;
    }
    Change::post("the insert", site.zonal(&["instances"]))
        .query("requestId", site.call.token("insert"))
        .body(&translation.instance(is_uefi)?)
}

/// The shared look may be stale, so it counts only where it shows this insert or its instance.
async fn follow(site: &mut Site<'_>, insert: &Insert) -> Result<Instance> {
    let (compute, Checkpoint { project, zone, .. }) = (&site.compute, &site.record);
    let look = async {
        let inserts = compute.inserts(project, zone).await?;
        Ok(Arc::new(Zone { inserts, instances: compute.instances_in(project, zone).await? }))
    };
    let zone = compute.gcp.zones.get((compute.login.clone(), site.zonal(&[])), look).await?;
    if zone.inserts.iter().any(|operation| operation.name.as_ref() == Some(&insert.operation)) {
        return Ok(site.inserting());
    }
    let made = zone.instances.iter().find(|vm| vm.id == insert.target && site.owns(vm));
    if let Some(vm) = made.filter(|vm| !report::may_be_inserting(vm)) {
        return found(site, vm).await;
    }
    match compute.get(&site.zonal(&["operations", &insert.operation])).await? {
        Some(operation) if !is_done(&operation) => Ok(site.inserting()),
        operation => ended(site, operation).await,
    }
}

/// The insert is over, or so old that it is forgotten.
async fn ended(site: &mut Site<'_>, operation: Option<Operation>) -> Result<Instance> {
    let operation = operation.unwrap_or_default();
    match (site.look().await?, errors::of_operation(&operation)) {
        (Seen::Ours(vm), None) => found(site, &vm).await,
        // What a failed insert leaves is not to be trusted; an older instance is.
        (Seen::Ours(vm), Some(cause))
            if vm.id != operation.target_id || errors::is_name_taken(&cause) =>
        {
            found(site, &vm).await
        }
        (Seen::Inserting, _) => Ok(site.inserting()),
        (_, Some(cause)) => Ok(report::failed(cause, &operation, &site.call.machine)),
        // Someone has deleted it already, and its request's ID would only be replayed.
        (_, None) => Ok(Instance { state: InstanceState::Terminated, ..Instance::default() }),
    }
}

/// This call has made nothing, but the Machine may have an instance all the same: one whose image
/// has since been deleted, say.
async fn refused(site: &mut Site<'_>, error: Error) -> Result<Instance> {
    let is_taken = errors::is_name_taken(&error);
    let seen = match error.kind {
        ErrorKind::Throttled => Seen::Nothing,
        ErrorKind::NotAuthorised => site.look().await.unwrap_or(Seen::Nothing),
        _ => site.look().await.map_err(errors::not_the_spec)?,
    };
    let error = match seen {
        Seen::Ours(vm) => return found(site, &vm).await,
        Seen::Inserting => return Ok(site.inserting()),
        Seen::Foreign => ErrorKind::Conflict.because(format!(
            "zone {} has an instance called {} that is not this Machine's",
            site.record.zone, site.call.machine.name
        )),
        Seen::Nothing if is_taken => return Err(error),
        Seen::Nothing | Seen::Nowhere => error,
    };
    if site.is_new {
        // A mended spec may name another zone.
        site.call.save_checkpoint(&Checkpoint::default())?;
    }
    Err(error.with_nothing_made())
}

/// Load balancers are left to Update, so that trouble with one cannot hold the provider ID back.
async fn found(site: &mut Site<'_>, vm: &Vm) -> Result<Instance> {
    balancers::record_wanted(site);
    site.save()?;
    let instance = site.report(vm);
    if let Some(change) = update::labels(site, vm)? {
        let what = site.start(change).await.map_err(errors::not_the_spec)?;
        return Ok(site.waiting(instance, what));
    }
    let setup_complete = site.record.pools.is_empty() && !site.record.group;
    Ok(Instance { setup_complete, ..instance })
}
