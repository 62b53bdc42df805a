//! The HTTP API, against a real ring.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use chordial::{Grant, MAX_VALUE, Rights, testing::TestRing};
use chordial_gateway::Gateway;
use ureq::{Agent, Body, http};

const TOKEN: &str = "a token for tests";

struct Served {
    url: String,
    agent: Agent,
    ring: TestRing,
    runtime: tokio::runtime::Runtime,
}

impl Served {
    fn start() -> Served {
        Served::with_peers(3)
    }

    fn with_peers(peers: usize) -> Served {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let ring = runtime.block_on(TestRing::start(peers)).unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(Gateway::new(ring.node(0).clone(), TOKEN).serve(listener));
        let agent = Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        Served { url, agent, ring, runtime }
    }

    fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> http::Response<Body> {
        let mut request =
            http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        if headers.iter().all(|(name, _)| *name != "authorization") {
            request = request.header("authorization", format!("Bearer {TOKEN}"));
        }
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        self.agent.run(request.body(body).unwrap()).unwrap()
    }

    /// Sends `count` requests on one connection, and reads no more than the first status.
    fn ask(&self, request: &str, count: usize) -> (u16, TcpStream) {
        let mut stream = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        let head = format!("{request}\r\nauthorization: Bearer {TOKEN}\r\n\r\n");
        stream.write_all(head.repeat(count).as_bytes()).unwrap();
        let mut start = [0; "HTTP/1.1 200".len()];
        stream.read_exact(&mut start).unwrap();
        (str::from_utf8(&start[9..]).unwrap().parse().unwrap(), stream)
    }

