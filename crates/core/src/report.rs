//! How a peer describes itself.

use std::sync::Arc;

use crate::{
    Epoch, Finger, Id, Lost, Neighbourhood, Peer, Presence, Profile, Summary, View,
    charter::Amendments,
};

/// How much a [`Report`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// No ranges and no fingers.
    Totals,
    /// Its ranges and hottest keys too, and in a textbook ring its fingers.
    Ranges,
    /// Also fingers, and a summary of each range.
    Full,
}

/// One peer's state.
#[derive(Clone, Debug)]
pub struct Report {
    /// Whose.
    pub peer: Peer,
    /// Its plans.
    pub presence: Presence,
    /// Whether it has joined and caught up.
    pub ready: bool,
    /// All the copies that it stores.
    pub stored: Summary,
    /// The bytes that its data folder takes.
    pub disk_use: u64,
    /// Its place on the ring.
    pub routing: RoutingState,
    /// Its ranges.
    pub data: RangesReport,
    /// The nodes that it has no direct link to, each with the peer that it reaches them through.
    pub relayed: Vec<(Peer, Peer)>,
    /// The changes to the settings that it has heard of.
    pub amendments: Amendments,
}

impl Report {
    /// Every peer that the report names.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        let listed = self.routing.neighbourhoods.iter().flat_map(Neighbourhood::positions);
        let fingers = self.routing.fingers.iter().filter_map(|finger| finger.position);
        let lost = self.routing.lost.iter().map(|lost| lost.peer);
        let members = self.data.ranges.iter().flat_map(|range| range.view.peers());
        listed.chain(fingers).map(|position| position.peer).chain(lost).chain(members)
    }
}

/// One peer's part in Chord.
#[derive(Clone, Debug)]
pub struct RoutingState {
    /// Its positions and weight, if it is a member.
    pub profile: Option<Arc<Profile>>,
    /// Whether it is still taking or moving positions.
    pub placing: bool,
    /// The lists of each position.
    pub neighbourhoods: Vec<Neighbourhood>,
    /// The fingers of each position.
    pub fingers: Vec<Finger>,
    /// How many other peers it knows.
    pub known_peers: usize,
    /// How many lookups have ended here after no hop, one hop, and so on; the last counts the rest.
    pub lookups_by_hops: [u64; 12],
    /// The peers that it keeps trying.
    pub lost: Vec<Lost>,
}

/// One peer's part in replication.
#[derive(Clone, Debug)]
pub struct RangesReport {
    /// The ranges that it has to do with, in order.
    pub ranges: Vec<RangeReport>,
    /// The requests that it has served since it started.
    pub requests: u64,
    /// How many a second, lately.
    pub request_rate: f64,
    /// Its most requested keys.
    pub hottest: Vec<HotKey>,
    /// Its limit on transfers, in bytes a second.
    pub transfer_rate: Option<u64>,
    /// The bytes of keys and values that it has copied to other peers since it started.
    pub transferred: u64,
}

/// One peer's part in one range.
#[derive(Clone, Debug)]
pub struct RangeReport {
    /// The latest view that it knows.
    pub view: View,
    /// The last epoch in which it was a replica, if it still has those records.
    pub copy: Option<Epoch>,
    /// What it stores of the range.
    pub summary: Option<Summary>,
    /// Whether it serves the range.
    pub serving: Serving,
    /// Whether it sees the range blocked.
    pub blocked: bool,
    /// Whether it has voted for a next view, which may therefore have been chosen.
    pub has_voted: bool,
    /// Whether it was told that its copy is not needed, and has discarded it.
    pub released: bool,
    /// The copies that it is making.
    pub transfers: Vec<Transfer>,
}

/// Whether a peer serves a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Serving {
    /// It is not the owner.
    No,
    /// It is the owner, but the view is starting or ending.
    Paused,
    /// It serves, and is working towards another view.
    Adjusting,
    /// It serves, and the view is as it should be.
    AtRest,
}

/// A copy in progress.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// The receiver.
    pub to: Peer,
    /// Bytes so far.
    pub sent: u64,
    /// The bytes that the receiver lacked at the start.
    pub total: u64,
}

/// A much requested key.
#[derive(Clone, Debug)]
pub struct HotKey {
    /// Its id.
    pub id: Id,
    /// The key, if it has a value.
    pub key: Option<Vec<u8>>,
    /// Recent requests a second, at least.
    pub rate: f64,
}
