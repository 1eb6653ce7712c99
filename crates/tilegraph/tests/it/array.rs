//! The oracle: a dense array, on which every view is done by moving the items.

use tilegraph::{Result, Tensor};

use crate::random::Rng;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Array<T> {
    pub(crate) shape: Vec<usize>,
    pub(crate) items: Vec<T>,
}

/// Every index of a shape, in row-major order.
pub(crate) fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(move |mut rest: usize| {
        let mut index = vec![0; shape.len()];
        for (index, size) in index.iter_mut().zip(shape).rev() {
            (*index, rest) = (rest % size, rest / size);
        }
        index
    })
}

impl<T: Copy> Array<T> {
    pub(crate) fn from_fn(shape: &[usize], item: impl FnMut(Vec<usize>) -> T) -> Self {
        Self { shape: shape.into(), items: indices(shape).map(item).collect() }
    }

    pub(crate) fn get(&self, index: &[usize]) -> T {
        assert_eq!(index.len(), self.shape.len());
        self.items[index.iter().zip(&self.shape).fold(0, |at, (index, size)| at * size + index)]
    }

    pub(crate) fn reshape(&self, shape: &[usize]) -> Self {
        assert_eq!(shape.iter().product::<usize>(), self.items.len());
        Self { shape: shape.into(), items: self.items.clone() }
    }

    /// Gives `dim` a new size, each of whose positions shows the old position `source(new)`.
    pub(crate) fn along(&self, dim: usize, size: usize, source: impl Fn(usize) -> usize) -> Self {
        let mut shape = self.shape.clone();
        shape[dim] = size;
        Self::from_fn(&shape, |mut index| {
            index[dim] = source(index[dim]);
            self.get(&index)
        })
    }

    pub(crate) fn permute(&self, order: &[usize]) -> Self {
        let shape: Vec<usize> = order.iter().map(|&dim| self.shape[dim]).collect();
        Self::from_fn(&shape, |index| {
            let mut old = index.clone();
            order.iter().zip(index).for_each(|(&dim, at)| old[dim] = at);
            self.get(&old)
        })
    }

    pub(crate) fn concat(&self, dim: usize, other: &Self) -> Self {
        let mut shape = self.shape.clone();
        shape[dim] += other.shape[dim];
        Self::from_fn(&shape, |mut index| {
            if index[dim] < self.shape[dim] {
                return self.get(&index);
            }
            index[dim] -= self.shape[dim];
            other.get(&index)
        })
    }
}

/// A tensor, and what the oracle says is at each of its positions.
#[derive(Clone, Debug)]
pub(crate) struct Twin<T> {
    pub(crate) tensor: Tensor,
    pub(crate) array: Array<T>,
}

/// Which view operations a chain may use.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ops {
    /// Each position is shown exactly once.
    Rearranging,
    /// Each position is shown at most once.
    Selecting,
    All,
}

/// No operation repeats positions beyond this length.
pub(crate) const MAX_LEN: usize = 600;

impl<T: Copy> Twin<T> {
    pub(crate) fn new(tensor: Tensor, array: Array<T>) -> Self {
        assert_eq!(tensor.shape(), array.shape);
        assert_eq!((tensor.len(), tensor.is_empty()), (array.items.len(), array.items.is_empty()));
        Self { tensor, array }
    }

    pub(crate) fn len(&self) -> usize {
        self.array.items.len()
    }

    pub(crate) fn reshape(&self, shape: &[usize]) -> Result<Self> {
        Ok(Self::new(self.tensor.reshape(shape)?, self.array.reshape(shape)))
    }

    pub(crate) fn slice(&self, dim: usize, range: std::ops::Range<usize>) -> Result<Self> {
        let array = self.array.along(dim, range.len(), |at| range.start + at);
        Ok(Self::new(self.tensor.slice(dim, range)?, array))
    }

    pub(crate) fn concat(dim: usize, parts: &[Self]) -> Result<Self> {
        let first = parts[0].array.clone();
        let array = parts[1..].iter().fold(first, |all, part| all.concat(dim, &part.array));
        Ok(Self::new(Tensor::concat(parts.iter().map(|part| &part.tensor), dim)?, array))
    }

    /// Any `len` neighbouring flat positions.
    pub(crate) fn window(&self, rng: &mut Rng, len: usize) -> Result<Self> {
        let start = rng.within(0..=self.len() - len);
        self.reshape(&[self.len()])?.slice(0, start..start + len)
    }

    /// Up to `most` random view operations.
    pub(crate) fn chain(&self, rng: &mut Rng, ops: Ops, most: usize) -> Result<Self> {
        (0..rng.within(0..=most)).try_fold(self.clone(), |twin, _| twin.step(rng, ops))
    }

    /// One random view operation.
    pub(crate) fn step(&self, rng: &mut Rng, ops: Ops) -> Result<Self> {
        match rng.below(10) {
            _ if self.array.shape.is_empty() || self.array.shape.len() > 5 => self.reshaped(rng),
            0..=2 if ops != Ops::Rearranging => self.selected(rng),
            3 if ops == Ops::All && self.len() * 3 <= MAX_LEN => self.repeated(rng),
            0 | 4 | 5 => self.reshaped(rng),
            _ => self.reordered(rng),
        }
    }

