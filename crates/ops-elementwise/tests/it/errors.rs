use ops_elementwise::{
    BinaryOp, Distribution, Error, Expr, UnaryOp, add_in_place, binary, counted_loop, fill, map,
    map_in_place, random_into, scaled_add_in_place, select, unary, unary_in_place,
};
use tilegraph::{DType, Graph, Sequence, Target};

#[test]
fn refusals_name_the_problem_and_add_nothing() {
    let (graph, program) = (&mut Graph::new(Target::mk2()), &mut Sequence::new());
    let x = graph.add_mapped_variable(DType::F32, [3, 3], "x").unwrap();
    let n = graph.add_mapped_variable(DType::U8, [3], "n").unwrap();
    let pair = graph.add_constant([2], &[1f32, 2.0], "pair").unwrap();
    let foreign = Graph::new(Target::mk2()).add_variable(DType::F32, [3], "foreign").unwrap();
    let (row, half) = (x.index(0, 0).unwrap(), pair.index(0, 0).unwrap());
    let coin = |probability| Distribution::Bernoulli { probability };
    let errors = [
        unary(graph, UnaryOp::Exp, &n, program, "y").err(),
        unary(graph, UnaryOp::Exp, &foreign, program, "y").err(),
        binary(graph, BinaryOp::Add, &x, &n, program, "y").err(),
        binary(graph, BinaryOp::Add, &x, &pair, program, "y").err(),
        binary(graph, BinaryOp::Mul, &n, 0.5, program, "y").err(),
        binary(graph, BinaryOp::Add, &n, 256, program, "y").err(),
        select(graph, &x, &x, 0, program, "y").err(),
        map(graph, &Expr::input(1), &[&x], program, "y").err(),
        map(graph, &Expr::input(0), &[&x; 128], program, "y").err(),
        map_in_place(graph, &Expr::from(1), &[], program, "y").err(),
        unary_in_place(graph, UnaryOp::IsNan, &x, program, "y").err(),
        add_in_place(graph, &row, &x, program, "y").err(),
        add_in_place(graph, &x, &x.transpose().unwrap(), program, "y").err(),
        add_in_place(graph, &x, &row, program, "y").err(),
        fill(graph, &row.repeat(0, 2).unwrap(), 0, program, "y").err(),
        fill(graph, &pair, 0, program, "y").err(),
        scaled_add_in_place(graph, &x, &x, &pair, program, "y").err(),
        scaled_add_in_place(graph, &n, &n, &half, program, "y").err(),
        random_into(graph, coin(0.5), &half, 0, &n, program, "y").err(),
        random_into(graph, coin(1.5), 0, 0, &n, program, "y").err(),
        counted_loop(graph, 0..4, 0, |_, _, _| Ok::<(), Error>(()), program, "y").err(),
    ];
    assert!(program.is_empty());
    insta::assert_snapshot!(errors.map(|error| error.unwrap().to_string()).join("\n"));
}
