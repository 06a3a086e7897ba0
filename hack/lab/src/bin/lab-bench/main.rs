//! What `hack/bench` runs: it scales a MachineSet, and measures the controllers from outside.
//!
//! ```text
//! floor ─> empty ─> 0 → N ─> idle ─> N → 0        each contender on a control plane of its own
//! ```

mod api;
mod contender;
mod floor;
mod meter;
mod pods;
mod scale;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use lab::{Cluster, repo_root};

use crate::contender::Contender;

const NAMESPACE: &str = "openshift-machine-api";

/// Measures how controllers scale a MachineSet. Start it with hack/bench; see docs/performance.md.
#[derive(Parser)]
#[command(name = "hack/bench")]
struct Options {
    /// How many Machines; several sizes are measured in turn
    #[arg(long, value_name = "N,...", default_value = "1000", value_delimiter = ',',
          value_parser = clap::value_parser!(u32).range(1..=100_000))]
    machines: Vec<u32>,
    /// Also measure the idle controller beside this many pods
    #[arg(long, value_name = "N", default_value_t = 0)]
    pods: u32,
    /// Skip the idle fleet, which takes up to two minutes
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
    println!("{}", meter::hardware()?);
    for &machines in &options.machines {
        println!("\n{machines} Machines");
        let floor = floor::measure(&options.cluster().await?, machines).await?;
        row("floor", format!("{:.1} s", floor.as_secs_f64()));
        let programs = options.contender.iter().map(Some);
        for program in programs.chain(options.contender.is_empty().then_some(None)) {
            let cluster = options.cluster().await?;
            let contender = match program {
                Some(program) => Contender::start(&cluster, program).await?,
                None if options.attach => Contender::attach(&cluster).await?,
                None => Contender::millwright(&cluster).await?,
            };
            println!("\n{machines} Machines, {}", contender.name);
            scale::measure(&cluster, contender, machines, floor, &options).await?;
        }
    }
    if options.pods > 0 {
        println!("\n{} pods", options.pods);
        pods::measure(&options.cluster().await?, options.pods).await?;
    }
    Ok(())
}

impl Options {
    async fn cluster(&self) -> Result<Cluster> {
        let own = self.crds.is_empty().then(|| repo_root().join("deploy/crds"));
        let crds = self.crds.iter().chain(&own);
        let builder = crds.fold(Cluster::builder().audit_log(), |builder, path| builder.crds(path));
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
