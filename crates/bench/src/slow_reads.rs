//! A library that, when preloaded, slows down each read of a disk.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

/// Compiles it in `folder`, and returns its path.
pub async fn build(folder: &Path, delay_us: u32) -> Result<PathBuf> {
    let [source, library] = ["slow_reads.c", "slow_reads.so"].map(|name| folder.join(name));
    std::fs::write(&source, include_str!("slow_reads.c"))?;
    let mut compiler = Command::new("cc");
    compiler
        .args(["-shared", "-fPIC", &format!("-DDELAY_US={delay_us}"), "-o"])
        .args([&library, &source]);
    ensure!(compiler.status().await.context("this needs a C compiler")?.success());
    Ok(library)
}
