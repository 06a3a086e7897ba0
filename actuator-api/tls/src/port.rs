//! A TCP port that is taken early, and opened only when there is something to serve.

use std::{
    io::{self, ErrorKind},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 1024;

/// Bound, and still refusing connections, so that a TCP probe does not take its owner for ready.
#[derive(Debug)]
pub struct Port(TcpSocket);

impl Port {
    /// Takes `HOST:PORT`. `[::]` means both IP families, or IPv4 alone on a host without IPv6.
    pub async fn reserve(address: &str) -> io::Result<Self> {
        let mut outcome = Err(io::Error::other("the host has no address"));
        for address in tokio::net::lookup_host(address).await? {
            outcome = bind_either_family(address, bind);
            if outcome.is_ok() {
                break;
            }
        }
        outcome.map(Self)
    }

    /// Where it is, with the port that it got if it asked for 0.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Begins to accept connections.
    pub fn open(self) -> io::Result<TcpListener> {
        // Connections inherit this. Without it, their remains would keep a successor off the port.
        self.0.set_reuseaddr(true)?;
        self.0.listen(BACKLOG)
    }
}

fn bind_either_family<T>(
    address: SocketAddr,
    bind: impl Fn(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    match bind(address) {
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && !is_taken(&error) => {
            bind((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        outcome => outcome,
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Two sockets that both allow reuse can share a port until one listens. So that is allowed only
    // when needed: to get past the closed connections of a predecessor.
    match socket.bind(address) {
        Err(error) if is_taken(&error) => {
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
        }
        outcome => outcome?,
    }
    Ok(socket)
}

fn is_taken(error: &io::Error) -> bool {
    error.kind() == ErrorKind::AddrInUse
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_unspecified_address_falls_back_and_only_for_want_of_ipv6() {
        for (asked, ipv6_says, bound) in [
            ("[::]:9443", ErrorKind::Unsupported, Some("0.0.0.0:9443")),
            ("[::]:9443", ErrorKind::AddrNotAvailable, Some("0.0.0.0:9443")),
            ("[::]:9443", ErrorKind::AddrInUse, None),
            ("[::1]:9443", ErrorKind::Unsupported, None),
        ] {
            let bind =
                |to: SocketAddr| to.is_ipv4().then(|| to.to_string()).ok_or(ipv6_says.into());
            let outcome = bind_either_family(asked.parse().unwrap(), bind);
            assert_eq!(outcome.ok().as_deref(), bound, "{asked}, {ipv6_says}");
        }
    }
}
