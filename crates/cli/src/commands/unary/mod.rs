//! `tilegraph unary`, which takes the command lines of PopLibs' `UnaryOpTest`.

mod inputs;
mod operation;
mod options_file;
mod placement;
mod reference;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::BoolishValueParser;
use formats::{Array, npy};
use operation::Operation;
use ops_elementwise::{Scalar, map, map_in_place};
pub(crate) use options_file::with_options_files;
use placement::{Placement, Shape};
use tilegraph::{DType, Engine, Graph, Sequence, Target, Tensor, with_element};

use crate::arrays::ArrayFile;
use crate::files::Files;
use crate::flags::{JobFlags, device_type};
use crate::job::Job;

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true, args_override_self = true)]
pub(crate) struct Unary {
    /// `cast<TYPE>`, a type, or an operation such as TANH, in any case and cut to any unique prefix
    #[arg(long, value_name = "OP")]
    operation: Operation,
    /// The sizes of the dimensions, as `{2,3}`, or one number
    #[arg(long, required_unless_present = "input")]
    shape: Option<Shape>,
    /// The type of the input [default: half]
    #[arg(long, value_name = "TYPE")]
    data_type: Option<DType>,
    /// Take the shape, the type and the values from this .npy or .npz file
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Write the result to this file
    #[arg(long, value_name = "FILE.npy", conflicts_with = "compile_only")]
    output: Option<PathBuf>,
    /// Put everything under an index on a tile: `3:{1,2}` puts x[1][2] on tile 3, and `3:{}` all of
    /// x. Later entries win. Without --tiles, there are just enough tiles and the entries must
    /// cover x
    #[arg(long, value_name = "TILE:{INDEX}", num_args = 1.., verbatim_doc_comment)]
    map: Vec<Placement>,
    /// Overwrite the input
    #[arg(long, alias = "in", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    in_place: Option<bool>,
    /// The seed of the input's values; 0 gives a ramp
    #[arg(long, value_name = "N", default_value_t = 1, num_args = 0..=1, default_missing_value = "1")]
    random_seed: u64,
    /// PopLibs' name for the target: Cpu is host, IpuModel21 and Sim21 are c600, and IpuModel2,
    /// Sim2 and Hw are mk2
    #[arg(long, value_name = "NAME", value_parser = device_type, conflicts_with = "target")]
    device_type: Option<&'static str>,
    /// Print the input and the result
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    print: Option<bool>,
    /// Print the steps of the program and its profile
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    report: Option<bool>,
    /// Do not check the result
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    ignore_data: Option<bool>,
    /// Accepted for PopLibs' sake. It changes nothing, since there is one kernel for each operation
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    enable_optimisations: Option<bool>,
    /// Accepted for PopLibs' sake. It changes nothing, since there is one kernel for each operation
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    popnn_non_linearity: Option<bool>,
    /// Read more options from this file, split at white space; `@FILE` does the same. The command
    /// line wins
    #[arg(long, value_name = "FILE")]
    options_file: Option<PathBuf>,
    #[command(flatten)]
    pub(super) job: JobFlags,
}

