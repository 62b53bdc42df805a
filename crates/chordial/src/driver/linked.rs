//! A byte stream's life as a link: admission, then frames both ways.

use std::{
    io,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{AsyncRead, AsyncWrite};
use libp2p::{Multiaddr, PeerId};

use super::lock::Driver;
use crate::{
    access::admission::{self, NoLink},
    clock, timings,
    transport::{
        frame::{Reader, Writer},
        links::{Link, Way},
    },
    wire::Frame,
};

/// Reads of the stream before other connections get their turn.
const READS_PER_TURN: usize = 8;

pub(super) struct Linked<S> {
    pub link: Arc<Link>,
    stream: S,
    reader: Reader,
    writer: Writer,
    frames: Vec<Frame>,
    /// The last read brought several frames, so more may be about to join one that is to leave.
    is_busy: bool,
    has_yielded: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Linked<S> {
    /// Admits `remote`, which we see at `address` unless it is behind a relay.
    pub async fn admit(
        driver: Arc<Driver>,
        mut stream: S,
        remote: PeerId,
        address: Option<Multiaddr>,
        way: Way,
    ) -> Result<Linked<S>, NoLink> {
        let own = driver.read(|state| state.credentials(address));
        let handshake = async {
            if way.dialled {
                admission::dial(&mut stream, &own, remote).await
            } else {
                admission::listen(&mut stream, &own, remote).await
            }
        };
        let admitted = tokio::time::timeout(timings::ADMISSION, handshake)
            .await
            .map_err(io::Error::from)??;
        let versions = admitted.greeting.versions;
        let link = Link::new(admitted, way, clock::now());
        Ok(Linked {
            link,
            stream,
            reader: Reader::new(versions),
            writer: Writer::default(),
            frames: Vec::new(),
            is_busy: false,
            has_yielded: false,
        })
    }

    /// Moves frames both ways, and is ready with what has ended the link.
    pub fn poll(&mut self, cx: &mut Context, driver: &Driver) -> Poll<io::Error> {
        self.exchange(cx, driver).err().map_or(Poll::Pending, Poll::Ready)
    }

    fn exchange(&mut self, cx: &mut Context, driver: &Driver) -> io::Result<()> {
        let result = self.read_some(cx);
        if !self.frames.is_empty() {
            self.is_busy = self.frames.len() > 1;
            // What the core answers is written just below, so it need not wake us.
            self.link.waker.take();
            driver.with(|state, now| {
                for frame in self.frames.drain(..) {
                    state.on_frame(now, &self.link, frame);
                }
            });
            self.frames.shrink_to(4);
        }
        result?;
        self.link.waker.register(cx.waker());
        let outbox = &self.link.outbox;
        // A packet costs far more than letting the other tasks have their turn first.
        self.has_yielded = self.is_busy && !self.has_yielded && !outbox.lock().ready.is_empty();
        if self.has_yielded {
            cx.waker().wake_by_ref();
            return Ok(());
        }
        let _ = self.writer.poll_write(&mut self.stream, cx, |next| {
            std::mem::swap(next, &mut outbox.lock().ready);
        })?;
        let mut outbox = outbox.lock();
        outbox.unattended_since = None;
        if outbox.closed {
            return Err(io::Error::other("closed on this side"));
        }
        Ok(())
    }

    fn read_some(&mut self, cx: &mut Context) -> io::Result<()> {
        for _ in 0..READS_PER_TURN {
            if self.reader.poll_read(&mut self.stream, cx, &mut self.frames)?.is_pending() {
                return Ok(());
            }
        }
        cx.waker().wake_by_ref();
        Ok(())
    }
}
