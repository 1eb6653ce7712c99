//! Random programs, counted again one element at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};
use tilegraph::profile::{Exchange, Tally};
use tilegraph::{DType, Field, Graph, Program, Tensor, TileMapping};

use super::{Work, copy, machine, sequence};

/// A variable's number, and an element of it.
type Element = (usize, usize);
/// A tile, and an element that it uses.
type Uses = BTreeSet<(usize, Element)>;

/// A matrix view, with the element at each position.
#[derive(Clone)]
struct View {
    tensor: Tensor,
    rows: Vec<Vec<Element>>,
}

impl View {
    fn new(tensor: tilegraph::Result<Tensor>, at: impl Fn(usize, usize) -> Element) -> Self {
        let tensor = tensor.unwrap();
        let row = |i| (0..tensor.shape()[1]).map(|j| at(i, j)).collect();
        Self { rows: (0..tensor.shape()[0]).map(row).collect(), tensor }
    }

    fn slice(&self, start: usize, end: usize) -> Self {
        Self::new(self.tensor.slice(0, start..end), |i, j| self.rows[start + i][j])
    }

    fn transposed(&self) -> Self {
        Self::new(self.tensor.transpose(), |i, j| self.rows[j][i])
    }

    fn elements(&self) -> Vec<Element> {
        self.rows.concat()
    }
}

/// What the test knows of one step.
#[derive(Default)]
struct Expected {
    is_copy: bool,
    reads: Uses,
    writes: Uses,
    /// The bytes that each tile gathers, or that a copy puts there.
    moved: BTreeMap<usize, u64>,
}

struct World {
    rng: TestRng,
    graph: Graph,
    dtype: DType,
    variables: Vec<View>,
    owners: Vec<Vec<usize>>,
}

impl World {
    fn below(&mut self, limit: usize) -> usize {
        self.rng.random_range(0..limit)
    }

