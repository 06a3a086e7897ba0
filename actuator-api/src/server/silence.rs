//! Drops the connection of a caller that has gone silent.
//!
//! HTTP/2 pings keep a live caller from being silent. But hyper sends none until the caller has sent
//! its preface, and waits for that without a limit.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_io_timeout::TimeoutReader;
use tonic::transport::server::Connected;

/// After this long without a frame, the caller is pinged.
pub(super) const PING_AFTER: Duration = Duration::from_secs(10);
/// As long as the controller waits for a call.
pub(super) const LONGEST_SILENCE: Duration = Duration::from_secs(25);

/// A connection whose reads time out.
pub(super) struct Timed<T>(Pin<Box<TimeoutReader<T>>>);

impl<T: AsyncRead> Timed<T> {
    pub(super) fn new(connection: T) -> Self {
        let mut reader = TimeoutReader::new(connection);
        reader.set_timeout(Some(LONGEST_SILENCE));
        Self(Box::pin(reader))
    }
}

impl<T: AsyncRead + Connected> Connected for Timed<T> {
    type ConnectInfo = T::ConnectInfo;

    fn connect_info(&self) -> T::ConnectInfo {
        self.0.get_ref().connect_info()
    }
}

impl<T: AsyncRead> AsyncRead for Timed<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_read(context, buffer)
    }
}

impl<T: AsyncRead + AsyncWrite> AsyncWrite for Timed<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.as_mut().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_shutdown(context)
    }
}
