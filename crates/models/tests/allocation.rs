//! What a step of generation allocates. It is a program of its own, since the allocator counts every thread.

#[path = "../../ir/tests/allocation/counting.rs"]
#[expect(dead_code, reason = "it is borrowed")]
mod counting;
#[path = "it/seeded.rs"]
mod seeded;

use models::{Generator, GeneratorOptions, Model, Sampling};

/// So nothing is compiled, and no engine run allocates: either would grow with the layers.
#[test]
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
