//! An operator's mistakes with data folders: putting an old copy back, and running a second one.
//!
//! Such a folder is found out by the peers that saw it get further. So, as the guarantees assume,
//! the other faults end before it starts, and pause until it has met its peers.

use std::collections::BTreeMap;

use rand::RngExt;

use crate::{Crash, Folder, Host, World};

enum Mishap {
    /// With the folder that should have been there.
    RolledBack(Host, Folder),
    Cloned {
        original: Host,
        copy: Host,
    },
}

#[derive(Default)]
pub(super) struct Mishaps {
    backups: BTreeMap<Host, Folder>,
    current: Option<Mishap>,
}

/// How a mishap has left its peer.
pub(super) enum Aftermath {
    Running,
    /// Its host has a folder that is fit to start.
    Stopped(Host),
    /// Both copies were turned away, or would be.
    Lost(Host),
}

impl Mishaps {
    pub fn is_under_way(&self) -> bool {
        self.current.is_some()
    }

    pub fn back_up(&mut self, world: &World, host: Host) {
        // The folder of a host that is down may have been shut out, or have left.
        if world.is_running(host)
            && !matches!(self.current, Some(Mishap::RolledBack(rolled, _)) if rolled == host)
        {
            self.backups.insert(host, world.copy_folder(host));
        }
    }

    pub fn backed_up(&self) -> impl Iterator<Item = Host> {
        self.backups.keys().copied()
    }

    /// Puts the backup in the place of the folder of a `host` that has crashed.
    pub fn roll_back(&mut self, world: &mut World, host: Host) {
        self.current = Some(Mishap::RolledBack(host, world.copy_folder(host)));
        world.put_folder(host, self.backups[&host].clone());
    }

    /// Starts a second process beside `original`, from its backup or from its folder as it is.
    pub fn start_copy(&mut self, world: &mut World, original: Host, ticket: &[Host]) {
        if world.rng.random() {
            self.back_up(world, original);
        }
        let copy = world.start_copy(original, self.backups[&original].clone());
        world.enter(
            copy,
            &ticket.iter().copied().filter(|&host| host != original).collect::<Vec<_>>(),
        );
        self.current = Some(Mishap::Cloned { original, copy });
    }

    /// Clears up as an operator would, once any folder that is going to be turned away has been.
    pub fn resolve(&mut self, world: &mut World) -> Result<Aftermath, Host> {
        Ok(match self.current.take() {
            Some(Mishap::RolledBack(host, right)) if !world.is_running(host) => {
                // Some peers let it in before another turned it away. To them the right folder is now the old one.
                if world.copy_folder(host).has_lived_since(&self.backups[&host]) {
                    return Ok(Aftermath::Lost(host));
                }
                world.put_folder(host, right);
                Aftermath::Stopped(host)
            }
            Some(Mishap::Cloned { original, copy }) => {
                match (world.is_running(original), world.is_running(copy)) {
                    (true, true) => return Err(original),
                    (true, false) => Aftermath::Running,
                    (false, false) => Aftermath::Lost(original),
                    (false, true) => {
                        world.crash(copy, Crash::Process);
                        world.put_folder(original, world.copy_folder(copy));
                        Aftermath::Stopped(original)
                    }
                }
            }
            Some(Mishap::RolledBack(..)) | None => Aftermath::Running,
        })
    }
}
