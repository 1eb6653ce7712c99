//! Bad matrices, problems, operands and indices.

use ops_elementwise::Expr;
use ops_sparse::*;
use tilegraph::{DType, Graph, Sequence, Target};

use crate::{Rig, hash, matrix, multiply, numbers, tiles};

fn why<T>(result: Result<T>) -> String {
    result.map(drop).unwrap_err().to_string()
}

#[test]
fn bad_matrices_and_problems_are_explained() {
    let (graph, options) = (Graph::new(tiles(4)), SparseOptions::new());
    let problem = |shape: &[usize]| SparseProblem::new(DType::F32, shape, 2);
    let dynamic = |problem| SparsePlan::dynamic(&graph, &problem, 3, &options);
    let diagonal = |len| matrix([8, 8], 1, (0..len).map(|at| [at, at]));
    let roomy = Partitioner::new(&dynamic(problem(&[8, 8])).unwrap());
    let fixed = Partitioner::new(
        &SparsePlan::for_pattern(&graph, &problem(&[8, 8]), &[diagonal(2)], &options).unwrap(),
    );
    let huge = u32::MAX as usize;
    insta::assert_snapshot!(
        [
            why(Coo::new([2, 3], vec![0, 1], vec![0, 3], vec![1.0; 2])),
            why(Coo::new([2, 3], vec![0, 1], vec![0], vec![1.0; 2])),
            why(Coo::from_blocks([2, 4], [2, 2], vec![0], vec![0], vec![1.0; 3])),
            why(Coo::<f32>::from_dense([huge + 1, huge + 1], &[])),
            why(diagonal(1).to_blocks([3, 0])),
            why(matrix([huge; 2], 1, []).to_dense()),
            why(Csr::new([2, 3], vec![0, 1], vec![0], vec![1.0])),
            why(Csr::new([2, 3], vec![0, 2, 1], vec![0], vec![1.0])),
            why(Csc::new([2, 1], vec![0, 1], vec![2], vec![1.0])),
            why(dynamic(SparseProblem::new(DType::I32, [8, 8], 2))),
            why(dynamic(problem(&[8]))),
            why(dynamic(problem(&[8, 8]).block_size(2))),
            why(dynamic(problem(&[8, 9]).block_size(4))),
            why(dynamic(problem(&[usize::MAX, 9]))),
            why(SparsePlan::dynamic(
                &graph,
                &problem(&[8, 8]),
                3,
                &SparseOptions::new().oversize_proportion(f64::NAN)
            )),
            why(roomy.partition::<f32>(&[diagonal(5)])),
            why(roomy.partition::<f32>(&[diagonal(1), diagonal(1)])),
            why(roomy.partition::<f32>(&[matrix([8, 9], 1, [])])),
            why(fixed.partition::<f32>(&[matrix([8, 8], 1, [[0, 0], [1, 2]])])),
            why(fixed.recover(&Buckets::new(vec![0], vec![0.0]))),
        ]
        .join("\n")
    );
}

#[test]
fn bad_operands_are_explained_and_add_nothing() {
    let (graph, program, options) =
        (&mut Graph::new(tiles(4)), &mut Sequence::new(), SparseOptions::new());
    let plan = SparsePlan::dynamic(graph, &SparseProblem::new(DType::F32, [4, 6], 2), 5, &options)
        .unwrap();
    let a = plan.create_sparse(graph, "a").unwrap();
    let x = a.create_dense(graph, "x").unwrap();
    let count = graph.add_mapped_variable(DType::U32, [], "count").unwrap();
    let unmapped = graph.add_variable(DType::F32, [6, 2], "unmapped").unwrap();
    let elsewhere = why(sparse_dense(&mut graph.on_tiles(0..2).unwrap(), &a, &x, program, "y"));
    let narrowing =
        options.clone().epilogue(Epilogue::new().map([], |x: Expr, []| x.cast(DType::F16)));
    insta::assert_snapshot!(
        [
            why(sparse_dense(graph, &a.transpose(), &x, program, "y")),
            why(dense_sparse(graph, &x, &a, program, "y")),
            why(sparse_dense(graph, &a, &x.flatten(), program, "y")),
            why(sparse_dense(graph, &a, &x.reinterpret(DType::I32).unwrap(), program, "y")),
            why(sparse_dense(graph, &a, &x.with_extent(0, &count).unwrap(), program, "y")),
            why(sparse_dense(graph, &a, &unmapped, program, "y")),
            elsewhere,
            why(sparse_dense_with(graph, &a, &x, &narrowing, program, "y")),
            why(sparse_dense_into_with(
                graph,
                &a,
                &x,
                &x.slice(0, 0..4).unwrap(),
                &options,
                program,
                "y"
            )),
            why(weight_grad(graph, &a, &x, &x.block([0..4, 0..1]).unwrap(), program, "da")),
            why(a.with_values(&x)),
        ]
        .join("\n")
    );
    assert!(program.is_empty());
}

#[test]
fn corrupt_indices_fail_the_run_and_leave_the_engine_usable() {
    for target in [Target::host(), tiles(6)] {
        let (mut rig, matrix) =
            (Rig::new(target), matrix([40, 40], 1, (0..120).map(|at| [at / 40, at % 40])));
        let plan = SparsePlan::dynamic(
            &rig.graph,
            &SparseProblem::new(DType::F32, [40, 40], 3),
            120,
            &SparseOptions::new(),
        )
        .unwrap();
        let (a, xs) = (plan.create_sparse(&mut rig.graph, "a").unwrap(), numbers(1, 120));
        let x = rig.tensor(DType::F32, &[40, 3], &xs);
        let y = sparse_dense(&mut rig.graph, &a, &x, &mut rig.program, "y").unwrap();
        input_grad(&mut rig.graph, &a, &x, &mut rig.program, "dx").unwrap();
        weight_grad(&mut rig.graph, &a, &x, &x, &mut rig.program, "da").unwrap();
        let (port, y, is_host) = (
            a.host_write(&mut rig.graph, "a").unwrap(),
            rig.output(&y),
            rig.graph.target().is_host(),
        );
        let (mut engine, good) =
            (rig.engine(), Partitioner::new(&plan).partition::<f32>(&[&matrix]).unwrap());
        let mut run_with = |at: usize, word| {
            let mut indices = good.indices().to_vec();
            indices[at] = word;
            port.write_buckets(&mut engine, &Buckets::new(indices, good.values().into())).unwrap();
            engine.run().map_err(|error| error.to_string())
        };
        // No word in use can be so large. The host has no use for the first.
        for at in (usize::from(is_host)..good.indices().len()).filter(|&at| good.indices()[at] != 0)
        {
            let error = run_with(at, 0xfff0).unwrap_err();
            assert!(error.contains("corrupt"), "word {at}: {error}");
        }
        for trial in 0..300 {
            let outcome =
                run_with(hash(1, trial) % good.indices().len(), hash(2, trial) as u16 % 50);
            assert!(
                outcome.as_ref().err().is_none_or(|error| error.contains("corrupt")),
                "{outcome:?}"
            );
        }
        run_with(0, good.indices()[0]).unwrap();
        assert_eq!(
            engine.read::<f64>(&y).unwrap(),
            multiply(&matrix.to_dense().unwrap(), &xs, [40, 40, 3])
        );
    }
}
