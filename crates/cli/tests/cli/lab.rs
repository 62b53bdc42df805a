//! The lab, as its dashboard drives it.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::{Running, User, wait_for};

struct Lab {
    _process: Running,
    address: String,
    token: String,
}

impl Lab {
    fn start(user: &User, flags: &str) -> Lab {
        let mut process = user.spawn(&format!("lab {flags}"));
        let url = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (address, token) = url.split_once('#').unwrap();
        Lab { _process: process, address: address.into(), token: format!("Bearer {token}") }
    }

    fn get(&self, path: &str) -> Value {
        let request =
            ureq::get(format!("{}v1/{path}", self.address)).header("Authorization", &self.token);
        serde_json::from_reader(request.call().unwrap().into_body().into_reader()).unwrap()
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, ureq::Error> {
        let request =
            ureq::post(format!("{}v1/{path}", self.address)).header("Authorization", &self.token);
        let answer = request.content_type("application/json").send(body.to_string())?;
        Ok(serde_json::from_reader(answer.into_body().into_reader()).unwrap())
    }

    /// What there is to see after a step.
    fn step(&self, direction: &str) -> Value {
        let lab = self.post("lab", json!({ "step": direction })).unwrap();
        json!([lab["now"], lab["log"], self.get("overview"), self.get("overview/keys")])
    }

    fn wait_for_commands(&self, count: usize) {
        wait_for("a command", || self.get("script")["commands"].get(count - 1).cloned());
    }
}

#[test]
fn going_back_returns_to_each_earlier_moment() {
    let user = User::new();
    user.write("s", "up --ids 1,8,14,21,32 --textbook\nput --id 10 v\nadd --id 11");
    let lab = Lab::start(&user, "s");
    let seen: Vec<Value> = (0..80).map(|_| lab.step("forward")).collect();
    let log = seen[79][1].to_string();
    assert!(
        log.contains("N14 now stores 1 key.") && log.contains("to store a value at 10"),
        "{log}"
    );
    for earlier in seen[..79].iter().rev().take(30) {
        assert_eq!(lab.step("back"), *earlier);
    }
    assert_eq!(lab.step("forward"), seen[50]);
}

#[test]
fn going_back_past_a_command_undoes_it() {
    let user = User::new();
    let lab = Lab::start(&user, "--peers 3");
    lab.step("forward");
    std::thread::scope(|scope| {
        let put = scope.spawn(|| lab.post("script", json!({ "line": "put k v" })));
        lab.wait_for_commands(1);
        lab.step("back");
        assert!(matches!(put.join().unwrap(), Err(ureq::Error::StatusCode(409))));
    });
    assert_eq!(lab.get("script")["commands"], json!([]));
}

#[test]
fn what_was_done_runs_again_as_a_script() {
    let user = User::new();
    let lab = Lab::start(&user, "--peers 4 --seed 7 --replicas 2");
    lab.post("lab", json!({ "speed": 5 })).unwrap();
    lab.post("lab", json!({ "play": true })).unwrap();
    let run = |words: Value| lab.post("script", json!({ "words": words })).unwrap();
    assert_eq!(run(json!(["put", "it's", "a & b"]))["ok"], true);
    assert_eq!(run(json!(["get", "absent"]))["ok"], false);
    let replicas = run(json!(["lookup", "it's"]))["text"].as_str().unwrap().to_owned();
    run(json!(["get", "it's"]));
    user.write("saved", lab.get("script")["text"].as_str().unwrap());
    let again = user.ok("lab run saved");
    assert!(again.contains(&replicas) && again.ends_with("a & b\n"), "{again}");
}

#[test]
fn it_takes_no_command_without_the_token_and_writes_no_file() {
    let user = User::new();
    let mut lab = Lab::start(&user, "--peers 3");
    for line in ["trace k --svg out.svg", "export --output out", "put k", "down"] {
        let refused = lab.post("script", json!({ "line": line }));
        assert!(matches!(refused, Err(ureq::Error::StatusCode(400))), "{line}");
    }
    lab.token = "Bearer wrong".into();
    assert!(matches!(
        lab.post("script", json!({ "line": "kill p0" })),
        Err(ureq::Error::StatusCode(401))
    ));
}
