//! The controller's end of the protocol.

use std::{path::Path, sync::Arc, time::Duration};

use actuator_api_tls::Reloading;
use async_trait::async_trait;
use tonic::{
    Status,
    transport::{Certificate, Channel, ClientTlsConfig, Identity},
};

use crate::{
    Actuator, CheckReport, Context, Deletion, Description, Endpoint, Error, ErrorKind, Instance,
    Listed, Power, Presence, Reply, Request, Resources, Result, Scope, TransportError, Validation,
    endpoint::root_cause,
    wire::v1::{self, actuator_client::ActuatorClient},
};

/// A listing of more rows than this is a provider's fault, and would fill the controller's memory.
const MOST_ROWS: usize = 200_000;

/// A provider at the other end of a socket. It connects when first used, and again after a break.
#[derive(Clone, Debug)]
pub struct Client {
    link: Link,
    deadline: Duration,
}

#[derive(Clone, Debug)]
enum Link {
    Unix(Channel),
    /// New certificates get a new connection. The old one lasts until its calls are over.
    Tls(Arc<Reloading<Channel>>),
}

impl Client {
    /// Prepares to call the provider at `endpoint`, with a deadline of 25 s a call. `tls_dir` holds
    /// `ca.crt`, `tls.crt` and `tls.key`, and is needed for `https`; they are read again when they
    /// change. Call it inside a Tokio runtime.
    pub fn new(endpoint: &Endpoint, tls_dir: Option<&Path>) -> Result<Self, TransportError> {
        let channel = tonic::transport::Endpoint::from_shared(endpoint.to_string())
            .map_err(|error| TransportError::new(endpoint, root_cause(&error)))?
            .connect_timeout(Duration::from_secs(5))
            // A peer that vanished sends no reset. HTTP/2 pings would do, but gRPC servers ration them.
            .tcp_keepalive(Some(Duration::from_secs(10)))
            .tcp_keepalive_interval(Some(Duration::from_secs(5)))
            .tcp_keepalive_retries(Some(3));
        let link = match endpoint {
            Endpoint::Unix(_) => Link::Unix(channel.connect_lazy()),
            Endpoint::Tls(_) => {
                let channels = Reloading::new(endpoint.require_dir(tls_dir)?, move |files| {
                    // A certificate names an IPv6 address without its brackets.
                    let host = channel.uri().host().unwrap_or_default().trim_matches(['[', ']']);
                    let pem = files.for_client()?;
                    let tls = ClientTlsConfig::new()
                        .ca_certificate(Certificate::from_pem(pem.ca))
                        .identity(Identity::from_pem(pem.crt, pem.key))
                        .domain_name(host);
                    let unusable =
                        |error| actuator_api_tls::Error::new(channel.uri(), root_cause(&error));
                    Ok(channel.clone().tls_config(tls).map_err(unusable)?.connect_lazy())
                });
                Link::Tls(Arc::new(channels.map_err(TransportError::tls)?))
            }
        };
        Ok(Self { link, deadline: Duration::from_secs(25) })
    }

    /// Gives each call this long instead.
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// `List`, holding only what `keep` makes of each row as its page arrives.
    #[doc(hidden)]
    pub async fn list_as<T>(&self, scope: Scope, keep: fn(Listed) -> T) -> Result<Vec<T>> {
        let message = v1::ListRequest { scope: Some(scope.into()) };
        let read_all = |mut grpc: ActuatorClient<_>, r| async move {
            let mut pages = grpc.list(r).await?.into_inner();
            let mut rows = Vec::new();
            while let Some(page) = pages.message().await? {
                if rows.len() + page.instances.len() > MOST_ROWS {
                    return Err(Status::out_of_range(format!("over {MOST_ROWS} instances listed")));
                }
                let read: Result<Vec<T>> = match page.error {
                    Some(error) => Err(error.into()),
                    None => {
                        page.instances.into_iter().map(|row| row.try_into().map(keep)).collect()
                    }
                };
                match read {
                    Ok(page) => rows.extend(page),
                    Err(error) => return Ok(tonic::Response::new(Err(error))),
                }
            }
            Ok(tonic::Response::new(Ok(rows)))
        };
        self.send(message, read_all).await?
    }

