//! Hosts that are network namespaces.

use super::*;

/// A namespace lasts as long as the process that sits in it.
pub struct Host(Running);

impl Host {
    /// One with nothing but loopback.
    pub fn new() -> Host {
        let host = Host(Running(
            Command::new("unshare").args(["--net", "sleep", "1800"]).spawn().unwrap(),
        ));
        let namespace =
            |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
        wait_for("a namespace", || (namespace(&host.pid()) != namespace("self")).then_some(()));
        host.sh("ip link set lo up");
        host
    }

    /// Gives this test's own namespace the bridge `switch`, and an address on it.
    pub fn make_switch() {
        sh(
            "ip link set lo up; ip link add switch type bridge; ip address add 10.77.0.100/24 dev switch; ip link set switch up",
        );
    }

    /// One at `10.77.0.NUMBER` on that bridge.
    pub fn on_switch(number: usize) -> Host {
        let host = Host::new();
        let pid = host.pid();
        sh(&format!(
            "ip link add host{number} type veth peer name eth0 netns {pid}; ip link set host{number} master switch up"
        ));
        host.sh(&format!("ip address add 10.77.0.{number}/24 dev eth0; ip link set eth0 up"));
        host
    }

    pub fn pid(&self) -> String {
        self.0.0.id().to_string()
    }

    pub fn enter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.pid()]);
        command
    }

    pub fn sh(&self, script: &str) {
        assert!(self.enter().args(["sh", "-ec", script]).status().unwrap().success(), "{script}");
    }

    /// Drops incoming packets that match `rule`, in place of any earlier rule.
    pub fn drop_incoming(&self, rule: &str) {
        self.sh(&format!("nft 'flush ruleset; add table ip t; add chain ip t c {{ type filter hook input priority 0; }}; add rule ip t c {rule} drop'"));
    }
}
