//! Teaches MiniLM to classify with LoRA, stops when it no longer improves, and saves the best.
//!
//! `cargo run --release --example fine_tune -- train.csv held.csv tuned`

use models::ir::Keep;
use models::{ExampleOptions, Examples, FineTuner, Lora, Model, SaveOptions, Task, TuningOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, data, held_out, folder] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give two files with the fields `text` and `label`, and a new folder".into());
    };
    let model = Model::load("sentence-transformers/all-MiniLM-L6-v2")?;
    let examples =
        Examples::read(&model, Task::Classify, data, &ExampleOptions::new().validation(held_out))?;
    let mut tuner =
        FineTuner::new(&model, examples, &TuningOptions::new().lora(Lora::new(8)).epochs(8))?;
    tuner.check_destination(folder, &SaveOptions::new())?;

    while tuner.trainer().progress().steps < tuner.steps()
        && tuner.trainer().validations_since_best() < 2
    {
        for _ in 0..tuner.order().steps_per_epoch() {
            tuner.step()?;
        }
        let evaluation = tuner.validate()?;
        println!(
            "loss {:.3}, accuracy {:.3}",
            evaluation.loss(),
            evaluation.accuracy().unwrap_or(0.0)
        );
        tuner.trainer_mut().record_validation(evaluation, Keep::LeastLoss)?;
    }
    tuner.trainer_mut().restore_best()?;
    Ok(tuner.save(folder, &SaveOptions::new())?)
}
