//! Keeping what a command writes apart from what it reads.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use formats::is_same_file;
use ir::Model;

use crate::arrays::ArrayFile;
use crate::flags::JobFlags;
use crate::job::PROFILE_FILES;

/// The files that a command reads, and those that it has said that it will write.
pub(crate) struct Files {
    inputs: Vec<PathBuf>,
    outputs: Vec<PathBuf>,
    profile: Vec<PathBuf>,
}

impl Files {
    /// Those that the shared flags name.
    pub(crate) fn new(job: &JobFlags) -> Self {
        let profile = job.profile_dir.iter().flat_map(|it| PROFILE_FILES.map(|name| it.join(name)));
        let inputs = job.target.iter().filter(|target| target.is_file()).cloned().collect();
        Self { inputs, outputs: Vec::new(), profile: profile.collect() }
    }

    pub(crate) fn reads(mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.inputs.extend(paths.into_iter().map(|path| path.as_ref().to_owned()));
        self
    }

    /// Adds the file of a flag that may be written `FILE.npz:KEY`.
    pub(crate) fn reads_array(self, flag: Option<&PathBuf>) -> Self {
        self.reads(flag.map(|flag| ArrayFile::new(flag).path))
    }

    pub(crate) fn reads_model(self, model: &Model) -> Self {
        self.reads(model.files())
    }

    /// An error if writing `path` would replace another of the command's files. `remedy` says how to
    /// choose another.
    pub(crate) fn add_output(&mut self, path: &Path, remedy: &str) -> Result<()> {
        self.check_spares_inputs(path, remedy)?;
        for other in self.outputs.iter().chain(&self.profile) {
            ensure!(
                !is_same_file(path, other),
                "{} would be written twice; {remedy}",
                path.display()
            );
        }
        self.outputs.push(path.into());
        Ok(())
    }

    /// Checks the files of the profile, and a command's one `--output` if it has that.
    pub(crate) fn check(&mut self, output: Option<&PathBuf>) -> Result<()> {
        for path in &self.profile {
            self.check_spares_inputs(path, "give --profile-dir another folder")?;
        }
        let Some(path) = output else { return Ok(()) };
        self.add_output(path, "give --output another file")?;
        Ok(formats::check_writable(path, 0)?)
    }

    fn check_spares_inputs(&self, path: &Path, remedy: &str) -> Result<()> {
        for input in &self.inputs {
            let (path, name) = (path, input.display());
            ensure!(
                !is_same_file(path, input),
                "writing {} would replace the input {name}; {remedy}",
                path.display()
            );
        }
        Ok(())
    }
}
