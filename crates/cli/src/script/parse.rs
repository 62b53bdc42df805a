//! Reads scripts. A line is split into words as a shell would, and parsed as its command is.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Parser, Subcommand, error::ErrorKind};

use super::{Command, Expectation, Line, Script};
use crate::{files, up::UpArgs};

#[derive(Parser)]
#[command(name = "script", no_binary_name = true, disable_help_subcommand = true)]
struct Words {
    #[command(subcommand)]
    statement: Statement,
    /// Start the request at this peer
    #[arg(long, global = true, value_name = "PEER")]
    via: Option<String>,
    /// Give up after this long
    #[arg(long, global = true, value_parser = humantime::parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
}

#[derive(Subcommand)]
enum Statement {
    /// Start the ring
    Up(UpArgs),
    #[command(flatten)]
    Command(Command),
    /// Check what the last command has said
    Expect(Expectation),
    /// Remove the ring
    Down,
}

impl Words {
    fn read(words: &[String]) -> Result<Words> {
        // As they are typed in a terminal.
        let words = ["chordial", "testnet"].iter().fold(words, |words, name| match words {
            [first, rest @ ..] if first == name => rest,
            _ => words,
        });
        Words::try_parse_from(words).map_err(|error| {
            let text = error.to_string();
            let cause =
                text.trim_start_matches("error: ").split("\n\nUsage:").next().unwrap_or_default();
            match error.kind() {
                ErrorKind::DisplayHelp => anyhow!("{text}"),
                _ => anyhow!("{}", cause.split("\n\nFor more").next().unwrap_or_default().trim()),
            }
        })
    }

    fn into_line(self, number: usize, words: &[String]) -> Result<Line> {
        let Words { statement: Statement::Command(command), via, timeout } = self else {
            bail!("`up`, `expect` and `down` only work in a script's file");
        };
        ensure!(
            !matches!(&command, Command::Keys(keys) if keys.reads_standard_input()),
            "a script has no standard input, so `put` needs its value"
        );
        Ok(Line {
            number,
            text: join(words)?,
            command,
            via,
            timeout,
            in_background: false,
            expectations: Vec::new(),
        })
    }
}

fn split(line: &str) -> Result<Vec<String>> {
    shlex::split(line).context("a quote is not closed")
}

/// The line that [`split`] makes these `words` of.
pub(super) fn join(words: &[String]) -> Result<String> {
    ensure!(!words.concat().contains(['\n', '\r']), "a command must fit on one line");
    let quoted = |word: &String| {
        // These mean nothing here, though they may to some shell.
        let is_plain = |c: char| c.is_alphanumeric() || "-_.,:/=+%@".contains(c);
        if !word.is_empty() && word.chars().all(is_plain) {
            Ok(word.clone())
        } else {
            shlex::try_quote(word).map(String::from)
        }
    };
    Ok(words.iter().map(quoted).collect::<Result<Vec<_>, _>>()?.join(" "))
}

impl Line {
    /// A command from the dashboard, which may not touch this machine's files.
    pub fn of_words(words: &[String]) -> Result<Line> {
        let line = Words::read(words)?.into_line(0, words)?;
        ensure!(
            !matches!(&line.command, Command::Trace(trace) if trace.svg.is_some()),
            "the dashboard writes no files; use --svg in a terminal"
        );
        Ok(line)
    }

    /// The same, as it was typed.
    pub fn of_text(text: &str) -> Result<Line> {
        Line::of_words(&split(text)?)
    }
}

impl Script {
    pub fn read(path: &Path) -> Result<Script> {
        Script::parse(&files::read_small_file(path)?).with_context(|| path.display().to_string())
    }

    fn parse(text: &str) -> Result<Script> {
        let mut script = Script::default();
        for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
            script.push(number, line).with_context(|| format!("line {number}"))?;
        }
        Ok(script)
    }

    fn push(&mut self, number: usize, text: &str) -> Result<()> {
        let mut words = split(text)?;
        let is_quoted =
            ["'&'", "\"&\"", "\\&"].iter().any(|quoted| text.trim_end().ends_with(quoted));
        let in_background = words.pop_if(|last| last == "&" && !is_quoted).is_some();
        if words.is_empty() {
            return Ok(());
        }
        ensure!(!self.ends_with_down, "`down` must be the last command");
        let parsed = Words::read(&words)?;
        match parsed.statement {
            Statement::Up(args) => {
                ensure!(
                    self.up.is_none() && self.lines.is_empty(),
                    "`up` must be the first command"
                );
                args.over(Default::default())?.specs()?;
                self.up = Some((join(&words)?, args));
            }
            Statement::Down => self.ends_with_down = true,
            Statement::Expect(mut expectation) => {
                let last = self.lines.last_mut().filter(|last| !last.in_background);
                let last =
                    last.context("`expect` must follow a command other than `up`, with no `&`")?;
                expectation.line = number;
                last.expectations.push(expectation);
            }
            Statement::Command(_) => {
                self.lines.push(Line { in_background, ..parsed.into_line(number, &words)? });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_was_written_is_read_back_the_same() {
        for value in ["two words", "it's", "\"", "#", "&", "", "a\\b", "é $HOME", "--flag"] {
            let words = ["put", "--", "key", value].map(String::from);
            let script = Script::parse(&Line::of_words(&words).unwrap().text).unwrap();
            assert_eq!(split(&script.lines[0].text).unwrap(), words);
            assert!(!script.lines[0].in_background);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, line, cause) in [
            ("up\n\n# comment\nfrobnicate", 4, "frobnicate"),
            ("put k 'v", 1, "quote"),
            ("put k", 1, "needs its value"),
            ("ring\r\nup", 2, "first command"),
            ("up --bits 3 --ids 1,8", 1, "from 0 to 7"),
            ("down\nring", 2, "last command"),
            ("ring &\nexpect p0", 2, "must follow"),
        ] {
            let error = format!("{:#}", Script::parse(text).err().unwrap());
            assert!(
                error.starts_with(&format!("line {line}: ")) && error.contains(cause),
                "{error}"
            );
        }
    }
}
