//! The ring's *charter*: who may link to it, with which rights, and the settings that have been changed.
//!
//! Every member keeps a whole copy, so admission never waits for a range. Copies only grow, and any two
//! [merge](Charter::merge) to the same result in any order. So a change is a small charter that is merged in, and
//! changes on both sides of a split all hold afterwards. Pings carry a digest, and two members whose digests
//! differ send each other their copies.

mod amendments;
mod guests;
mod rights;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

pub(crate) use self::guests::screen;
pub use self::{
    amendments::{Amendment, Amendments, Setting},
    rights::{Denial, Grant, Name, Rights, Target},
};
use crate::{Peer, wire};

/// A ring's secret, the public half of a named ticket, or the hash of a token. Only members know any of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Secret(pub [u8; 32]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// The hash of an identity that the transport has authenticated. Anyone can claim a [`Peer`], and nobody this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub [u8; 32]);

/// A named ticket or a token.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Credential {
    /// It stays in the charter, or an older copy would bring it back.
    pub is_revoked: bool,
    /// What people call it.
    pub name: String,
    /// Whether it is for HTTP.
    pub is_token: bool,
    /// What it allows.
    pub grant: Grant,
    /// The members that have joined with it.
    pub members: BTreeSet<NodeId>,
}

/// What is known of one of the secrets that members and the first ticket rely on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rotation {
    /// The highest is current.
    pub generation: u64,
    /// Whether clients with the secret before it go on reading and writing.
    pub spares_clients: bool,
    /// The nodes that may still show an earlier secret, since they were in the ring when this one was made.
    pub vouched: BTreeSet<NodeId>,
}

/// What a node has shown at admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// One of the ring's secrets, to be a member.
    Member(Secret),
    /// The same, to be a client.
    Client(Secret),
    /// A named ticket.
    Named(Secret),
    /// It has admitted us, and we have no charter to judge it by.
    Host,
}

/// See the [module](self).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Charter {
    /// By public half, or by hash.
    pub credentials: BTreeMap<Secret, Credential>,
    /// Every secret that the ring has had.
    pub secrets: BTreeMap<Secret, Rotation>,
    /// Those that are out for good.
    pub evicted: BTreeSet<(NodeId, Peer)>,
    /// The settings that are no longer the founder's.
    pub amendments: Amendments,
}

impl Charter {
    /// All that a ticket with this `secret` says of its ring.
    pub fn of_secret(secret: Secret) -> Charter {
        Charter { secrets: [(secret, Rotation::default())].into(), ..Charter::default() }
    }

    /// Takes in whatever `other` has that is new.
    pub fn merge(&mut self, other: &Charter) {
        for (&key, new) in &other.credentials {
            let old = self.credentials.entry(key).or_insert_with(|| new.clone());
            *old =
                Credential { members: &old.members | &new.members, ..new.clone().max(old.clone()) };
        }
        for (&secret, new) in &other.secrets {
            let old = self.secrets.entry(secret).or_default();
            old.generation = old.generation.max(new.generation);
            old.spares_clients |= new.spares_clients;
            old.vouched.extend(&new.vouched);
        }
        let current = self.generation();
        for rotation in self.secrets.values_mut().filter(|rotation| rotation.generation < current) {
            rotation.vouched.clear();
        }
        self.evicted.extend(&other.evicted);
        self.amendments.merge(&other.amendments);
    }

    /// It tells nothing of the secrets, and is 0 for an empty charter.
    pub fn digest(&self) -> u64 {
        if *self == Charter::default() {
            return 0;
        }
        let hash = blake3::hash(&wire::encode(self));
        u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash is longer"))
    }

    /// That of the current secret.
    pub fn generation(&self) -> u64 {
        self.secrets.values().map(|rotation| rotation.generation).max().unwrap_or(0)
    }

