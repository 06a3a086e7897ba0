//! KubeletConfigs' settings.

use super::*;
use crate::{
    layout::{EXTRA, SETTINGS},
    world::{file, ignition},
};

const GENERATED: &str = "99-worker-generated-kubelet";

#[test]
fn a_kubeadm_node_gets_only_what_was_given_and_success_comes_once_it_has_that() {
    let mut world = on_kubeadm();
    put(&mut world, Kind::Kubelet, "pods", json!({"kubeletConfig": {"maxPods": 7}, "logLevel": 4}));
    assert_eq!((paths(&world), world.rendered("worker").units.len()), (vec![SETTINGS.into()], 0));
    assert_eq!(settings(&world, SETTINGS), json!({"maxPods": 7, "logging": {"verbosity": 4}}));
    says(&world, Kind::Kubelet, "pods", "Waiting", "pool worker is rolling it out");
    roll_out(&mut world);
    says(&world, Kind::Kubelet, "pods", "Success", "in force in the pools worker");

    for (flag, path) in [("--max-pods 9", "kubeletConfig.maxPods"), ("-v=2", "logLevel")] {
        join(&mut world, "a", &kubeadm(&[(EXTRA, &format!("KUBELET_EXTRA_ARGS={flag}"))]));
        says(
            &world,
            Kind::Kubelet,
            "pods",
            "Failure",
            &format!("Node a: spec.{path}: is overridden by the kubelet's flag"),
        );
    }
}

#[test]
fn a_pool_of_unknown_kind_is_left_alone_and_says_so() {
    let mut world = bare_pool();
    let plain = world.target("worker");
    let is_left_alone = |world: &World, why: &str| {
        says(world, Kind::Kubelet, "pods", "Failure", why);
        world.says("worker", "RenderDegraded", why);
        assert_eq!(world.target("worker"), plain);
    };
    set(&mut world, "pods", json!({"maxPods": 7}));
    is_left_alone(&world, "the kind of its nodes is not known");
    join(&mut world, "odd", &disk(&[]));
    is_left_alone(&world, "Node odd: its kind is not known");
    let old = json!({"metadata": {"annotations": {names::LAYOUT: json!(Layout::find(&kubeadm(&[]))).to_string()}},
        "status": {"nodeInfo": {"kubeletVersion": "v1.29.4+vendor"}}});
    world.put(Kind::Node, "odd", old);
    world.settle();
    is_left_alone(&world, "Node odd: its kubelet is 1.29");

    // In a mixed pool, only the Nodes that it can reach are given it.
    join(&mut world, "a", &kubeadm(&[]));
    let configs = Vec::from_iter(world.cluster().nodes.iter().map(|it| it.desired().to_owned()));
    assert_eq!(configs, [world.target("worker"), plain]);
    says(&world, Kind::Kubelet, "pods", "Failure", "Node odd: its kubelet is 1.29");
    world.says("worker", "NodeDegraded", "a KubeletConfig cannot reach it");
}

#[test]
fn a_pool_keeps_its_kind_while_it_is_empty_or_its_daemons_are_silent() {
    let mut world = on_kubeadm();
    set(&mut world, "pods", json!({"maxPods": 7}));
    let target = world.target("worker");
    world.remove(Kind::Node, "a");
    world.settle();
    world.node("silent", &["worker"]);
    world.settle();
    assert_eq!(world.target("worker"), target);
    set(&mut world, "pods", json!({"maxPods": 8}));
    assert_eq!(settings(&world, SETTINGS), json!({"maxPods": 8}));
}

#[test]
fn nothing_replaces_a_kubeadm_nodes_kubeconfig_or_unit() {
    let unit = |mut unit: Value| {
        unit["name"] = "kubelet.service".into();
        ignition(json!({"systemd": {"units": [unit]}}))
    };
    let dropin = |name: &str| unit(json!({"dropins": [{"name": name, "contents": "[Service]"}]}));
    for (spec, why) in [
        (file(WHOLE, "a"), "is a kubeconfig on this node"),
        (unit(json!({"contents": "[Service]"})), "would replace the unit"),
        (unit(json!({"mask": true})), "would replace the unit"),
        (dropin("10-kubeadm.conf"), "would replace the unit"),
        (dropin("20-mine.conf"), ""),
    ] {
        let mut world = on_kubeadm();
        world.config("given", "worker", spec);
        world.settle();
        world.says("worker", "NodeDegraded", why);
        assert_eq!(world.cluster().nodes[0].desired() == world.target("worker"), why.is_empty());
    }
    let mut world = on_kubeadm();
    world.rest.controller_config = Some(controller_config(json!({})));
    set(&mut world, "pods", json!({"maxPods": 7}));
    world.says("worker", "NodeDegraded", "is a kubeconfig on this node");
    says(&world, Kind::Kubelet, "pods", "Failure", "kubeadm set it up");
}

