//! Recognises the files that people pass by mistake.

/// What a file turned out to be, judged by its first bytes. It prints with a remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ForeignFormat {
    /// The stand-in that Git leaves for a large file that has not been fetched.
    #[error("it is a Git LFS pointer; run `git lfs pull` to fetch the real file")]
    GitLfsPointer,
    /// A web page, as a failed download leaves.
    #[error("it is an HTML page; download the raw file, not the page that shows it")]
    Html,
    /// NumPy's archive of several arrays.
    #[error("it is an .npz archive; unzip it and pass one of the .npy files inside")]
    Npz,
    /// Any other zip archive, which is also what `torch.save` writes.
    #[error("it is a zip archive or a PyTorch file; save the array with `numpy.save`")]
    Zip,
    /// A pickled Python object.
    #[error("it is a Python pickle; save the array with `numpy.save`")]
    Pickle,
    /// A gzip stream.
    #[error("it is compressed with gzip; decompress it first")]
    Gzip,
}

impl ForeignFormat {
    /// How much of a file's start [`Self::recognise`] can use.
    pub const PREFIX_LEN: u64 = 512;

    /// The format of a file that starts with `prefix`, if it is one of these.
    pub fn recognise(prefix: &[u8]) -> Option<Self> {
        match prefix {
            [b'P', b'K', 3, 4, ..] if first_zip_entry(prefix).ends_with(b".npy") => Some(Self::Npz),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Zip),
            [0x80, 2..=5, ..] => Some(Self::Pickle),
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            _ => {
                let text = String::from_utf8_lossy(prefix).to_ascii_lowercase();
                let text = text.trim_start_matches('\u{feff}').trim_start();
                if text.starts_with("version https://git-lfs") {
                    return Some(Self::GitLfsPointer);
                }
                let tags = ["<!doctype html", "<html", "<head", "<body"];
                (text.starts_with('<') && tags.iter().any(|tag| text.contains(tag)))
                    .then_some(Self::Html)
            }
        }
    }
}

/// The name in the local header that opens a zip archive, or nothing if it is cut short.
fn first_zip_entry(prefix: &[u8]) -> &[u8] {
    let Some(&[low, high, _, _]) = prefix.get(26..30) else { return &[] };
    prefix[30..].get(..u16::from_le_bytes([low, high]).into()).unwrap_or_default()
}
