//! Where the tokens lie in a tensor.

use std::ops::Range;

use crate::ValueInfo;
use crate::graph::info::Shape;

/// A padded batch: this many sequences of this length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BatchShape {
    pub(crate) sequences: usize,
    pub(crate) length: usize,
}

/// A tensor's row-major position, seen as having a digit for the sequence and a digit for the place
/// in it. Its other digits number the elements of one token. A reshape changes none of this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TokenLayout([Digit; 2]);

/// A digit of size 1 has stride 1, and says that the tensor is the same for all its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Digit {
    size: usize,
    stride: usize,
}

impl Digit {
    const ABSENT: Self = Self { size: 1, stride: 1 };

    /// The dimension that wholly holds the digit, and its stride within that dimension.
    fn locate(self, shape: &[usize]) -> Option<(usize, usize)> {
        let mut below = 1;
        for (dim, &size) in shape.iter().enumerate().rev() {
            if self.stride.is_multiple_of(below)
                && (below * size).is_multiple_of(self.stride * self.size)
            {
                return Some((dim, self.stride / below));
            }
            below *= size;
        }
        None
    }
}

impl TokenLayout {
    /// That of a tensor which all tokens share.
    pub(super) const SHARED: Self = Self([Digit::ABSENT; 2]);

    /// That of `[sequences, length, ..]`, where each token has `width` elements.
    pub(super) fn leading(batch: BatchShape, width: usize) -> Self {
        let digit = |size, stride| if size > 1 { Digit { size, stride } } else { Digit::ABSENT };
        Self([digit(batch.sequences, batch.length * width), digit(batch.length, width)])
    }

    /// The shape of one token's part, with the same rank. There is none if a digit straddles two
    /// dimensions.
    pub(super) fn token_shape(self, shape: &[usize]) -> Option<Shape> {
        let mut own = Shape::from(shape);
        for digit in self.0.into_iter().filter(|&digit| digit != Digit::ABSENT) {
            own[digit.locate(shape)?.0] /= digit.size;
        }
        Some(own)
    }

    /// The layout in `to`, where `target` names the dimension that each one of `from` becomes. A
    /// dimension that holds tokens must have one, and keep its size.
    pub(super) fn carry(
        self,
        from: &[usize],
        to: &[usize],
        target: impl Fn(usize) -> Option<usize>,
    ) -> Option<Self> {
        self.map(|digit| {
            let (dim, within) = digit.locate(from)?;
            let new = target(dim).filter(|&new| to[new] == from[dim])?;
            Some(Digit { stride: within * to[new + 1..].iter().product::<usize>(), ..digit })
        })
    }

    /// The layout of an operand that broadcasts to `shape`, which has this one.
    pub(super) fn of_operand(self, shape: &[usize], operand: &[usize]) -> Option<Self> {
        self.map(|digit| {
            let (dim, within) = digit.locate(shape)?;
            Some(match (dim + operand.len()).checked_sub(shape.len()) {
                Some(own) if operand[own] > 1 => {
                    Digit { stride: within * operand[own + 1..].iter().product::<usize>(), ..digit }
                }
                _ => Digit::ABSENT,
            })
        })
    }

    /// Whether dimension `dim` is the place in the sequence, and nothing else.
    pub(super) fn is_position(self, shape: &[usize], dim: usize) -> bool {
        self.0[1].locate(shape) == Some((dim, 1)) && shape[dim] == self.0[1].size
    }

    /// Visits the bytes of some tokens of a sequence: a token at a time, and each in row-major order.
    pub(crate) fn for_each_run(
        self,
        info: &ValueInfo,
        sequence: usize,
        places: Range<usize>,
        mut visit: impl FnMut(Range<usize>),
    ) {
        let (len, size, [by_sequence, by_place]) = (info.len(), info.dtype().size(), self.0);
        // An absent digit stands above all others, where it cuts nothing.
        let mut digits =
            self.0.map(|d| if d.size > 1 { d } else { Digit { size: 1, stride: len } });
        digits.sort_unstable_by_key(|digit| digit.stride);
        let [low, high] = digits;
        for place in places {
            let first = sequence % by_sequence.size * by_sequence.stride
                + place % by_place.size * by_place.stride;
            for outer in (first..len).step_by(high.stride * high.size) {
                for start in (outer..outer + high.stride).step_by(low.stride * low.size) {
                    visit(start * size..(start + low.stride) * size);
                }
            }
        }
    }

    fn map(self, change: impl Fn(Digit) -> Option<Digit>) -> Option<Self> {
        let change = |digit| if digit == Digit::ABSENT { Some(digit) } else { change(digit) };
        Some(Self([change(self.0[0])?, change(self.0[1])?]))
    }
}
