//! One graph with sizes that vary, against a graph of fixed shapes for each run.

use ir::{
    Array, Builder, DType, Error, Graph, Lowering, Op, ReduceOp, Result, Runner, RunnerOptions,
    Session, Size, Update, Value, ValueInfo,
};

use crate::onnx::wire::{FLOAT, graph, model, node, port};
use crate::support::{each_target, floats};

/// Seeded choices, which never look at a size.
struct Choices(u64);

impl Choices {
    fn below(&mut self, limit: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }
}

fn random_step(b: &mut Builder, choices: &mut Choices, x: Value) -> Result<Value> {
    let (mut sizes, kind) = (b.info(x)?.sizes(), choices.below(12));
    let (rank, dim, other) = (sizes.len(), choices.below(sizes.len()), choices.below(sizes.len()));
    let size = sizes[dim].clone();
    match kind {
        0 => {
            let mut order = Vec::from_iter(0..rank);
            order.swap(dim, other);
            b.permute(x, order)
        }
        1 if dim > 0 => {
            sizes[dim - 1] = sizes.remove(dim) * &sizes[dim - 1];
            b.reshape_to(x, sizes)
        }
        1 | 2 => {
            sizes.swap(dim, other);
            b.reshape_to(x, sizes)
        }
        3 => b.narrow(x, dim, size.divided_by(2), &size - size.divided_by(2)),
        4 => {
            let (last, twice) = (b.narrow(x, dim, size - 1, 1)?, b.scale(x, 2.0)?);
            b.concat(&[x, last, twice], dim)
        }
        5 if rank < 4 => b.expand(x, [vec![size], sizes].concat()),
        5 | 6 => {
            let reduced = match other % 3 {
                0 => b.mean(x, [dim])?,
                1 => b.reduce(ReduceOp::Add, x, [dim])?,
                _ => b.reduce(ReduceOp::Max, x, [dim])?,
            };
            sizes[dim] = 1.into();
            b.reshape_to(reduced, sizes).and_then(|reduced| b.sub(x, reduced))
        }
        7 => b.softmax(x, dim),
        8 => b.cumsum(x, dim),
        9 if rank > 1 => b.transpose(x).and_then(|turned| b.matmul(x, turned)),
        _ => {
            let (last, forwards) = (b.size_value(&size - 1)?, b.range(&size)?);
            let backwards = b.sub(last, forwards)?;
            match kind {
                10 => b.scatter(Update::Add, x, backwards, x, dim),
                _ => b.gather(x, backwards, dim),
            }
        }
    }
}

fn random_graph(seed: u64, input: &ValueInfo) -> Result<Graph> {
    let (mut b, mut choices) = (Builder::new(), Choices(seed));
    let mut x = b.input_like("x", input)?;
    for _ in 0..4 {
        x = random_step(&mut b, &mut choices, x)?;
    }
    b.output("y", x)?;
    b.finish()
}

fn noise(shape: &[usize]) -> Array {
    floats(
        shape,
        &Vec::from_iter((0..shape.iter().product()).map(|i: usize| ((i * i % 61) as f32).sin())),
    )
}

#[test]
fn random_graphs_give_what_fixed_shapes_do_and_share_programs() -> Result<()> {
    const SEEDS: u64 = 60;
    let shapes: [&[usize]; 5] = [&[4, 5], &[5, 4], &[6, 4], &[5, 5], &[1, 3]];
    let [host, _] = each_target();
    for seed in 0..SEEDS {
        let options = RunnerOptions::new().session_options(host.clone());
        let runner = Runner::from_fn(move |inputs| random_graph(seed, &inputs[0].1), &options)?;
        for shape in shapes {
            let (x, fixed) =
                (noise(shape), random_graph(seed, &ValueInfo::new(DType::F32, shape))?);
            let got = runner.run(&[("x", &x)])?.take("y")?;
            let expected = Session::new(&fixed, &host)?.run(&[("x", &x)])?.take("y")?;
            assert_eq!(got.shape(), expected.shape(), "seed {seed}\n{fixed}");
            let largest = expected.to_f64().into_iter().fold(1.0, |most, y| y.abs().max(most));
            let mut pairs = got.to_f64().into_iter().zip(expected.to_f64());
            assert!(pairs.all(|(x, y)| (x - y).abs() <= 2e-5 * largest), "seed {seed}\n{fixed}");
        }
        // The last shape has a size of 1, and so a program of its own.
        assert!(runner.compilations() <= 2, "seed {seed}");
    }
    Ok(())
}

/// Knows nothing of sizes that vary.
#[derive(Debug)]
struct Reverse;

