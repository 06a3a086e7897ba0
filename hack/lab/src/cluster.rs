//! A control plane's life: starting it, talking to it, and taking it down.

use std::ffi::OsStr;
use std::fs;
use std::io::{Seek, Write};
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

use crate::components::{
    API_SERVICE_ADDRESS, AUDIT_LOG, Components, ETCD_SOCKET, SERVING_CERTIFICATES,
};
use crate::pki::Authority;
use crate::scratch::Scratch;
use crate::{Process, audit, free_port, kubeconfig, locate, process, ready};

const PORT_ATTEMPTS: u32 = 5;

/// Chooses what a [`Cluster`] has besides etcd and the API server.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClusterBuilder {
    pub(crate) controller_manager: bool,
    pub(crate) audit_log: bool,
    pub(crate) node_monitor_grace_period: Option<Duration>,
    pub(crate) pods_reach_it_at: Option<Ipv4Addr>,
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

    /// Like [`Cluster::install_crds`], but spares the controller manager its restart.
    pub fn crds(mut self, path: impl Into<PathBuf>) -> Self {
        self.crds.push(path.into());
        self
    }

    /// Starts the cluster, first installing its programs if they are not in the cache.
    pub async fn start(self) -> Result<Cluster> {
        self.start_on(free_port).await
    }

    async fn start_on(self, mut next_port: impl FnMut() -> Result<u16>) -> Result<Cluster> {
        let tools = locate::tools("cluster").await?;
        let scratch = Scratch::new()?;
        let components = Components { tools, dir: scratch.path().to_owned() };
        let dir = &components.dir;
        let authority = Authority::new()?;
        authority.server(&[API_SERVICE_ADDRESS])?.write(&dir.join(SERVING_CERTIFICATES))?;

        let mut etcd = components.etcd()?;
        // An API server that finds no etcd waits a whole second before it looks again.
        ready::etcd(&mut etcd, &dir.join(ETCD_SOCKET)).await?;

        let mut attempt = 1;
        let (api_server, server_url, kubeconfig, client) = loop {
            let port = next_port()?;
            let url = format!("https://127.0.0.1:{port}");
            let kubeconfig = kubeconfig::write(dir, &url, &authority, "admin")?;
            let client = kubeconfig::client(&kubeconfig).await?;
            let mut server = components.api_server(port, &self)?;
            match ready::api_server(&mut server, &client).await {
                Ok(()) => break (server, url, kubeconfig, client),
                Err(_) if attempt < PORT_ATTEMPTS && port_was_taken(&server, port) => attempt += 1,
                Err(error) => return Err(error.context(etcd.tail())),
            }
        };

        let mut cluster = Cluster {
            scheduler: None,
            controller_manager: None,
            api_server,
            etcd,
            client,
            server_url,
            kubeconfig,
            authority,
            components,
            _scratch: scratch,
        };
        for path in &self.crds {
            cluster.install_crds(path).await?;
        }
        if self.scheduler {
            let kubeconfig = cluster.kubeconfig_for("kube-scheduler")?;
            cluster.scheduler = Some(cluster.components.scheduler(&kubeconfig)?);
        }
        if self.controller_manager {
            let kubeconfig = cluster.kubeconfig_for("kube-controller-manager")?;
            let mut manager = cluster.components.controller_manager(&kubeconfig, &self)?;
            ready::controller_manager(&mut manager, &cluster.client).await?;
            cluster.controller_manager = Some(Mutex::new(manager));
        }
        Ok(cluster)
    }
}

/// A running control plane. Dropping it ends its programs and removes its directory, so declare it
/// before any [`Process`] that logs there.
pub struct Cluster {
    // Dropped in this order: clients, servers, and the directory last.
    scheduler: Option<Process>,
    controller_manager: Option<Mutex<Process>>,
    api_server: Process,
    etcd: Process,
    client: Client,
    server_url: String,
    kubeconfig: PathBuf,
    authority: Authority,
    components: Components,
    _scratch: Scratch,
}

impl Cluster {
    /// Begins with etcd and an API server alone.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    /// A client for the user `admin`. It never retries, so a test sees each refusal.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The kubeconfig of the user `admin`.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Writes a kubeconfig for another administrator, whom the audit log shows as `user`.
    pub fn kubeconfig_for(&self, user: &str) -> Result<PathBuf> {
        kubeconfig::write(self.dir(), &self.server_url, &self.authority, user)
            .with_context(|| format!("cannot write a kubeconfig for {user}"))
    }

    /// `https://127.0.0.1:PORT`.
    pub fn server_url(&self) -> &str {
        &self.server_url
    }

    /// A private directory for logs and other files, with a path short enough for Unix sockets.
    pub fn dir(&self) -> &Path {
        &self.components.dir
    }

    /// The directory that holds `kubectl`.
    pub fn tools(&self) -> &Path {
        &self.components.tools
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
        let mut input = tempfile::tempfile_in(self.dir())?;
        input.write_all(yaml.as_bytes())?;
        input.rewind()?;
        self.kubectl_reading(input.into(), &["apply", "--filename=-"]).await.map(drop)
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

    /// The requests answered so far, oldest first. Each is logged just after its reply is sent.
    pub fn audit(&self) -> Result<Vec<audit::Request>> {
        let log = fs::read(self.dir().join(AUDIT_LOG));
        audit::parse(&log.context("no audit log; start the cluster with `.audit_log()`")?)
    }

    /// Kills the API server, starts it again, and waits until it serves.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.api_server.restart()?;
        ready::api_server(&mut self.api_server, &self.client).await?;
        ready::custom_resources(&self.client).await
    }

    /// Fails, with the end of its log, if one of the control plane's programs has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        [&mut self.etcd, &mut self.api_server]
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

fn port_was_taken(server: &Process, port: u16) -> bool {
    server.log().contains(&format!(":{port}: bind: address already in use"))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_port_that_was_taken_in_between_is_given_up() {
        let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
        let taken = squatter.local_addr().unwrap().port();
        let mut first = Some(taken);
        let start = Cluster::builder().start_on(|| first.take().map_or_else(free_port, Ok));
        let cluster = start.await.unwrap();
        assert!(port_was_taken(&cluster.api_server, taken));
        assert_eq!(cluster.kubectl(&["get", "--raw=/readyz"]).await.unwrap(), "ok");
    }
}
