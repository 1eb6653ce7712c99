use ops_slice::{Padding, pad};
use tilegraph::{DType, Program, Target};

use crate::support::{Case, Outcome, flat, for_cases, indices};

#[test]
fn padding_is_numpys() {
    for_cases(300, |case| {
        let paddings =
            [Padding::Constant(7.into()), Padding::Edge, Padding::Reflect, Padding::Wrap];
        let (padding, dtype, rank) = (case.pick(&paddings), case.dtype(), case.below(4));
        let shape: Vec<usize> = (0..rank).map(|_| case.pick(&[1, 2, 3, 6])).collect();
        let (tensor, values) = case.data(dtype, &shape)?;
        let dims: Vec<usize> = (0..rank).rev().filter(|_| case.below(4) > 0).collect();
        let mut all = vec![(0, 0); rank];
        for &dim in &dims {
            let least = -((shape[dim] as isize - 1) / 2);
            all[dim] = [(); 2].map(|()| (case.below(10) as isize - 2).max(least)).into();
        }
        let amounts: Vec<_> = dims.iter().map(|&dim| all[dim]).collect();
        let padded = pad(&mut case.graph, &tensor, &dims, &amounts, padding, "padded")?;

        let sizes: Vec<usize> =
            (0..rank).map(|d| (shape[d] as isize + all[d].0 + all[d].1) as usize).collect();
        let source = |dim: usize, at: usize| {
            let (before, after) = all[dim];
            let (kept, at) =
                (shape[dim] as isize + before.min(0) + after.min(0), at as isize - before.max(0));
            let at = match padding {
                Padding::Edge => at.clamp(0, kept - 1),
                Padding::Wrap => at.rem_euclid(kept),
                Padding::Reflect => {
                    kept - 1 - (at.rem_euclid((2 * kept - 2).max(1)) - (kept - 1)).abs()
                }
                _ => at,
            };
            (0..kept).contains(&at).then_some((at - before.min(0)) as usize)
        };
        let expected = indices(&sizes).map(|index| {
            let index: Option<Vec<_>> = (0..rank).map(|dim| source(dim, index[dim])).collect();
            index.map_or(7.0, |index| values[flat(&shape, &index)])
        });
        assert_eq!(padded.shape(), sizes);
        assert_eq!(case.run(&padded)?, Vec::from_iter(expected));
        Ok(())
    });
}

#[test]
fn extents_along_other_dimensions_stay() -> Outcome {
    for (padding, new) in [(Padding::Constant(9.into()), 9.0), (Padding::Reflect, 2.0)] {
        let mut case = Case::on(Target::host(), 0);
        let rows = case.holding(DType::F32, &[2, 2], &[1.0, 2.0, 3.0, 4.0])?;
        let rows = rows.with_extent(0, &case.integers(&[], &[1])?)?;
        let padded = pad(&mut case.graph, &rows, [1], &[(1, 0)], padding, "padded")?;
        let copy = case.holding(DType::F32, &[2, 3], &[0.0; 6])?;
        case.program.add(Program::copy(&padded, &copy)?);
        assert_eq!(case.run(&copy)?, [new, 1.0, 2.0, 0.0, 0.0, 0.0]);
    }
    Ok(())
}
