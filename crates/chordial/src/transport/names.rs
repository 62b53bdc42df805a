//! Dials `/dns`, `/dns4` and `/dns6` addresses, asking the system for the name each time.
//!
//! libp2p's own resolver reads `resolv.conf` and `hosts` once, refuses to start without a name
//! server, and knows nothing of the system's other sources of names.

use std::{
    io,
    net::{IpAddr, ToSocketAddrs},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::select_ok};
use itertools::Itertools;
use libp2p::{
    Multiaddr, PeerId, Transport, TransportError,
    core::{
        muxing::StreamMuxerBox,
        transport::{Boxed, DialOpts, ListenerId, TransportEvent},
    },
    multiaddr::Protocol,
};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// A lookup keeps its thread until the system gives up, which may be long after its dial has.
const MAX_LOOKUPS: usize = 128;
/// How many of one name's addresses are dialled, side by side.
const MAX_ADDRESSES: usize = 8;

/// A transport that makes authenticated connections.
pub(crate) type Connections = Boxed<(PeerId, StreamMuxerBox)>;

pub(crate) struct Resolving {
    inner: Arc<Mutex<Connections>>,
    lookups: Arc<Semaphore>,
}

impl Resolving {
    pub fn new(inner: Connections) -> Resolving {
        Resolving {
            inner: Arc::new(Mutex::new(inner)),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
        }
    }
}

impl Transport for Resolving {
    type Output = <Connections as Transport>::Output;
    type Error = io::Error;
    type ListenerUpgrade = <Connections as Transport>::ListenerUpgrade;
    type Dial = <Connections as Transport>::Dial;

    fn listen_on(
        &mut self,
        id: ListenerId,
        at: Multiaddr,
    ) -> Result<(), TransportError<io::Error>> {
        self.inner.lock().listen_on(id, at)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.inner.lock().remove_listener(id)
    }

    fn dial(
        &mut self,
        address: Multiaddr,
        options: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        let (name, fits): (String, fn(&IpAddr) -> bool) = match address.iter().next() {
            Some(Protocol::Dns(name)) => (name.into(), |_| true),
            Some(Protocol::Dns4(name)) => (name.into(), IpAddr::is_ipv4),
            Some(Protocol::Dns6(name)) => (name.into(), IpAddr::is_ipv6),
            _ => return self.inner.lock().dial(address, options),
        };
        // A lookup that hangs must not keep the listeners open.
        let inner = Arc::downgrade(&self.inner);
        let lookups = self.lookups.clone();
        let dial = async move {
            let ips = look_up(name, lookups).await?;
            let dial = |ip: IpAddr| {
                let address = address.replace(0, |_| Some(ip.into()))?;
                inner.upgrade()?.lock().dial(address, options).ok()
            };
            let dials =
                ips.into_iter().filter(fits).take(MAX_ADDRESSES).filter_map(dial).collect_vec();
            if dials.is_empty() {
                return Err(io::Error::other("the name has no address that can be dialled"));
            }
            Ok(select_ok(dials).await?.0)
        };
        Ok(dial.boxed())
    }

    fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        Pin::new(&mut *self.inner.lock()).poll(cx)
    }
}

async fn look_up(name: String, lookups: Arc<Semaphore>) -> io::Result<Vec<IpAddr>> {
    let turn = lookups.acquire_owned().await.expect("it is never closed");
    let lookup = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        Ok((name, 0).to_socket_addrs()?.map(|found| found.ip()).unique().collect())
    });
    lookup.await?
}
