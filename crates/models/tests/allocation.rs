//! What generation allocates. It is a program of its own, since the allocator counts every thread.

#[path = "../../ir/tests/allocation/counting.rs"]
#[expect(dead_code, reason = "it is borrowed")]
mod counting;
#[path = "it/seeded.rs"]
mod seeded;

use models::{Generator, GeneratorOptions, Model, Sampling};

#[test]
fn generation_allocates_little_and_keeps_nothing() -> models::Result<()> {
    a_step_allocates_only_a_little_for_its_text_whatever_the_model()?;
    sequences_that_come_and_go_keep_memory_flat()
}

/// `TILEGRAPH_RUNS` sets the number of steps.
fn sequences_that_come_and_go_keep_memory_flat() -> models::Result<()> {
    const ROUNDS: usize = 10;
    let steps = std::env::var("TILEGRAPH_RUNS").map_or(1000, |runs| runs.parse().unwrap());
    let folder = tempfile::tempdir().unwrap();
    seeded::Seeded::named("llama").save(&folder);
    let session = models::ir::SessionOptions::new().weights(models::ir::WeightType::Int8);
    let options = GeneratorOptions::new().session_options(session).max_sequences(3);
    let mut generator = Generator::new(&Model::load(&folder)?, &options)?;
    let mut draws = seeded::uniform("lengths", usize::MAX).map(|it| 1 + (it * 12.0) as usize);
    let (mut draw, mut held) = (|| draws.next().unwrap(), Vec::new());
    let (prompt, probe) = ([9, 30, 77], Sampling::new().max_tokens(4).ignore_end(true));
    let first = generator.generate(&prompt, &probe, |_| {})?;
    for _ in 0..ROUNDS {
        for _ in 0..steps / ROUNDS / 5 {
            let sequence =
                generator.start(&vec![9; draw()], &Sampling::new().max_tokens(draw()))?;
            (0..5).try_for_each(|_| generator.step().map(drop))?;
            if draw() < 4 {
                generator.cancel(sequence);
            }
        }
        while !generator.is_idle() {
            generator.step()?;
        }
        assert_eq!(generator.generate(&prompt, &probe, |_| {})?.tokens, first.tokens);
        held.push(counting::live_bytes());
    }
    assert!(held[ROUNDS - 1] < held[ROUNDS / 2 - 1] + 4096, "{held:?}");
    Ok(())
}

/// So nothing is compiled, and no engine run allocates: either would grow with the layers.
fn a_step_allocates_only_a_little_for_its_text_whatever_the_model() -> models::Result<()> {
    let bytes = [1, 2].map(|layers| -> models::Result<_> {
        let (mut case, folder) = (seeded::Seeded::named("llama"), tempfile::tempdir().unwrap());
        case.config["num_hidden_layers"] = layers.into();
        // Every score is then the same, and so are the tokens.
        case.tensors.get_mut("model.norm.weight").unwrap().1.fill(0.0);
        case.save(&folder);
        let mut generator = Generator::new(&Model::load(&folder)?, &GeneratorOptions::new())?;
        generator.start(&[9; 20], &Sampling::new())?;
        (0..8).try_for_each(|_| generator.step().map(drop))?;
        Ok(Vec::from_iter((0..40).map(|_| counting::measure(|| generator.step().unwrap()).1.total)))
    });
    let [shallow, deep] = bytes;
    let (shallow, deep) = (shallow?, deep?);
    assert!(shallow == deep && deep.iter().all(|&it| it < 2048), "{shallow:?} and {deep:?}");
    Ok(())
}
