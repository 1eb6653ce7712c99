//! What one step costs, and the code and state that it leaves on the tiles.

use std::collections::HashSet;
use std::ops::Range;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use kernels::Layout;

use super::owners::Directory;
use super::traffic::{Demands, Direction};
use super::{Cycles, Memory, Step, StepKind, Tally, sum};
use crate::Target;
use crate::algebra::Set;
use crate::compile::{self, Compiled, Tiles, is_copy, threads};
use crate::graph::{Place, Transfer};
use crate::vertex::{Access, Connection, Source, VertexRecord, VertexSet};

/// The number of the code that does local copies and gathers.
const COPY_CODE: usize = usize::MAX;

/// Costs steps, each once, and gathers what they keep on each tile for good.
pub(super) struct Accountant<'a> {
    pub(super) target: &'a Target,
    pub(super) directory: Directory<'a>,
    /// What the steps keep on each tile, apart from their codelets' code.
    pub(super) fixed: Vec<Memory>,
    codelets: IndexSet<&'a str>,
    /// The `(tile, codelet)` pairs whose code is counted.
    loaded: HashSet<(usize, usize), RandomState>,
}

/// The demands of one step's vertices on other tiles.
#[derive(Default)]
struct Traffic {
    inputs: Demands,
    outputs: Demands,
}

/// What the vertices of one tile add up to.
#[derive(Default)]
struct Work {
    tile: usize,
    cycles: u64,
    state_words: u64,
    /// The bytes of the fields that are copied or gathered, and the runs that they come in.
    moved: u64,
    runs: u64,
    /// Those of the moved bytes that the exchange delivers, or takes, in place.
    remote: u64,
    /// The bytes of output fields that live elsewhere. In-out fields use their inputs' buffers.
    outbound: u64,
}

impl<'a> Accountant<'a> {
    pub(super) fn new(compiled: &'a Compiled) -> Self {
        let (target, directory) =
            (&*compiled.target, Directory::new(&compiled.variables, compiled.graph.meter()));
        let empty = Memory { reserved: target.figures.reserved_bytes, ..Memory::default() };
        let fixed = vec![empty; target.tiles()];
        Self { target, directory, fixed, codelets: IndexSet::new(), loaded: HashSet::default() }
    }

    /// Costs all the compiled steps, on several threads if they are many.
    pub(super) fn steps(&mut self, compiled: &'a Compiled) -> Vec<Step> {
        let shares = threads::share_out(self.target, compiled.steps.len(), |numbers| {
            let mut own = Self::new(compiled);
            let steps = Vec::from_iter(
                numbers.map(|at| (at, own.step(&compiled.steps[at], compiled.replicas))),
            );
            (steps, own.fixed, own.codelets, own.loaded)
        });
        let mut all = Vec::new();
        for (steps, fixed, codelets, loaded) in shares {
            all.extend(steps);
            for (sum, part) in self.fixed.iter_mut().zip(fixed) {
                sum.code += part.code;
                sum.vertex_state += part.vertex_state;
            }
            let numbers =
                Vec::from_iter(codelets.into_iter().map(|name| self.codelets.insert_full(name).0));
            self.loaded.extend(
                loaded
                    .into_iter()
                    .map(|(tile, code)| (tile, *numbers.get(code).unwrap_or(&COPY_CODE))),
            );
        }
        all.sort_unstable_by_key(|step| step.0);
        all.into_iter().map(|step| step.1).collect()
    }

    /// Each tile's memory that does not change during a run.
    pub(super) fn into_fixed_memory(mut self) -> Vec<Memory> {
        for (tile, _) in self.loaded {
            self.fixed[tile].code += self.target.figures.codelet_code_bytes;
        }
        self.fixed
    }

    /// One replica's part of a step, of which there are `replicas`.
    fn step(&mut self, step: &'a compile::Step, replicas: usize) -> Step {
        let parts = if step.is_sharded { replicas as u64 } else { 1 };
        if step.variables().any(|it| self.directory.variables[it.index()].is_off_chip) {
            return self.off_chip(step.set(), parts);
        }
        let whole = self.vertices(step.set());
        if parts > 1 { self.share_of(whole, parts) } else { whole }
    }

