//! What the engine is asked for.

use actuator_api::{
    Actuator, ClusterId, ErrorKind, SecretPurpose,
    xml::{self, Find},
};
use fake_ovirt::seed;
use serde_json::{Value, json};
use test_cloud::{MULTIPART, set_generated_user_data, set_user_data};

use crate::rig::{Rig, with_keys};

/// Checks the last request for a VM. A path ends in `@` for an ID, and null means "left out".
fn assert_asked(rig: &Rig, clone: &str, expected: Value) {
    let request = rig.cloud.calls("POST vms").pop().unwrap();
    let document = xml::parse(&request.body).unwrap();
    for (path, value) in expected.as_object().unwrap() {
        let nodes = document.root_element().all(path.trim_end_matches('@'));
        let texts =
            nodes.iter().map(|it| if path.ends_with('@') { it.attribute("id") } else { it.text() });
        let texts: Vec<_> = texts.map(Option::unwrap_or_default).collect();
        assert_eq!(texts, Vec::from_iter(value.as_str()), "{path} in {}", request.body);
    }
    assert_eq!(request.query["clone"], clone);
}

#[tokio::test]
async fn a_server_a_desktop_and_a_high_performance_vm_are_asked_for_as_specified() {
    let rig = Rig::start().await;
    let machine = rig.running("server", json!({})).await;
    let vm = rig.cloud.vm("server").unwrap();
    let mark =
        format!("millwright.dev/cluster=test-x7k2p&machine={}&vm={}", machine.machine.uid, vm.id);
    let expected = json!({
        "comment": mark,
        "type": "server",
        "template@": seed::TEMPLATE,
        "cpu/topology/cores": "4",
        "cpu/mode": null,
        "memory": "17179869184",
        "memory_policy": null,
        "placement_policy/affinity": "migratable",
        "initialization/host_name": "server",
        "disk_attachments/disk_attachment/disk/format": null,
    });
    assert_asked(&rig, "true", expected);
    assert_eq!(Vec::from_iter(vm.nics.into_values()), [("nic1".into(), seed::PROFILE.into())]);
    assert_eq!((vm.groups.len(), vm.consoles.len(), vm.is_pinned), (1, 2, false));
    assert!(vm.tags.contains("test-x7k2p") && rig.cloud.disks()[0].bytes == 120 << 30);

    let typed = json!({
        "type": "desktop",
        "instance_type_id": seed::INSTANCE_TYPE,
        "cpu": null,
        "memory_mb": null,
        "network_interfaces": [],
        "os_disk": {"size_gb": 1},
    });
    let desktop = rig.running("desktop", typed).await;
    let expected = json!({
        "instance_type@": seed::INSTANCE_TYPE,
        "cpu": null,
        "memory": null,
        "disk_attachments/disk_attachment/disk/format": "cow",
    });
    assert_asked(&rig, "false", expected);
    let changes = ["PUT disks/*", "DELETE vms/*/nics/*"].map(|name| rig.cloud.calls(name).len());
    assert_eq!(changes, [1, 1], "a disk never shrinks, and the template's NICs stay");
    for (machine, cpus, gib) in [(machine, 4, 16), (desktop, 2, 8)] {
        let offer = rig.served.client.capacity(machine.scope).await.unwrap();
        assert_eq!(
            (offer.cpus, offer.memory_bytes >> 30, &*offer.architecture),
            (cpus, gib, "amd64")
        );
    }

    let fast = json!({
        "type": "high_performance",
        "auto_pinning_policy": "resize_and_pin",
        "hugepages": 1_048_576,
        "guaranteed_memory_mb": 1024,
        "sparse": false,
        "format": "raw",
        "storage_domain_id": seed::BLOCK_DOMAIN,
        "cluster_id": seed::CLUSTER.to_uppercase(),
        "network_interfaces": [{"vnic_profile_id": seed::OTHER_PROFILE}, {"vnic_profile_id": seed::PROFILE}],
    });
    rig.running("fast", fast).await;
    let expected = json!({
        "cpu/mode": "host_passthrough",
        "cpu/topology/cores": "4",
        "memory_policy/guaranteed": "1073741824",
        "memory_policy/ballooning": "false",
        "soundcard_enabled": "false",
        "console/enabled": "true",
        "placement_policy/affinity": "user_migratable",
        "placement_policy/hosts/host@": seed::HOST,
        "custom_properties/custom_property/value": "1048576",
        "disk_attachments/disk_attachment/disk/sparse": "false",
        "disk_attachments/disk_attachment/disk/storage_domains/storage_domain@": seed::BLOCK_DOMAIN,
    });
    assert_asked(&rig, "true", expected);
    let vm = rig.cloud.vm("fast").unwrap();
    assert_eq!((vm.nics.len(), vm.consoles.len(), vm.is_pinned), (2, 0, true));
    assert_eq!(rig.refused(), [""; 0]);
    rig.finish().await;
}

