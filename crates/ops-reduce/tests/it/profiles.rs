//! What the device model counts for a reduction.

use ops_reduce::{ReduceOp, ReduceOptions, ReducePlan, reduce};
use tilegraph::{DType, Graph, Sequence, Target};

#[test]
fn a_plan_foretells_its_profile() {
    let problems: [(&[usize], &[usize], ReduceOp); 8] = [
        (&[16, 4, 16, 32, 8], &[1, 3], ReduceOp::Max),
        (&[16, 256, 8, 4], &[1, 3], ReduceOp::Add),
        (&[4, 25088, 8], &[1], ReduceOp::SquareAdd),
        (&[4096, 1024], &[1], ReduceOp::Add),
        (&[4096, 1024], &[0], ReduceOp::Add),
        (&[37, 1001, 13], &[0, 2], ReduceOp::Min),
        (&[100, 300], &[1], ReduceOp::Add),
        (&[1 << 24], &[0], ReduceOp::Add),
    ];
    let mut factors = Vec::new();
    for tiles in [1472, 24] {
        for (shape, dims, op) in problems {
            let mut graph = Graph::new(Target::mk2().with_tiles_per_chip(tiles).unwrap());
            let x = graph.add_mapped_variable(DType::F16, shape, "x").unwrap();
            if x.len() > tiles * 50_000 {
                continue;
            }
            let (plan, mut program) = (
                ReducePlan::new(&graph, op, x.dtype(), x.shape(), dims, &ReduceOptions::new())
                    .unwrap(),
                Sequence::new(),
            );
            reduce(&mut graph, op, &x, dims, &mut program, "y").unwrap();
            let counted = graph.compile(program).unwrap().profile().cycles().total();
            // A plan never reads the mapping, so it misjudges how much of a block is already there.
            let factor = plan.cycles().max(counted) as f64 / plan.cycles().min(counted) as f64;
            assert!(factor <= 2.0, "{x} over {dims:?} on {tiles} tiles\n{plan}\nbut {counted}");
            factors.push(factor);
        }
    }
    factors.sort_by(f64::total_cmp);
    assert!(factors[factors.len() / 2] <= 1.05, "{factors:?}");
}
