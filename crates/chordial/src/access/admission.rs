//! The handshake that opens a link. Until it succeeds, only fields of a fixed size are read.
//!
//! ```text
//! dialler:  ring tag (32), whether it wants to be a member (1), signature (64), proofs (49 × 32)
//! listener: verdict (1); if it knew a secret: proof (32); if admitted: padding, greeting
//! dialler:  greeting
//! ```

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use chordial_core::{
    Denial, Rights,
    charter::{Charter, Pass, Secret},
    wire::{Versions, decode, encode},
};
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use libp2p::{PeerId, core::upgrade::NegotiationError, identity::ed25519};

use crate::{Refusal, Ticket, member::node_id, wire::Greeting};

const ADMITTED: u8 = 0;
const OTHER_RING: u8 = 1;
const WRONG_SECRET: u8 = 2;
/// The verdicts from 3 on.
const DENIALS: [Denial; 3] = [Denial::Revoked, Denial::Evicted, Denial::Lacks(Rights::Join)];
const FIRST_DENIAL: u8 = 3;

/// More than a packet holds. A way that loses full packets then gives no link at all, rather than
/// one that fails at its first large message, again and again.
const PADDING: usize = 1600;
/// A member shows its newest secrets, since the listener may have been away for some rotations. The room for them is
/// the dialler's padding.
const PROOFS: usize = 49;

/// A stream of a connection, or a circuit.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

/// Why there is no link.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoLink {
    /// The listener has said no.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The same, and it has shown that it is of our ring.
    #[error(transparent)]
    Denied(#[from] Denial),
    /// We have said no.
    #[error("{0}")]
    Unwelcome(&'static str),
    #[error(transparent)]
    Broken(#[from] io::Error),
}

/// What this end shows, and judges by.
pub(crate) struct Credentials {
    pub ticket: Ticket,
    pub charter: Arc<Charter>,
    pub is_member: bool,
    pub greeting: Greeting,
}

/// Who is at the other end.
pub(crate) struct Admitted {
    pub greeting: Greeting,
    pub round_trip: Duration,
    pub pass: Pass,
    /// The named ticket that it has shown, if any.
    pub named: Option<Secret>,
}

/// Why we turn a node away, for the log.
pub(crate) fn describe(denial: Denial) -> &'static str {
    match denial {
        Denial::Evicted => "it has been evicted",
        Denial::Revoked => "its ticket has been revoked or rotated",
        _ => "its ticket does not let it join",
    }
}

pub(crate) async fn dial(
    stream: &mut impl Stream,
    own: &Credentials,
    remote: PeerId,
) -> Result<Admitted, NoLink> {
    let Credentials { ticket, charter, is_member, greeting } = own;
    let (me, start) = (greeting.contact.id, Instant::now());
    let has_a_charter = !charter.secrets.is_empty();
    let mut secrets =
        if has_a_charter { charter.newest_secrets() } else { vec![ticket.shared_secret()] };
    secrets.truncate(PROOFS);
    let tag = ticket.ring_tag(me, remote);
    let signature = ticket
        .keypair()
        .filter(|_| !has_a_charter)
        .map_or(vec![0; 64], |keypair| keypair.sign(tag.as_bytes()));
    let mut proofs: Vec<u8> =
        secrets.iter().flat_map(|&secret| *ticket.proof(secret, me, remote).as_bytes()).collect();
    proofs.resize(32 * PROOFS, 0);
    stream
        .write_all(&[&tag.as_bytes()[..], &[u8::from(*is_member)], &signature, &proofs].concat())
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
        Ok([OTHER_RING]) => return Err(Refusal::OtherRing.into()),
        Ok([WRONG_SECRET]) => return Err(Refusal::WrongSecret.into()),
        verdict => verdict?[0],
    };
    let round_trip = start.elapsed();
    let proof = read::<32>(stream).await?;
    let secret = secrets
        .into_iter()
        .find(|&secret| ticket.proof(secret, remote, me) == proof)
        .ok_or(Refusal::WrongSecret)?;
    let pass = if has_a_charter { Pass::Member(secret) } else { Pass::Host };
    // First, or a peer that has been evicted could say the same of us.
    charter.judge(node_id(remote), pass).map_err(|denial| NoLink::Unwelcome(describe(denial)))?;
    if verdict != ADMITTED {
        let denial = DENIALS.get(usize::from(verdict - FIRST_DENIAL));
        return Err(denial.map_or(Refusal::WrongSecret.into(), |&denial| denial.into()));
    }
    read::<PADDING>(stream).await?;
    let theirs = read_greeting(stream, remote).await?;
    write_greeting(stream, Vec::new(), greeting).await?;
    Ok(Admitted { greeting: theirs, round_trip, pass, named: None })
}

