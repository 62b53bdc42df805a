//! The dashboard in a real browser, on a real testnet.

use std::io::{BufRead, BufReader};

use serde_json::json;

use super::*;

struct Browser {
    agent: ureq::Agent,
    session: String,
    _driver: Running,
}

impl Browser {
    fn open(url: &str) -> Browser {
        let mut driver = Running(
            Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().unwrap(),
        );
        let mut lines =
            BufReader::new(driver.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = lines
            .find_map(|line| {
                Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned())
            })
            .unwrap();
        let agent =
            ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        let mut browser =
            Browser { agent, session: format!("http://127.0.0.1:{port}/session"), _driver: driver };

        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ];
        // Chromium refuses to run its sandbox as root.
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": args } } } }));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.post("/url", json!({ "url": url }));
        browser
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let mut response =
            self.agent.post(format!("{}{path}", self.session)).send(body.to_string()).unwrap();
        let mut answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
        assert!(response.status().is_success(), "{path}: {answer}");
        answer["value"].take()
    }

    fn texts(&self, selector: &str) -> Vec<String> {
        let script =
            "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)";
        serde_json::from_value(
            self.post("/execute/sync", json!({ "script": script, "args": [selector] })),
        )
        .unwrap()
    }

    fn shows(&self, selector: &str, text: &str) {
        wait_for(text, || {
            self.texts(selector).iter().any(|shown| shown.starts_with(text)).then_some(())
        });
    }

    /// Everything is done by keyboard: types `text` into an element, then presses Enter.
    fn enter(&self, selector: &str, text: &str) {
        let element = self.post("/element", json!({ "using": "css selector", "value": selector }));
        let element = element.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(
            &format!("/element/{element}/value"),
            json!({ "text": format!("{text}\u{e007}") }),
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.agent.delete(&self.session).call();
    }
}

#[test]
#[ignore = "needs Chromium and its driver"]
fn the_dashboard_traces_a_key_and_shows_the_ring_heal() {
    let user = User::with_testnet("--peers 8 --memory --textbook --successors 4");
    let mut ui = user.spawn("testnet ui");
    let browser = Browser::open(
        &BufReader::new(ui.0.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
    );
    browser.shows("#status", "Settled");
    browser.enter("#peers tbody tr:nth-child(3) button", "");
    browser.shows("#chosen-name", "p2");

    // A key whose lookup has hops to compare, and that would do harm if it were taken for HTML.
    let hops = |key: &str| {
        user.json(&format!("trace {key} --via p2"))["hops"]
            .as_array()
            .unwrap()
            .iter()
            .map(|hop| hop["name"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let key = (0..)
        .map(|number| format!("<img/src=x>{number}"))
        .find(|key| hops(key).len() >= 2)
        .unwrap();
    user.ok(&format!("put {key} v"));
    browser.enter("#key", &key);
    browser.shows("#verdict", "From p2 to the owner");
    assert_eq!(browser.texts("#hops td:nth-child(2)"), hops(&key));
    assert_eq!(browser.texts("#ring .drawn").len(), hops(&key).len());
    browser.shows("#hot td", &key);

    browser.enter("[data-action=kill]", "");
    browser.shows("#peers td", "missing");
    browser.shows("#status", "Settled");
    assert!(browser.texts("img").is_empty());
    assert_eq!(user.json("testnet status")["peers"][2]["state"], "killed");
}