impl Op for Reverse {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let reversed = cx.input(0)?.reverse(0)?;
        cx.set_output(0, reversed)
    }
}

#[test]
fn an_operator_without_a_rule_pins_only_the_sizes_that_it_meets() -> Result<()> {
    let build = |inputs: &[(&str, ValueInfo)]| {
        let mut b = Builder::new();
        let (x, y) = (b.input_like("x", &inputs[0].1)?, b.input_like("y", &inputs[1].1)?);
        let (reversed, doubled) = (b.apply_one(Reverse, &[x])?, b.add(y, y)?);
        b.concat(&[reversed, doubled], 0).and_then(|z| b.output("z", z))?;
        b.finish()
    };
    let runner = Runner::from_fn(build, &RunnerOptions::new())?;
    for (x, y, z, compilations) in [
        (&[1., 2.][..], &[3., 4.][..], &[2., 1., 6., 8.][..], 1),
        (&[5., 6.], &[1., 2., 3.], &[6., 5., 2., 4., 6.], 1),
        (&[1., 2., 3.], &[1., 2.], &[3., 2., 1., 2., 4.], 2),
    ] {
        let [x, y, z] = [x, y, z].map(|values| floats(&[values.len()], values));
        assert_eq!(runner.run(&[("x", &x), ("y", &y)])?["z"], z);
        assert_eq!(runner.compilations(), compilations);
    }
    Ok(())
}

#[test]
fn a_size_grows_its_capacity_or_is_refused_by_name() -> Result<()> {
    static TRACES: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let build = |inputs: &[(&str, ValueInfo)]| {
        TRACES.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let (mut b, length) = (Builder::new(), inputs[0].1.size(0)?);
        if !length.is_at_most(5000) {
            return Err(Error::invalid(format_args!("`x` has {length} elements, over the limit")));
        }
        b.input_like("x", &inputs[0].1).and_then(|x| b.relu(x)).and_then(|y| b.output("y", y))?;
        b.finish()
    };
    let runner = Runner::from_fn(build, &RunnerOptions::new())?;
    for (length, compilations) in [(2, 1), (1024, 1), (1025, 2), (5000, 3), (3, 3)] {
        let ones = floats(&[length], &vec![1.0; length]);
        assert_eq!(runner.run(&[("x", &ones)])?["y"], ones);
        assert_eq!(runner.compilations(), compilations);
    }
    assert_eq!(TRACES.load(std::sync::atomic::Ordering::Relaxed), 1);
    let refusal = runner.run(&[("x", &noise(&[5001]))]).unwrap_err();
    assert_eq!(refusal.to_string(), "`x` has 5001 elements, over the limit");
    Ok(())
}

#[test]
fn a_size_of_another_graph_is_refused() -> Result<()> {
    let kept = std::sync::OnceLock::<Size>::new();
    let build = move |inputs: &[(&str, ValueInfo)]| {
        let mut b = Builder::new();
        b.input_like("x", &inputs[0].1)?;
        b.range(kept.get_or_init(|| inputs[0].1.sizes().remove(0)))
            .and_then(|y| b.output("y", y))?;
        b.finish()
    };
    let runner = Runner::from_fn(build, &RunnerOptions::new())?;
    assert_eq!(runner.run(&[("x", &noise(&[2]))])?["y"].to_f64(), [0.0, 1.0]);
    let refusal = runner.run(&[("x", &noise(&[1]))]).unwrap_err().to_string();
    assert!(refusal.contains("kept from another"), "{refusal}");
    Ok(())
}

#[test]
fn an_index_past_the_live_rows_fails_with_the_true_size() -> Result<()> {
    let build = |inputs: &[(&str, ValueInfo)]| {
        let mut b = Builder::new();
        let (at, x) = (b.input_like("at", &inputs[0].1)?, b.input_like("x", &inputs[1].1)?);
        b.gather(x, at, 0).and_then(|y| b.output("y", y))?;
        b.finish()
    };
    let (runner, x) = (Runner::from_fn(build, &RunnerOptions::new())?, floats(&[3], &[5., 6., 7.]));
    let run = |at: [i64; 2]| runner.run(&[("x", &x), ("at", &Array::from_slice(&[2], &at)?)]);
    assert_eq!(run([-3, 2])?["y"], floats(&[2], &[5., 7.]));
    for index in [3, -4] {
        let refusal = run([0, index]).unwrap_err().to_string();
        assert!(refusal.contains(&format!(" {index}")) && refusal.contains("[3]"), "{refusal}");
    }
    Ok(())
}