    fn reshaped(&self, rng: &mut Rng) -> Result<Self> {
        let (tensor, mut shape) = (&self.tensor, self.array.shape.clone());
        let start = rng.within(0..=shape.len());
        let dims = start..rng.within(start..=shape.len());
        let merged = shape[dims.clone()].iter().product();
        let tensor = match rng.below(9) {
            0 => {
                shape = vec![self.len()];
                tensor.flatten()
            }
            1 | 2 => {
                shape.splice(dims.clone(), [merged]);
                tensor.flatten_dims(dims)?
            }
            3 => {
                let new = rng.factorisation(merged);
                shape.splice(dims.clone(), new.clone());
                tensor.reshape_partial(dims, new)?
            }
            4 => {
                shape.insert(dims.end, 1);
                shape.insert(dims.start, 1);
                tensor.unsqueeze([dims.end, dims.start])?
            }
            5 => {
                let ones: Vec<usize> = (0..shape.len()).filter(|&dim| shape[dim] == 1).collect();
                shape.retain(|&size| size != 1);
                tensor.squeeze(ones)?
            }
            _ => {
                shape = rng.factorisation(self.len());
                tensor.reshape(&shape)?
            }
        };
        Ok(Self::new(tensor, self.array.reshape(&shape)))
    }

    fn reordered(&self, rng: &mut Rng) -> Result<Self> {
        let (tensor, array, rank) = (&self.tensor, &self.array, self.array.shape.len());
        let (dim, mut order) = (rng.below(rank), (0..rank).collect::<Vec<_>>());
        let size = array.shape[dim];
        let tensor = match rng.below(8) {
            0 => {
                return Ok(Self::new(
                    tensor.reverse(dim)?,
                    array.along(dim, size, |at| size - 1 - at),
                ));
            }
            1 => {
                let ranges: Vec<_> =
                    rng.cuts(size, 3).windows(2).map(|cut| cut[0]..cut[1]).collect();
                let slices = tensor.slices(dim, &ranges)?;
                let part = |part: usize| {
                    let range = &ranges[part];
                    Self::new(
                        slices[part].clone(),
                        array.along(dim, range.len(), |at| range.start + at),
                    )
                };
                let parts: Vec<_> = rng.permutation(ranges.len()).into_iter().map(part).collect();
                return Self::concat(dim, &parts);
            }
            2 if rank >= 2 => {
                order.swap(rank - 1, rank - 2);
                tensor.transpose()?
            }
            3 => {
                let to = rng.below(rank);
                order.remove(dim);
                order.insert(to, dim);
                tensor.move_dim(dim, to)?
            }
            4 => {
                let moved = rng.within(0..=rank);
                let (from, to) = (&rng.permutation(rank)[..moved], &rng.permutation(rank)[..moved]);
                let mut moves: Vec<_> = to.iter().zip(from).collect();
                moves.sort();
                order.retain(|dim| !from.contains(dim));
                moves.into_iter().for_each(|(&to, &from)| order.insert(to, from));
                tensor.move_dims(from, to)?
            }
            _ => {
                order = rng.permutation(rank);
                tensor.permute(&order)?
            }
        };
        Ok(Self::new(tensor, array.permute(&order)))
    }

    fn selected(&self, rng: &mut Rng) -> Result<Self> {
        let (tensor, array, shape) = (&self.tensor, &self.array, &self.array.shape);
        let (dim, step) = (rng.below(shape.len()), rng.pick(&[1, 2, 2, 3, 5]));
        Ok(match rng.below(7) {
            0 | 1 => Self::new(
                tensor.subsample(dim, step)?,
                array.along(dim, shape[dim].div_ceil(step), |at| at * step),
            ),
            2 => {
                let ranges: Vec<_> = shape[..=dim].iter().map(|&size| rng.range(size)).collect();
                let block = ranges.iter().enumerate().fold(array.clone(), |array, (dim, range)| {
                    array.along(dim, range.len(), |at| range.start + at)
                });
                Self::new(tensor.block(ranges)?, block)
            }
            3 if self.len() > 0 && step == 1 => {
                let at = rng.below(shape[dim]);
                let kept = [&shape[..dim], &shape[dim + 1..]].concat();
                Self::new(tensor.index(dim, at)?, array.along(dim, 1, |_| at).reshape(&kept))
            }
            3 if self.len() > 0 => {
                let fixed = if rng.one_in(4) { dim + 1 } else { 1 };
                let at: Vec<usize> = shape[..fixed].iter().map(|&size| rng.below(size)).collect();
                let tensor = tensor.at(&at)?;
                let item = |index: Vec<usize>| array.get(&[at.clone(), index].concat());
                Self::new(tensor, Array::from_fn(&shape[fixed..], item))
            }
            _ => self.slice(dim, rng.range(shape[dim]))?,
        })
    }

    fn repeated(&self, rng: &mut Rng) -> Result<Self> {
        let (tensor, array, shape) = (&self.tensor, &self.array, &self.array.shape);
        let (dim, times) =
            (rng.below(shape.len()), if rng.one_in(30) { 0 } else { rng.within(1..=3) });
        let size = shape[dim];
        Ok(match rng.below(5) {
            0 => Self::new(
                tensor.repeat(dim, times)?,
                array.along(dim, size * times, |at| at % size),
            ),
            1 => Self::new(
                tensor.upsample(dim, times)?,
                array.along(dim, size * times, |at| at / times),
            ),
            2 if size == 1 => {
                let array = array.along(dim, times, |_| 0);
                Self::new(tensor.broadcast_to(&array.shape)?, array)
            }
            2 => {
                let array =
                    Array::from_fn(&[&[times], &shape[..]].concat(), |at| array.get(&at[1..]));
                Self::new(tensor.broadcast_to(&array.shape)?, array)
            }
            3 if size > 0 => {
                let at = rng.below(size);
                let item = self.slice(dim, at..at + 1)?;
                let tensor = tensor.append(&item.tensor.squeeze([dim])?, dim)?;
                Self::new(tensor, array.concat(dim, &item.array))
            }
            _ => {
                let parts = (0..=times.min(2)).map(|_| self.slice(dim, rng.range(size)));
                Self::concat(dim, &parts.collect::<Result<Vec<_>>>()?)?
            }
        })
    }
}
