//! The rows of a data folder. Those that are plain values are in [`values`](super::values).

use std::sync::Arc;

use crate::{
    Ending, Id, Peer, Range, Roster, Slot, Stamp, View,
    lives::Seen,
    replication::{
        holding::Durable,
        paxos::{Ballot, Vote},
    },
};

formats! {
    enum Slot {
        Boots,
        Uptime,
        Profile,
        Contacts,
        Format1Holding(Id),
        Floor(Range),
        Segment(Id),
        Expiry(Id),
        Transport(u64),
        Holding(Id),
        Applied(Id),
        Tombstone(Id),
        Lives,
        Progress,
        Witnessed(Peer),
        Ended,
        LongestLease,
        Charter,
    }
    struct Durable { view: View, vote: Vote, copy: Option<Arc<Roster>> }
    struct Vote { promised: Ballot, accepted: Option<(Ballot, Arc<Roster>)> }
    enum Seen { InMemory, InFolder(Stamp) }
    enum Ending { Left, Outdated }
}
