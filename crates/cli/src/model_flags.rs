//! The flags that give an ONNX model its inputs, or only their shapes.

use std::path::Path;

use anyhow::{Context, Result, bail};
use formats::{Array, npy};
use ir::onnx::{Shapes, read_tensor};
use ir::{Graph, Model};

/// The name and the file of an `--input NAME=FILE`. A model with one input needs no name.
pub(crate) fn split_input<'a>(model: &Model, flag: &'a str) -> Result<(String, &'a Path)> {
    // A name may itself have an `=` in it.
    let mut names = model.inputs().iter().map(|port| port.name());
    let known = names.find_map(|name| Some((name, flag.strip_prefix(name)?.strip_prefix('=')?)));
    match (known.or(flag.split_once('=')), model.inputs()) {
        (Some((name, file)), _) => Ok((name.into(), Path::new(file))),
        (None, [only]) => Ok((only.name().into(), Path::new(flag))),
        (None, _) => bail!("say which input `{flag}` is, as in --input NAME={flag}"),
    }
}

/// Reads the file of each `--input`.
pub(crate) fn read_inputs(model: &Model, flags: &[String]) -> Result<Vec<(String, Array)>> {
    let read = |flag: &String| {
        let (name, file) = split_input(model, flag)?;
        let is_proto = file.extension().is_some_and(|extension| extension == "pb");
        Ok((name, if is_proto { read_tensor(file)? } else { npy::read(file)? }))
    };
    flags.iter().map(read).collect()
}

#[derive(Debug, clap::Args)]
pub(crate) struct ShapeFlags {
    /// The size of a named dimension, such as batch=1
    #[arg(long = "dim", value_name = "NAME=N", num_args = 1.., value_parser = dim)]
    dims: Vec<(String, usize)>,
    /// The shape of an input whose dimensions have no names, such as ids=1,128
    #[arg(long = "shape", value_name = "INPUT=N,…", num_args = 1.., value_parser = shape)]
    shapes: Vec<(String, Vec<usize>)>,
    /// An input whose values decide a shape
    #[arg(long = "input", value_name = "NAME=F.npy", num_args = 1..)]
    inputs: Vec<String>,
}

fn dim(text: &str) -> Result<(String, usize)> {
    let (name, size) = text.rsplit_once('=').context("write it as NAME=N")?;
    Ok((name.into(), size.parse()?))
}

fn shape(text: &str) -> Result<(String, Vec<usize>)> {
    let (name, sizes) = text.rsplit_once('=').context("write it as INPUT=N,N")?;
    let sizes = sizes.split_terminator(',').map(|size| size.trim().parse());
    Ok((name.into(), sizes.collect::<Result<_, _>>()?))
}

impl ShapeFlags {
    pub(crate) fn are_given(&self) -> bool {
        !(self.dims.is_empty() && self.shapes.is_empty() && self.inputs.is_empty())
    }

    pub(crate) fn graph(&self, model: &Model) -> Result<Graph> {
        let inputs = read_inputs(model, &self.inputs)?;
        let all = self.dims.iter().fold(Shapes::new(), |all, (name, size)| all.dim(name, *size));
        let all = self.shapes.iter().fold(all, |all, (name, shape)| all.shape(name, shape));
        let all = inputs.iter().fold(all, |all, (name, array)| all.array(name, array));
        model.graph(&all).map_err(|error| match &error {
            ir::Error::Onnx(ir::onnx::OnnxError::Dimension { .. }) => {
                anyhow::anyhow!("{error}\ngive each named dimension a size with --dim NAME=N")
            }
            _ => error.into(),
        })
    }
}
