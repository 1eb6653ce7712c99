//! A profile in the terms of the model: by layer, by operator and by chip.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Profile, Step, StepKind, sum};

/// A deeper path keeps its last parts together, so that nothing recurses without limit.
const MAX_DEPTH: usize = 32;

/// The part of a training step that some work belongs to. Inference is all forward.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// The model and its loss.
    #[default]
    Forward,
    /// Forward work that is done again for the gradients.
    Recomputed,
    /// The gradients.
    Backward,
    /// Summing the gradients, and the optimiser.
    Update,
}

/// What some steps are [for](crate::Program::labelled).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Label {
    /// A path such as `encoder.layer.3/attention`, which may be empty.
    pub layer: Arc<str>,
    /// The kind of work, such as `MatMul`.
    pub operator: Arc<str>,
    /// The part of a training step.
    pub phase: Phase,
}

impl Label {
    /// A label with these fields.
    pub fn new(layer: impl Into<Arc<str>>, operator: impl Into<Arc<str>>, phase: Phase) -> Self {
        Self { layer: layer.into(), operator: operator.into(), phase }
    }

    /// For a step that was given none: the scopes of its name, and its codelet.
    fn of(step: &Step) -> Self {
        let operator = match step.kind {
            StepKind::Compute => step.codelets.first().map_or("compute", |it| &it.0),
            StepKind::Copy => "copy",
            StepKind::Host => "host transfer",
            StepKind::OffChip => "DRAM transfer",
            StepKind::Collective => &step.name,
            StepKind::Predicate | StepKind::Sync => "control",
        };
        Self::new(
            if step.kind == StepKind::Compute { &step.name } else { "" },
            operator,
            Phase::Forward,
        )
    }
}

/// Some of a profile's steps, added up over all their executions.
///
/// Chips that work side by side each count their own cycles, so the whole may have more than the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Layer {
    /// The last parts of its path, or an operator's name.
    pub name: String,
    /// The cycles in each [`Phase`], in their order.
    pub phases: [u64; 4],
    /// For each chip that it keeps busy, the cycles there.
    pub chips: BTreeMap<usize, u64>,
    /// The arithmetic of its products and convolutions, with two for each multiply-accumulate.
    pub operations: u64,
    /// Its layers and then its operators, in the order in which they first run.
    pub parts: Vec<Layer>,
    /// Cycles of single tiles: what the operations would take at the peak, and all that the steps had.
    #[serde(skip)]
    tile_cycles: [f64; 2],
}

impl Layer {
    /// The cycles of all the phases.
    pub fn cycles(&self) -> u64 {
        sum(self.phases)
    }

    /// Its rate of operations, as a share of the best that its tiles can reach for their type.
    pub fn share_of_peak(&self) -> f64 {
        self.tile_cycles[0] / self.tile_cycles[1].max(1.0)
    }

    fn add(&mut self, other: &Self) {
        for (own, other) in self.phases.iter_mut().zip(other.phases) {
            *own = own.saturating_add(other);
        }
        for (&chip, &cycles) in &other.chips {
            let own = self.chips.entry(chip).or_default();
            *own = own.saturating_add(cycles);
        }
        self.operations = self.operations.saturating_add(other.operations);
        self.tile_cycles = [0, 1].map(|at| self.tile_cycles[at] + other.tile_cycles[at]);
    }
}

/// A layer whose parts can be found by name, and by whether they are operators.
#[derive(Default)]
struct Branch<'a> {
    own: Layer,
    parts: IndexMap<(bool, &'a str), Branch<'a>>,
    /// The cycles of its dearest forward work, and the turn of that. A pipeline may send a layer its mask long before.
    dearest: (u64, usize),
}

impl Branch<'_> {
    fn finish(mut self, name: &str) -> Layer {
        self.parts.sort_by_cached_key(|key, part| (key.0, part.dearest.0 == 0, part.dearest.1));
        let is_path = self.parts.len() == 1 && self.parts.keys().all(|key| !key.0);
        let mut parts =
            Vec::from_iter(self.parts.into_iter().map(|((_, name), part)| part.finish(name)));
        match parts.pop_if(|_| is_path && !name.is_empty()) {
            Some(only) => Layer { name: format!("{name}/{}", only.name), ..only },
            None => Layer { name: name.into(), parts, ..self.own },
        }
    }
}

impl Profile {
    /// All the steps as a tree, whose branches are the paths of their labels and whose leaves are
    /// operators. A step with no label lies under the scopes of its name.
    pub fn layers(&self) -> Layer {
        let (by_label, mut root) = (self.by_label(), Branch::default());
        let has_layers = self.labels().iter().any(|it| !it.layer.is_empty());
        for (turn, (label, work)) in by_label.iter().enumerate() {
            let layer = if has_layers && label.layer.is_empty() { "(other)" } else { &label.layer };
            let path = layer.splitn(MAX_DEPTH, '/').filter(|part| !part.is_empty());
            root.own.add(work);
            path.map(|part| (false, part)).chain([(true, &*label.operator)]).fold(
                &mut root,
                |at, key| {
                    let part = at.parts.entry(key).or_default();
                    part.own.add(work);
                    if work.phases[0] > part.dearest.0 {
                        part.dearest = (work.phases[0], turn);
                    }
                    part
                },
            );
        }
        root.finish("")
    }

    /// The work of each operator in all the layers, the dearest first.
    pub fn operators(&self) -> Vec<Layer> {
        let mut all = IndexMap::<Arc<str>, Layer>::new();
        for (Label { operator, .. }, work) in self.by_label() {
            let new = Layer { name: operator.to_string(), ..Layer::default() };
            all.entry(operator).or_insert(new).add(&work);
        }
        let mut all = Vec::from_iter(all.into_values());
        all.sort_by_key(|operator| Reverse(operator.cycles()));
        all
    }

    fn by_label(&self) -> IndexMap<Label, Layer> {
        let (mut all, mut places) = (IndexMap::<Label, Layer>::new(), HashMap::new());
        let each = self.target().tiles_per_chip();
        for event in self.events().iter().filter(|event| event.executions > 0) {
            let step = &self.steps()[event.step];
            let place = *places.entry(event.label.ok_or(event.step)).or_insert_with(|| {
                let label =
                    event.label.map_or_else(|| Label::of(step), |it| self.labels()[it].clone());
                let entry = all.entry(label);
                let place = entry.index();
                entry.or_default();
                place
            });
            let (times, mut work) = (event.executions, Layer::default());
            let cycles = step.cycles.total().saturating_mul(times);
            work.phases[all.keys()[place].phase as usize] = cycles;
            work.chips.extend(
                (step.tiles.start / each..step.tiles.end.div_ceil(each)).map(|chip| (chip, cycles)),
            );
            work.operations = step.operations.saturating_mul(times);
            work.tile_cycles = [
                step.cycles_at_peak as f64 * times as f64,
                cycles as f64 * step.tiles.len() as f64,
            ];
            all[place].add(&work);
        }
        all
    }
}