#[tokio::test]
async fn awkward_text_stays_text_in_bodies_and_searches() {
    let rig = Rig::start().await;
    let names = json!({
        "template_name": "it's <an> \"image\" & more",
        "affinity_groups_names": [seed::AWKWARD_GROUP, "compute", "compute"],
    });
    let ignition = "{\"a\": \"</custom_script> ]]> &amp; 'é'\",\r\n\t\"b\": 1}";
    // To the engine's search, this name means "unset".
    let machine = rig.machine("null", names).await;
    let mut machine = with_keys(&machine, SecretPurpose::UserData, &[("userData", ignition)]);
    machine.scope.context.cluster_id = ClusterId::new("a' or name=*; <b> & \"c\"");
    rig.served.provision(&mut machine).await.unwrap();
    assert_asked(&rig, "true", json!({"initialization/custom_script": ignition}));
    assert_eq!(rig.cloud.vm("null").unwrap().groups.len(), 2);

    rig.running("bystander", json!({})).await;
    let rows = rig.served.client.list(machine.scope.clone()).await.unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row.machine_name)), ["null"]);
    (machine.machine.provider_id, machine.attempt.number) = (None, 0);
    rig.served.remove(&mut machine, false).await.unwrap();
    assert!(rig.cloud.vm("null").is_none() && rig.cloud.vm("bystander").is_some());
    assert_eq!(rig.refused(), [""; 0]);
    rig.finish().await;
}

#[tokio::test]
async fn what_the_engine_would_garble_goes_on_a_nocloud_cd_rom() {
    let rig = Rig::start().await;
    let largest = format!("#!/bin/sh\n{}", "#".repeat(8182));
    for (name, text) in
        [("largest", &*largest), ("multipart", MULTIPART), ("marked", "#cloud-config\n---\na: 1\n")]
    {
        let mut machine = rig.machine(name, json!({})).await;
        set_generated_user_data(&mut machine, text);
        rig.served.provision(&mut machine).await.unwrap();
        let expected = json!({
            "initialization": null,
            "payloads/payload/type": "cdrom",
            "payloads/payload/volume_id": "cidata",
        });
        assert_asked(&rig, "true", expected);
        let body = rig.cloud.calls("POST vms").pop().unwrap().body;
        let document = xml::parse(&body).unwrap();
        let files = document.root_element().all("payloads/payload/files/file").into_iter();
        let files =
            files.map(|it| ["name", "content"].map(|part| it.at(part).unwrap().text().unwrap()));
        let identity =
            json!({"instance-id": rig.cloud.vm(name).unwrap().id, "local-hostname": name});
        assert_eq!(
            Vec::from_iter(files),
            [["meta-data", &identity.to_string()], ["user-data", text]]
        );
    }

    let mut machine = rig.machine("m", json!({})).await;
    set_user_data(&mut machine, largest + "#");
    let error = rig.create(&mut machine).await.unwrap_err();
    assert!(
        error.message.ends_with("own is 8193 bytes; an oVirt payload takes at most 8192"),
        "{error}"
    );
    assert_eq!((error.kind, error.nothing_made), (ErrorKind::Unavailable, true));

    set_user_data(&mut machine, "#cloud-config\n\na: 1");
    rig.served.provision(&mut machine).await.unwrap();
    let expected =
        json!({"initialization/custom_script": "#cloud-config\n\na: 1", "payloads": null});
    assert_asked(&rig, "true", expected);
    rig.finish().await;
}
