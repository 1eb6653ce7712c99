//! A graph of random variables, and the oracle's record of them.

use std::collections::BTreeSet;

use tilegraph::{
    CompileOptions, DType, Engine, Graph, HostRead, Program, Region, Result, Target, Tensor,
    TileMapping,
};

use crate::array::{Array, MAX_LEN, Ops, Twin, indices};
use crate::random::Rng;

pub(crate) const CHIPS: usize = 2;
pub(crate) const TILES: usize = 10;

/// A variable's number, and an element's number in it.
pub(crate) type Cell = (usize, usize);
pub(crate) type View = Twin<Cell>;

/// The value that an element starts with, which no other has.
pub(crate) fn label((variable, element): Cell) -> i32 {
    (variable * 10_000 + element + 1) as i32
}

impl View {
    pub(crate) fn cells(&self) -> &[Cell] {
        &self.array.items
    }

    pub(crate) fn labels(&self) -> Vec<i32> {
        self.cells().iter().copied().map(label).collect()
    }

    pub(crate) fn elements(&self) -> BTreeSet<Cell> {
        self.cells().iter().copied().collect()
    }

    pub(crate) fn has_aliases(&self) -> bool {
        self.elements().len() < self.len()
    }

    pub(crate) fn meets(&self, other: &Self) -> bool {
        !self.elements().is_disjoint(&other.elements())
    }
}

/// A region's positions in the order of its view.
pub(crate) fn positions(region: &Region) -> Vec<usize> {
    let (shape, strides) = (region.shape(), region.strides());
    let offset = |index: Vec<usize>| index.iter().zip(&strides).map(|(i, s)| i * s).sum::<usize>();
    indices(&shape).map(|index| region.start() + offset(index)).collect()
}

/// The tile of each position, none of which may be listed twice.
pub(crate) fn tiles_of(mapping: &TileMapping, len: usize) -> Vec<Option<usize>> {
    let mut tiles = vec![None; len];
    for (tile, region) in mapping.iter() {
        positions(region).into_iter().for_each(|at| assert_eq!(tiles[at].replace(tile), None));
    }
    tiles
}

/// A random mapping of a shape onto `0..tiles`, and the tile of each position.
pub(crate) fn random_mapping(
    rng: &mut Rng,
    shape: &[usize],
    tiles: usize,
) -> Result<(TileMapping, Vec<usize>)> {
    let len = shape.iter().product();
    if rng.one_in(3) {
        let cuts = rng.cuts(len, 6);
        let runs: Vec<_> = cuts.windows(2).map(|cut| (rng.below(tiles), cut[0]..cut[1])).collect();
        let each = runs.iter().flat_map(|(tile, run)| run.clone().map(|_| *tile)).collect();
        return Ok((TileMapping::from_intervals(len, runs.into_iter().rev())?, each));
    }
    let cuts: Vec<Vec<usize>> = shape.iter().map(|&size| rng.cuts(size, 2)).collect();
    let blocks: Vec<usize> = cuts.iter().map(|cuts| cuts.len() - 1).collect();
    let blocks = Array::from_fn(&blocks, |_| rng.below(tiles));
    let tile = |index: Vec<usize>| {
        let block =
            index.iter().zip(&cuts).map(|(at, cuts)| cuts.partition_point(|cut| cut <= at) - 1);
        blocks.get(&block.collect::<Vec<_>>())
    };
    Ok((
        TileMapping::grid(shape, &cuts, |block| blocks.get(block))?,
        indices(shape).map(tile).collect(),
    ))
}

pub(crate) struct Variable {
    pub(crate) whole: View,
    pub(crate) constant: bool,
    pub(crate) tiles: Vec<usize>,
}

/// Every variable is of type i32 and has a random mapping. Most start with their labels.
pub(crate) struct World {
    pub(crate) graph: Graph,
    pub(crate) variables: Vec<Variable>,
}

impl World {
    pub(crate) fn new() -> Result<Self> {
        let target = Target::mk2().with_chips(CHIPS)?.with_tiles_per_chip(TILES / CHIPS)?;
        Ok(Self { graph: Graph::new(target), variables: Vec::new() })
    }

    pub(crate) fn add(&mut self, rng: &mut Rng, shape: &[usize], constant: bool) -> Result<View> {
        let view = self.declare(rng, shape, constant)?;
        if !constant {
            self.graph.set_initial_value(&view.tensor, &view.labels())?;
        }
        Ok(view)
    }

    /// A variable that starts as zeros, and that the compiler is free to put in the arena.
    pub(crate) fn add_temporary(&mut self, rng: &mut Rng, shape: &[usize]) -> Result<View> {
        self.declare(rng, shape, false)
    }

