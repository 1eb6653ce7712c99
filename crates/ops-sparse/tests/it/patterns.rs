//! One compiled program and many patterns, and what plans make of them.

use ops_sparse::*;
use tilegraph::{DType, Graph, PlanCache, Target};

use crate::{Rig, hash, matrix, multiply, numbers, tiles, transposed};

#[test]
fn one_program_takes_many_patterns_in_turn() {
    const SIDE: usize = 48;
    const CAPACITY: usize = 300;
    let everywhere = |step: usize| {
        (0..CAPACITY).map(move |at| at * step % (SIDE * SIDE)).map(|at| [at / SIDE, at % SIDE])
    };
    let patterns: [(&str, Vec<[usize; 2]>); 7] = [
        ("exactly full, and even", everywhere(1009).collect()),
        ("empty", Vec::new()),
        ("one dense row", (0..SIDE).map(|j| [5, j]).collect()),
        ("one dense column", (0..SIDE).map(|i| [i, SIDE - 1]).collect()),
        ("a power law", (0..SIDE).flat_map(|i| (0..SIDE / (i + 1)).map(move |j| [i, j])).collect()),
        ("exactly full, in the last rows", everywhere(1).map(|[i, j]| [SIDE - 1 - i, j]).collect()),
        ("one block", vec![[0, 0]]),
    ];
    for (target, block) in
        [(Target::host(), 1), (Target::host(), 4), (tiles(40), 1), (tiles(12), 4)]
    {
        let (side, n, is_host) = (SIDE * block, 6, target.is_host());
        let (mut rig, problem) =
            (Rig::new(target), SparseProblem::new(DType::F32, [side; 2], n).block_size(block));
        let plan =
            SparsePlan::dynamic(&rig.graph, &problem, CAPACITY, &SparseOptions::new()).unwrap();
        let xs = numbers(1, side * n);
        let (x, graph, program) =
            (rig.tensor(DType::F32, &[side, n], &xs), &mut rig.graph, &mut rig.program);
        let a = plan.create_sparse(graph, "a").unwrap();
        let y = sparse_dense(graph, &a, &x, program, "y").unwrap();
        let dx = input_grad(graph, &a, &x, program, "dx").unwrap();
        let da = weight_grad(graph, &a, &x, &x, program, "da").unwrap();
        let (port, da) = (
            a.host_write(graph, "a").unwrap(),
            a.with_values(&da).unwrap().host_read(graph, "da").unwrap(),
        );
        let (y, dx) = (rig.output(&y), rig.output(&dx));

        let (mut engine, mut most_rotations) = (rig.engine(), 0);
        engine.run().unwrap();
        assert_eq!(engine.read::<f64>(&y).unwrap(), vec![0.0; side * n], "before any pattern");
        let outer = multiply(&xs, &transposed(&xs, [side, n]), [side, n, side]);
        for (name, positions) in &patterns {
            let matrix = matrix([side; 2], block, positions.clone()).to_blocks([block; 2]).unwrap();
            let buckets =
                Partitioner::new(&plan).partition::<f32>(&[matrix.to_csc().unwrap()]).unwrap();
            most_rotations = most_rotations.max(buckets.rotations());
            port.write_buckets(&mut engine, &buckets).unwrap();
            engine.run().unwrap();
            let dense = matrix.to_dense().unwrap();
            for (result, lhs) in [(&y, &dense), (&dx, &transposed(&dense, [side; 2]))] {
                assert_eq!(
                    engine.read::<f64>(result).unwrap(),
                    multiply(lhs, &xs, [side, side, n]),
                    "{name}"
                );
            }
            let sampled =
                Vec::from_iter(matrix.elements().map(|(i, j, _)| outer[i * side + j] as f32));
            assert_eq!(da.read(&mut engine).unwrap()[0].values(), sampled, "{name}");
        }
        assert_eq!(most_rotations > 1, !is_host, "{plan}");
    }
}

#[test]
fn plans_for_tile_machines() {
    let (graph, options) = (Graph::new(Target::mk2()), SparseOptions::new());
    let square = |dtype, n| SparseProblem::new(dtype, [4096, 4096], n);
    let banded = matrix([4096; 2], 1, (0..4090).flat_map(|i| (i..i + 6).map(move |j| [i, j])));
    let plans = [
        SparsePlan::dynamic(&graph, &square(DType::F16, 256), 1_677_722, &options),
        SparsePlan::dynamic(
            &graph,
            &square(DType::F16, 256),
            1_677_722,
            &options.clone().gradients(true),
        ),
        SparsePlan::dynamic(&graph, &square(DType::F16, 256).block_size(16), 6554, &options),
        SparsePlan::dynamic(&graph, &square(DType::F32, 64), 24_540, &options),
        SparsePlan::for_pattern(&graph, &square(DType::F32, 64), &[banded], &options),
    ];
    insta::assert_snapshot!(plans.map(|plan| plan.unwrap().to_string()).join("\n\n"));
}

#[test]
fn the_cache_changes_no_plan() {
    let (cache, problem) = (PlanCache::new(), SparseProblem::new(DType::F16, [300, 200], 16));
    for (target, capacity) in
        [(tiles(30), 900), (tiles(31), 900), (tiles(30), 900), (tiles(30), 50)]
    {
        let plan = |options| {
            SparsePlan::dynamic(&Graph::new(target.clone()), &problem, capacity, &options)
                .unwrap()
                .to_string()
        };
        assert_eq!(plan(SparseOptions::new().cache(&cache)), plan(SparseOptions::new()));
    }
    assert_eq!(cache.len(), 3);
}

#[test]
fn a_static_pattern_takes_new_values() {
    let mut rig = Rig::new(tiles(8));
    let mut weights = matrix([9, 9], 1, (0..30).map(|at| [hash(1, at) % 9, hash(2, at) % 9]));
    let plan = SparsePlan::for_pattern(
        &rig.graph,
        &SparseProblem::new(DType::F32, [9, 9], 2),
        &[&weights],
        &SparseOptions::new(),
    );
    let (a, xs) = (plan.unwrap().create_sparse(&mut rig.graph, "a").unwrap(), numbers(1, 18));
    let x = rig.tensor(DType::F32, &[9, 2], &xs);
    let y = sparse_dense(&mut rig.graph, &a, &x, &mut rig.program, "y").unwrap();
    let (port, y) = (a.host_write(&mut rig.graph, "a").unwrap(), rig.output(&y));
    let mut engine = rig.engine();
    for seed in 0..2 {
        weights.values_mut().copy_from_slice(&numbers(seed, 30));
        port.write(&mut engine, &[weights.to_csr().unwrap()]).unwrap();
        engine.run().unwrap();
        assert_eq!(
            engine.read::<f64>(&y).unwrap(),
            multiply(&weights.to_dense().unwrap(), &xs, [9, 9, 2])
        );
    }
}