pub(crate) async fn listen(
    stream: &mut impl Stream,
    own: &Credentials,
    remote: PeerId,
) -> Result<Admitted, NoLink> {
    let Credentials { ticket, charter, greeting, .. } = own;
    let me = greeting.contact.id;
    // Comparing a `blake3::Hash` takes constant time.
    let tag = ticket.ring_tag(remote, me);
    if tag != read::<32>(stream).await? {
        return refuse(stream, &[OTHER_RING], "its ticket is for another ring").await;
    }
    let is_member = read(stream).await? == [1];
    let (signature, proofs) = (read::<64>(stream).await?, read::<{ 32 * PROOFS }>(stream).await?);
    let is_shown = |&secret: &Secret| {
        let expected = ticket.proof(secret, remote, me);
        proofs.as_chunks::<32>().0.iter().any(|proof| expected == *proof)
    };
    let is_signed = |Secret(public): &Secret| {
        ed25519::PublicKey::try_from_bytes(public)
            .is_ok_and(|public| public.verify(tag.as_bytes(), &signature))
    };
    let secrets = charter.newest_secrets();
    let (secret, pass) = match secrets.iter().copied().find(is_shown) {
        Some(secret) if is_member => (secret, Pass::Member(secret)),
        Some(secret) => (secret, Pass::Client(secret)),
        None => match charter.credentials.keys().copied().find(is_shown).filter(is_signed) {
            Some(public) => (public, Pass::Named(public)),
            None => {
                return refuse(stream, &[WRONG_SECRET], "its ticket is not one of this ring's")
                    .await;
            }
        },
    };

    let proof = ticket.proof(secret, me, remote);
    let judged = charter.judge(node_id(remote), pass).and_then(|grant| match secrets.first() {
        _ if !is_member || pass != Pass::Named(secret) => Ok(pass),
        // It is about to be told that secret.
        Some(&current) if grant.rights >= Rights::Join => Ok(Pass::Member(current)),
        _ => Err(Denial::Lacks(Rights::Join)),
    });
    let named = (pass == Pass::Named(secret)).then_some(secret);
    let pass = match judged {
        Ok(pass) => pass,
        Err(denial) => {
            let verdict =
                FIRST_DENIAL + DENIALS.iter().position(|&known| known == denial).unwrap_or(0) as u8;
            return refuse(stream, &[&[verdict][..], proof.as_bytes()].concat(), describe(denial))
                .await;
        }
    };
    let start = Instant::now();
    write_greeting(stream, [&[ADMITTED][..], proof.as_bytes(), &[0; PADDING]].concat(), greeting)
        .await?;
    let theirs = read_greeting(stream, remote).await?;
    if !is_member && !theirs.is_a_clients() {
        return Err(NoLink::Unwelcome("it has come as a client, and greets as a peer"));
    }
    Ok(Admitted { greeting: theirs, round_trip: start.elapsed(), pass, named })
}

async fn refuse(
    stream: &mut impl Stream,
    answer: &[u8],
    why: &'static str,
) -> Result<Admitted, NoLink> {
    stream.write_all(answer).await?;
    stream.flush().await?;
    stream.close().await?;
    Err(NoLink::Unwelcome(why))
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
