//! OpenDHT, which is C++: `opendht.cpp` runs the same workload, built here if the library is there.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use tokio::process::Command;

use crate::load::{IN_FLIGHT, Round, VALUE_BYTES};

pub struct OpenDht {
    program: PathBuf,
    _folder: TempDir,
}

impl OpenDht {
    /// Nothing if OpenDHT is not installed.
    pub async fn build() -> Result<Option<OpenDht>> {
        let flags =
            Command::new("pkg-config").args(["--cflags", "--libs", "opendht"]).output().await;
        let Some(flags) = flags.ok().filter(|flags| flags.status.success()) else {
            return Ok(None);
        };
        let folder = TempDir::new()?;
        let source = folder.path().join("opendht.cpp");
        let program = folder.path().join("opendht");
        std::fs::write(&source, include_str!("opendht.cpp"))?;
        let mut compiler = Command::new("c++");
        compiler.args(["-O2", "-std=c++17", "-pthread", "-o"]).args([&program, &source]);
        let built =
            compiler.args(String::from_utf8(flags.stdout)?.split_whitespace()).status().await?;
        ensure!(built.success(), "OpenDHT is installed, but its benchmark does not compile");
        Ok(Some(OpenDht { program, _folder: folder }))
    }

    pub async fn round(&self, peers: usize, time: Duration) -> Result<Round> {
        let numbers = [peers, IN_FLIGHT, VALUE_BYTES, time.as_millis() as usize]
            .map(|number| number.to_string());
        let output =
            Command::new(&self.program).args(numbers).stderr(Stdio::inherit()).output().await?;
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}
