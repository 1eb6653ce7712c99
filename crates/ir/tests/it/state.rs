//! A decoder's cache and a recurrent memory, held in a state.

use ir::{Array, Model, Result, Runner, RunnerOptions};

use crate::onnx::wire::{FLOAT, INT64, graph, model, node, port};
use crate::support::{each_target, floats};

const WORDS: usize = 13;
const HEADS: usize = 4;
const KEY_HEADS: usize = 2;
const SIZE: usize = 3;
const WINDOW: usize = 6;

fn table(name: &str, heads: usize) -> Array {
    let value = |i: usize| ((i * i % 53) as f32 + f32::from(name.as_bytes()[0])).sin();
    floats(&[WORDS, heads, SIZE], &Vec::from_iter((0..WORDS * heads * SIZE).map(value)))
}

/// Attention with grouped heads and a sliding window, on queries, keys and values that are looked up.
fn decoder() -> Model {
    let mut nodes = Vec::new();
    for it in ["q", "k", "v"] {
        nodes.push(node(&format!("{it}_rows = Gather({it}_table, ids)")));
        nodes.push(node(&format!("{it} = Transpose({it}_rows)")).with_ints("perm", &[0, 2, 1, 3]));
    }
    let attention =
        node("y, present.key, present.value = Attention(q, k, v, , past.key, past.value)");
    nodes.push(attention.with_int("is_causal", 1).with_int("left_window_size", WINDOW as i64 - 1));
    let past = ["past.key", "past.value"].map(|name| port(name, FLOAT, "batch 2 past 3"));
    let inputs = [&[port("ids", INT64, "batch length")], &past[..]].concat();
    let tables = [("q_table", HEADS), ("k_table", KEY_HEADS), ("v_table", KEY_HEADS)];
    let main = graph(&inputs, &nodes, "y present.key present.value");
    let main = tables
        .iter()
        .fold(main, |main, &(name, heads)| main.initialised(name, &table(name, heads)));
    Model::from_bytes(model(25, main)).unwrap()
}

fn token(sequence: usize, position: usize) -> usize {
    (position * position + 5 * sequence) % WORDS
}

fn ids(batch: usize, positions: std::ops::Range<usize>) -> Array {
    let ids = (0..batch).flat_map(|it| positions.clone().map(move |at| token(it, at) as i64));
    Array::from_vec(&[batch, positions.len()], ids.collect()).unwrap()
}

/// The decoder's output for these positions, by loops in `f64`.
fn expected(batch: usize, positions: std::ops::Range<usize>) -> Vec<f64> {
    let [q, k, v] = [("q", HEADS), ("k", KEY_HEADS), ("v", KEY_HEADS)].map(|(name, heads)| {
        let values = table(name, heads).to_f64();
        move |word: usize, head: usize| {
            values[(word * heads + head * heads / HEADS) * SIZE..][..SIZE].to_vec()
        }
    });
    let mut outputs = Vec::new();
    for (sequence, head) in (0..batch * HEADS).map(|it| (it / HEADS, it % HEADS)) {
        for position in positions.clone() {
            let seen =
                ((position + 1).saturating_sub(WINDOW)..=position).map(|at| token(sequence, at));
            let query = q(token(sequence, position), head);
            let score = |word| query.iter().zip(k(word, head)).map(|(q, k)| q * k).sum::<f64>();
            let weight = |word| (score(word) / (SIZE as f64).sqrt()).exp();
            let total: f64 = seen.clone().map(weight).sum();
            outputs.extend(
                (0..SIZE).map(|i| {
                    seen.clone().map(|it| weight(it) * v(it, head)[i] / total).sum::<f64>()
                }),
            );
        }
    }
    outputs
}

#[track_caller]
fn assert_close(got: &Array, expected: &[f64]) {
    assert_eq!(got.len(), expected.len());
    assert!(
        got.to_f64().iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-5),
        "{got:?} is not {expected:?}"
    );
}

#[test]
fn a_cache_gives_the_same_in_a_state_and_fed_back() -> Result<()> {
    let model = decoder();
    for (options, batch) in each_target().into_iter().flat_map(|it| [(it.clone(), 1), (it, 3)]) {
        let runner = Runner::new(&model, &RunnerOptions::new().session_options(options))?;
        let (mut state, mut start) = (runner.state(&model.cache_pairs())?, 0);
        let mut past = [(); 2].map(|()| floats(&[batch, KEY_HEADS, 0, SIZE], &[]));
        for length in [9, 1, 1, 8, 2] {
            let (ids, expected) =
                (ids(batch, start..start + length), expected(batch, start..start + length));
            let outputs = runner.run_with_state(&mut state, &[("ids", &ids)])?;
            assert_eq!(Vec::from_iter(outputs.iter().map(|it| it.0)), ["y"]);
            assert_close(&outputs["y"], &expected);
            let mut outputs =
                runner.run(&[("ids", &ids), ("past.key", &past[0]), ("past.value", &past[1])])?;
            assert_close(&outputs["y"], &expected);
            past = [outputs.take("present.key")?, outputs.take("present.value")?];
            assert_eq!([state.get("past.key")?, state.get("past.value")?], past);
            start += length;
        }
    }
    Ok(())
}

