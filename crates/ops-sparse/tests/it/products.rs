//! Every kind of product against dense `f64` loops.

use ops_elementwise::{UnaryOp, scaled_add_in_place};
use ops_sparse::*;
use proptest::prelude::*;
use tilegraph::{DType, Target, Tensor};

use crate::{Rig, config, hash, matrix, multiply, numbers, targets, tiles, transposed};

#[derive(Clone, Debug)]
struct Case {
    target: Target,
    dtype: DType,
    block: usize,
    groups: Option<usize>,
    /// The sparse matrix's sides in blocks.
    sides: [usize; 2],
    n: usize,
    /// Blocks are kept with this chance in 100, and only in the first rows if `skewed`.
    percent: usize,
    skewed: bool,
    is_dynamic: bool,
    transposed: bool,
}

fn cases() -> impl Strategy<Value = Case> {
    let dtypes = prop::sample::select(&[DType::F32, DType::F16, DType::BF16][..]);
    let blocks = prop::sample::select(&[1usize, 1, 1, 4, 8, 16][..]);
    let sizes = ([0..70usize, 0..70usize], prop_oneof![0..6usize, 1..80usize], 0..60usize);
    let groups = prop::option::weighted(0.3, 0..4usize);
    (targets(), dtypes, blocks, groups, sizes, any::<[bool; 3]>()).prop_map(
        |(target, dtype, block, groups, (sides, n, percent), [skewed, is_dynamic, transposed])| {
            let sides = sides.map(|side| side.div_ceil(block));
            Case { target, dtype, block, groups, sides, n, percent, skewed, is_dynamic, transposed }
        },
    )
}

impl Case {
    fn shape(&self, sides: [usize; 2]) -> Vec<usize> {
        self.groups.into_iter().chain(sides).collect()
    }

    /// The sparse tensor, transposed if the case says so, and each of its groups.
    fn sparse(&self, rig: &mut Rig) -> (SparseTensor, Vec<Coo<f64>>) {
        let (shape, [rows, columns]) = (self.sides.map(|side| side * self.block), self.sides);
        let matrices = Vec::from_iter((0..self.groups.unwrap_or(1)).map(|group| {
            let skewed = |at: usize| at * 100 < self.percent * rows * columns;
            let kept = |&at: &usize| {
                if self.skewed { skewed(at) } else { hash(group, at) % 100 < self.percent }
            };
            matrix(
                shape,
                self.block,
                (0..rows * columns).filter(kept).map(|at| [at / columns, at % columns]),
            )
        }));
        let problem =
            SparseProblem::new(self.dtype, self.shape(shape), self.n).block_size(self.block);
        let capacity = matrices.iter().map(|matrix| matrix.rows().len()).max().unwrap_or(0);
        let options = SparseOptions::new().gradients(self.percent.is_multiple_of(2));
        let plan = match self.is_dynamic {
            true => SparsePlan::dynamic(&rig.graph, &problem, capacity, &options),
            false => SparsePlan::for_pattern(&rig.graph, &problem, &matrices, &options),
        };
        let sparse = plan.unwrap().create_sparse(&mut rig.graph, "a").unwrap();
        match self.transposed {
            true => (sparse.transpose(), matrices.iter().map(Coo::transpose).collect()),
            false => (sparse, matrices),
        }
    }

    /// The sides in elements, after any transpose.
    fn m_and_k(&self) -> [usize; 2] {
        let mut sides = self.sides.map(|side| side * self.block);
        sides.rotate_left(self.transposed.into());
        sides
    }

    /// A dense operand, stored by columns if `by_columns`, and the values of each of its groups.
    fn dense(
        &self,
        rig: &mut Rig,
        seed: usize,
        [rows, columns]: [usize; 2],
        by_columns: bool,
    ) -> (Tensor, Vec<Vec<f64>>) {
        let groups = Vec::from_iter(
            (0..self.groups.unwrap_or(1)).map(|g| numbers(seed + g, rows * columns)),
        );
        if !by_columns {
            return (
                rig.tensor(self.dtype, &self.shape([rows, columns]), &groups.concat()),
                groups,
            );
        }
        let stored =
            Vec::from_iter(groups.iter().flat_map(|group| transposed(group, [rows, columns])));
        (rig.tensor(self.dtype, &self.shape([columns, rows]), &stored).transpose().unwrap(), groups)
    }

