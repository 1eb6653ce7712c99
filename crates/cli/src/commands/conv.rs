//! `tilegraph conv`.

use std::io::Write;

use anyhow::{Result, ensure};
use formats::Array;
use ops_conv::{ConvOptions, ConvPlan, Window, convolution};
use tilegraph::{DType, Graph, Sequence, with_element};

use crate::data::{self, Random};
use crate::files::Files;
use crate::flags::{JobFlags, float_type};
use crate::job::Job;

/// The reference does about this many multiplications, on evenly spaced outputs if that is not all.
const CHECK_BUDGET: usize = 1 << 27;
/// The relative error that Winograd's method may add in `f32`.
const WINOGRAD_ERROR: f64 = 1e-5;

#[derive(Debug, clap::Args)]
pub(crate) struct Conv {
    /// The input's size in one to three dimensions, such as 56,56
    #[arg(long, value_name = "N,…", value_delimiter = ',', required = true)]
    field: Vec<usize>,
    /// The kernel's size. Here and below, one number serves every dimension
    #[arg(long, value_name = "N,…", value_delimiter = ',', required = true)]
    kernel: Vec<usize>,
    /// The input's channels, in all groups together
    #[arg(long, value_name = "N")]
    input_channels: usize,
    /// The result's channels, in all groups together
    #[arg(long, value_name = "N")]
    output_channels: usize,
    /// The number of inputs
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: usize,
    /// The number of groups that the channels are divided into
    #[arg(long, value_name = "G", default_value_t = 1)]
    groups: usize,
    /// How far the kernel moves from one output to the next
    #[arg(long, value_name = "N,…", value_delimiter = ',', default_value = "1")]
    stride: Vec<usize>,
    /// How far apart its taps are
    #[arg(long, value_name = "N,…", value_delimiter = ',', default_value = "1")]
    dilation: Vec<usize>,
    /// The zeros at each end of the input
    #[arg(long, value_name = "N,…", value_delimiter = ',', default_value = "0")]
    padding: Vec<u32>,
    /// The type of the operands and the result: half, bf16 or float
    #[arg(long, value_name = "TYPE", default_value = "half", value_parser = float_type)]
    data_type: DType,
    /// The share of a tile's memory for temporaries
    #[arg(long, value_name = "X", default_value_t = 0.6)]
    memory_proportion: f64,
    #[command(flatten)]
    pub(super) job: JobFlags,
}

