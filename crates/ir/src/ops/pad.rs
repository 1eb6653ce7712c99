//! Padding, which is made of views.

use crate::error::require;
use crate::{Builder, Result, Value};

/// What fills the new positions. Each example pads `a b c` by two at both ends.
#[derive(Clone, Copy)]
pub(crate) enum Padding {
    /// A value of rank 0: `0 0 a b c 0 0`.
    Constant(Value),
    /// `a a a b c c c`.
    Edge,
    /// `c b a b c b a`.
    Reflect,
    /// `b c a b c a b`.
    Wrap,
}

impl Builder {
    /// Adds `amounts` positions before and after dimension `dim`.
    pub(crate) fn pad(
        &mut self,
        x: Value,
        dim: usize,
        amounts: [usize; 2],
        padding: Padding,
    ) -> Result<Value> {
        let mut parts = vec![x];
        if amounts[1] > 0 {
            parts.push(self.sequel(x, dim, amounts[1], padding)?);
        }
        if amounts[0] > 0 {
            // What precedes a tensor is what follows its reverse, reversed.
            let before = match padding {
                Padding::Constant(_) => self.sequel(x, dim, amounts[0], padding)?,
                _ => {
                    let reversed = self.reverse(x, dim)?;
                    let sequel = self.sequel(reversed, dim, amounts[0], padding)?;
                    self.reverse(sequel, dim)?
                }
            };
            parts.insert(0, before);
        }
        self.concat(&parts, dim)
    }

    /// The `len` positions that follow the end of `x`.
    fn sequel(&mut self, x: Value, dim: usize, len: usize, padding: Padding) -> Result<Value> {
        let (mut shape, size) = (self.shape(x)?, self.info(x)?.dim(dim)?);
        shape[dim] = len;
        let period = match padding {
            Padding::Constant(value) => return self.broadcast_to(value, shape),
            Padding::Reflect if size > 1 => {
                let back = self.slice(x, dim, 0..size - 1).and_then(|x| self.reverse(x, dim))?;
                let forth = self.slice(x, dim, 1..size)?;
                if len < size { back } else { self.concat(&[back, forth], dim)? }
            }
            _ => {
                require!(size > 0, "dimension {dim} is empty, so only a constant can pad it");
                if let Padding::Wrap = padding { x } else { self.slice(x, dim, size - 1..size)? }
            }
        };
        let periods = self.tile(period, dim, len.div_ceil(self.info(period)?.dim(dim)?))?;
        self.slice(periods, dim, 0..len)
    }
}
