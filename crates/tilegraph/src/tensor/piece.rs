//! How a tensor's positions reach elements: a strided function onto a variable, or onto a list
//! of further pieces.

use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::MAX_ELEMENTS;
use crate::algebra::{Index, Join, Map, Meter, Part, Set, compose_uncut};

/// A concatenation copies the pieces of a part that has at most this many, and refers to any other.
const INLINED_PIECES: usize = 128;
/// Lists nested deeper than this are flattened, which bounds the recursion through them.
const MAX_DEPTH: usize = 64;

/// A variable or constant of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct VariableId {
    pub(crate) number: u32,
    pub(crate) constant: bool,
}

impl VariableId {
    pub(crate) fn index(self) -> usize {
        self.number as usize
    }
}

/// A canonical, separated function from some positions to addresses in a source.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    map: Map,
    source: Source,
}

#[derive(Clone, Debug)]
enum Source {
    Variable(VariableId),
    /// The addresses are positions of these pieces: a concatenation, or a view that strides could
    /// not carry through the next operation.
    List(Arc<List>),
}

#[derive(Debug)]
struct List {
    pieces: Vec<Piece>,
    depth: usize,
    index: OnceLock<Index>,
}

/// A piece resolved down to a variable: a canonical function from positions to its elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Leaf {
    pub(crate) variable: VariableId,
    pub(crate) map: Map,
}

pub(crate) type Leaves = SmallVec<[Leaf; 1]>;

impl From<Leaf> for Piece {
    fn from(leaf: Leaf) -> Self {
        Self { map: leaf.map.simplified(), source: Source::Variable(leaf.variable) }
    }
}

impl Piece {
    /// One piece over the positions `0..len`, which `pieces` partition.
    pub(crate) fn from_parts(mut pieces: Vec<Piece>, len: i64) -> Self {
        pieces.dedup_by(|next, last| match (&last.source, &next.source) {
            (Source::Variable(a), Source::Variable(b)) if a == b => {
                last.map.extended_by(&next.map).map(|union| last.map = union).is_some()
            }
            _ => false,
        });
        match <[Piece; 1]>::try_from(pieces) {
            Ok([only]) => only,
            Err(pieces) => Self::over(pieces, Set::run(0, len).identity()),
        }
    }

    fn over(pieces: Vec<Piece>, map: Map) -> Self {
        let depth = 1 + pieces.iter().map(Piece::depth).max().unwrap_or(0);
        let list = List { pieces, depth, index: OnceLock::new() };
        Self { map: map.simplified(), source: Source::List(Arc::new(list)) }
    }

    fn depth(&self) -> usize {
        match &self.source {
            Source::Variable(_) => 0,
            Source::List(list) => list.depth,
        }
    }

    /// The view whose positions `query` takes to this piece's. It costs a few operations for each
    /// loop: where the result is not one strided function, it is left as a composition.
    pub(crate) fn select(&self, query: &Map, meter: &Meter) -> Self {
        if let Some(map) = compose_uncut(query, &self.map) {
            return Self { map: map.simplified(), source: self.source.clone() };
        }
        let mut parts = Join::new(query, &self.map, meter);
        if let (Some(Part::Inside(map)), None) = (parts.next(), parts.next()) {
            return Self { map: map.simplified(), source: self.source.clone() };
        }
        if self.depth() < MAX_DEPTH {
            return Self::over(vec![self.clone()], query.clone());
        }
        let pieces = self.leaves(meter).into_iter().map(Piece::from).collect();
        Self::over(pieces, query.clone())
    }