    /// The ring's secrets, newest first.
    pub fn newest_secrets(&self) -> Vec<Secret> {
        let mut secrets: Vec<Secret> = self.secrets.keys().copied().collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(self.secrets[secret].generation));
        secrets
    }

    /// What `node` may do on a link for which it has shown `pass`.
    pub fn judge(&self, node: NodeId, pass: Pass) -> Result<Grant, Denial> {
        if self.evicted.iter().any(|&(evicted, _)| evicted == node) {
            return Err(Denial::Evicted);
        }
        let secret = match pass {
            Pass::Host => return Ok(Grant::ALL),
            Pass::Named(public) => return self.grant(public, false),
            Pass::Member(secret) | Pass::Client(secret) => secret,
        };
        let generation = self.secrets.get(&secret).ok_or(Denial::Revoked)?.generation;
        let mut later = self.secrets.values().filter(|rotation| rotation.generation > generation);
        if later.clone().next().is_none()
            || later.clone().any(|rotation| rotation.vouched.contains(&node))
        {
            Ok(Grant::ALL)
        } else if pass == Pass::Client(secret) && later.all(|rotation| rotation.spares_clients) {
            Ok(Grant::new(Rights::Write))
        } else {
            Err(Denial::Revoked)
        }
    }

    /// What the token with this `hash` allows.
    pub fn judge_token(&self, hash: Secret) -> Result<Grant, Denial> {
        self.grant(hash, true)
    }

    fn grant(&self, key: Secret, is_token: bool) -> Result<Grant, Denial> {
        let valid = self
            .credentials
            .get(&key)
            .filter(|found| found.is_token == is_token && !found.is_revoked);
        valid.map(|credential| credential.grant.clone()).ok_or(Denial::Revoked)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Zone;

    fn rotation(generation: u8, spares_clients: bool, vouched: u8) -> Charter {
        let rotation = Rotation {
            generation: generation.into(),
            spares_clients,
            vouched: [NodeId([vouched; 32])].into(),
        };
        Charter { secrets: [(Secret([generation; 32]), rotation)].into(), ..Charter::default() }
    }

    fn change((kind, number, flag): (u8, u8, bool)) -> Charter {
        let mut change = Charter::default();
        match kind {
            0 => change = rotation(number, flag, number),
            1 => change = Charter::of_secret(Secret([number; 32])),
            2 => {
                change.evicted.insert((NodeId([number; 32]), Peer::new(number.into(), Zone::NONE)));
            }
            3 => change
                .amendments
                .0
                .push(Amendment { serial: flag.into(), setting: Setting::Replicas(number.into()) }),
            4 => change.amendments.0.push(Amendment {
                serial: number.into(),
                setting: Setting::Throttle(flag.then_some(1)),
            }),
            _ => {
                let (grant, members) = (Grant::new(Rights::Read), [NodeId([kind; 32])].into());
                let credential = Credential {
                    is_revoked: flag,
                    name: "a".into(),
                    is_token: false,
                    grant,
                    members,
                };
                change.credentials.insert(Secret([number; 32]), credential);
            }
        }
        change
    }

    fn merged<'a>(all: impl Iterator<Item = &'a Charter>) -> Charter {
        all.fold(Charter::default(), |mut sum, next| {
            sum.merge(next);
            sum
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn changes_give_one_charter_in_any_order_and_by_any_way(
            changes in prop::collection::vec((0..7u8, 0..3u8, any::<bool>()).prop_map(change), 2..12),
        ) {
            let whole = merged(changes.iter());
            prop_assert_eq!(&whole, &merged(changes.iter().rev()));
            let sides = changes.chunks(3).map(|side| merged(side.iter())).collect::<Vec<_>>();
            prop_assert_eq!(&whole, &merged(sides.iter().rev().chain(&changes)));
        }
    }

    #[test]
    fn an_old_secret_lets_in_only_those_that_were_vouched_for() {
        let (old, [away, stranger]) = (Secret([0; 32]), [1, 2].map(|number| NodeId([number; 32])));
        let mut charter = merged([Charter::of_secret(old), rotation(1, true, 1)].iter());
        assert_eq!(charter.judge(away, Pass::Member(old)), Ok(Grant::ALL));
        assert_eq!(charter.judge(stranger, Pass::Member(old)), Err(Denial::Revoked));
        assert_eq!(charter.judge(stranger, Pass::Client(old)), Ok(Grant::new(Rights::Write)));
        charter.merge(&rotation(2, false, 3));
        assert_eq!(charter.judge(stranger, Pass::Client(old)), Err(Denial::Revoked));
        assert_eq!(charter.judge(away, Pass::Member(old)), Err(Denial::Revoked));
    }
}
