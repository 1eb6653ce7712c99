//! What one step costs, and the code and state that it leaves on the tiles.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use kernels::Layout;

use super::owners::Directory;
use super::sets::disjoint;
use super::traffic::{Demands, Direction};
use super::{Cycles, Memory, Step, StepKind, Tally, sum};
use crate::Target;
use crate::algebra::Set;
use crate::compile::is_copy;
use crate::graph::Transfer;
use crate::vertex::{Access, Connection, Source, VertexRecord, VertexSet};

/// The number of the code that does local copies and gathers.
const COPY_CODE: usize = usize::MAX;

/// Costs steps, each once, and gathers what they keep on each tile for good.
pub(super) struct Accountant<'a> {
    pub(super) target: &'a Target,
    pub(super) directory: Directory<'a>,
    /// Each tile's memory that does not change during a run.
    pub(super) fixed: Vec<Memory>,
    codelets: IndexSet<&'a str>,
    /// The `(tile, codelet)` pairs whose code is counted.
    loaded: HashSet<(usize, usize)>,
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
    pub(super) fn new(target: &'a Target, directory: Directory<'a>) -> Self {
        let empty = Memory { reserved: target.figures.reserved_bytes, ..Memory::default() };
        let fixed = vec![empty; target.tiles()];
        Self { target, directory, fixed, codelets: IndexSet::new(), loaded: HashSet::new() }
    }

    /// A compute set, or the vertices of a copy.
    pub(super) fn vertices(&mut self, set: &'a VertexSet) -> Step {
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
                    self.load(work.tile, *code);
                    work.cycles = work.cycles.saturating_add(vertex.cycles);
                }
            }
            tiles.push(work);
        }
        step.codelets =
            codelets.iter().map(|(name, (_, count))| (name.to_string(), *count)).collect();
        self.exchange(&mut step, traffic);
        self.work_on_tiles(&mut step, &tiles);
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
                self.load(tile, COPY_CODE);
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

    /// Every tile follows the control program, so every tile needs the predicate.
    pub(super) fn predicate(&mut self, name: String, scalar: &Transfer) -> Step {
        let (mut step, mut traffic) = (Step::new(name, StepKind::Predicate), Traffic::default());
        let element: Vec<_> = elements(scalar).collect();
        for tile in 0..self.target.tiles() {
            traffic.inputs.add(&mut self.directory, tile, element.iter().cloned());
        }
        self.exchange(&mut step, traffic);
        step
    }

    /// A transfer over the host's link, which the busiest tile may slow down.
    pub(super) fn host(&mut self, name: String, transfer: &Transfer) -> Step {
        let mut by_variable = IndexMap::<usize, Vec<Set>>::new();
        for (variable, set) in elements(transfer) {
            by_variable.entry(variable).or_default().extend(set.separated());
        }
        let (mut shares, size) = (Vec::new(), transfer.info.dtype().size() as u64);
        for (variable, sets) in by_variable {
            let owners = self.directory.owners(variable);
            shares.extend(owners.shares(disjoint(sets, owners.meter)));
        }
        let tiles = Tally::of(shares.into_iter().map(|(tile, len)| (tile, len as u64 * size)));
        self.add_exchange_code(tiles.iter().map(|(tile, _)| tile).collect());

        let (target, host_bytes) = (self.target, transfer.bytes() as u64);
        let link = target.cycles_at(host_bytes, target.figures.host_bytes_per_second);
        let host = link.max(tiles.max().div_ceil(target.exchange_bytes_per_cycle() as u64));
        let cycles = Cycles { sync: target.global_sync_cycles(), host, ..Cycles::default() };
        Step { cycles, host_bytes, ..Step::new(name, StepKind::Host) }
    }

    pub(super) fn sync(&self, name: String) -> Step {
        let target = self.target;
        let sync =
            if target.chips() > 1 { target.global_sync_cycles() } else { target.sync_cycles() };
        Step { cycles: Cycles { sync, ..Cycles::default() }, ..Step::new(name, StepKind::Sync) }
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

    fn add_exchange_code(&mut self, mut tiles: Vec<usize>) {
        tiles.sort();
        tiles.dedup();
        let bytes = self.target.figures.exchange_code_bytes;
        tiles.into_iter().for_each(|tile| self.fixed[tile].code += bytes);
    }

    fn load(&mut self, tile: usize, code: usize) {
        if self.loaded.insert((tile, code)) {
            self.fixed[tile].code += self.target.figures.codelet_code_bytes;
        }
    }
}

/// The variables and elements of a transfer.
pub(super) fn elements(transfer: &Transfer) -> impl Iterator<Item = (usize, Set)> {
    transfer.places().map(|place| (place.variable.index(), place.elements()))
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
