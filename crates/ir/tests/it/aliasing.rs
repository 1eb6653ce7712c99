//! In-placing, alias zero copy and their report.

use ir::{
    Builder, DType, Data, Lowering, Op, ReduceOp, Result, Session, SessionOptions, Target,
    TransferKind, UnaryOp, ValueInfo,
};
use tilegraph::{Profile, Sequence};

use crate::support::{each_target, floats, run_on_each_target};

fn square() -> ValueInfo {
    ValueInfo::new(DType::F32, [2, 2])
}

#[test]
fn in_placing_says_why_it_leaves_an_operand_alone() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [2, 2])?;
    let w = b.weight("w", floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]))?;
    let setting = b.setting("s", floats(&[2, 2], &[1.0; 4]))?;
    let constant = b.constant(floats(&[2, 2], &[1.0, 0.0, 0.0, 1.0]))?;
    let mut parts = Vec::new();
    let (first, second) = (b.add(x, w)?, b.mul(setting, constant)?);
    let turned = b.transpose(first)?;
    let crossed = b.add(first, turned)?;
    let sums = b.reduce(ReduceOp::Add, second, [0])?;
    let spread = b.broadcast_to(sums, [2, 2])?;
    let kept = b.add(spread, crossed)?;
    let flat = b.reshape(kept, [4])?;
    parts.push(b.mul(flat, flat)?);
    let half = b.slice(parts[0], 0, 0..2)?;
    parts.push(b.unary(UnaryOp::Neg, half)?);
    let joined = b.concat(&parts, 0)?;
    let product = b.matmul(joined, joined)?;
    let y = b.relu(product)?;
    b.output("y", y)?;
    let graph = b.finish()?;

    let session = Session::new(&graph, &SessionOptions::new().fusion(false))?;
    insta::assert_snapshot!(format!("{}{}", session.graph(), session.alias_report()));
    let off = Session::new(&graph, &SessionOptions::new().fusion(false).in_place(false))?;
    assert_eq!(off.alias_report().in_place(), 0);
    for outputs in run_on_each_target(&graph, &[("x", &floats(&[2, 2], &[0.0, -2.0, -2.0, -4.0]))])
    {
        // The squares of [3, 2, 2, 1], and then the first two again, negated.
        assert_eq!(outputs["y"], floats(&[], &[2.0 * (81.0 + 16.0) + 16.0 + 1.0]));
    }
    Ok(())
}

#[test]
fn the_report_explains_calls_loops_and_branches() -> Result<()> {
    let mut b = Builder::new();
    let (x, flag) = (b.input("x", DType::F32, [2, 2])?, b.input("flag", DType::Bool, [])?);
    let w = b.weight("w", Data::zeros(DType::F32, [2, 2]))?;
    let layer = b.function("layer", &[square()], |b, x| Ok(vec![b.matmul(x[0], w)?]))?;
    let first = b.call(&layer, &[x])?[0];
    let looped = b.repeat(5, &[first], |b, _, carried| {
        let turned = b.transpose(carried[0])?;
        let next = b.call(&layer, &[turned])?[0];
        Ok(vec![b.add(next, carried[0])?])
    })?;
    let y = b.if_else(flag, |b| Ok(vec![b.add(looped[0], first)?]), |_| Ok(vec![x]))?;
    b.name("first", first)?;
    b.output("y", y[0])?;
    let graph = b.finish()?;

    let session = Session::new(&graph, &SessionOptions::new())?;
    let report = session.alias_report();
    insta::assert_snapshot!(format!("{}{report}", session.graph()));
    assert_eq!(report.calls(), 6);
    let off = Session::new(&graph, &SessionOptions::new().alias_zero_copy(false))?.alias_report();
    assert_eq!(off.call_copy_bytes(), 6 * 3 * 16);
    Ok(())
}

/// Gives its input as its output, against the rules, or else makes a new tensor regardless.
#[derive(Debug)]
struct Careless {
    copies: bool,
}

impl Op for Careless {
    fn infer(&self, inputs: &[&ValueInfo]) -> Result<Vec<ValueInfo>> {
        Ok(vec![inputs[0].clone()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let mut x = cx.input(0)?;
        if self.copies {
            x = ops_elementwise::map(cx.graph, &ir::Expr::input(0), &[&x], cx.program, cx.name)?;
        }
        cx.set_output(0, x)
    }
}

#[test]
fn a_destination_that_is_not_written_counts_as_a_copy() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [2, 2])?;
    let square = b.function("square", &[square()], |b, x| Ok(vec![b.matmul(x[0], x[0])?]))?;
    let same = b.apply_one(Careless { copies: false }, &[x])?;
    let positive = b.relu(same)?;
    let first = b.call(&square, &[positive])?[0];
    let again = b.apply_one(Careless { copies: true }, &[first])?;
    let second = b.call(&square, &[again])?[0];
    let y = b.add(second, x)?;
    b.output("y", y)?;
    let graph = b.finish()?;

