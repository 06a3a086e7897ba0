//! What a guest with cloud-init is given, as cloud-init itself reads it.

use std::collections::BTreeMap;

use actuator_api::{AddressKind, ClaimedAddress, ErrorKind, Request};
use base64::{Engine, prelude::BASE64_STANDARD};
use fake_vsphere::texts;
use serde_json::{Value, json};
use test_cloud::{MULTIPART, set_generated_user_data, set_user_data};

use crate::rig::{CLONE, Rig};

const RECONFIGURE: &str = "ReconfigVM_Task";
/// `#cloud-config\n`, compressed.
const GZIP: &str = "H4sIAAAAAAAAA1NOzskvTdFNzs9Ly0znAgAFVrO4DgAAAA==";

/// What cloud-init makes of the requests that came between the last clone and its power-on.
async fn read_by_cloud_init(rig: &Rig, request: &Request) -> Value {
    let log = rig.cloud.log().await;
    let since = log.iter().rposition(|it| it.name == CLONE).unwrap();
    let mut guestinfo = BTreeMap::new();
    for exchange in log[since..].iter().take_while(|it| it.name != "PowerOnMultiVM_Task") {
        let path = match &*exchange.name {
            CLONE => "spec/config/extraConfig",
            RECONFIGURE => "spec/extraConfig",
            _ => continue,
        };
        let all = |part| texts(&exchange.body, &format!("{path}/{part}"));
        guestinfo.extend(all("key").into_iter().zip(all("value")));
    }
    assert!(!guestinfo.keys().any(|key| key.contains("ignition") || key.contains("afterburn")));
    let macs = rig.cloud.property(&request.machine.name, "config.hardware", "/device/macAddress");
    let macs = macs.await.unwrap().into_iter();
    let nics: BTreeMap<_, _> = macs.zip(["ens192", "ens224", "ens256"]).collect();
    let given = json!({"guestinfo": guestinfo, "nics": nics});
    test_cloud::python("cloud-init", "read_guestinfo.py", &given).await.unwrap()
}

#[tokio::test]
async fn each_format_arrives_with_the_host_name_and_no_vapp_options() {
    let rig = Rig::start().await;
    let (script, config) = ("text/x-shellscript", "text/cloud-config");
    for (name, bytes, parts) in [
        ("script", "\u{feff}#!/bin/sh\r\ntrue\r\n".into(), vec![script]),
        ("123", "#cloud-config\ntimezone: UTC\n".into(), vec![config]),
        ("multipart", MULTIPART.into(), vec![config, script]),
        ("encoded", BASE64_STANDARD.encode(MULTIPART).into(), vec![config, script]),
        ("gzip", BASE64_STANDARD.decode(GZIP).unwrap(), vec![config]),
    ] {
        let mut request = rig.machine(name, json!({})).await;
        set_user_data(&mut request, bytes);
        rig.served.provision(&mut request).await.unwrap();
        let uid = &request.machine.uid;
        let expected =
            json!({"instanceId": uid, "hostname": name, "parts": parts, "interfaces": null});
        assert_eq!(read_by_cloud_init(&rig, &request).await, expected);
        assert_eq!(rig.cloned("spec/config/vAppConfigRemoved").await, ["true"]);
    }
    rig.running("ignition", json!({})).await;
    assert_eq!(rig.cloned("spec/config/vAppConfigRemoved").await, [""; 0]);
    rig.finish().await;
}

#[tokio::test]
async fn each_nic_gets_its_addresses_before_the_vm_first_runs() {
    let rig = Rig::start().await;
    let pool = json!({"group": "ipam.example", "resource": "ippools", "name": "v4"});
    let devices = json!([
        {
            "networkName": "VM Network",
            "gateway": "2001:db8::1",
            "ipAddrs": ["192.0.2.10/24", "2001:DB8::10/64"],
            "nameservers": ["192.0.2.53", "2001:db8::53"],
        },
        {"networkName": "DC0_DVPG0", "addressesFromPools": [pool]},
        {"networkName": "DC0_DVPG0"},
    ]);
    let mut request = rig.machine("m", json!({"network": {"devices": devices}})).await;
    set_generated_user_data(&mut request, MULTIPART);
    request.machine.claimed_addresses =
        vec![ClaimedAddress::parse("1-0", "198.51.100.9", 26, "198.51.100.1").unwrap()];
    rig.cloud.fail_task(RECONFIGURE, "ConcurrentAccess").await;
    rig.served.provision(&mut request).await.unwrap_err();
    assert_eq!(rig.cloud.calls("PowerOnMultiVM_Task").await, [""; 0]);

    rig.served.provision(&mut request).await.unwrap();
    let expected = json!({
        "ens192": ["192.0.2.10/24", "2001:db8::10/64", "gateway 2001:db8::1", "dns 192.0.2.53", "dns 2001:db8::53"],
        "ens224": ["198.51.100.9/26", "0.0.0.0/0 via 198.51.100.1"],
        "ens256": ["dhcp4"],
    });
    assert_eq!(read_by_cloud_init(&rig, &request).await["interfaces"], expected);
    rig.finish().await;
}

#[tokio::test]
async fn user_data_that_cannot_arrive_makes_nothing() {
    let rig = Rig::start().await;
    for (bytes, words) in [
        (vec![b'#'; 786_433], "is 1048580 bytes; guestinfo, in base64, takes at most 1048576"),
        (b"#!/bin/sh\n\xff".into(), "is not UTF-8"),
    ] {
        let mut request = rig.machine("m", json!({})).await;
        set_generated_user_data(&mut request, bytes);
        let error = rig.create(&mut request).await.unwrap_err();
        assert!(error.message.contains(&format!("JoinConfig join {words}")), "{error}");
        assert_eq!((error.kind, error.nothing_made), (ErrorKind::Unavailable, true));
    }
    assert_eq!(rig.news().await, []);
}

#[tokio::test]
async fn a_guests_host_name_is_reported_only_if_it_is_its_own() {
    let rig = Rig::start().await;
    let mut request = rig.running("m", json!({})).await;
    for (claimed, is_reported) in [("m", true), ("m.example.com", true), ("master-0", false)] {
        rig.cloud.set("m", "guest.hostName", claimed).await.unwrap();
        let addresses = rig.update(&mut request).await.addresses;
        assert_eq!(
            addresses.contains(&AddressKind::Hostname.at(claimed)),
            is_reported,
            "{claimed}"
        );
    }
}