    fn cuts(&mut self, len: usize, most: usize) -> Vec<usize> {
        let cuts: BTreeSet<_> = (0..self.below(most)).map(|_| self.below(len)).collect();
        cuts.into_iter().chain([0, len]).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// A variable mapped in blocks, or in runs, on random tiles.
    fn variable(&mut self, shape: [usize; 2]) -> View {
        let (number, len) = (self.variables.len(), shape[0] * shape[1]);
        let view = View::new(self.graph.add_variable(self.dtype, shape, "v"), |i, j| {
            (number, i * shape[1] + j)
        });
        let grid = if self.below(2) == 0 { shape } else { [1, len] };
        let (cuts, tiles) = (grid.map(|size| self.cuts(size, 30)), self.graph.tiles());
        let mapping = TileMapping::grid(grid, cuts, |_| self.rng.random_range(0..tiles)).unwrap();
        self.graph.set_tile_mapping(&view.tensor, &mapping).unwrap();
        let mut owners = vec![0; len];
        for tile in 0..tiles {
            mapping.intervals(tile).into_iter().for_each(|run| owners[run].fill(tile));
        }
        self.owners.push(owners);
        self.variables.push(view.clone());
        view
    }

    /// A random view of variables other than `except`.
    fn operand(&mut self, except: usize, depth: usize) -> View {
        if depth == 0 {
            let number = self.below(self.variables.len() - 1);
            return self.variables[number + usize::from(number >= except)].clone();
        }
        let view = self.operand(except, depth - 1);
        let (x, at) = (&view.tensor, &view.rows);
        let (rows, columns, step) = (at.len(), at[0].len(), 2 + self.below(2));
        match self.below(9) {
            0 | 1 => view.transposed(),
            2 => View::new(x.subsample(0, step), |i, j| at[i * step][j]),
            3 => View::new(x.reverse(1), |i, j| at[i][columns - 1 - j]),
            4 => View::new(x.repeat(0, 2), |i, j| at[i % rows][j]),
            5 => {
                let flat = view.elements();
                View::new(x.reshape([columns, rows]), |i, j| flat[i * rows + j])
            }
            6 => {
                let other = self.operand(except, depth - 1);
                let flat = [view.elements(), other.elements()].concat();
                let both = Tensor::concat([&x.flatten(), &other.tensor.flatten()], 0).unwrap();
                View::new(both.reshape([flat.len(), 1]), |i, _| flat[i])
            }
            _ => {
                let start = self.below(rows);
                view.slice(start, start + 1 + self.below(rows - start))
            }
        }
    }

    fn copy_step(&mut self) -> (Program, Expected) {
        let depth = self.below(5);
        let from = self.operand(usize::MAX, depth);
        let to = self.variable([from.rows.len(), from.rows[0].len()]);
        let mut expected = Expected { is_copy: true, ..Expected::default() };
        for (from, to) in from.elements().into_iter().zip(to.elements()) {
            expected.reads.insert((self.owner(to), from));
            expected.writes.insert((self.owner(to), to));
            *expected.moved.entry(self.owner(to)).or_default() += self.size();
        }
        (copy(&from.tensor, &to.tensor), expected)
    }

    /// Vertices that between them write, or update, all of one variable.
    fn compute_step(&mut self) -> (Program, Expected) {
        let (written, updates) = (self.below(self.variables.len()), self.below(4) == 0);
        let whole = self.variables[written].clone();
        let whole = if self.below(2) == 0 { whole } else { whole.transposed() };
        let (mut set, mut expected) = (self.graph.compute_set("work"), Expected::default());
        let common = self.operand(written, 3);
        for part in self.cuts(whole.rows.len(), 24).windows(2) {
            let (tile, depth) = (self.below(self.graph.tiles()), self.below(6));
            let views =
                [whole.slice(part[0], part[1]), self.operand(written, depth), common.clone()];
            let views = &views[..2 + self.below(2)];
            let mut fields = Vec::new();
            for (number, view) in views.iter().enumerate() {
                let (field, strided) = match (number, updates) {
                    (0, false) => (Field::output("y", self.dtype), self.below(2) == 0),
                    (0, true) => (Field::in_out("y", self.dtype), self.below(2) == 0),
                    _ => (Field::input("x", self.dtype), self.below(2) == 0),
                };
                fields.push(if strided { field.strided() } else { field });
                let uses: Uses = view.elements().into_iter().map(|e| (tile, e)).collect();
                if view.tensor.strides().is_none() || !(strided || view.tensor.is_contiguous()) {
                    let local = view.tensor.len() - self.remote(&uses).count();
                    *expected.moved.entry(tile).or_default() += local as u64 * self.size();
                }
                expected.reads.extend(uses.iter().filter(|_| number > 0 || updates));
                expected.writes.extend(uses.iter().filter(|_| number == 0));
            }
            let tensors: Vec<_> = views.iter().map(|view| &view.tensor).collect();
            set.add_vertex(tile, &Arc::new(Work { fields, cycles: 1 }), &tensors).unwrap();
        }
        (set.into(), expected)
    }

    fn size(&self) -> u64 {
        self.dtype.size() as u64
    }

    fn owner(&self, (variable, element): Element) -> usize {
        self.owners[variable][element]
    }

    fn remote<'a>(&'a self, uses: &'a Uses) -> impl Iterator<Item = (usize, Element)> {
        uses.iter().copied().filter(|&(tile, element)| self.owner(element) != tile)
    }

    /// The bytes on each tile, or chip, given one entry for each element.
    fn histogram(&self, places: impl Iterator<Item = usize>) -> Vec<u64> {
        let mut bytes = vec![0; self.graph.tiles()];
        places.for_each(|place| bytes[place] += self.size());
        bytes
    }

    fn dense(&self, tally: &Tally) -> Vec<u64> {
        (0..self.graph.tiles()).map(|tile| tally.get(tile)).collect()
    }

