//! What an operator can do with data folders, rightly or not.

use super::World;
use crate::{Folder, Host, HostSpec};

impl World {
    /// A copy of what the host's disk holds at this instant.
    pub fn copy_folder(&self, host: Host) -> Folder {
        self.machines[host.0].folder.clone()
    }

    /// Puts `folder` in the place of that of a host that is not running.
    pub fn put_folder(&mut self, host: Host, folder: Folder) {
        assert!(!self.is_running(host), "{host:?} is running");
        self.machines[host.0].folder = folder;
    }

    /// Starts another host as the same peer as `original`, on a copy of its folder.
    pub fn start_copy(&mut self, original: Host, folder: Folder) -> Host {
        let copy = self.add_idle(self.machines[original.0].spec.clone());
        self.machines[copy.0].peer = self.peer(original);
        self.put_folder(copy, folder);
        self.restart(copy);
        copy
    }

    /// Starts a new peer on the folder of one that has ended for good.
    pub fn start_anew(&mut self, spec: HostSpec, folder: Folder) -> Host {
        let host = self.add_idle(spec);
        self.put_folder(host, folder);
        self.restart(host);
        host
    }
}
