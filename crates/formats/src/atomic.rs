//! Writes files whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// Creates or replaces the file at `path` with what `contents` writes to a buffered writer.
///
/// The bytes go to a temporary file in the same folder, which is renamed once they are all on
/// disk. So after an error, a panic or a crash, `path` is as it was. A new file gets the usual
/// permissions, a replaced one keeps its own, and symbolic links are followed.
///
/// Devices, pipes and open descriptors such as `/dev/stdout` cannot be replaced, so they are
/// written directly.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("loss.csv");
/// formats::write_atomically(&path, |writer| writeln!(writer, "step,loss"))?;
/// assert_eq!(std::fs::read_to_string(&path)?, "step,loss\n");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn write_atomically(
    path: impl AsRef<Path>,
    contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    let written = replaceable_target(path).and_then(|to| write(path, to, Box::new(contents)));
    written.map_err(|cause| Error::Write { path: path.to_owned(), cause })
}

/// Like [`write_atomically`], but a symbolic link at `path` is replaced, and its target is kept.
#[doc(hidden)]
pub fn write_in_place_of_link(
    path: &Path,
    contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let written = link_or_target(path).and_then(|to| write(path, to, Box::new(contents)));
    written.map_err(|cause| Error::Write { path: path.to_owned(), cause })
}

/// An error unless [`write_atomically`] could now put this many bytes at `path`. It changes nothing,
/// so a long job can ask before it starts.
pub fn check_writable(path: impl AsRef<Path>, bytes: u64) -> Result<()> {
    let path = path.as_ref();
    let checked = replaceable_target(path).and_then(|target| probe(path, target, bytes));
    checked.map_err(|cause| Error::Write { path: path.to_owned(), cause })
}

/// Like [`check_writable`], for [`write_in_place_of_link`].
#[doc(hidden)]
pub fn check_writable_in_place_of_link(path: &Path, bytes: u64) -> Result<()> {
    let checked = link_or_target(path).and_then(|target| probe(path, target, bytes));
    checked.map_err(|cause| Error::Write { path: path.to_owned(), cause })
}

fn probe(path: &Path, target: Option<PathBuf>, bytes: u64) -> io::Result<()> {
    match target {
        Some(target) => reserve(temporary_for(&target)?.as_file(), bytes),
        // Opening a pipe would wait for its reader, and closing it would end what that one reads.
        None if !path.is_dir() => Ok(()),
        None => Err(io::ErrorKind::IsADirectory.into()),
    }
}

#[cfg(target_os = "linux")]
fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    use rustix::io::Errno;
    match fallocate(file, FallocateFlags::empty(), 0, bytes.max(1)) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => file.set_len(bytes),
        reserved => Ok(reserved?),
    }
}

#[cfg(not(target_os = "linux"))]
fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    file.set_len(bytes)
}

type Contents<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

fn write(path: &Path, target: Option<PathBuf>, contents: Contents<'_>) -> io::Result<()> {
    let Some(target) = target else {
        // Appending spares what a redirected standard output has already received.
        return fill(&File::options().append(true).open(path)?, contents);
    };
    let temporary = temporary_for(&target)?;
    fill(temporary.as_file(), contents)?;
    temporary.as_file().sync_all()?;
    temporary.persist(&target)?;
    // The new name outlasts a power cut once its folder is on disk. Not every system can do that.
    let _ = File::open(folder_of(&target)).and_then(|folder| folder.sync_all());
    Ok(())
}

/// A new file beside `target` that can take its place.
fn temporary_for(target: &Path) -> io::Result<NamedTempFile> {
    // Opening refuses a read-only file, which renaming would replace regardless.
    let permissions = match (!target.is_symlink()).then(|| File::options().write(true).open(target))
    {
        Some(Ok(existing)) => Some(existing.metadata()?.permissions()),
        Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => None,
    };
    if target.as_os_str().as_encoded_bytes().last().is_none_or(|&it| path::is_separator(it.into()))
    {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    // Left to itself, `tempfile` would make a file that only its owner can read.
    let temporary =
        tempfile::Builder::new().make_in(folder_of(target), |name| File::create_new(name))?;
    if let Some(permissions) = permissions {
        // Some file systems have no permissions to set, and that is no reason to lose the data.
        let _ = temporary.as_file().set_permissions(permissions);
    }
    Ok(temporary)
}

fn link_or_target(path: &Path) -> io::Result<Option<PathBuf>> {
    Ok(replaceable_target(path)?.map(|_| path.to_owned()))
}

fn fill(file: &File, contents: Contents<'_>) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    contents(&mut writer)?;
    writer.flush()
}

/// Follows links to the regular file, existing or not, that `path` names, if it names one.
pub(crate) fn replaceable_target(path: &Path) -> io::Result<Option<PathBuf>> {
    match fs::metadata(path) {
        Ok(metadata) if !metadata.is_file() => return Ok(None),
        // This includes a cycle of links, so the loop below ends.
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let mut target = path.to_owned();
    loop {
        let folder = folder_of(&target);
        if is_descriptor_folder(folder) {
            return Ok(None);
        }
        match fs::read_link(&target) {
            Ok(link) => target = folder.join(link),
            Err(_) => return Ok(Some(target)),
        }
    }
}

/// A descriptor may lead to a regular file, but whoever holds it would not see a replacement.
fn is_descriptor_folder(folder: &Path) -> bool {
    folder.canonicalize().is_ok_and(|folder| {
        folder == Path::new("/dev/fd") || (folder.starts_with("/proc") && folder.ends_with("fd"))
    })
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
