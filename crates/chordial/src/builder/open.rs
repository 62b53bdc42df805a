//! Works out who a node is, from its options and its data folder.

use chordial_core::{Ending, Peer, Positions, Profile, Rows, Slot};
use libp2p::PeerId;

use super::Builder;
#[cfg(feature = "disk")]
use crate::storage::Folder;
use crate::{
    Error, Result, Settings, Ticket,
    access::identity::Identity,
    api::limits::check_weight,
    member::{Contact, MAX_NAME},
    wire::{self, IDENTITY_ROW},
};

/// The most stored addresses through which an outdated folder looks for its ring.
const MAX_SEEDS: usize = 16;
/// With fewer, two peers would too often have no neighbour in common to pass their messages on.
const LEAST_LINKS: usize = 8;

/// A node's stored state, or a fresh one.
pub(super) struct Opened {
    pub identity: Identity,
    pub founds: bool,
    /// The positions and weight of the peer whose outdated folder this is.
    pub inheritance: Option<(Positions, f64)>,
    pub contacts: Vec<Contact>,
    #[cfg(feature = "disk")]
    pub rows: Rows,
    #[cfg(feature = "disk")]
    pub folder: Option<Folder>,
}

impl Builder {
    /// Makes the data folder that of a new ring's first peer, with the ring's
    /// [settings](Builder::settings). The ring is founded when a node first starts on it.
    #[cfg(feature = "disk")]
    pub fn init(self) -> Result<()> {
        let path =
            self.folder.as_ref().ok_or(Error::Usage("founding ahead needs a data folder"))?;
        let identity = Identity::new(self.new_ticket()?, None);
        let (mut folder, rows) = Folder::open(path, self.cache, self.capacity)?;
        if !rows.0.is_empty() {
            return Err(self.wrong_folder("belongs to a ring already; choose a new folder"));
        }
        let rows = [(Slot::Transport(IDENTITY_ROW), Some(identity.to_row()))].into();
        folder.write(chordial_core::Batch { rows, ..Default::default() })
    }

    /// `attached` is the identity of a swarm that is not the node's own.
    pub(super) fn open(&self, attached: Option<PeerId>) -> Result<Opened> {
        self.check()?;
        #[cfg(feature = "disk")]
        let (folder, rows) = self
            .folder
            .as_ref()
            .map(|path| Folder::open(path, self.cache, self.capacity))
            .transpose()?
            .unzip();
        #[cfg(feature = "disk")]
        let rows = rows.unwrap_or_default();
        #[cfg(not(feature = "disk"))]
        let rows = Rows::default();

        let others =
            |slot| matches!(slot, Slot::Transport(row) if row != IDENTITY_ROW).then_some(());
        let contacts: Vec<((), wire::Contact)> = rows.select(others).map_err(Error::damaged)?;
        let contacts: Vec<Contact> =
            contacts.into_iter().map(|(_, contact)| contact.into()).collect();
        let stored = rows.0.get(&Slot::Transport(IDENTITY_ROW));
        let stored = stored.map(|row| Identity::from_row(row)).transpose()?;
        let founds = stored.as_ref().map_or(self.ticket.is_none(), |stored| stored.starts == 0);
        if founds && self.replace.is_some() {
            return Err(Error::ReplacingWithoutTicket);
        }
        let mut identity = match (stored, &self.ticket) {
            (Some(stored), _) => self.resume(stored)?,
            (None, Some(ticket)) => Identity::new(ticket.clone(), self.zone.clone()),
            (None, None) if self.may_found => Identity::new(self.new_ticket()?, self.zone.clone()),
            (None, None) => return Err(Error::NoMembership),
        };
        let mut inheritance = None;
        if let Some(old) = self.outdated_peer_to_replace(&identity, attached, &rows)? {
            let profile: Option<Profile> = rows.get(Slot::Profile).map_err(Error::damaged)?;
            inheritance = Some(profile.map_or((Positions::Chosen, 1.0), |profile| {
                (Positions::Replacing(old, profile.positions), profile.weight)
            }));
            identity = successor(identity, &contacts);
        }
        identity.name = self.name.clone().or(identity.name);
        identity.starts += 1;
        Ok(Opened {
            identity,
            founds,
            inheritance,
            contacts,
            #[cfg(feature = "disk")]
            rows,
            #[cfg(feature = "disk")]
            folder,
        })
    }

