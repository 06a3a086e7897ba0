//! The command line, which needs no libvirt: `validate` on other people's manifests and on mistakes.

use std::path::Path;

use actuator_conformance::Subject;
use serde_json::json;

use crate::rig::changed;

const EXAMPLE: &str = "examples/libvirt/machine-set.yaml";

/// Whether it is valid, and the messages about its spec.
fn validate(file: &Path) -> (bool, Vec<String>) {
    let (is_valid, output) = test_cloud::validate("actuator-libvirt", file).unwrap();
    (is_valid, output.lines().filter(|line| line.contains("value.")).map(Into::into).collect())
}

#[test]
fn the_example_draws_no_message() {
    assert_eq!(validate(&lab::repo_root().join(EXAMPLE)), (true, vec![]));
}

#[test]
fn the_corpus_has_addresses_that_are_no_cidr() {
    let Some(corpus) = lab::corpus() else { return };
    for file in ["libvirt/machine.yaml", "libvirt/machine-set.yaml"] {
        let (is_valid, messages) = validate(&corpus.join(file));
        let rule = "networkInterfaceAddress: \"192.168.124.12\" is not an IPv4 CIDR";
        assert!(!is_valid && messages.len() == 1 && messages[0].contains(rule), "{messages:?}");
    }
}

#[test]
fn each_mistake_is_one_message_at_its_field() {
    let example = Subject::read(&lab::repo_root().join(EXAMPLE)).unwrap().spec;
    let file = tempfile::NamedTempFile::new().unwrap();
    for (field, value, is_error) in [
        ("uri", json!(null), true),
        ("uri", json!("qemu+ext:///system"), true),
        ("domainMemory", json!(-1), true),
        ("domainVcpu", json!(0), true),
        ("ignition", json!(null), true),
        ("ignition.userDataSecret", json!(""), true),
        ("volume.poolName", json!("a\0"), true),
        ("volume.baseVolumeID", json!(""), true),
        ("volume.volumeSize", json!("20GB"), true),
        ("networkInterfaceName", json!(""), true),
        ("networkInterfaceAddress", json!("10.0.0.0/28"), true),
        ("ignKey", json!("worker.ign"), false),
        ("cloudInit", json!({}), false),
    ] {
        let spec = changed(example.clone().into(), json!({field: value}));
        let machine = json!({
            "apiVersion": "machine.openshift.io/v1beta1",
            "kind": "Machine",
            "metadata": {"name": "m"},
            "spec": {"providerSpec": {"value": spec}},
        });
        std::fs::write(&file, machine.to_string()).unwrap();
        let (is_valid, messages) = validate(file.path());
        let is_at_field = messages.len() == 1 && messages[0].contains(&format!("value.{field}: "));
        assert!(is_at_field && is_valid != is_error, "{field}: {messages:?}");
    }
}

#[test]
#[cfg(not(feature = "libvirt"))]
fn a_build_without_libvirt_says_so_when_asked_to_serve() {
    let dir = tempfile::tempdir().unwrap();
    let listen = format!("--listen=unix://{}/s", dir.path().display());
    let program = lab::binary("actuator-libvirt").unwrap();
    let output = std::process::Command::new(program).args(["serve", &listen]).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.contains("--features"), "{message}");
}
