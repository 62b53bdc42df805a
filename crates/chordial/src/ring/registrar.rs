//! Changes the charter: gathers the copies of all peers that answer, and hands the change to each of them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use chordial_core::{
    Answer, Query,
    charter::{Charter, Credential, Rotation, Secret},
};
use futures::future::join_all;

use super::{operator::Operator, snapshot::Ring};
use crate::{
    Denial, Error, Grant, MAX_KEY, Member, Result, Rights, Setting, Settings, Ticket,
    api::{caller::Caller, tokens},
    member::{MAX_NAME, node_id},
    timings,
};

/// Revoked ones count too, since they stay in the charter.
const MAX_CREDENTIALS: usize = 4096;
/// What the ticket that a ring was founded with is called.
const FIRST: &str = "first";

/// A named ticket or a token, without its secret.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Issued {
    /// Its name.
    pub name: String,
    /// Whether it is for HTTP.
    pub is_token: bool,
    /// What it allows.
    pub grant: Grant,
    /// Whether it has been revoked.
    pub is_revoked: bool,
}

/// What an eviction has changed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Eviction {
    /// The ring's new first ticket.
    pub ticket: Ticket,
    /// The names of the tickets that the peer had joined with, which have ended.
    pub revoked: Vec<String>,
}

/// A setting's name, and its value as people write it.
pub fn describe_setting(setting: Setting) -> (&'static str, String) {
    let time = |time: Duration| humantime::format_duration(time).to_string();
    match setting {
        Setting::Replicas(replicas) => ("replicas", replicas.to_string()),
        Setting::RepairDelay(delay) => ("repair-delay", time(delay)),
        Setting::ForgetAfter(delay) => ("forget-after", delay.map_or("never".into(), time)),
        Setting::Throttle(rate) => {
            ("throttle", rate.map_or("off".into(), |rate| format!("{rate} B/s")))
        }
        other => ("another setting", format!("{other:?}")),
    }
}

/// Whether a peer has a change of the charter on disk.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Saved {
    Yes,
    Perhaps,
    Denied(Denial),
}

/// Its methods are those of a [`Node`](crate::Node), where they are described.
pub(crate) struct Registrar<'a>(pub &'a Caller);