    /// A compute set, or the vertices of a copy.
    fn vertices(&mut self, set: &'a VertexSet) -> Step {
        let copy = is_copy(set);
        let kind = if copy { StepKind::Copy } else { StepKind::Compute };
        let mut step = Step::new(set.name.to_string(), kind);
        let mut vertices: Vec<&VertexRecord> = set.vertices.iter().collect();
        vertices.sort_by_key(|vertex| vertex.tile);

        let (mut traffic, mut tiles) = (Traffic::default(), Vec::new());
        let mut codelets = IndexMap::<&str, (usize, usize)>::new();
        for vertices in vertices.chunk_by(|a, b| a.tile == b.tile) {
            let mut work = Work { tile: vertices[0].tile as usize, ..Work::default() };
            for vertex in vertices {
                self.connect(set, vertex, copy, &mut traffic, &mut work);
                step.has_extents |= set.connections(vertex).iter().any(|c| c.limits.is_some());
                if !copy {
                    let name = set.codelet(vertex).name();
                    let new = || (self.codelets.insert_full(name).0, 0);
                    let (code, count) = codelets.entry(name).or_insert_with(new);
                    *count += 1;
                    self.loaded.insert((work.tile, *code));
                    work.cycles = work.cycles.saturating_add(vertex.cycles);
                }
            }
            tiles.push(work);
        }
        step.codelets =
            codelets.iter().map(|(name, (_, count))| (name.to_string(), *count)).collect();
        self.exchange(&mut step, traffic);
        self.work_on_tiles(&mut step, &tiles);
        (step.operations, step.cycles_at_peak) =
            (set.products.0.saturating_mul(2), set.products.1 as u64);
        step.tiles = match copy {
            true => self.chips_of([&step.inputs.sent, &step.inputs.received, &step.copied]),
            false => set.tiles.clone(),
        };
        step
    }

    /// Notes what one vertex reads, writes and rearranges.
    fn connect(
        &mut self,
        set: &VertexSet,
        vertex: &VertexRecord,
        copy: bool,
        traffic: &mut Traffic,
        work: &mut Work,
    ) {
        let (connections, directory, tile) =
            (set.connections(vertex), &mut self.directory, work.tile);
        work.state_words += 1 + set.args(vertex).len() as u64;
        for (field, connection) in set.fields(vertex).iter().zip(connections) {
            let layout = set.layout(connection);
            // An address, and a length or else a size and a stride for each dimension.
            work.state_words +=
                if field.contiguous { 2 } else { 1 + 2 * layout.shape().len() as u64 };
            let counts = connection.limits().iter();
            traffic.inputs.add(
                directory,
                tile,
                counts.map(|count| (count.variable.index(), Set::run(count.offset as i64, 1))),
            );
            let sets =
                || set.places(connection).map(|place| (place.variable.index(), place.elements()));
            let mut remote = 0;
            if field.access != Access::Out {
                remote = traffic.inputs.add(directory, tile, sets());
            }
            if field.access != Access::In {
                remote = traffic.outputs.add(directory, tile, sets());
            }
            if field.access == Access::Out {
                work.outbound = work.outbound.saturating_add(remote);
            }
            let runs = match connection {
                _ if copy && field.access == Access::In => {
                    runs(layout, set.layout(&connections[1]))
                }
                Connection { source: Source::Gathered { transfer, .. }, .. } if !copy => {
                    sum(transfer.moves.iter().map(|part| runs(&part.place.layout, &part.positions)))
                }
                _ => continue,
            };
            let bytes = (layout.shape().iter().product::<usize>() * field.dtype.size()) as u64;
            work.moved = work.moved.saturating_add(bytes);
            work.runs = work.runs.saturating_add(runs);
            work.remote = work.remote.saturating_add(remote);
        }
    }

    fn work_on_tiles(&mut self, step: &mut Step, tiles: &[Work]) {
        let (figures, copy) = (&self.target.figures, step.kind == StepKind::Copy);
        let (mut copied, mut buffers) = (Vec::new(), Vec::new());
        for work @ &Work { tile, .. } in tiles {
            let received = step.inputs.received.get(tile);
            // An element arrives once, so a copy's other destinations on the tile are filled locally.
            let delivered = if copy { work.remote.min(received) } else { work.remote };
            let local = work.moved.saturating_sub(delivered);
            if local > 0 {
                let cycles = self.target.copy_cycles(local, work.moved / work.runs.max(1));
                step.cycles.copy = step.cycles.copy.max(cycles);
                copied.push((tile, local));
                self.loaded.insert((tile, COPY_CODE));
            }
            if !copy {
                buffers.push((tile, sum([received, work.outbound, local])));
            }
            // A copy that the exchange does in full needs no vertex.
            if !copy || local > 0 {
                self.fixed[tile].vertex_state += work.state_words * figures.vertex_word_bytes;
                self.fixed[tile].code += figures.step_code_bytes;
            }
        }
        (step.copied, step.buffers) = (Tally::of(copied), Tally::of(buffers));
        step.compute = Tally::of(tiles.iter().map(|work| (work.tile, work.cycles)));
        step.cycles.compute = step.compute.max();
    }

