//! What a deletion waits for, what it spares, and what it clears up.

use actuator_api::{ErrorKind, Request};
use actuator_conformance::hooks::{CopyInstance, Vanish};
use fake_ovirt::{Disk, Operation};
use serde_json::json;

use crate::rig::Rig;

/// Deletes, with each of the engine's operations ending only after a call has waited for it.
async fn waits(rig: &Rig, machine: &mut Request) -> Vec<String> {
    rig.cloud.hold_operations(true);
    let mut waits = Vec::new();
    while waits.last().is_none_or(|last| last != "gone") {
        waits.extend([rig.delete(machine).await.unwrap(), rig.delete(machine).await.unwrap()]);
        assert!(waits.len() < 20, "{waits:?}");
        assert!(
            waits[waits.len() - 1] != "gone"
                || rig.cloud.disks().iter().all(|it| it.status == "ok")
        );
        rig.cloud.step();
    }
    rig.cloud.hold_operations(false);
    waits.dedup();
    waits
}

#[tokio::test]
async fn workloads_disks_survive_and_the_templates_copies_do_not() {
    let rig = Rig::start().await;
    let own = rig.running("own", json!({"template_name": "two-disks"})).await;
    for mut machine in [own, rig.inherited("inherited").await] {
        let name = machine.machine.name.clone();
        rig.cloud.attach_disk(&name, "pvc-1").unwrap();
        rig.cloud.attach_disk(&name, &format!("{name}_Disk2")).unwrap();
        let expected = [
            "the VM to power off",
            "other disks to be detached from the VM",
            "the engine to remove the VM's disks",
            "gone",
        ];
        assert_eq!(waits(&rig, &mut machine).await, expected);
    }
    let mut left: Vec<_> = rig.cloud.disks().into_iter().map(|disk| disk.alias).collect();
    left.sort();
    assert_eq!(left, ["inherited_Disk2", "own_Disk2", "pvc-1", "pvc-1"]);
    rig.finish().await;
}

#[tokio::test]
async fn a_protected_vm_runs_on_and_a_disk_that_cannot_be_detached_holds_its_vm() {
    let rig = Rig::start().await;
    let mut machine = rig.running("m", json!({})).await;
    rig.cloud.edit("m", |vm| vm.is_protected = true).unwrap();
    assert!(rig.delete(&mut machine).await.unwrap().contains("delete protection"));
    assert_eq!(rig.cloud.vm("m").unwrap().status, "up");

    rig.cloud.edit("m", |vm| (vm.is_protected, vm.status) = (false, "down")).unwrap();
    let volume = rig.cloud.attach_disk("m", "pvc-1").unwrap();
    rig.cloud.put_disk(Disk { has_snapshots: true, ..volume });
    let error = rig.delete(&mut machine).await.unwrap_err();
    assert!(error.kind == ErrorKind::Conflict && error.message.contains("snapshot"), "{error}");
    assert!(rig.cloud.calls("DELETE vms/*").is_empty());
    rig.finish().await;
}

#[tokio::test]
async fn a_vm_that_is_still_being_made_is_waited_for() {
    let rig = Rig::start().await;
    for (creates, wait) in [(1, "unlock the VM"), (2, "disks are locked")] {
        rig.cloud.hold_operations(true);
        let mut machine = rig.machine("m", json!({})).await;
        for _ in 0..creates {
            rig.cloud.step();
            rig.create(&mut machine).await.unwrap();
        }
        let waits = waits(&rig, &mut machine).await;
        assert!(waits[0].contains(wait) && rig.has_nothing_but_its_tag().await, "{waits:?}");
    }
    rig.finish().await;
}

#[tokio::test]
async fn a_disk_that_the_engine_failed_to_remove_is_removed_unless_another_vm_has_it() {
    let rig = Rig::start().await;
    for mut machine in [rig.running("own", json!({})).await, rig.inherited("inherited").await] {
        rig.cloud.fail_next(Operation::Wipe);
        rig.served.remove(&mut machine, false).await.unwrap();
    }
    assert!(rig.has_nothing_but_its_tag().await && rig.cloud.calls("DELETE disks/*").len() == 2);

    let mut machine = rig.running("vanished", json!({})).await;
    rig.cloud.vanish(&machine).await.unwrap();
    let rescued = rig.cloud.disks().remove(0);
    rig.cloud.put_disk(Disk { vm: Some("a rescue VM".into()), ..rescued });
    assert_eq!(rig.delete(&mut machine).await.unwrap(), "gone");
    assert_eq!(rig.cloud.disks()[0].status, "ok");
    rig.finish().await;
}

#[tokio::test]
async fn a_copy_that_took_the_name_stays_and_so_does_a_loose_copy_of_a_disk() {
    let rig = Rig::start().await;
    let mut machine = rig.running("m", json!({})).await;
    let id = "0b5e0000-0000-4000-8000-000000000001".into();
    rig.cloud.put_disk(Disk { id, vm: None, ..rig.cloud.disks().remove(0) });
    rig.cloud.copy_instance(&machine).await.unwrap();
    rig.cloud.vanish(&machine).await.unwrap();
    rig.cloud.edit("m-copy", |vm| vm.name = "m".into()).unwrap();

    machine.machine.provider_id = None;
    rig.served.remove(&mut machine, false).await.unwrap();
    assert_eq!((rig.cloud.vm("m").map(|vm| vm.status), rig.cloud.disks().len()), (Some("up"), 2));
    rig.finish().await;
}