impl Conv {
    pub(crate) fn run(mut self, out: &mut dyn Write) -> Result<()> {
        Files::new(&self.job).check(None)?;
        let (rank, dtype) = (self.field.len(), self.data_type);
        for sizes in [&mut self.kernel, &mut self.stride, &mut self.dilation] {
            repeat_single(sizes, rank);
        }
        repeat_single(&mut self.padding, rank);
        let padding = Vec::from_iter(self.padding.iter().map(|&zeros| i64::from(zeros)));
        let window = Window::new(&self.kernel).strides(&self.stride).dilations(&self.dilation);
        let window = window.padding(&padding, &padding);

        let (groups, inputs, outputs) = (self.groups, self.input_channels, self.output_channels);
        ensure!(
            groups > 0 && inputs % groups == 0 && outputs % groups == 0,
            "{groups} groups must divide both the {inputs} input and the {outputs} output channels"
        );
        let (mut graph, mut program) = (Graph::new(self.job.target()?), Sequence::new());
        let mut job = Job::start(&self.job, out);
        let options =
            ConvOptions::new().groups(self.groups).memory_proportion(self.memory_proportion);
        let input = [&[self.batch, self.input_channels], &self.field[..]].concat();
        let weights = [&[self.output_channels, inputs / groups], &self.kernel[..]].concat();
        let plan = ConvPlan::new(&graph, dtype, input, weights, &window, &options)?;
        job.say(&plan)?;
        let (x, w) =
            (plan.create_input(&mut graph, "input")?, plan.create_weights(&mut graph, "weights")?);
        let y = convolution(&mut graph, &x, &w, &window, &options, &mut program, "convolution")?;
        let writes = [graph.host_write(&x, "input")?, graph.host_write(&w, "weights")?];
        let read = graph.host_read(&y, "result")?;
        let executable = job.compile(&graph, program)?;
        let Some(mut engine) = job.engine(&executable)? else { return job.finish() };

        let _reference = data::reserve_reference(&[x.len(), w.len(), y.len()])?;
        let mut random = Random::new(1);
        let operands = [
            random.array(dtype, x.shape(), -1.0, 1.0)?,
            random.array(dtype, w.shape(), -1.0, 1.0)?,
        ];
        let (mut result, terms) =
            (Array::zeros(dtype, y.shape())?, w.shape()[1..].iter().product::<usize>());
        for (write, operand) in writes.iter().zip(&operands) {
            with_element!(dtype, T => engine.write(write, operand.as_slice::<T>()?)?);
        }
        job.time(&mut engine, Some(2.0 * y.len() as f64 * terms as f64), |engine| engine.run())?;
        with_element!(dtype, T => engine.read_into(&read, result.as_mut_slice::<T>()?)?);

        let (error, checked) = self.error(&operands, &result, terms);
        let tolerance = data::tolerance(dtype, terms) + WINOGRAD_ERROR;
        job.record("relative_error", error);
        job.say(format_args!(
            "{}: relative error {error:.1e} against f64 in {checked} of {} outputs (tolerance {tolerance:.1e})",
            if error <= tolerance { "ok" } else { "inexact" },
            y.len()
        ))?;
        job.finish()?;
        ensure!(error <= tolerance, "the result does not match the f64 reference");
        Ok(())
    }

    /// The relative error, and the number of outputs that it is over.
    fn error(&self, [x, w]: &[Array; 2], result: &Array, terms: usize) -> (f64, usize) {
        let (field, inputs) = (&result.shape()[2..], w.shape()[1]);
        let [pixels, taps, positions] =
            [field, &self.kernel, &self.field].map(|it| it.iter().product::<usize>());
        let (x, w, y) = (x.to_f64(), w.to_f64(), result.to_f64());
        let expected = |output: usize| {
            let (sample, channel) =
                (output / pixels / self.output_channels, output / pixels % self.output_channels);
            let first = sample * self.input_channels
                + channel / (self.output_channels / self.groups) * inputs;
            let reads = (0..taps)
                .filter_map(|tap| Some((tap, self.position(field, output % pixels, tap)?)));
            let terms = reads.flat_map(|read| (0..inputs).map(move |input| (read, input)));
            terms
                .map(|((tap, at), input)| {
                    x[(first + input) * positions + at] * w[(channel * inputs + input) * taps + tap]
                })
                .sum::<f64>()
        };
        let outputs =
            (0..y.len()).step_by(y.len().saturating_mul(terms).div_ceil(CHECK_BUDGET) | 1);
        (
            data::relative_error(outputs.clone().map(|output| (y[output], expected(output)))),
            outputs.len(),
        )
    }

    /// The row-major position in the input that one tap of one pixel reads, unless that is padding.
    fn position(&self, result_field: &[usize], mut pixel: usize, mut tap: usize) -> Option<usize> {
        let (mut position, mut step) = (0, 1);
        for (dim, &outputs) in result_field.iter().enumerate().rev() {
            let padded =
                pixel % outputs * self.stride[dim] + tap % self.kernel[dim] * self.dilation[dim];
            position += step
                * padded
                    .checked_sub(self.padding[dim] as usize)
                    .filter(|&at| at < self.field[dim])?;
            (pixel, tap, step) = (pixel / outputs, tap / self.kernel[dim], step * self.field[dim]);
        }
        Some(position)
    }
}

fn repeat_single<T: Copy>(values: &mut Vec<T>, rank: usize) {
    if let [only] = values[..] {
        values.resize(rank, only);
    }
}
