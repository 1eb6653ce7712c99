//! What in a profile is worth a look.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::text::{count, number, percent, printable};
use super::{BlockKind, Profile, Step, StepKind};

/// A step is reported if at least one part in this many of all the cycles is at stake.
const NOTABLE: u64 = 50;
/// The most findings about steps.
const MAX_STEP_FINDINGS: usize = 10;

/// What a finding is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// A tile needs more memory than it has.
    Overflow,
    /// A tile is over half full, and holds more than twice the mean of its chip.
    MemoryImbalance,
    /// A step's slowest tile computes for more than twice the mean over the tiles that it may use.
    ComputeImbalance,
    /// A step's busiest tile exchanges more than twice the mean over the tiles that it may use.
    ExchangeImbalance,
    /// A copy, which only rearranges data.
    Rearrangement,
    /// Fields that are gathered because their tensors are not laid out as the codelet wants.
    Gather,
    /// Of chips that work side by side, the busiest has a quarter more to do than the mean.
    ChipImbalance,
}

/// Something that wastes memory, or at least 2% of the cycles.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// What it is about.
    pub kind: FindingKind,
    /// The number of the step concerned, if there is one.
    pub step: Option<usize>,
    /// The most cycles that putting it right could save.
    pub cycles: u64,
    /// The facts, and what to try.
    pub message: String,
}

pub(super) fn find(profile: &Profile) -> Vec<Finding> {
    let total = profile.cycles().total();
    let mut findings = Vec::new();
    for (at, step) in profile.steps().iter().enumerate() {
        for (kind, cycles) in waste(profile, step) {
            let cycles = cycles.saturating_mul(step.executions);
            if cycles > 0 && cycles >= total / NOTABLE {
                let (name, share) = (printable(&step.name), percent(cycles, total));
                let message = format!("`{name}` {}", explain(step, kind, &share));
                findings.push(Finding { kind, step: Some(at), cycles, message });
            }
        }
    }
    findings.extend(of_chips(profile));
    findings.sort_by_key(|finding| Reverse(finding.cycles));
    findings.dedup_by(|a, b| a.message == b.message);
    findings.truncate(MAX_STEP_FINDINGS);
    findings.splice(0..0, of_memory(profile));
    findings
}

fn of_chips(profile: &Profile) -> Option<Finding> {
    profile.blocks().iter().find(|block| block.kind == BlockKind::Parallel)?;
    let (busy, total) = (profile.layers().chips, profile.cycles().total());
    let (chip, &most) = busy.iter().rev().max_by_key(|chip| chip.1)?;
    let mean = super::sum(busy.values().copied()) / profile.target().chips() as u64;
    let message = format!(
        "chip {chip} works for {} of the run, and the mean chip for {}; move layers to the others",
        percent(most, total),
        percent(mean, total)
    );
    (most / 5 * 4 > mean).then(|| Finding {
        kind: FindingKind::ChipImbalance,
        step: None,
        cycles: most - mean,
        message,
    })
}

fn of_memory(profile: &Profile) -> Vec<Finding> {
    let Some(capacity) = profile.target().bytes_per_tile() else { return Vec::new() };
    let (tile, bytes) = (profile.fullest_tile(), profile.max_tile_memory().total());
    let step = profile.tiles()[tile].event.map(|event| profile.events()[event].step);
    let finding = |kind, message| Finding { kind, step, cycles: 0, message };
    let mut findings = Vec::new();
    findings.extend(profile.overflow().map(|o| finding(FindingKind::Overflow, o.headline())));
    let each = profile.target().tiles_per_chip();
    let chip = profile.tiles()[tile / each * each..][..each].iter();
    let mean = super::sum(chip.map(|peak| peak.memory.total())) / each as u64;
    if bytes > capacity as u64 / 2 && bytes / 2 > mean {
        let (bytes, mean) = (number(bytes), number(mean));
        let mut message = format!("tile {tile} holds {bytes} bytes, against a mean of {mean}");
        if let Some((variable, bytes)) = profile.variables_on(tile).first() {
            message += &format!("; {} of them are `{}`", number(*bytes), printable(&variable.name));
        }
        findings.push(finding(FindingKind::MemoryImbalance, message));
    }
    findings
}

/// The cycles of one execution that each kind of finding accounts for.
fn waste(profile: &Profile, step: &Step) -> Vec<(FindingKind, u64)> {
    let target = profile.target();
    let above_mean = |most: u64, total: u64| {
        let mean = total.div_ceil(step.tiles.len().max(1) as u64);
        if most / 2 > mean { most - mean } else { 0 }
    };
    match step.kind {
        StepKind::Copy if step.link_bytes() == 0 => {
            vec![(FindingKind::Rearrangement, step.cycles.total())]
        }
        // On the host a tile is only a piece of work, and few pieces are no fault.
        StepKind::Compute if !target.has_exchange() => {
            vec![(FindingKind::Gather, step.cycles.copy)]
        }
        StepKind::Compute => {
            let uneven = [&step.inputs, &step.outputs].map(|exchange| {
                above_mean(
                    exchange.sent.max().max(exchange.received.max()),
                    exchange.received.total(),
                )
            });
            let uneven = super::sum(uneven) / target.exchange_bytes_per_cycle() as u64;
            vec![
                (
                    FindingKind::ComputeImbalance,
                    above_mean(step.compute.max(), step.compute.total()),
                ),
                (FindingKind::ExchangeImbalance, uneven),
                (FindingKind::Gather, step.cycles.copy),
            ]
        }
        _ => Vec::new(),
    }
}

fn explain(step: &Step, kind: FindingKind, share: &str) -> String {
    let tiles = step.tiles.len().max(1);
    match kind {
        FindingKind::ComputeImbalance => format!(
            "computes on {} of {}, the slowest for {} cycles against a mean of {}; spreading the \
             work could save {share} of the run",
            number(step.compute.count_nonzero() as u64),
            count(tiles, "tile"),
            number(step.compute.max()),
            number(step.compute.total().div_ceil(tiles as u64)),
        ),
        FindingKind::ExchangeImbalance => {
            let ends = [&step.inputs, &step.outputs].into_iter().flat_map(|exchange| {
                let sent = exchange.sent.iter().map(|(tile, bytes)| (bytes, Reverse(tile), "send"));
                sent.chain(
                    exchange.received.iter().map(|(tile, bytes)| (bytes, Reverse(tile), "receive")),
                )
            });
            let (bytes, Reverse(tile), verb) = ends.max().unwrap_or_default();
            format!(
                "waits for tile {tile} to {verb} {} bytes; spreading its operands could save \
                 {share} of the run",
                number(bytes),
            )
        }
        FindingKind::Gather => format!(
            "spends {share} of the run gathering {} bytes for its fields; lay the tensors out as \
             the codelet wants, or make the fields strided",
            number(step.copied.total()),
        ),
        _ => format!(
            "spends {share} of the run rearranging {} bytes between tiles and {} within them; \
             make the tensor in the layout that its user wants",
            number(step.exchange_bytes()),
            number(step.copied.total()),
        ),
    }
}
