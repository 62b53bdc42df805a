//! The handshake that opens a link. Until it succeeds, only fixed-size hashes are read.
//!
//! ```text
//! dialler:  ring tag (32), proof (32), padding
//! listener: verdict (1), and if admitted: proof (32), padding, greeting
//! dialler:  greeting
//! ```

use std::{
    io,
    time::{Duration, Instant},
};

use chordial_core::wire::{Versions, decode, encode};
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use libp2p::{PeerId, core::upgrade::NegotiationError};

use crate::{Refusal, Ticket, wire::Greeting};

const ADMITTED: u8 = 0;
const OTHER_RING: u8 = 1;
const WRONG_SECRET: u8 = 2;
/// More than a packet holds. A way that loses full packets then gives no link at all, rather than
/// one that fails at its first large message, again and again.
const PADDING: usize = 1600;

/// A stream of a connection, or a circuit.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

/// Why there is no link.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoLink {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Broken(#[from] io::Error),
}

/// Like [`listen`], it returns the other's greeting, and the time of one round trip.
pub(crate) async fn dial(
    stream: &mut impl Stream,
    ticket: &Ticket,
    own: &Greeting,
    remote: PeerId,
) -> Result<(Greeting, Duration), NoLink> {
    let start = Instant::now();
    stream
        .write_all(
            &[
                &ticket.ring_tag(own.contact.id, remote).as_bytes()[..],
                ticket.proof(own.contact.id, remote).as_bytes(),
                &[0; PADDING],
            ]
            .concat(),
        )
        .await?;
    stream.flush().await?;
    // A swarm may have taken the protocol for agreed, and hears only now that it is not.
    let is_unknown_protocol = |error: &io::Error| {
        matches!(
            error.get_ref().and_then(|cause| cause.downcast_ref()),
            Some(NegotiationError::Failed)
        )
    };
    let verdict = match read(stream).await {
        Err(error) if is_unknown_protocol(&error) => return Err(Refusal::OtherProtocol.into()),
        verdict => verdict?,
    };
    let round_trip = start.elapsed();
    match verdict {
        [ADMITTED] if ticket.proof(remote, own.contact.id) == read::<32>(stream).await? => {}
        [OTHER_RING] => return Err(Refusal::OtherRing.into()),
        _ => return Err(Refusal::WrongSecret.into()),
    }
    read::<PADDING>(stream).await?;
    let greeting = read_greeting(stream, remote).await?;
    write_greeting(stream, Vec::new(), own).await?;
    Ok((greeting, round_trip))
}

pub(crate) async fn listen(
    stream: &mut impl Stream,
    ticket: &Ticket,
    own: &Greeting,
    remote: PeerId,
) -> Result<(Greeting, Duration), NoLink> {
    let tag = read::<32>(stream).await?;
    let proof = read::<32>(stream).await?;
    // Comparing a `blake3::Hash` takes constant time.
    let (verdict, refusal) = if ticket.ring_tag(remote, own.contact.id) != tag {
        (OTHER_RING, Refusal::OtherRing)
    } else if ticket.proof(remote, own.contact.id) != proof {
        (WRONG_SECRET, Refusal::WrongSecret)
    } else {
        read::<PADDING>(stream).await?;
        let proof = ticket.proof(own.contact.id, remote);
        let start = Instant::now();
        write_greeting(stream, [&[ADMITTED][..], proof.as_bytes(), &[0; PADDING]].concat(), own)
            .await?;
        return Ok((read_greeting(stream, remote).await?, start.elapsed()));
    };
    stream.write_all(&[verdict]).await?;
    stream.flush().await?;
    stream.close().await?;
    Err(refusal.into())
}

async fn read<const N: usize>(stream: &mut impl Stream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn write_greeting(
    stream: &mut impl Stream,
    mut bytes: Vec<u8>,
    greeting: &Greeting,
) -> io::Result<()> {
    let greeting = encode(greeting);
    bytes.extend(u16::try_from(greeting.len()).map_err(io::Error::other)?.to_le_bytes());
    bytes.extend(greeting);
    stream.write_all(&bytes).await?;
    stream.flush().await
}

async fn read_greeting(stream: &mut impl Stream, remote: PeerId) -> Result<Greeting, NoLink> {
    let mut bytes = vec![0; u16::from_le_bytes(read(stream).await?).into()];
    stream.read_exact(&mut bytes).await?;
    let greeting: Greeting = decode(&bytes).map_err(io::Error::other)?;
    if greeting.contact.id != remote {
        return Err(io::Error::other("it gave another peer's contact").into());
    }
    let Versions { oldest, latest } = greeting.versions;
    Versions::OURS.in_common(greeting.versions).ok_or(Refusal::OtherVersions { oldest, latest })?;
    Ok(greeting)
}
