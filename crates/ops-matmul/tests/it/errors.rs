//! The messages for bad arguments.

use ops_matmul::{
    Epilogue, MatMulOptions, MatMulPlan, matmul, matmul_accumulate, matmul_into, matmul_with,
};
use tilegraph::{DType, Graph, Sequence, Target};

#[test]
fn bad_arguments_are_named_and_add_nothing() {
    let (graph, program) = (&mut Graph::new(Target::mk2()), &mut Sequence::new());
    let mut new =
        |dtype, shape: &[usize], name| graph.add_mapped_variable(dtype, shape, name).unwrap();
    let (a, b, c) = (
        new(DType::F32, &[4, 3], "a"),
        new(DType::F32, &[3, 3], "b"),
        new(DType::F32, &[4, 3], "c"),
    );
    let (groups, ints) =
        (new(DType::F32, &[2, 3, 3], "groups"), new(DType::I32, &[2, 3, 3], "ints"));
    let unmapped = graph.add_variable(DType::F32, [3, 3], "unmapped").unwrap();
    let foreign =
        Graph::new(Target::mk2()).add_mapped_variable(DType::F32, [3, 3], "foreign").unwrap();
    let (plain, int) = (MatMulOptions::new(), ints.index(0, 0).unwrap());
    let fused = |tensor| MatMulOptions::new().epilogue(Epilogue::new().add(tensor));
    let aliased = c.index(0, 0).unwrap().broadcast_to([4, 3]).unwrap();
    let plan = MatMulPlan::new(graph, DType::F32, [4, 3], [3, 3], &plain).unwrap();
    let before = format!("{graph:?}");

    let errors = [
        matmul(graph, &a, &c, program, "y").err(),
        matmul(graph, &a, &groups, program, "y").err(),
        matmul(graph, &groups, &groups.slice(0, 0..1).unwrap(), program, "y").err(),
        matmul(graph, &groups, &ints, program, "y").err(),
        matmul(graph, &a, &unmapped, program, "y").err(),
        matmul(graph, &a, &foreign, program, "y").err(),
        matmul_into(graph, &a, &b, &b, program, "y").err(),
        matmul_into(graph, &a, &b, &a, program, "y").err(),
        matmul_into(graph, &a, &b, &aliased, program, "y").err(),
        matmul_accumulate(graph, &a, &b, &b, &c, program, "y").err(),
        matmul_accumulate(graph, &int, &int, 0.5, &ints.index(0, 1).unwrap(), program, "y").err(),
        matmul_accumulate(
            graph,
            &int,
            &int,
            (1i64 << 53) + 1,
            &ints.index(0, 1).unwrap(),
            program,
            "y",
        )
        .err(),
        matmul_with(graph, &a, &b, &plain.clone().partials_type(DType::I8), program, "y").err(),
        matmul_with(graph, &a, &b, &plain.clone().memory_proportion(f64::NAN), program, "y").err(),
        matmul_with(graph, &a, &b, &fused(&b), program, "y").err(),
        matmul_with(graph, &b, &b, &fused(&int), program, "y").err(),
        MatMulPlan::new(graph, DType::F32, [1 << 30, 1 << 30], [1 << 30, 1 << 30], &plain).err(),
        plan.create_lhs(&mut Graph::new(Target::mk1()), "x").err(),
    ];
    insta::assert_snapshot!(errors.map(|error| error.unwrap().to_string()).join("\n"));
    assert!(program.is_empty());
    assert_eq!(format!("{graph:?}"), before);
}
