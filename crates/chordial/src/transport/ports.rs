//! Where a node listens by default, and whether a port is free.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket},
    time::Duration,
};

use libp2p::{Multiaddr, multiaddr::Protocol};
use socket2::{Domain, Socket, Type};

use crate::member::is_loopback;

/// Free ports at which a ring with peers at `seeds` can dial us.
pub(crate) fn default_addresses(seeds: &[Multiaddr]) -> Vec<Multiaddr> {
    let remote = || seeds.iter().filter(|seed| !is_loopback(seed));
    let may_be_ipv6 = |seed: &Multiaddr| {
        !matches!(seed.iter().next(), Some(Protocol::Ip4(_) | Protocol::Dns4(_)))
    };
    let ips: &[IpAddr] = if remote().next().is_none() {
        &[Ipv4Addr::LOCALHOST.into()]
    } else if remote().any(may_be_ipv6) && UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() {
        &[Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()]
    } else {
        &[Ipv4Addr::UNSPECIFIED.into()]
    };
    ips.iter().map(|&ip| Multiaddr::from(ip).with(Protocol::Tcp(0))).collect()
}

pub(crate) fn ip(address: &Multiaddr) -> Option<IpAddr> {
    match address.iter().next()? {
        Protocol::Ip4(ip) => Some(ip.into()),
        Protocol::Ip6(ip) => Some(ip.into()),
        _ => None,
    }
}

pub(crate) fn udp_socket(address: &Multiaddr) -> Option<SocketAddr> {
    let Protocol::Udp(port) = address.iter().nth(1)? else { return None };
    Some((ip(address)?, port).into())
}

pub(crate) fn is_udp_port_free(address: SocketAddr) -> bool {
    socket(address, Type::DGRAM).and_then(|socket| socket.bind(&address.into())).is_ok()
}

/// Whether `address` is a TCP port of our own loopback on which nothing listens. The kernel answers
/// that at once, and not for a process that is merely slow or stopped.
pub(crate) fn is_closed_loopback_port(address: &Multiaddr) -> bool {
    let (Some(ip), Some(Protocol::Tcp(port))) = (ip(address), address.iter().nth(1)) else {
        return false;
    };
    ip.is_loopback()
        && TcpStream::connect_timeout(&(ip, port).into(), Duration::from_millis(1))
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

/// libp2p binds with `SO_REUSEPORT`, under which two nodes would share a port without a word.
/// A bind without it first shows that the port is free, or picks one that is. Keep the socket until libp2p has bound
/// the port, since instances that start together all try the same ones.
pub(crate) fn claim_tcp_port(address: &Multiaddr) -> io::Result<(Multiaddr, Option<Socket>)> {
    let (Some(ip), Some(Protocol::Tcp(port))) = (ip(address), address.iter().nth(1)) else {
        return Ok((address.clone(), None));
    };
    let wanted = SocketAddr::from((ip, port));
    let socket = socket(wanted, Type::STREAM)?;
    socket.set_reuse_address(true)?;
    socket.bind(&wanted.into())?;
    socket.listen(1)?;
    socket.set_reuse_port(true)?;
    let port = socket.local_addr()?.as_socket().expect("it was bound to an IP address").port();
    Ok((address.replace(1, |_| Some(Protocol::Tcp(port))).expect("it has a port"), Some(socket)))
}

/// As libp2p makes them: one for IPv6 leaves the same port of IPv4 alone.
fn socket(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    Ok(socket)
}

/// QUIC dials from a port that it has already, since a new one takes megabytes of buffers.
pub(crate) fn is_quic(address: &Multiaddr) -> bool {
    address.iter().any(|part| part == Protocol::QuicV1)
}
