//! SmolLM2-135M with a key/value cache, from the ONNX file that `SMOLLM2_ONNX` names.

use ir::onnx::Dim;
use ir::{Array, DType, Model, NamedArrays, Runner};

use super::steps::{options, steps};
use crate::{Prepared, Result, data};

const PROMPT: usize = 32;
const TOKENS: usize = 100;
/// How many of each step's last logits are sampled from.
const KEPT_LOGITS: usize = 64;

type Inputs = [(&'static str, Array); 3];

/// The inputs of the prompt, and then of each token.
fn inputs() -> Result<Vec<Inputs>> {
    let words = data::integers(1, PROMPT + TOKENS, 29_000);
    let spans = std::iter::once(0..PROMPT).chain((PROMPT..words.len()).map(|at| at..at + 1));
    let row = |values: Vec<i64>| Array::from_slice(&[1, values.len()], &values);
    spans
        .map(|span| {
            let ids = words[span.clone()].iter().map(|&word| 1000 + i64::from(word));
            Ok([
                ("input_ids", row(ids.collect())?),
                ("attention_mask", row(vec![1; span.end])?),
                ("position_ids", row(span.map(|position| position as i64).collect())?),
            ])
        })
        .collect()
}

fn model() -> Result<Model> {
    let path = std::env::var_os("SMOLLM2_ONNX");
    Ok(Model::load(path.ok_or("set SMOLLM2_ONNX to the file that export_decoder.py writes")?)?)
}

fn keep(outputs: &NamedArrays, kept: &mut Vec<f32>) -> Result<()> {
    let logits = outputs["logits"].as_slice()?;
    kept.extend_from_slice(&logits[logits.len() - KEPT_LOGITS..]);
    Ok(())
}

/// The cache stays in a state.
pub(super) fn with_state(threads: usize) -> Result<Box<dyn Prepared>> {
    let (model, inputs) = (model()?, inputs()?);
    let runner = Runner::new(&model, &options(threads))?;
    steps(move |kept| {
        let mut cache = runner.state(&model.cache_pairs())?;
        inputs.iter().try_for_each(|inputs| {
            let inputs = inputs.each_ref().map(|(name, array)| (*name, array));
            keep(&runner.run_with_state(&mut cache, &inputs)?, kept)
        })
    })
}

/// The cache is copied out and passed in again, as it is with onnxruntime.
pub(super) fn fed_back(threads: usize) -> Result<Box<dyn Prepared>> {
    let (model, inputs) = (model()?, inputs()?);
    let runner = Runner::new(&model, &options(threads))?;
    let Some(&[_, Dim::Fixed(heads), _, Dim::Fixed(width)]) =
        model.inputs().last().and_then(|port| port.dims())
    else {
        return Err("the model's last input is not a cache".into());
    };
    let empty = Array::zeros(DType::F32, &[1, heads, 0, width])?;
    steps(move |kept| {
        let (pairs, mut last) = (model.cache_pairs(), None::<NamedArrays>);
        for inputs in &inputs {
            let past = |present| last.as_ref().map_or(&empty, |outputs| &outputs[present]);
            let cache = pairs.iter().map(|&(name, present)| (name, past(present)));
            let inputs = inputs.iter().map(|(name, array)| (*name, array)).chain(cache);
            let outputs = runner.run(&Vec::from_iter(inputs))?;
            keep(&outputs, kept)?;
            last = Some(outputs);
        }
        Ok(())
    })
}
