//! Checks of the `tilegraph` program against results that other people recorded.

mod attention;
mod differential;
mod matrices;
mod models;
mod onnx;
mod parameters;
mod python;
mod quantised;
mod runs;
mod training;
mod zero_copy;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use formats::DType;
use python::Python;

use crate::{calibrate, process};

/// Every check: its name, the file or folder of data that it needs, and what it does.
#[rustfmt::skip]
const CHECKS: &[Check] = &[
    Check::new("attention half host", "bert-slicing", |c| attention::check(c, DType::F16, "host")),
    Check::new("attention half mk2", "bert-slicing", |c| attention::check(c, DType::F16, "mk2")),
    Check::new("attention float host", "bert-slicing", |c| attention::check(c, DType::F32, "host")),
    Check::new("attention float mk2", "bert-slicing", |c| attention::check(c, DType::F32, "mk2")),
    Check::new("matrices", "matrices", matrices::check),
    Check::new("zero copy two-matmuls", "alias-zero-copy/two-matmuls", |c| zero_copy::check(c, 4, 1664)),
    Check::new("zero copy two-matmuls-add", "alias-zero-copy/two-matmuls-add", |c| zero_copy::check(c, 6, 1664)),
    Check::new("zero copy shared-weight", "alias-zero-copy/shared-weight", |c| zero_copy::check(c, 6, 448)),
    Check::new("calibration", "poplibs-benchmarks.csv", |c| calibrate::check(c.data)),
    Check::new("calibration of convolutions", "poplibs-conv-benchmarks.csv", |c| calibrate::check(c.data)),
    Check::new("calibration of timed products", "hardware/products.csv", |c| calibrate::check(c.data)),
    Check::new("calibration of a timed model", "hardware/models.csv", |c| calibrate::check_rows(c.data, "base_128_pod16")),
    Check::new("onnx listed node tests", "onnx-node-tests.txt", onnx::listed_node_tests),
    Check::new("onnx edge cases", "onnx-cases", onnx::edge_cases),
    Check::new("onnx shapes", "cases/shapes", onnx::edge_cases),
    Check::new("onnx listed tests of shapes", "node-tests/shapes.txt", onnx::listed_node_tests),
    Check::new("onnx generation", "cases/shapes/llama_kv_cache_empty_past", onnx::generation),
    Check::new("onnx convolution", "cases/convolution", onnx::edge_cases),
    Check::new("onnx listed tests of convolution", "node-tests/convolution.txt", onnx::listed_node_tests),
    Check::new("onnx quantised", "cases/quantised", onnx::edge_cases),
    Check::new("onnx listed tests of quantising", "node-tests/quantised.txt", onnx::listed_node_tests),
    Check::new("onnx meaning", "cases/meaning", onnx::edge_cases),
    Check::new("train parameters", "cases/training", parameters::check),
    Check::new("run half_weight_overflows", "cases/runs/half_weight_overflows", runs::half_weight_overflows),
    Check::new("run input_with_default", "cases/runs/input_with_default", runs::input_with_default),
    Check::new("run layer_norm_as_batch_norm", "cases/runs/layer_norm_as_batch_norm", runs::layer_norm_as_batch_norm),
    Check::new("run short_batch_batch_norm", "cases/runs/short_batch_batch_norm", runs::short_batch_batch_norm),
    Check::new("run where_mask_gradient", "cases/runs/where_mask_gradient", runs::where_mask_gradient),
    Check::downloaded("onnx differential", differential::check),
    Check::downloaded("onnx all node tests", onnx::all_node_tests),
    Check::downloaded("onnx export", onnx::export),
    Check::downloaded("onnx minilm", onnx::minilm),
    Check::downloaded("onnx quantised minilm", quantised::minilm),
    Check::downloaded("onnx int8 embeddings", quantised::embeddings),
    Check::downloaded("models gguf types", models::gguf_types),
    Check::downloaded("models by name", models::by_name),
    Check::downloaded("train digits", training::digits),
];
/// These need PyTorch and 1.4 GB of disk, so they run only when asked for.
const PYTORCH: &[Check] = &[
    Check::downloaded("onnx pytorch models", onnx::pytorch_models),
    Check::downloaded("onnx pytorch perception", onnx::perception_models),
    Check::downloaded("onnx pytorch quantised", quantised::pytorch_models),
    Check::downloaded("onnx piper", onnx::speech),
    Check::downloaded("models transformers", models::transformers),
    Check::downloaded("train texts", models::fine_tuning),
    Check::downloaded("train distilbert", training::distilbert),
    Check::downloaded("train pytorch resnet18", training::resnet18),
    Check::downloaded("train pytorch modules", training::pytorch_modules),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder that holds the data sets, such as `bert-slicing/`. Without it, only the checks
    /// whose data can be downloaded are run
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Check this `tilegraph` program instead of building one
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// A Python with the packages of xtask/python/requirements.txt [default: one made in target/]
    #[arg(long, value_name = "FILE")]
    python: Option<PathBuf>,
    /// Also check DistilBERT, distilgpt2 and small modules from both of PyTorch's exporters, keeping
    /// the models in this folder. --python must have torch, transformers and onnxscript
    #[arg(long, value_name = "DIR", requires = "python")]
    pytorch: Option<PathBuf>,
    /// Run only the checks whose names contain this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    only: String,
}

