//! What a script expects of a command.

use anyhow::{Result, bail};
use clap::Args;

use crate::exit::No;

/// Stands for any text.
const GAP: &str = "...";

#[derive(Args, Clone)]
pub struct Expectation {
    /// It has failed
    #[arg(long)]
    pub fails: bool,
    /// It has not said this
    #[arg(long, requires = "words")]
    not: bool,
    /// It has said this, where ... stands for any text
    #[arg(required_unless_present = "fails", allow_negative_numbers = true)]
    words: Vec<String>,
    #[arg(skip)]
    pub line: usize,
}

impl Expectation {
    pub fn check(&self, output: &str, has_failed: bool) -> Result<()> {
        let (line, phrase) = (self.line, self.words.join(" "));
        if self.fails && !has_failed {
            bail!(No(format!("line {line}: the command was expected to fail, and did not")));
        }
        if has_phrase(output, &phrase) == self.not {
            let how = if self.not { "not to see" } else { "to see" };
            bail!(No(format!("line {line}: expected {how} \"{phrase}\" in:\n{output}")));
        }
        Ok(())
    }
}

/// Compares whole words, so that N1 is not found in N14, and takes no notice of spacing.
fn has_phrase(text: &str, phrase: &str) -> bool {
    let text = words(text);
    let mut rest = &text[..];
    phrase.split(GAP).map(words).filter(|part| !part.is_empty()).all(|part| {
        let found = rest.windows(part.len()).position(|window| window == part);
        found.inspect(|start| rest = &rest[start + part.len()..]).is_some()
    })
}

/// Each sign is a word of its own. An arrow may be typed as `->`.
fn words(text: &str) -> Vec<String> {
    let characters: Vec<char> = text.replace("->", "→").chars().collect();
    let runs = characters.chunk_by(|a, b| a.is_alphanumeric() && b.is_alphanumeric());
    runs.filter(|run| !run[0].is_whitespace()).map(String::from_iter).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_whole_words_in_their_order() {
        let text = "fingers  N8+1 → N14, for 9\n  N8+32 → N42, for 40";
        for phrase in ["N8+1 -> N14", "N14 ... N42", "9 N8", "... for 40", ""] {
            assert!(has_phrase(text, phrase), "{phrase}");
        }
        for phrase in ["N1", "N42 ... N14", "N14 N42", "N42 ... N42", "for 4"] {
            assert!(!has_phrase(text, phrase), "{phrase}");
        }
    }
}
