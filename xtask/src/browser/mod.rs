//! Tests the profile page in headless Chromium.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::process;

/// A name that would end, or add to, any markup or script that it was pasted into. The tags
/// come first, or the comment would hide them.
const HOSTILE: &str =
    "<img src=x onerror=alert(1)><b class=injected></script><!--<script>\"'`${0}\\\u{2028}&lt;";
/// Chips, tiles on each, layers, and the name of the network that the report's example builds.
const CASES: [(usize, usize, usize, &str); 2] = [(1, 4, 3, HOSTILE), (4, 1472, 1500, "net")];
/// How `checks.js` starts the page's title when it has finished.
const VERDICT: &str = "<title>verdict: ";
const TIME_LIMIT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The browser [default: chromium, chromium-browser or google-chrome, on PATH]
    #[arg(long, env = "CHROMIUM", value_name = "PROGRAM")]
    chromium: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let chromium = args.chromium.clone().or_else(find_chromium);
    let chromium = chromium.context("no Chromium on PATH; install it, or pass --chromium")?;
    let write_report = process::build_checked("--example", "write_report")?;
    for (chips, tiles, layers, name) in CASES {
        let folder = tempfile::tempdir()?;
        let mut example = Command::new(&write_report);
        example.arg(folder.path());
        process::stdout(example.args([chips, tiles, layers].map(|n| n.to_string())).arg(name))?;

        let expected =
            json!({ "case": "network", "tiles": chips * tiles, "layers": layers, "name": name });
        let verdict = check(&chromium, &folder.path().join("profile.html"), &expected)?;
        println!("{} tiles: {verdict}", chips * tiles);
    }
    let folder = tempfile::tempdir()?;
    process::stdout(
        Command::new(process::build_checked("--example", "control_flow")?).arg(folder.path()),
    )?;
    for case in ["control", "overflow", "empty", "host"] {
        let page = folder.path().join(format!("{case}.html"));
        println!("{case}: {}", check(&chromium, &page, &json!({ "case": case }))?);
    }
    Ok(())
}

/// Adds the checks to `page`, and gives their verdict if they pass.
fn check(chromium: &Path, page: &Path, expected: &serde_json::Value) -> Result<String> {
    let (checks, expected) =
        (include_str!("checks.js"), expected.to_string().replace('<', "\\u003c"));
    // In the head, so that the checks hear of every error in the page's own script.
    let head = format!("<script>const expected = {expected};\n{checks}</script></head>");
    fs::write(page, fs::read_to_string(page)?.replacen("</head>", &head, 1))?;

    let document = render(chromium, page.parent().context("the page has no folder")?, page)?;
    let verdict = document.split_once(VERDICT).and_then(|(_, rest)| rest.split_once('<'));
    let (verdict, _) = verdict.context("the checks in the page did not finish")?;
    ensure!(verdict.starts_with("ok"), "the page for {expected}: {verdict}");
    Ok(verdict.into())
}

fn find_chromium() -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(|name| {
        let name = format!("{name}{}", env::consts::EXE_SUFFIX);
        env::split_paths(&path).map(|folder| folder.join(&name)).find(|file| file.is_file())
    })
}

/// The page's document once it has loaded. The browser keeps its own files in `folder`.
fn render(chromium: &Path, folder: &Path, page: &Path) -> Result<String> {
    let (document, log) = (folder.join("document.html"), folder.join("log.txt"));
    let mut command = Command::new(chromium);
    command.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    command.args(["--disable-background-networking", "--disable-component-update"]);
    command.args(["--disable-sync", "--window-size=1400,1000", "--dump-dom"]);
    // Chromium will not start its sandbox as root.
    if is_root(folder)? {
        command.arg("--no-sandbox");
    }
    command.arg(format!("--user-data-dir={}", folder.join("browser").display())).arg(page);
    command.stdin(Stdio::null()).stdout(File::create(&document)?).stderr(File::create(&log)?);
    let mut browser =
        command.spawn().with_context(|| format!("cannot start `{}`", chromium.display()))?;
    let start = Instant::now();
    while browser.try_wait()?.is_none() && start.elapsed() < TIME_LIMIT {
        thread::sleep(Duration::from_millis(50));
    }
    browser.kill()?;
    let status = browser.wait()?;
    if !status.success() {
        let (seconds, log) = (start.elapsed().as_secs(), fs::read(log)?);
        bail!("Chromium failed after {seconds} s ({status}):\n{}", String::from_utf8_lossy(&log));
    }
    Ok(fs::read_to_string(document)?)
}

/// Judges by the owner of a folder that this process made.
#[cfg(unix)]
fn is_root(own_folder: &Path) -> Result<bool> {
    Ok(std::os::unix::fs::MetadataExt::uid(&own_folder.metadata()?) == 0)
}

#[cfg(not(unix))]
fn is_root(_: &Path) -> Result<bool> {
    Ok(false)
}
