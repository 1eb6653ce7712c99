//! Separated values. A stray quote would join rows without a word from a lenient parser, so this one is strict.

use super::Fields;
use super::lines::{Lines, MAX_ROW_BYTES};
use crate::error::Failure;

pub(super) struct Table {
    /// A table of one column has none, so its texts need no quotes.
    separator: Option<char>,
    columns: usize,
    places: [Option<usize>; 3],
}

impl Table {
    /// Reads the header, which shows the separator: the first that gives it the wanted fields.
    pub(super) fn new(
        lines: &mut Lines,
        separators: &[u8],
        fields: &Fields,
    ) -> Result<Self, Failure> {
        let missing =
            || Failure::defect("it is empty, but must start with the names of its columns");
        let mut header = lines.next_row()?.ok_or_else(missing)?;
        // Excel's note of the separator.
        if header.len() == 5 && header.starts_with("sep=") {
            header = lines.next_row()?.ok_or_else(missing)?;
        }
        let mut best: Option<(usize, Failure)> = None;
        for separator in separators.iter().map(|&it| char::from(it)) {
            let Ok(names) = split(header.clone(), Some(separator), &mut || Ok(None)) else {
                continue;
            };
            let (columns, separator) = (names.len(), (names.len() > 1).then_some(separator));
            match fields.places(&names) {
                Ok(places) => return Ok(Self { separator, columns, places }),
                Err(failure) if best.as_ref().is_none_or(|it| it.0 < columns) => {
                    best = Some((columns, failure))
                }
                Err(_) => {}
            }
        }
        Err(best.map_or_else(|| Failure::defect("the header has a stray quote"), |it| it.1))
    }

    /// Whether a line names the wanted fields.
    pub(super) fn is_header(line: &str, fields: &Fields) -> bool {
        let names =
            Vec::from_iter(line.split([',', ';', '\t']).map(|it| it.trim_matches('"').to_owned()));
        fields.places(&names).is_ok()
    }

    pub(super) fn next(&self, lines: &mut Lines) -> Result<Option<[Option<String>; 3]>, Failure> {
        while let Some(line) = lines.next_row()? {
            let mut cells = split(line, self.separator, &mut || lines.next())?;
            // That is how a spreadsheet saves a blank line.
            if cells.len() > 1 && cells.iter().all(|cell| cell.trim().is_empty()) {
                lines.skip_row();
                continue;
            }
            // Many programs write tabs with no quoting, and then two stray quotes would join whole rows.
            let joins_rows = |cell: &String| {
                cell.lines().skip(1).any(|it| it.matches('\t').count() + 1 == self.columns)
            };
            if self.separator == Some('\t') && cells.iter().any(joins_rows) {
                return Err(Failure::defect(
                    "a quote opens a field that swallows the next rows; put the field in quotes, and double those inside",
                ));
            }
            while cells.len() > self.columns && cells.last().is_some_and(String::is_empty) {
                cells.pop();
            }
            if cells.len() > self.columns
                || self.places[..2].iter().flatten().any(|&it| it >= cells.len())
            {
                return Err(Failure::defect(format_args!(
                    "the row has {} fields, but the header has {}; put quotes around a text that holds {:?} \
                     or a line break",
                    cells.len(),
                    self.columns,
                    self.separator.unwrap_or(',')
                )));
            }
            return Ok(Some(
                self.places.map(|place| Some(cells.get(place?).cloned().unwrap_or_default())),
            ));
        }
        Ok(None)
    }
}

/// The cells of the row that starts with `line`. A quoted cell may go on in the lines that `more` gives.
fn split(
    mut line: String,
    separator: Option<char>,
    more: &mut dyn FnMut() -> Result<Option<String>, Failure>,
) -> Result<Vec<String>, Failure> {
    let stray = || {
        Failure::defect(
            "a quote opens a field but does not end it; put the field in quotes, and double those inside",
        )
    };
    let (mut cells, mut at) = (Vec::new(), 0);
    while at <= line.len() {
        let plain_end =
            separator.and_then(|it| line[at..].find(it)).map_or(line.len(), |it| at + it);
        if !line[at..plain_end].trim_start_matches(' ').starts_with('"') {
            cells.push(line[at..plain_end].into());
            at = plain_end + 1;
            continue;
        }
        let open = at + line[at..].find('"').unwrap_or(0) + 1;
        let mut close = open;
        loop {
            match line[close..].find('"') {
                Some(next) if line[close + next + 1..].starts_with('"') => close += next + 2,
                Some(next) => break close += next,
                None if line.len() > MAX_ROW_BYTES => return Err(stray()),
                None => {
                    close = line.len();
                    line.extend(["\n", &more()?.ok_or_else(stray)?]);
                }
            }
        }
        let after = line[close + 1..].trim_start_matches(' ');
        if after.chars().next().is_none_or(|it| Some(it) == separator) {
            cells.push(line[open..close].replace("\"\"", "\""));
            at = line.len() - after.len() + 1;
        } else if close < plain_end && !line[open..close].contains('\n') {
            // A text that starts with a quotation, from a writer that quotes nothing.
            cells.push(line[at..plain_end].into());
            at = plain_end + 1;
        } else {
            return Err(stray());
        }
    }
    Ok(cells)
}
