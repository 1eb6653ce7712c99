//! Two profiles side by side.

use std::fmt::{self, Formatter};

use indexmap::IndexMap;
use serde::Serialize;

use super::text::{number, printable, table};
use super::{Layer, Profile};

/// A figure's name, and its value in each profile.
type Row = (String, [u64; 2]);

/// The figures of two profiles, paired by name. It prints as tables, with the ratio of each pair.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The machines.
    pub targets: [String; 2],
    /// Whether each fits its machine.
    pub fits: [bool; 2],
    /// The samples if both know them, the time, the cycles by kind, the exchange and the memory.
    pub totals: Vec<Row>,
    /// The cycles of each outermost layer. One that a profile lacks has 0 there.
    pub layers: Vec<Row>,
    /// The same for each operator.
    pub operators: Vec<Row>,
}

impl Profile {
    /// Sets this profile beside `other`.
    pub fn compare(&self, other: &Self) -> Comparison {
        let both = [self, other];
        let cycles =
            |layers: Vec<Layer>| layers.iter().map(|it| (it.name.clone(), it.cycles())).collect();
        Comparison {
            targets: both.map(Self::machine),
            fits: both.map(Self::fits),
            totals: throughput(both)
                .into_iter()
                .flatten()
                .chain(paired(both.map(Self::totals)))
                .collect(),
            layers: paired(both.map(|it| cycles(outermost(it.layers())))),
            operators: paired(both.map(|it| cycles(it.operators()))),
        }
    }

    fn totals(&self) -> Vec<(String, u64)> {
        let (cycles, fullest) = (self.cycles(), self.max_tile_memory());
        let mut rows = vec![
            ("nanoseconds".into(), (self.seconds() * 1e9).round() as u64),
            ("cycles".into(), cycles.total()),
        ];
        rows.extend(cycles.kinds().map(|(kind, part)| (format!("cycles: {kind}"), part)));
        rows.push(("bytes on the fullest tile".into(), fullest.total()));
        rows.extend(
            fullest
                .kinds()
                .map(|(kind, part)| (format!("bytes on the fullest tile: {kind}"), part)),
        );
        let bytes = [
            ("on all tiles", self.total_memory().total()),
            ("off chip", self.off_chip_bytes()),
            ("exchanged", self.exchange_bytes()),
            ("over links", self.link_bytes()),
        ];
        rows.extend(bytes.map(|(which, bytes)| (format!("bytes {which}"), bytes)));
        rows
    }
}

/// Two profiles may cover different numbers of samples, and their times alone would then mislead.
fn throughput(both: [&Profile; 2]) -> Option<[Row; 2]> {
    let [first, second] = both.map(|it| Some((it.samples()? as u64, it.samples_per_second()?)));
    let both = [first?, second?];
    let each = both.map(|(_, rate)| (1e9 / rate).round() as u64);
    Some([("samples".into(), both.map(|it| it.0)), ("nanoseconds for each sample".into(), each)])
}

/// The parts of the whole, with any that holds most of it replaced by its own parts.
fn outermost(all: Layer) -> Vec<Layer> {
    let (most, mut layers) = (all.cycles() / 2, all.parts);
    while let Some(at) = layers
        .iter()
        .position(|it| it.cycles() > most && it.parts.iter().any(|part| !part.parts.is_empty()))
    {
        let Layer { name, mut parts, .. } = layers.remove(at);
        parts.iter_mut().for_each(|part| part.name = format!("{name}/{}", part.name));
        layers.splice(at..at, parts);
    }
    layers
}

fn paired(sides: [Vec<(String, u64)>; 2]) -> Vec<Row> {
    let mut rows = IndexMap::<String, [u64; 2]>::new();
    for (side, figures) in sides.into_iter().enumerate() {
        for (name, value) in figures {
            let sum = &mut rows.entry(name).or_default()[side];
            *sum = sum.saturating_add(value);
        }
    }
    rows.into_iter().filter(|row| row.1 != [0; 2]).collect()
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for ((side, target), fits) in ["A", "B"].iter().zip(&self.targets).zip(self.fits) {
            writeln!(
                f,
                "{side}: {}, which it {}",
                printable(target),
                if fits { "fits" } else { "does not fit" }
            )?;
        }
        let tables = [
            ("Totals", &self.totals),
            ("Cycles by layer", &self.layers),
            ("Cycles by operator", &self.operators),
        ];
        for (title, figures) in tables {
            let mut rows = vec![["A", "B", "B / A", ""].map(String::from).to_vec()];
            for (name, [a, b]) in figures {
                let ratio =
                    if *a > 0 { format!("{:.2}", *b as f64 / *a as f64) } else { String::new() };
                rows.push(vec![number(*a), number(*b), ratio, name.clone()]);
            }
            writeln!(f, "\n{title}")?;
            table(f, &rows)?;
        }
        writeln!(f, "\nBytes and cycles are modelled, not measured on hardware.")
    }
}
