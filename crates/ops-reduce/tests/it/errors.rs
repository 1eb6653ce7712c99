use ops_reduce::ReduceOp::{Add, And, LogAdd, Max};
use ops_reduce::{ReduceOptions, argmax, cumsum, reduce, reduce_into, reduce_with, top_k};
use tilegraph::{DType, Graph, Sequence, Target};

#[test]
fn refusals_name_the_problem_and_add_nothing() {
    let (graph, program) = (&mut Graph::new(Target::mk2()), &mut Sequence::new());
    let x = graph.add_mapped_variable(DType::F32, [2, 3], "x").unwrap();
    let n = graph.add_mapped_variable(DType::I32, [3], "n").unwrap();
    let flags = graph.add_mapped_variable(DType::Bool, [0, 3], "flags").unwrap();
    let (row, options) = (x.index(0, 0).unwrap(), ReduceOptions::new);
    let (one, constant) =
        (row.index(0, 0).unwrap(), graph.add_constant([3], &[0f32; 3], "zeros").unwrap());
    let foreign = Graph::new(Target::mk2()).add_variable(DType::F32, [3], "foreign").unwrap();
    let errors = [
        reduce(graph, Add, &x, [2], program, "r").err(),
        reduce(graph, Add, &x, [1, 1], program, "r").err(),
        reduce(graph, And, &x, [0], program, "r").err(),
        reduce(graph, LogAdd, &n, [0], program, "r").err(),
        reduce(graph, Add, &foreign, [0], program, "r").err(),
        reduce_into(graph, Add, &x, [0], &n, program, "r").err(),
        reduce_into(graph, Add, &x, [1], &row, program, "r").err(),
        reduce_into(graph, Add, &x, [0], &row, program, "r").err(),
        reduce_into(graph, Add, &x, [0], &constant, program, "r").err(),
        reduce_with(graph, Max, &n, [0], &options().output_type(DType::I8), program, "r").err(),
        reduce_with(graph, Max, &x, [0], &options().scale(2.0), program, "r").err(),
        reduce_with(graph, Add, &x, [0], &options().scale(&row), program, "r").err(),
        reduce_with(graph, Add, &x, [0], &options().accumulate(true), program, "r").err(),
        cumsum(graph, &flags, 1, program, "sums").err(),
        top_k(graph, &x, 1, 4, program, "top").err(),
        argmax(graph, &flags, 0, program, "best").err(),
        argmax(graph, &one.broadcast_to([1 << 32]).unwrap(), 0, program, "best").err(),
    ];
    assert!(program.is_empty());
    insta::assert_snapshot!(errors.map(|error| error.unwrap().to_string()).join("\n"));
}
