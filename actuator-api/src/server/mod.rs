//! The provider's end of the protocol: listening, health, reflection and a clean stop.

mod service;
mod silence;
mod socket;

use std::{io, path::Path, sync::Arc, time::Duration};

use actuator_api_tls::{Acceptor, Identity, Port};
use futures::{FutureExt, TryStreamExt};
use tonic::{Request, Status, service::InterceptorLayer};

use self::{
    service::Service,
    silence::{LONGEST_SILENCE, PING_AFTER, Timed},
    socket::Socket,
};
use crate::{
    Actuator, Endpoint, TransportError, endpoint::root_cause,
    wire::v1::actuator_server::ActuatorServer,
};

/// The protocol's encoded `FileDescriptorSet`, for reflection.
const DESCRIPTORS: &[u8] = include_bytes!("../wire/descriptors.bin");

/// The deadline of a call that names none, or a later one.
const LONGEST_CALL: Duration = Duration::from_secs(120);

/// How long calls under way get to finish. Kubernetes kills a pod after 30 s.
const GRACE: Duration = Duration::from_secs(10);

/// A provider's socket, bound and not yet answering. A TCP port still refuses connections.
pub struct Server {
    endpoint: Endpoint,
    bound: Bound,
}

enum Bound {
    Unix(Socket),
    Tcp(Port, Arc<Identity>),
}

enum Listener {
    Unix(Socket),
    Tls(Acceptor, Arc<Identity>),
}

impl Server {
    /// Binds `endpoint`. For `https`, `tls_dir` holds `tls.crt`, `tls.key`, and a `ca.crt` with the
    /// CAs of those who may call; they are read again when they change.
    pub async fn bind(endpoint: &Endpoint, tls_dir: Option<&Path>) -> Result<Self, TransportError> {
        let failed = |error: io::Error| TransportError::new(endpoint, root_cause(&error));
        match endpoint {
            Endpoint::Unix(path) => {
                let socket = Socket::bind(path).map_err(failed)?;
                Ok(Self { endpoint: endpoint.clone(), bound: Bound::Unix(socket) })
            }
            Endpoint::Tls(address) => {
                let identity = Identity::mutual(endpoint.require_dir(tls_dir)?)
                    .map_err(TransportError::tls)?;
                let port = Port::reserve(address).await.map_err(failed)?;
                let endpoint = Endpoint::Tls(port.address().map_err(failed)?.to_string());
                Ok(Self { endpoint, bound: Bound::Tcp(port, identity) })
            }
        }
    }

    /// Where it listens, with the port that it got if it asked for 0.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Opens the port at once. The future answers calls until `stop` completes, and then lets those
    /// under way finish.
    pub fn serve(
        self,
        actuator: Arc<dyn Actuator>,
        stop: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = Result<(), TransportError>> + Send {
        let listener = match self.bound {
            Bound::Unix(socket) => Ok(Listener::Unix(socket)),
            Bound::Tcp(port, identity) => {
                Acceptor::open(port, identity.clone()).map(|open| Listener::Tls(open, identity))
            }
        };
        async move {
            let served = async { answer(listener?, actuator, stop).await };
            served.await.map_err(|error| TransportError::new(&self.endpoint, root_cause(&*error)))
        }
    }
}

async fn answer(
    listener: Listener,
    actuator: Arc<dyn Actuator>,
    stop: impl Future<Output = ()> + Send,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<ActuatorServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let identity = match &listener {
        Listener::Unix(_) => None,
        Listener::Tls(_, identity) => Some(identity.clone()),
    };
    let router = tonic::transport::Server::builder()
        .timeout(LONGEST_CALL)
        .http2_keepalive_interval(Some(PING_AFTER))
        .http2_keepalive_timeout(Some(LONGEST_SILENCE - PING_AFTER))
        .layer(InterceptorLayer::new(move |request| let_in(identity.as_deref(), request)))
        .add_service(ActuatorServer::new(Service(actuator)))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);

    let stop = async {
        stop.await;
        health.set_not_serving::<ActuatorServer<Service>>().await;
        health.set_service_status("", tonic_health::ServingStatus::NotServing).await;
    }
    .shared();
    let serving = match listener {
        Listener::Unix(socket) => {
            router.serve_with_incoming_shutdown(socket.map_ok(Timed::new), stop.clone()).boxed()
        }
        Listener::Tls(acceptor, _) => {
            let incoming = futures::stream::unfold(acceptor, |mut acceptor| async move {
                Some((io::Result::Ok(Timed::new(acceptor.accept().await.0)), acceptor))
            });
            router.serve_with_incoming_shutdown(incoming, stop.clone()).boxed()
        }
    };
    tokio::select! {
        result = serving => Ok(result?),
        () = stop.then(|()| tokio::time::sleep(GRACE)) => Ok(()),
    }
}

/// Over TLS, checks the caller's certificate anew for each call.
fn let_in(identity: Option<&Identity>, request: Request<()>) -> Result<Request<()>, Status> {
    if let Some(identity) = identity {
        identity.check_caller(&request.peer_certs().unwrap_or_default()).map_err(|error| {
            Status::unauthenticated(format!("the caller is no longer trusted: {error}"))
        })?;
    }
    Ok(request)
}