    fn status(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> u16 {
        self.send(method, path, headers, b"").status().as_u16()
    }

    fn text(&self, path: &str) -> String {
        self.send("GET", path, &[], b"").body_mut().read_to_string().unwrap()
    }
}

#[test]
fn any_key_round_trips_and_no_value_is_active_content() {
    let served = Served::start();
    for (path, key) in [("a/b%2Fc%25%ff%3Cscript%3E", &b"a/b/c%\xff<script>"[..]), ("", b"")] {
        let path = format!("/v1/keys/{path}");
        assert_eq!(served.status("GET", &path, &[]), 404);
        assert_eq!(
            served.send("PUT", &path, &[("content-type", "text/html")], b"<script>").status(),
            200
        );
        assert!(served.runtime.block_on(served.ring.node(1).get(key)).unwrap().is_some());
        let mut got = served.send("GET", &path, &[], b"");
        assert_eq!(got.headers()["content-type"], "application/octet-stream");
        assert_eq!(got.headers()["x-content-type-options"], "nosniff");
        assert_eq!(got.body_mut().read_to_string().unwrap(), "<script>");
    }
    assert_eq!(served.text("/v1/keys?prefix=a%2F"), "{\"key_base64\":\"YS9iL2Ml/zxzY3JpcHQ+\"}\n");
}

#[test]
fn conditions_and_limits_have_their_statuses() {
    let served = Served::start();
    let created = served.send("PUT", "/v1/keys/k", &[("if-none-match", "*")], b"1");
    let etag = created.headers()["etag"].to_str().unwrap();
    assert_eq!(served.status("PUT", "/v1/keys/k", &[("if-none-match", "*")]), 412);
    assert_eq!(served.status("PUT", "/v1/keys/k?ttl=1h", &[("if-match", etag)]), 200);
    assert_eq!(served.status("DELETE", "/v1/keys/k", &[("if-match", etag)]), 412);
    assert_eq!(served.status("PUT", "/v1/keys/k", &[("if-none-match", etag)]), 200);
    assert_eq!(served.status("PUT", "/v1/keys/k?ttl=soon", &[]), 400);
    assert_eq!(served.status("DELETE", "/v1/keys/k?if-version=0-1-1-1", &[]), 400);
    assert_eq!(served.status("PUT", "/v1/keys/k?tll=1h", &[]), 400);
    assert_eq!(served.status("PUT", &format!("/v1/keys/{}", "k".repeat(1025)), &[]), 413);
    assert_eq!(served.send("PUT", "/v1/keys/k", &[], &vec![0; MAX_VALUE]).status(), 200);
    assert_eq!(served.send("PUT", "/v1/keys/k", &[], &vec![0; MAX_VALUE + 1]).status(), 413);
}

#[test]
fn everything_in_the_openapi_document_is_served_and_needs_the_token_if_it_says_so() {
    let served = Served::start();
    let document: serde_json::Value = serde_json::from_str(&served.text("/openapi.json")).unwrap();
    served.send("PUT", "/v1/keys/p1", &[], b"");
    assert!(served.text("/metrics").contains("chordial_keys 1"));
    served.send("PUT", "/v1/groups/p1/keys/p1", &[], b"");
    let _held = served.runtime.block_on(served.ring.node(0).lock("p1").into_future()).unwrap();
    for (path, item) in document["paths"].as_object().unwrap() {
        let path = ["{key}", "{peer}", "{group}", "{name}"]
            .iter()
            .fold(path.clone(), |path, name| path.replace(name, "p1"));
        let method = if item["get"].is_object() { "GET" } else { "POST" };
        let stranger = served.send(
            method,
            &path,
            &[("authorization", "Bearer wrong"), ("origin", "http://other.test")],
            b"",
        );
        assert_eq!(
            stranger.status(),
            if item["get"]["security"].is_array() { 200 } else { 401 },
            "{path}"
        );
        assert!(!stranger.headers().contains_key("access-control-allow-origin"));
        let body: &[u8] = match method {
            "GET" => b"",
            _ if path == "/v1/batch" => b"[]",
            _ => b"{}",
        };
        assert_eq!(served.send(method, &path, &[], body).status(), 200, "{path}");
    }
}

#[test]
fn a_watch_is_a_stream_of_events() {
    let served = Served::start();
    let lines =
        BufReader::new(served.send("GET", "/v1/watch/k", &[], b"").into_body().into_reader())
            .lines();
    let mut values = lines.filter_map(|line| {
        Some(
            serde_json::from_str::<serde_json::Value>(line.unwrap().strip_prefix("data: ")?)
                .unwrap()["value"]
                .take(),
        )
    });
    assert!(values.next().unwrap().is_null());
    served.send("PUT", "/v1/keys/k", &[], b"two\nlines");
    assert_eq!(values.next().unwrap(), "two\nlines");
}

#[test]
fn a_watch_says_when_its_node_is_cut_off_and_goes_on_afterwards() {
    let served = Served::start();
    let watch = served.send("GET", "/v1/watch/k", &[], b"").into_body().into_reader();
    let mut lines = BufReader::new(watch).lines().map(Result::unwrap).take(100);
    served.runtime.block_on(served.ring.split(&[0])).unwrap();
    assert!(lines.any(|line| line == "event: stale"));
    served.runtime.block_on(served.ring.node(1).put("k", "meanwhile").into_future()).unwrap();
    served.runtime.block_on(served.ring.heal()).unwrap();
    assert!(lines.any(|line| line.contains("meanwhile") && !line.contains("stale")));
}

#[test]
fn a_connection_that_never_finishes_its_request_is_closed() {
    let served = Served::start();
    let mut slow = TcpStream::connect(served.url.trim_start_matches("http://")).unwrap();
    slow.write_all(b"GET /healthz HTTP/1.1\r\n").unwrap();
    assert_eq!(served.text("/healthz"), "ok\n");
    slow.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    assert_eq!(slow.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_listing_in_http_1_0_has_a_length_and_one_that_fails_has_no_success() {
    let served = Served::with_peers(1);
    served.send("PUT", "/v1/keys/k", &[], b"");
    let answer = std::io::read_to_string(served.ask("GET /v1/keys HTTP/1.0", 1).1).unwrap();
    assert!(answer.contains("content-length: 12\r\n"), "{answer}");
    assert!(answer.ends_with("\r\n{\"key\":\"k\"}\n"), "{answer}");

    served.runtime.block_on(served.ring.node(0).abort());
    for request in ["GET /v1/keys HTTP/1.0", "GET /v1/keys HTTP/1.1"] {
        assert_eq!(served.ask(request, 1).0, 503);
    }
}

#[test]
fn a_listing_that_fails_midway_says_why_and_is_broken_off() {
    let served = Served::with_peers(1);
    let node = served.ring.node(0);
    // More than the buffers between the node and a client that has yet to read.
    for key in 0..24_000 {
        served.runtime.block_on(node.put(format!("{key:1024}"), "").into_future()).unwrap();
    }
    let mut listing = served.send("GET", "/v1/keys", &[], b"").into_body().into_reader();
    served.runtime.block_on(node.abort());
    let mut text = Vec::new();
    assert!(listing.read_to_end(&mut text).is_err());
    let last = text.rsplit(|&byte| byte == b'\n').next().unwrap();
    assert!(text.starts_with(b"{\"key\":") && last.windows(8).any(|part| part == b"\"error\":"));
}

#[test]
fn clients_that_do_not_read_use_up_a_budget_and_small_requests_go_on() {
    const LARGE: &str = "GET /v1/keys/large HTTP/1.1";
    let served = Served::with_peers(1);
    served.send("PUT", "/v1/keys/large", &[], &vec![7; MAX_VALUE]);
    // Several each, since the system's buffers may take a whole answer.
    let asked = (0..100).map(|_| served.ask(LARGE, 8));
    let unread: Vec<_> = asked.take_while(|(status, _)| *status == 200).collect();
    assert!(unread.len() < 100, "400 MiB wait for their clients");
    assert_eq!(served.send("PUT", "/v1/keys/small", &[], b"v").status(), 200);
    assert_eq!(served.text("/v1/keys/small"), "v");

    drop(unread);
    let start = Instant::now();
    while served.ask(LARGE, 1).0 != 200 {
        assert!(start.elapsed() < Duration::from_secs(120), "the budget was not given back");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_watcher_that_does_not_read_is_told_what_it_missed_and_ends_on_the_latest() {
    let served = Served::with_peers(1);
    let watch = served.send("GET", "/v1/watch/k", &[], b"").into_body().into_reader();
    for _ in 0..40 {
        served.send("PUT", "/v1/keys/k", &[], &vec![b'v'; 1 << 20]);
    }
    served.send("PUT", "/v1/keys/k", &[], b"last");
    let mut missed = false;
    for line in BufReader::new(watch).lines().map(Result::unwrap) {
        missed |= line.contains("\"missed\":true");
        if line.contains("\"last\"") {
            return assert!(missed);
        }
    }
    panic!("the watch has ended");
}

impl Served {
    /// The data of each event of a stream.
    fn events(
        &self,
        method: &str,
        path: &str,
        body: &[u8],
    ) -> impl Iterator<Item = String> + use<> {
        let lines =
            BufReader::new(self.send(method, path, &[], body).into_body().into_reader()).lines();
        lines.filter_map(|line| Some(line.unwrap().strip_prefix("data: ")?.to_owned()))
    }
}

#[test]
fn a_group_is_written_listed_and_watched() {
    let served = Served::start();
    let path = |rest: &str| format!("/v1/groups/a%2Fb/{rest}");
    let commit =
        |body: &str| served.send("POST", &path("commit"), &[], body.as_bytes()).status().as_u16();
    served.send("PUT", &path("keys/k/1"), &[], b"one");
    let mut events = served.events("GET", &path("watch?prefix=k"), b"");
    assert!(events.next().unwrap().contains(r#""key":"k/1""#));
    assert!(events.next().unwrap().starts_with(r#"{"version""#));

    let puts = r#""put": [{"key": "k/2", "value": "two"}, {"key": "k/3", "value_base64": "/w=="}]"#;
    assert_eq!(commit(&format!(r#"{{"if": [{{"key": "k/1", "exists": false}}], {puts}}}"#)), 412);
    assert_eq!(commit(r#"{"put": [{"key": "k/2"}]}"#), 400);
    assert_eq!(commit(&format!(r#"{{"if": [{{"key": "k/1", "exists": true}}], {puts}}}"#)), 200);
    assert!(events.next().unwrap().contains(r#""more":true"#));
    assert!(events.next().unwrap().contains(r#""value_base64":"/w==""#));

    let first = served.send("GET", &path("keys?limit=1"), &[], b"");
    let cursor = first.headers()["chordial-cursor"].to_str().unwrap();
    assert_eq!(served.status("DELETE", &path("keys/k/2"), &[]), 200);
    assert!(served.text(&path(&format!("keys?cursor={cursor}"))).contains("two"));
    assert_eq!(served.text(&path("keys?values=false")).lines().count(), 2);
    assert_eq!(served.status("GET", &path("keys?limt=1"), &[]), 400);

    assert_eq!(served.status("PATCH", &path("keys/k/1?ttl=1h"), &[]), 200);
    let got = served.send("GET", &path("keys/k/1"), &[], b"");
    assert!(got.headers()["chordial-ttl"].to_str().unwrap().parse::<f64>().unwrap() > 3000.0);
    assert_eq!(
        (served.text("/v1/groups"), served.text("/v1/keys")),
        ("{\"group\":\"a/b\"}\n".into(), "".into())
    );
}

#[test]
fn an_announcement_and_a_lock_last_while_their_response_is_open() {
    let served = Served::start();
    let mut announced = served.events("POST", "/v1/groups/g/announce/k?ttl=1h", b"here");
    assert_eq!(announced.next().unwrap(), r#"{"live":true}"#);
    let mut states = served.events("GET", "/v1/groups/g/watch/k", b"");
    assert!(states.next().unwrap().contains("here"));
    drop(announced);
    assert!(states.next().unwrap().contains(r#""value":null"#));

    let mut first = served.events("POST", "/v1/locks/l?ttl=1h", b"first");
    assert!(first.nth(1).unwrap().contains(r#""held":true"#));
    let mut second = served.events("POST", "/v1/locks/l?ttl=1h", b"second");
    assert!(served.text("/v1/locks/l").contains("first"));
    let impatient = served.events("POST", "/v1/locks/l?timeout=300ms", b"third");
    assert!(impatient.last().unwrap().contains(r#""code":"unavailable""#));
    drop(first);
    assert!(second.nth(1).unwrap().contains(r#""held":true"#));
    assert!(served.text("/v1/locks/l").contains("second"));
    assert_eq!(served.status("POST", "/v1/locks/l?ttl=1ms", &[]), 400);
}

impl Served {
    fn json(&self, method: &str, path: &str, body: &str) -> serde_json::Value {
        serde_json::from_reader(
            self.send(method, path, &[], body.as_bytes()).into_body().into_reader(),
        )
        .unwrap()
    }

    /// The header for a new token of the ring, which another peer has issued.
    fn bearer(&self, name: &str, grant: Grant) -> String {
        format!(
            "Bearer {}",
            self.runtime.block_on(self.ring.node(1).issue_token(name, grant)).unwrap()
        )
    }
}

#[test]
fn each_right_allows_its_requests_and_the_others_get_403() {
    let served = Served::start();
    let requests = [
        (
            Rights::Observe,
            "GET",
            &["/metrics", "/v1/ring", "/v1/overview", "/v1/peers/p1", "/v1/trace/x"][..],
        ),
        (
            Rights::Read,
            "GET",
            &[
                "/v1/keys/k",
                "/v1/keys?prefix=k",
                "/v1/overview/keys?prefix=k",
                "/v1/watch/k",
                "/v1/groups?prefix=k",
            ],
        ),
        (
            Rights::Read,
            "GET",
            &["/v1/groups/k/keys", "/v1/groups/k/keys/k", "/v1/groups/k/watch", "/v1/locks/k"],
        ),
        (Rights::Write, "PUT", &["/v1/keys/k", "/v1/groups/k/keys/k"]),
        (Rights::Write, "PATCH", &["/v1/keys/k?ttl=1h"]),
        (Rights::Write, "DELETE", &["/v1/keys/k", "/v1/groups/k/keys/k"]),
        (Rights::Write, "POST", &["/v1/groups/k/commit", "/v1/groups/k/announce/k", "/v1/locks/k"]),
    ];
    let prefixed = ["k", "other"].map(|prefix| Grant::new(Rights::Write).within(prefix));
    for (number, grant) in Rights::ALL.map(Grant::new).into_iter().chain(prefixed).enumerate() {
        let bearer = served.bearer(&number.to_string(), grant.clone());
        for (needed, method, paths) in requests {
            for path in paths {
                let body: &[u8] = if method == "POST" { b"{}" } else { b"" };
                let status = served
                    .send(method, path, &[("authorization", &bearer)], body)
                    .status()
                    .as_u16();
                let is_allowed = grant.rights >= needed
                    && (needed == Rights::Observe || grant.prefix != "other");
                assert!(
                    if is_allowed { [200, 404].contains(&status) } else { status == 403 },
                    "{method} {path} with {grant:?}: {status}"
                );
            }
        }
    }
}

#[test]
fn a_revoked_token_loses_its_watch() {
    let served = Served::start();
    let bearer = served.bearer("app", Grant::new(Rights::Read));
    let watch = served.send("GET", "/v1/watch/k", &[("authorization", &bearer)], b"");
    served.runtime.block_on(served.ring.node(2).revoke("app")).unwrap();
    assert!(std::io::read_to_string(watch.into_body().into_reader()).unwrap().starts_with("data:"));
    assert_eq!(served.status("GET", "/v1/keys/k", &[("authorization", &bearer)]), 401);
}

#[test]
fn a_batch_has_one_result_for_each_operation_as_if_they_were_made_in_turn() {
    let served = Served::start();
    let batch = r#"[
        {"op": "put", "key": "k", "value": "1"}, {"op": "put", "key": "k", "value": "2", "if_absent": true},
        {"op": "get", "key": "k"}, {"op": "get", "group": "g", "key": "k"}, {"op": "touch", "key": "k", "ttl": 60},
        {"op": "delete", "key": "k"}, {"op": "get", "key": "k"}
    ]"#;
    let results = served.json("POST", "/v1/batch", batch);
    let statuses: Vec<_> =
        results.as_array().unwrap().iter().map(|result| result["status"].clone()).collect();
    assert_eq!(statuses, [200, 412, 200, 404, 200, 200, 404]);
    assert_eq!(
        (&results[1]["code"], &results[2]["value"]),
        (&"condition_not_met".into(), &"1".into())
    );
    assert_eq!(results[1]["version"], results[0]["version"]);

    // One bad operation, and none is made.
    let bad = r#"[{"op": "put", "key": "k", "value": "1"}, {"op": "put", "key": "k"}]"#;
    assert_eq!(served.json("POST", "/v1/batch", bad)["code"], "invalid_input");
    assert_eq!(served.json("GET", "/v1/keys/k", "")["code"], "not_found");
}

#[test]
fn a_listing_has_values_and_pages() {
    let served = Served::start();
    served
        .runtime
        .block_on(served.ring.node(0).put_many((0..25).map(|key| (format!("k{key}"), "v"))));
    assert_eq!(served.text("/v1/keys?values=true").matches(r#""value":"v""#).count(), 25);
    let (mut cursor, mut pages) = (Some(String::new()), Vec::new());
    while let Some(after) = cursor {
        let mut page = served.send("GET", &format!("/v1/keys?prefix=k&limit=10{after}"), &[], b"");
        cursor = page
            .headers()
            .get("chordial-cursor")
            .map(|next| format!("&cursor={}", next.to_str().unwrap()));
        pages.push(page.body_mut().read_to_string().unwrap());
    }
    assert_eq!(pages.iter().map(|page| page.lines().count()).collect::<Vec<_>>(), [10, 10, 5]);
    assert_eq!(pages.concat().lines().collect::<std::collections::BTreeSet<_>>().len(), 25);
    assert_eq!(served.status("GET", "/v1/keys?cursor=1", &[]), 400);
}

#[test]
fn etags_come_in_lists_and_what_cannot_be_honoured_is_refused() {
    let served = Served::start();
    let put = |headers: &[(&str, &str)]| {
        let answer = served.send("PUT", "/v1/keys/k", headers, b"v");
        (answer.status().as_u16(), answer.headers()["etag"].to_str().unwrap().to_owned())
    };
    let ((_, old), (_, new)) = (put(&[]), put(&[]));
    let both = format!("{old}, {new}");
    assert_eq!(put(&[("if-match", &old)]), (412, new.clone()));
    assert_eq!(put(&[("if-none-match", &both)]), (412, new.clone()));
    assert_eq!(served.status("GET", "/v1/keys/k", &[("if-none-match", &format!("W/{new}"))]), 304);
    assert_eq!(served.status("GET", "/v1/keys/k", &[("if-none-match", &old)]), 200);
    assert_eq!(put(&[("if-match", &both)]).0, 200);
    assert_eq!(served.status("PUT", "/v1/keys/k", &[("content-range", "bytes 0-0/9")]), 400);
    assert_eq!(served.status("GET", "/v1/ring?verbose", &[]), 400);

    served.runtime.block_on(served.ring.split(&[0])).unwrap();
    let failed = served.json("PUT", "/v1/keys/k?timeout=50ms", "w");
    assert!(failed["request"].is_string() && failed["code"].is_string(), "{failed}");
}

#[test]
fn the_alert_rules_name_only_metrics_that_exist() {
    let metrics = Served::with_peers(1).text("/metrics");
    let words = include_str!("../../../deploy/alerts.yml")
        .split(|c: char| !c.is_alphanumeric() && c != '_');
    let names: Vec<&str> = words.filter(|word| word.starts_with("chordial_")).collect();
    assert!(
        !names.is_empty() && names.iter().all(|name| metrics.contains(&format!("\n{name} "))),
        "{metrics}"
    );
}
