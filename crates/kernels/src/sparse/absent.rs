//! The products with absent elements, which matter only where the dense operand is not finite.

use super::{Bucket, Spmm};
use crate::magnitude::largest_magnitude;
use crate::{Result, View};

impl Spmm {
    /// Whether there is a matrix, and all of it is finite.
    pub(super) fn is_finite(&self, matrix: Option<View<'_>>) -> Result<bool> {
        let is_finite =
            |it: View<'_>| Ok(it.is_empty() || largest_magnitude(self.level, it)?.is_finite());
        matrix.map_or(Ok(false), is_finite)
    }

    /// Sets to NaN each sum in which a zero would meet an element of `panel` that is not finite.
    /// The rows of `sums` start `stride` apart.
    pub(super) fn add_absent(
        &self,
        bucket: &Bucket<'_>,
        panel: View<'_>,
        sums: &mut [f32],
        stride: usize,
    ) -> Result<()> {
        let ([targets, sources], block) = (self.sides(&self.window), bucket.block);
        let mut corners = bucket.positions()?;
        for corner in &mut corners {
            corner.rotate_left(self.transposed.into());
            *corner = corner.map(|at| at * block);
        }
        corners.retain(|[target, source]| targets.contains(target) && sources.contains(source));

        for column in 0..panel.shape()[1] {
            let column_of = panel.slice(1, column..column + 1)?;
            let is_unbounded = |source: usize| {
                let element = column_of.slice(0, source..source + 1)?;
                Ok(usize::from(!largest_magnitude(self.level, element)?.is_finite()))
            };
            let unbounded = (0..sources.len()).map(is_unbounded).collect::<Result<Vec<_>>>()?;
            // For each sum, how many of those elements meet no stored one.
            let mut unmet = vec![unbounded.iter().sum::<usize>(); targets.len()];
            for [target, source] in &corners {
                let met: usize = unbounded[source - sources.start..].iter().take(block).sum();
                for count in unmet[target - targets.start..].iter_mut().take(block) {
                    *count = count.saturating_sub(met);
                }
            }
            for (row, _) in unmet.iter().enumerate().filter(|(_, count)| **count > 0) {
                sums[row * stride + column] = f32::NAN;
            }
        }
        Ok(())
    }
}
