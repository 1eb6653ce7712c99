//! Recognises the files that people pass by mistake.

use std::io::{self, Read};

const SAVE: &str = "save arrays with `numpy.save` or `numpy.savez`";

/// What a file turned out to be, judged by its first bytes. It prints with the remedy for a reader
/// of arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its variant")]
pub enum ForeignFormat {
    #[error("it is a Git LFS pointer; run `git lfs pull` to fetch the real file")]
    GitLfsPointer,
    #[error("it is an HTML page; download the raw file, not the page that shows it")]
    Html,
    #[error("it is a .npy file, which holds one array")]
    Npy,
    #[error("it is an .npz archive of named arrays; read it as one")]
    Npz,
    /// What `torch.save` writes: a zip archive or, in its legacy format, a pickle.
    #[error("it is a PyTorch file; convert its tensors with `.numpy()`, and {SAVE}")]
    PyTorch,
    #[error("it is a zip archive; unpack it, and pass the file inside")]
    Zip,
    #[error("it is a Python pickle; {SAVE}")]
    Pickle,
    #[error("it is compressed with gzip; decompress it first")]
    Gzip,
}

impl ForeignFormat {
    /// How much of a file's start [`Self::recognise`] can use.
    pub const PREFIX_LEN: u64 = 512;

    /// Reads that much, or all that there is.
    pub fn prefix(reader: impl Read) -> io::Result<Vec<u8>> {
        let mut prefix = Vec::new();
        reader.take(Self::PREFIX_LEN).read_to_end(&mut prefix)?;
        Ok(prefix)
    }

    /// The format of a file that starts with `prefix`, if it is one of these.
    pub fn recognise(prefix: &[u8]) -> Option<Self> {
        /// The number that PyTorch's legacy format pickles first.
        const TORCH_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
        let entry = first_zip_entry(prefix);
        match prefix {
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some(Self::Npy),
            [b'P', b'K', 3, 4, ..] if entry.ends_with(b".npy") => Some(Self::Npz),
            [b'P', b'K', 3, 4, ..] if is_torch_entry(entry) => Some(Self::PyTorch),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Zip),
            [0x80, 2..=5, ..] if prefix.windows(TORCH_MAGIC.len()).any(|it| it == TORCH_MAGIC) => {
                Some(Self::PyTorch)
            }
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

/// `torch.save` starts with its pickle, and TorchScript and `torch.export` with their weights.
fn is_torch_entry(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name);
    name.ends_with("/data.pkl") || name.ends_with("/data/0") || name.contains("/data/weights/")
}
