//! `cargo xtask install`: each way in which a user gets tilegraph, tried outside the checkout.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::process::{self, cargo, root};
use crate::workspace::{self, Member};

const PROGRAM: &str = "tilegraph-cli";
/// What a user of the core alone must not have to build.
const NOT_IN_THE_CORE: &[&str] = &["ir", "prost", "safetensors", "clap", "indicatif", "mpi"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The ways to try, each on the last commit [default: all]
    ways: Vec<Way>,
    /// Work in this folder and keep it, so that the next run builds less
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Way {
    /// Install the program by git URL
    Git,
    /// Install the program from the archives of `cargo package --workspace`
    Package,
    /// For each library, run its example in a new project that depends on it alone
    Libraries,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let temporary = tempfile::tempdir()?;
    let folder = std::path::absolute(args.keep.as_deref().unwrap_or(temporary.path()))?;
    ensure!(!folder.starts_with(root()), "{folder:?} is inside the checkout");
    fs::create_dir_all(&folder)?;
    let git = |args: &[&str]| process::stdout(Command::new("git").args(args).current_dir(root()));
    let changes = git(&["status", "--porcelain"])?;
    ensure!(changes.is_empty(), "this tries the last commit, so commit these first:\n{changes}");
    let outside = Outside {
        folder,
        url: format!("file://{}", root().display()),
        revision: git(&["rev-parse", "HEAD"])?.trim().into(),
        members: workspace::members()?,
    };
    for way in if args.ways.is_empty() { Way::value_variants() } else { &args.ways } {
        eprintln!("== {}", format!("{way:?}").to_lowercase());
        match way {
            Way::Git => outside.install_by_git()?,
            Way::Package => outside.install_from_archives()?,
            Way::Libraries => outside.depend_on_each_library()?,
        }
    }
    Ok(())
}

struct Outside {
    folder: PathBuf,
    url: String,
    revision: String,
    members: Vec<Member>,
}

impl Outside {
    fn install_by_git(&self) -> Result<()> {
        // Cargo would take a kept build of another revision for this one's.
        let fingerprints = fs::read_dir(self.folder.join("target/release/.fingerprint"));
        for entry in fingerprints.into_iter().flatten() {
            let (entry, members) = (entry?, &self.members);
            let name = entry.file_name().to_string_lossy().into_owned();
            if members.iter().any(|it| name.rsplit_once('-').is_some_and(|own| own.0 == it.name)) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        self.install(&["--locked", "--git", &self.url, "--rev", &self.revision, PROGRAM])
    }

    /// The archives name one another by version, and some of their names are strangers' in the
    /// public registry. So they are unpacked into a workspace that patches each with its own.
    fn install_from_archives(&self) -> Result<()> {
        let mut package = self.cargo(
            &root(),
            &["package", "--workspace", "--exclude", "tilegraph-python", "--locked"],
        );
        process::run(&mut package)?;
        let (unpacked, mut patches) = (self.fresh("unpacked")?, String::new());
        for Member { name, version, .. } in
            self.members.iter().filter(|it| it.is_product() && !it.is_wheel())
        {
            let archive = self.folder.join(format!("target/package/{name}-{version}.crate"));
            let into = unpacked.join(name);
            fs::create_dir(&into)?;
            // `-m` dates the files now, as Cargo would otherwise trust an earlier build of them.
            let mut tar = Command::new("tar");
            process::run(
                tar.arg("-xmzf").arg(archive).arg("--strip-components=1").current_dir(&into),
            )?;
            for file in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
                let same = fs::read(into.join(file)).ok() == Some(fs::read(root().join(file))?);
                ensure!(same, "the archive of {name} lacks {file}");
            }
            patches += &format!("{name} = {{ path = {name:?} }}\n");
        }
        let workspace = format!("[workspace]\nmembers = [{PROGRAM:?}]\nresolver = \"3\"\n");
        // An archive keeps none of its workspace's build profiles.
        let manifest = fs::read_to_string(root().join("Cargo.toml"))?;
        let profiles = &manifest[manifest.find("[profile.").context("there is no profile")?..];
        let manifest = format!("{workspace}{profiles}\n[patch.crates-io]\n{patches}");
        fs::write(unpacked.join("Cargo.toml"), manifest)?;
        // Resolving drops what the other packages needed, and keeps the versions of the rest.
        fs::copy(root().join("Cargo.lock"), unpacked.join("Cargo.lock"))?;
        process::stdout(&mut self.cargo(&unpacked, &["update", "--workspace"]))?;
        self.install(&["--locked", "--path", &format!("unpacked/{PROGRAM}")])
    }

    fn install(&self, source: &[&str]) -> Result<()> {
        let installed = self.fresh("installed")?;
        let mut install = self.cargo(&self.folder, &["install"]);
        process::run(install.args(source).arg("--root").arg(&installed))?;
        let program = installed.join(format!("bin/tilegraph{EXE_SUFFIX}"));
        process::run(Command::new(program).arg("attention").current_dir(installed))
    }

    fn depend_on_each_library(&self) -> Result<()> {
        let mut failures = Vec::new();
        for member in self.members.iter().filter(|member| member.is_library()) {
            if let Err(error) = self.depend_on(member) {
                failures.push(format!("{}: {error:#}", member.name));
            }
        }
        ensure!(failures.is_empty(), "\n  {}", failures.join("\n  "));
        Ok(())
    }

    fn depend_on(&self, Member { name, examples, .. }: &Member) -> Result<()> {
        let example = examples.iter().find(|example| stands_alone(example));
        let example = example.context("it has no example that stands alone")?;
        eprintln!("== {name}: {}", example.display());
        let project = self.fresh("project")?;
        let Self { url, revision, .. } = self;
        let manifest = format!(
            "[package]\nname = \"uses-{name}\"\nedition = \"2024\"\n\n\
             [dependencies]\n{name} = {{ git = {url:?}, rev = {revision:?} }}\n"
        );
        fs::write(project.join("Cargo.toml"), manifest)?;
        fs::create_dir(project.join("src"))?;
        fs::write(project.join("src/main.rs"), fs::read(root().join(example))?)?;
        process::run(&mut self.cargo(&project, &["run", "--quiet"]))?;
        if name == "tilegraph" {
            let tree = process::stdout(&mut self.cargo(&project, &["tree", "--prefix", "none"]))?;
            let mut packages = tree.lines().filter_map(|line| line.split(' ').next());
            let stray = packages.find(|package| NOT_IN_THE_CORE.contains(package));
            ensure!(stray.is_none(), "it pulls in {}", stray.unwrap_or_default());
        }
        Ok(())
    }

    fn cargo(&self, folder: &Path, args: &[&str]) -> Command {
        let mut command = cargo(args);
        command.current_dir(folder).env("CARGO_TARGET_DIR", self.folder.join("target"));
        command
    }

    fn fresh(&self, name: &str) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)?;
        Ok(folder)
    }
}

/// Whether an example is one file, and takes no arguments.
fn stands_alone(example: &Path) -> bool {
    let source = fs::read_to_string(root().join(example)).unwrap_or_default();
    !source.contains("env::args") && !source.lines().any(|line| line.starts_with("mod "))
}
