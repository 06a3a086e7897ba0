//! The command line of each control-plane program, tuned to start fast on a small machine.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::{ClusterBuilder, Process, audit};

/// Relative to the cluster's directory, like every path here: the programs run in it.
pub(crate) const SERVING_CERTIFICATES: &str = "apiserver-tls";
pub(crate) const AUDIT_LOG: &str = "audit.log";
/// etcd wants `host:port` even for a Unix socket, and takes that as the file's name.
pub(crate) const ETCD_SOCKET: &str = "etcd:1";
const ETCD_PEER_SOCKET: &str = "etcd:2";
/// The Service `kubernetes` has the first address of the range.
pub(crate) const API_SERVICE_ADDRESS: &str = "10.96.0.1";

const CONTROLLERS: [&str; 10] = [
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "namespace-controller",
    "node-lifecycle-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "serviceaccount-controller",
    "taint-eviction-controller",
];

const CONTROLLERS_FOR_REAL_PODS: [&str; 3] =
    ["endpointslice-controller", "job-controller", "root-ca-certificate-publisher-controller"];

/// For a component that is the only one of its kind, opens no port and is never throttled.
const CLIENT_FLAGS: [&str; 4] =
    ["--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=2000"];

/// Starts the programs in `tools` for the cluster that lives in `dir`.
pub(crate) struct Components {
    pub(crate) tools: PathBuf,
    pub(crate) dir: PathBuf,
    /// Whether other clusters compete for the cores.
    pub(crate) one_of_many: bool,
}

impl Components {
    /// etcd asks for no credentials, so it listens only inside the private directory.
    pub(crate) fn etcd(&self) -> Result<Process> {
        self.start("etcd", |etcd| {
            etcd.args([
                "--data-dir=etcd".to_owned(),
                format!("--listen-client-urls=unix://{ETCD_SOCKET}"),
                format!("--advertise-client-urls=unix://{ETCD_SOCKET}"),
                format!("--listen-peer-urls=unix://{ETCD_PEER_SOCKET}"),
                format!("--initial-advertise-peer-urls=unix://{ETCD_PEER_SOCKET}"),
                format!("--initial-cluster=default=unix://{ETCD_PEER_SOCKET}"),
            ])
            .args(["--heartbeat-interval=20", "--election-timeout=100", "--unsafe-no-fsync"])
            // An etcd of 3.4.31 or later tells the API server its revision when asked. This one cannot be asked.
            .arg("--experimental-watch-progress-notify-interval=500ms")
            .args([
                "--enable-grpc-gateway=false",
                "--logger=zap",
                "--log-level=error",
            ])
        })
    }

    pub(crate) fn etcdctl(&self) -> Command {
        let mut etcdctl = Command::new(self.tools.join("etcdctl"));
        etcdctl.current_dir(&self.dir).env_clear().stdin(Stdio::null()).stderr(Stdio::piped());
        etcdctl.arg(format!("--endpoints=unix://{ETCD_SOCKET}"));
        etcdctl.args(["--dial-timeout=60s", "--command-timeout=60s"]);
        etcdctl
    }

    pub(crate) fn api_server(&self, port: u16, options: &ClusterBuilder) -> Result<Process> {
        // Pods need no ServiceAccount, and without the controller manager nothing would ever lift
        // the not-ready taint from a new Node.
        let disabled = match options.controller_manager {
            true => "ServiceAccount",
            false => "ServiceAccount,TaintNodesByCondition",
        };
        let mut flags = vec![
            format!("--secure-port={port}"),
            format!("--etcd-servers=unix://{}", self.dir.join(ETCD_SOCKET).display()),
            format!("--client-ca-file={SERVING_CERTIFICATES}/ca.crt"),
            format!("--tls-cert-file={SERVING_CERTIFICATES}/tls.crt"),
            format!("--tls-private-key-file={SERVING_CERTIFICATES}/tls.key"),
            format!("--service-account-key-file={SERVING_CERTIFICATES}/tls.crt"),
            format!("--service-account-signing-key-file={SERVING_CERTIFICATES}/tls.key"),
        ];
        match options.pods_reach_it_at {
            None => flags.extend([
                "--bind-address=127.0.0.1".to_owned(),
                "--advertise-address=127.0.0.1".to_owned(),
                "--endpoint-reconciler-type=none".to_owned(),
                format!("--disable-admission-plugins={disabled}"),
            ]),
            Some(address) => flags.extend([
                format!("--advertise-address={address}"),
                "--kubelet-preferred-address-types=InternalIP".to_owned(),
                "--enable-admission-plugins=OwnerReferencesPermissionEnforcement".to_owned(),
            ]),
        }
        if options.audit_log {
            fs::write(self.dir.join("audit-policy.yaml"), audit::POLICY)?;
            flags.extend([
                "--audit-policy-file=audit-policy.yaml".to_owned(),
                format!("--audit-log-path={AUDIT_LOG}"),
                // In MB. A rotation would lose requests.
                "--audit-log-maxsize=100000".to_owned(),
            ]);
        }
        self.start("kube-apiserver", |server| {
            server.args(flags).args([
                "--authorization-mode=RBAC",
                "--enable-bootstrap-token-auth",
                "--allow-privileged=true",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--service-account-issuer=https://127.0.0.1",
                "--enable-priority-and-fairness=false",
                "--profiling=false",
            ])
        })
    }

    pub(crate) fn controller_manager(
        &self,
        kubeconfig: &Path,
        options: &ClusterBuilder,
    ) -> Result<Process> {
        let mut controllers = CONTROLLERS.to_vec();
        if options.pods_reach_it_at.is_some() {
            controllers.extend(CONTROLLERS_FOR_REAL_PODS);
        }
        let grace = options
            .node_monitor_grace_period
            .map(|grace| format!("--node-monitor-grace-period={}ms", grace.as_millis()));
        self.start("kube-controller-manager", |manager| {
            manager
                .arg("--kubeconfig")
                .arg(kubeconfig)
                .args(CLIENT_FLAGS)
                .arg(format!("--controllers={}", controllers.join(",")))
                .arg(format!("--root-ca-file={SERVING_CERTIFICATES}/ca.crt"))
                .args(["--node-monitor-period=1s", "--node-eviction-rate=100"])
                .args(grace)
        })
    }

    pub(crate) fn scheduler(&self, kubeconfig: &Path) -> Result<Process> {
        self.start("kube-scheduler", |scheduler| {
            scheduler.arg("--kubeconfig").arg(kubeconfig).args(CLIENT_FLAGS)
        })
    }

    fn start(
        &self,
        program: &str,
        flags: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Process> {
        let mut command = Command::new(self.tools.join(program));
        // Memory is traded for CPU: much of a start-up goes on collecting garbage.
        command.current_dir(&self.dir).env_clear().env("GOGC", "400");
        // Idle threads spin while they look for work.
        command.envs(self.one_of_many.then_some(("GOMAXPROCS", "1")));
        flags(&mut command);
        Process::from_command(command, self.dir.join(format!("{program}.log")))
    }
}