#[test]
fn an_empty_selector_selects_no_pool() {
    let mut world = with_our_base();
    let plain = world.target("worker");
    for selector in [json!({}), json!({"matchLabels": {}}), json!({"matchExpressions": []})] {
        put(
            &mut world,
            Kind::Kubelet,
            "all",
            json!({"machineConfigPoolSelector": selector, "kubeletConfig": {"maxPods": 7}}),
        );
        says(&world, Kind::Kubelet, "all", "Failure", "selects no pool");
        assert_eq!(world.target("worker"), plain);
    }
}

/// A KubeletConfiguration as Go writes it, with only `maxPods` set.
fn from_go() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "maxPods": 7,
        "authentication": {"anonymous": {}, "webhook": {"cacheTTL": "0s"}, "x509": {}},
        "authorization": {"webhook": {"cacheAuthorizedTTL": "0s", "cacheUnauthorizedTTL": "0s"}},
        "logging": {"flushFrequency": 0, "options": {"json": {"infoBufferSize": "0"}}, "verbosity": 0},
        "memorySwap": {}, "crashLoopBackOff": {}, "shutdownGracePeriod": "0s", "syncFrequency": "0s",
    })
}

#[test]
fn what_go_writes_for_unset_fields_changes_nothing() {
    let mut given = from_go();
    json_patch::merge(
        &mut given,
        &json!({"containerRuntimeEndpoint": "", "cgroupDriver": "", "clusterDNS": [], "kind": "Other"}),
    );
    given["rotateCertificates"] = Value::Null;
    for mut world in [with_our_base(), on_kubeadm()] {
        set(&mut world, "pods", json!({"maxPods": 7}));
        let target = world.target("worker");
        world.remove(Kind::Config, GENERATED);
        set(&mut world, "pods", given.clone());
        roll_out(&mut world);
        assert_eq!(world.target("worker"), target);
        says(&world, Kind::Kubelet, "pods", "Success", "");
    }
}

/// Release 0.1 copied those values into the file.
#[test]
fn a_generated_config_that_means_the_same_is_kept() {
    let mut world = with_our_base();
    set(&mut world, "pods", from_go());
    let mut copied: Value = serde_json::from_str(&text(&world, WHOLE)).unwrap();
    json_patch::merge(&mut copied, &from_go());
    let old = disk(&[(WHOLE, &copied.to_string())]);
    let annotations = json!({names::DIGEST: old.digest()});
    world.put(
        Kind::Config,
        GENERATED,
        json!({"metadata": {"annotations": annotations}, "spec": old.to_spec()}),
    );
    world.settle();
    assert_eq!(text(&world, WHOLE), copied.to_string());
    says(&world, Kind::Kubelet, "pods", "Success", "");
}

#[test]
fn a_kubelet_config_that_changes_nothing_reboots_nothing() {
    for spec in [
        json!({"kubeletConfig": {"maxPods": 250}}),
        json!({"kubeletConfig": {"syncFrequency": "60s"}}),
        json!({"autoSizingReserved": false}),
        json!({"logLevel": 2}),
    ] {
        let mut world = with_openshifts_base();
        let plain = world.target("worker");
        put(&mut world, Kind::Kubelet, "same", spec.clone());
        says(&world, Kind::Kubelet, "same", "Success", "");
        assert_eq!(world.target("worker"), plain, "{spec}");
    }
}

/// Release 0.1 wrote the file anew even if no setting changed.
#[test]
fn a_file_that_was_written_anew_for_nothing_is_kept() {
    // The second has a value that would be mended if a user gave it.
    for more in ["", "podPidsLimit: '4096'"] {
        let mut world = bare_pool();
        let yaml = format!("kind: KubeletConfiguration\nmaxPods: 250\n{more}");
        world.config("01-base", "worker", json!(disk(&[(WHOLE, &yaml)]).to_spec()));
        set(&mut world, "pods", json!({"maxPods": 251}));
        let written = text(&world, WHOLE).replace("251", "250");
        set(&mut world, "pods", json!({"maxPods": 250}));
        assert_eq!(text(&world, WHOLE), yaml);

        let old = disk(&[(WHOLE, &written)]);
        let metadata = json!({"annotations": {names::DIGEST: old.digest()}});
        world.put(Kind::Config, GENERATED, json!({"metadata": metadata, "spec": old.to_spec()}));
        world.settle();
        assert_eq!(text(&world, WHOLE), written);
    }
}