    fn declare(&mut self, rng: &mut Rng, shape: &[usize], constant: bool) -> Result<View> {
        let number = self.variables.len();
        let items: Vec<Cell> =
            (0..shape.iter().product()).map(|element| (number, element)).collect();
        let (labels, name) =
            (items.iter().copied().map(label).collect::<Vec<_>>(), format!("v{number}"));
        let tensor = if constant {
            self.graph.add_constant(shape, &labels, &name)?
        } else {
            self.graph.add_variable(DType::I32, shape, &name)?
        };
        let (mapping, tiles) = random_mapping(rng, shape, TILES)?;
        self.graph.set_tile_mapping(&tensor, &mapping)?;
        let whole = Twin::new(tensor, Array { shape: shape.into(), items });
        self.variables.push(Variable { whole: whole.clone(), constant, tiles });
        Ok(whole)
    }

    /// A random chain of views. With [`Ops::All`] it may hold constants and old variables;
    /// otherwise it is a writable view of new ones.
    pub(crate) fn view(&mut self, rng: &mut Rng, ops: Ops) -> Result<View> {
        let mut view = if ops == Ops::All && !self.variables.is_empty() && !rng.one_in(3) {
            self.variables[rng.below(self.variables.len())].whole.clone()
        } else {
            let (shape, constant) = (rng.shape(), ops == Ops::All && rng.one_in(8));
            self.add(rng, &shape, constant)?
        };
        for _ in 0..rng.below(9) {
            let mut shape = view.array.shape.clone();
            if shape.is_empty() || view.len() > MAX_LEN / 3 || !rng.one_in(5) {
                view = view.step(rng, ops)?;
                continue;
            }
            let dim = rng.below(shape.len());
            shape[dim] = rng.within(0..=shape[dim] + 1);
            let mut parts = [view, self.view_of_shape(rng, &shape, ops)?];
            parts.swap(0, rng.below(2));
            view = Twin::concat(dim, &parts)?;
        }
        Ok(view)
    }

    /// Like [`view`](Self::view), with a given shape.
    pub(crate) fn view_of_shape(
        &mut self,
        rng: &mut Rng,
        shape: &[usize],
        ops: Ops,
    ) -> Result<View> {
        let len = shape.iter().product();
        if ops == Ops::All && !self.variables.is_empty() && rng.one_in(2) {
            let old = self.variables[rng.below(self.variables.len())].whole.chain(rng, ops, 3)?;
            if old.len() >= len {
                return old.window(rng, len)?.reshape(shape);
            }
        }
        let stored = if rng.one_in(2) { shape.into() } else { rng.factorisation(len) };
        let constant = ops == Ops::All && rng.one_in(5);
        self.add(rng, &stored, constant)?.chain(rng, Ops::Rearranging, 3)?.reshape(shape)
    }

    pub(crate) fn has_constant(&self, view: &View) -> bool {
        view.cells().iter().any(|cell| self.variables[cell.0].constant)
    }

    pub(crate) fn is_writable(&self, view: &View) -> bool {
        !self.has_constant(view) && !view.has_aliases()
    }

    pub(crate) fn tiles(&self, view: &View) -> Vec<Option<usize>> {
        view.cells().iter().map(|cell| Some(self.variables[cell.0].tiles[cell.1])).collect()
    }

    /// What the graph says, in the form of [`tiles`](Self::tiles).
    pub(crate) fn graph_tiles(&self, tensor: &Tensor) -> Result<Vec<Option<usize>>> {
        Ok(tiles_of(&self.graph.tile_mapping(tensor)?, tensor.len()))
    }

    pub(crate) fn engine(&self, program: impl Into<Program>) -> Result<Engine> {
        let options = CompileOptions::new().poison(true);
        Engine::with_threads(&self.graph.compile_with(program, &options)?, 1)
    }

    /// The values that `tensor` starts with.
    pub(crate) fn values(&mut self, tensor: &Tensor) -> Result<Vec<i32>> {
        let handle = self.graph.host_read(tensor, "values")?;
        self.engine(Program::sync())?.read(&handle)
    }

    /// The oracle's values for every variable, as they start.
    pub(crate) fn memory(&self) -> Vec<Vec<i32>> {
        self.variables.iter().map(|variable| variable.whole.labels()).collect()
    }

    pub(crate) fn readers(&mut self) -> Result<Readers> {
        let each = self.variables.iter().map(|v| self.graph.host_read(&v.whole.tensor, "whole"));
        each.collect::<Result<_>>().map(Readers)
    }
}

/// Reads every variable of a world.
pub(crate) struct Readers(Vec<HostRead>);

impl Readers {
    pub(crate) fn read(&self, engine: &mut Engine) -> Result<Vec<Vec<i32>>> {
        self.0.iter().map(|handle| engine.read(handle)).collect()
    }
}
