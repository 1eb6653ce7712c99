//! The strided copies between a tensor and a row-major buffer of its positions.

use kernels::{Layout, MAX_RANK};
use smallvec::SmallVec;

use crate::algebra::{Map, Set};
use crate::tensor::VariableId;
use crate::{Result, Tensor, TensorInfo};

/// Strided elements of a variable.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) variable: VariableId,
    pub(crate) offset: usize,
    pub(crate) layout: Layout,
}

impl Place {
    /// The elements as a canonical set.
    pub(crate) fn elements(&self) -> Set {
        let dims = self.layout.shape().iter().zip(self.layout.strides());
        let loops = dims.map(|(&count, &stride)| (count as i64, [stride as i64]));
        Set::new([self.offset as i64], loops).image(0)
    }
}

/// One strided copy: a place, and the positions that it holds.
#[derive(Clone, Debug)]
pub(crate) struct Move {
    pub(crate) place: Place,
    pub(crate) first_position: usize,
    pub(crate) positions: Layout,
}

/// Moves that between them cover each position of a tensor once.
#[derive(Clone, Debug)]
pub(crate) struct Transfer {
    pub(crate) info: TensorInfo,
    pub(crate) moves: Vec<Move>,
}

impl Transfer {
    pub(crate) fn new(tensor: &Tensor) -> Result<Self> {
        let mut moves = Vec::new();
        for leaf in tensor.leaves() {
            for map in leaf.map.unroll_while(|map| map.shortest_axis(|_| map.axes.len() > MAX_RANK))
            {
                let place = Place {
                    variable: leaf.variable,
                    offset: map.base[1] as usize,
                    layout: layout(&map, 1)?,
                };
                moves.push(Move {
                    place,
                    first_position: map.base[0] as usize,
                    positions: layout(&map, 0)?,
                });
            }
        }
        Ok(Self { info: tensor.info(), moves })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.info.shape().iter().product::<usize>() * self.info.dtype().size()
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = &Place> {
        self.moves.iter().map(|step| &step.place)
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = VariableId> {
        self.places().map(|place| place.variable)
    }
}

fn layout(map: &Map, lane: usize) -> Result<Layout> {
    let dims = map.axes.iter().map(|axis| (axis.count as usize, axis.step[lane] as isize));
    let (shape, strides): (SmallVec<[_; MAX_RANK]>, SmallVec<[_; MAX_RANK]>) = dims.unzip();
    Ok(Layout::new(&shape, &strides)?)
}
