//! Loop nests that carry affine functions of their indices.

use std::cmp::Reverse;

use smallvec::SmallVec;

/// One loop: a count of at least 2, and what each iteration adds to each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis<const LANES: usize> {
    pub(crate) count: i64,
    pub(crate) step: [i64; LANES],
}

/// The points `base + Σ index × step` of a loop nest, each a tuple of `LANES` integers.
///
/// It is a set: the order and direction of the axes mean nothing. It is never empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Nest<const LANES: usize> {
    pub(crate) base: [i64; LANES],
    pub(crate) axes: SmallVec<[Axis<LANES>; 4]>,
}

/// A strided set of integers.
pub(crate) type Set = Nest<1>;

/// A strided function from lane 0 to lane 1, such as from positions to addresses.
pub(crate) type Map = Nest<2>;

impl<const LANES: usize> Nest<LANES> {
    /// A nest of the given `(count, step)` loops, none of which may be empty.
    pub(crate) fn new(
        base: [i64; LANES],
        loops: impl IntoIterator<Item = (i64, [i64; LANES])>,
    ) -> Self {
        let axes = loops.into_iter().filter(|&(count, _)| count > 1);
        Self { base, axes: axes.map(|(count, step)| Axis { count, step }).collect() }
    }

    /// The number of iterations.
    pub(crate) fn len(&self) -> i64 {
        self.axes.iter().map(|axis| axis.count).product()
    }

    /// The least and the greatest value of a lane.
    pub(crate) fn bounds(&self, lane: usize) -> (i64, i64) {
        let ends = self.axes.iter().map(|axis| (axis.count - 1) * axis.step[lane]);
        let base = self.base[lane];
        ends.fold((base, base), |(low, high), end| (low + end.min(0), high + end.max(0)))
    }

    /// The same loops carrying a linear selection of the lanes.
    pub(crate) fn lanes<const N: usize>(&self, pick: impl Fn([i64; LANES]) -> [i64; N]) -> Nest<N> {
        let axes = self.axes.iter().map(|axis| Axis { count: axis.count, step: pick(axis.step) });
        Nest { base: pick(self.base), axes: axes.collect() }
    }

    /// Turns the loops so that `lane` ascends along each, and puts its longest step outermost.
    pub(crate) fn sorted_by(mut self, lane: usize) -> Self {
        for axis in self.axes.iter_mut().filter(|axis| axis.step[lane] < 0) {
            for (base, step) in self.base.iter_mut().zip(&mut axis.step) {
                *base += (axis.count - 1) * *step;
                *step = -*step;
            }
        }
        self.axes.sort_by_key(|axis| Reverse(axis.step[lane]));
        self
    }

    /// The canonical form: sorted by lane 0, with loops that continue each other merged.
    pub(crate) fn simplified(self) -> Self {
        let mut nest = self.sorted_by(0);
        for inner in (1..nest.axes.len()).rev() {
            let Axis { count, step } = nest.axes[inner];
            let outer = &mut nest.axes[inner - 1];
            if outer.step == step.map(|step| step * count) {
                *outer = Axis { count: outer.count * count, step };
                nest.axes.remove(inner);
            }
        }
        nest
    }

    /// The values that a lane takes, in canonical form. Loops that repeat them are dropped.
    pub(crate) fn image(&self, lane: usize) -> Set {
        let mut set = self.lanes(|lanes| [lanes[lane]]);
        set.axes.retain(|axis| axis.step != [0]);
        set.simplified()
    }

    /// The iterations `start..end` of one loop.
    pub(crate) fn slice(&self, axis: usize, start: i64, end: i64) -> Self {
        let mut part = self.clone();
        for (base, step) in part.base.iter_mut().zip(self.axes[axis].step) {
            *base += start * step;
        }
        part.axes[axis].count = end - start;
        if end - start == 1 {
            part.axes.remove(axis);
        }
        part
    }

