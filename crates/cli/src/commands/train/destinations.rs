//! Where a run's results go. All of it is settled before the first step.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use formats::{WriteLock, is_same_file};
use ir::{Model, Trainer};

use super::Train;
use crate::files::Files;

/// The file for the trained model, and the locks that keep other runs from this one's files.
#[derive(Default)]
pub(super) struct Destinations {
    pub(super) model: Option<PathBuf>,
    /// Whether that file is one that no run had before, so that writing it can lose nothing.
    pub(super) is_new: bool,
    _locks: Vec<WriteLock>,
}

impl Destinations {
    pub(super) fn claim(flags: &Train, model: &Model) -> Result<Self> {
        let mut files = Files::new(&flags.job)
            .reads(flags.data.files(&flags.validation, model))
            .reads_model(model);
        let mut locks = Vec::new();
        files.check(None)?;
        if let Some(path) = &flags.checkpoints.checkpoint {
            check_folder(path)?;
            files.add_output(path, "give --checkpoint a file of its own")?;
        }
        let mut save = flags.save.clone();
        match &save {
            Some(path) if is_same_file(path, &flags.source.model) => {
                ensure!(
                    flags.force,
                    "{} is the model that is being trained; give --save another file, or replace it with --force",
                    path.display()
                );
            }
            Some(path) => {
                check_folder(path)?;
                files.add_output(path, "give --save another file")?;
                // In a Hugging Face cache, other snapshots may share the file behind a link.
                let has_contents = path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
                ensure!(
                    flags.force || !(path.is_symlink() && has_contents),
                    "{} is a link to a file that would be lost; give --save another file, or replace that one with --force",
                    path.display()
                );
                ensure!(
                    flags.force || !(path.is_file() && Trainer::is_checkpoint(path)),
                    "{} is a checkpoint; give --save another file, or replace it with --force",
                    path.display()
                );
            }
            None if flags.no_save
                || flags.checkpoints.checkpoint.is_some()
                || !flags.job.runs() => {}
            None => {
                let (path, lock) = new_path(
                    flags.source.model.file_stem().unwrap_or("model".as_ref()),
                    ["-trained", ".onnx"],
                )?;
                save = Some(path);
                locks.push(lock);
            }
        }
        if flags.job.runs() {
            save.iter().try_for_each(|path| model.check_destination(path))?;
            locks.extend(flags.checkpoints.claim(flags.force)?);
        }
        Ok(Self { is_new: save != flags.save, model: save, _locks: locks })
    }
}

/// A free name in the current folder: `stem`, a word, a number if need be, and an extension.
pub(super) fn new_path(stem: &OsStr, [word, extension]: [&str; 2]) -> Result<(PathBuf, WriteLock)> {
    for number in 1u64.. {
        let mut name = stem.to_owned();
        name.push(if number == 1 {
            format!("{word}{extension}")
        } else {
            format!("{word}-{number}{extension}")
        });
        let is_free = || Path::new(&name).symlink_metadata().is_err();
        if is_free()
            && let Some(lock) = WriteLock::try_new(&name).map_err(|error| {
                anyhow::anyhow!("{error}; say where the model goes with --save, or give --no-save")
            })?
            && is_free()
        {
            return Ok((name.into(), lock));
        }
    }
    unreachable!("some number is free")
}

pub(super) fn check_folder(path: &Path) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(
        folder.is_none_or(Path::is_dir),
        "cannot write {}: its folder does not exist",
        path.display()
    );
    ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
    Ok(())
}
