//! The server's side of TLS: handshakes, and who may still call.

use std::{
    fmt, io,
    net::SocketAddr,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, UnixTime},
    server::{NoServerSessionStorage, WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::SingleCertAndKey,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::LazyConfigAcceptor;

use crate::{
    Error, Port,
    files::{Files, crypto},
    reloading::Reloading,
};

const LONGEST_HANDSHAKE: Duration = Duration::from_secs(10);
/// A caller with the wrong certificate tries again and again.
const COMPLAIN_EVERY: Duration = Duration::from_secs(30);
/// After a failed `accept`, as when file descriptors have run out.
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// A connection whose handshake is over.
pub type Connection = tokio_rustls::server::TlsStream<TcpStream>;

/// What a server presents and whom it lets in, as its directory has them now.
#[derive(Debug)]
pub struct Identity {
    settings: Reloading<Settings>,
    complained_at: Mutex<Option<Instant>>,
}

#[derive(Clone)]
struct Settings {
    config: Arc<ServerConfig>,
    callers: Arc<dyn ClientCertVerifier>,
}

impl Identity {
    /// For gRPC. Each caller needs a certificate from a CA in `ca.crt`.
    pub fn mutual(dir: &Path) -> Result<Arc<Self>, Error> {
        Self::new(dir, b"h2", |files| {
            WebPkiClientVerifier::builder_with_provider(files.roots()?.into(), crypto())
                .build()
                .map_err(|error| Error::new("ca.crt", error))
        })
    }

    /// For HTTP/1.1. Callers are asked for no certificate, so `ca.crt` is not needed.
    pub fn one_way(dir: &Path) -> Result<Arc<Self>, Error> {
        Self::new(dir, b"http/1.1", |_| Ok(WebPkiClientVerifier::no_client_auth()))
    }

    fn new(
        dir: &Path,
        protocol: &'static [u8],
        callers: fn(&Files) -> Result<Arc<dyn ClientCertVerifier>, Error>,
    ) -> Result<Arc<Self>, Error> {
        let settings = Reloading::new(dir, move |files| {
            let callers = callers(files)?;
            let mut config = ServerConfig::builder_with_provider(crypto())
                .with_safe_default_protocol_versions()
                .map_err(|error| Error::new("TLS", error))?
                .with_client_cert_verifier(callers.clone())
                .with_cert_resolver(Arc::new(SingleCertAndKey::from(files.certified_key()?)));
            config.alpn_protocols = vec![protocol.into()];
            // A resumed session skips the check of the caller's certificate.
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Ok(Settings { config: config.into(), callers })
        })?;
        Ok(Arc::new(Self { settings, complained_at: Mutex::default() }))
    }

    /// Whether the certificates that a caller showed at its handshake would still get it in. A
    /// connection may outlive both a certificate and the trust in its CA.
    pub fn check_caller(&self, chain: &[CertificateDer<'_>]) -> Result<(), rustls::Error> {
        let (own, issuers) = chain.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        let verdict =
            self.settings.recent().callers.verify_client_cert(own, issuers, UnixTime::now());
        verdict.map(drop).inspect_err(|error| self.complain("refused a call", error))
    }

    async fn handshake(&self, tcp: TcpStream) -> io::Result<Connection> {
        tcp.set_nodelay(true)?;
        let hello = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), tcp).await?;
        // The caller may have been quicker than we to see a new CA.
        hello.into_stream(self.settings.latest().config).await
    }

    fn complain(&self, what: impl fmt::Display, error: impl fmt::Display) {
        let mut last = self.complained_at.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_none_or(|at| at.elapsed() >= COMPLAIN_EVERY) {
            *last = Some(Instant::now());
            tracing::warn!(%error, "{what}");
        }
    }
}

/// An open port. Handshakes run side by side, so that a silent peer holds up no other.
#[derive(Debug)]
pub struct Acceptor {
    listener: TcpListener,
    identity: Arc<Identity>,
    handshakes: JoinSet<Option<(Connection, SocketAddr)>>,
}

impl Acceptor {
    /// Opens the port.
    pub fn open(port: Port, identity: Arc<Identity>) -> io::Result<Self> {
        Ok(Self { listener: port.open()?, identity, handshakes: JoinSet::new() })
    }

    /// Where it listens.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// The next connection, and where it comes from. Dropping the future loses none.
    pub async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((tcp, peer)) => {
                        self.handshakes.spawn(greet(self.identity.clone(), tcp, peer));
                    }
                    Err(error) => {
                        self.identity.complain("cannot accept connections", error);
                        tokio::time::sleep(ACCEPT_AGAIN_AFTER).await;
                    }
                },
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }
}

async fn greet(
    identity: Arc<Identity>,
    tcp: TcpStream,
    peer: SocketAddr,
) -> Option<(Connection, SocketAddr)> {
    match tokio::time::timeout(LONGEST_HANDSHAKE, identity.handshake(tcp)).await.ok()? {
        Ok(connection) => Some((connection, peer)),
        Err(error) => {
            // Anything else is a peer that left, as a readiness probe does.
            if error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) {
                identity.complain(format_args!("a TLS handshake with {peer} failed"), error);
            }
            None
        }
    }
}
