//! Writing a loaded model with new weights.

use std::collections::HashMap;
use std::path::Path;

use formats::{Array, is_same_file};
use indexmap::IndexMap;

use super::file::proto::TensorProto;
use super::file::{Elements, ModelWriter};
use super::{Model, inference_mode};
use crate::error::require;
use crate::{Data, Error, Result, ValueInfo};

impl Model {
    /// Writes the model for inference, with new values for these weights, whole or not at all.
    ///
    /// Dropout is turned off, and batch norms use their running statistics. Parameters that PyTorch
    /// merged are written apart. All else is kept, symbolic dimensions and metadata included.
    ///
    /// `path` may be the model's own. If that is a symbolic link, as in a Hugging Face cache, the
    /// link is replaced and its target is kept. It may not be a file of the model's external data.
    ///
    /// External data is brought into the file. If that would pass protobuf's limit of 2 GiB, the
    /// tensors go to a new `.data` file beside it.
    pub fn save(&self, path: impl AsRef<Path>, weights: &[(&str, &Array)]) -> Result<()> {
        self.save_elements(path.as_ref(), borrowed(weights))
    }

    /// An error unless [`save`](Self::save) could now write to `path`. It changes nothing.
    pub fn check_destination(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let writer = self.writer(path, Vec::new())?;
        Ok(match writer.replaces_link {
            true => formats::check_writable_in_place_of_link(path, writer.len() as u64),
            false => formats::check_writable(path, writer.len() as u64),
        }?)
    }

    pub(crate) fn save_elements(
        &self,
        path: &Path,
        weights: Vec<(&str, Elements<'_>)>,
    ) -> Result<()> {
        self.writer(path, weights)?.write(path)
    }

    fn writer<'a>(
        &self,
        path: &Path,
        weights: Vec<(&str, Elements<'a>)>,
    ) -> Result<ModelWriter<'a>> {
        let own: IndexMap<_, _> = self.weights().collect();
        let weights = check_weights(&own, weights)?;
        let (mut proto, mut external) = (self.0.proto.clone(), self.0.external.clone());
        require!(
            !external.paths().any(|data| is_same_file(data, path)),
            "`{}` holds the model's own weights; save to another file",
            path.display()
        );
        inference_mode::switch(&mut proto);
        let graph = proto.graph.as_deref_mut().expect("a decoded model has a graph");
        // The new values of a sparse weight may have zeros elsewhere, or none.
        for sparse in graph.sparse_initializer.extract_if(.., |it| weights.contains_key(it.name()))
        {
            graph
                .initializer
                .push(TensorProto::without_elements(sparse.name(), own[sparse.name()].info()));
        }
        let mut writer = ModelWriter::new(proto, &weights, Some((&self.0.source, &mut external)))?;
        writer.replaces_link = external.model().is_some_and(|model| is_same_file(model, path));
        Ok(writer)
    }
}

pub(super) fn borrowed<'a>(weights: &[(&'a str, &'a Array)]) -> Vec<(&'a str, Elements<'a>)> {
    weights.iter().map(|&(name, array)| (name, Elements::Array(array))).collect()
}

/// The `new` values by name, if each suits one of the weights.
pub(super) fn check_weights<'n, 'a>(
    own: &IndexMap<&str, &Data>,
    new: Vec<(&'n str, Elements<'a>)>,
) -> Result<HashMap<&'n str, Elements<'a>>> {
    for (name, elements) in &new {
        let unknown = || Error::unknown_name("weight", name, own.keys().copied());
        let wanted = own.get(name).ok_or_else(unknown)?.info();
        let given = match elements {
            Elements::Array(array) => ValueInfo::new(array.dtype(), array.shape()),
            Elements::Data(data) => data.info().clone(),
        };
        require!(given == *wanted, "the weight `{name}` is {wanted}, not {given}");
    }
    Ok(new.into_iter().collect())
}
