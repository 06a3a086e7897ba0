//! The `termination-handler` subcommand of the providers that have spot instances.
//!
//! ```text
//! the instance's metadata service ─ notice ─> termination-handler ─> the Node's Terminating condition
//! ```
//!
//! It runs on the node. It lives apart from `actuator-api`, which never depends on Kubernetes.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use actuator_api::{GoDuration, Provider};
use actuator_api_process::{self as process, LogFlags};
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::Time};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use reqwest::Url;
use serde_json::json;

/// AWS, Azure and GCP all serve an instance's metadata here.
const METADATA_URL: &str = "http://169.254.169.254";

/// A cloud's way of telling an instance that it is about to be taken back.
pub trait Notice {
    /// Asks once. An error is logged, and never taken for a notice.
    fn is_given(
        http: &reqwest::Client,
        metadata: &Url,
    ) -> impl Future<Output = anyhow::Result<bool>>;
}

#[derive(clap::Subcommand)]
enum Command {
    /// On a spot instance: set its Node's Terminating condition when the cloud gives notice
    TerminationHandler(Flags),
}

#[derive(clap::Args)]
struct Flags {
    /// The Node that this runs on
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: String,
    /// How to reach the cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's own account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The metadata service [default: the cloud's own]
    #[arg(long, value_name = "URL")]
    metadata_url: Option<Url>,
    /// How often to ask it
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    poll_interval: GoDuration,
    #[command(flatten)]
    log: LogFlags,
}

/// `actuator_api::main`, with the subcommand added.
pub fn main<P: Provider + Notice, F: clap::Args>(new: impl FnOnce(F) -> P) -> ExitCode {
    let start = async |flags| anyhow::Ok(new(flags));
    actuator_api::main_with(start, |Command::TerminationHandler(flags)| {
        process::start(&flags.log);
        match run::<P>(flags) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("error: {error:#}");
                ExitCode::FAILURE
            }
        }
    })
}

#[tokio::main(flavor = "current_thread")]
async fn run<N: Notice>(flags: Flags) -> anyhow::Result<()> {
    let stop = process::stop_signal()?;
    tokio::select! {
        outcome = watch::<N>(flags) => outcome,
        () = stop => Ok(()),
    }
}

/// Returns only on bad flags: a DaemonSet would restart a handler that exited when it was done.
async fn watch<N: Notice>(flags: Flags) -> anyhow::Result<()> {
    let nodes = Api::<Node>::all(kit_connect::client(flags.kubeconfig.as_deref()).await?);
    let metadata = flags.metadata_url.map_or_else(|| METADATA_URL.parse(), Ok)?;
    // The service is on the instance's own link, where no proxy can reach it.
    let http = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        // Azure takes up to two minutes over an instance's first request.
        .timeout(Duration::from_secs(130))
        .build()?;
    let interval = flags.poll_interval.0.max(Duration::from_millis(10));
    tracing::info!(node = flags.node_name, %metadata, "watching for a termination notice");
    loop {
        match N::is_given(&http, &metadata).await {
            Ok(true) => break,
            Ok(false) => {}
            Err(error) => tracing::warn!("cannot ask the metadata service: {error:#}"),
        }
        tokio::time::sleep(interval).await;
    }
    while let Err(error) = mark(&nodes, &flags.node_name).await {
        tracing::warn!("cannot mark the Node: {error:#}");
        tokio::time::sleep(interval.min(Duration::from_secs(1))).await;
    }
    tracing::info!(node = flags.node_name, "the cloud has given notice, and the Node is marked");
    std::future::pending().await
}

async fn mark(nodes: &Api<Node>, name: &str) -> anyhow::Result<()> {
    let now = Time(jiff::Timestamp::now());
    // A strategic merge goes by the condition's type, and leaves the kubelet's own alone.
    let patch = Patch::Strategic(json!({"status": {"conditions": [{
        "type": "Terminating",
        "status": "True",
        "reason": "TerminationRequested",
        "message": "The cloud is about to take this instance back",
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    }]}}));
    let params = PatchParams::default();
    tokio::time::timeout(Duration::from_secs(5), nodes.patch_status(name, &params, &patch))
        .await??;
    Ok(())
}
