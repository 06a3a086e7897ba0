//! Many nodes that boot at once, and each fetch a large config from machine-config-server over TLS.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::join_all;
use kube::api::GetParams;
use kube::core::Request;
use kube::{Client, Config};
use lab::{Cluster, eventually};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::time::timeout;

use crate::api::Objects;
use crate::programs::{self, CONFIG_CONTROLLER};
use crate::{manifests, meter, row};

const SERVER: &str = "machine-config-server";
const POOL: &str = "booting";
const CONFIG_BYTES: usize = 1 << 20;
const ACCEPT: &str = "application/vnd.coreos.ignition+json;version=3.4.0, */*;q=0.1";
const PATIENCE: Duration = Duration::from_secs(120);

pub async fn measure(cluster: &Cluster, counts: &[u32]) -> Result<()> {
    let config = manifests::machine_config(POOL, &format!("data:;base64,{}", noise()));
    Objects::of(cluster.client(), "machineconfigs").create(&config).await?;
    let pool = manifests::pool(POOL, &manifests::in_group(POOL));
    Objects::of(cluster.client(), "machineconfigpools").create(&pool).await?;
    let _renderer =
        programs::config_controller(cluster, &cluster.kubeconfig_for(CONFIG_CONTROLLER)?)?;
    let tls = lab::pki::write(cluster.dir().join("pki"))?.server;
    let kubeconfig = cluster.kubeconfig_for(SERVER)?.display().to_string();

    for &count in counts {
        // A new server for each count, since a process has only one peak.
        let url = format!("https://127.0.0.1:{}", lab::free_port()?);
        let tls_dir = tls.display().to_string();
        let args = ["--listen", &url, "--tls-dir", &tls_dir, "--kubeconfig", &kubeconfig];
        let mut server = cluster.spawn(SERVER, args)?;
        let first = eventually("a config", PATIENCE, async || fetch(node(&url, &tls)?).await);
        let whole = first.await.map_err(|error| error.context(server.tail()))?;
        ensure!(whole.len() > CONFIG_BYTES / 2, "the config that is served lacks its file");
        let alone = meter::usage(&[server.pid()])?;

        let nodes = (0..count).map(|_| node(&url, &tls)).collect::<Result<Vec<_>>>()?;
        let began = Instant::now();
        let outcomes = join_all(nodes.into_iter().map(async |node| {
            ensure!(timeout(PATIENCE, fetch(node)).await?? == whole, "it got a different config");
            Ok(())
        }))
        .await;
        let seconds = began.elapsed().as_secs_f64();
        server.ensure_running()?;
        let usage = meter::usage(&[server.pid()])?;

        let size = whole.len() as f64 / f64::from(1 << 20);
        println!("\n{count} nodes at once, each fetching {size:.1} MiB");
        let served = outcomes.iter().filter(|outcome| outcome.is_ok()).count();
        let cpu = usage.cpu_seconds - alone.cpu_seconds;
        let (peak, alone) = (usage.peak_mebibytes, alone.peak_mebibytes);
        row(
            "server",
            format!("{served} of {count} served in full, in {seconds:.1} s; CPU {cpu:.1} s"),
        );
        row("", format!("peak {peak:.1} MiB, against {alone:.1} MiB for one node"));
        if let Some(error) = outcomes.into_iter().find_map(Result::err) {
            row("", format!("the first failure: {error:#}"));
        }
    }
    Ok(())
}

/// Valid base64 that compresses poorly.
fn noise() -> String {
    let mut hasher = DefaultHasher::new();
    let word = |number: usize| {
        number.hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    };
    (0..CONFIG_BYTES / 16).map(word).collect()
}

/// A client with a connection of its own, which makes one attempt.
fn node(url: &str, tls: &Path) -> Result<Client> {
    let mut config = Config::new(url.parse()?);
    config.root_cert = Some(vec![CertificateDer::from_pem_file(tls.join("ca.crt"))?.to_vec()]);
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}

async fn fetch(node: Client) -> Result<String> {
    let mut request = Request::new("/config").get(POOL, &GetParams::default())?;
    request.headers_mut().insert("accept", ACCEPT.parse()?);
    Ok(node.request_text(request).await?)
}