    for options in each_target() {
        let mut session = Session::new(&graph, &options)?;
        let report = session.alias_report();
        let copied = report.transfers().iter().filter(|it| it.copy_bytes() > 0);
        let copied = Vec::from_iter(copied.map(|it| (it.kind(), it.value())));
        assert_eq!(copied, [same, again].map(|value| (TransferKind::Misplaced, value)), "{report}");
        assert_eq!((report.call_copy_bytes(), report.copy_bytes()), (32, 32), "{report}");
        let outputs = session.run(&[("x", &floats(&[2, 2], &[2.0, -1.0, -1.0, 1.0]))])?;
        assert_eq!(outputs["y"], floats(&[2, 2], &[18.0, -1.0, -1.0, 2.0]));
    }
    Ok(())
}

/// Two calls of a product, with one weight or with two.
fn layers(shared: bool, rows: usize) -> Result<ir::Graph> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [rows, 64])?;
    let doubling = |at: usize| if at.is_multiple_of(65) { 2.0 } else { 0.0 };
    let values = floats(&[64, 64], &Vec::from_iter((0..64 * 64).map(doubling)));
    let (v, w) = (b.weight("v", values.clone())?, b.weight("w", values)?);
    let parameters = [b.info(x)?.clone(), b.info(w)?.clone()];
    let layer = b.function("layer", &parameters, |b, x| Ok(vec![b.matmul(x[0], x[1])?]))?;
    let first = b.call(&layer, &[x, v])?[0];
    let second = b.call(&layer, &[first, if shared { v } else { w }])?[0];
    b.output("y", second)?;
    b.finish()
}

#[test]
fn a_weight_is_laid_out_for_the_product_that_reads_its_slot() -> Result<()> {
    let target = Target::mk2().with_tiles_per_chip(16)?;
    let mut graph = tilegraph::Graph::new(target.clone());
    let (mut program, shapes) = (Sequence::new(), ([32, 64], [64, 64]));
    let lhs = ops_matmul::create_lhs(&mut graph, DType::F32, shapes.0, shapes.1, "lhs")?;
    let rhs = ops_matmul::create_rhs(&mut graph, DType::F32, shapes.0, shapes.1, "rhs")?;
    ops_matmul::matmul(&mut graph, &lhs, &rhs, &mut program, "MatMul")?;
    let planned = graph.compile(program)?;
    let exchange = |profile: &Profile, name: &str| {
        let steps = profile.steps().iter().filter(|step| step.name.starts_with(name));
        steps.map(|step| step.exchange_bytes()).reduce(|a, b| a + b)
    };
    let mut copies = Vec::new();
    for shared in [false, true] {
        let session =
            Session::new(&layers(shared, 32)?, &SessionOptions::new().target(target.clone()))?;
        let profile = session.profile();
        assert_eq!(exchange(profile, "layer/MatMul"), exchange(planned.profile(), "MatMul"));
        let exchanged = exchange(profile, "copy ").unwrap_or(0);
        copies.push((session.alias_report().call_copy_bytes(), exchanged));
    }
    // The two weights that have to be copied to the slot lie on the same tiles as it does.
    assert_eq!(copies[0], (copies[1].0 + 2 * 64 * 64 * 4, copies[1].1));
    Ok(())
}

#[test]
fn a_slot_moves_in_with_a_weight_that_another_session_laid_out() -> Result<()> {
    for options in each_target() {
        let first = Session::new(&layers(false, 3)?, &options)?;
        let mut second = first.beside(&layers(true, 5)?, &options)?;
        let report = second.alias_report();
        let mut of_weight = report.transfers().iter().filter(|it| it.name() == "%v");
        assert_eq!(of_weight.clone().count(), 2);
        assert!(of_weight.all(|it| it.tensors().0.is_same_view(it.tensors().1)), "{report}");
        let outputs = second.run(&[("x", &floats(&[5, 64], &[1.5; 5 * 64]))])?;
        assert_eq!(outputs["y"], floats(&[5, 64], &[6.0; 5 * 64]));
    }
    Ok(())
}
