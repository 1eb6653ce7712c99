//! Tries every truncation of each seed, and then seeded corruptions. `cargo xtask fuzz` runs it.
//!
//! `corrupt KIND COUNT FOLDER` does the work in a child process, which it starts again after an
//! abort, and keeps in the folder each input that fails. `corrupt KIND FILE` tries one file.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use tilegraph_fuzz::{Kind, Outcome, record_panics, watchdog};

/// The number of the case at which a child starts.
const FIRST: &str = "TILEGRAPH_FIRST_CASE";

struct Cases {
    kind: &'static Kind,
    seeds: Vec<Vec<u8>>,
    /// A seed and a length.
    truncations: Vec<(usize, usize)>,
    len: usize,
}

impl Cases {
    fn new(kind: &'static Kind, corruptions: usize) -> Result<Self> {
        let (seeds, mut seen) = (kind.seeds()?, BTreeSet::new());
        let distinct = seeds.iter().enumerate().filter(|seed| seen.insert(seed.1));
        let cuts = distinct.flat_map(|(at, seed)| (0..seed.len()).map(move |len| (at, len)));
        let truncations = Vec::from_iter(cuts);
        Ok(Self { kind, len: truncations.len() + corruptions, seeds, truncations })
    }

    fn get(&self, case: usize) -> Vec<u8> {
        match self.truncations.get(case) {
            Some(&(seed, len)) => self.seeds[seed][..len].into(),
            None => self.kind.corruption(&self.seeds, case - self.truncations.len()),
        }
    }
}

fn main() -> Result<()> {
    match &Vec::from_iter(env::args().skip(1))[..] {
        [kind, file] => match Kind::named(kind)?.try_input(&fs::read(file)?) {
            Outcome::Failed { place, message } => bail!("{place}: {message}"),
            Outcome::Refused(message) => println!("refused: {message}"),
            Outcome::Accepted => println!("accepted"),
        },
        [kind, count, folder] => {
            let cases = Cases::new(Kind::named(kind)?, count.parse()?)?;
            match env::var(FIRST) {
                Ok(first) => work(&cases, first.parse()?),
                Err(_) => supervise(&cases, folder.as_ref())?,
            }
        }
        _ => bail!("usage: corrupt KIND COUNT FOLDER, or corrupt KIND FILE"),
    }
    Ok(())
}

/// Prints a line for each case: the slowest time so far, and the outcome.
fn work(cases: &Cases, first: usize) {
    record_panics();
    watchdog::start(|_| {});
    for case in first..cases.len {
        watchdog::next_input();
        let outcome = match cases.kind.try_input(&cases.get(case)) {
            Outcome::Accepted => "accepted".into(),
            Outcome::Refused(_) => "refused".into(),
            Outcome::Failed { place, message } => format!("{place}: {message:.300?}"),
        };
        println!("{} {outcome}", watchdog::progress().slowest.as_secs_f64());
    }
}

fn supervise(cases: &Cases, folder: &Path) -> Result<()> {
    let (mut case, mut accepted, mut refused, mut slowest) = (0, 0, 0, 0f64);
    let keep = |case: usize, why: &str| {
        let path = folder.join(format!("corruption-{case}"));
        println!("{}: {why}", path.display());
        fs::create_dir_all(folder).and_then(|()| fs::write(path, cases.get(case)))
    };
    while case < cases.len {
        let mut command = Command::new(env::current_exe()?);
        command.args(env::args().skip(1)).env(FIRST, case.to_string()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        for line in BufReader::new(child.stdout.take().context("no pipe")?).lines() {
            let line = line?;
            let (seconds, outcome) = line.split_once(' ').context("a stray line")?;
            slowest = slowest.max(seconds.parse()?);
            match outcome {
                "accepted" => accepted += 1,
                "refused" => refused += 1,
                why => keep(case, why)?,
            }
            case += 1;
        }
        let status = child.wait()?;
        if case < cases.len {
            keep(case, &status.to_string())?;
            case += 1;
        }
    }
    let (name, truncations) = (cases.kind.name, cases.truncations.len());
    let (corruptions, failed) = (cases.len - truncations, cases.len - accepted - refused);
    println!(
        "{name}: {truncations} truncations and {corruptions} corruptions: {accepted} accepted, \
         {refused} refused, {failed} failed; the slowest took {slowest:.1} s"
    );
    ensure!(failed == 0, "{failed} inputs met a bug");
    Ok(())
}