    /// Sums are exact, so a result is the true one rounded once.
    fn round(&self, value: f64) -> f64 {
        match self.dtype {
            DType::F16 => tilegraph::f16::from_f64(value).into(),
            DType::BF16 => tilegraph::bf16::from_f64(value).into(),
            _ => value,
        }
    }
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn products_match_dense_ones(case in cases(), on_right: bool, by_columns: bool, with_epilogue: bool) {
        let (mut rig, [m, k], n) = (Rig::new(case.target.clone()), case.m_and_k(), case.n);
        let (a, matrices) = case.sparse(&mut rig);
        let (x, xs) = case.dense(&mut rig, 1, if on_right { [n, m] } else { [k, n] }, by_columns);
        let biases = numbers(9, if on_right { k } else { n });
        let bias = rig.tensor(case.dtype, &[biases.len()], &biases);
        let epilogue = if with_epilogue { Epilogue::new().add(&bias).unary(UnaryOp::Relu) } else { Epilogue::new() };
        let (graph, program, options) = (&mut rig.graph, &mut rig.program, SparseOptions::new().epilogue(epilogue));
        let y = match on_right {
            true => dense_sparse_with(graph, &x, &a, &options, program, "y")?,
            false => sparse_dense_with(graph, &a, &x, &options, program, "y")?,
        };
        prop_assert_eq!(y.shape(), case.shape(if on_right { [n, k] } else { [m, n] }));
        let (port, result) = (a.host_write(graph, "a")?, rig.output(&y));
        let mut engine = rig.engine();
        port.write(&mut engine, &matrices)?;
        engine.run()?;

        let sums = matrices.iter().zip(&xs).flat_map(|(a, x)| match on_right {
            true => multiply(x, &a.to_dense().unwrap(), [n, m, k]),
            false => multiply(&a.to_dense().unwrap(), x, [m, k, n]),
        });
        let expected = sums.zip(biases.iter().cycle()).map(|(sum, bias)| match with_epilogue {
            true => case.round(case.round(sum) + bias).max(0.0),
            false => case.round(sum),
        });
        prop_assert_eq!(engine.read::<f64>(&result)?, Vec::from_iter(expected));
    }

    #[test]
    fn bytes_are_scaled_before_the_epilogue(case in cases(), on_right: bool) {
        let (mut rig, [m, k], n) = (Rig::new(case.target.clone()), case.m_and_k(), case.n);
        let (a, matrices) = Case { dtype: DType::I8, ..case.clone() }.sparse(&mut rig);
        let (x, xs) = case.dense(&mut rig, 1, if on_right { [n, m] } else { [k, n] }, false);
        let factors = numbers(9, if on_right { k } else { n });
        let scales = rig.tensor(DType::F32, &[factors.len()], &factors);
        let biases = numbers(10, factors.len());
        let epilogue = Epilogue::new().add(&rig.tensor(case.dtype, &[biases.len()], &biases));
        let options = SparseOptions::new().scales(&scales).epilogue(epilogue.unary(UnaryOp::Relu));
        let (graph, program) = (&mut rig.graph, &mut rig.program);
        let y = match on_right {
            true => dense_sparse_with(graph, &x, &a, &options, program, "y")?,
            false => sparse_dense_with(graph, &a, &x, &options, program, "y")?,
        };
        let (port, result) = (a.host_write(graph, "a")?, rig.output(&y));
        let mut engine = rig.engine();
        let is_empty = matrices.iter().all(|a| a.values().is_empty());
        let refusal = port.write(&mut engine, &matrices);
        prop_assert_eq!(matches!(refusal, Err(Error::NotALevel { .. })), !is_empty);
        let matrices = Vec::from_iter(matrices.iter().map(|a| a.to_levels().unwrap().0));
        port.write(&mut engine, &matrices)?;
        engine.run()?;

        let sums = matrices.iter().zip(&xs).flat_map(|(a, x)| {
            let levels = Vec::from_iter(a.to_dense().unwrap().into_iter().map(f64::from));
            if on_right { multiply(x, &levels, [n, m, k]) } else { multiply(&levels, x, [m, k, n]) }
        });
        let expected = sums.zip(factors.iter().zip(&biases).cycle())
            .map(|(sum, (scale, bias))| case.round(case.round(sum * scale) + bias).max(0.0));
        prop_assert_eq!(engine.read::<f64>(&result)?, Vec::from_iter(expected));
    }

