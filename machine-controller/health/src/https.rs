//! Routes served over TLS, with a certificate that may change meanwhile.

use std::{io, net::SocketAddr, sync::Arc};

use actuator_api_tls::{Acceptor, Connection, Identity, Port};
use axum::Router;

/// Serves `routes` in the background. `:8443` means every interface.
pub async fn serve(address: &str, identity: Arc<Identity>, routes: Router) -> io::Result<()> {
    let host = if address.starts_with(':') { "[::]" } else { "" };
    let acceptor = Acceptor::open(Port::reserve(&format!("{host}{address}")).await?, identity)?;
    tokio::spawn(axum::serve(Listener(acceptor), routes).into_future());
    Ok(())
}

struct Listener(Acceptor);

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        self.0.accept().await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.address()
    }
}
