//! What `hack/bench` runs: scenarios that measure Millwright's programs from outside.
//!
//! `scale`, `edit` and `server` each have control planes of their own. `rollout`, `repair`, `config`
//! and, last of all, `idle` share the one in [`fleet`].

mod api;
mod config;
mod contender;
mod daemon;
mod edit;
mod fleet;
mod floor;
mod idle;
mod kubelet;
mod manifests;
mod meter;
mod mirror;
mod pods;
mod programs;
mod relay;
mod repair;
mod resync;
mod rig;
mod rollout;
mod scale;
mod server;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use lab::{Cluster, repo_root};

const NAMESPACE: &str = "openshift-machine-api";
const DEFAULT_MACHINES: u32 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Hash, ValueEnum)]
enum Scenario {
    Scale,
    Rollout,
    Repair,
    Config,
    Edit,
    Idle,
    Server,
}

impl Scenario {
    /// Those that change the measured Machines of the shared fleet.
    const OF_CHANGE: [Self; 3] = [Self::Rollout, Self::Repair, Self::Config];
}

/// Measures Millwright's programs. Start it with hack/bench; see docs/performance.md.
#[derive(Parser)]
#[command(name = "hack/bench")]
struct Options {
    /// The scenarios to run [default: all; only scale with --machines, --pods, --contender or --attach]
    #[arg(long, value_name = "SCENARIO,...", value_delimiter = ',')]
    only: Vec<Scenario>,
    /// For rollout, repair, config and idle: how many other Machines there are, in rising order
    #[arg(long, value_name = "N,...", default_value = "500,5000", value_delimiter = ',',
          value_parser = value_parser!(u32).range(0..=100_000))]
    neighbours: Vec<u32>,
    /// Have one budget, one health check and one pool cover the measured Machines and their neighbours
    #[arg(long)]
    shared: bool,
    /// For edit: how many MachineSets there are, in rising order; each three have a health check
    #[arg(long, value_name = "N,...", default_value = "30,300", value_delimiter = ',',
          value_parser = value_parser!(u32).range(1..=10_000))]
    sets: Vec<u32>,
    /// For server: how many nodes fetch their config at once
    #[arg(long, value_name = "N,...", default_value = "50,500", value_delimiter = ',',
          value_parser = value_parser!(u32).range(1..=10_000))]
    booting: Vec<u32>,
    /// For scale: how many Machines; several sizes are measured in turn [default: 1000]
    #[arg(long, value_name = "N,...", value_delimiter = ',',
          value_parser = value_parser!(u32).range(1..=100_000))]
    machines: Vec<u32>,
    /// Also measure the idle controller beside this many pods
    #[arg(long, value_name = "N", default_value_t = 0)]
    pods: u32,
    /// Measure no idle fleet, which takes over a minute
    #[arg(long)]
    no_idle: bool,
    /// Measure what this program starts, instead of Millwright with kubemark; may be repeated
    #[arg(long, value_name = "PROGRAM")]
    contender: Vec<PathBuf>,
    /// Measure controllers that you start yourself, when told to
    #[arg(long, conflicts_with = "contender")]
    attach: bool,
    /// The phase that ends the scale-up; Provisioned suits a cloud whose instances never boot
    #[arg(long, value_name = "PHASE", default_value = "Running")]
    until: String,
    /// The definitions of Machine and MachineSet, and any others: a file or a folder; may be repeated
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("hack/bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(options: Options) -> Result<()> {
    for (flag, sizes) in [("--neighbours", &options.neighbours), ("--sets", &options.sets)] {
        ensure!(sizes.is_sorted_by(|a, b| a < b), "{flag}: each size must be larger than the last");
    }
    ensure!(
        !options.has_contender() || options.only.iter().all(|it| *it == Scenario::Scale),
        "--only: other controllers can be measured only in scale"
    );
    println!("{}", meter::hardware()?);
    if options.runs(Scenario::Scale) {
        let default = options.machines.is_empty().then_some(&DEFAULT_MACHINES);
        for &machines in options.machines.iter().chain(default) {
            scale::measure(&options, machines).await?;
        }
    }
    if options.pods > 0 {
        println!("\n{} pods", options.pods);
        pods::measure(&options.cluster(true).await?, options.pods).await?;
    }
    if options.runs(Scenario::Edit) {
        edit::measure(&options).await?;
    }
    if options.runs(Scenario::Server) {
        server::measure(&options.cluster(false).await?, &options.booting).await?;
    }
    if Scenario::OF_CHANGE.into_iter().chain([Scenario::Idle]).any(|it| options.runs(it)) {
        fleet::measure(&options).await?;
    }
    Ok(())
}

impl Options {
    fn has_contender(&self) -> bool {
        self.attach || !self.contender.is_empty()
    }

    fn runs(&self, scenario: Scenario) -> bool {
        let is_about_scale = self.has_contender() || !self.machines.is_empty() || self.pods > 0;
        if self.no_idle && scenario == Scenario::Idle {
            false
        } else if self.only.is_empty() {
            scenario == Scenario::Scale || !is_about_scale
        } else {
            self.only.contains(&scenario)
        }
    }

    async fn cluster(&self, is_audited: bool) -> Result<Cluster> {
        let own = self.crds.is_empty().then(|| repo_root().join("deploy/crds"));
        let crds = self.crds.iter().chain(&own);
        let builder = crds.fold(Cluster::builder(), |builder, path| builder.crds(path));
        let builder = if is_audited { builder.audit_log() } else { builder };
        let cluster = builder.start().await?;
        cluster.create_namespace(NAMESPACE).await?;
        // For 5 s after a definition is established, the API server holds each create of its kind for 2 s.
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        Ok(cluster)
    }
}

fn row(what: &str, figures: String) {
    println!("  {what:<10} {figures}");
}