#[test]
fn a_field_that_is_newer_than_a_nodes_kubelet_is_no_success() {
    for (given, first) in [
        (json!({"singleProcessOOMKill": true}), 32),
        (json!({"userNamespaces": {"idsPerPod": 131072}}), 33),
        (json!({"memoryReservationPolicy": "None"}), 36),
    ] {
        let mut openshift = with_openshifts_base();
        join(&mut openshift, "a", &disk(&[]));
        for mut world in [on_kubeadm(), openshift] {
            set(&mut world, "new", given.clone());
            let why = format!("needs a kubelet of 1.{first}");
            for (minor, type_, why) in [(first - 1, "Failure", &*why), (first, "Success", "")] {
                let info = json!({"kubeletVersion": format!("v1.{minor}.0")});
                world.put(Kind::Node, "a", json!({"status": {"nodeInfo": info}}));
                roll_out(&mut world);
                says(&world, Kind::Kubelet, "new", type_, why);
            }
        }
    }
}

#[test]
fn a_kubeadm_pool_asks_for_the_other_field_that_its_nodes_may_have() {
    for (mut given, other) in [
        (json!({"cpuManagerPolicy": "static"}), json!({"kubeReserved": {"cpu": "1"}})),
        (json!({"imageGCHighThresholdPercent": 75}), json!({"imageGCLowThresholdPercent": 70})),
        (
            json!({"evictionSoft": {"pid.available": "5%"}}),
            json!({"evictionSoftGracePeriod": {"pid.available": "1m"}}),
        ),
    ] {
        let mut world = on_kubeadm();
        set(&mut world, "given", given.clone());
        says(&world, Kind::Kubelet, "given", "Failure", "even if the nodes already have");
        json_patch::merge(&mut given, &other);
        set(&mut world, "given", given);
        says(&world, Kind::Kubelet, "given", "Waiting", "");
    }
}

#[test]
fn values_with_which_a_kubelet_would_not_start_are_mended_or_refused() {
    let mut world = on_kubeadm();
    let plain = world.target("worker");
    for (given, why) in [
        (
            json!({"evictionPressureTransitionPeriod": 30}),
            "evictionPressureTransitionPeriod: must be a duration with a unit",
        ),
        (
            json!({"evictionSoft": {"memory.available": "1Gi"}}),
            "needs evictionSoftGracePeriod.memory.available",
        ),
        (json!({"evictionSoftGracePeriod": {"memory.available": "90"}}), "must be a duration"),
        (
            json!({"evictionHard": {"memory.free": "1Gi"}}),
            "evictionHard.memory.free: is not one of",
        ),
        (
            json!({"evictionHard": {"nodefs.available": "110%"}}),
            "must be a quantity above 0, or a percentage",
        ),
        (json!({"systemReserved": {"memory": "1GB"}}), "systemReserved.memory: must be a quantity"),
        (json!({"systemReserved": ["cpu=1"]}), "systemReserved: must be a map"),
        (json!({"maxPods": -1}), "maxPods: must be a whole number"),
        (json!({"containerLogMaxFiles": 1}), "must be a whole number from 2"),
        (
            json!({"imageGCHighThresholdPercent": 70}),
            "must be less than imageGCHighThresholdPercent",
        ),
        (json!({"cpuManagerPolicy": "static"}), "static needs reservedSystemCPUs"),
        (json!({"reservedSystemCPUs": "3-1"}), "must be a list of CPUs"),
        (json!({"topologyManagerPolicy": "numa"}), "must be one of none"),
        (
            json!({"allowedUnsafeSysctls": ["vm.swappiness"]}),
            "allowedUnsafeSysctls[0]: must be a sysctl",
        ),
        (
            json!({"shutdownGracePeriodCriticalPods": "10s"}),
            "may not be more than shutdownGracePeriod",
        ),
        (json!({"cpuCFSQuotaPeriod": "5ms"}), "needs the feature gate CustomCPUCFSQuotaPeriod"),
        (json!({"staticPodPath": "/elsewhere"}), "staticPodPath: may not be changed"),
        (json!({"maxPod": 7}), "maxPod: is not a setting of the kubelet"),
    ] {
        set(&mut world, "given", given);
        says(&world, Kind::Kubelet, "given", "Failure", why);
        assert_eq!(world.target("worker"), plain);
    }
    for (given, expected) in [
        (
            json!({"podPidsLimit": "8192", "MaxPods": 7}),
            json!({"podPidsLimit": 8192, "maxPods": 7}),
        ),
        (
            json!({"systemReserved": {"cpu": 0.5, "memory": " ", "pid": null}}),
            json!({"systemReserved": {"cpu": "0.5"}}),
        ),
        (
            json!({"kubeAPIQPS": 0, "readOnlyPort": 0, "cpuCFSQuota": "false"}),
            json!({"kubeAPIQPS": 0, "readOnlyPort": 0, "cpuCFSQuota": false}),
        ),
        (
            json!({"maxParallelImagePulls": 3}),
            json!({"maxParallelImagePulls": 3, "serializeImagePulls": false}),
        ),
        (json!({"maxPods": 7, "logLevel": 2}), json!({"maxPods": 7})),
    ] {
        set(&mut world, "given", given);
        assert_eq!(settings(&world, SETTINGS), expected);
    }
    world.says(
        "worker",
        "RenderDegraded",
        "spec.kubeletConfig.logLevel: is not a setting of the kubelet, and is ignored",
    );
}

