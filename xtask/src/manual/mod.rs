//! The manual's links and command lines. Its Rust samples are tests, in `tests/manual`.

mod commands;
mod links;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::process;

/// The folders whose Markdown files make up the manual.
const FOLDERS: &[&str] = &["", "docs", "benches", "benches/peers"];

struct Page {
    /// From the top of the workspace.
    path: PathBuf,
    text: String,
}

impl Page {
    fn read(root: &Path, path: PathBuf) -> Result<Self> {
        let text = fs::read_to_string(root.join(&path));
        Ok(Self { text: text.with_context(|| format!("cannot read {path:?}"))?, path })
    }

    /// Each line but the fences, with its number and the language of the block that it is in.
    fn lines(&self) -> impl Iterator<Item = (usize, Option<&str>, &str)> {
        let mut language = None;
        (1..).zip(self.text.lines()).filter_map(move |(number, line)| {
            let Some(label) = line.trim().strip_prefix("```") else {
                return Some((number, language, line));
            };
            language = language.is_none().then_some(label);
            None
        })
    }

    fn prose(&self) -> impl Iterator<Item = (usize, &str)> {
        self.lines().filter(|line| line.1.is_none()).map(|(number, _, line)| (number, line))
    }

    fn complain(&self, line: usize, problem: impl std::fmt::Display) -> String {
        format!("{}:{line}: {problem}", self.path.display())
    }
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The `tilegraph` program to run [default: a release build]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let program = match &args.program {
        Some(program) => std::path::absolute(program)?,
        None => process::build_release("tilegraph-cli", "tilegraph")?,
    };
    check(&program, Duration::MAX)
}

/// Uses the tests' slow build, so a command that is still at work after a moment is stopped.
pub(crate) fn check_quickly() -> Result<()> {
    check(&process::build_checked("--bin", "tilegraph")?, Duration::from_secs(1))
}

fn check(program: &Path, patience: Duration) -> Result<()> {
    let (root, mut pages) = (process::root(), Vec::new());
    for folder in FOLDERS {
        for entry in fs::read_dir(root.join(folder))? {
            let path = Path::new(folder).join(entry?.file_name());
            if path.extension().is_some_and(|extension| extension == "md") {
                pages.push(Page::read(&root, path)?);
            }
        }
    }
    pages.sort_by(|a, b| a.path.cmp(&b.path));
    let mut violations = links::violations(&root, &pages);
    violations.extend(commands::violations(&pages, program, patience)?);
    ensure!(violations.is_empty(), "\n  {}", violations.join("\n  "));
    Ok(())
}
