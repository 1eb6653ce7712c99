//! Reading the table.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use tilegraph::Target;

use crate::problems::Problem;

/// One benchmark, and the figures recorded for it, if any.
pub(crate) struct Row {
    pub(crate) line: u64,
    pub(crate) name: String,
    pub(crate) kind: String,
    /// The table's own name for the machine.
    pub(crate) machine: String,
    pub(crate) target: Target,
    pub(crate) problem: Problem,
    pub(crate) cycles: Option<u64>,
    pub(crate) total_memory: Option<u64>,
}

#[derive(Deserialize)]
struct Record {
    name: String,
    kind: String,
    target: String,
    parameters: String,
    cycles: Option<u64>,
    total_memory: Option<u64>,
}

/// The parameters that every kind has.
#[derive(Deserialize)]
struct Size {
    ipus: usize,
    /// On each IPU.
    tiles: usize,
    bytes_per_tile: u64,
}

/// The rows of a file, each on a target with these `figures` changed.
pub(crate) fn read(path: &Path, figures: &[(String, u64)]) -> Result<Vec<Row>> {
    // With CRLF, the reader would place each record on the line before.
    let text = std::fs::read_to_string(path)?.replace("\r\n", "\n");
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(text.as_bytes());
    let headers = reader.headers()?.clone();
    for column in ["name", "kind", "target", "parameters"] {
        ensure!(headers.iter().any(|name| name == column), "line 1: there is no column `{column}`");
    }
    let mut rows = Vec::new();
    for record in reader.records() {
        let record = record?;
        let line = record.position().map_or(0, csv::Position::line);
        let fields = record.deserialize(Some(&headers)).map_err(|error| match error.kind() {
            csv::ErrorKind::Deserialize { err, .. } => {
                let column = err.field().and_then(|field| headers.get(field as usize));
                anyhow!("`{}`: {}", column.unwrap_or("a column"), err.kind())
            }
            _ => error.into(),
        });
        let row = fields.and_then(|fields| Row::new(line, fields, figures));
        rows.push(row.with_context(|| format!("line {line}"))?);
    }
    ensure!(!rows.is_empty(), "it has no rows");
    Ok(rows)
}

impl Row {
    fn new(line: u64, record: Record, figures: &[(String, u64)]) -> Result<Self> {
        let Record { name, kind, target: machine, parameters, cycles, total_memory } = record;
        let size: Size = serde_json::from_str(&parameters).context("`parameters`")?;
        let target = match machine.as_str() {
            "IpuModel1" => Target::mk1(),
            "IpuModel2" => Target::mk2(),
            name => name.parse()?,
        };
        let mut target = target.with_tiles_per_chip(size.tiles)?.with_chips(size.ipus)?;
        target = with_figure(&target, "bytes_per_tile", size.bytes_per_tile)?;
        for (key, number) in figures {
            target = with_figure(&target, key, *number)?;
        }
        let problem = Problem::parse(&kind, &parameters)?;
        let [cycles, total_memory] = [cycles, total_memory].map(|n| n.filter(|&n| n > 0));
        Ok(Self { line, name, kind, machine, target, problem, cycles, total_memory })
    }
}

fn with_figure(target: &Target, key: &str, number: u64) -> Result<Target> {
    let (text, start) = (target.to_toml(), format!("{key} = "));
    let others: Vec<&str> = text.lines().filter(|line| !line.starts_with(&start)).collect();
    Ok(Target::from_toml(&format!("{start}{number}\n{}", others.join("\n")))?)
}
