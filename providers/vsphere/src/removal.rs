//! Delete: power off, detach what is not the VM's own, destroy.

use actuator_api::{
    Deletion, ErrorKind, Instance, InstanceState, Power, Result,
    xml::{Element, Find},
};

use crate::{
    devices::{self, DEVICES, Device},
    errors::malformed,
    site::{Found, Site},
    vim::Object,
    vm::Vm,
};

const VMX: &str = "config.files.vmPathName";
const SNAPSHOTS: &str = "layoutEx.snapshot";

pub async fn delete(site: &mut Site<'_>) -> Result<Deletion> {
    if let Found::Own(vm) = site.find().await?
        && let Some(what) = destroy(site, &vm).await?
    {
        return Ok(in_progress(site, site.instance(&vm), what));
    }
    if site.checkpoint.clones_until.is_none() {
        site.own_clone().await?;
    }
    // A Machine that came with its VM has had no clone.
    let may_have_cloned = site.call.attempt.number > 0 || site.call.machine.provider_id.is_none();
    if may_have_cloned && site.may_be_cloning().await? {
        site.save()?;
        let what = "clones that are under way to end, since one may be this Machine's";
        return Ok(in_progress(site, Instance::default(), what));
    }
    // After the tasks, or a clone could end unseen between the two.
    Ok(match site.find().await? {
        Found::Own(vm) => in_progress(site, site.instance(&vm), "vCenter to destroy the VM"),
        Found::Unreadable => Deletion::InProgress(site.unreadable()),
        Found::Namesake | Found::Nothing => Deletion::Gone,
    })
}

fn in_progress(site: &Site, instance: Instance, what: &str) -> Deletion {
    let instance = Instance { state: InstanceState::Deleting, ..instance };
    Deletion::InProgress(instance.waiting(what, site.session.poll))
}

/// Gives what it waits for, unless the VM is destroyed.
async fn destroy(site: &Site<'_>, vm: &Vm) -> Result<Option<&'static str>> {
    let session = &site.session;
    if !vm.is_off() {
        site.switch(vm, Power::Off, || Ok(())).await?;
    }
    // OpenShift's VMs have no record of their disks.
    let made = vm.disks_made.unwrap_or(1 + site.call.spec.data_disks.len());
    let read = |now: &Object| {
        let all = Device::all(now);
        if all.is_empty() {
            return Err(malformed("devices for the VM"));
        }
        let foreign = devices::foreign_disks(&all, &vm.name, now.text(VMX), made);
        // A snapshot keeps its hold on a disk that is detached, and would take it along.
        let held = now.items(SNAPSHOTS).into_iter().flat_map(|snapshot| snapshot.all("disk/key"));
        let mut held = held.filter_map(|key| key.text()?.parse::<i32>().ok());
        let is_own = |key| all.iter().any(|d| d.key == key) && foreign.iter().all(|d| d.key != key);
        if !held.all(is_own) {
            let why =
                "a snapshot of the VM holds a disk that is not the VM's own; delete the snapshot";
            return Err(ErrorKind::Conflict.because(why));
        }
        let removals: Vec<Element> = foreign.into_iter().map(Device::removal).collect();
        Ok((now.text("runtime.powerState") == "poweredOff", removals))
    };
    match session.read(&vm.id, &["runtime.powerState", VMX, DEVICES, SNAPSHOTS], read).await? {
        None => Ok(None),
        Some((false, _)) => Ok(Some("the VM to power off")),
        // vCenter destroys every attached disk with the VM. The next call sees whether these are off.
        Some((true, removals)) if !removals.is_empty() => {
            let detach =
                vm.id.call("ReconfigVM_Task").child(Element::new("spec").children(removals));
            session.drive((&vm.id, "detach"), || Ok(()), detach).await?;
            Ok(Some("workloads' disks to be detached"))
        }
        Some((true, _)) => {
            let destroy = vm.id.call("Destroy_Task");
            let is_done = session.drive((&vm.id, "destroy"), || Ok(()), destroy).await?;
            Ok((!is_done).then_some("vCenter to destroy the VM"))
        }
    }
}