#[test]
fn a_size_that_the_data_decide_compiles_once() -> Result<()> {
    let nodes = [
        node("kept = Cast(x)").with_int("to", 9),
        node("rows = Compress(x, kept)"),
        node("sum = ReduceSum(rows)"),
        node("twice = Concat(rows, rows)").with_int("axis", 0),
        node("places = NonZero(x)"),
    ];
    let model = ir::Model::from_bytes(model(
        17,
        graph(&[port("x", FLOAT, "n")], &nodes, "sum twice places"),
    ))?;
    let options = RunnerOptions::new().session_options(each_target()[0].clone());
    let runner = Runner::new(&model, &options)?;
    for x in [&[0., 2., 0., 3.][..], &[0., 0.], &[1., 2., 4.], &[0., 0., 0., 0., 8.]] {
        let outputs = runner.run(&[("x", &floats(&[x.len()], x))])?;
        let places = Vec::from_iter((0..x.len() as i64).filter(|&place| x[place as usize] != 0.0));
        let kept = Vec::from_iter(places.iter().map(|&place| x[place as usize]));
        assert_eq!(outputs["places"], Array::from_slice(&[1, places.len()], &places)?);
        assert_eq!(outputs["twice"], floats(&[2 * kept.len()], &kept.repeat(2)));
        assert_eq!(outputs["sum"], floats(&[1], &[x.iter().sum()]));
    }
    assert_eq!(runner.compilations(), 1);
    Ok(())
}

fn host_runner(inputs: &[(&str, &str)], nodes: &[&str], outputs: &str) -> Result<Runner> {
    let ports = Vec::from_iter(inputs.iter().map(|&(name, dims)| port(name, FLOAT, dims)));
    let nodes = Vec::from_iter(nodes.iter().map(|text| match text.strip_suffix(" along 0") {
        Some(text) => node(text).with_int("axis", 0),
        None if text.contains("Cast") => node(text).with_int("to", 9),
        None => node(text),
    }));
    let model = ir::Model::from_bytes(model(17, graph(&ports, &nodes, outputs)))?;
    Runner::new(&model, &RunnerOptions::new().session_options(each_target()[0].clone()))
}

#[test]
fn a_count_is_found_although_nothing_reads_its_rows() -> Result<()> {
    let runner = host_runner(&[("x", "n")], &["places = NonZero(x)", "y = Size(places)"], "y")?;
    for (x, count) in [(&[1., 0., 2., 0., 0.][..], 2i64), (&[0., 0.], 0), (&[3., 4., 5.], 3)] {
        assert_eq!(runner.run(&[("x", &floats(&[x.len()], x))])?["y"].as_slice::<i64>()?, [count]);
    }
    assert_eq!(runner.compilations(), 1);
    Ok(())
}

#[test]
fn selections_by_one_mask_are_equally_long_and_grow_a_state_by_their_count() -> Result<()> {
    let nodes = [
        "mask = Cast(x)",
        "negated = Neg(x)",
        "a = Compress(x, mask)",
        "b = Compress(negated, mask)",
        "y = Mul(a, b)",
        "present = Concat(past, y) along 0",
    ];
    let runner = host_runner(&[("x", "n"), ("past", "m")], &nodes, "y present")?;
    let mut state = runner.state(&[("past", "present")])?;
    state.set("past", &floats(&[2], &[7., 8.]))?;
    for x in [&[1., 0., 2.][..], &[0., 0.], &[0., 3., 0., 0.]] {
        runner.run_with_state(&mut state, &[("x", &floats(&[x.len()], x))])?;
    }
    assert_eq!(state.get("past")?, floats(&[5], &[7., 8., -1., -4., -9.]));
    assert_eq!(runner.compilations(), 1);
    Ok(())
}

#[test]
fn sizes_are_pinned_where_room_for_them_would_be_huge() -> Result<()> {
    // Padded to 64 each, these would be 2^30 elements.
    let greatest = host_runner(&[("x", "a b c d e")], &["y = ReduceMax(x)"], "y")?;
    let x = floats(&[2; 5], &Vec::from_iter((0..32).map(|it| it as f32)));
    let prepared = greatest.prepare(&[("x", &x)])?;
    assert!(prepared.executable().profile().total_memory().total() < 1 << 20);
    assert_eq!(prepared.run()?["y"].to_f64(), [31.0]);

    // There could be 2^32 pairs.
    let nodes = ["row = NonZero(x)", "column = Transpose(row)", "y = Sub(row, column)"];
    let x =
        floats(&[1 << 16], &Vec::from_iter((0..1 << 16).map(|it| f32::from(it == 5 || it == 9))));
    assert_eq!(
        host_runner(&[("x", "n")], &nodes, "y")?.run(&[("x", &x)])?["y"].to_f64(),
        [0., 4., -4., 0.]
    );
    Ok(())
}
