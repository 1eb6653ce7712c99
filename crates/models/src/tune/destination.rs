//! A folder that a model is written to, whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::source::adapter;
use crate::{Error, Result};

/// It says which run of fine-tuning wrote the folder.
pub(super) const NOTE: &str = "tuning.json";
/// A folder is a model, or an adapter, only once it has one of these.
const KEYSTONES: [&str; 2] = ["config.json", adapter::SETTINGS];

/// Whether a loader might take an entry of a folder for part of its model.
fn is_of_a_model(name: &str) -> bool {
    #[rustfmt::skip]
    const NAMES: [&str; 15] = [
        "generation_config.json", "tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json",
        "added_tokens.json", "chat_template.jinja", "vocab.txt", "vocab.json", "merges.txt", "modules.json",
        "sentence_bert_config.json", "config_sentence_transformers.json", adapter::MODEL_SETTINGS, NOTE,
    ];
    let has_weights = ["model", "pytorch_model", "adapter_model"]
        .iter()
        .any(|it| name.split(['.', '-']).next() == Some(it))
        && [".safetensors", ".bin", ".index.json"].iter().any(|it| name.ends_with(it));
    has_weights || KEYSTONES.contains(&name) || NAMES.contains(&name)
}

fn entries(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?.map(|it| Ok(it?.file_name().to_string_lossy().into())).collect()
}

/// The folder if it exists, or else the one that is to hold it.
fn nearest(folder: &Path) -> &Path {
    if folder.exists() {
        folder
    } else {
        folder.parent().filter(|it| *it != "").unwrap_or(Path::new("."))
    }
}

/// An error unless so many bytes can go to `folder`, and it holds no model or one that `may_replace` allows.
pub(super) fn check(folder: &Path, bytes: u64, may_replace: impl FnOnce() -> bool) -> Result<()> {
    let refuse =
        |problem: &str| Err(Error::Destination { path: folder.into(), problem: problem.into() });
    if !nearest(folder).is_dir() {
        return refuse(if folder.exists() {
            "it is a file; give a folder"
        } else {
            "the folder above it does not exist"
        });
    }
    if entries(folder).unwrap_or_default().iter().any(|it| is_of_a_model(it)) && !may_replace() {
        return refuse(
            "it holds a model, which would be lost; give another folder, or have that one replaced",
        );
    }
    Ok(formats::check_writable(nearest(folder).join(NOTE), bytes)?)
}

/// Has `fill` write the files in a folder of their own, and then moves them. Whatever else is in `folder` stays.
pub(super) fn write(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let failed =
        |cause: io::Error| Error::Destination { path: folder.into(), problem: cause.to_string() };
    let scratch = tempfile::tempdir_in(nearest(folder)).map_err(failed)?;
    let [new, old] = ["new", "old"].map(|it| scratch.path().join(it));
    fs::create_dir(&new).and_then(|()| fs::create_dir(&old)).map_err(failed)?;
    fill(&new)?;
    if let Err(cause) =
        if folder.exists() { exchange(folder, &new, &old) } else { fs::rename(&new, folder) }
    {
        // Both models may be there now.
        let kept: PathBuf = scratch.keep();
        return Err(failed(io::Error::other(format!(
            "{cause}; its files are in {}",
            kept.display()
        ))));
    }
    // The new names outlast a power cut once their folders are on disk. Not every system can do that.
    [folder, &folder.join("..")]
        .iter()
        .for_each(|it| _ = File::open(it).and_then(|it| it.sync_all()));
    Ok(())
}

/// The keystone leaves first and comes last, so that no moment shows parts of two models as one.
fn exchange(folder: &Path, new: &Path, old: &Path) -> io::Result<()> {
    let (mut leaving, mut coming) = (entries(folder)?, entries(new)?);
    leaving.retain(|it| is_of_a_model(it) || coming.contains(it));
    leaving.sort_by_key(|it| (!KEYSTONES.contains(&&**it), it == NOTE));
    coming.sort_by_key(|it| (KEYSTONES.contains(&&**it), it != NOTE));
    leaving.iter().try_for_each(|it| fs::rename(folder.join(it), old.join(it)))?;
    coming.iter().try_for_each(|it| fs::rename(new.join(it), folder.join(it)))
}
