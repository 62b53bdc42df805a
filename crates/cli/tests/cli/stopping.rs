//! A node that is told to stop while it serves HTTP.

use std::{
    io::{BufRead, BufReader, Read},
    net::TcpStream,
};

use super::*;

struct Served {
    node: Running,
    address: String,
    token: String,
    _user: User,
}

impl Served {
    /// `hangup` is an option of `env`, so that the node does not inherit how we treat SIGHUP.
    fn start(hangup: &str) -> Served {
        let user = User::new();
        let mut command = user.command_through(&["env", hangup], "node --json --http 0");
        let mut node =
            Running(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let line = BufReader::new(node.0.stdout.as_mut().unwrap()).lines().next().unwrap();
        let report: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let address = report["http"].as_str().unwrap().replace("http://", "");
        Served {
            node,
            address,
            token: user.ok("token --data .local/share/chordial/node").trim().into(),
            _user: user,
        }
    }

    /// Sends the head of a request, and waits for the first status.
    fn begin(&self, request: &str, headers: &str, status: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let token = &self.token;
        let head = format!("{request} HTTP/1.1\r\nauthorization: Bearer {token}\r\n{headers}\r\n");
        stream.write_all(head.as_bytes()).unwrap();
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        assert_eq!(String::from_utf8_lossy(&start), format!("HTTP/1.1 {status}"));
        stream
    }
}

#[test]
fn a_request_that_has_begun_is_finished_and_a_watch_is_ended() {
    for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
        let mut served = Served::start("--default-signal=HUP");
        let watch = served.begin("GET /v1/watch/k", "", "200");
        let mut put =
            served.begin("PUT /v1/keys/k", "content-length: 1\r\nexpect: 100-continue\r\n", "100");
        served.node.signal(signal);
        wait_for("the port to close", || TcpStream::connect(&served.address).err());
        // A second one, as from a terminal that closes, is no reason to hurry.
        served.node.signal(Signal::HUP);
        put.write_all(b"v").unwrap();
        let answer = std::io::read_to_string(put).unwrap();
        assert!(answer.contains("200 OK") && answer.contains("connection: close"), "{answer}");
        assert!(std::io::read_to_string(watch).unwrap().ends_with("\r\n0\r\n\r\n"));
        assert!(served.node.0.wait().unwrap().success());
    }
}

#[test]
fn under_nohup_a_node_outlives_its_terminal() {
    let mut served = Served::start("--ignore-signal=HUP");
    for _ in 0..10 {
        served.node.signal(Signal::HUP);
        served.begin("PUT /v1/keys/k", "", "200");
    }
    assert_eq!(served.node.0.try_wait().unwrap(), None);
}
