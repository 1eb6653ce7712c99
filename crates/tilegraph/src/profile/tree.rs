//! A profile's layers, operators and chips as text.

use std::fmt::{self, Formatter};

use super::text::{number, percent, table};
use super::{Layer, Profile};

const PHASES: [&str; 4] = ["forward", "recomputed", "backward", "update"];
/// Without `{:#}`, the dearest layers are opened while the tree has at most this many rows.
const MAX_LAYERS: usize = 40;
const MAX_OPERATORS: usize = 10;

impl Profile {
    pub(super) fn write_layers(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let all = self.layers();
        if self.target().chips() > 1 {
            self.write_chips(f, &all)?;
        }
        if self.labels().is_empty() {
            return Ok(());
        }
        let limit = |usual| if f.alternate() { usize::MAX } else { usual };
        let operators = self.operators();
        let operators =
            Vec::from_iter(operators.iter().map(|it| (0, it)).take(limit(MAX_OPERATORS)));
        for (title, layers) in
            [("Layers", opened(&all, limit(MAX_LAYERS))), ("Operators", operators)]
        {
            writeln!(f, "\n{title}, with all their executions")?;
            write_rows(f, &all, &layers)?;
        }
        Ok(())
    }

    fn write_chips(&self, f: &mut Formatter<'_>, all: &Layer) -> fmt::Result {
        let mut rows =
            vec![["busy cycles", "of the run", "fullest tile", ""].map(String::from).to_vec()];
        for (chip, tiles) in self.tiles().chunks(self.target().tiles_per_chip()).enumerate() {
            let busy = all.chips.get(&chip).copied().unwrap_or(0);
            let fullest = tiles.iter().map(|peak| peak.memory.total()).max().unwrap_or(0);
            rows.push(vec![
                number(busy),
                percent(busy, self.cycles().total()),
                number(fullest),
                format!("chip {chip}"),
            ]);
        }
        writeln!(f, "\nChips")?;
        table(f, &rows)
    }
}

/// The rows to show, each with its depth. The top ones always are; if they are too many, the dearest.
fn opened(all: &Layer, limit: usize) -> Vec<(usize, &Layer)> {
    let mut costs = Vec::from_iter(all.parts.iter().map(Layer::cycles));
    costs.sort_unstable_by(|a, b| b.cmp(a));
    let least = costs.get(limit.saturating_mul(2)).map_or(0, |cycles| cycles.saturating_add(1));
    let shown = all.parts.iter().filter(|it| it.cycles() >= least || it.cycles() == costs[0]);
    let mut rows = Vec::from_iter(shown.take(limit.saturating_mul(2)).map(|it| (0, it, false)));
    loop {
        let closed = rows.iter().enumerate().filter(|(_, row)| !row.2 && !row.1.parts.is_empty());
        let dearest = closed.rev().max_by_key(|(_, row)| row.1.cycles());
        let Some((at, &(depth, layer, _))) =
            dearest.filter(|(_, row)| rows.len() + row.1.parts.len() <= limit)
        else {
            return rows.into_iter().map(|row| (row.0, row.1)).collect();
        };
        rows[at].2 = true;
        rows.splice(at + 1..at + 1, layer.parts.iter().map(|part| (depth + 1, part, false)));
    }
}

fn write_rows(f: &mut Formatter<'_>, all: &Layer, layers: &[(usize, &Layer)]) -> fmt::Result {
    let is_training = all.phases[1..] != [0; 3];
    let phases =
        Vec::from_iter((0..PHASES.len()).filter(|&phase| is_training && all.phases[phase] > 0));
    let heading = ["cycles", "share"].into_iter().chain(phases.iter().map(|&phase| PHASES[phase]));
    let mut rows =
        vec![Vec::from_iter(heading.chain(["operations", "of peak", ""]).map(String::from))];
    for &(depth, layer) in layers {
        let share = |cycles| if cycles > 0 { percent(cycles, all.cycles()) } else { String::new() };
        let mut row = vec![number(layer.cycles()), share(layer.cycles())];
        row.extend(phases.iter().map(|&phase| share(layer.phases[phase])));
        row.extend(match layer.operations {
            0 => <_>::default(),
            count => {
                [format!("{:.2e}", count as f64), format!("{:.1}%", 100.0 * layer.share_of_peak())]
            }
        });
        row.push(format!("{}{}", "  ".repeat(depth), layer.name));
        rows.push(row);
    }
    table(f, &rows)
}
