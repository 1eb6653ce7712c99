//! The device model beside published timings of real IPUs.

mod models;
mod networks;
mod products;

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tilegraph::{Profile, Target};

use crate::agreement::Agreement;
use crate::{Args, on_all_cores, table};

/// For each kind of row that is judged: the most error at the median, and the greatest factor.
const REQUIRED: [(&str, f64, f64); 2] = [("dense", 0.10, 1.5), ("model", 0.25, 1.6)];

/// A row of a table of timings.
trait Timed: DeserializeOwned + Sync {
    fn name(&self) -> &str;
    fn compare(&self, figures: &[(String, u64)]) -> Result<Outcome>;
}

/// What the model says of a row.
struct Outcome {
    kind: String,
    profile: Profile,
    /// Products or samples in a second: ours, and the published figure if there is one.
    rates: (f64, Option<f64>),
    /// Whether the row is known to fit its machine.
    must_fit: bool,
}

impl Outcome {
    fn ratio(&self) -> Option<f64> {
        Some(self.rates.0 / self.rates.1?)
    }

    fn to_json(&self, name: &str) -> Value {
        json!({
            "name": name,
            "kind": self.kind,
            "per_second": self.rates.0,
            "published_per_second": self.rates.1,
            "fits": self.profile.fits(),
            "cycles_by_kind": self.profile.cycles(),
            "fullest_tile": self.profile.max_tile_memory(),
            "operators": self.profile.operators(),
        })
    }
}

/// Compares the table in `text`, unless it is not of timings.
pub(crate) fn run(text: &str, args: &Args, out: &mut dyn Write) -> Option<Result<()>> {
    let has = |column: &str| {
        text.lines().next().is_some_and(|it| it.split(',').any(|name| name.trim() == column))
    };
    if has("samples_per_second") {
        return Some(compare::<models::Row>(text, args, out));
    }
    has("seconds").then(|| compare::<products::Row>(text, args, out))
}

fn compare<Row: Timed>(text: &str, args: &Args, out: &mut dyn Write) -> Result<()> {
    let mut rows = table::records::<Row>(text, &["name", "machine"])?;
    rows.retain(|(_, row)| args.selects(row.name()));
    let outcomes = on_all_cores(&rows, |(line, row)| {
        let outcome =
            row.compare(&args.set).with_context(|| format!("line {line}: `{}`", row.name()))?;
        args.keep(row.name(), &outcome.profile).map(|()| outcome)
    })?;
    let named = || rows.iter().map(|row| row.1.name()).zip(&outcomes);
    if args.json {
        return Ok(named().try_for_each(|(name, it)| writeln!(out, "{}", it.to_json(name)))?);
    }
    let width = named().map(|row| row.0.chars().count()).fold("name".len(), usize::max);
    if !args.check {
        writeln!(
            out,
            "{:width$} {:>12} {:>12} {:>6} {:>13}",
            "name", "per second", "published", "ratio", "fullest tile"
        )?;
    }
    for (name, it) in named().filter(|_| !args.check) {
        let [published, ratio] = [(it.rates.1, 0), (it.ratio(), 2)]
            .map(|(figure, places)| figure.map_or("-".into(), |it| format!("{it:.places$}")));
        let capacity = it.profile.target().bytes_per_tile().unwrap_or(usize::MAX) as f64;
        let fullest = 100.0 * it.profile.max_tile_memory().total() as f64 / capacity;
        writeln!(
            out,
            "{name:width$} {:12.0} {published:>12} {ratio:>6} {fullest:12.1}%",
            it.rates.0
        )?;
    }

    let mut kinds = Vec::from_iter(outcomes.iter().map(|it| &*it.kind));
    kinds.sort_unstable();
    kinds.dedup();
    let (mut words, mut passed) = (Vec::new(), true);
    for kind in kinds {
        let ratios = outcomes.iter().filter(|it| it.kind == kind).filter_map(Outcome::ratio);
        let Some(Agreement { rows, median_ratio, median_error, worst, .. }) = Agreement::of(ratios)
        else {
            continue;
        };
        let limits = REQUIRED.iter().find(|it| it.0 == kind);
        passed &= limits.is_none_or(|it| median_error <= it.1 && worst <= it.2);
        words.push(format!(
            "{rows} {kind} rows run at {median_ratio:.2} of the published rate, and differ by {:.1}% at the median and {worst:.2}x at worst{}",
            100.0 * median_error,
            limits.map(|it| format!(" (limits {:.0}% and {}x)", 100.0 * it.1, it.2)).unwrap_or_default()
        ));
    }
    let shipped =
        Vec::from_iter(outcomes.iter().filter(|it| it.must_fit).map(|it| it.profile.fits()));
    let fitting = shipped.iter().filter(|&&fits| fits).count();
    words.extend(
        (!shipped.is_empty()).then(|| format!("{fitting} of {} configurations fit", shipped.len())),
    );
    let words = words.join(if args.check { "; " } else { "\n" });
    ensure!(!args.check || passed && fitting == shipped.len(), words);
    Ok(writeln!(out, "{}{words}", if args.check { "" } else { "\n" })?)
}

/// The chip of a machine as its source names it, with some `figures` changed. No name means a Mk2.
fn chip_of(machine: &str, figures: &[(String, u64)]) -> Result<Target> {
    let target = match machine.to_lowercase().split([' ', '-']).next().unwrap_or_default() {
        "bow" => Target::bow(),
        "c600" => Target::c600(),
        "" | "ipu" | "mk2" => Target::mk2(),
        _ => bail!("the machine `{machine}` is no Bow, C600 or IPU-POD"),
    };
    table::with_figures(target, figures)
}