impl Registrar<'_> {
    /// The ring, and all that its peers have in their charters.
    async fn gather(&self) -> Result<(Ring, Charter)> {
        let ring = Operator(self.0).ring().await?;
        let answers =
            join_all(ring.answering().iter().map(|peer| self.0.ask(peer, Query::Charter))).await;
        let (mut charter, mut failure) = (None::<Charter>, Error::TimedOut);
        for answer in answers {
            match answer {
                Ok(Answer::Charter(copy)) => charter.get_or_insert_default().merge(&copy),
                Ok(_) => {}
                Err(error) => failure = error,
            }
        }
        Ok((ring, charter.ok_or(failure)?))
    }

    /// Returns once the `peers` have `change` on disk, or some have and the others are slow. They tell the rest.
    async fn spread(&self, peers: &[Member], change: Charter) -> Result<()> {
        let own = self.0.driver().ticket();
        let ends_own_ticket =
            own.is_named() && change.credentials.contains_key(&own.shared_secret());
        let (change, start) = (Arc::new(change), Instant::now());
        let save = async |peer: &Member| {
            let mut has_it = false;
            loop {
                match self.0.ask(peer, Query::Amend(change.clone())).await {
                    Ok(Answer::Refused) if start.elapsed() < timings::AMENDMENT => has_it = true,
                    Ok(Answer::Agreed) => return Saved::Yes,
                    Err(Error::Denied(Denial::Revoked)) if ends_own_ticket => return Saved::Yes,
                    Err(Error::Denied(denial)) if !has_it => return Saved::Denied(denial),
                    _ => return Saved::Perhaps,
                }
                tokio::time::sleep(timings::POLL).await;
            }
        };
        let results = join_all(peers.iter().map(save)).await;
        match results[..] {
            _ if results.contains(&Saved::Yes) => Ok(()),
            [.., Saved::Denied(denial)] if !results.contains(&Saved::Perhaps) => Err(denial.into()),
            _ => Err(Error::OutcomeUnknown),
        }
    }

    async fn issue(&self, key: Secret, name: &str, grant: Grant, is_token: bool) -> Result<()> {
        if name.is_empty() || name.len() > MAX_NAME || name == FIRST {
            return Err(Error::Usage(
                "the name of a ticket or a token must have from 1 to 64 bytes, and not be \"first\"",
            ));
        }
        if !grant.prefix.is_empty() && !matches!(grant.rights, Rights::Read | Rights::Write) {
            return Err(Error::Usage(
                "only the rights to read and to write can be held to a prefix",
            ));
        }
        if !grant.prefix.is_empty() && b"locks".starts_with(&grant.prefix) {
            return Err(Error::Usage(
                "this prefix would cover every lock, since those are the groups under \"locks/\"; choose a longer one",
            ));
        }
        if grant.prefix.len() > MAX_KEY {
            return Err(Error::KeyTooLarge { size: grant.prefix.len(), limit: MAX_KEY });
        }
        let (ring, charter) = self.gather().await?;
        if charter.credentials.values().any(|other| other.name == name && !other.is_revoked) {
            return Err(Error::TicketExists(name.into()));
        }
        if charter.credentials.len() >= MAX_CREDENTIALS {
            return Err(Error::Usage(
                "a ring issues at most 4,096 tickets and tokens, revoked ones included",
            ));
        }
        let credential = Credential {
            is_revoked: false,
            name: name.into(),
            is_token,
            grant,
            members: Default::default(),
        };
        self.spread(
            &ring.answering(),
            Charter { credentials: [(key, credential)].into(), ..Charter::default() },
        )
        .await
    }

    pub async fn issue_ticket(&self, name: &str, grant: Grant) -> Result<Ticket> {
        let key = self.0.driver().ticket().new_named();
        self.issue(key.shared_secret(), name, grant, false).await?;
        Ok(key.with_addresses(self.0.driver().ticket().addresses().to_vec()))
    }

    pub async fn issue_token(&self, name: &str, grant: Grant) -> Result<String> {
        let token = tokens::new_token();
        self.issue(tokens::hash(&token), name, grant, true).await?;
        Ok(token)
    }

    pub async fn issued(&self) -> Result<Vec<Issued>> {
        let issued = |Credential { is_revoked, name, is_token, grant, .. }| Issued {
            name,
            is_token,
            grant,
            is_revoked,
        };
        let mut all: Vec<Issued> =
            self.gather().await?.1.credentials.into_values().map(issued).collect();
        all.sort_by(|a, b| (&a.name, a.is_revoked).cmp(&(&b.name, b.is_revoked)));
        Ok(all)
    }

    pub async fn revoke(&self, name: &str) -> Result<()> {
        if name == FIRST {
            return Err(Error::Usage(
                "the first ticket is never revoked, so that some ticket always administers the ring; rotate it",
            ));
        }
        let (ring, charter) = self.gather().await?;
        let change = revoking(&charter, |credential| credential.name == name);
        if change.credentials.is_empty() {
            return Err(Error::NoSuchTicket(name.into()));
        }
        self.spread(&ring.answering(), change).await
    }

    pub async fn rotate(&self) -> Result<Ticket> {
        let (ring, charter) = self.gather().await?;
        let (rotation, ticket) = self.rotation(&ring, &charter, None);
        self.spread(&ring.answering(), rotation).await?;
        Ok(ticket)
    }

    /// A new secret, for all members but one that is `evicted`.
    fn rotation(
        &self,
        ring: &Ring,
        charter: &Charter,
        evicted: Option<&Member>,
    ) -> (Charter, Ticket) {
        let members =
            ring.answering().into_iter().chain(ring.missing()).chain([self.0.driver().me()]);
        let staying =
            members.filter(|member| evicted.is_none_or(|evicted| evicted.id != member.id));
        let rotation = Rotation {
            generation: charter.generation().saturating_add(1),
            spares_clients: evicted.is_some(),
            vouched: staying.map(|member| node_id(member.id)).collect(),
        };
        let secret = Secret(rand::random());
        let ticket = self.0.driver().ticket().first(secret);
        let is_others =
            |address: &_| evicted.is_none_or(|evicted| !evicted.addresses.contains(address));
        let addresses = ticket.addresses().iter().filter(|address| is_others(address)).cloned();
        (
            Charter { secrets: [(secret, rotation)].into(), ..Charter::default() },
            ticket.with_addresses(addresses),
        )
    }

    pub async fn evict(&self, peer: &Member) -> Result<Eviction> {
        let (ring, charter) = self.gather().await?;
        let mut others = ring.answering();
        others.retain(|other| other.peer != peer.peer);
        if others.is_empty() {
            return Err(Error::LastPeer);
        }
        if peer.peer == self.0.driver().me().peer || peer.is_stand_in() {
            return Err(Error::Usage(
                "a peer is evicted through another node, and one that remembers its identity",
            ));
        }
        if others.len() < ring.answering().len() {
            self.ask_to_go(&ring, peer).await?;
        } else if ring.waits_for(peer) {
            return Err(Error::Usage(
                "ranges are blocked until this peer is back, and an evicted one never is; bring it back first, or forget it",
            ));
        }
        // In two steps, so that no link to it is left by the time that the new secret is on its way.
        let node = node_id(peer.id);
        self.spread(&others, Charter { evicted: [(node, peer.peer)].into(), ..Charter::default() })
            .await?;
        let (mut change, ticket) = self.rotation(&ring, &charter, Some(peer));
        change.merge(&revoking(&charter, |credential| credential.members.contains(&node)));
        let revoked =
            change.credentials.values().map(|credential| credential.name.clone()).collect();
        self.spread(&others, change).await?;
        Ok(Eviction { ticket, revoked })
    }

    /// To be cut off is like a crash, so a peer that obeys first steps out of its views. Where a range needs its copy, it
    /// hands that over.
    async fn ask_to_go(&self, ring: &Ring, peer: &Member) -> Result<()> {
        if ring.ranges_needing(peer) > 0 {
            return Operator(self.0).remove(peer).await;
        }
        let stopping = async {
            while self.0.ask(peer, Query::Stop).await.is_ok() {
                tokio::time::sleep(2 * timings::POLL).await;
            }
        };
        let _it_is_cut_off_otherwise = tokio::time::timeout(timings::EVICTION, stopping).await;
        Ok(())
    }

    pub async fn set(&self, setting: Setting) -> Result<()> {
        if let Setting::Replicas(replicas) = setting {
            Settings { replicas, successors: 64, ..Settings::default() }.validate()?;
        }
        let (ring, charter) = self.gather().await?;
        self.spread(
            &ring.answering(),
            Charter { amendments: charter.amendments.next(setting), ..Charter::default() },
        )
        .await
    }
}

fn revoking(charter: &Charter, picks: impl Fn(&Credential) -> bool) -> Charter {
    let picked = charter.credentials.iter().filter(|(_, credential)| picks(credential));
    let credentials = picked
        .map(|(&key, credential)| (key, Credential { is_revoked: true, ..credential.clone() }));
    Charter { credentials: credentials.collect(), ..Charter::default() }
}
