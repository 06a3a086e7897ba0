//! A way to the real API server that can play two of its faults: a watch that lags, and a server that
//! is still starting. All else goes through.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::{Cluster, Process, eventually, free_port};

/// What a [`Gateway`] does to the requests about one resource, which is named by its plural.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Its watches get no events until the fault is over.
    Lag(&'static str),
    /// Its watches expire, and every other request for it gets 404. So it looks to a client whose load
    /// balancer sends those requests to a server that is starting, and the others to one that is ready.
    Unserved(&'static str),
    /// As `Unserved`, but discovery lacks the resource's `apiVersion` too, and `/readyz` fails.
    Starting { api_version: &'static str, plural: &'static str },
}

/// Serves on loopback until it is dropped.
pub struct Gateway {
    /// For the program under test.
    pub kubeconfig: String,
    fault: watch::Sender<Option<Fault>>,
    denials: Arc<AtomicUsize>,
    /// Takes off TLS, so that requests can be told apart.
    _proxy: Process,
}

impl Gateway {
    /// Passes requests on as the user of `kubeconfig`, and so under that user's roles.
    pub async fn start(cluster: &Cluster, kubeconfig: impl AsRef<Path>) -> Result<Self> {
        let port = free_port()?;
        let args = [
            "proxy".into(),
            format!("--port={port}"),
            format!("--kubeconfig={}", kubeconfig.as_ref().display()),
        ];
        let proxy =
            Process::spawn(cluster.tools().join("kubectl"), args, cluster.dir().join("proxy.log"))?;
        let connect = async move || anyhow::Ok(TcpStream::connect(("127.0.0.1", port)).await?);
        eventually("kubectl proxy", Duration::from_secs(300), connect).await?;

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let server = format!("http://{}", listener.local_addr()?);
        let config = json!({
            "current-context": "gateway",
            "contexts": [{"name": "gateway", "context": {"cluster": "gateway"}}],
            "clusters": [{"name": "gateway", "cluster": {"server": server}}],
        });
        let kubeconfig = cluster.dir().join("gateway.kubeconfig").display().to_string();
        std::fs::write(&kubeconfig, config.to_string())?;

        let (fault, faults) = watch::channel(None);
        let denials = Arc::<AtomicUsize>::default();
        let counter = denials.clone();
        tokio::spawn(async move {
            while let (Ok((client, _)), Ok(server)) = (listener.accept().await, connect().await) {
                tokio::spawn(relay(client, server, faults.clone(), counter.clone()));
            }
        });
        Ok(Self { kubeconfig, fault, denials, _proxy: proxy })
    }

    /// Begins a fault, in place of any other.
    pub fn play(&self, fault: Fault) {
        self.denials.store(0, Ordering::Relaxed);
        self.fault.send_replace(Some(fault));
    }

    /// Ends the fault.
    pub fn mend(&self) {
        self.fault.send_replace(None);
    }

    /// How many requests for the resource have had a 404 since the latest fault began.
    pub fn denials(&self) -> usize {
        self.denials.load(Ordering::Relaxed)
    }
}

/// The path and query of a request.
#[derive(Default)]
struct Target {
    path: String,
    is_watch: bool,
}

impl Target {
    /// `None` unless these bytes begin a request.
    fn of(bytes: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(bytes);
        let (_method, target) = text.lines().next()?.strip_suffix(" HTTP/1.1")?.split_once(' ')?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        Some(Self { path: path.into(), is_watch: query.contains("watch=true") })
    }

    fn is_about(&self, plural: &str) -> bool {
        self.path.split('/').any(|step| step == plural)
    }

    fn is_lagging(&self, fault: Option<Fault>) -> bool {
        matches!(fault, Some(Fault::Lag(plural)) if self.is_watch && self.is_about(plural))
    }

    fn is_unserved(&self, fault: Option<Fault>) -> bool {
        matches!(fault, Some(Fault::Unserved(plural) | Fault::Starting { plural, .. }) if self.is_about(plural))
    }

    /// The status and body with which the fault answers in the server's place.
    fn answer(&self, fault: Option<Fault>) -> Option<(&'static str, String)> {
        let not_found = || ("404 Not Found", "404 page not found\n".into());
        if self.is_unserved(fault) {
            let expired = json!({"type": "ERROR", "object": {
                "apiVersion": "v1", "kind": "Status", "status": "Failure",
                "reason": "Expired", "code": 410, "message": "too old resource version",
            }});
            return Some(if self.is_watch {
                ("200 OK", format!("{expired}\n"))
            } else {
                not_found()
            });
        }
        let Some(Fault::Starting { api_version, .. }) = fault else { return None };
        if self.path == "/readyz" {
            return Some(("500 Internal Server Error", "readyz check failed\n".into()));
        }
        (self.path.strip_prefix("/apis/") == Some(api_version)).then(not_found)
    }
}

/// Serves one connection. The client sends a request only once it has the whole of the last reply.
async fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    mut faults: watch::Receiver<Option<Fault>>,
    denials: Arc<AtomicUsize>,
) -> Result<()> {
    let mut target = Target::default();
    let mut request = vec![0; 65536];
    let mut reply = vec![0; 65536];
    loop {
        let fault = *faults.borrow_and_update();
        if target.is_watch && target.is_unserved(fault) {
            // The client tries to resume the watch, and is then told that it has expired.
            return Ok(());
        }
        tokio::select! {
            // A change of the fault comes first, so that nothing slips through after it.
            biased;
            changed = faults.changed() => changed?,
            length = client.read(&mut request) => {
                let bytes @ [_, ..] = &request[..length?] else { return Ok(()) };
                target = Target::of(bytes).unwrap_or(target);
                if let Some((status, body)) = target.answer(fault) {
                    if target.is_unserved(fault) && !target.is_watch {
                        denials.fetch_add(1, Ordering::Relaxed);
                    }
                    let length = body.len();
                    let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}");
                    return Ok(client.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?);
                }
                server.write_all(bytes).await?;
            }
            length = server.read(&mut reply), if !target.is_lagging(fault) => {
                let bytes @ [_, ..] = &reply[..length?] else { return Ok(()) };
                client.write_all(bytes).await?;
            }
        }
    }
}
