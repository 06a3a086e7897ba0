//! A control plane's life: starting it, talking to it, and taking it down.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::Mutex;

use crate::components::AUDIT_LOG;
use crate::server::Server;
use crate::spares::Loan;
use crate::{Process, audit, free_port, kubeconfig, locate, process, ready};

/// Chooses what a [`Cluster`] has besides etcd and the API server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ClusterBuilder {
    pub(crate) controller_manager: bool,
    pub(crate) audit_log: bool,
    pub(crate) node_monitor_grace_period: Option<Duration>,
    pub(crate) pods_reach_it_at: Option<Ipv4Addr>,
    pub(crate) reusable: bool,
    scheduler: bool,
    crds: Vec<PathBuf>,
}

impl ClusterBuilder {
    /// Runs garbage collection, Deployments, ReplicaSets, DaemonSets, disruption budgets, node
    /// lifecycle, taint eviction, ServiceAccounts and Namespaces.
    pub fn controller_manager(self) -> Self {
        Self { controller_manager: true, ..self }
    }

    /// Runs the controller manager, and has it call a Node unreachable after this long without a
    /// heartbeat instead of 50 s. Keep it above the interval at which healthy Nodes renew.
    pub fn node_monitor_grace_period(self, grace: Duration) -> Self {
        Self { node_monitor_grace_period: Some(grace), ..self.controller_manager() }
    }

    /// Runs the scheduler.
    pub fn scheduler(self) -> Self {
        Self { scheduler: true, ..self }
    }

    /// Serves real pods: listens on every address, gives pods their ServiceAccounts, checks who may
    /// set an owner, and runs Services' endpoints and Jobs. Only for use in a network namespace of
    /// the test's own, in which `address` is this machine's.
    pub fn real_pods(self, address: Ipv4Addr) -> Self {
        Self { pods_reach_it_at: Some(address), ..self.controller_manager().scheduler() }
    }

    /// Records requests for [`Cluster::audit`].
    pub fn audit_log(self) -> Self {
        Self { audit_log: true, ..self }
    }

    /// Lets a later test of this program have the same etcd, API server and directory, emptied of all
    /// that this one adds. That saves it several seconds of CPU.
    pub fn reusable(self) -> Self {
        Self { reusable: true, ..self }
    }

    /// Like [`Cluster::install_crds`], but spares the controller manager its restart.
    pub fn crds(mut self, path: impl Into<PathBuf>) -> Self {
        self.crds.push(path.into());
        self
    }

    /// Starts the cluster, first installing its programs if they are not in the cache.
    pub async fn start(self) -> Result<Cluster> {
        let for_server = Self { scheduler: false, node_monitor_grace_period: None, ..self.clone() };
        let mut cluster = match Loan::of_spare(&for_server).await {
            Some(server) => Cluster::on(server).await?,
            None => {
                let server = Server::start(&for_server, free_port).await?;
                let mut cluster = Cluster::on(Loan::of(server)).await?;
                for path in &self.crds {
                    cluster.install_crds(path).await?;
                }
                if self.reusable {
                    cluster.server.keep_for(&for_server).await?;
                }
                cluster
            }
        };
        if self.scheduler {
            let kubeconfig = cluster.kubeconfig_for("kube-scheduler")?;
            cluster.scheduler = Some(cluster.server.components.scheduler(&kubeconfig)?);
        }
        if self.controller_manager {
            let kubeconfig = cluster.kubeconfig_for("kube-controller-manager")?;
            let mut manager = cluster.server.components.controller_manager(&kubeconfig, &self)?;
            ready::controller_manager(&mut manager, &cluster.client).await?;
            cluster.controller_manager = Some(Mutex::new(manager));
        }
        Ok(cluster)
    }
}

/// A running control plane. Dropping it ends its programs and removes its directory, so declare it
/// before any [`Process`] that logs there. Those of a reusable one last until the program ends.
pub struct Cluster {
    // Dropped in this order: clients, servers, and the directory last.
    scheduler: Option<Process>,
    controller_manager: Option<Mutex<Process>>,
    server: Loan,
    client: Client,
    /// How much of the audit log is older than this cluster.
    audit_start: u64,
}

