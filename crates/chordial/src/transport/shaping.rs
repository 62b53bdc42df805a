//! Makes connections as slow as a test wants them.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use chordial_core::Slowness;
use futures::{AsyncRead, AsyncWrite};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep};

/// What is let through at one time, and the most that one direction of a connection holds.
const CHUNK: usize = 4 << 10;
const BUFFER: usize = 1 << 20;

/// A line that some connections share. It can be made slow, and quick again, at any time.
#[derive(Debug, Default)]
pub struct Line {
    is_slow: AtomicBool,
    /// With when each direction will have carried all that it has been given.
    state: Mutex<(Slowness, [Option<Instant>; 2])>,
}

impl Line {
    /// From now on it is this slow.
    pub fn set(&self, slowness: Slowness) {
        *self.state.lock() = (slowness, [None; 2]);
        self.is_slow.store(slowness != Slowness::default(), Ordering::Relaxed);
    }

    #[cfg(feature = "disk")]
    pub(crate) fn slowness(&self) -> Slowness {
        self.state.lock().0
    }

    /// Has `stream` run over this line.
    pub fn carry<S>(self: &Arc<Line>, stream: S) -> Carried<S> {
        Carried { stream, line: self.clone(), incoming: Pipe::default(), outgoing: Pipe::default() }
    }

    /// When `bytes` that set out now in one `direction` arrive.
    fn arrival(&self, direction: usize, bytes: usize) -> Instant {
        let (Slowness { delay, rate, .. }, busy_until) = &mut *self.state.lock();
        let start = busy_until[direction].into_iter().fold(Instant::now(), Instant::max);
        let time = rate.map_or(0.0, |rate| bytes as f64 / rate.max(1) as f64);
        *busy_until[direction].insert(start + Duration::from_secs_f64(time)) + *delay / 2
    }
}

/// The bytes that are on their way in one direction. An empty chunk is the end of the stream.
#[derive(Default)]
struct Pipe {
    chunks: VecDeque<(Instant, Bytes)>,
    bytes: usize,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Pipe {
    fn push(&mut self, arrival: Instant, chunk: &[u8]) {
        self.bytes += chunk.len();
        self.chunks.push_back((arrival, Bytes::copy_from_slice(chunk)));
    }

    /// The first chunk, once it has arrived.
    fn poll_front(&mut self, cx: &mut Context) -> Poll<&Bytes> {
        let Some((arrival, chunk)) = self.chunks.front() else { return Poll::Pending };
        if *arrival > Instant::now() {
            ready!(
                self.timer.insert(Box::pin(tokio::time::sleep_until(*arrival))).as_mut().poll(cx)
            );
        }
        Poll::Ready(chunk)
    }

    fn advance(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.chunks[0].1.advance(bytes);
        self.chunks.pop_front_if(|(_, chunk)| chunk.is_empty());
    }
}

/// A stream on a [`Line`]. What is written to it moves on whenever it is polled, for reading too.
pub struct Carried<S> {
    stream: S,
    line: Arc<Line>,
    incoming: Pipe,
    outgoing: Pipe,
}

impl<S: AsyncWrite + Unpin> Carried<S> {
    fn is_direct(&self, pipe: &Pipe) -> bool {
        pipe.chunks.is_empty() && !self.line.is_slow.load(Ordering::Relaxed)
    }

    /// Writes what has arrived, and is ready once nothing is left.
    fn poll_deliver(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while !self.outgoing.chunks.is_empty() {
            let chunk = ready!(self.outgoing.poll_front(cx));
            let written = ready!(Pin::new(&mut self.stream).poll_write(cx, chunk))?;
            self.outgoing.advance(written);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Carried<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let _ = this.poll_deliver(cx)?;
        if this.is_direct(&this.incoming) {
            return Pin::new(&mut this.stream).poll_read(cx, buffer);
        }
        let mut chunk = [0; CHUNK];
        while this.incoming.bytes < BUFFER
            && this.incoming.chunks.back().is_none_or(|(_, last)| !last.is_empty())
            && let Poll::Ready(read) = Pin::new(&mut this.stream).poll_read(cx, &mut chunk)?
        {
            this.incoming.push(this.line.arrival(0, read), &chunk[..read]);
        }
        let chunk = ready!(this.incoming.poll_front(cx));
        let length = chunk.len().min(buffer.len());
        buffer[..length].copy_from_slice(&chunk[..length]);
        this.incoming.advance(length);
        Poll::Ready(Ok(length))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Carried<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let _ = this.poll_deliver(cx)?;
        if this.is_direct(&this.outgoing) {
            return Pin::new(&mut this.stream).poll_write(cx, bytes);
        }
        if this.outgoing.bytes >= BUFFER {
            return Poll::Pending;
        }
        for chunk in bytes.chunks(CHUNK) {
            this.outgoing.push(this.line.arrival(1, chunk.len()), chunk);
        }
        let _ = this.poll_deliver(cx)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let _ = self.poll_deliver(cx)?;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_deliver(cx))?;
        Pin::new(&mut self.stream).poll_close(cx)
    }
}
