//! Padding, which is made of views.

use crate::error::require;
use crate::{Builder, Result, Size, Value};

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
        [before, after]: [Size; 2],
        padding: Padding,
    ) -> Result<Value> {
        let mut parts = vec![x];
        if after != 0 {
            parts.push(self.sequel(x, dim, &after, padding)?);
        }
        if before != 0 {
            // What precedes a tensor is what follows its reverse, reversed.
            let before = match padding {
                Padding::Constant(_) => self.sequel(x, dim, &before, padding)?,
                _ => {
                    let reversed = self.reverse(x, dim)?;
                    let sequel = self.sequel(reversed, dim, &before, padding)?;
                    self.reverse(sequel, dim)?
                }
            };
            parts.insert(0, before);
        }
        self.concat(&parts, dim)
    }

    /// The `len` positions that follow the end of `x`.
    fn sequel(&mut self, x: Value, dim: usize, len: &Size, padding: Padding) -> Result<Value> {
        if let Padding::Constant(value) = padding {
            return self.expand(value, self.info(x)?.with_size(dim, len).sizes());
        }
        let (size, len) = (self.info(x)?.dim(dim)?, len.pin());
        let period = match padding {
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
