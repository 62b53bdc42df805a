//! The `settings` command.

use anyhow::{Context, Result};
use chordial::{Node, Setting, ring::describe_setting};
use clap::{Subcommand, ValueEnum};
use serde_json::{Map, Value, json};

use crate::{
    output::{self, Out, size},
    values::Rate,
};

#[derive(Subcommand)]
pub enum Change {
    /// Change one for good, on the running ring
    Set {
        name: Name,
        /// Such as 5, 30s, never, 50MiB or off
        value: String,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Name {
    Replicas,
    RepairDelay,
    ForgetAfter,
    Throttle,
}

fn parse(name: Name, value: &str) -> Result<Setting> {
    let time = || humantime::parse_duration(value).context("expected a time, such as 30s");
    Ok(match name {
        Name::Replicas => {
            Setting::Replicas(value.parse().context("expected a number of replicas")?)
        }
        Name::RepairDelay => Setting::RepairDelay(time()?),
        Name::ForgetAfter if matches!(value, "never" | "off") => Setting::ForgetAfter(None),
        Name::ForgetAfter => Setting::ForgetAfter(Some(time()?)),
        Name::Throttle => Setting::Throttle(value.parse::<Rate>().map_err(anyhow::Error::msg)?.0),
    })
}

/// Its name, its value for people, and that for programs.
fn describe(setting: Setting) -> (&'static str, String, Value) {
    let (name, text) = describe_setting(setting);
    match setting {
        Setting::Replicas(replicas) => (name, text, replicas.into()),
        Setting::RepairDelay(delay) | Setting::ForgetAfter(Some(delay)) => {
            (name, text, delay.as_secs_f64().into())
        }
        Setting::Throttle(Some(rate)) => (name, format!("{}/s", size(rate)), rate.into()),
        _ => (name, text, Value::Null),
    }
}

pub async fn run(change: Option<Change>, node: &Node, out: &Out) -> Result<()> {
    if let Some(Change::Set { name, value }) = change {
        let setting = parse(name, value.trim())?;
        node.set(setting).await?;
        let (name, text, value) = describe(setting);
        return out
            .print(&json!({ name.replace('-', "_"): value }), || format!("{name} is now {text}"));
    }
    let ring = node.ring().await?;
    let (positions, successors) = (ring.settings().positions, ring.settings().successors);
    let fixed = [("positions", positions), ("successors", successors)]
        .map(|(name, count)| (name, count.to_string(), count.into()));
    let all: Vec<_> = ring.changeable_settings().into_iter().map(describe).chain(fixed).collect();
    let object: Map<_, _> =
        all.iter().map(|(name, _, value)| (name.replace('-', "_"), value.clone())).collect();
    out.print(&object, || {
        output::table(
            &["setting", "value"],
            all.into_iter().map(|(name, text, _)| vec![name.into(), text]),
        )
    })
}
