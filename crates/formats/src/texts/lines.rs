//! A file's lines, as text.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::ForeignFormat;
use crate::error::Failure;

pub(super) const MAX_ROW_BYTES: usize = 16 << 20;
/// The largest tokenizers have an eighth of this.
const MAX_WHOLE_BYTES: usize = 256 << 20;
const NOT_TEXT: &str = "it is not UTF-8 text; save it as UTF-8";

pub(super) struct Lines {
    reader: Box<dyn BufRead + Send>,
    /// How many have been read.
    count: u64,
    row_start: Option<u64>,
    skipped: u64,
    peeked: Option<String>,
    /// Whether the last one ended with a carriage return, which a line feed may follow.
    after_return: bool,
}

impl Lines {
    pub(super) fn new(mut file: File) -> Result<Self, Failure> {
        let start = ForeignFormat::prefix(&mut file)?;
        match ForeignFormat::recognise(&start) {
            Some(it @ (ForeignFormat::GitLfsPointer | ForeignFormat::Gzip)) => {
                Err(Failure::defect(it))
            }
            Some(ForeignFormat::Zip) => {
                Err(Failure::defect("it is a spreadsheet or an archive; save it as CSV"))
            }
            _ => Ok(()),
        }?;
        let bytes = io::Cursor::new(start).chain(file);
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let reader = Box::new(BufReader::with_capacity(1 << 16, text));
        Ok(Self {
            reader,
            count: 0,
            row_start: None,
            skipped: 0,
            peeked: None,
            after_return: false,
        })
    }

    /// The line on which the latest row starts.
    pub(super) fn row_start(&self) -> Option<u64> {
        self.row_start
    }

    pub(super) fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Counts the latest row as a blank line.
    pub(super) fn skip_row(&mut self) {
        self.skipped += 1;
    }

    /// The next row, which is then still to be read.
    pub(super) fn peek_row(&mut self) -> Result<Option<&str>, Failure> {
        self.peeked = self.next_row()?;
        Ok(self.peeked.as_deref())
    }

    /// The next line that is not blank.
    pub(super) fn next_row(&mut self) -> Result<Option<String>, Failure> {
        if self.peeked.is_some() {
            return Ok(self.peeked.take());
        }
        let first = self.count;
        loop {
            self.row_start = Some(self.count + 1);
            let Some(line) = self.next()? else { return Ok(None) };
            if !line.trim().is_empty() {
                self.skipped += self.count - first - 1;
                return Ok(Some(line));
            }
        }
    }

    /// The next line, without its end.
    pub(super) fn next(&mut self) -> Result<Option<String>, Failure> {
        let mut line = Vec::new();
        loop {
            let bytes = self.reader.fill_buf()?;
            let skipped =
                usize::from(std::mem::take(&mut self.after_return) && bytes.starts_with(b"\n"));
            let end = bytes[skipped..].iter().position(|byte| b"\r\n".contains(byte));
            let (used, is_end_of_file) =
                (end.map_or(bytes.len(), |it| skipped + it + 1), bytes.is_empty());
            line.extend(&bytes[skipped..used - usize::from(end.is_some())]);
            self.after_return = end.is_some() && bytes[used - 1] == b'\r';
            self.reader.consume(used);
            if line.len() > MAX_ROW_BYTES {
                return Err(Failure::defect(format_args!(
                    "the line passes the limit of {MAX_ROW_BYTES} bytes"
                )));
            } else if is_end_of_file && line.is_empty() {
                return Ok(None);
            } else if is_end_of_file || end.is_some() {
                self.count += 1;
                return text(line).map(Some);
            }
        }
    }

    pub(super) fn rest(mut self) -> Result<String, Failure> {
        let mut bytes = Vec::new();
        self.reader.by_ref().take(MAX_WHOLE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > MAX_WHOLE_BYTES {
            return Err(Failure::defect(format_args!(
                "it passes the limit of {MAX_WHOLE_BYTES} bytes"
            )));
        }
        Ok(text(bytes)?.replace("\r\n", "\n").replace('\r', "\n"))
    }
}

/// UTF-16 without a byte-order mark passes for UTF-8, but for its zeros.
fn text(bytes: Vec<u8>) -> Result<String, Failure> {
    String::from_utf8(bytes)
        .ok()
        .filter(|it| !it.contains('\0'))
        .ok_or_else(|| Failure::defect(NOT_TEXT))
}
