//! Import and export, as JSON Lines.

mod export;
mod import;
mod lines;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

use crate::{global::Global, output::Out};

#[derive(Subcommand)]
pub enum Command {
    /// Store the keys in a JSON Lines file: {"key": "k", "value": "v"}
    ///
    /// Bytes go in key_base64 and value_base64, and a ttl is like "30s". The whole file is checked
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
    },
}

impl Command {
    pub async fn run(self, global: &Global, out: &Out) -> Result<()> {
        match self {
            Command::Import { file } => import::run(&file, global, out).await,
            Command::Export { output } => {
                export::run(&*global.connect().await?, output.as_deref(), out).await
            }
        }
    }
}