    /// Whether the error says that the provider itself, and not its cloud, failed to answer.
    #[doc(hidden)]
    pub fn is_unreachable(error: &Error) -> bool {
        error.code == UNREACHABLE
    }

    /// Sends `message` with the deadline, and gives up when that passes.
    async fn send<M, T, F: Future<Output = Result<tonic::Response<T>, Status>>>(
        &self,
        message: M,
        call: impl FnOnce(ActuatorClient<Channel>, tonic::Request<M>) -> F,
    ) -> Result<T> {
        let mut request = tonic::Request::new(message);
        request.set_timeout(self.deadline);
        let grpc = ActuatorClient::new(match &self.link {
            Link::Unix(channel) => channel.clone(),
            Link::Tls(channels) => channels.recent(),
        });
        match tokio::time::timeout(self.deadline, call(grpc, request)).await {
            Ok(reply) => reply.map(tonic::Response::into_inner).map_err(outcome_unknown),
            Err(_) => Err(outcome_unknown(Status::deadline_exceeded("no reply in time"))),
        }
    }
}

const UNREACHABLE: &str = "NoReply";

/// No gRPC status, not even `NOT_FOUND`, says anything about the instance.
fn outcome_unknown(status: Status) -> Error {
    let message = match std::error::Error::source(&status) {
        Some(source) => root_cause(source),
        None => format!("gRPC status {:?}: {}", status.code(), status.message()),
    };
    ErrorKind::Unavailable.because(message).with_code(UNREACHABLE)
}

fn reply<T>(response: Result<impl Into<Reply<T>>>) -> Reply<T> {
    response.map_or_else(|error| Err(error).into(), Into::into)
}

#[async_trait]
impl Actuator for Client {
    async fn describe(&self) -> Result<Description> {
        let call = |mut grpc: ActuatorClient<_>, r| async move { grpc.describe(r).await };
        self.send(v1::DescribeRequest {}, call).await?.try_into()
    }

    async fn validate(&self, spec_json: &str, context: &Context) -> Result<Validation> {
        let context = Some(context.clone().into());
        let message = v1::ValidateRequest { spec_json: spec_json.into(), context };
        self.send(message, |mut grpc, r| async move { grpc.validate(r).await }).await?.try_into()
    }

    async fn create(&self, request: Request) -> Reply<Instance> {
        let message = v1::CreateRequest::from(request);
        reply(self.send(message, |mut grpc, r| async move { grpc.create(r).await }).await)
    }

    async fn exists(&self, request: Request) -> Reply<Presence> {
        let message = v1::ExistsRequest::from(request);
        reply(self.send(message, |mut grpc, r| async move { grpc.exists(r).await }).await)
    }

    async fn update(&self, request: Request) -> Reply<Presence> {
        let message = v1::UpdateRequest::from(request);
        reply(self.send(message, |mut grpc, r| async move { grpc.update(r).await }).await)
    }

    async fn delete(&self, request: Request, volumes_attached: bool) -> Reply<Deletion> {
        let message = v1::DeleteRequest { volumes_attached, ..request.into() };
        reply(self.send(message, |mut grpc, r| async move { grpc.delete(r).await }).await)
    }

    async fn list(&self, scope: Scope) -> Result<Vec<Listed>> {
        self.list_as(scope, |row| row).await
    }

    async fn capacity(&self, scope: Scope) -> Result<Resources> {
        let message = v1::CapacityRequest { scope: Some(scope.into()) };
        self.send(message, |mut grpc, r| async move { grpc.capacity(r).await }).await?.try_into()
    }

    async fn set_power(&self, request: Request, power: Power) -> Reply<Presence> {
        let message = v1::SetPowerRequest { power: power.into(), ..request.into() };
        reply(self.send(message, |mut grpc, r| async move { grpc.set_power(r).await }).await)
    }

    async fn check(&self, scope: Scope) -> CheckReport {
        let message = v1::CheckRequest { scope: Some(scope.into()) };
        let response = self.send(message, |mut grpc, r| async move { grpc.check(r).await }).await;
        response.map_or_else(Into::into, Into::into)
    }
}