struct Check {
    name: &'static str,
    /// None if the check downloads it.
    data: Option<&'static str>,
    /// Returns the errors that it measured, in words.
    run: fn(&Case<'_>) -> Result<String>,
}

/// What a check is given.
struct Case<'a> {
    program: &'a Path,
    python: &'a Python,
    /// The check's own file or folder of data, which exists unless the check downloads it.
    data: &'a Path,
    /// An empty folder, removed afterwards.
    scratch: &'a Path,
}

impl Check {
    const fn new(
        name: &'static str,
        data: &'static str,
        run: fn(&Case<'_>) -> Result<String>,
    ) -> Self {
        Self { name, data: Some(data), run }
    }

    const fn downloaded(name: &'static str, run: fn(&Case<'_>) -> Result<String>) -> Self {
        Self { name, data: None, run }
    }

    fn run(&self, program: &Path, python: &Python, folder: &Path) -> Result<String> {
        let data = folder.join(self.data.unwrap_or_default());
        let is_missing = self.data.is_some() && !data.exists();
        ensure!(!is_missing, "its data is missing: there is no `{}`", data.display());
        (self.run)(&Case { program, python, data: &data, scratch: tempfile::tempdir()?.path() })
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut out = io::stdout();
    let downloads = python::downloads();
    let folder = |check: &Check| check.data.map_or(Some(&downloads), |_| args.data.as_ref());
    let checks = CHECKS.iter().filter_map(|check| Some((check, folder(check)?)));
    let asked_for = PYTORCH.iter().filter_map(|check| Some((check, args.pytorch.as_ref()?)));
    let mut checks: Vec<_> = checks.chain(asked_for).collect();
    checks.retain(|(check, _)| check.name.contains(&args.only));
    ensure!(!checks.is_empty(), "no check that has its data is named `{}`", args.only);
    let python = Python::new(args.python.clone());
    let program = match &args.program {
        Some(program) => program.clone(),
        None => process::build_checked("--bin", "tilegraph")?,
    };
    let mut failed = 0;
    for (check, folder) in &checks {
        match check.run(&program, &python, folder) {
            Ok(errors) => writeln!(out, "ok {}: {errors}", check.name)?,
            Err(why) => {
                failed += 1;
                writeln!(out, "FAILED {}: {why:#}", check.name)?;
            }
        }
    }
    writeln!(out, "{} passed, {failed} failed", checks.len() - failed)?;
    ensure!(failed == 0, "not every check passed");
    Ok(())
}