    /// The bytes at the users' and owners' tiles, and at the users' and owners' chips.
    fn ends(&self, uses: &Uses) -> [Vec<u64>; 4] {
        let chip = |tile| tile / self.graph.target().tiles_per_chip();
        let needed: BTreeSet<_> = self.remote(uses).map(|(_, element)| element).collect();
        let mut crossing: Uses =
            uses.iter().map(|&(tile, element)| (chip(tile), element)).collect();
        crossing.retain(|&(user, element)| user != chip(self.owner(element)));
        [
            self.histogram(self.remote(uses).map(|(tile, _)| tile)),
            self.histogram(needed.into_iter().map(|element| self.owner(element))),
            self.histogram(crossing.iter().map(|&(chip, _)| chip)),
            self.histogram(crossing.iter().map(|&(_, element)| chip(self.owner(element)))),
        ]
    }
}

/// Whether a variable is always live, and else whether it is live at step `now`.
fn liveness(steps: &[Expected], variable: usize, now: usize) -> (bool, bool) {
    let has = |uses: &Uses| uses.iter().any(|(_, element)| element.0 == variable);
    let used = |step: &&Expected| has(&step.reads) || has(&step.writes);
    let read_next = |from: usize| steps[from..].iter().find(used).is_some_and(|s| has(&s.reads));
    (read_next(0), !read_next(0) && (used(&&steps[now]) || read_next(now)))
}

fn check(seed: [u8; 32]) {
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
    let graph = machine(rng.random_range(1..4), rng.random_range(1..6));
    let dtype = [DType::U8, DType::F16, DType::F32][rng.random_range(0..3usize)];
    let mut world = World { rng, graph, dtype, variables: Vec::new(), owners: Vec::new() };
    for _ in 0..3 {
        let shape = [1 + world.below(16), 1 + world.below(16)];
        world.variable(shape);
    }
    let step = |_| if world.below(3) == 0 { world.copy_step() } else { world.compute_step() };
    let (programs, steps): (Vec<_>, Vec<_>) = (0..5).map(step).unzip();
    let executable = world.graph.compile(sequence(programs)).unwrap();
    let (profile, tiles) = (executable.profile(), world.graph.tiles());

    let mut peaks = vec![0; tiles];
    for (now, expected) in steps.iter().enumerate() {
        let (event, step) = (&profile.events()[now], &profile.steps()[now]);
        let Exchange { sent, received, link_sent, link_received, .. } = &step.inputs;
        let inputs = [received, sent, link_received, link_sent].map(|tally| world.dense(tally));
        assert_eq!(inputs, world.ends(&expected.reads), "inputs of step {now}");
        let Exchange { sent, received, link_sent, link_received, .. } = &step.outputs;
        let outputs = [sent, received, link_sent, link_received].map(|tally| world.dense(tally));
        assert_eq!(outputs, world.ends(&expected.writes), "outputs of step {now}");

        let held = |pick: fn((bool, bool)) -> bool| {
            let live = (0..world.owners.len()).filter(|&v| pick(liveness(&steps, v, now)));
            world.histogram(live.flat_map(|variable| world.owners[variable].iter().copied()))
        };
        let (always_live, temporaries) = (held(|life| life.0), held(|life| life.1));
        let [foreign, ..] = world.ends(&(&expected.reads | &expected.writes));
        let memory = profile.memory_at(now).unwrap();
        for (tile, memory) in memory.iter().enumerate() {
            let moved = expected.moved.get(&tile).copied().unwrap_or(0);
            let (copied, buffers) = if expected.is_copy {
                (moved - foreign[tile], 0)
            } else {
                (moved, moved + foreign[tile])
            };
            assert_eq!(
                [memory.always_live, memory.temporaries, memory.buffers, step.copied.get(tile)],
                [always_live[tile], temporaries[tile], buffers, copied],
                "tile {tile} at step {now}"
            );
            peaks[tile] = memory.total().max(peaks[tile]);
        }
        let totals = memory.iter().map(|memory| memory.total());
        assert_eq!(event.memory.total(), totals.clone().sum::<u64>());
        assert_eq!(Some(event.max_tile_bytes), totals.max());
    }
    assert!(profile.tiles().iter().map(|peak| peak.memory.total()).eq(peaks));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    })]

    #[test]
    fn memory_and_exchange_match_a_count_of_elements(seed: [u8; 32]) {
        check(seed);
    }
}