impl Cluster {
    /// Begins with etcd and an API server alone.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    async fn on(server: Loan) -> Result<Self> {
        let client = server.client().await?;
        let audit_log = fs::metadata(server.components.dir.join(AUDIT_LOG));
        let audit_start = audit_log.map_or(0, |log| log.len());
        Ok(Self { scheduler: None, controller_manager: None, server, client, audit_start })
    }

    /// A client for the user `admin`. It never retries, so a test sees each refusal.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The kubeconfig of the user `admin`.
    pub fn kubeconfig(&self) -> &Path {
        &self.server.kubeconfig
    }

    /// Writes a kubeconfig for another administrator, whom the audit log shows as `user`.
    pub fn kubeconfig_for(&self, user: &str) -> Result<PathBuf> {
        self.kubeconfig_in_group(user, kubeconfig::ADMINISTRATORS)
    }

    /// Writes a kubeconfig for `system:serviceaccount:NAMESPACE:NAME`, who has only what roles grant.
    pub fn kubeconfig_of_account(&self, user: &str) -> Result<PathBuf> {
        self.kubeconfig_in_group(user, "system:serviceaccounts")
    }

    fn kubeconfig_in_group(&self, user: &str, group: &str) -> Result<PathBuf> {
        kubeconfig::write(self.dir(), self.server_url(), &self.server.authority, user, group)
            .with_context(|| format!("cannot write a kubeconfig for {user}"))
    }

    /// `https://127.0.0.1:PORT`.
    pub fn server_url(&self) -> &str {
        &self.server.url
    }

    /// A private directory for logs and other files, with a path short enough for Unix sockets.
    pub fn dir(&self) -> &Path {
        &self.server.components.dir
    }

    /// The directory that holds `kubectl`.
    pub fn tools(&self) -> &Path {
        &self.server.components.tools
    }

    /// Starts the workspace binary `name`, with its log in `NAME.log` in the cluster's directory.
    pub fn spawn(
        &self,
        name: &str,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Process> {
        Process::spawn(locate::binary(name)?, args, self.dir().join(format!("{name}.log")))
    }

    /// Runs kubectl as `admin` and gives its standard output, or fails with its standard error.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.kubectl_reading(Stdio::null(), args).await
    }

    /// Runs `kubectl apply` on one or more YAML or JSON documents.
    pub async fn apply(&self, yaml: &str) -> Result<()> {
        self.kubectl_reading(process::input(yaml)?, &["apply", "--filename=-"]).await.map(drop)
    }

    /// Creates the namespace `name`.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        let namespace: Namespace = serde_json::from_value(json!({"metadata": {"name": name}}))?;
        Api::all(self.client()).create(&PostParams::default(), &namespace).await?;
        Ok(())
    }

    /// Applies the CustomResourceDefinitions in a directory or file, and waits until they are
    /// established and served.
    pub async fn install_crds(&self, path: impl AsRef<Path>) -> Result<()> {
        let files = format!("--filename={}", path.as_ref().display());
        self.kubectl(&["apply", "--server-side", "--force-conflicts", &files]).await?;
        ready::custom_resources(&self.client).await?;
        // The garbage collector looks for new kinds as it starts, and then only every 30 s.
        if let Some(manager) = &self.controller_manager {
            manager.lock().await.restart()?;
        }
        Ok(())
    }

    /// Like [`Self::install_crds`], for definitions given as text.
    pub async fn define(&self, crds: &str) -> Result<()> {
        let file = tempfile::NamedTempFile::new_in(self.dir())?;
        fs::write(&file, crds)?;
        self.install_crds(file.path()).await
    }

    /// The requests answered so far, oldest first. Each is logged just after its reply is sent.
    pub fn audit(&self) -> Result<Vec<audit::Request>> {
        let file = File::open(self.dir().join(AUDIT_LOG));
        let mut file = file.context("no audit log; start the cluster with `.audit_log()`")?;
        let mut log = Vec::new();
        file.seek(SeekFrom::Start(self.audit_start))?;
        file.read_to_end(&mut log)?;
        audit::parse(&log)
    }

    /// Kills the API server, starts it again, and waits until it serves.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.server.api_server.restart()?;
        ready::api_server(&mut self.server.api_server, &self.client).await?;
        ready::custom_resources(&self.client).await
    }

    /// Fails, with the end of its log, if one of the control plane's programs has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        let Server { etcd, api_server, .. } = &mut *self.server;
        [etcd, api_server]
            .into_iter()
            .chain(self.controller_manager.as_mut().map(Mutex::get_mut))
            .chain(&mut self.scheduler)
            .try_for_each(Process::ensure_running)
    }

    async fn kubectl_reading(&self, input: Stdio, args: &[&str]) -> Result<String> {
        let mut kubectl = Command::new(self.tools().join("kubectl"));
        // With a home of its own, it keeps its cache there and reads none of the user's settings.
        kubectl.env_clear().env("HOME", self.dir()).env("KUBECONFIG", self.kubeconfig());
        kubectl.args(args).stdin(input).stderr(Stdio::piped());
        process::output(kubectl).await.with_context(|| format!("kubectl {}", args.join(" ")))
    }
}
