//! What a model costs on a tile machine.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ir::onnx::Shapes;
use ir::{Graph, Session, tilegraph};
use pyo3::prelude::*;

use crate::call::detached;
use crate::errors::{Result, invalid};
use crate::options::Options;
use crate::trainer::Training;

#[pyclass(frozen, module = "tilegraph._native")]
pub(crate) struct Profile(tilegraph::Profile);

type Dims = BTreeMap<String, usize>;

fn graph_of(
    model: PathBuf,
    dims: &Dims,
    shapes: &BTreeMap<String, Vec<usize>>,
    trains: bool,
) -> Result<Graph> {
    if !models::Model::is_published_form(&model) {
        let sizes = dims.iter().fold(Shapes::new(), |all, (name, size)| all.dim(name, *size));
        let sizes = shapes.iter().fold(sizes, |all, (name, shape)| all.shape(name, shape));
        return Ok(ir::Model::load(model)?.graph(&sizes)?);
    }
    let (Some(&batch), Some(&sequence), 2, 0) =
        (dims.get("batch"), dims.get("sequence"), dims.len(), shapes.len())
    else {
        return Err(invalid(format_args!(
            "a text model takes the dims `batch` and `sequence` and no shapes, but has {dims:?} and {shapes:?}"
        )));
    };
    let model = models::Model::load_with(model, &models::LoadOptions::new().without_weights(true))?;
    Ok(if trains {
        model.graph_to_train(batch, sequence)?
    } else {
        model.graph(batch, sequence)?
    })
}

#[pymethods]
impl Profile {
    #[staticmethod]
    fn of(
        py: Python<'_>,
        model: PathBuf,
        dims: Dims,
        shapes: BTreeMap<String, Vec<usize>>,
        options: &Options,
        training: Option<&Training>,
        batches: usize,
    ) -> Result<Self> {
        detached(py, || {
            let graph = graph_of(model, &dims, &shapes, training.is_some())?;
            let (options, batches) = (options.0.clone(), Some(batches).filter(|&it| it != 1));
            let profile = match training {
                Some(training) => {
                    let training =
                        batches.into_iter().fold(training.0.clone(), ir::Training::micro_batches);
                    ir::Trainer::new(&graph, &training.guess_parameters(true), &options)?.profile()
                }
                None => {
                    let options =
                        batches.into_iter().fold(options, ir::SessionOptions::batches_per_run);
                    let profile = Session::new(&graph, &options)?.profile().clone();
                    let runs = batches.unwrap_or(1).saturating_mul(profile.replicas());
                    let samples = graph.samples().map(|rows| rows.saturating_mul(runs));
                    samples.into_iter().fold(profile, tilegraph::Profile::with_samples)
                }
            };
            Ok(Self(profile))
        })
    }

    /// Whether it fits, the cycles, the seconds, and the bytes on the fullest tile and on all.
    fn figures(&self) -> (bool, u64, f64, u64, u64) {
        let it = &self.0;
        (
            it.fits(),
            it.cycles().total(),
            it.seconds(),
            it.max_tile_memory().total(),
            it.total_memory().total(),
        )
    }

    fn samples_per_second(&self) -> Option<f64> {
        self.0.samples_per_second()
    }

    fn text(&self, py: Python<'_>) -> Result<String> {
        detached(py, || Ok(self.0.to_string()))
    }

    fn json(&self, py: Python<'_>) -> Result<String> {
        detached(py, || Ok(self.0.to_json()))
    }

    fn html(&self, py: Python<'_>) -> Result<String> {
        detached(py, || Ok(report::html(&self.0)))
    }
}
