//! Finding out how a node is set up, and attaching a KubeletConfig's files to its kubelet.

use machine_config_plan::{
    Config,
    config::File,
    layout::{Kubelet, Layout, Runtime, attachments},
    tree::Entry,
};

pub const SETTINGS: &str = "/etc/millwright/kubelet/settings.conf";
pub const EXTRA: &str = "/etc/default/kubelet";
const DROPIN: &str = "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf";
/// In the manner of Kubernetes' packages.
const PACKAGED: &str = r#"[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"#;

/// A kubeadm node's files, with these too. A config serves as the disk.
pub fn kubeadm(more: &[(&str, &str)]) -> Config {
    let files = [
        ("/usr/lib/systemd/system/kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet\n"),
        (DROPIN, PACKAGED),
        (
            "/var/lib/kubelet/config.yaml",
            "kind: KubeletConfiguration\ncontainerRuntimeEndpoint: \"\"\n",
        ),
        (
            "/var/lib/kubelet/kubeadm-flags.env",
            "KUBELET_KUBEADM_ARGS=\"--node-ip=10.0.0.1 --node-labels=a=b\"\n",
        ),
        ("/etc/kubernetes/kubelet.conf", "clusters: []\ncurrent-context: default\n"),
    ];
    disk(&[&files, more].concat())
}

pub fn disk(files: &[(&str, &str)]) -> Config {
    let files = files.iter().map(|(path, text)| ((*path).into(), File::new(*text, 0o644)));
    Config { files: files.collect(), ..Config::default() }
}

/// Adds what the daemon would for the files of `config`, and gives those paths. A link is taken for a copy.
fn attach(config: &Config, disk: &mut Config) -> Vec<String> {
    disk.merge(config);
    let tree = attachments(config, disk);
    for (path, entry) in &tree {
        let file = match entry {
            Entry::File(file) => file,
            Entry::Link(target) => &config.files[target],
            other => panic!("{other:?}"),
        };
        disk.files.insert(path.clone(), file.clone());
    }
    tree.into_keys().collect()
}

#[test]
fn the_kind_of_node_follows_from_the_kubelets_command() {
    let ours = std::fs::read_to_string(lab::repo_root().join("hack/nodes/install.d/kubeadm.conf"))
        .unwrap();
    let unit = "/etc/systemd/system/kubelet.service";
    let openshift = "[Service]\nExecStart=/bin/wrap \\\n /usr/bin/kubelet --config /etc/kubernetes/kubelet.conf \\\n  \
        --container-runtime-endpoint=/var/run/crio/crio.sock\n";
    let crio = "\u{feff}# Ours\r\nKUBELET_EXTRA_ARGS='--v=2\r\n --container_runtime_endpoint=unix:///run/crio/crio.sock'\r\n";
    let (is_kubeadm, has_containerd) = (Some(Kubelet::Kubeadm), Some(Runtime::Containerd));
    for (disk, expected) in [
        (kubeadm(&[]), (is_kubeadm, has_containerd)),
        (kubeadm(&[(DROPIN, &ours)]), (is_kubeadm, has_containerd)),
        (kubeadm(&[(EXTRA, crio)]), (is_kubeadm, Some(Runtime::CriO))),
        (kubeadm(&[(EXTRA, "KUBELET_EXTRA_ARGS=--config=/etc/mine.yaml")]), (None, None)),
        // A drop-in in /etc hides the package's of the same name.
        (kubeadm(&[("/etc/systemd/system/kubelet.service.d/10-kubeadm.conf", "")]), (None, None)),
        (disk(&[(unit, openshift)]), (Some(Kubelet::OpenShift), Some(Runtime::CriO))),
        (disk(&[]), (None, None)),
    ] {
        let layout = Layout::find(&disk);
        assert_eq!((layout.kubelet, layout.runtime), expected, "{disk:?}");
    }
}

#[test]
fn settings_are_attached_to_the_nodes_own_command_and_outlast_an_upgrade() {
    let config = disk(&[(SETTINGS, "{}")]);
    let dropin = "/etc/systemd/system/kubelet.service.d/10-kubeadm_millwright.conf";
    let mut node = kubeadm(&[(EXTRA, "KUBELET_EXTRA_ARGS=--v=3")]);
    let before = Layout::find(&node);
    assert_eq!(attach(&config, &mut node), [dropin]);
    let text = String::from_utf8_lossy(&node.files[dropin].contents.bytes()).into_owned();
    let command = "ExecStart=\nExecStart=/usr/bin/kubelet --config-dir=/etc/millwright/kubelet $KUBELET_KUBECONFIG_ARGS \
        $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS\n";
    assert!(text.ends_with(command), "{text}");

    let attached = node.clone();
    attach(&config, &mut node);
    assert_eq!(node, attached);
    node.merge(&kubeadm(&[]));
    let mut after = Layout::find(&node);
    assert!(after.flags.remove("config-dir"));
    assert_eq!(after, before);
}

#[test]
fn a_nodes_own_config_dir_is_kept_and_gets_a_link() {
    let config = disk(&[(SETTINGS, "{}")]);
    let own = [
        (EXTRA, "KUBELET_EXTRA_ARGS=--config-dir /etc/k.d/"),
        ("/etc/k.d/99-a.conf", "maxPods: 1"),
    ];
    let mut node = kubeadm(&[]);
    attach(&config, &mut node);
    node.merge(&disk(&own));
    assert!(Layout::find(&node).is_detached);

    assert_eq!(attach(&config, &mut node)[0], "/etc/k.d/zz-millwright.conf");
    node.merge(&disk(&[("/etc/k.d/zzz.conf", "kind: KubeletConfiguration\npodsPerCore: 1")]));
    let layout = Layout::find(&node);
    assert!(!layout.is_detached);
    assert_eq!(layout.overridden, [("podsPerCore".into(), "/etc/k.d/zzz.conf".into())].into());
}

#[test]
fn no_unit_makes_the_search_panic() {
    let pieces = [
        "\"",
        "'",
        "\\",
        "\n",
        " ",
        "$",
        "${",
        "}",
        "-",
        "=",
        "é",
        "A",
        "ExecStart=",
        "Environment=",
        "--config-dir",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = || String::from_iter((0..30).map(|_| pieces[random.usize(..pieces.len())]));
    for _ in 0..500 {
        let unit = format!("{PACKAGED}{}", text());
        let mut node =
            kubeadm(&[(DROPIN, &unit), (EXTRA, &format!("KUBELET_EXTRA_ARGS={}", text()))]);
        let kind = Layout::find(&node).kubelet;
        attach(&disk(&[(SETTINGS, "{}")]), &mut node);
        assert_eq!(Layout::find(&node).kubelet, kind, "{unit}");
    }
}
