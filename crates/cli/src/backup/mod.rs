//! Import and export, as JSON Lines.

mod export;
mod import;
mod lines;

use std::{ffi::OsString, os::unix::ffi::OsStringExt, path::PathBuf};

use anyhow::Result;
use clap::Subcommand;

use crate::{global::Global, output::Out};

#[derive(Subcommand)]
pub enum Command {
    /// Store the keys in a JSON Lines file: {"key": "k", "value": "v"}
    ///
    /// A line with a "group" goes into that group. Bytes go in key_base64 and value_base64, and a ttl is like "30s". The whole file is checked
    /// before anything is stored. Of two lines with one key, the later wins.
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Print every key and value as JSON Lines, which `import` reads
    Export {
        /// Make a backup: the file appears only once it is whole, and `import` refuses a copy that
        /// was cut short. With -, it goes to standard output
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Only this group, in order [default: the keys in no group, and then each group]
        #[arg(long)]
        group: Option<OsString>,
        /// Only the keys and the groups whose names start with this. With --group, only such keys of it
        #[arg(long)]
        prefix: Option<OsString>,
        /// Read whichever copies can be reached, even in a blocked range. They may be out of date
        #[arg(long)]
        stale: bool,
    },
}

impl Command {
    pub async fn run(self, global: &Global, out: &Out) -> Result<()> {
        match self {
            Command::Import { file } => import::run(&file, global, out).await,
            Command::Export { output, group, prefix, stale } => {
                let node = global.connect().await?;
                let source = export::Source {
                    node: &node,
                    group: group.map(OsString::into_vec),
                    prefix: prefix.unwrap_or_default().into_vec(),
                    stale,
                };
                export::run(&source, output.as_deref(), out).await
            }
        }
    }
}
