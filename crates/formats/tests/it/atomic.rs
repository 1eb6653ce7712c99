use std::path::Path;
use std::{fs, io, panic};

use formats::write_atomically;

fn put(path: impl AsRef<Path>, text: &str) -> formats::Result<()> {
    write_atomically(path, |writer| writer.write_all(text.as_bytes()))
}

#[test]
fn an_error_or_panic_leaves_the_folder_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let old = folder.path().join("old");
    put(&old, "first").unwrap();
    put(&old, "kept").unwrap();
    for path in [&old, &folder.path().join("new")] {
        let error = write_atomically(path, |writer| {
            writer.write_all(&[0; 100_000])?;
            Err(io::Error::other("disk full"))
        });
        let message = format!("cannot write `{}`: disk full", path.display());
        assert_eq!(error.unwrap_err().to_string(), message);
        assert!(panic::catch_unwind(|| write_atomically(path, |_| panic!("midway"))).is_err());
    }
    assert_eq!(fs::read_to_string(&old).unwrap(), "kept");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_missing_folder_or_a_folder_as_the_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let error = put(folder.path().join("absent/file"), "").unwrap_err().to_string();
    assert!(error.ends_with("file`: no such folder"), "{error}");
    assert!(put(&folder, "").is_err());
}

#[cfg(unix)]
mod unix {
    use std::fs::{self, File, Permissions};
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    use super::put;

    #[test]
    fn permissions_are_ordinary_or_kept() {
        let folder = tempfile::tempdir().unwrap();
        let [plain, path] = ["plain", "atomic"].map(|name| folder.path().join(name));
        fs::write(&plain, "").unwrap();
        put(&path, "").unwrap();
        assert_eq!(path.metadata().unwrap().mode(), plain.metadata().unwrap().mode());

        fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
        put(&path, "").unwrap();
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o640);
    }

    #[test]
    fn links_are_followed_even_when_they_dangle() {
        let folder = tempfile::tempdir().unwrap();
        let [link, file, cycle] = ["link", "file", "cycle"].map(|name| folder.path().join(name));
        symlink("file", &link).unwrap();
        for text in ["created", "replaced"] {
            put(&link, text).unwrap();
            assert!(link.is_symlink());
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
        symlink("cycle", &cycle).unwrap();
        assert!(put(&cycle, "").is_err());
    }

    #[test]
    fn a_pipe_is_written_directly() {
        let (mut reader, writer) = std::io::pipe().unwrap();
        put(format!("/dev/fd/{}", writer.as_raw_fd()), "piped").unwrap();
        let mut received = [0; 5];
        reader.read_exact(&mut received).unwrap();
        assert_eq!(&received, b"piped");
    }

    /// As `/dev/stdout` is under `> log`.
    #[test]
    fn a_link_to_a_descriptor_adds_to_its_file() {
        let folder = tempfile::tempdir().unwrap();
        let [log, link] = ["log", "stdout"].map(|name| folder.path().join(name));
        let mut file = File::create(&log).unwrap();
        file.write_all(b"before, ").unwrap();
        symlink(format!("/dev/fd/{}", file.as_raw_fd()), &link).unwrap();
        put(&link, "after").unwrap();
        assert_eq!(fs::read_to_string(&log).unwrap(), "before, after");
    }
}