    #[test]
    fn gradients_match_dense_ones(case in cases(), by_columns: [bool; 2]) {
        let (mut rig, [m, k], n) = (Rig::new(case.target.clone()), case.m_and_k(), case.n);
        let (a, matrices) = case.sparse(&mut rig);
        let (x, xs) = case.dense(&mut rig, 1, [k, n], by_columns[0]);
        let (dy, dys) = case.dense(&mut rig, 5, [m, n], by_columns[1]);
        let dx = input_grad(&mut rig.graph, &a, &dy, &mut rig.program, "dx")?;
        let da = weight_grad(&mut rig.graph, &a, &x, &dy, &mut rig.program, "da")?;
        let (port, da_port) = (a.host_write(&mut rig.graph, "a")?, a.with_values(&da)?.host_read(&mut rig.graph, "da")?);
        let (dx, slots) = (rig.output(&dx), rig.output(&da));
        let mut engine = rig.engine();
        port.write(&mut engine, &matrices)?;
        engine.run()?;

        let (mut expected_dx, mut magnitude) = (Vec::new(), 0.0);
        for (group, gradient) in da_port.read(&mut engine)?.iter().enumerate() {
            expected_dx.extend(multiply(&transposed(&matrices[group].to_dense()?, [m, k]), &dys[group], [k, m, n]));
            let dense = multiply(&dys[group], &transposed(&xs[group], [k, n]), [m, n, k]);
            let pattern = matrices[group].to_blocks([case.block; 2])?;
            let expected = Vec::from_iter(pattern.elements().map(|(i, j, _)| (i, j, case.round(dense[i * k + j]) as f32)));
            magnitude += expected.iter().map(|element| f64::from(element.2.abs())).sum::<f64>();
            prop_assert_eq!(Vec::from_iter(gradient.elements()), expected);
        }
        prop_assert_eq!(engine.read::<f64>(&dx)?, Vec::from_iter(expected_dx.into_iter().map(|sum| case.round(sum))));
        // Unused slots are zero.
        prop_assert_eq!(engine.read::<f64>(&slots)?.iter().map(|slot| slot.abs()).sum::<f64>(), magnitude);
    }
}

/// Many bands and panels, sections that pack and that do not, and sides beyond 16 bits.
#[test]
fn large_matrices_match_their_entries() {
    let host = Target::host;
    for (target, dtype, [m, k, n], entries) in [
        (host(), DType::F32, [1100, 400, 70], 30_000),
        (host(), DType::F16, [3000, 5000, 65], 4000),
        (host(), DType::F32, [70_000, 90_000, 1], 20_000),
        (tiles(3), DType::F32, [70_000, 90_000, 2], 2000),
    ] {
        let positions = (0..entries).map(|at| [(hash(1, at) * m) >> 16, (hash(2, at) * k) >> 16]);
        let matrix = matrix([m, k], 1, positions).to_blocks([1, 1]).unwrap();
        let (mut rig, problem) = (Rig::new(target), SparseProblem::new(dtype, [m, k], n));
        let plan =
            SparsePlan::dynamic(&rig.graph, &problem, entries, &SparseOptions::new()).unwrap();
        let (xs, dys) = (numbers(3, k * n), numbers(4, m * n));
        let (x, dy) = (rig.tensor(dtype, &[k, n], &xs), rig.tensor(dtype, &[m, n], &dys));
        let (graph, program, wide) =
            (&mut rig.graph, &mut rig.program, SparseOptions::new().output_type(DType::F32));
        let a = plan.create_sparse(graph, "a").unwrap();
        let y = sparse_dense_with(graph, &a, &x, &wide, program, "y").unwrap();
        let dx = sparse_dense_with(graph, &a.transpose(), &dy, &wide, program, "dx").unwrap();
        let da = weight_grad(graph, &a, &x, &dy, program, "da").unwrap();
        let (port, da) = (
            a.host_write(graph, "a").unwrap(),
            a.with_values(&da).unwrap().host_read(graph, "da").unwrap(),
        );
        assert_eq!(graph.enumerated_runs(), 0);
        let results = [y, dx].map(|result| rig.output(&result));
        let mut engine = rig.engine();
        port.write(&mut engine, &[&matrix]).unwrap();
        engine.run().unwrap();

        let mut expected = [vec![0.0; m * n], vec![0.0; k * n]];
        for ((i, j, value), &gradient) in
            matrix.elements().zip(da.read(&mut engine).unwrap()[0].values())
        {
            let mut dot = 0.0;
            for column in 0..n {
                expected[0][i * n + column] += value * xs[j * n + column];
                expected[1][j * n + column] += value * dys[i * n + column];
                dot += dys[i * n + column] * xs[j * n + column];
            }
            let half = tilegraph::f16::from_f64(dot).into();
            assert_eq!(f64::from(gradient), if dtype == DType::F16 { half } else { dot });
        }
        assert!(results.map(|result| engine.read::<f64>(&result).unwrap()) == expected, "{plan}");
    }
}

