//! Telling when two paths are one file, and keeping a file to one writer.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Component, Path, PathBuf};

use same_file::Handle;

use crate::atomic::{folder_of, replaceable_target};
use crate::{Error, Result};

/// Whether two paths name one regular file, or would once it is written. Symbolic links, hard links
/// and `..` make no difference.
pub fn is_same_file(first: impl AsRef<Path>, second: impl AsRef<Path>) -> bool {
    let paths = [first.as_ref(), second.as_ref()].map(as_if_folders_existed);
    if paths.iter().all(|path| path.is_file()) {
        return same_file::is_same_file(&paths[0], &paths[1]).unwrap_or(false);
    }
    let [first, second] = paths.map(|path| {
        let target = replaceable_target(&path).ok()??;
        let folder = folder_of(&target);
        Some(folder.canonicalize().unwrap_or(folder.into()).join(target.file_name()?))
    });
    first.is_some() && first == second
}

/// `path` without each `new/..`, which leads nowhere now but will once the folder `new` is made.
fn as_if_folders_existed(path: &Path) -> PathBuf {
    let mut direct = PathBuf::new();
    for part in std::path::absolute(path).unwrap_or(path.into()).components() {
        if part == Component::ParentDir && direct.symlink_metadata().is_err() {
            direct.pop();
        } else {
            direct.push(part);
        }
    }
    direct
}

/// The sole right to write a file, among the processes that ask for it, until this is dropped.
///
/// A file that is written atomically is replaced, so the lock is on another beside it, whose name
/// ends in `.lock`. The system releases it if the process dies.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("state.safetensors");
/// let lock = formats::WriteLock::try_new(&path)?;
/// assert!(lock.is_some() && formats::WriteLock::try_new(&path)?.is_none());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct WriteLock(Option<(PathBuf, Handle)>);

impl WriteLock {
    /// The lock on `path`, which need not exist yet, unless somebody has it.
    pub fn try_new(path: impl AsRef<Path>) -> Result<Option<Self>> {
        let path = path.as_ref();
        Self::take(path).map_err(|cause| Error::Write { path: path.to_owned(), cause })
    }

    fn take(path: &Path) -> io::Result<Option<Self>> {
        let Some(target) = replaceable_target(path)? else { return Ok(Some(Self(None))) };
        let mut name = std::ffi::OsString::from(".");
        name.extend([target.file_name().unwrap_or_default(), ".lock".as_ref()]);
        let path = target.with_file_name(name);
        loop {
            let file = File::options().append(true).create(true).open(&path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                // Some network file systems have no locks, and that is no reason to refuse the job.
                Ok(()) | Err(TryLockError::Error(_)) => {}
            }
            // The last holder may have removed the file after it was opened here.
            let held = Handle::from_file(file)?;
            if Handle::from_path(&path).is_ok_and(|named| named == held) {
                return Ok(Some(Self(Some((path, held)))));
            }
        }
    }
}

impl Drop for WriteLock {
    fn drop(&mut self) {
        if let Some((path, _)) = &self.0 {
            let _ = fs::remove_file(path);
        }
    }
}