#[test]
fn generating_compiles_for_the_prompt_and_for_the_steps() -> Result<()> {
    let (model, options) =
        (decoder(), RunnerOptions::new().session_options(each_target()[0].clone()));
    let runner = Runner::new(&model, &options)?;
    let mut state = runner.state(&model.cache_pairs())?;
    runner.run_with_state(&mut state, &[("ids", &ids(2, 0..4))])?;
    for position in 4..300 {
        let outputs =
            runner.run_with_state(&mut state, &[("ids", &ids(2, position..position + 1))])?;
        assert_close(&outputs["y"], &expected(2, position..position + 1));
    }
    assert_eq!(
        (state.shape("past.key")?, runner.compilations()),
        (&[2, KEY_HEADS, 300, SIZE][..], 2)
    );
    Ok(())
}

#[test]
fn a_prompt_after_a_cache_needs_no_mask() -> Result<()> {
    let (runner, past) =
        (Runner::new(&decoder(), &RunnerOptions::new())?, floats(&[1, 2, 2, 3], &[0.0; 12]));
    let ids = ids(1, 2..9);
    let graph = runner
        .prepare(&[("ids", &ids), ("past.key", &past), ("past.value", &past)])?
        .graph()
        .to_string();
    assert!(
        graph.contains("causal from_end cross future") && graph.contains("window=6"),
        "{graph}"
    );
    Ok(())
}

#[test]
fn a_failed_run_leaves_the_state_as_it_was_and_a_clone_goes_on_alone() -> Result<()> {
    let model = decoder();
    let runner = Runner::new(&model, &RunnerOptions::new())?;
    let mut state = runner.state(&model.cache_pairs())?;
    let bad = |batch| Array::from_vec(&[batch, 1], vec![WORDS as i64; batch]).unwrap();
    runner.run_with_state(&mut state, &[("ids", &bad(3))]).unwrap_err();
    runner.run_with_state(&mut state, &[("ids", &ids(2, 0..5))])?;
    let (before, mut clone) = (state.get("past.value")?, state.clone());
    for ids in [bad(2), ids(3, 5..6)] {
        runner.run_with_state(&mut state, &[("ids", &ids)]).unwrap_err();
        assert_eq!(state.get("past.value")?, before);
    }
    runner.run_with_state(&mut clone, &[("ids", &ids(2, 0..3))])?;
    assert_close(
        &runner.run_with_state(&mut state, &[("ids", &ids(2, 5..6))])?["y"],
        &expected(2, 5..6),
    );
    state.set("past.value", &before)?;
    assert_eq!(state.get("past.value")?, before);
    Ok(())
}

fn accumulator() -> Model {
    let inputs = ["x", "memory"].map(|name| port(name, FLOAT, "2"));
    let nodes = [node("next = Add(x, memory)"), node("y = Neg(next)"), node("size = Shape(x)")];
    Model::from_bytes(model(17, graph(&inputs, &nodes, "y next size"))).unwrap()
}

#[test]
fn any_other_output_replaces_its_input() -> Result<()> {
    let runner = Runner::new(&accumulator(), &RunnerOptions::new())?;
    let (mut state, x) = (runner.state(&[("memory", "next")])?, floats(&[2], &[1.0, 2.0]));
    for round in [1.0, 2.0, 3.0] {
        assert_eq!(
            runner.run_with_state(&mut state, &[("x", &x)])?["y"],
            floats(&[2], &[-round, -2.0 * round])
        );
    }
    Ok(())
}

#[test]
fn mistakes_name_the_state() -> Result<()> {
    let [runner, other] =
        [accumulator(), accumulator()].map(|it| Runner::new(&it, &RunnerOptions::new()).unwrap());
    let (mut state, x) = (runner.state(&[("memory", "next")])?, floats(&[2], &[1.0, 2.0]));
    let refusals = [
        other.run_with_state(&mut state, &[("x", &x)]).map(drop),
        runner.run_with_state(&mut state, &[("x", &x), ("memory", &x)]).map(drop),
        runner.run_with_state(&mut runner.state(&[("memory", "size")])?, &[("x", &x)]).map(drop),
        runner.state(&[("memory", "nxt")]).map(drop),
        runner.state(&[("memry", "next")]).map(drop),
        runner.state(&[("memory", "next"), ("x", "next")]).map(drop),
        state.set("memory", &floats(&[1], &[0.0])),
        state.get("x").map(drop),
        state.get("memory").map(drop),
    ];
    insta::assert_snapshot!(refusals.map(|refusal| refusal.unwrap_err().to_string()).join("\n"));
    Ok(())
}
