//! Writing a file whole or not at all, from contents that may themselves fail.

use std::io::{self, Write};
use std::path::Path;

use crate::{Error, Result};

pub(crate) struct Sink<'a> {
    file: &'a mut dyn Write,
    /// Why a write failed. It is reported in place of the error that `write` returned.
    failure: Option<io::Error>,
}

impl Sink<'_> {
    /// Creates or replaces the file at `path`, unless `contents` fails. If `replaces_link`, a
    /// symbolic link there is replaced, and not its target.
    pub(crate) fn fill(
        path: &Path,
        replaces_link: bool,
        contents: impl FnOnce(&mut Sink<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut own_failure = None;
        let contents = |file: &mut dyn Write| {
            let mut sink = Sink { file, failure: None };
            contents(&mut sink).map_err(|error| {
                own_failure = sink.failure.is_none().then_some(error);
                sink.failure.unwrap_or(io::ErrorKind::InvalidData.into())
            })
        };
        let written = match replaces_link {
            true => formats::write_in_place_of_link(path, contents),
            false => formats::write_atomically(path, contents),
        };
        own_failure.map_or(written.map_err(Error::from), Err)
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|cause| Error::invalid(self.failure.insert(cause)))
    }
}
