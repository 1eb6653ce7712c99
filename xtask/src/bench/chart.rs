//! Draws the README's chart from the table in `docs/performance.md`, so that a figure has one home.

use std::fmt::Write;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::process;

const PAGE: &str = "docs/performance.md";
const CHART: &str = "docs/images/speed.svg";

const WIDTH: f64 = 760.0;
const ROW: f64 = 19.0;
const MARGIN: f64 = 52.0;
/// Where the ratio 1 lies, and the distance to 2.
const LEVEL: f64 = 440.0;
const DOUBLING: f64 = 100.0;

/// A row of the table.
#[derive(Debug, PartialEq)]
struct Bar<'a> {
    workload: &'a str,
    peer: &'a str,
    speed: f64,
    range: [f64; 2],
}

pub(crate) fn run() -> Result<()> {
    Ok(fs::write(process::root().join(CHART), from_page()?)?)
}

fn from_page() -> Result<String> {
    draw(&bars(&fs::read_to_string(process::root().join(PAGE))?)?)
}

/// The rows of the first table, whose columns include `peer` and `speed`.
fn bars(page: &str) -> Result<Vec<Bar<'_>>> {
    let is_row = |line: &&str| line.starts_with('|');
    let rows = page.lines().skip_while(|line| !is_row(line)).take_while(is_row);
    let mut rows = rows.map(|row| Vec::from_iter(row.split('|').skip(1).map(str::trim)));
    let header = rows.next().with_context(|| format!("{PAGE} has no table"))?;
    let column = |name| {
        let found = header.iter().position(|&heading| heading == name);
        found.with_context(|| format!("the first table of {PAGE} has no column `{name}`"))
    };
    let (peer, speed) = (column("peer")?, column("speed")?);
    let mut bars = Vec::new();
    for cells in rows.skip(1) {
        ensure!(cells.len() == header.len(), "{cells:?} does not match the table's header");
        let numbers = cells[speed].split(|c: char| !c.is_ascii_digit() && c != '.');
        let [speed, least, most] = Vec::from_iter(numbers.flat_map(str::parse))[..] else {
            anyhow::bail!("`{}` should read like `1.20 (1.10–1.30)`", cells[speed]);
        };
        let workload = cells[0].trim_matches('`');
        bars.push(Bar { workload, peer: cells[peer], speed, range: [least, most] });
    }
    Ok(bars)
}

fn draw(bars: &[Bar<'_>]) -> Result<String> {
    let x = |ratio: f64| (LEVEL + DOUBLING * ratio.log2()).clamp(LEVEL - DOUBLING, WIDTH - 40.0);
    let bottom = MARGIN + ROW * bars.len() as f64;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' font-size='12' \
         font-family='sans-serif' fill='#222'>\n<rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='12' y='20' font-size='14'>tilegraph's speed as a multiple of the fastest peer's, \
         on two threads. Lines span single rounds.</text>\n",
        bottom + 10.0
    );
    for ratio in [0.5, 1.0, 2.0, 4.0] {
        let (x, top, colour) = (x(ratio), MARGIN - 4.0, if ratio == 1.0 { "#222" } else { "#ddd" });
        writeln!(svg, "<path d='M{x} {top}V{bottom}' stroke='{colour}'/>")?;
        writeln!(svg, "<text x='{x}' y='{}' text-anchor='middle'>{ratio}x</text>", top - 5.0)?;
    }
    for (row, &Bar { workload, peer, speed, range }) in bars.iter().enumerate() {
        let y = MARGIN + ROW * (row as f64 + 0.5);
        let (end, [least, most], text) = (x(speed), range.map(x), y + 4.0);
        let colour = if speed < 1.0 { "#d9730d" } else { "#3b82c4" };
        writeln!(
            svg,
            "<text x='12' y='{text}'>{workload}</text>\
             <text x='180' y='{text}' fill='#666'>{peer}</text>\
             <path d='M{LEVEL} {y}H{end:.1}' stroke='{colour}' stroke-width='13'/>\
             <path d='M{least:.1} {y}H{most:.1}' stroke='#222'/>\
             <text x='{:.1}' y='{text}'>{speed:.2}</text>",
            most.max(LEVEL) + 6.0
        )?;
    }
    Ok(svg + "</svg>\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_table_is_read() {
        let page =
            "# Speed\n| w | peer | speed |\n|-|-|-|\n| `a` | B | 0.90 (0.80–1.25) |\n\n| x |\n";
        let bar = Bar { workload: "a", peer: "B", speed: 0.9, range: [0.8, 1.25] };
        assert_eq!(bars(page).unwrap(), [bar]);
    }

    #[test]
    fn the_chart_shows_the_table() {
        let chart = fs::read_to_string(process::root().join(CHART)).unwrap();
        assert!(chart == from_page().unwrap(), "{CHART} is stale; run `cargo xtask chart`");
    }
}