impl Unary {
    pub(crate) fn run(mut self, out: &mut dyn Write) -> Result<()> {
        let files = Files::new(&self.job).reads(&self.options_file);
        files.reads_array(self.input.as_ref()).check(self.output.as_ref())?;
        let given = self.input.as_ref().map(|file| ArrayFile::new(file).read("x")).transpose()?;
        let (dtype, shape) = self.type_and_shape(given.as_ref())?;
        let tiles_are_given = self.job.tiles.is_some_and(|tiles| tiles > 0);
        let (mut graph, mut program) = (Graph::new(self.target()?), Sequence::new());
        self.job.profile |= self.report == Some(true);
        let mut job = Job::start(&self.job, out);

        let x = graph.add_variable(dtype, &shape, "x")?;
        if tiles_are_given || self.map.is_empty() {
            graph.map_linearly(&x)?;
        }
        placement::apply(&mut graph, &x, &self.map)?;
        let (expr, name) = (self.operation.expr(), self.operation.to_string());
        let in_place = self.in_place == Some(true);
        let y = if in_place {
            map_in_place(&mut graph, &expr, &[&x], &mut program, &name)?;
            x.clone()
        } else {
            map(&mut graph, &expr, &[&x], &mut program, &name)?
        };
        let (write, read) = (graph.host_write(&x, "x")?, graph.host_read(&y, "y")?);
        let executable = job.compile(&graph, program)?;
        if self.report == Some(true) {
            job.say(&executable)?;
        }
        let Some(mut engine) = job.engine(&executable)? else { return job.finish() };

        let input = match given {
            Some(array) => array,
            None => inputs::generate(self.operation, dtype, &shape, self.random_seed)?,
        };
        let mut result = Array::zeros(y.dtype(), &shape)?;
        let load = |engine: &mut Engine| -> Result<()> {
            with_element!(dtype, T => engine.write(&write, input.as_slice::<T>()?)?);
            Ok(())
        };
        // The result is taken first, since timing an operation in place applies it many times.
        load(&mut engine)?;
        engine.run()?;
        with_element!(y.dtype(), T => engine.read_into(&read, result.as_mut_slice::<T>()?)?);
        load(&mut engine)?;
        job.time(&mut engine, None, |engine| engine.run())?;

        if self.print == Some(true) {
            job.say(format_args!("input: {:?}", Vec::from_iter(elements(&input)?)))?;
            job.say(format_args!("result: {:?}", Vec::from_iter(elements(&result)?)))?;
        }
        let wrong = self.check(&mut job, &x, &input, &result)?;
        if let Some(path) = self.output.as_ref().filter(|_| wrong == 0) {
            npy::write(path, &result)?;
        }
        job.finish()?;
        ensure!(wrong == 0, "{wrong} of {} elements do not match the reference", x.len());
        Ok(())
    }

    fn type_and_shape(&self, given: Option<&Array>) -> Result<(DType, Vec<usize>)> {
        let shape = self.shape.as_ref().map(|shape| shape.0.clone());
        let Some((array, path)) = given.zip(self.input.as_ref()) else {
            return Ok((self.data_type.unwrap_or(DType::F16), shape.context("give --shape")?));
        };
        ensure!(
            shape.is_none_or(|shape| shape == array.shape())
                && self.data_type.is_none_or(|dtype| dtype == array.dtype()),
            "{} holds {}{:?}; make --data-type and --shape agree with it, or leave them out",
            path.display(),
            array.dtype(),
            array.shape()
        );
        Ok((array.dtype(), array.shape().into()))
    }

    /// `--tiles 0`, or a map without `--tiles`, asks for just enough tiles.
    fn target(&mut self) -> Result<Target> {
        let needed = self.map.iter().map(|entry| entry.tile.saturating_add(1)).max();
        self.job.tiles = match self.job.tiles {
            None => needed,
            Some(0) => needed.or(Some(1)),
            given => given,
        };
        if let Some(name) = self.device_type {
            self.job.target = Some(name.into());
        }
        self.job.target()
    }

    /// Lists the wrong elements, and counts them.
    fn check(&self, job: &mut Job<'_>, x: &Tensor, input: &Array, result: &Array) -> Result<usize> {
        if self.ignore_data == Some(true) {
            return Ok(0);
        }
        let (operation, mut wrong) = (self.operation, 0);
        for (position, (value, found)) in elements(input)?.zip(elements(result)?).enumerate() {
            let expected = reference::apply(operation, x.dtype(), value)?;
            if !reference::accepts(operation, result.dtype(), expected, found) {
                wrong += 1;
                job.say(format_args!(
                    "element {position}: {operation}({value}) is {expected}, not {found}"
                ))?;
            }
        }
        job.record("mismatches", wrong);
        if wrong == 0 {
            job.say(format_args!("ok: {operation} of {x} matches the reference everywhere"))?;
        }
        Ok(wrong)
    }
}

fn elements(array: &Array) -> Result<Box<dyn Iterator<Item = Scalar> + '_>> {
    Ok(
        with_element!(array.dtype(), T => Box::new(array.as_slice::<T>()?.iter().map(|&x| x.into()))),
    )
}