    fn new_ticket(&self) -> Result<Ticket> {
        Ticket::new(self.own_settings(self.settings), Vec::new())
    }

    pub(super) fn own_settings(&self, of_the_ring: Settings) -> Settings {
        Settings { forget_after: self.forget_after.or(of_the_ring.forget_after), ..of_the_ring }
    }

    fn check(&self) -> Result<()> {
        if let Some(weight) = self.weight {
            check_weight(weight)?;
        }
        if [&self.name, &self.zone]
            .into_iter()
            .flatten()
            .any(|text| text.is_empty() || text.len() > MAX_NAME)
        {
            return Err(Error::Usage("a name or a zone must have from 1 to 64 bytes"));
        }
        if self.positions.len() > chordial_core::MAX_POSITIONS {
            return Err(Error::Usage("a peer takes at most 1,024 positions"));
        }
        if self.max_links < LEAST_LINKS {
            return Err(Error::Usage("a node needs room for at least 8 links"));
        }
        if self.founds_if_new
            && (self.client
                || self.ticket.as_ref().is_none_or(|ticket| ticket.addresses().is_empty()))
        {
            return Err(Error::Usage(
                "only a peer that joins with a ticket can found that ticket's ring if it is new",
            ));
        }
        if self.client && self.folder.is_some() {
            return Err(Error::Usage("a client stores nothing, so it takes no data folder"));
        }
        Ok(())
    }

    fn wrong_folder(&self, problem: &str) -> Error {
        Error::WrongFolder {
            folder: self.folder.clone().unwrap_or_default(),
            problem: problem.into(),
        }
    }

    fn resume(&self, mut stored: Identity) -> Result<Identity> {
        if stored.starts == 0 {
            stored.zone = self.zone.clone();
        } else if self.zone.is_some() && self.zone != stored.zone {
            return Err(self.wrong_folder(
                "belongs to a peer of another zone; make that peer leave, and start a new one",
            ));
        }
        match &self.ticket {
            Some(ticket) if !ticket.is_same_ring(&stored.ticket) => {
                return Err(self.wrong_folder(
                    "belongs to another ring than the ticket; choose another folder",
                ));
            }
            Some(ticket) => stored.ticket = ticket.clone(),
            None => {}
        }
        Ok(stored)
    }

    /// The folder's own peer, if it is outdated and the node was told to replace it.
    fn outdated_peer_to_replace(
        &self,
        identity: &Identity,
        attached: Option<PeerId>,
        rows: &Rows,
    ) -> Result<Option<Peer>> {
        let ended: Option<(Peer, Ending)> = rows.get(Slot::Ended).map_err(Error::damaged)?;
        let (Some((peer, Ending::Outdated)), Some(replace)) = (ended, &self.replace) else {
            return Ok(None);
        };
        let own = identity.contact(attached.unwrap_or(identity.keypair()?.public().to_peer_id()));
        let is_own = [&own.name, &own.id.to_string()]
            .into_iter()
            .chain(&self.name)
            .any(|name| name == replace);
        // It may have founded a ring of its own, whose views would then block the real one.
        if is_own && !rows.0.keys().any(|slot| matches!(slot, Slot::Witnessed(_))) {
            return Err(self.wrong_folder("is from before its ring had other peers; remove it, and join with the ticket in this peer's place"));
        }
        Ok(is_own.then_some(peer))
    }
}

/// A new peer with the name, zone and ports of `old`, which finds the ring through its `contacts`.
fn successor(old: Identity, contacts: &[Contact]) -> Identity {
    let known = contacts.iter().flat_map(Contact::direct_addresses).take(MAX_SEEDS);
    let ticket = old.ticket.with_addresses(old.ticket.addresses().iter().chain(known).cloned());
    let mut new = Identity::new(ticket, old.zone);
    new.name = old.name;
    new.listen = old.listen;
    new
}
