//! An encoder that was exported to ONNX. It takes a padded batch, which its runner packs again.

use ir::{Array, DType, Runner};

use super::EncoderOptions;
use crate::error::require;
use crate::tokenizer::Encoded;
use crate::{Error, Result};

const INPUTS: [&str; 4] = ["input_ids", "attention_mask", "token_type_ids", "position_ids"];

#[derive(Debug)]
pub(super) struct Exported {
    runner: Runner,
    inputs: Vec<String>,
    output: &'static str,
}

impl Exported {
    /// It gives the first of these `outputs` that the model has.
    pub(super) fn new(
        model: &ir::Model,
        options: &EncoderOptions,
        outputs: &[&'static str],
    ) -> Result<Self> {
        let inputs = Vec::from_iter(model.inputs().iter().map(|it| it.name().to_owned()));
        if let Some(name) = inputs.iter().find(|it| !INPUTS.contains(&it.as_str())) {
            return Err(Error::invalid(format_args!(
                "the model takes `{name}`, but a text gives only `{}`",
                INPUTS.join("`, `")
            )));
        }
        let output =
            outputs.iter().find(|&&name| model.outputs().iter().any(|it| it.name() == name));
        let output = output.ok_or_else(|| {
            Error::invalid(format_args!("the model has no output `{}`", outputs.join("` or `")))
        })?;
        Ok(Self {
            runner: Runner::new(model, &options.runner_options().pack_sequences(true))?,
            inputs,
            output,
        })
    }

    /// The output's rows: for each real token if it `is_by_token`, and otherwise for each text.
    pub(super) fn run(&self, batch: &[Encoded], is_by_token: bool) -> Result<Array> {
        // Without a mask, padding would change the results.
        let together = if self.inputs.iter().any(|it| it == INPUTS[1]) { batch.len() } else { 1 };
        let (mut rows, mut width) = (Vec::new(), 0);
        for batch in batch.chunks(together) {
            let length = batch.iter().map(|it| it.ids.len()).max().unwrap_or(0);
            let input = |name: &String| {
                let value =
                    |text: &Encoded, at: usize| match INPUTS.iter().position(|it| it == name) {
                        _ if at >= text.ids.len() => 0,
                        Some(0) => text.ids[at].into(),
                        Some(1) => 1,
                        Some(2) => text.types[at].into(),
                        _ => at as i64,
                    };
                Array::from_vec(
                    &[batch.len(), length],
                    batch.iter().flat_map(|it| (0..length).map(move |at| value(it, at))).collect(),
                )
            };
            let arrays = self.inputs.iter().map(input).collect::<Result<Vec<_>, _>>()?;
            let outputs = self
                .runner
                .run(&Vec::from_iter(self.inputs.iter().map(String::as_str).zip(&arrays)))?;
            let output = outputs.get(self.output)?.convert(DType::F32)?;
            let (shape, leading) =
                (output.shape(), &[batch.len(), length][..1 + usize::from(is_by_token)]);
            require!(
                shape.len() == leading.len() + 1
                    && shape.starts_with(leading)
                    && !output.is_empty(),
                "the output `{}` is {shape:?}, but should have a row for each {}",
                self.output,
                if is_by_token { "token" } else { "text" }
            );
            width = shape[leading.len()];
            for (text, own) in
                batch.iter().zip(output.as_slice::<f32>()?.chunks_exact(output.len() / batch.len()))
            {
                rows.extend(&own[..width * if is_by_token { text.ids.len() } else { 1 }]);
            }
        }
        Ok(Array::from_vec::<f32>(&[rows.len() / width.max(1), width], rows)?)
    }
}
