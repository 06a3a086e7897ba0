//! What a KubeletConfig reserves for the system.

use super::*;

#[test]
fn nodes_of_every_kind_size_their_own_reservations() {
    let script = "/etc/millwright/kubelet/reserve.sh";
    for (mut world, path) in
        [(on_kubeadm(), script), (with_our_base(), script), (with_openshifts_base(), SIZING)]
    {
        let plain = world.target("worker");
        put(&mut world, Kind::Kubelet, "auto", json!({"autoSizingReserved": true}));
        roll_out(&mut world);
        says(&world, Kind::Kubelet, "auto", "Success", "");
        assert!(text(&world, path).contains(if path == SIZING {
            "ENABLED=true"
        } else {
            "MemTotal"
        }));
        assert_ne!(world.target("worker"), plain);
        // Where Ignition sets the node up, the config itself must attach the script.
        let rendered = world.rendered("worker");
        assert_eq!(Layout::find(&rendered).is_detached, !rendered.files.contains_key(WHOLE));

        let both =
            json!({"autoSizingReserved": true, "kubeletConfig": {"systemReserved": {"cpu": "1"}}});
        put(&mut world, Kind::Kubelet, "auto", both);
        says(&world, Kind::Kubelet, "auto", "Failure", "cannot be true together with");
    }
}

#[test]
fn reservations_grow_with_the_node() {
    let mut world = on_kubeadm();
    put(&mut world, Kind::Kubelet, "auto", json!({"autoSizingReserved": true}));
    let script = text(&world, "/etc/millwright/kubelet/reserve.sh");
    for (gibibytes, cpus, expected) in
        [(2, 1, "500m,memory=1Gi"), (64, 64, "816m,memory=4Gi"), (512, 128, "1584m,memory=16Gi")]
    {
        let kilobytes = gibibytes << 20;
        let node = format!(
            "getconf() {{ echo {cpus}; }}; sed() {{ echo 'MemTotal:  {kilobytes} kB' | command sed \"$1\" \"$2\"; }}"
        );
        let arguments = ["-c", &format!("{node}\n({script}) | cat"), "sh", "/dev/stdout"];
        let said = std::process::Command::new("sh").args(arguments).output().unwrap().stdout;
        assert_eq!(
            String::from_utf8_lossy(&said),
            format!("MILLWRIGHT_SYSTEM_RESERVED=cpu={expected},ephemeral-storage=1Gi\n")
        );
    }
}

#[test]
fn on_openshifts_base_the_log_level_and_reservations_go_where_it_reads_them() {
    let mut world = with_openshifts_base();
    let given = json!({"systemReserved": {"memory": "3Gi"}, "reservedSystemCPUs": "0-1"});
    put(&mut world, Kind::Kubelet, "given", json!({"logLevel": 4, "kubeletConfig": given}));
    says(&world, Kind::Kubelet, "given", "Success", "");
    assert!(text(&world, LOGGING).contains("LEVEL=4"));
    let sizing = "NODE_SIZING_ENABLED=false\nSYSTEM_RESERVED_CPU=500m\nSYSTEM_RESERVED_ES=1Gi\nSYSTEM_RESERVED_MEMORY=3Gi\n";
    assert_eq!(text(&world, SIZING), sizing);
    let all = settings(&world, WHOLE);
    assert_eq!(
        json!([all["systemReservedCgroup"], all["enforceNodeAllocatable"]]),
        json!([null, ["pods"]])
    );

    set(&mut world, "given", json!({"volumePluginDir": "/b"}));
    says(&world, Kind::Kubelet, "given", "Failure", "volumePluginDir: is overridden by a flag");
}
