//! Reading an array from the file that a flag names.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap_lex::OsStrExt;
use formats::npz::Archive;
use formats::{Array, npy};

/// `FILE.npy`, `FILE.pb`, `FILE.npz` or `FILE.npz:KEY`.
pub(crate) struct ArrayFile {
    pub(crate) path: PathBuf,
    key: Option<String>,
}

impl ArrayFile {
    pub(crate) fn new(flag: impl AsRef<OsStr>) -> Self {
        let flag = flag.as_ref();
        match flag.split_once(".npz:").filter(|_| !Path::new(flag).exists()) {
            Some((stem, key)) => {
                let path = [stem, OsStr::new("npz")].join(OsStr::new(".")).into();
                Self { path, key: Some(key.to_string_lossy().into()) }
            }
            None => Self { path: flag.into(), key: None },
        }
    }

    /// Whether it stands for all the arrays of an archive.
    pub(crate) fn is_whole_archive(&self) -> bool {
        self.key.is_none() && self.has_extension("npz")
    }

    /// The array. Of an archive's, that is the one of its key, the only one, or else `name`.
    pub(crate) fn read(&self, name: &str) -> Result<Array> {
        if self.has_extension("npz") {
            let archive = Archive::open(&self.path)?;
            let only = archive.names().next().filter(|_| archive.names().len() == 1);
            Ok(archive.read(self.key.as_deref().or(only).unwrap_or(name))?)
        } else if self.has_extension("pb") {
            Ok(ir::onnx::read_tensor(&self.path)?)
        } else {
            Ok(npy::read(&self.path)?)
        }
    }

    fn has_extension(&self, wanted: &str) -> bool {
        self.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
    }
}