    /// Each of the `tiles` follows the control program, and so needs the predicate.
    pub(super) fn predicate(&mut self, name: String, scalar: &Transfer, tiles: &Tiles) -> Step {
        let (mut step, mut traffic) = (Step::new(name, StepKind::Predicate), Traffic::default());
        let element: Vec<_> = scalar.places().map(elements).collect();
        for tile in tiles.iter().cloned().flatten() {
            traffic.inputs.add(&mut self.directory, tile, element.iter().cloned());
        }
        self.exchange(&mut step, traffic);
        Step { tiles: span(tiles), ..step }
    }

    pub(super) fn sync(&self, name: String, tiles: &Tiles) -> Step {
        let (target, tiles) = (self.target, span(tiles));
        let is_global = tiles.len() > target.tiles_per_chip();
        let sync = if is_global { target.global_sync_cycles() } else { target.sync_cycles() };
        Step {
            cycles: Cycles { sync, ..Cycles::default() },
            tiles,
            ..Step::new(name, StepKind::Sync)
        }
    }

    /// The tiles of the chips from the first to the last that has a count.
    pub(super) fn chips_of<const N: usize>(&self, tallies: [&Tally; N]) -> Range<usize> {
        let (each, ends) =
            (self.target.tiles_per_chip(), || tallies.into_iter().flat_map(Tally::ends));
        let [first, last] = [ends().min(), ends().max()].map(|tile| tile.unwrap_or(0) / each);
        first * each..(last + 1) * each
    }

    fn share_of(&self, mut step: Step, parts: u64) -> Step {
        let Cycles { copy, compute, .. } = step.cycles;
        step.cycles = Cycles {
            copy: copy.div_ceil(parts),
            compute: compute.div_ceil(parts),
            ..Cycles::default()
        };
        for it in [&mut step.inputs, &mut step.outputs] {
            for tally in [&mut it.sent, &mut it.received, &mut it.link_sent, &mut it.link_received]
            {
                *tally = tally.divided(parts);
            }
            it.count_cycles(self.target);
            step.cycles = step.cycles.plus(it.cycles);
        }
        for tally in [&mut step.copied, &mut step.compute, &mut step.buffers] {
            *tally = tally.divided(parts);
        }
        Step {
            operations: step.operations / parts,
            cycles_at_peak: step.cycles_at_peak / parts,
            ..step
        }
    }

    fn exchange(&mut self, step: &mut Step, traffic: Traffic) {
        step.inputs = traffic.inputs.exchange(&mut self.directory, self.target, Direction::ToUsers);
        step.outputs =
            traffic.outputs.exchange(&mut self.directory, self.target, Direction::ToOwners);
        for exchange in [&step.inputs, &step.outputs] {
            step.cycles = step.cycles.plus(exchange.cycles);
            let tiles = exchange.sent.iter().chain(exchange.received.iter());
            self.add_exchange_code(tiles.map(|(tile, _)| tile).collect());
        }
    }

    pub(super) fn add_exchange_code(&mut self, mut tiles: Vec<usize>) {
        tiles.sort();
        tiles.dedup();
        let bytes = self.target.figures.exchange_code_bytes;
        tiles.into_iter().for_each(|tile| self.fixed[tile].code += bytes);
    }
}

/// The variable and the elements of a place.
pub(super) fn elements(place: &Place) -> (usize, Set) {
    (place.variable.index(), place.elements())
}

fn span(tiles: &Tiles) -> Range<usize> {
    tiles.first().map_or(0, |it| it.start)..tiles.last().map_or(0, |it| it.end)
}

/// The number of runs that are contiguous at both ends of a copy between layouts of one shape.
fn runs(from: &Layout, to: &Layout) -> u64 {
    let (mut runs, mut run) = (1, Some(1));
    let strides = from.strides().iter().zip(to.strides());
    for (&size, (&from, &to)) in from.shape().iter().zip(strides).rev().filter(|(n, _)| **n > 1) {
        run = run.filter(|&run| from == run && to == run).map(|run| run * size as isize);
        runs *= if run.is_some() { 1 } else { size as u64 };
    }
    runs
}
