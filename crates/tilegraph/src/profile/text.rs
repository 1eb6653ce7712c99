//! Numbers, names and tables for people to read.

use std::fmt::{self, Formatter};

/// A number with its thousands set apart.
pub(super) fn number(value: u64) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A number of things, such as `1 tile` or `1,472 tiles`.
pub(super) fn count(value: usize, thing: &str) -> String {
    format!("{} {thing}{}", number(value as u64), if value == 1 { "" } else { "s" })
}

pub(super) fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

pub(super) fn duration(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.2} s"),
        1e-3.. => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{:.2} us", seconds * 1e6),
    }
}

/// A name that cannot break a line or drive a terminal.
pub(super) fn printable(name: &str) -> String {
    name.replace(char::is_control, "\u{fffd}")
}

/// Writes rows as aligned columns. The last column is free text, so that long names fit.
pub(super) fn table(f: &mut Formatter<'_>, rows: &[Vec<String>]) -> fmt::Result {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let columns = rows.first().map_or(0, |row| row.len() - 1);
    let widths: Vec<usize> = (0..columns).filter_map(width).collect();
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:>width$}"));
        let line = format!("{}  {}", cells.collect::<String>(), printable(&row[columns]));
        writeln!(f, "{}", line.trim_end())
    })
}
