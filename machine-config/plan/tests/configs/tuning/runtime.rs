//! ContainerRuntimeConfigs.

use super::*;
use crate::{layout::EXTRA, world::file};

#[test]
fn a_container_runtime_config_reaches_cri_o_and_says_that_containerd_has_no_use_for_it() {
    let set = |world: &mut World, given: Value| {
        put(world, Kind::Runtime, "given", json!({"containerRuntimeConfig": given}))
    };
    let dropin = |field: &str| format!("/etc/crio/crio.conf.d/01-ctrcfg-{field}");
    let mut world = with_openshifts_base();
    set(
        &mut world,
        json!({"pidsLimit": 2048, "logLevel": "debug", "logSizeMax": "50Mi", "overlaySize": "8Gi"}),
    );
    says(&world, Kind::Runtime, "given", "Success", "");
    for (field, line) in [
        ("pidsLimit", "pids_limit = 2048"),
        ("logLevel", "log_level = \"debug\""),
        ("logSizeMax", "log_size_max = 52428800"),
    ] {
        assert_eq!(text(&world, &dropin(field)), format!("[crio]\n  [crio.runtime]\n    {line}\n"));
    }
    let storage = "[storage]\ndriver = \"overlay\"\n[storage.options]\nsize = \"8GiB\"\n[storage.options.overlay]\n";
    assert_eq!(text(&world, STORAGE), storage);
    world.config(
        "50-mine",
        "worker",
        file("/etc/crio/crio.conf.d/50-mine", "[crio.runtime]%0Apids_limit=-1"),
    );
    world.settle();
    says(&world, Kind::Runtime, "given", "Failure", "pidsLimit: is overridden");
    for (given, why) in [
        (json!({"pidsLimit": 10}), "pidsLimit: must be a whole number from 20"),
        (json!({"logSizeMax": "8Ki"}), "must be more than 8Ki"),
        (json!({"overlaySize": "-1G"}), "overlaySize: must be a size"),
        (json!({"logLevel": "a\"\n[b]"}), "logLevel: must be one of"),
        (
            json!({"additionalImageStores": [{"path": "/a"}]}),
            "additionalImageStores: is not supported",
        ),
    ] {
        set(&mut world, given);
        says(&world, Kind::Runtime, "given", "Failure", why);
    }

    let mut world = on_kubeadm();
    set(&mut world, json!({"defaultRuntime": "crun", "overlaySize": "10G", "logSizeMax": "0"}));
    says(&world, Kind::Runtime, "given", "Failure", "Node a: it runs containerd");
    assert_eq!(paths(&world), [""; 0]);
    join(
        &mut world,
        "a",
        &kubeadm(&[(EXTRA, "KUBELET_EXTRA_ARGS=--container-runtime-endpoint=/run/crio/crio.sock")]),
    );
    says(&world, Kind::Runtime, "given", "Success", "");
    assert_eq!(paths(&world), ["defaultRuntime", "overlaySize"].map(dropin));
}
