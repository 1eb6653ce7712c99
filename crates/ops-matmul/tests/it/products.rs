//! Random products, on random layouts and targets, against f64 loops.

use approx::abs_diff_eq;
use ops_elementwise::{UnaryOp, add_in_place, cast_into, unary_in_place};
use ops_matmul::{
    Epilogue, MatMulOptions, MatMulPlan, matmul, matmul_accumulate_with, matmul_into_with,
    matmul_with,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tilegraph::{CompileOptions, DType, Engine, Graph, Sequence, SimdLevel, Target, Tensor};

/// How an operand is stored.
#[derive(Clone, Copy, Debug)]
enum Layout {
    Planned,
    RowMajor,
    Transposed,
    /// Two variables side by side, one of them reversed: no strides describe it.
    Patched,
}

#[derive(Clone, Copy, Debug)]
enum Mode {
    Overwrite,
    Accumulate,
    AccumulateByTensor,
}

#[derive(Clone, Debug)]
struct Case {
    target: Target,
    sizes: [usize; 4],
    dtype: DType,
    partials: DType,
    memory: f64,
    layouts: [Layout; 3],
    mode: Mode,
    fused: bool,
    /// For rows, the inner dimension and columns: each group's live share, in hundredths.
    extents: [Option<[usize; 3]>; 3],
}

pub(crate) fn targets() -> impl Strategy<Value = Target> {
    let small = |tiles| Target::mk2().with_tiles_per_chip(tiles).unwrap();
    let targets =
        vec![Target::host(), Target::host(), small(1), small(7), small(60), Target::mk1()];
    let levels: Vec<_> = SimdLevel::available().collect();
    (prop::sample::select(targets), prop::sample::select(levels))
        .prop_map(|(target, level)| target.with_simd(level))
}

fn cases() -> impl Strategy<Value = Case> {
    use DType::{BF16, F16, F32, F64, I32};
    use prop::sample::select;
    let size = || prop_oneof![1 => 0..2usize, 6 => 1..70usize];
    let layout =
        || select(&[Layout::Planned, Layout::RowMajor, Layout::Transposed, Layout::Patched]);
    let extent =
        || prop::option::weighted(0.3, prop::array::uniform3(select(&[0, 2, 30, 55, 99, 100])));
    let sizes = prop_oneof![6 => (1..4usize, size(), size(), size()), 1 => (1..2usize, 1..5usize, 20_000..30_000usize, 1..5usize)];
    let types =
        (select(&[F32, F32, F16, BF16, F64, I32]), select(&[F32, F16]), select(&[0.6, 0.002, 0.0]));
    let mode = select(&[Mode::Overwrite, Mode::Accumulate, Mode::AccumulateByTensor]);
    (
        targets(),
        sizes,
        types,
        [layout(), layout(), layout()],
        mode,
        any::<bool>(),
        [extent(), extent(), extent()],
    )
        .prop_map(
            |(target, sizes, (dtype, partials, memory), layouts, mode, fused, extents)| Case {
                target,
                sizes: sizes.into(),
                dtype,
                partials,
                memory,
                layouts,
                mode,
                fused,
                extents,
            },
        )
}

/// Whole numbers from -2 to 2, so that sums are exact until they are rounded for storing.
fn values(len: usize, seed: u64) -> Vec<f64> {
    let mix = |x: u64| (x ^ x >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (0..len as u64).map(|i| ((mix(mix(i + (seed << 40))) >> 32) % 5) as f64 - 2.0).collect()
}

struct Builder {
    graph: Graph,
    program: Sequence,
}

impl Builder {
    fn new(target: &Target) -> Self {
        Self { graph: Graph::new(target.clone()), program: Sequence::new() }
    }

    fn relayout(&mut self, planned: Tensor, layout: Layout) -> Tensor {
        let &[groups, rows, columns] = planned.shape() else { unreachable!() };
        let mut new = |shape: [usize; 3]| {
            self.graph.add_mapped_variable(planned.dtype(), shape, "t").unwrap()
        };
        match layout {
            Layout::Planned => planned,
            Layout::RowMajor => new([groups, rows, columns]),
            Layout::Transposed => new([columns, groups, rows]).permute([1, 2, 0]).unwrap(),
            Layout::Patched => {
                let (left, right) =
                    (new([groups, rows, columns / 3]), new([groups, rows, columns - columns / 3]));
                Tensor::concat([&left, &right.reverse(1).unwrap()], 2).unwrap()
            }
        }
    }

    fn set(&mut self, tensor: &Tensor, values: &[f64]) {
        let source = self.graph.add_constant(tensor.shape(), values, "values").unwrap();
        cast_into(&mut self.graph, &source, tensor, &mut self.program, "set").unwrap();
    }

    fn run(mut self, tensor: &Tensor, threads: usize) -> Vec<f64> {
        let wide = self.graph.add_mapped_variable(DType::F64, tensor.shape(), "wide").unwrap();
        cast_into(&mut self.graph, tensor, &wide, &mut self.program, "get").unwrap();
        let read = self.graph.host_read(&wide, "wide").unwrap();
        let options = CompileOptions::new().poison(true).allow_out_of_memory(true);
        let executable = self.graph.compile_with(self.program, &options).unwrap();
        let mut engine = Engine::with_threads(&executable, threads).unwrap();
        engine.run().unwrap();
        engine.read(&read).unwrap()
    }
}

fn check(case: &Case) {
    let ([g, m, k, n], mut b) = (case.sizes, Builder::new(&case.target));
    let mut options =
        MatMulOptions::new().partials_type(case.partials).memory_proportion(case.memory);
    let plan = MatMulPlan::new(&b.graph, case.dtype, [g, m, k], [g, k, n], &options).unwrap();
    let planned = [MatMulPlan::create_lhs, MatMulPlan::create_rhs, MatMulPlan::create_output]
        .map(|create| create(&plan, &mut b.graph, "planned").unwrap());
    let mut layouts = case.layouts.into_iter();
    let [mut lhs, mut rhs, out] = planned.map(|tensor| b.relayout(tensor, layouts.next().unwrap()));

    // An empty operand has no extents to pass on.
    let extents = if k == 0 { [None; 3] } else { case.extents };
    let live = |dim: usize, group: usize| {
        extents[dim].map_or(100, |shares| shares[group]) * [m, k, n][dim] / 100
    };
    let (mut x, mut w, old, bias) =
        (values(g * m * k, 1), values(g * k * n, 2), values(g * m * n, 3), values(n, 4));
    // What is dead must not be read.
    let dead = if case.dtype.is_float() { f64::NAN } else { 99.0 };
    for (i, x) in x.iter_mut().enumerate() {
        *x = if i / k % m < live(0, i / k / m) && i % k < live(1, i / k / m) { *x } else { dead };
    }
    for (i, w) in w.iter_mut().enumerate() {
        *w = if i / n % k < live(1, i / n / k) && i % n < live(2, i / n / k) { *w } else { dead };
    }
    [(&lhs, &x), (&rhs, &w), (&out, &old)]
        .into_iter()
        .for_each(|(tensor, values)| b.set(tensor, values));
    for dim in (0..3).filter(|&dim| extents[dim].is_some()) {
        let counts: Vec<u32> = (0..g).map(|group| live(dim, group) as u32).collect();
        let counts = b.graph.add_constant([g], &counts, "counts").unwrap();
        match dim {
            0 => lhs = lhs.with_extent(1, &counts).unwrap(),
            1 if m % 2 == 0 => lhs = lhs.with_extent(2, &counts).unwrap(),
            1 => rhs = rhs.with_extent(1, &counts).unwrap(),
            _ => rhs = rhs.with_extent(2, &counts).unwrap(),
        }
    }
    if case.fused {
        let row = b.graph.add_mapped_variable(case.dtype, [n], "bias").unwrap();
        b.set(&row, &bias);
        options = options.epilogue(Epilogue::new().add(&row).unary(UnaryOp::Abs));
    }
    let factor = b.graph.add_constant([1], &[-2.0f32], "factor").unwrap();
    let Builder { graph, program } = &mut b;
    match case.mode {
        Mode::Overwrite => matmul_into_with(graph, &lhs, &rhs, &out, &options, program, "p"),
        Mode::Accumulate => {
            matmul_accumulate_with(graph, &lhs, &rhs, -2.0, &out, &options, program, "p")
        }
        Mode::AccumulateByTensor => {
            matmul_accumulate_with(graph, &lhs, &rhs, &factor, &out, &options, program, "p")
        }
    }
    .unwrap();

    // Only the rounding of the stored result, and of 16-bit partials past 2048, is inexact.
    let precision = match case.dtype {
        DType::BF16 => 2f64.powi(-7),
        DType::F16 => 2f64.powi(-10),
        _ => 0.0,
    };
    for (i, actual) in b.run(&out, 2).into_iter().enumerate() {
        let (group, row, column) = (i / (m * n), i / n % m, i % n);
        let term = |l: usize| x[(group * m + row) * k + l] * w[(group * k + l) * n + column];
        let sum: f64 = (0..live(1, group)).map(term).sum();
        let mut expected =
            if matches!(case.mode, Mode::Overwrite) { sum } else { old[i] - 2.0 * sum };
        if case.fused {
            expected = (expected + bias[column]).abs();
        }
        if row >= live(0, group) || column >= live(2, group) {
            expected = old[i];
        }
        let epsilon = precision * (expected.abs() + 2.0);
        assert!(
            abs_diff_eq!(actual, expected, epsilon = epsilon),
            "[{group}, {row}, {column}] is {actual}, not {expected}\n{plan}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn products_match_f64_loops(case in cases()) {
        check(&case);
    }
}

/// A layer on inexact values, either fused or as three operations.
fn layer(target: &Target, layout: Layout, fused: bool, threads: usize) -> Vec<u64> {
    let ([m, k, n], mut b) = ([150, 130, 170], Builder::new(target));
    let x = ops_matmul::create_lhs(&mut b.graph, DType::F16, [1, m, k], [1, k, n], "x").unwrap();
    let w = ops_matmul::create_rhs(&mut b.graph, DType::F16, [1, m, k], [1, k, n], "w").unwrap();
    let (x, w) = (b.relayout(x, layout), b.relayout(w, layout));
    let bias = b.graph.add_mapped_variable(DType::F16, [n], "bias").unwrap();
    for tensor in [&x, &w, &bias] {
        b.set(tensor, &(0..tensor.len()).map(|i| (i as f64).sin() / 3.0).collect::<Vec<_>>());
    }
    let Builder { graph, program } = &mut b;
    let y = if fused {
        let options =
            MatMulOptions::new().epilogue(Epilogue::new().add(&bias).unary(UnaryOp::Tanh));
        matmul_with(graph, &x, &w, &options, program, "y").unwrap()
    } else {
        let y = matmul(graph, &x, &w, program, "y").unwrap();
        add_in_place(graph, &y, &bias, program, "bias").unwrap();
        unary_in_place(graph, UnaryOp::Tanh, &y, program, "tanh").unwrap();
        y
    };
    b.run(&y, threads).into_iter().map(f64::to_bits).collect()
}

#[test]
fn bits_depend_on_neither_layout_nor_fusion_nor_threads() {
    for target in [Target::host(), Target::mk2().with_tiles_per_chip(200).unwrap()] {
        let expected = layer(&target, Layout::Planned, false, 1);
        for (layout, fused, threads) in
            [(Layout::Planned, true, 2), (Layout::Transposed, false, 8), (Layout::Patched, true, 3)]
        {
            assert!(layer(&target, layout, fused, threads) == expected, "{layout:?} on {target}");
        }
    }
}

#[test]
fn one_shared_weight_serves_any_number_of_rows_without_gathers() {
    let (k, n) = (40, 83);
    let mut first = Graph::new(Target::host());
    let weights = ops_matmul::create_rhs(&mut first, DType::F32, [1, k], [k, n], "w").unwrap();
    let (shared, w) = (first.share(&weights).unwrap(), values(k * n, 5));
    shared.write(&w.iter().map(|&w| w as f32).collect::<Vec<_>>()).unwrap();
    for m in [1, 500] {
        let mut b = Builder::new(&Target::host());
        let x = b.graph.add_constant([m, k], &vec![1.0f32; m * k], "x").unwrap();
        let weights = b.graph.import(&shared).unwrap();
        let y = matmul(&mut b.graph, &x, &weights, &mut b.program, "y").unwrap();
        let listing = b.graph.compile(b.program.clone()).unwrap().to_string();
        assert!(!listing.contains("gathered"), "{listing}");
        let sums: Vec<f64> = (0..n).map(|column| w[column..].iter().step_by(n).sum()).collect();
        assert_eq!(b.run(&y, 2), sums.repeat(m));
    }
}

#[test]
fn an_epilogue_can_read_the_old_output() -> ops_matmul::Result<()> {
    let tiles = Target::mk2().with_tiles_per_chip(16)?;
    // The second shape is summed in parts.
    for [g, m, k, n] in [[1, 70, 3, 50], [1, 2, 30_000, 3], [5, 2, 3, 4], [2, 9, 2, 700]] {
        for target in [Target::host(), tiles.clone()] {
            let (mut graph, mut program) = (Graph::new(target), Sequence::new());
            let of_group = |len| Vec::from_iter((0..g * len).map(|i| (1 + i / len) as f32));
            let lhs = graph.add_constant([g, m, k], &of_group(m * k), "lhs")?;
            let rhs = graph.add_constant([g, k, n], &of_group(k * n), "rhs")?;
            let rate = graph.add_constant([], &[0.5f32], "rate")?;
            let push = graph.add_constant([g, 1, 1], &of_group(1), "push")?;
            let w = graph.add_mapped_variable(DType::F32, [g, m, n], "w")?;
            let old = Vec::from_iter((0..g * m * n).map(|i| i as f32));
            graph.set_initial_value(&w, &old)?;
            let descend = Epilogue::new()
                .map([&rate, &w, &push], |gradient, [rate, w, push]| w - rate * gradient + push);
            let options = MatMulOptions::new().epilogue(descend);
            matmul_into_with(&mut graph, &lhs, &rhs, &w, &options, &mut program, "update")?;

            let result = graph.host_read(&w, "w")?;
            let poisoned = CompileOptions::new().poison(true);
            let mut engine = Engine::new(&graph.compile_with(program, &poisoned)?)?;
            engine.run()?;
            let new = Vec::from_iter(
                old.iter().zip(of_group(m * n)).map(|(old, x)| old - 0.5 * k as f32 * x * x + x),
            );
            assert_eq!(engine.read::<f32>(&result)?, new);
        }
    }
    Ok(())
}

/// On the host the kernel adds up to two tensors itself, and then what the output holds.
#[test]
fn the_first_additions_of_an_epilogue_change_no_bit() -> ops_matmul::Result<()> {
    type Steps = fn(Epilogue, [&Tensor; 4]) -> Epilogue;
    let epilogues: [Steps; 7] = [
        |it, [row, ..]| it.add(row),
        |it, [row, full, _, _]| it.add(row).add(full).add(row).unary(UnaryOp::Tanh),
        |it, [row, _, _, old]| it.add(row).add(old),
        |it, [row, _, _, old]| it.add(old).add(row),
        |it, [row, full, _, old]| it.add(full).add(row).add(old).unary(UnaryOp::Abs),
        |it, [row, _, column, _]| it.add(row).add(column),
        |it, [row, full, ..]| it.map([row, full], |x, [row, full]| (&x + row) * x + full),
    ];
    let shapes = [[1, 1, 40, 64], [2, 13, 70, 45], [1, 50, 1100, 200]];
    let cases = shapes.into_iter().flat_map(|shape| epilogues.map(|steps| (shape, steps)));
    for (([g, m, k, n], steps), level) in
        cases.zip(Vec::from_iter(SimdLevel::available()).iter().cycle())
    {
        let (mut graph, mut program) =
            (Graph::new(Target::host().with_simd(*level)), Sequence::new());
        let shapes = [[g, m, k], [g, k, n], [1, 1, n], [g, m, n], [g, m, 1], [g, m, n]];
        let [lhs, rhs, row, full, column, old] = shapes.map(|shape| {
            let values =
                (0..shape.iter().product()).map(|i: usize| (i * i % 211) as f32 / 97.0 - 1.0);
            graph.add_constant(shape, &Vec::from_iter(values), "x").unwrap()
        });
        let fused = graph.clone_tensor(&old, "fused")?;
        program.add(tilegraph::Program::copy(&old, &fused)?);
        let options =
            MatMulOptions::new().epilogue(steps(Epilogue::new(), [&row, &full, &column, &fused]));
        matmul_into_with(&mut graph, &lhs, &rhs, &fused, &options, &mut program, "fused")?;

        let product = matmul(&mut graph, &lhs, &rhs, &mut program, "product")?;
        let epilogue = steps(Epilogue::new(), [&row, &full, &column, &old]);
        let inputs = Vec::from_iter([&product].into_iter().chain(epilogue.operands()));
        let apart = ops_elementwise::map(
            &mut graph,
            epilogue.expr().unwrap(),
            &inputs,
            &mut program,
            "apart",
        )?;
        let [fused, apart] = [graph.host_read(&fused, "fused")?, graph.host_read(&apart, "apart")?];
        let mut engine = Engine::new(&graph.compile(program)?)?;
        engine.run()?;
        assert!(
            engine.read::<f32>(&fused)? == engine.read::<f32>(&apart)?,
            "{options:?} at {level}"
        );
    }
    Ok(())
}
