//! What both messages and stored rows are made of.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{
    Epoch, Id, Members, Peer, Profile, Range, Record, RequestId, Roster, Sector, Stamp, Stored,
    Summary, Time, Version, View, Zone,
    charter::{
        Amendment, Amendments, Charter, Credential, Denial, Grant, NodeId, Rights, Rotation,
        Secret, Setting,
    },
    lives::{Life, Lives},
    replication::{paxos::Ballot, view::Ancestor},
    version::Lineage,
};

format_as!(Id: [u8; 16], |id| <[u8; 16]>::from(*id), |bytes| Ok(Id::from(bytes)));
format_as!(RequestId: u64, |id| id.0, |number| Ok(RequestId(number)));
format_as!(Time: u64, |time| time.0, |micros| Ok(Time(micros)));
format_as!(
    Peer: (u64, u32),
    |peer| (peer.incarnation(), peer.zone().0),
    |(incarnation, zone)| Ok(Peer::new(incarnation, Zone(zone)))
);
format_as!(
    Range: (Id, Id),
    |range| (range.first(), range.last()),
    |(first, last)| Range::new(first, last).ok_or("a range ends before it starts")
);
format_as!(
    Members: (Vec<Peer>, Vec<Peer>, Vec<Peer>),
    |members| (&members.replicas, &members.voters, &members.away),
    |(replicas, voters, away)| Members { replicas, voters, away }.checked()
);

format_as!(Secret: [u8; 32], |secret| secret.0, |bytes| Ok(Secret(bytes)));
format_as!(NodeId: [u8; 32], |node| node.0, |bytes| Ok(NodeId(bytes)));
format_as!(Amendments: Vec<Amendment>, |all| all.0, |all| Ok(Amendments(all)));

formats! {
    struct Sector { after: Id, upto: Id }
    struct Lineage { generation: u32, id: u32 }
    struct Epoch { lineage: Lineage, number: u64 }
    struct Version { epoch: Epoch, seq: u64 }
    struct Stored { record: Record, ttl: Option<Duration> }
    struct Summary { keys: u64, bytes: u64, digest: u128 }
    struct Profile { serial: u64, positions: Vec<Id>, weight: f64, replaces: Option<Peer> }

    struct View { range: Range, roster: Arc<Roster> }
    struct Roster {
        epoch: Epoch,
        members: Members,
        ancestors: Vec<Ancestor>,
        leases_ended: bool,
        given_up: Option<Epoch>,
    }
    struct Ancestor { epoch: Epoch, seen: Version }
    struct Ballot { round: u32, nonce: u64 }

    struct Life { id: u64, progress: u64 }
    struct Lives { dropped: u64, past: Vec<Life>, current: u64 }
    struct Stamp { number: u64, life: Life }

    // The charter.
    struct Charter {
        credentials: BTreeMap<Secret, Credential>,
        secrets: BTreeMap<Secret, Rotation>,
        evicted: BTreeSet<(NodeId, Peer)>,
        amendments: Amendments,
    }
    struct Credential { is_revoked: bool, name: String, is_token: bool, grant: Grant, members: BTreeSet<NodeId> }
    struct Rotation { generation: u64, spares_clients: bool, vouched: BTreeSet<NodeId> }
    struct Grant { rights: Rights, prefix: Bytes }
    enum Rights { Observe, Read, Write, Join, Admin }
    enum Denial { Lacks(Rights), OutsidePrefix, Revoked, Evicted }
    struct Amendment { serial: u64, setting: Setting }
    enum Setting { Replicas(usize), RepairDelay(Duration), ForgetAfter(Option<Duration>), Throttle(Option<u64>) }
}

/// A record is its own format, so that a value is not copied on its way through.
impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.as_ref())
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Record, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        Record::parse(bytes).ok_or_else(|| de::Error::custom("not a record"))
    }
}
