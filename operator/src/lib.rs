//! The operator: it deploys the controller and the providers, and keeps them as they should be.
//!
//! ```text
//! platform, images.json, settings ─> setup ─┬─> objects ─> cluster ─> status
//!                                    pki ───┘
//! ```
//!
//! `setup`, `pki`, `objects` and `status` do no I/O. `keeper` joins them, in passes that read
//! everything afresh; watches only say when another pass is due.

mod cluster;
mod flags;
mod keeper;
mod objects;
mod pki;
mod setup;
mod status;

use std::{convert::Infallible, pin::pin, time::Duration};

use actuator_api_process as process;
use anyhow::Context;
use k8s_openapi::api::coordination::v1::Lease;
use machine_lease::{Candidate, Mandate, incumbent::foreign_holder};

pub use crate::flags::{Command, Flags};
use crate::{cluster::Cluster, keeper::Keeper, status::Report};

/// OpenShift's operator leads by a Lease of this name too, so only one of the two ever acts.
const LEASE: &str = "machine-api-operator";

/// Runs the operator until it is told to stop, or loses its Lease.
pub async fn run(flags: Flags) -> anyhow::Result<()> {
    process::start(&flags.log);
    let mut stop = pin!(process::stop_signal()?);
    let client = kit_connect::client(flags.kubeconfig.as_deref()).await?;
    if let Some(address) = &flags.health_addr {
        let served = machine_health::serve(address, machine_health::probes(|| Ok(()))).await;
        served.with_context(|| format!("--health-addr {address}"))?;
    }

    let leases = kube::Api::<Lease>::namespaced(client.clone(), &flags.namespace);
    let cluster = |mandate| Cluster::new(client.clone(), &flags.namespace, mandate);
    let identity = machine_lease::identity();
    let candidate = Candidate { leases: leases.clone(), name: LEASE.into(), identity };
    let leader = tokio::select! {
        leader = candidate.acquire() => leader,
        never = explain_wait(&leases, cluster(Mandate::unopposed()), &flags) => match never {},
        () = &mut stop => return Ok(()),
    };
    tracing::info!(lease = LEASE, "leading");
    tokio::select! {
        never = Keeper::new(cluster(leader.mandate()), &flags).run() => match never {},
        lost = leader.keep() => return Err(lost).context("stopped leading"),
        () = stop => {}
    }
    leader.release().await;
    Ok(())
}

/// While OpenShift's operator leads, the ClusterOperator is its own, so only our ConfigMap is written.
async fn explain_wait(leases: &kube::Api<Lease>, cluster: Cluster, flags: &Flags) -> Infallible {
    loop {
        if let Ok(lease) = leases.get(LEASE).await
            && let Some(holder) = foreign_holder(&lease)
        {
            let obstacle = format!("the Lease {LEASE} is held by {holder}");
            let report = Report { obstacles: vec![obstacle], ..Report::default() };
            if let Err(error) = cluster.show(&report, &flags.release_version).await {
                tracing::warn!("cannot write the status: {error}");
            }
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}