/// A layer whose batch has a run-time extent, with NaN in the dead rows, takes a step of descent.
#[test]
fn only_live_rows_are_multiplied_and_trained_on() {
    for target in [Target::host(), tiles(24)] {
        let (mut rig, [outputs, inputs, batch]) = (Rig::new(target), [20, 30, 70]);
        let weights = matrix([outputs, inputs], 1, (0..150).map(|at| [at / inputs, at % inputs]));
        let (graph, program, options) = (&mut rig.graph, &mut rig.program, SparseOptions::new());
        let plan = SparsePlan::dynamic(
            graph,
            &SparseProblem::new(DType::F32, [outputs, inputs], batch),
            150,
            &options,
        )
        .unwrap();
        let w = plan.create_sparse(graph, "w").unwrap();
        let count = graph.add_mapped_variable(DType::U32, [], "count").unwrap();
        let x = w
            .create_dense(graph, "x")
            .unwrap()
            .transpose()
            .unwrap()
            .with_extent(0, &count)
            .unwrap();
        let y = graph.add_mapped_variable(DType::F32, [batch, outputs], "y").unwrap();
        dense_sparse_into_with(graph, &x, &w.transpose(), &y, &options, program, "y").unwrap();
        let dw =
            weight_grad(graph, &w, &x.transpose().unwrap(), &y.transpose().unwrap(), program, "dw")
                .unwrap();
        scaled_add_in_place(graph, w.values(), &dw, -0.5f32, program, "step").unwrap();
        let (set_w, get_w) = (w.host_write(graph, "w").unwrap(), w.host_read(graph, "w").unwrap());
        let [set_count, set_x, set_y] =
            [&count, &x, &y].map(|tensor| graph.host_write(tensor, "in").unwrap());
        let get_y = graph.host_read(&y, "y").unwrap();

        let mut engine = rig.engine();
        for live in [batch, 65, 3, 0] {
            let xs = numbers(live, live * inputs);
            let padded = |values: &[f64], len, rest| {
                Vec::from_iter((0..len).map(|at| values.get(at).map_or(rest, |&x| x as f32)))
            };
            set_w.write(&mut engine, &[&weights]).unwrap();
            engine.write(&set_count, &[live as u32]).unwrap();
            engine.write(&set_x, &padded(&xs, batch * inputs, f32::NAN)).unwrap();
            engine.write(&set_y, &vec![77f32; batch * outputs]).unwrap();
            engine.run().unwrap();

            let ys =
                multiply(&xs, &weights.transpose().to_dense().unwrap(), [live, inputs, outputs]);
            assert_eq!(engine.read::<f32>(&get_y).unwrap(), padded(&ys, batch * outputs, 77.0));
            let dense = multiply(&transposed(&ys, [live, outputs]), &xs, [outputs, live, inputs]);
            let stepped =
                weights.elements().map(|(i, j, w)| (w - 0.5 * dense[i * inputs + j]) as f32);
            assert_eq!(get_w.read(&mut engine).unwrap()[0].values(), Vec::from_iter(stepped));
        }
    }
}

/// The kernel widens only so many values at once.
#[test]
fn a_long_row_of_narrow_values_is_summed_whole() -> Result<()> {
    let (shape, n) = ([3, 40_000], 1);
    let positions = (0..40_000).map(|column| [1, column]).chain([[0, 7], [2, 39_999]]);
    let (a, xs) = ([matrix(shape, 1, positions)], numbers(3, shape[1] * n));
    for (dtype, target) in [(DType::F16, Target::host()), (DType::BF16, tiles(1))] {
        let mut rig = Rig::new(target);
        let problem = SparseProblem::new(dtype, shape, n);
        let plan = SparsePlan::for_pattern(&rig.graph, &problem, &a, &SparseOptions::new())?;
        let (sparse, x) =
            (plan.create_sparse(&mut rig.graph, "a")?, rig.tensor(DType::F32, &[shape[1], n], &xs));
        let y = sparse_dense(&mut rig.graph, &sparse, &x, &mut rig.program, "y")?;
        let (port, result) = (sparse.host_write(&mut rig.graph, "a")?, rig.output(&y));
        let mut engine = rig.engine();
        port.write(&mut engine, &a)?;
        engine.run()?;
        assert_eq!(
            engine.read::<f64>(&result)?,
            multiply(&a[0].to_dense()?, &xs, [3, shape[1], n])
        );
    }
    Ok(())
}
