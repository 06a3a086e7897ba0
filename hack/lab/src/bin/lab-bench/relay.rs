//! A TCP relay on loopback that counts the bytes which the API server sends to one program.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use lab::Cluster;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

pub struct Relay {
    /// Leads through the relay.
    pub kubeconfig: PathBuf,
    bytes: Arc<AtomicU64>,
    _task: JoinSet<()>,
}

impl Relay {
    pub async fn start(cluster: &Cluster, user: &str) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let kubeconfig = cluster.kubeconfig_for(user)?;
        let url = format!("https://{}", listener.local_addr()?);
        fs::write(
            &kubeconfig,
            fs::read_to_string(&kubeconfig)?.replace(cluster.server_url(), &url),
        )?;

        let server = cluster.server_url().trim_start_matches("https://").to_owned();
        let bytes = Arc::<AtomicU64>::default();
        let counter = bytes.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward(client, server.clone(), counter.clone()));
            }
        });
        Ok(Self { kubeconfig, bytes, _task: task })
    }

    /// The count so far, with the overhead of HTTP and TLS.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }
}

/// Ends when either side closes.
async fn forward(mut client: TcpStream, server: String, bytes: Arc<AtomicU64>) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let replies = async {
        let mut buffer = vec![0; 64 * 1024];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            bytes.fetch_add(length as u64, Ordering::Relaxed);
            to_client.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = io::copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = replies => ended,
    }
}
