//! Where a model's files come from, and what is in them.

pub(crate) mod adapter;
mod folder;
pub(crate) mod gguf;
#[cfg(feature = "hub")]
mod hub;
mod weights;

use std::io::Read;
use std::path::{Path, PathBuf};

pub(crate) use adapter::Adapter;
pub(crate) use folder::Folder;
pub(crate) use weights::{Weight, Weights};

use crate::{Error, LoadOptions, Result};

/// What a model's name or path stands for.
pub(crate) enum Source {
    Folder(Folder),
    /// A file, by its name in a folder.
    Gguf(Folder, String),
    /// A file, with the folder that has its tokenizer.
    Onnx(Folder, PathBuf),
}

impl Source {
    pub(crate) fn find(name: &Path, options: &LoadOptions) -> Result<Self> {
        let not_found = |problem: &str| Error::NotFound {
            name: name.display().to_string(),
            problem: problem.into(),
        };
        if name.is_dir() {
            return Ok(Self::Folder(Folder::local(name)));
        } else if let Some(hub) = HubName::parse(name) {
            let folder = Folder::on_hub(&hub, options)?;
            return match hub.file {
                Some(file) if file.ends_with(".gguf") => Ok(Self::Gguf(folder, file.into())),
                Some(file) => {
                    let path = folder.required(file, "check the name")?;
                    // Exporters put the weights of a large model in one of these.
                    ["_data", ".data"]
                        .iter()
                        .try_for_each(|end| folder.file(&format!("{file}{end}")).map(drop))?;
                    Ok(Self::Onnx(folder, path))
                }
                None => Ok(Self::Folder(folder)),
            };
        } else if let Some(owner) =
            name.parent().filter(|it| it.is_dir() && it.iter().count() == 1 && !name.exists())
        {
            return Err(not_found(&format!(
                "there is no such file or folder, and it is not sought on the hub while `{}` is a folder here",
                owner.display()
            )));
        } else if !name.is_file() {
            return Err(not_found(
                "there is no such file or folder, and a name on the hub is OWNER/NAME",
            ));
        }
        let beside =
            name.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
        if is_gguf(name) {
            let file = name
                .file_name()
                .and_then(|it| it.to_str())
                .ok_or_else(|| not_found("its name is not UTF-8"))?;
            return Ok(Self::Gguf(Folder::local(beside), file.into()));
        } else if name
            .extension()
            .is_some_and(|it| it == "safetensors" || it == "json" || it == "bin")
        {
            return Err(not_found("that is one of a model's files; give the folder that holds it"));
        }
        // A repository keeps its exports in `onnx/`.
        let above = beside.join("..");
        let is_nested = !beside.join("config.json").exists() && above.join("config.json").exists();
        Ok(Self::Onnx(Folder::local(if is_nested { &above } else { beside }), name.into()))
    }

    /// Whether `name` stands for anything but an ONNX file on this machine.
    pub(crate) fn is_published_form(name: &Path) -> bool {
        name.is_dir() || HubName::parse(name).is_some() || name.is_file() && is_gguf(name)
    }
}

fn is_gguf(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && magic == formats::gguf::MAGIC || path.extension().is_some_and(|it| it == "gguf")
}

/// `OWNER/NAME`, then perhaps `/FILE`, then perhaps `@REVISION`.
pub(crate) struct HubName<'a> {
    pub(crate) repository: &'a str,
    file: Option<&'a str>,
    #[cfg_attr(not(feature = "hub"), expect(dead_code))]
    pub(crate) revision: &'a str,
}

impl<'a> HubName<'a> {
    /// A mistyped path should not be told to the hub, so this takes nothing that starts with a local folder.
    fn parse(name: &'a Path) -> Option<Self> {
        let text = name.to_str()?;
        let (path, revision) = text.split_once('@').unwrap_or((text, "main"));
        let mut parts = path.splitn(3, '/');
        let (owner, own, file) = (parts.next()?, parts.next()?, parts.next());
        let is_file = |name: &str| name.ends_with(".gguf") || name.ends_with(".onnx");
        let suits = path.split('/').chain(revision.split('/')).all(is_plain_name)
            && !Path::new(owner).exists()
            && file.map_or(!is_file(own), is_file);
        suits.then(|| Self { repository: &path[..owner.len() + 1 + own.len()], file, revision })
    }
}

/// Whether it can be one part of a path or of a URL, and lead nowhere else.
fn is_plain_name(part: &str) -> bool {
    !part.is_empty()
        && !part.starts_with('.')
        && part.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
}
