//! Plans follow the number of threads, and bits do not.

use ir::{
    Array, AttentionOptions, Builder, DType, Graph, Loss, Optimizer, Result, Session,
    SessionOptions, Trainer, Training,
};

use crate::support::floats;

const WORDS: usize = 50;

fn wave(shape: &[usize], phase: f32) -> Array {
    let values =
        (0..shape.iter().product()).map(|at: usize| (phase + (at * at % 1009) as f32).sin() / 4.0);
    floats(shape, &Vec::from_iter(values))
}

/// A layer on two sequences, and then a product that is deep enough for its sums to be cut.
fn layer(tokens: usize, heads: usize, is_causal: bool) -> Result<Graph> {
    let (mut b, width) = (Builder::new(), heads * 32);
    let (ids, words) =
        (b.input("ids", DType::I64, [tokens])?, b.weight("words", wave(&[WORDS, width], 0.0))?);
    let x = b.gather(words, ids, 0)?;
    let mut qkv = [x; 3];
    for (operand, phase) in qkv.iter_mut().zip([1.0, 2.0, 3.0]) {
        let w = b.weight(&format!("w{phase}"), wave(&[width, width], phase))?;
        *operand = b.matmul(x, w).and_then(|it| b.reshape(it, [tokens, heads, 32]))?;
    }
    let [offsets, lengths] =
        [[0, 37], [37, tokens as i64 - 37]].map(|it| b.constant(Array::from_slice(&[2], &it)?));
    let options = AttentionOptions::new().causal(is_causal);
    let y = b.attention_with(qkv[0], qkv[1], qkv[2], offsets?, lengths?, &options)?;
    let (y, scale) = (b.reshape(y, [tokens, width])?, b.weight("scale", wave(&[width], 4.0))?);
    let y = b.add(x, y).and_then(|y| b.layer_norm(y, scale, scale, 1e-5))?;
    let (y, deep) = (
        b.reshape(y, [4, tokens / 4 * width])?,
        b.weight("deep", wave(&[tokens / 4 * width, 16], 5.0))?,
    );
    b.matmul(y, deep).and_then(|y| b.output("y", y))?;
    b.finish()
}

#[test]
fn work_is_cut_finer_for_more_threads_and_no_bit_changes() -> Result<()> {
    for (tokens, heads, is_causal) in [(128, 4, false), (200, 2, true), (600, 3, true)] {
        let graph = layer(tokens, heads, is_causal)?;
        let ids =
            Array::from_vec(&[tokens], (0..tokens).map(|at| (at * at % WORDS) as i64).collect())?;
        let run = |threads| -> Result<_> {
            let options = SessionOptions::new().threads(threads);
            let mut session = Session::new(&graph, &options)?;
            let (outputs, steps) = tilegraph::time_tasks(|| session.run(&[("ids", &ids)]));
            let training = Training::new(Loss::l1_norm(), Optimizer::adam(0.01)).clip_norm(0.1);
            let mut trainer = Trainer::new(&graph, &training, &options)?;
            trainer.step(&[("ids", &ids)])?;
            trainer.step(&[("ids", &ids)])?;
            let arrays = [outputs?, trainer.trained_weights()?];
            let bytes = arrays.iter().flat_map(|all| all.iter().map(|it| it.1.as_bytes().to_vec()));
            Ok((steps.concat().len(), Vec::from_iter(bytes)))
        };
        let (mut fewest, expected) = run(1)?;
        for threads in [7, 40] {
            let (tasks, bytes) = run(threads)?;
            assert!(bytes == expected, "{tokens} tokens on {threads} threads");
            assert!(
                tasks > std::mem::replace(&mut fewest, tasks),
                "{tokens} tokens on {threads} threads"
            );
        }
    }
    Ok(())
}