    /// Joins pieces, each with the function from its share of `0..len` to its own positions.
    pub(crate) fn concat<'a>(
        parts: impl Iterator<Item = (&'a Piece, &'a Map)>,
        len: i64,
        meter: &Meter,
    ) -> Self {
        let mut list = Vec::new();
        parts.for_each(|(piece, placement)| piece.place(placement, &mut list, meter));
        Self::from_parts(list, len)
    }

    fn place(&self, placement: &Map, list: &mut Vec<Piece>, meter: &Meter) {
        let (start, shallow, trial) = (list.len(), self.depth() < MAX_DEPTH, &Meter::default());
        let mut push = |piece| {
            list.push(piece);
            let too_many = list.len() - start > INLINED_PIECES && shallow;
            if too_many { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let inlined = match &self.source {
            // Copying one level leaves the long lists below it alone, so a chain of appends gets
            // deeper only once for each full list.
            Source::List(own) if shallow && (2..=INLINED_PIECES).contains(&own.pieces.len()) => {
                Join::new(placement, &self.map, trial).inside().try_for_each(|map| {
                    own.pieces.iter().try_for_each(|piece| {
                        Join::new(&map, &piece.map, trial).inside().try_for_each(|map| {
                            push(Self { map: map.simplified(), source: piece.source.clone() })
                        })
                    })
                })
            }
            _ => self.visit(placement, trial, &mut |leaf| push(leaf.into())),
        };
        if inlined.is_break() {
            list.truncate(start);
            list.push(self.select(placement, meter));
        }
    }

    /// Calls `visit` with the leaves of `self ∘ query`. Each keeps the loops of the part of
    /// `query` that it comes from, so it is in no canonical form.
    pub(crate) fn visit(
        &self,
        query: &Map,
        meter: &Meter,
        visit: &mut dyn FnMut(Leaf) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut parts = Join::new(query, &self.map, meter).inside();
        parts.try_for_each(|map| self.source.visit(map, meter, visit))
    }

    /// Calls `visit` with each leaf of the whole piece, in no order and no canonical form.
    pub(crate) fn visit_all(
        &self,
        meter: &Meter,
        visit: &mut dyn FnMut(Leaf) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        self.source.visit(self.map.clone(), meter, visit)
    }

    /// The leaves in order of their first position, with neighbours merged where they can be.
    pub(crate) fn leaves(&self, meter: &Meter) -> Leaves {
        self.leaves_up_to(usize::MAX, meter).unwrap_or_default()
    }

    /// The one leaf of a piece that is a single strided function onto a variable. It is always
    /// found if it has one stride for each dimension of `shape`.
    pub(crate) fn only_leaf(&self, shape: &[usize], meter: &Meter) -> Option<Leaf> {
        if let Source::Variable(variable) = self.source {
            return Some(Leaf { variable, map: self.map.clone() });
        }
        // A few parts may yet merge into one.
        match self.leaves_up_to(8, meter).map(Leaves::into_inner) {
            Some(Ok([leaf])) => Some(leaf),
            _ => self.likely_leaf(shape, meter).filter(|leaf| self.agrees_with(leaf, meter)),
        }
    }

    /// The strided function through the first position and its neighbour along each dimension.
    fn likely_leaf(&self, shape: &[usize], meter: &Meter) -> Option<Leaf> {
        let element = |position| {
            let mut found = None;
            let _ = self.visit(&Set::run(position, 1).identity(), meter, &mut |leaf| {
                found = Some((leaf.variable, leaf.map.base[1]));
                ControlFlow::Break(())
            });
            found
        };
        let (variable, first) = element(0)?;
        let (mut loops, mut inside, mut reach) = (SmallVec::<[_; 8]>::new(), 1, 0i64);
        for count in shape.iter().rev().map(|&size| size as i64).filter(|&count| count > 1) {
            let stride = element(inside).filter(|next| next.0 == variable)?.1 - first;
            reach = reach.saturating_add(stride.abs().saturating_mul(count - 1));
            loops.push((count, [inside, stride]));
            inside *= count;
        }
        let leaf = || Leaf { variable, map: Map::new([0, first], loops).simplified() };
        (reach <= MAX_ELEMENTS as i64).then(leaf)
    }

    /// Whether the piece shows what a canonical leaf does, at each of the leaf's positions.
    pub(crate) fn agrees_with(&self, leaf: &Leaf, meter: &Meter) -> bool {
        let compared = self.visit(&leaf.map.image(0).identity(), meter, &mut |mine| {
            // Both functions are strided over each part.
            let same = mine.variable == leaf.variable
                && Join::new(&mine.map.inverse(), &leaf.map, meter)
                    .inside()
                    .all(|pair| pair == pair.lanes(|[address, _]| [address, address]));
            if same { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        compared.is_continue()
    }

    fn leaves_up_to(&self, limit: usize, meter: &Meter) -> Option<Leaves> {
        if let Source::Variable(variable) = self.source {
            return Some(SmallVec::from_buf([Leaf { variable, map: self.map.clone() }]));
        }
        let mut leaves = Leaves::new();
        let visited = self.visit_all(meter, &mut |Leaf { variable, map }| {
            leaves.push(Leaf { variable, map: map.simplified() });
            if leaves.len() > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        visited.continue_value()?;
        leaves.sort_unstable_by_key(|leaf| leaf.map.base[0]);
        leaves.dedup_by(|next, last| {
            last.variable == next.variable
                && last.map.extended_by(&next.map).map(|union| last.map = union).is_some()
        });
        leaves.shrink_to_fit();
        Some(leaves)
    }

    /// A cheap test that two pieces are the same function. It may miss some that are.
    pub(crate) fn is_identical(&self, other: &Self) -> bool {
        self.map == other.map
            && match (&self.source, &other.source) {
                (Source::Variable(a), Source::Variable(b)) => a == b,
                (Source::List(a), Source::List(b)) => Arc::ptr_eq(a, b),
                _ => false,
            }
    }
}

impl Source {
    fn visit(
        &self,
        map: Map,
        meter: &Meter,
        visit: &mut dyn FnMut(Leaf) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let list = match self {
            Self::Variable(variable) => return visit(Leaf { variable: *variable, map }),
            Self::List(list) => list,
        };
        if let [only] = &list.pieces[..] {
            return only.visit(&map, meter, visit);
        }
        let index = list.index.get_or_init(|| {
            let positions: Vec<Set> = list.pieces.iter().map(|piece| piece.map.image(0)).collect();
            Index::new(positions.iter())
        });
        let mut near = index.candidates(&map.image(1)).into_iter();
        near.try_for_each(|at| list.pieces[at].visit(&map, meter, visit))
    }
}

/// For each dimension, its `(count, stride)` factors, outermost first.
pub(crate) type Factors = SmallVec<[SmallVec<[(i64, i64); 2]>; 4]>;

impl Leaf {
    /// The elements that the leaf reaches, as a canonical set.
    pub(crate) fn elements(&self) -> Set {
        self.map.image(1)
    }

    /// Shares the loops of a leaf that covers a whole tensor among that tensor's dimensions, if
    /// every boundary between dimensions falls on a whole number of iterations.
    pub(crate) fn factors(&self, shape: &[usize]) -> Option<Factors> {
        let mut loops = self.map.axes.iter().rev().map(|axis| (axis.count, axis.step[1]));
        let mut factors = Factors::from_elem(SmallVec::new(), shape.len());
        let (mut count, mut stride) = (1, 0);
        for (dim, &size) in factors.iter_mut().zip(shape).rev() {
            let mut wanted = size as i64;
            while wanted > 1 {
                if count == 1 {
                    (count, stride) = loops.next()?;
                }
                let taken = wanted.min(count);
                if wanted % taken != 0 || count % taken != 0 {
                    return None;
                }
                dim.insert(0, (taken, stride));
                (wanted, count, stride) = (wanted / taken, count / taken, stride * taken);
            }
        }
        Some(factors)
    }

    /// One stride for each dimension, if that describes a leaf that covers a whole tensor.
    pub(crate) fn strides(&self, shape: &[usize]) -> Option<SmallVec<[isize; 8]>> {
        let mut loops = self.map.axes.iter().rev().map(|axis| (axis.count, axis.step[1]));
        let (mut strides, (mut count, mut stride)) = (SmallVec::from_elem(0, shape.len()), (1, 0));
        for (own, &size) in strides.iter_mut().zip(shape).rev().filter(|dim| *dim.1 > 1) {
            if count == 1 {
                (count, stride) = loops.next()?;
            }
            let size = size as i64;
            if count % size != 0 {
                return None;
            }
            (*own, count, stride) = (stride as isize, count / size, stride * size);
        }
        Some(strides)
    }
}
