//! One HTTP/1.1 connection, and how long its client may keep it waiting.

use std::{pin::pin, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;

/// For a request's whole header. A TLS handshake before it may take 10 s.
const LONGEST_HEADER_WAIT: Duration = Duration::from_secs(20);
const LARGEST_HEADER: usize = 64 * 1024;
/// For the client to take more of a response. One that keeps reading may take any time.
const LONGEST_STALL: Duration = Duration::from_secs(30);
/// Between requests. The API server closes its idle connections to a webhook after 90 s. If we closed
/// one first, a request that it sent at that moment would fail, since it does not repeat a POST.
const LONGEST_IDLE: Duration = Duration::from_secs(120);

pub(super) async fn serve(stream: impl AsyncRead + AsyncWrite, routes: Router) {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(LONGEST_STALL));
    // The buffer is only there to wait for a byte without taking it.
    let mut stream = pin!(BufReader::with_capacity(1, stream));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(LONGEST_HEADER_WAIT)
        .max_buf_size(LARGEST_HEADER);

    let mut patience = LONGEST_HEADER_WAIT;
    while let Ok(Ok([_, ..])) = timeout(patience, stream.fill_buf()).await {
        let service = TowerToHyperService::new(routes.clone());
        let mut connection = http.serve_connection(TokioIo::new(&mut stream), service);
        let has_timed_out = (&mut connection).await.is_err_and(|error| error.is_timeout());
        // hyper's timeout also runs between requests. Only half a header leaves bytes in its buffer.
        if !has_timed_out || !connection.into_parts().read_buf.is_empty() {
            return;
        }
        patience = LONGEST_IDLE - LONGEST_HEADER_WAIT;
    }
    // The client may be gone already.
    _ = stream.shutdown().await;
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::{
        io::{AsyncReadExt, DuplexStream},
        task::JoinHandle,
        time::{Instant, sleep},
    };

    use super::*;

    const LARGE: usize = 1 << 20;
    const REQUEST: &str = "GET / HTTP/1.1\r\nhost: h\r\n\r\n";
    const LARGE_REQUEST: &str = "GET /large HTTP/1.1\r\nhost: h\r\n\r\n";

    async fn connect(sent: &str) -> (DuplexStream, JoinHandle<()>) {
        let large = get(async || vec![0; LARGE]);
        let routes = Router::new().route("/", get(async || "ok")).route("/large", large);
        let (mut client, server) = tokio::io::duplex(4096);
        client.write_all(sent.as_bytes()).await.unwrap();
        (client, tokio::spawn(serve(server, routes)))
    }

    async fn seconds_until_dropped(served: JoinHandle<()>) -> u64 {
        let began = Instant::now();
        timeout(Duration::from_hours(1), served).await.expect("it is kept").unwrap();
        began.elapsed().as_secs()
    }

    async fn expect_ok(client: &mut DuplexStream) {
        let mut reply = [0; 4096];
        let length = client.read(&mut reply).await.unwrap();
        assert!(reply[..length].ends_with(b"\r\n\r\nok"), "{}", reply[..length].escape_ascii());
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_stalls_anywhere_is_dropped() {
        for (sent, seconds) in [
            ("", 20),
            ("GET / HTTP/1.1\r\nhost:", 20),
            ("\r\n", 20),
            (&format!("{REQUEST}GET / HT"), 20),
            ("GET / HTTP/1.1\r\ncontent-length: 9\r\n\r\nhalf", 0),
            ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 0),
            (LARGE_REQUEST, 30),
            (REQUEST, 120),
        ] {
            let (_client, served) = connect(sent).await;
            assert_eq!(seconds_until_dropped(served).await, seconds, "{sent:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_header_that_trickles_in_gets_no_more_time() {
        let (mut client, served) = connect("GET / HTTP/1.1\r\na: ").await;
        tokio::spawn(async move {
            while client.write_all(b"a").await.is_ok() {
                sleep(Duration::from_secs(3)).await;
            }
        });
        assert_eq!(seconds_until_dropped(served).await, 20);
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_connection_is_kept_for_longer_than_the_api_server_keeps_it() {
        let (mut client, served) = connect(REQUEST).await;
        for idle in [1, 20, 95, 95] {
            expect_ok(&mut client).await;
            sleep(Duration::from_secs(idle)).await;
            client.write_all(REQUEST.as_bytes()).await.unwrap();
        }
        expect_ok(&mut client).await;
        sleep(Duration::from_secs(60)).await;
        client.write_all(b"GET / HT").await.unwrap();
        assert_eq!(seconds_until_dropped(served).await, 20);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_gets_the_whole_response() {
        let (mut client, _served) = connect(LARGE_REQUEST).await;
        let mut zeros = 0;
        while zeros < LARGE {
            sleep(Duration::from_secs(25)).await;
            let mut part = [1; 4096];
            assert_ne!(client.read(&mut part).await.unwrap(), 0, "cut after {zeros} bytes");
            zeros += part.iter().filter(|byte| **byte == 0).count();
        }
    }
}
