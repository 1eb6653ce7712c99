//! What the device model counts for a product.

use ops_matmul::{MatMulOptions, MatMulPlan, matmul, matmul_with};
use tilegraph::{DType, Graph, Profile, Sequence, SimdLevel, Target, Tensor};

fn mk2(tiles: usize) -> Target {
    Target::mk2().with_tiles_per_chip(tiles).unwrap()
}

fn profile(graph: &Graph, program: Sequence) -> Profile {
    graph.compile(program).unwrap().profile().clone()
}

#[test]
fn a_plan_foretells_its_profile() {
    let (usual, mut misses) = (MatMulOptions::new(), Vec::new());
    for (target, dtype, [g, m, k, n], options) in [
        (Target::mk2(), DType::F16, [1, 512, 1024, 768], usual.clone()),
        (Target::mk1(), DType::F16, [1, 16, 100_000, 16], usual.clone()),
        (mk2(64), DType::F16, [12, 128, 64, 128], usual.clone()),
        (mk2(64), DType::F32, [1, 1, 1000, 1000], usual.clone()),
        (mk2(64), DType::F16, [1, 8, 1000, 5], usual.clone()),
        (mk2(61), DType::F32, [3, 101, 203, 67], usual.clone()),
        (mk2(16), DType::I32, [1, 40, 50, 60], usual.clone()),
        (mk2(64), DType::F16, [1, 256, 2048, 256], usual.clone().partials_type(DType::F16)),
        (mk2(32), DType::F16, [1, 512, 512, 512], usual.clone().memory_proportion(0.03)),
        (mk2(32), DType::F16, [1, 64, 8192, 64], usual.clone().memory_proportion(0.01)),
    ] {
        let (mut graph, mut program) = (Graph::new(target), Sequence::new());
        let plan = MatMulPlan::new(&graph, dtype, [g, m, k], [g, k, n], &options).unwrap();
        let lhs = plan.create_lhs(&mut graph, "lhs").unwrap();
        let rhs = plan.create_rhs(&mut graph, "rhs").unwrap();
        let out = matmul_with(&mut graph, &lhs, &rhs, &options, &mut program, "out").unwrap();
        graph.host_read(&out, "out").unwrap();

        let profile = profile(&graph, program);
        let memory = profile.tiles().iter().map(|t| t.memory.temporaries + t.memory.buffers);
        let (cycles, bytes) = (profile.cycles().total(), memory.max().unwrap());
        // The few tiles that sum a tiny output receive more than the plan reckons.
        let spare = (bytes / 10).max(1024);
        if plan.cycles().abs_diff(cycles) > cycles / 50
            || bytes.abs_diff(plan.temporary_bytes() as u64) > spare
        {
            misses.push(format!("{plan}\nbut {:?} and {bytes} bytes", profile.cycles()));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n\n"));
}

#[test]
fn one_tile_holds_only_the_tensors_and_pays_to_transpose() {
    let product = |arrange: fn(&Tensor) -> Tensor| {
        let (mut graph, mut program) = (Graph::new(mk2(1)), Sequence::new());
        let x = graph.add_mapped_variable(DType::F32, [64, 64], "x").unwrap();
        matmul(&mut graph, &x, &arrange(&x), &mut program, "y").unwrap();
        profile(&graph, program)
    };
    let (plain, turned) = (product(Tensor::clone), product(|x| x.transpose().unwrap()));
    // The scratch in which this CPU packs the operands is no part of a tile.
    let (memory, bytes) = (plain.max_tile_memory(), 64 * 64 * 4);
    assert_eq!((memory.always_live, memory.temporaries, memory.buffers), (bytes, bytes, 0));
    assert_eq!(turned.cycles().total() - plain.cycles().total(), 288 + bytes / 8);
}

#[test]
fn a_profile_does_not_depend_on_this_cpu() {
    let with = |simd| {
        let (mut graph, mut program) = (Graph::new(mk2(3).with_simd(simd)), Sequence::new());
        let lhs = graph.add_mapped_variable(DType::F16, [90, 40], "lhs").unwrap();
        for width in [8, 16, 32, 64] {
            // Some SIMD level reads panels of this width in place.
            let rhs = graph.add_mapped_variable(DType::F16, [6, 40, width], "rhs").unwrap();
            let rhs = rhs.permute([1, 0, 2]).unwrap().flatten_dims(1..3).unwrap();
            matmul(&mut graph, &lhs, &rhs, &mut program, "y").unwrap();
        }
        profile(&graph, program)
    };
    let portable = with(SimdLevel::PORTABLE);
    for profile in SimdLevel::available().map(with) {
        assert_eq!((profile.steps(), profile.tiles()), (portable.steps(), portable.tiles()));
    }
}
