//! Reading the table.

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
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
    /// Without it, the table's memory has neither the kernels' code nor their stacks.
    tile_code_compiled: Option<bool>,
}

/// The rows of a table of benchmarks, each on a target with these `figures` changed.
pub(crate) fn read(text: &str, figures: &[(String, u64)]) -> Result<Vec<Row>> {
    let row =
        |(line, record)| Row::new(line, record, figures).with_context(|| format!("line {line}"));
    records(text, &["name", "kind", "target", "parameters"])?.into_iter().map(row).collect()
}

/// The records of a table that has these `columns`, each with its line.
pub(crate) fn records<T: DeserializeOwned>(text: &str, columns: &[&str]) -> Result<Vec<(u64, T)>> {
    // With CRLF, the reader would place each record on the line before.
    let text = text.replace("\r\n", "\n");
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(text.as_bytes());
    let headers = reader.headers()?.clone();
    for &column in columns {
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
        rows.push((line, fields.with_context(|| format!("line {line}"))?));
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
        let mut own = vec![("bytes_per_tile".into(), size.bytes_per_tile)];
        if size.tile_code_compiled == Some(false) {
            own.extend(["codelet_code_bytes", "reserved_bytes"].map(|key| (key.into(), 1)));
        }
        let target = target.with_tiles_per_chip(size.tiles)?.with_chips(size.ipus)?;
        let target = with_figures(target, &[&own, figures].concat())?;
        let problem = Problem::parse(&kind, &parameters)?;
        let [cycles, total_memory] = [cycles, total_memory].map(|n| n.filter(|&n| n > 0));
        Ok(Self { line, name, kind, machine, target, problem, cycles, total_memory })
    }
}

pub(crate) fn with_figures(target: Target, figures: &[(String, u64)]) -> Result<Target> {
    figures.iter().try_fold(target, |target, (key, number)| with_figure(&target, key, *number))
}

fn with_figure(target: &Target, key: &str, number: u64) -> Result<Target> {
    let (text, start) = (target.to_toml(), format!("{key} = "));
    let others: Vec<&str> = text.lines().filter(|line| !line.starts_with(&start)).collect();
    Ok(Target::from_toml(&format!("{start}{number}\n{}", others.join("\n")))?)
}
