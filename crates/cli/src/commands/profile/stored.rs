//! Profiles that were stored: `tilegraph profile FILE.json` and `tilegraph compare`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueHint;

use super::{Profile, throughput};
use crate::flags::ensure_usage;
use crate::job::{Job, PROFILE_FILES};

#[derive(Debug, clap::Args)]
pub(crate) struct Compare {
    /// A profile.json, or the folder that --profile-dir put one in
    #[arg(value_name = "A.json", value_hint = ValueHint::AnyPath)]
    first: PathBuf,
    /// Another
    #[arg(value_name = "B.json", value_hint = ValueHint::AnyPath)]
    second: PathBuf,
    /// Print one JSON object in place of the text
    #[arg(long)]
    json: bool,
}

impl Compare {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        let comparison = read(&self.first)?.compare(&read(&self.second)?);
        match self.json {
            true => Ok(writeln!(out, "{}", serde_json::to_string(&comparison)?)?),
            false => Ok(write!(out, "{comparison}")?),
        }
    }
}

/// A model's folder may be given by its `config.json`.
pub(super) fn is_profile(path: &Path) -> bool {
    let is_json = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
    let holds_one = path.join(PROFILE_FILES[0]).is_file() && !path.join("config.json").exists();
    is_json && !path.ends_with("config.json") || holds_one
}

fn read(path: &Path) -> Result<tilegraph::Profile> {
    let path = if path.is_dir() { &path.join(PROFILE_FILES[0]) } else { path };
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    tilegraph::Profile::from_json(&encoding_rs::UTF_8.decode(&bytes).0)
        .with_context(|| path.display().to_string())
}

impl Profile {
    pub(super) fn show_stored(&self, out: &mut dyn Write) -> Result<()> {
        let (job, plans) = (&self.job, &self.compiler.plans);
        let changes_machine = job.target.is_some() || job.ipus.is_some() || job.tiles.is_some();
        let changes_model = self.train
            || self.shapes.are_given()
            || self.context.is_some()
            || self.bits.are_given();
        let changes_layout =
            plans.are_given() || self.deployment.are_given() || self.accumulate.get() > 1;
        ensure_usage!(
            !(changes_machine || changes_model || changes_layout),
            "a stored profile is shown as it is; for other settings, profile its model again"
        );
        let (profile, mut job) = (read(&self.source.model)?, Job::untimed(job, out));
        job.answers_overflow = true;
        job.record("samples_per_second", profile.samples_per_second());
        let rate = throughput(&profile);
        job.profiled(Some(profile))?;
        rate.into_iter().try_for_each(|rate| job.say(format_args!("modelled: {rate}")))?;
        job.finish()
    }
}
