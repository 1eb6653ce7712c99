use std::fmt::Write;

use ops_reduce::{ReduceOp, ReduceOptions, ReducePlan, reduce, reduce_into};
use tilegraph::{DType, Graph, Sequence, Target, TileMapping};

const PROBLEMS: [(&[usize], &[usize]); 6] = [
    (&[16, 4, 16, 32, 8], &[1, 3]),
    (&[16, 256, 8, 4], &[1, 3]),
    (&[4, 25088, 8], &[1]),
    (&[4096, 1024], &[1]),
    (&[65536, 1024], &[0]),
    (&[1 << 24], &[0]),
];

#[test]
fn stages_follow_the_shape() {
    let mut report = String::new();
    for target in [Target::mk2(), Target::host()] {
        for (shape, dims) in PROBLEMS {
            let mut graph = Graph::new(target.clone());
            let x = graph.add_mapped_variable(DType::F16, shape, "x").unwrap();
            let plan = ReducePlan::new(
                &graph,
                ReduceOp::Add,
                x.dtype(),
                x.shape(),
                dims,
                &ReduceOptions::new(),
            )
            .unwrap();
            writeln!(report, "{x} over {dims:?} on {target}\n{plan}\n").unwrap();
            let mut program = Sequence::new();
            reduce(&mut graph, ReduceOp::Add, &x, dims, &mut program, "sum").unwrap();
            let executable = graph.compile(program).unwrap();
            if !target.is_host() {
                let (counted, planned) = (executable.profile().cycles().total(), plan.cycles());
                let is_near = counted <= 2 * planned && planned <= 2 * counted;
                assert!(is_near, "{x} over {dims:?}: {counted} cycles, but {planned} planned");
            }
            assert_eq!(graph.enumerated_runs(), 0, "{x} over {dims:?} on {target}");
        }
    }
    insta::assert_snapshot!(report);
}

#[test]
fn partial_products_are_summed_in_one_step_on_the_tiles_of_the_output() {
    let mut graph = Graph::new(Target::mk2());
    let partials = graph.add_mapped_variable(DType::F32, [4, 2, 256, 256], "partials").unwrap();
    let output = graph.add_variable(DType::F16, [2, 256, 256], "output").unwrap();
    let cuts = [
        vec![0, 1, 2],
        Vec::from_iter((0..=256).step_by(8)),
        Vec::from_iter((0..=256).step_by(16)),
    ];
    let blocks = TileMapping::grid([2, 256, 256], cuts, |at| at[0] * 512 + at[1] * 16 + at[2]);
    graph.set_tile_mapping(&output, &blocks.unwrap()).unwrap();
    let mut program = Sequence::new();
    reduce_into(&mut graph, ReduceOp::Add, &partials, [0], &output, &mut program, "sum").unwrap();
    let listing = format!("{program:?}");
    assert_eq!(listing.matches("ComputeSet").count(), 1, "{listing}");
    assert!(listing.contains("1024 vertices"), "{listing}");
}

#[test]
fn a_virtual_graph_keeps_its_reductions_to_itself() {
    let mut graph = Graph::new(Target::mk2());
    let x = graph.add_mapped_variable(DType::F32, [512, 64], "x").unwrap();
    let sum = reduce(
        &mut graph.on_tiles(100..108).unwrap(),
        ReduceOp::Add,
        &x,
        [0],
        &mut Sequence::new(),
        "sum",
    );
    let mapping = graph.tile_mapping(&sum.unwrap()).unwrap();
    assert!(mapping.used_tiles().all(|tile| (100..108).contains(&tile)));
}
