//! Nodes on fixed ports, started by hand as an operator's supervisor would.

use std::{
    collections::BTreeMap,
    fs::File,
    net::{Ipv4Addr, TcpListener},
};

use itertools::Itertools;

use super::*;

/// A loopback address that no other test's node is given.
pub fn unused_address() -> String {
    let host =
        Ipv4Addr::new(127, rand::random_range(1..255), rand::random(), rand::random_range(1..255));
    let port = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().port();
    format!("/ip4/{host}/tcp/{port}")
}

pub struct Fleet {
    running: BTreeMap<String, Running>,
    addresses: BTreeMap<String, String>,
    pub user: User,
}

impl Fleet {
    /// Makes the file `ticket`, with an address for each of `names`.
    pub fn plan(names: &str) -> Fleet {
        let addresses: BTreeMap<_, _> =
            names.split(' ').map(|name| (name.to_owned(), unused_address())).collect();
        let user = User::new();
        user.write("ticket", user.ok(&format!("ticket new {}", addresses.values().join(" "))));
        Fleet { running: BTreeMap::new(), addresses, user }
    }

    /// A settled ring, of peers with data folders unless `flags` says `--memory`.
    pub fn up(names: &str, flags: &str) -> Fleet {
        let mut fleet = Fleet::plan(names);
        fleet.start(names, flags);
        fleet.until_ok("init");
        fleet.settle();
        fleet
    }

    pub fn start(&mut self, names: &str, flags: &str) {
        for name in names.split(' ') {
            let data =
                if flags.contains("--memory") { String::new() } else { format!("--data {name}") };
            let address = self.addresses.entry(name.to_owned()).or_insert_with(unused_address);
            let name_flag =
                if flags.contains("--name") { String::new() } else { format!("--name {name}") };
            let line = format!("node --join ticket --listen {address} {name_flag} {data} {flags}");
            let log = File::create(self.user.home.path().join(format!("{name}.log"))).unwrap();
            let mut command = self.user.command(line.split_whitespace());
            let process = command.stdout(Stdio::null()).stderr(log).spawn().unwrap();
            self.running.insert(name.to_owned(), Running(process));
        }
    }

    pub fn end(&mut self, names: &str, signal: Signal) {
        for name in names.split(' ') {
            self.running[name].signal(signal);
        }
        for name in names.split(' ') {
            self.exited(name);
        }
    }

    /// Waits for the node to exit, and returns its code and its log.
    pub fn exited(&mut self, name: &str) -> (Option<i32>, String) {
        let mut node = self.running.remove(name).unwrap();
        let status = wait_for(&format!("{name} to exit"), || node.0.try_wait().unwrap());
        (
            status.code(),
            std::fs::read_to_string(self.user.home.path().join(format!("{name}.log"))).unwrap(),
        )
    }

    pub fn run(&self, line: &str) -> Ran {
        self.user.run(&format!("{line} --join ticket"))
    }

    /// Runs a command that may be refused at first, and returns its output once it succeeds.
    pub fn until_ok(&self, line: &str) -> String {
        let ran = wait_for(line, || Some(self.run(line)).filter(|ran| ran.code == 0));
        String::from_utf8(ran.out).unwrap()
    }

    /// Waits until all running nodes are in one settled ring.
    pub fn settle(&self) {
        wait_for("the ring to settle", || {
            let check: Value = serde_json::from_str(&self.until_ok("check --json")).unwrap();
            let missing = check["missing"].as_array().unwrap().len();
            (check["peers"] == self.running.len() + missing).then_some(())
        });
    }

    /// Gives 100 keys this value.
    pub fn fill(&self, value: &str) {
        let line = |number| format!(r#"{{"key": "k{number}", "value": "{value}"}}"#);
        self.user.write("lines", (0..100).map(line).join("\n"));
        self.until_ok("import lines");
    }

    pub fn count(&self, value: &str) -> usize {
        self.until_ok("export").matches(&format!(r#""value":"{value}""#)).count()
    }

    pub fn shell(&self, script: &str) {
        sh(&format!("cd '{}'; {script}", self.user.home.path().display()));
    }
}
