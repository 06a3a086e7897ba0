//! `validate`, on other people's manifests, on our example, and on specs that break a rule.

use actuator_api::{Actuator, Context, Severity};
use anyhow::Result;
use serde_json::json;
use test_cloud::{merged, validate};

use crate::{
    fields::{confidential, trusted},
    rig::Rig,
};

#[test]
fn the_corpus_is_valid_and_its_oddities_are_named() -> Result<()> {
    let Some(corpus) = lab::corpus() else { return Ok(()) };
    let expected = [
        ("ocs-ci-machineset.yaml", "sshPrivateKey: unknown field"),
        ("wmco-windows-machineset.yaml", "looks like a placeholder"),
    ];
    assert_eq!(std::fs::read_dir(corpus.join("azure"))?.count(), expected.len());
    for (file, warning) in expected {
        let (is_valid, said) = validate("actuator-azure", &corpus.join("azure").join(file))?;
        assert!(is_valid && said.contains(warning), "{file}: {said}");
    }
    Ok(())
}

#[test]
fn the_example_draws_no_message() -> Result<()> {
    let example = lab::repo_root().join("examples/azure/machine-set.yaml");
    let (is_valid, said) = validate("actuator-azure", &example)?;
    assert!(is_valid && !said.contains("warning"), "{said}");
    Ok(())
}

#[tokio::test]
async fn each_broken_rule_is_one_error_at_its_field() -> Result<()> {
    let rig = Rig::start().await?;
    let disk = json!({"nameSuffix": "a", "diskSizeGB": 4, "lun": 0, "deletionPolicy": "Delete"});
    let second = merged(disk.clone(), json!({"nameSuffix": "b", "lun": 1}));
    let disks = |changes| json!({"dataDisks": [disk, merged(second.clone(), changes)]});
    let ultra = json!({"managedDisk": {"storageAccountType": "UltraSSD_LRS"}});
    let whole = json!({"securityEncryptionType": "DiskWithVMGuestState"});
    let sealed = json!({"osDisk": {"managedDisk": {"securityProfile": whole}}});
    let at_host = json!({"securityProfile": {"encryptionAtHost": true}});
    let many: serde_json::Map<_, _> = (0..48).map(|n| (n.to_string(), json!(""))).collect();
    for (changes, path) in [
        (json!({"vnet": ""}), "vnet"),
        (json!({"subnet": "/subscriptions/s/subnets/a"}), "subnet"),
        (json!({"zone": "1", "availabilitySet": "a"}), "availabilitySet"),
        (json!({"image": {"sku": ""}}), "image.sku"),
        (json!({"osDisk": {"diskSizeGB": 32768}}), "osDisk.diskSizeGB"),
        (json!({"osDisk": {"osType": "Plan9"}}), "osDisk.osType"),
        (
            json!({"osDisk": {"diskSettings": {"ephemeralStorageLocation": "Local"}}}),
            "osDisk.cachingType",
        ),
        (disks(json!({"nameSuffix": "A"})), "dataDisks[1].nameSuffix"),
        (disks(json!({"nameSuffix": "b-"})), "dataDisks[1].nameSuffix"),
        (disks(json!({"lun": 0})), "dataDisks[1].lun"),
        (disks(json!({"diskSizeGB": 3})), "dataDisks[1].diskSizeGB"),
        (disks(json!({"deletionPolicy": ""})), "dataDisks[1].deletionPolicy"),
        (
            disks(merged(ultra.clone(), json!({"cachingType": "ReadOnly"}))),
            "dataDisks[1].cachingType",
        ),
        (merged(disks(ultra), json!({"ultraSSDCapability": "Disabled"})), "ultraSSDCapability"),
        (merged(trusted(), sealed.clone()), "securityProfile.settings.securityType"),
        (merged(merged(confidential(), sealed), at_host), "securityProfile.encryptionAtHost"),
        (json!({"diagnostics": {"boot": {}}}), "diagnostics.boot.storageAccountType"),
        (json!({"spotVMOptions": {"maxPrice": "cheap"}}), "spotVMOptions.maxPrice"),
        (json!({"sshPublicKey": "ssh-rsa AAAA"}), "sshPublicKey"),
        (json!({"capacityReservationGroupID": "group"}), "capacityReservationGroupID"),
        (json!({"tags": {"a/b": ""}}), "tags.a/b"),
        (json!({"tags": {"A": "", "a": ""}}), "tags.a"),
        (json!({"tags": many}), "tags"),
    ] {
        let spec = rig.spec(changes).to_string();
        let problems = rig.served.client.validate(&spec, &Context::default()).await?.problems;
        assert_eq!(problems.of(Severity::Error).map(|it| &*it.path).collect::<Vec<_>>(), [path]);
    }
    assert!(rig.cloud.log().is_empty());
    Ok(())
}
