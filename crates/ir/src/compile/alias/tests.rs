//! The analysis and the checker, each held against the other.

use super::{Obstacle, Outcome, Plan, TransferKind, check};
use crate::graph::Overwrite;
use crate::{BinaryOp, Builder, DType, Data, Function, Graph, ReduceOp, Result, Value, ValueInfo};

fn square() -> ValueInfo {
    ValueInfo::new(DType::F32, [2, 2])
}

/// Gives the two ends of a move one home, sound or not, and drops the copies that this makes idle.
fn force(graph: &Graph, plan: &mut Plan, number: usize) {
    let home = |plan: &Plan, end| plan.home(plan.memory.buffers(&end)[0]);
    let mut ends = [plan.moves[number].from, plan.moves[number].to].map(|end| home(plan, end));
    ends.sort_by_key(|&end| graph[end].origin.outlasts_run());
    plan.homes.iter_mut().filter(|home| **home == ends[0]).for_each(|home| *home = ends[1]);
    for number in 0..plan.moves.len() {
        if home(plan, plan.moves[number].from) == home(plan, plan.moves[number].to) {
            plan.moves[number].outcome = Outcome::Aliased;
        }
    }
}

/// What the checker says once the move of this kind that has `value` at one end is forced.
fn verdict(graph: &Graph, kind: TransferKind, value: Value) -> String {
    let mut plan = Plan::new(graph, false).unwrap();
    check(graph, &plan).unwrap();
    let mut moves = plan.moves.iter();
    let number = moves.position(|it| it.kind == kind && [it.from, it.to].contains(&value));
    force(graph, &mut plan, number.unwrap());
    check(graph, &plan).map_or_else(|error| error.to_string(), |()| "sound".into())
}

#[track_caller]
fn assert_rejected(graph: &Graph, kind: TransferKind, value: Value, reason: &str) {
    let verdict = verdict(graph, kind, value);
    assert!(verdict.contains(reason), "{verdict}");
}

#[test]
fn the_checker_rejects_unsound_aliases_at_calls() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [2, 2])?;
    let [v, w] = ["v", "w"].map(|name| b.weight(name, Data::zeros(DType::F32, [2, 2])).unwrap());
    let product =
        b.function("product", &[square(), square()], |b, x| Ok(vec![b.matmul(x[0], x[1])?]))?;
    let first = b.call(&product, &[x, v])?[0];
    let turned = b.transpose(first)?;
    let second = b.call(&product, &[turned, w])?[0];
    let sum = b.add(first, second)?;
    b.name("first", first)?;
    b.output("sum", sum)?;
    let graph = b.finish()?;

    assert_eq!(verdict(&graph, TransferKind::Out, second), "sound");
    assert_rejected(&graph, TransferKind::Out, first, "`first` f32[2, 2] is not in its memory");
    assert_rejected(&graph, TransferKind::In, x, "`x` f32[2, 2] is written");
    // Nothing reads `v` again in this run, but the next run would.
    assert_rejected(&graph, TransferKind::In, v, "`v` f32[2, 2] is not in its memory");
    assert_rejected(&graph, TransferKind::In, turned, "is not in its memory");
    Ok(())
}

#[test]
fn the_checker_rejects_unsound_aliases_at_loops_and_branches() -> Result<()> {
    let mut b = Builder::new();
    let (x, flag) = (b.input("x", DType::F32, [2, 2])?, b.input("flag", DType::Bool, [])?);
    let (start, mut next) = (b.relu(x)?, [x; 2]);
    // The first round finds `start` intact, so only the second shows the mistake.
    let looped = b.repeat(2, &[start, x], |b, _, carried| {
        next = [b.add(carried[0], start)?, b.matmul(carried[1], carried[1])?];
        Ok(next.into())
    })?;
    let mut kept = x;
    let chosen = b.if_else(
        flag,
        |b| Ok(vec![b.relu(looped[0])?]),
        |b| {
            kept = b.reshape(looped[1], [4])?;
            kept = b.reshape(kept, [2, 2])?;
            Ok(vec![kept])
        },
    )?;
    let sum = b.add(chosen[0], looped[1])?;
    b.name("start", start)?;
    b.output("sum", sum)?;
    let graph = b.finish()?;

    assert_eq!(verdict(&graph, TransferKind::Carry, next[0]), "sound");
    assert_rejected(&graph, TransferKind::In, start, "is not in its memory");
    assert_rejected(&graph, TransferKind::Carry, next[1], "it writes over its operand");
    assert_rejected(&graph, TransferKind::Out, kept, "is not in its memory");
    Ok(())
}

