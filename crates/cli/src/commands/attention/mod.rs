//! `tilegraph attention`.

mod inputs;
mod reference;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::packed_attention::PackedAttention;
use anyhow::{Result, ensure};
use formats::{Array, npy};
use tilegraph::{DType, Engine, Graph, with_element};

use self::inputs::Inputs;
use crate::data;
use crate::files::Files;
use crate::flags::{JobFlags, float_type};
use crate::job::Job;

#[derive(Debug, clap::Args)]
pub(crate) struct Attention {
    /// A folder with tokens.npy, offsets.npy, lengths.npy, qkv_weights.npy and out_weights.npy, or
    /// an .npz of them
    /// [default: seeded random data, 8 sequences in 2048 tokens]
    #[arg(long, value_name = "DIR")]
    input: Option<PathBuf>,
    /// The features of each token [default: 64, or those of the input]
    #[arg(long, value_name = "N")]
    features: Option<NonZeroUsize>,
    /// The type of every tensor: half, bf16, float or double
    #[arg(long, value_name = "TYPE", default_value = "half", value_parser = float_type)]
    data_type: DType,
    /// Write the result to this file
    #[arg(long, value_name = "FILE.npy", conflicts_with = "compile_only")]
    output: Option<PathBuf>,
    #[command(flatten)]
    pub(super) job: JobFlags,
}

impl Attention {
    pub(crate) fn run(self, out: &mut dyn Write) -> Result<()> {
        let (target, features) = (self.job.target()?, self.features.map(NonZeroUsize::get));
        let paths = self.input.iter().flat_map(|folder| Inputs::paths(folder));
        Files::new(&self.job).reads(paths).check(self.output.as_ref())?;
        let inputs = match &self.input {
            Some(folder) => Inputs::read(folder, features, self.data_type)?,
            None => Inputs::random(features.unwrap_or(64), self.data_type)?,
        };
        let mut job = Job::start(&self.job, out);
        job.say(&inputs)?;
        let mut graph = Graph::new(target);
        let attention = PackedAttention::build(&mut graph, self.data_type, &inputs.sizes())?;
        let executable = job.compile(&graph, attention.program.clone())?;
        let Some(mut engine) = job.engine(&executable)? else { return job.finish() };

        let _reference = data::reserve_reference(&reference::lengths(&inputs))?;
        let output = compute(&mut job, &mut engine, &attention, &inputs)?;
        let error =
            data::relative_error(output.to_f64().into_iter().zip(reference::attention(&inputs)));
        let tolerance = data::tolerance(self.data_type, inputs.terms());
        job.record("relative_error", error);
        let passed = error <= tolerance;
        job.say(format_args!(
            "{}: relative error {error:.1e} against f64 (tolerance {tolerance:.1e})",
            if passed { "ok" } else { "inexact" }
        ))?;
        job.finish()?;
        ensure!(
            passed,
            "the result does not match the f64 reference; values that overflow, underflow or cancel in {} \
             need a wider --data-type",
            self.data_type
        );
        Ok(self.output.map_or(Ok(()), |path| npy::write(path, &output))?)
    }
}

fn compute(
    job: &mut Job<'_>,
    engine: &mut Engine,
    attention: &PackedAttention,
    inputs: &Inputs,
) -> Result<Array> {
    let mut output = Array::zeros(inputs.tokens.dtype(), inputs.tokens.shape())?;
    engine.write(&attention.offsets, &inputs.offsets)?;
    engine.write(&attention.lengths, &inputs.lengths)?;
    let mut bindings = with_element!(output.dtype(), T => {
        engine.write(&attention.qkv_weights, inputs.qkv_weights.as_slice::<T>()?)?;
        engine.write(&attention.out_weights, inputs.out_weights.as_slice::<T>()?)?;
        [attention.tokens.bind(inputs.tokens.as_slice::<T>()?)?, attention.output.bind(output.as_mut_slice::<T>()?)?]
    });
    job.time(engine, Some(inputs.flops()), |engine| engine.run_with(&mut bindings))?;
    Ok(output)
}
