//! Create: clone, join the group, give cloud-init the network, power on.
//!
//! A name is unique in its folder, so of two clones for one Machine only one can succeed.

use actuator_api::{Error, ErrorKind, Instance, InstanceState, Power, Result, xml::Element};

use crate::{
    blueprint::BlueprintKey,
    cloud_init::{self, Unstarted},
    guest::Boot,
    request,
    site::{Found, Site},
    vim::Progress,
    vm::Vm,
};

pub async fn create(site: &mut Site<'_>) -> Result<Instance> {
    if site.checkpoint.task.is_some() || site.checkpoint.vm.is_some() {
        return resume(site).await.map_err(Error::not_the_spec);
    }
    match site.find().await.map_err(Error::with_nothing_made)? {
        Found::Own(vm) => start(site, vm).await.map_err(Error::not_the_spec),
        Found::Unreadable => Ok(site.unreadable()),
        Found::Namesake => Err(name_taken(site).with_nothing_made()),
        Found::Nothing => clone(site).await,
    }
}

fn name_taken(site: &Site) -> Error {
    let why = format!("the folder holds a {} that is not this Machine's", site.call.machine.name);
    ErrorKind::Conflict.because(why).with_code("DuplicateName")
}

async fn clone(site: &mut Site<'_>) -> Result<Instance> {
    let call = site.call;
    let plan = site.session.blueprint(&call.spec).await.map_err(Error::with_nothing_made)?;
    let request = request::clone(call, &plan).map_err(Error::with_nothing_made)?;
    let in_time = || call.check_time().map_err(Error::with_nothing_made);
    let task = site.session.start(in_time, request).await.map_err(|error| {
        forget_lookups(site, &error);
        if error.kind == ErrorKind::Unavailable { error } else { error.with_nothing_made() }
    })?;
    site.checkpoint.task = Some(task.id);
    site.checkpoint.template = Some(plan.template.id.id.clone());
    site.save()?;
    Ok(site.cloning())
}

/// The template or the folder may have been replaced since it was looked up.
fn forget_lookups(site: &Site, failure: &Error) {
    if !failure.code.is_empty() && failure.code.parse::<u16>().is_err() {
        site.session.blueprints.forget(&BlueprintKey::of(&site.call.spec));
        site.session.inventory.forget(&());
    }
}

/// An attempt that is known to have cloned never clones again: it ends in a VM, or fails.
async fn resume(site: &mut Site<'_>) -> Result<Instance> {
    let mut cause = ErrorKind::Unavailable.because("the clone has ended, and there is no VM");
    if site.checkpoint.vm.is_none() {
        match site.own_clone().await?.map(|task| task.progress) {
            Some(Progress::Running) => return Ok(site.cloning()),
            Some(Progress::Done(vm)) => site.checkpoint.vm = vm.map(|vm| vm.id),
            Some(Progress::Failed(error)) => cause = error,
            None => {}
        }
    }
    // The name may have gone to an earlier clone of our own, whose reply was lost.
    let may_have_rival = cause.kind == ErrorKind::Conflict && site.may_be_cloning().await?;
    match site.find().await? {
        Found::Own(vm) => start(site, vm).await,
        Found::Unreadable => Ok(site.unreadable()),
        _ if may_have_rival => Ok(site.cloning()),
        _ => {
            forget_lookups(site, &cause);
            site.save()?;
            Ok(Instance::new(InstanceState::Failed(cause), ""))
        }
    }
}

/// The provider ID is held back until the VM runs, since no later call would start it.
async fn start(site: &mut Site<'_>, mut vm: Vm) -> Result<Instance> {
    site.save()?;
    if !site.mark(&vm).await? {
        return Ok(site.creating("vCenter to mark the VM as this Machine's"));
    }
    if !vm.is_on() {
        if !site.session.join_group(&site.call.spec.workspace, &vm.id).await? {
            return Ok(site.creating("the VM to join its group"));
        }
        if !describe_network(site, &vm).await? {
            let what = "the VM's NICs to have MAC addresses, and its metadata to name them";
            return Ok(site.creating(what));
        }
        site.switch(&vm, Power::On, || site.call.check_time()).await?;
        match site.read(&vm.id).await? {
            Some(now) if now.is_on() => vm = now,
            _ => return Ok(site.creating("the VM to power on")),
        }
    }
    Ok(Instance { setup_complete: false, ..site.instance(&vm) })
}

/// Adds the network to cloud-init's metadata. True once it is there, or if none is needed.
async fn describe_network(site: &Site<'_>, vm: &Vm) -> Result<bool> {
    let (boot, machine) = (Boot::of(site.call)?, &site.call.machine);
    if !boot.is_for_cloud_init() || !cloud_init::needs_network(&boot.interfaces) {
        return Ok(true);
    }
    let read = site.session.read(&vm.id, Unstarted::PROPERTIES, |vm| Ok(Unstarted::read(vm)));
    let Some(seen) = read.await? else { return Ok(false) };
    if !seen.lacks_network(machine) {
        return Ok(true);
    }
    let Some(metadata) = seen.with_network(machine, &boot.interfaces) else { return Ok(false) };
    let request = vm.id.call("ReconfigVM_Task").child(Element::new("spec").child(metadata));
    site.session.drive((&vm.id, "network"), || Ok(()), request).await
}
