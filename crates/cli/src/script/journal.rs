//! What has been done through the dashboard, to be shown and saved as a script.

use std::{cell::RefCell, collections::VecDeque, time::Duration};

use anyhow::anyhow;
use serde_json::{Value, json};

use super::{Command, Line, Outcome, parse::join};
use crate::stage::Stage;

const MOST_ENTRIES: usize = 10_000;
/// The page lists the last so many commands, each with at most so many characters of its output.
const MOST_LISTED: usize = 200;
const MOST_TEXT: usize = 4000;

pub struct Journal {
    up: String,
    began: Duration,
    entries: RefCell<Vec<Entry>>,
    /// The lines of a script that is being played which have yet to start, with their numbers.
    ahead: RefCell<VecDeque<(usize, String)>>,
}

struct Entry {
    line: Line,
    started: Duration,
    ended: Option<Ended>,
}

struct Ended {
    at: Duration,
    has_failed: bool,
    text: String,
    /// The lookup that a line of a script has traced, for the page to draw.
    trace: Option<Value>,
}

impl Journal {
    /// For a ring that was started with these `flags`, and on which these lines are `ahead`.
    pub fn new(flags: &[String], ahead: &[Line], now: Duration) -> Journal {
        let up = join(&[&["up".into()], flags].concat()).unwrap_or_else(|_| "up".into());
        let ahead = ahead.iter().map(|line| (line.number, line.text.clone())).collect();
        Journal { up, began: now, entries: RefCell::default(), ahead: RefCell::new(ahead) }
    }

    pub fn is_full(&self) -> bool {
        self.entries.borrow().len() >= MOST_ENTRIES
    }

    pub async fn perform(&self, stage: &impl Stage, line: &Line) -> Outcome {
        if self.is_full() {
            let error =
                anyhow!("the dashboard takes at most {MOST_ENTRIES} commands; start it again");
            return Outcome {
                command: line.text.clone(),
                output: Default::default(),
                error: Some(error),
            };
        }
        self.ahead.borrow_mut().pop_front_if(|(number, _)| *number == line.number);
        let index = self.entries.borrow().len();
        self.entries.borrow_mut().push(Entry {
            line: line.clone(),
            started: stage.now(),
            ended: None,
        });
        let outcome = line.perform(stage).await;
        let text = outcome.text().chars().take(MOST_TEXT).collect();
        let trace = Some(&outcome.output.result)
            .filter(|result| line.number > 0 && result.get("hops").is_some())
            .cloned();
        let ended = Ended { at: stage.now(), has_failed: outcome.error.is_some(), text, trace };
        self.entries.borrow_mut()[index].ended = Some(ended);
        outcome
    }

    /// The script that was being played has stopped, for this `reason`.
    pub fn stop(&self, reason: &str) {
        self.ahead.borrow_mut().clear();
        let mut entries = self.entries.borrow_mut();
        let last = entries.iter_mut().rfind(|entry| entry.line.number > 0);
        if let Some(ended) = last.and_then(|entry| entry.ended.as_mut()) {
            ended.text = format!("The script stops at {reason}");
        }
    }

    /// A script that does the same, with the same pauses.
    fn text(&self) -> String {
        let entries = self.entries.borrow();
        let is_a_sleep = |entry: &&Entry| matches!(entry.line.command, Command::Sleep { .. });
        let mut entries = entries.iter().filter(|entry| !is_a_sleep(entry)).peekable();
        let (mut lines, mut time) = (vec![self.up.clone()], self.began);
        while let Some(Entry { line, started, ended }) = entries.next() {
            let pause = started.saturating_sub(time).as_millis();
            lines.extend((pause > 0).then(|| format!("sleep {pause}ms")));
            let next = entries.peek().map(|next| next.started);
            match ended.as_ref().filter(|ended| next.is_none_or(|next| ended.at <= next)) {
                Some(ended) => {
                    lines.push(line.text.clone());
                    lines.extend(ended.has_failed.then(|| "expect --fails".into()));
                    time = ended.at;
                }
                None => {
                    lines.push(format!("{} &", line.text));
                    time = *started;
                }
            }
        }
        lines.join("\n") + "\n"
    }

    /// The answer to `GET /v1/script`.
    pub fn to_json(&self) -> Value {
        let (entries, ahead) = (self.entries.borrow(), self.ahead.borrow());
        let begun = entries[entries.len().saturating_sub(MOST_LISTED)..].iter().map(|entry| {
            let state = match &entry.ended {
                None => "running",
                Some(ended) if ended.has_failed => "failed",
                Some(_) => "done",
            };
            let text = entry.ended.as_ref().map(|ended| &ended.text);
            let trace = entry.ended.as_ref().and_then(|ended| ended.trace.as_ref());
            json!({ "command": entry.line.text, "state": state, "text": text, "trace": trace })
        });
        let ahead = ahead
            .iter()
            .take(MOST_LISTED)
            .map(|(_, text)| json!({ "command": text, "state": "ahead", "text": null }));
        json!({ "text": self.text(), "commands": begun.chain(ahead).collect::<Value>() })
    }
}
