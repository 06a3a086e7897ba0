//! kubeadm's configuration, and the control plane's flags. These stand for the static pods that
//! `kubeadm init` would write, whose images cannot be pulled.

use std::net::Ipv4Addr;

pub(crate) const ETCD: &[&str] =
    &["--data-dir=etcd", "--unsafe-no-fsync", "--logger=zap", "--log-level=error"];

pub(crate) const API_SERVER: &[&str] = &[
    "--etcd-servers=http://127.0.0.1:2379",
    "--service-cluster-ip-range=10.96.0.0/12",
    "--tls-cert-file=pki/apiserver.crt",
    "--tls-private-key-file=pki/apiserver.key",
    "--client-ca-file=pki/ca.crt",
    "--enable-bootstrap-token-auth",
    "--authorization-mode=Node,RBAC",
    "--enable-admission-plugins=NodeRestriction",
    "--allow-privileged",
    "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
    "--service-account-key-file=pki/sa.pub",
    "--service-account-signing-key-file=pki/sa.key",
    "--kubelet-client-certificate=pki/apiserver-kubelet-client.crt",
    "--kubelet-client-key=pki/apiserver-kubelet-client.key",
    "--kubelet-preferred-address-types=InternalIP",
    // kubeadm leaves this out. With it, `kubectl logs` works only with an approved serving certificate.
    "--kubelet-certificate-authority=pki/ca.crt",
];

pub(crate) const CONTROLLER_MANAGER: &[&str] = &[
    "--kubeconfig=controller-manager.conf",
    "--leader-elect=false",
    "--secure-port=0",
    "--use-service-account-credentials",
    "--controllers=*,bootstrapsigner,tokencleaner",
    "--cluster-signing-cert-file=pki/ca.crt",
    "--cluster-signing-key-file=pki/ca.key",
    "--root-ca-file=pki/ca.crt",
    "--service-account-private-key-file=pki/sa.key",
    "--allocate-node-cidrs",
    "--cluster-cidr=10.244.0.0/16",
    // It would make this folder in /usr.
    "--flex-volume-plugin-dir=volume-plugins",
];

pub(crate) const SCHEDULER: &[&str] =
    &["--kubeconfig=scheduler.conf", "--leader-elect=false", "--secure-port=0"];

/// The file for `kubeadm init --config`. Without a `version`, kubeadm would ask the internet.
pub(crate) fn config(address: Ipv4Addr, version: &str, certificates: &str) -> String {
    format!(
        r#"apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {{advertiseAddress: {address}}}
nodeRegistration: {{name: control-plane, criSocket: "unix:///run/containerd/containerd.sock"}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: {version}
encryptionAlgorithm: ECDSA-P256
certificatesDir: {certificates}
networking: {{podSubnet: 10.244.0.0/16}}
proxy: {{disabled: true}}
dns: {{disabled: true}}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
serverTLSBootstrap: true
authentication: {{x509: {{clientCAFile: /etc/kubernetes/pki/ca.crt}}}}
cgroupDriver: systemd
resolvConf: ""
# A system container has its host's cgroups and swap, and may not lower its score.
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
# An image that was collected could not be pulled again.
evictionHard: {{memory.available: 0%, nodefs.available: 0%, imagefs.available: 0%}}
imageGCHighThresholdPercent: 100
imageGCLowThresholdPercent: 99
"#
    )
}
