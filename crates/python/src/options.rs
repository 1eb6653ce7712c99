//! What every program is compiled with.

use ir::tilegraph::CompileOptions;
use ir::{DType, SessionOptions, Target, WeightType};
use pyo3::prelude::*;

use crate::errors::{Result, choose};

#[pyclass(frozen, module = "tilegraph._native")]
pub(crate) struct Options(pub(crate) SessionOptions);

pub(crate) fn precision_named(name: &str) -> Result<DType> {
    choose("precision", name, [("half", DType::F16), ("bf16", DType::BF16)])
}

#[pymethods]
impl Options {
    #[new]
    #[pyo3(signature = (*, threads = None, fusion = true, weights = None, precision = None))]
    fn new(
        threads: Option<usize>,
        fusion: bool,
        weights: Option<&str>,
        precision: Option<&str>,
    ) -> Result<Self> {
        let mut options =
            threads.into_iter().fold(SessionOptions::new().fusion(fusion), SessionOptions::threads);
        if let Some(name) = weights {
            let types = [("int8", WeightType::Int8), ("int4", WeightType::Int4)];
            options = options.weights(choose("type of the weights", name, types)?);
        }
        Ok(Self(
            precision
                .map(precision_named)
                .transpose()?
                .into_iter()
                .fold(options, SessionOptions::precision),
        ))
    }

    /// The same on a tile machine, whether or not the program fits it.
    #[allow(clippy::too_many_arguments, reason = "Python gives them by name")]
    fn on_machine(
        &self,
        target: &str,
        chips: Option<usize>,
        partials: &str,
        memory_proportion: Vec<f64>,
        place: Vec<(String, usize)>,
        pipeline: bool,
        replicas: usize,
        recompute: bool,
    ) -> Result<Self> {
        let target =
            if target.ends_with(".toml") { Target::from_file(target)? } else { target.parse()? };
        let options =
            self.0.clone().target(chips.into_iter().try_fold(target, Target::with_chips)?);
        let options = place.iter().fold(options, |all, (prefix, chip)| all.place(prefix, *chip));
        Ok(Self(
            options
                .compile_options(CompileOptions::new().allow_out_of_memory(true))
                .partials(choose(
                    "type of the partials",
                    partials,
                    [("half", DType::F16), ("float", DType::F32)],
                )?)
                .memory_proportion(memory_proportion)
                .pipeline(pipeline)
                .replicas(replicas)
                .recompute(recompute),
        ))
    }
}
