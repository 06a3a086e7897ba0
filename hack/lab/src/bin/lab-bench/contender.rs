//! The controllers under measurement: ours, or someone else's.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::{Cluster, Process, eventually, repo_root};
use serde_json::Value;

use crate::programs;

/// Only this user's requests are counted as the controllers'.
pub const USER: &str = programs::CONTROLLER;
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Contender {
    pub name: String,
    /// The processes whose CPU and memory count.
    pub pids: Vec<u32>,
    /// The MachineSet to scale.
    pub set: Value,
    /// Ours come with the provider first, whose log has a line for each call.
    started: Vec<Process>,
    logs_calls: bool,
}

pub async fn example_set(cluster: &Cluster) -> Result<Value> {
    read_set(cluster, &repo_root().join("examples/kubemark/machine-set.yaml")).await
}

async fn read_set(cluster: &Cluster, file: &Path) -> Result<Value> {
    let file = format!("--filename={}", file.display());
    let json = cluster.kubectl(&["create", "--dry-run=client", "--output=json", &file]).await?;
    serde_json::from_str(&json).with_context(|| format!("{file} must hold one MachineSet"))
}

impl Contender {
    pub async fn millwright(cluster: &Cluster) -> Result<Self> {
        let provider = programs::kubemark(cluster, &["--call-latency=200ms", "--log-level=debug"])?;
        let kubeconfig = cluster.kubeconfig_for(USER)?;
        let controller = programs::controller(cluster, &provider, &kubeconfig, &[]).await?;
        Ok(Self {
            name: "Millwright with kubemark".into(),
            pids: vec![controller.pid()],
            set: example_set(cluster).await?,
            started: vec![provider, controller],
            logs_calls: true,
        })
    }

    /// Runs `program` with the folder as its argument. It ends, with its children, when this is dropped.
    pub async fn start(cluster: &Cluster, program: &Path) -> Result<Self> {
        prepare(cluster)?;
        let mut command = Command::new(program);
        command.arg(cluster.dir()).env("KUBECONFIG", cluster.kubeconfig());
        let process = Process::from_command(command, cluster.dir().join("contender.log"))?;
        Self::once_running(cluster, program.display().to_string(), vec![process]).await
    }

    pub async fn attach(cluster: &Cluster) -> Result<Self> {
        prepare(cluster)?;
        let dir = cluster.dir().display();
        eprintln!(
            "Start the controllers with {dir}/controller.kubeconfig, and anything else with {}.\n\
             Put a MachineSet in {dir}/machine-set.yaml, and then their process IDs in {dir}/pids.",
            cluster.kubeconfig().display()
        );
        Self::once_running(cluster, "attached".into(), Vec::new()).await
    }

    async fn once_running(
        cluster: &Cluster,
        name: String,
        mut started: Vec<Process>,
    ) -> Result<Self> {
        let file = cluster.dir().join("pids");
        let pids = eventually("the file pids", PATIENCE, async || {
            if let Err(ended) = started.iter_mut().try_for_each(Process::ensure_running) {
                return Ok(Err(ended));
            }
            let text = fs::read_to_string(&file)?;
            ensure!(text.ends_with('\n'), "it has no whole line");
            let pids = text.split_whitespace().map(str::parse).collect::<Result<_, _>>();
            Ok(pids.context("pids: must hold process IDs and nothing else"))
        })
        .await??;
        let set = read_set(cluster, &cluster.dir().join("machine-set.yaml")).await?;
        Ok(Self { name, pids, set, started, logs_calls: false })
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        self.started.iter_mut().try_for_each(Process::ensure_running)
    }

    /// The calls so far that could reach a cloud, where the provider tells of them.
    pub fn calls(&self) -> Option<Vec<String>> {
        let log = self.started.first().filter(|_| self.logs_calls)?.log();
        let calls = log.lines().filter_map(|line| line.split_once(" call=\"")?.1.split('"').next());
        Some(
            calls.filter(|call| !["Describe", "Validate"].contains(call)).map(Into::into).collect(),
        )
    }
}

fn prepare(cluster: &Cluster) -> Result<()> {
    fs::copy(cluster.kubeconfig_for(USER)?, cluster.dir().join("controller.kubeconfig"))?;
    Ok(())
}