#[test]
fn the_checker_rejects_writing_over_what_another_operand_shows() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [2, 2])?;
    let y = b.relu(x)?;
    let turned = b.transpose(y)?;
    let sum = b.add(y, turned)?;
    b.output("sum", sum)?;
    let mut graph = b.finish()?;
    let add = graph.main().nodes[2];
    graph[add].overwrites.push(Overwrite { output: 0, input: 0 });
    let error = check(&graph, &Plan::new(&graph, true)?).unwrap_err();
    assert!(error.to_string().contains("it writes over its operand"), "{error}");
    Ok(())
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    /// Adds some steps on `values`, and returns two of the latest results.
    fn steps(
        &mut self,
        b: &mut Builder,
        values: &[Value],
        callees: &[Function],
        count: usize,
    ) -> Result<Vec<Value>> {
        let (given, mut values) = (values.len(), values.to_vec());
        let mut recent =
            |values: &[Value]| values[values.len() - 1 - self.below(values.len().min(4))];
        let mut choices = Random(recent(&values).index() as u64);
        for _ in 0..count {
            let [x, y] = [recent(&values), recent(&values)];
            match choices.below(3 + 2 * callees.len()) {
                0 => values.push(b.add(x, y)?),
                1 => values.push(b.matmul(x, y)?),
                2 => values.push(b.softmax(x, 1)?),
                call => values.extend(b.call(&callees[(call - 3) / 2], &[x, y])?),
            }
        }
        Ok(vec![recent(&values[given..]), values[values.len() - 1]])
    }
}

/// The reference rule keeps a copy only if a replay fails without it. So does the analysis.
#[test]
fn intervals_keep_only_the_copies_that_a_replay_needs() -> Result<()> {
    let mut kept = 0;
    for seed in 0..150 {
        let (mut b, mut random, mut callees) = (Builder::new(), Random(seed), Vec::new());
        let given =
            [b.input("x", DType::F32, [2, 2])?, b.weight("w", Data::zeros(DType::F32, [2, 2]))?];
        for _ in 0..1 + seed % 3 {
            let count = 1 + random.below(3);
            callees.push(b.function("f", &[square(), square()], |b, x| {
                random.steps(b, x, &callees, count)
            })?);
        }
        let results = random.steps(&mut b, &given, &callees, 8)?;
        let y = b.add(results[0], results[1])?;
        b.output("y", y)?;
        let graph = b.finish()?;

        let plan = Plan::new(&graph, true)?;
        check(&graph, &plan)?;
        let clashes = plan
            .moves
            .iter()
            .map(|it| matches!(it.outcome, Outcome::Copied(Obstacle::Clash { .. })));
        for (number, _) in clashes.enumerate().filter(|clash| clash.1) {
            let mut forced = Plan::new(&graph, true)?;
            force(&graph, &mut forced, number);
            let it = &plan.moves[number];
            assert!(
                check(&graph, &forced).is_err(),
                "seed {seed}: {:?} {} needs no copy in\n{graph}",
                it.kind,
                it.index
            );
            kept += 1;
        }
    }
    assert!(kept > 300, "only {kept} copies were tried");
    Ok(())
}

#[test]
fn thousands_of_sites_of_nested_bodies_share_their_slots() -> Result<()> {
    const SITES: usize = 3000;
    let mut b = Builder::new();
    let mut x = b.input("x", DType::F32, [2, 2])?;
    let w = b.weight("w", Data::zeros(DType::F32, [2, 2]))?;
    let inner = b.function("inner", &[square()], |b, x| Ok(vec![b.matmul(x[0], w)?]))?;
    let outer = b.function("outer", &[square()], |b, x| {
        let y = b.call(&inner, x)?[0];
        Ok(vec![b.relu(y)?])
    })?;
    for _ in 0..SITES {
        x = b.call(&outer, &[x])?[0];
    }
    b.output("y", x)?;
    let graph = b.finish()?;
    let plan = Plan::new(&graph, true)?;
    check(&graph, &plan)?;
    // Only the input has to be copied.
    assert_eq!(plan.moves.iter().filter(|it| it.is_copied()).count(), 1);
    Ok(())
}

#[test]
fn nesting_does_not_multiply_the_work() -> Result<()> {
    fn nest(b: &mut Builder, x: Value, depth: usize) -> Result<Vec<Value>> {
        b.repeat(2, &[x], |b, _, x| match depth {
            0 => Ok(vec![b.binary(BinaryOp::Mul, x[0], x[0])?]),
            _ => nest(b, x[0], depth - 1),
        })
    }
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, [2, 2])?;
    let y = nest(&mut b, x, 30)?[0];
    b.output("y", y)?;
    let plan = Plan::new(b.graph(), true)?;
    assert_eq!(plan.moves.iter().filter(|it| it.is_copied()).count(), 1);

    let mut f = b.function("f", &[square()], |b, x| Ok(vec![b.relu(x[0])?]))?;
    for _ in 0..30 {
        f = b.function("f", &[square()], |b, x| b.call(&f, x).and_then(|y| b.call(&f, &y)))?;
    }
    let z = b.call(&f, &[x])?[0];
    let total = b.reduce(ReduceOp::Add, z, [0, 1])?;
    b.output("total", total)?;
    let error = Plan::new(b.graph(), true).map(drop).unwrap_err();
    assert!(error.to_string().contains("with its calls expanded"), "{error}");
    Ok(())
}