    /// One nest for each iteration of one loop.
    pub(crate) fn unroll(&self, axis: usize) -> impl Iterator<Item = Self> + '_ {
        (0..self.axes[axis].count).map(move |index| self.slice(axis, index, index + 1))
    }

    /// Unrolls the loop that `choose` picks, and again in each part, until it picks none.
    pub(crate) fn unroll_while(
        self,
        choose: impl Fn(&Self) -> Option<usize>,
    ) -> SmallVec<[Self; 1]> {
        if choose(&self).is_none() {
            return SmallVec::from_buf([self]);
        }
        let (mut done, mut pending) = (SmallVec::new(), vec![self]);
        while let Some(nest) = pending.pop() {
            match choose(&nest) {
                Some(axis) => pending.extend(nest.unroll(axis)),
                None => done.push(nest),
            }
        }
        done.reverse();
        done
    }

    /// The shortest of the loops that `eligible` accepts.
    pub(crate) fn shortest_axis(&self, eligible: impl Fn(usize) -> bool) -> Option<usize> {
        (0..self.axes.len()).filter(|&axis| eligible(axis)).min_by_key(|&a| self.axes[a].count)
    }

    /// For a nest sorted by lane 0, the innermost loop whose step there fails to clear the loops
    /// inside it. A nest with none is *separated*: lane 0 reads as a mixed-radix number, so its
    /// values are distinct and each gives back the indices by division.
    pub(crate) fn first_collision(&self) -> Option<usize> {
        let mut reach = 0;
        self.axes.iter().rposition(|axis| {
            let collides = axis.step[0] <= reach;
            reach += (axis.count - 1) * axis.step[0];
            collides
        })
    }

    /// Cuts a nest sorted by lane 0 into separated nests.
    pub(crate) fn separated(self) -> SmallVec<[Self; 1]> {
        self.unroll_while(|nest| {
            let collision = nest.first_collision()?;
            nest.shortest_axis(|axis| axis >= collision)
        })
    }

    /// Every point, the last loop varying fastest.
    pub(crate) fn points(&self) -> impl Iterator<Item = [i64; LANES]> + '_ {
        (0..self.len()).map(move |mut rest| {
            let mut point = self.base;
            for axis in self.axes.iter().rev() {
                for (value, step) in point.iter_mut().zip(axis.step) {
                    *value += rest % axis.count * step;
                }
                rest /= axis.count;
            }
            point
        })
    }

    /// The union of two canonical nests, if `next` carries on where a loop of this one stops.
    pub(crate) fn extended_by(&self, next: &Self) -> Option<Self> {
        self.axes
            .iter()
            .chain(&next.axes)
            .find_map(|&Axis { step, .. }| {
                let count =
                    |nest: &Self| nest.axes.iter().find(|a| a.step == step).map_or(1, |a| a.count);
                let others = |nest: &Self| -> SmallVec<[Axis<LANES>; 4]> {
                    nest.axes.iter().copied().filter(|axis| axis.step != step).collect()
                };
                let adjoins =
                    (0..LANES).all(|i| self.base[i] + count(self) * step[i] == next.base[i]);
                (adjoins && others(self) == others(next)).then(|| {
                    let mut union = Self { base: self.base, axes: others(self) };
                    union.axes.push(Axis { count: count(self) + count(next), step });
                    union.simplified()
                })
            })
            .filter(|union| union.first_collision().is_none())
    }
}

impl Set {
    /// The integers `start..start + len`.
    pub(crate) fn run(start: i64, len: i64) -> Self {
        Self::new([start], [(len, [1])])
    }

    /// The function that takes each member to itself.
    pub(crate) fn identity(&self) -> Map {
        self.lanes(|[x]| [x, x])
    }
}

impl Map {
    /// The function from row-major positions, counted from 0, to `base + Σ index × stride` over
    /// the given `(count, stride)` dimensions.
    pub(crate) fn strided(base: i64, dims: impl DoubleEndedIterator<Item = (i64, i64)>) -> Self {
        let mut inside = 1;
        let loops = dims.rev().map(|(count, stride)| {
            let step = [inside, stride];
            inside *= count;
            (count, step)
        });
        let mut map = Self::new([0, base], loops);
        map.axes.reverse();
        map
    }

    /// The same points with the lanes exchanged.
    pub(crate) fn inverse(&self) -> Self {
        self.lanes(|[from, to]| [to, from])
    }
}
