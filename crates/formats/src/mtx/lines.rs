//! Numbered lines, however they end.

use std::borrow::Cow;
use std::io::BufRead;

use super::{Defect, Failure};

/// No more of a line is kept, so that a file with no line ends cannot fill the memory.
pub(super) const MAX_LINE: usize = 1 << 20;

pub(super) struct Lines<R> {
    reader: R,
    line: Vec<u8>,
    number: u64,
    after_carriage_return: bool,
}

impl<R: BufRead> Lines<R> {
    pub(super) fn new(reader: R) -> Self {
        Self { reader, line: Vec::new(), number: 0, after_carriage_return: false }
    }

    /// The number of the last line that was read, from 1, or 0 if there was none.
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    /// The next line. Comments come in any encoding, so what is not UTF-8 is replaced.
    pub(super) fn next_line(&mut self) -> Result<Option<Cow<'_, str>>, Failure> {
        Ok(self.advance()?.then(|| String::from_utf8_lossy(&self.line)))
    }

    /// The next line that has more than spaces and a comment, without the comment.
    pub(super) fn next_data(&mut self) -> Result<Option<Cow<'_, str>>, Failure> {
        while self.advance()? {
            let end = self.line.iter().position(|&byte| byte == b'%').unwrap_or(self.line.len());
            let data = self.line[..end].trim_ascii();
            if data.first().is_some_and(u8::is_ascii_digit)
                || !String::from_utf8_lossy(data).trim().is_empty()
            {
                return Ok(Some(String::from_utf8_lossy(&self.line[..end])));
            }
        }
        Ok(None)
    }

    fn advance(&mut self) -> Result<bool, Failure> {
        self.line.clear();
        if self.after_carriage_return && self.reader.fill_buf()?.starts_with(b"\n") {
            self.reader.consume(1);
        }
        if self.reader.fill_buf()?.is_empty() {
            return Ok(false);
        }
        self.number += 1;
        loop {
            let buffer = self.reader.fill_buf()?;
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            self.line.extend(&buffer[..end.unwrap_or(buffer.len())]);
            if self.line.len() > MAX_LINE {
                return Err(Defect::LongLine.into());
            }
            self.after_carriage_return = end.is_some_and(|end| buffer[end] == b'\r');
            let used = end.map_or(buffer.len(), |end| end + 1);
            self.reader.consume(used);
            if end.is_some() || used == 0 {
                return Ok(true);
            }
        }
    }
}
