//! Unix sockets, the standard services, and stopping.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use actuator_api::{server::Server, *};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};
use tonic::transport::Channel;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::fixture::{Running, connected, request, socket, soon, until};

const SERVICE: &str = "millwright.actuator.v1.Actuator";

async fn channel(endpoint: &Endpoint) -> Channel {
    tonic::transport::Endpoint::from_shared(endpoint.to_string()).unwrap().connect().await.unwrap()
}

async fn refusal(endpoint: &Endpoint) -> String {
    Server::bind(endpoint, None).await.err().unwrap().to_string()
}

#[test]
fn an_endpoint_is_a_socket_or_a_tls_port() {
    for url in ["unix:///run/a.sock", "https://localhost:1", "https://[::1]:9443"] {
        assert_eq!(url.parse::<Endpoint>().unwrap().to_string(), url);
    }
    for url in
        ["", "/run/a.sock", "unix://", "http://h:1", "https://h", "https://h:1/a", "https://u@h:1"]
    {
        let error = url.parse::<Endpoint>().unwrap_err().to_string();
        assert_eq!(error, format!("{url}: expected unix:///PATH or https://HOST:PORT"));
    }
}

#[tokio::test]
async fn the_socket_is_its_owners_alone_and_leaves_nothing_behind() {
    let (dir, server, client) = connected().await;
    let mode = fs::metadata(dir.path().join("p.sock")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    assert_eq!(client.describe().await.unwrap().kinds, ["Script"]);
    server.stop().await;
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[tokio::test]
async fn a_stale_socket_is_replaced() {
    let (dir, endpoint) = socket();
    drop(std::os::unix::net::UnixListener::bind(dir.path().join("p.sock")).unwrap());
    // A child that another test is starting holds a copy of the listener for a moment.
    until(async || tokio::net::UnixStream::connect(dir.path().join("p.sock")).await.is_err()).await;
    let _server = Running::on(&endpoint, None).await;
    Client::new(&endpoint, None).unwrap().describe().await.unwrap();
}

#[tokio::test]
async fn a_live_socket_is_left_alone() {
    let (_dir, server, client) = connected().await;
    assert!(refusal(&server.endpoint).await.ends_with("another process is serving on this socket"));
    client.describe().await.unwrap();
}

#[tokio::test]
async fn an_ordinary_file_is_left_alone() {
    let (dir, endpoint) = socket();
    fs::write(dir.path().join("p.sock"), "mine").unwrap();
    assert!(refusal(&endpoint).await.ends_with("a file that is not a socket is in the way"));
    assert_eq!(fs::read(dir.path().join("p.sock")).unwrap(), b"mine");
}

#[tokio::test]
async fn a_client_waits_for_its_server_and_outlives_it() {
    let (_dir, endpoint) = socket();
    let client = Client::new(&endpoint, None).unwrap();
    for _ in 0..2 {
        let error = client.exists(request(json!({}))).await.outcome.unwrap_err();
        assert!(error.kind == ErrorKind::Unavailable && Client::is_unreachable(&error), "{error}");
        let server = Running::on(&endpoint, None).await;
        until(async || client.describe().await.is_ok()).await;
        server.stop().await;
    }
}

#[tokio::test]
async fn a_call_under_way_finishes_after_health_has_turned() {
    let (_dir, server, client) = connected().await;
    let mut health = HealthClient::new(channel(&server.endpoint).await);
    let whole = health.check(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert_eq!(whole.status(), ServingStatus::Serving);
    let watch = health.watch(HealthCheckRequest { service: SERVICE.into() }).await;
    let mut watch = watch.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving);

    let call = tokio::spawn(async move { client.create(request(json!({"act": "wait"}))).await });
    soon(server.provider.waiting.notified()).await;
    server.stop.send(()).unwrap();
    assert_eq!(soon(watch.message()).await.unwrap().unwrap().status(), ServingStatus::NotServing);
    drop(watch);
    assert!(!server.served.is_finished());

    server.provider.release.notify_one();
    soon(call).await.unwrap().outcome.unwrap();
    soon(server.served).await.unwrap().unwrap();
}

#[tokio::test]
async fn reflection_gives_the_service_and_its_imports() {
    let (_dir, server, _) = connected().await;
    let mut reflection = ServerReflectionClient::new(channel(&server.endpoint).await);
    let mut ask = async |question| {
        let question =
            ServerReflectionRequest { host: String::new(), message_request: Some(question) };
        let answers = reflection.server_reflection_info(futures::stream::iter([question])).await;
        answers.unwrap().into_inner().message().await.unwrap().unwrap().message_response.unwrap()
    };
    let services = format!("{:?}", ask(MessageRequest::ListServices(String::new())).await);
    assert!(services.contains(SERVICE) && services.contains("grpc.health.v1.Health"), "{services}");
    for symbol in [SERVICE, "google.protobuf.Duration"] {
        let answer = ask(MessageRequest::FileContainingSymbol(symbol.into())).await;
        assert!(matches!(answer, MessageResponse::FileDescriptorResponse(_)), "{answer:?}");
    }
}

#[tokio::test]
async fn a_caller_that_goes_silent_is_dropped() {
    const PREFACE_AND_SETTINGS: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let (dir, _server, _client) = connected().await;
    tokio::time::pause();
    for sent in [&[][..], &PREFACE_AND_SETTINGS[..9], PREFACE_AND_SETTINGS] {
        let mut caller = tokio::net::UnixStream::connect(dir.path().join("p.sock")).await.unwrap();
        caller.write_all(sent).await.unwrap();
        // The paused clock jumps to the next timer whenever the sockets have nothing to say yet.
        let mut is_dropped = false;
        for _ in 0..30 {
            let mut heard = Vec::new();
            is_dropped |=
                timeout(Duration::from_secs(1), caller.read_to_end(&mut heard)).await.is_ok();
        }
        assert!(is_dropped, "{}", sent.escape_ascii());
    }
}
