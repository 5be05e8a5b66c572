//! A TCP stream that holds a slot, and gives it up when asked while idle.

use std::io::{self, IoSlice, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use hyper_util::client::legacy::connect::{Connected, Connection};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::slots::Slot;

pub(super) struct Socket {
    // Declared first, so that it closes before the slot is freed.
    pub(super) tcp: TcpStream,
    pub(super) slot: Arc<Slot>,
    /// It leads to a proxy that reads the requests, and so needs their whole URL.
    pub(super) forwards: bool,
}

impl Socket {
    /// Asks the system, not tokio, which knows only what was so when it last looked.
    ///
    /// A runtime that was blocked or stopped between two calls has not seen the server hang up.
    /// hyper reads before it writes a request, and if it finds the end of the stream then, the
    /// pool moves the request to another connection.
    fn read_now(&self, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buf.initialize_unfilled_to(buf.remaining().min(512));
        match (&*SockRef::from(&self.tcp)).read(room) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            read => Poll::Ready(read.map(|count| buf.advance(count))),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.slot.connection.is_asked_to_close(cx.waker()) {
            if self.slot.is_surely_idle() {
                // To hyper this is a server that hung up.
                return Poll::Ready(Ok(()));
            }
            if self.slot.connection.idle_since().is_some() {
                // Some call is in the middle of one poll, so this will soon be settled.
                cx.waker().wake_by_ref();
            }
        }
        match Pin::new(&mut self.tcp).poll_read(cx, buf) {
            Poll::Pending if self.slot.connection.take_newly_claimed() => self.read_now(buf),
            polled => polled,
        }
    }
}

/// Takes a write as done if the server has hung up.
///
/// A server may answer before it has read a large body, with a 413, and close. If the write failed,
/// hyper would report that and never read the answer. This way it reads on, and finds either the
/// answer or the end of the connection.
fn unless_hung_up(sent: io::Result<usize>, len: impl FnOnce() -> usize) -> io::Result<usize> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset};
    match sent {
        Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => Ok(len()),
        other => other,
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write(cx, buf).map(|sent| unless_hung_up(sent, || buf.len()))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let len = || bufs.iter().map(|buf| buf.len()).sum();
        Pin::new(&mut self.tcp).poll_write_vectored(cx, bufs).map(|sent| unless_hung_up(sent, len))
    }

    fn is_write_vectored(&self) -> bool {
        self.tcp.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        self.tcp.connected().proxy(self.forwards).extra(self.slot.connection.clone())
    }
}
