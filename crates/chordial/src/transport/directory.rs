//! Who is behind each of the core's peers. A link introduces a peer before it first mentions it.

use std::{collections::BTreeSet, sync::Arc};

use chordial_core::{Peer, Time};
use foldhash::HashMap;

use crate::{Member, member::Contact, timings};

const MAX_CONTACTS: usize = 1 << 17;

#[derive(Default)]
pub(crate) struct Directory {
    /// Each with the time at which we last heard of it.
    contacts: HashMap<Peer, (Member, Time)>,
}

impl Directory {
    pub fn get(&self, peer: Peer) -> Option<&Member> {
        self.contacts.get(&peer).map(|(member, _)| member)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.contacts.values().map(|(member, _)| member)
    }

    /// The member, or a stand-in if nobody has introduced it.
    pub fn member(&self, peer: Peer) -> Member {
        self.get(peer).cloned().unwrap_or_else(|| Member(Arc::new(Contact::stand_in(peer))))
    }

    /// Says whether `contact` was news.
    pub fn learn(&mut self, contact: Contact, now: Time) -> bool {
        let room = self.contacts.len() < MAX_CONTACTS;
        match self.contacts.get_mut(&contact.peer) {
            // The same contact may have lost its loopback addresses on another way here.
            Some((known, heard))
                if (known.serial, known.usable_addresses())
                    >= (contact.serial, contact.usable_addresses()) =>
            {
                *heard = now;
                false
            }
            None if !room => false,
            _ => {
                self.contacts.insert(contact.peer, (Member(Arc::new(contact)), now));
                true
            }
        }
    }

    /// Drops the contacts that are neither `needed` nor recent, and returns their peers.
    pub fn sweep(&mut self, needed: &BTreeSet<Peer>, now: Time) -> Vec<Peer> {
        let unused = |peer: &Peer, (_, heard): &mut (Member, Time)| {
            !needed.contains(peer) && now - *heard > 2 * timings::SWEEP
        };
        self.contacts.extract_if(unused).map(|(peer, _)| peer).collect()
    }
}
