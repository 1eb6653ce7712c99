//! The flags that give a model its inputs, or only their shapes.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueHint;
use clap_lex::OsStrExt;
use formats::Array;
use formats::npz::Archive;
use ir::onnx::{Dim, Shapes};
use ir::{Graph, Model};

use super::AnyModel;
use crate::arrays::ArrayFile;

/// The name, if there is one, and the file of an `--input NAME=FILE`.
fn input_file(model: &AnyModel, flag: &OsStr) -> (Option<String>, ArrayFile) {
    // A name may itself have an `=` in it, and so may a path.
    let mut names = model.input_names().into_iter().flatten();
    let known =
        names.find_map(|name| Some((name.as_ref(), flag.strip_prefix(name)?.strip_prefix("=")?)));
    match known.or_else(|| flag.split_once("=").filter(|_| !Path::new(flag).exists())) {
        Some((name, file)) => (Some(name.to_string_lossy().into()), ArrayFile::new(file)),
        None => (None, ArrayFile::new(flag)),
    }
}

/// The file of each `--input`.
pub(crate) fn input_paths(model: &AnyModel, flags: &[OsString]) -> Vec<PathBuf> {
    flags.iter().map(|flag| input_file(model, flag).1.path).collect()
}

/// Reads the file of each `--input`. A model with one input needs no name, and nor does an archive
/// whose arrays have the inputs' names.
pub(crate) fn read_inputs(model: &AnyModel, flags: &[OsString]) -> Result<Vec<(String, Array)>> {
    let mut inputs = Vec::new();
    for flag in flags {
        let (name, file) = input_file(model, flag);
        match (name.as_deref(), &model.input_names()[0][..]) {
            (Some(name), _) => inputs.push((name.into(), file.read(name)?)),
            (None, ports)
                if file.is_whole_archive()
                    && (ports.len() != 1 || names_optional(model, &file.path)?) =>
            {
                inputs.extend(read_archive(model, &file.path)?);
            }
            (None, &[only]) => inputs.push((only.into(), file.read(only)?)),
            _ => bail!("say which input `{0}` is, as in --input NAME={0}", flag.display()),
        }
    }
    Ok(inputs)
}

/// Whether an archive has an array for some input that has a default.
fn names_optional(model: &AnyModel, path: &Path) -> Result<bool> {
    let archive = Archive::open(path)?;
    Ok(archive.names().any(|name| model.input_names()[1].contains(&name)))
}

/// Those of an archive's arrays that the model takes.
fn read_archive(model: &AnyModel, path: &Path) -> Result<Vec<(String, Array)>> {
    let archive = Archive::open(path)?;
    let is_input = |name: &&str| model.input_names().iter().any(|names| names.contains(name));
    let wanted = archive.names().filter(is_input);
    let inputs = wanted.map(|name| Ok((name.into(), archive.read(name)?)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    ensure!(
        !inputs.is_empty(),
        "`{0}` holds {1:?}, and none has the name of an input; choose with --input NAME={0}:KEY",
        path.display(),
        Vec::from_iter(archive.names())
    );
    Ok(inputs)
}

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct ShapeFlags {
    /// The size of a named dimension, such as batch=1. Several may follow one flag
    #[arg(long = "dim", value_name = "NAME=N", value_parser = dim)]
    dims: Vec<(String, usize)>,
    /// The shape of an input whose dimensions have no names, such as ids=1,128
    #[arg(long = "shape", value_name = "INPUT=N,N...", value_parser = shape)]
    shapes: Vec<(String, Vec<usize>)>,
    /// An input whose values decide a shape, in a .npy, .npz or .pb file
    #[arg(long = "input", value_name = "NAME=FILE", value_hint = ValueHint::FilePath)]
    inputs: Vec<OsString>,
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

    pub(crate) fn paths(&self, model: &AnyModel) -> Vec<PathBuf> {
        input_paths(model, &self.inputs)
    }

    /// The dimension that counts the samples, if `--dim` gives its size.
    pub(crate) fn samples(&self, model: &AnyModel) -> Option<(&str, usize)> {
        let name = match model {
            AnyModel::Defined(_) => "batch",
            AnyModel::Onnx(model) => match model.inputs().first()?.dims()?.first()? {
                Dim::Named(name) => name,
                _ => return None,
            },
        };
        self.dims.iter().rfind(|dim| dim.0 == name).map(|dim| (&*dim.0, dim.1))
    }

    /// The same flags, with another size for that dimension.
    pub(crate) fn with_samples(&self, model: &AnyModel, samples: Option<usize>) -> Self {
        let mut flags = self.clone();
        if let Some(((name, _), samples)) = self.samples(model).zip(samples) {
            flags.dims.iter_mut().filter(|dim| dim.0 == name).for_each(|dim| dim.1 = samples);
        }
        flags
    }

    /// The batch and the length for a model that is defined here. `context` may stand for the second.
    pub(crate) fn batch(&self, model: &AnyModel, context: Option<usize>) -> Result<[usize; 2]> {
        let mut sizes = [Some(1), context];
        let arrays = read_inputs(model, &self.inputs)?;
        let shapes = self.shapes.iter().map(|it| (&it.0, &it.1[..]));
        for (name, shape) in shapes.chain(arrays.iter().map(|it| (&it.0, it.1.shape()))) {
            let (true, &[batch, length]) = (model.input_names().concat().contains(&&**name), shape)
            else {
                bail!("`{name}` is {shape:?}, but the model takes input_ids of [batch, sequence]");
            };
            sizes = [Some(batch), Some(length)];
        }
        for (name, size) in &self.dims {
            let place = ["batch", "sequence"].iter().position(|it| it == name);
            sizes[place.with_context(|| {
                format!("there is no dimension `{name}`; choose from `batch`, `sequence`")
            })?] = Some(*size);
        }
        Ok(sizes[0]
            .zip(sizes[1])
            .context("give the length of a sequence with --dim sequence=N")?
            .into())
    }

    pub(crate) fn graph(&self, model: &AnyModel) -> Result<Graph> {
        match model {
            AnyModel::Onnx(onnx) => self.imported(onnx, read_inputs(model, &self.inputs)?),
            AnyModel::Defined(defined) => {
                let [batch, sequence] = self.batch(model, None)?;
                Ok(defined.graph(batch, sequence)?)
            }
        }
    }

    fn imported(&self, model: &Model, inputs: Vec<(String, Array)>) -> Result<Graph> {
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
