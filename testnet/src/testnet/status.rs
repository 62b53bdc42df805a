//! How a testnet stands.

use std::{
    fs::{self},
    time::Duration,
};

use chordial::ring::Ring;
use serde::Serialize;

use crate::{Result, peer::Peer};

use super::{SPLIT, Testnet};

/// How a testnet stands.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// A ticket to its ring.
    pub ticket: String,
    /// The token of every peer's HTTP API.
    pub token: String,
    /// Whether all the peers that answer form one settled ring.
    pub settled: bool,
    /// Every peer that it has ever had.
    pub peers: Vec<PeerStatus>,
}

/// How one of its peers stands.
#[derive(Clone, Debug, Serialize)]
pub struct PeerStatus {
    /// Its name.
    pub name: String,
    /// Its peer id.
    pub id: Option<String>,
    /// Its process, if it has one.
    pub pid: Option<u32>,
    /// `up`, `joining`, `leaving`, `stopping`, `missing`, `paused`, `stopped`, `killed`, `left` or
    /// `exited`.
    pub state: String,
    /// The URL of its HTTP API.
    pub http: Option<String>,
    /// The copies that it stores.
    pub keys: u64,
    /// The bytes of their keys and values.
    pub bytes: u64,
}

impl Testnet {
    /// Whether it was split and has not been healed.
    pub fn is_split(&self) -> bool {
        !self.cut_off().is_empty()
    }

    /// The names of the peers that a split has cut off from the rest.
    pub fn cut_off(&self) -> Vec<String> {
        let names = fs::read_to_string(self.folder.join(SPLIT)).unwrap_or_default();
        names.split_whitespace().map(Into::into).collect()
    }

    /// Whether `ring` is settled, with every peer in it that should be.
    pub fn is_settled(&self, ring: &Ring) -> bool {
        ring.is_settled() && !self.is_split() && {
            let answering = ring
                .peers()
                .into_iter()
                .filter(|peer| peer.state != chordial::ring::State::Missing);
            let ids: Vec<String> = answering.map(|peer| peer.member.id.to_string()).collect();
            self.peers()
                .filter(Peer::is_answering)
                .all(|peer| peer.card().is_some_and(|card| ids.contains(&card.id)))
        }
    }

    /// Waits until the testnet has settled, for at most `patience`.
    pub async fn wait(&self, patience: Duration) -> Result<Ring> {
        match self.client().await?.wait_until(patience, |ring| self.is_settled(ring)).await {
            Err(chordial::Error::Unsettled(_)) if self.is_split() => {
                Err(chordial::Error::Unsettled("it is split; run `chordial testnet heal`".into())
                    .into())
            }
            waited => Ok(waited?),
        }
    }

    /// How the testnet stands.
    pub async fn status(&self) -> Result<Status> {
        let ring = async { self.client().await.ok()?.ring().await.ok() }.await;
        let reported = ring.as_ref().map(Ring::peers).unwrap_or_default();
        let status = |peer: Peer| {
            let card = peer.card();
            let state = peer.state();
            let id = card.as_ref().map(|card| card.id.clone());
            let report = reported.iter().find(|report| Some(report.member.id.to_string()) == id);
            let card = card.filter(|_| peer.is_alive());
            PeerStatus {
                state: match report {
                    Some(report) if state == "running" => report.state.to_string(),
                    None if state == "running" => "joining".into(),
                    _ => state.into(),
                },
                pid: card.as_ref().map(|card| card.pid),
                http: card.and_then(|card| card.http).map(|address| format!("http://{address}")),
                keys: report.map_or(0, |report| report.keys),
                bytes: report.map_or(0, |report| report.bytes),
                name: peer.name,
                id,
            }
        };
        Ok(Status {
            ticket: self.ticket()?.to_string(),
            token: self.token()?,
            settled: ring.as_ref().is_some_and(|ring| self.is_settled(ring)),
            peers: self.peers().map(status).collect(),
        })
    }
}
