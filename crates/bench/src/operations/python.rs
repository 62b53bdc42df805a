//! Through the Python package, which `python/operations.py` times in a process of its own.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::Bench;

const SCRIPT: &str = include_str!("../../../../python/operations.py");

fn is_installed() -> bool {
    let mut import = Command::new("python3");
    import.args(["-c", "from chordial import Node"]).stderr(Stdio::null());
    import.status().is_ok_and(|status| status.success())
}

impl Bench {
    pub(super) fn python(&self, operation: &str) -> Result<Option<f64>> {
        if !is_installed() {
            return Ok(None);
        }
        let output = Command::new("python3")
            .args(["-c", SCRIPT, operation])
            .args([self.value.len().to_string(), self.keys.len().to_string()])
            .env("CHORDIAL_JOIN", self.node.ticket().to_string())
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(output.status.success(), "{operation} failed in Python");
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}
