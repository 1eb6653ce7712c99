//! Turns sentences into embeddings with a BERT-like model, and prints how alike each pair is.
//!
//! ```sh
//! cargo run --release -p ir --features tokenizers --example embed -- \
//!     model.onnx tokenizer.json "A cat sleeps." "The kitten is napping." "Rates rose again."
//! ```

use ir::{Array, Model, Runner, RunnerOptions};
use tokenizers::{Encoding, PaddingParams, Result, Tokenizer};

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let ([model, tokenizer], sentences) = arguments
        .split_first_chunk()
        .filter(|(_, sentences)| !sentences.is_empty())
        .ok_or("usage: embed MODEL.onnx TOKENIZER.json SENTENCE...")?;

    let mut tokenizer = Tokenizer::from_file(tokenizer)?;
    tokenizer.with_padding(Some(PaddingParams::default()));
    let encodings = tokenizer.encode_batch(sentences.to_vec(), true)?;
    let shape = [encodings.len(), encodings[0].len()];
    let batch = |field: fn(&Encoding) -> &[u32]| {
        Array::from_vec(&shape, encodings.iter().flat_map(field).copied().collect())
    };
    let (ids, mask) = (batch(Encoding::get_ids)?, batch(Encoding::get_attention_mask)?);
    let types = batch(Encoding::get_type_ids)?;

    let model = Model::load(model)?;
    let mut inputs =
        vec![("input_ids", &ids), ("attention_mask", &mask), ("token_type_ids", &types)];
    inputs.retain(|input| model.inputs().iter().any(|port| port.name() == input.0));
    let outputs = Runner::new(&model, &RunnerOptions::new().pack_sequences(true))?.run(&inputs)?;
    let states = outputs.get("last_hidden_state")?;

    let tokens = Vec::from_iter(states.as_slice::<f32>()?.chunks(states.len() / mask.len()));
    let embeddings =
        tokens.chunks(shape[1]).zip(&encodings).map(|(tokens, encoding)| pool(tokens, encoding));
    let embeddings = Vec::from_iter(embeddings);
    for (sentence, own) in sentences.iter().zip(&embeddings) {
        embeddings.iter().for_each(|other| print!("{:6.3} ", dot(own, other)));
        println!(" {sentence}");
    }
    Ok(())
}

/// The direction of the mean of a sentence's real tokens.
fn pool(tokens: &[&[f32]], encoding: &Encoding) -> Vec<f32> {
    let mut sum = vec![0.0; tokens[0].len()];
    for (token, _) in tokens.iter().zip(encoding.get_attention_mask()).filter(|pair| *pair.1 == 1) {
        sum.iter_mut().zip(*token).for_each(|(sum, x)| *sum += x);
    }
    let length = dot(&sum, &sum).sqrt();
    sum.iter().map(|x| x / length).collect()
}

fn dot(x: &[f32], y: &[f32]) -> f32 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}
