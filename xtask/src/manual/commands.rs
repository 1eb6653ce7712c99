//! The pages' `tilegraph` commands run, and their `cargo xtask` commands parse.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use tempfile::NamedTempFile;

use super::Page;
use crate::{Task, process};

/// The status with which the program refuses its input, as opposed to its flags.
const REFUSED: i32 = 1;

pub(super) fn violations(
    pages: &[Page],
    program: &Path,
    patience: Duration,
) -> Result<Vec<String>> {
    let (mut violations, mut ran, mut parsed) = (Vec::new(), 0, 0);
    for page in pages {
        // A page's commands can use the files that its earlier ones wrote.
        let folder = tempfile::tempdir()?;
        for (line, words) in commands(page) {
            let words = Vec::from_iter(words.iter().map(String::as_str));
            let outcome = match (after(&words, &["cargo", "xtask"]), program_args(&words)) {
                (Some(args), _) => parse_task(args),
                (_, Some(args)) => run(program, args, folder.path(), patience)?,
                _ => continue,
            };
            match outcome {
                Outcome::Ran => ran += 1,
                Outcome::Parsed => parsed += 1,
                Outcome::Failed(why) => violations.push(page.complain(line, why)),
            }
        }
    }
    eprintln!("{ran} commands ran, and {parsed} more parsed");
    Ok(violations)
}

enum Outcome {
    Ran,
    Parsed,
    Failed(String),
}

fn parse_task(args: &[&str]) -> Outcome {
    match Task::try_parse_from(["xtask"].iter().chain(args)) {
        Err(error) if error.use_stderr() => Outcome::Failed(error.to_string()),
        _ => Outcome::Parsed,
    }
}

fn run(program: &Path, words: &[&str], folder: &Path, patience: Duration) -> Result<Outcome> {
    let end = words.iter().position(|word| [">", ">>", "|"].contains(word));
    let (args, redirection) = words.split_at(end.unwrap_or(words.len()));
    let mut command = Command::new(program);
    command.env("HF_HUB_OFFLINE", "1");
    let Some(output) = output_within(command.args(args).current_dir(folder), patience)? else {
        // Bad flags are refused at once.
        return Ok(Outcome::Parsed);
    };
    if output.status.success() {
        // What goes outside the folder, as a shell's completions do, is dropped.
        if let [">", file] = redirection
            && !file.contains('/')
        {
            fs::write(folder.join(file), &output.stdout)?;
        }
        return Ok(Outcome::Ran);
    }
    // The reader brings the model. That the program looked for it shows that it took the flags.
    let complaint = String::from_utf8_lossy(&output.stderr);
    let is_missing = |file: &str| {
        let is_file = Path::new(file).extension().is_some() && file.parse::<f64>().is_err();
        is_file && !folder.join(file).exists() && complaint.contains(file)
    };
    let lacks_input = args.iter().flat_map(|arg| arg.split(['=', '@'])).any(is_missing)
        || complaint.contains("only the cache was searched");
    Ok(if output.status.code() == Some(REFUSED) && lacks_input {
        Outcome::Parsed
    } else {
        Outcome::Failed(process::failure(&command, &output))
    })
}

/// Runs a command to its end, or else stops it.
fn output_within(command: &mut Command, patience: Duration) -> Result<Option<Output>> {
    let (out, error) = (NamedTempFile::new()?, NamedTempFile::new()?);
    let mut child = command.stdout(out.reopen()?).stderr(error.reopen()?).spawn()?;
    let start = Instant::now();
    while start.elapsed() < patience {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(Output { status, stdout: fs::read(out)?, stderr: fs::read(error)? }));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    child.wait()?;
    Ok(None)
}

fn program_args<'a>(words: &'a [&'a str]) -> Option<&'a [&'a str]> {
    after(words, &["tilegraph"]).or(after(words, &["cargo", "run", "--release", "--"]))
}

/// What follows `start`, if the command begins so, after any variables that it sets.
fn after<'a>(words: &'a [&'a str], start: &[&'a str]) -> Option<&'a [&'a str]> {
    words[words.iter().position(|word| !word.contains('='))?..].strip_prefix(start)
}

/// The words of each whole command in the page's shell blocks, with its last line's number.
fn commands(page: &Page) -> Vec<(usize, Vec<String>)> {
    let (mut commands, mut command) = (Vec::new(), String::new());
    for (number, _, line) in page.lines().filter(|line| line.1 == Some("sh")) {
        command += line.trim_end_matches('\\');
        if !line.ends_with('\\') {
            commands.push((number, words(&std::mem::take(&mut command))));
        }
    }
    commands.retain(|(_, words)| !words.iter().any(|word| word.contains('…')));
    commands
}

/// Splits at spaces outside quotes, and stops at a comment.
fn words(command: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    for c in command.chars().chain([' ']) {
        match (c, quote) {
            ('"' | '\'', None) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            ('#', None) if word.is_empty() => break,
            (' ', None) => words.extend((!word.is_empty()).then(|| std::mem::take(&mut word))),
            _ => word.push(c),
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_joined_and_split_as_a_shell_would() {
        let text = "no\n```sh\nA=1 x \"b c\" \\\n  d#e # f\ny …\n```\n```text\nno\n```";
        let found = commands(&Page { path: "p.md".into(), text: text.into() });
        assert_eq!(found, [(4, ["A=1", "x", "b c", "d#e"].map(String::from).to_vec())]);
        assert_eq!(after(&["A=1", "x", "y=2"], &["x"]), Some(&["y=2"][..]));
    }

    #[test]
    fn a_task_with_an_unknown_flag_fails() {
        assert!(matches!(parse_task(&["accuracy", "--step", "61"]), Outcome::Parsed));
        assert!(matches!(parse_task(&["accuracy", "--stride", "61"]), Outcome::Failed(_)));
    }
}