#[test]
fn a_change_of_cpu_policy_clears_the_kubelets_checkpoints() {
    let mut world = on_kubeadm();
    set(&mut world, "pinned", json!({"cpuManagerPolicy": "static", "reservedSystemCPUs": 0}));
    assert_eq!(settings(&world, SETTINGS)["reservedSystemCPUs"], "0");
    assert_eq!(
        world.rendered("worker").units["millwright-kubelet-checkpoints.service"].enabled,
        Some(true)
    );
}

#[test]
fn one_bad_config_holds_back_no_other_in_silence() {
    let mut world = with_our_base();
    set(&mut world, "bad", json!({"podsPerCore": "many"}));
    set(&mut world, "good", json!({"maxPods": 7}));
    assert_eq!(settings(&world, WHOLE)["maxPods"], 7);
    says(&world, Kind::Kubelet, "good", "Success", "");
    world.says("worker", "RenderDegraded", "KubeletConfig bad: spec.kubeletConfig.podsPerCore");

    // Once it has been in force, a mistake in it must not take its settings away.
    set(&mut world, "bad", json!({"podsPerCore": 2}));
    let target = world.target("worker");
    set(&mut world, "bad", json!({"podsPerCore": "many"}));
    says(&world, Kind::Kubelet, "good", "Success", "");
    set(&mut world, "good", json!({"maxPods": 8}));
    says(&world, Kind::Kubelet, "good", "Failure", "held back until KubeletConfig bad is mended");
    assert_eq!(world.target("worker"), target);
}

#[test]
fn what_is_not_in_force_is_no_success() {
    let with = |change: &dyn Fn(&mut World), type_: &str, why: &str| {
        let mut world = with_our_base();
        join(&mut world, "a", &disk(&[]));
        change(&mut world);
        set(&mut world, "pods", json!({"maxPods": 7}));
        says(&world, Kind::Kubelet, "pods", type_, why);
        world
    };
    let whole = file(WHOLE, "kind:%20KubeletConfiguration");
    with(
        &|it| it.config("99-z", "worker", whole.clone()),
        "Failure",
        "maxPods: is overridden by MachineConfig 99-z",
    );
    with(
        &|it| set(it, "z", json!({"maxPods": 8})),
        "Failure",
        "maxPods: is overridden by KubeletConfig z",
    );
    with(
        &|it| it.config("bad", "worker", file("relative", "")),
        "Failure",
        "pool worker: it cannot be rendered",
    );
    with(
        &|it| it.put(Kind::Pool, "worker", json!({"spec": {"paused": true}})),
        "Waiting",
        "pool worker is paused",
    );
    let inherit = |world: &mut World| {
        world.config("01-theirs", "worker", file("/etc/theirs", ""));
        world.put(
            Kind::Config,
            "01-theirs",
            json!({"metadata": {"annotations": {names::GENERATED_BY: "4.20"}}}),
        );
    };
    with(&inherit, "Failure", "has not been handed over");

    let mut world = with(&|_| (), "Waiting", "rolling it out");
    let annotations = json!({names::STATE: "Degraded", names::REASON: "no kubelet"});
    world.put(Kind::Node, "a", json!({"metadata": {"annotations": annotations}}));
    world.settle();
    says(&world, Kind::Kubelet, "pods", "Failure", "it has halted, for Node a: no kubelet");
}

#[test]
fn what_openshift_generated_counts_until_the_kubelet_config_changes() {
    let mut world = with_openshifts_base();
    let theirs = disk(&[(WHOLE, "kind: KubeletConfiguration\nimageMinimumGCAge: 5m0s\n")]);
    world.config(GENERATED, "worker", json!(theirs.to_spec()));
    world.settle();
    set(&mut world, "age", json!({"imageMinimumGCAge": "5m"}));
    says(&world, Kind::Kubelet, "age", "Success", "");
    set(&mut world, "age", json!({"imageMinimumGCAge": "6m"}));
    says(&world, Kind::Kubelet, "age", "Failure", "is not Millwright's; delete it");
}
