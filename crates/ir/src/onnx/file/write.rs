//! Writes a model to a file, with only a small part of its tensors in memory at a time.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::BufMut;
use formats::Array;
use prost::Message;

use super::element_type::{stored_bytes, to_stored};
use super::proto::{AttributeProto, GraphProto, ModelProto, SparseTensorProto, TensorProto};
use super::tensor_proto::{EntryProto, Gap};
use super::{ExternalFiles, FileReader, StoredTensor};
use crate::onnx::OnnxError;
use crate::sink::Sink;
use crate::{Data, Result};

/// Protobuf libraries refuse longer messages.
const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;
/// Smaller tensors stay in the model, where other tools' shape inference can see them.
const EXTERNAL_BYTES: usize = 1024;
/// Lets a runtime map each external tensor.
const ALIGNMENT: usize = 4096;

/// The elements of a tensor that is to be written.
#[derive(Clone)]
pub(crate) enum Elements<'a> {
    Array(&'a Array),
    Data(Data),
}

impl Elements<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Array(array) => stored_bytes(array.dtype(), array.as_bytes().len()),
            Self::Data(data) => stored_bytes(data.info().dtype(), data.info().bytes()),
        }
    }

    fn write(&self, file: &mut Sink<'_>) -> Result<()> {
        let mut write = |dtype, bytes: &[u8]| {
            bytes.chunks(1 << 18).try_for_each(|part| file.write(&to_stored(dtype, part)))
        };
        match self {
            Self::Array(array) => write(array.dtype(), array.as_bytes()),
            Self::Data(data) => data.for_each_part(|part| write(data.info().dtype(), part)),
        }
    }
}

/// A model whose large tensors have gaps in place of their elements.
pub(crate) struct ModelWriter<'a> {
    model: ModelProto,
    /// What fills each gap, in the order of [`tensors`].
    payloads: Vec<Elements<'a>>,
    /// Whether a symbolic link at the destination is replaced, rather than its target.
    pub(crate) replaces_link: bool,
}

impl<'a> ModelWriter<'a> {
    /// `new` has the elements of some of the main graph's initialisers. `stored` is where `model`
    /// was decoded from, if it has other tensors that are not in memory.
    pub(crate) fn new(
        mut model: ModelProto,
        new: &HashMap<&str, Elements<'a>>,
        mut stored: Option<(&Arc<FileReader>, &mut ExternalFiles)>,
    ) -> Result<Self> {
        let initialisers = model.graph.as_ref().map_or(0, |graph| graph.initializer.len());
        let mut payloads = Vec::new();
        for (place, tensor) in tensors(&mut model).into_iter().enumerate() {
            let is_elsewhere = tensor.deferred.is_some() || tensor.fields.data_location == 1;
            let elements = match (new.get(&*tensor.fields.name), &mut stored) {
                (Some(new), _) if place < initialisers => new.clone(),
                (_, Some((source, external))) if is_elsewhere => {
                    Elements::Data(StoredTensor::new(tensor, source, external)?.into_data()?)
                }
                _ => continue,
            };
            tensor.remove_elements();
            tensor.gap = Some(Gap { len: elements.len(), room_left: Arc::default() });
            payloads.push(elements);
        }
        Ok(Self { model, payloads, replaces_link: false })
    }

    /// About the size of what it writes.
    pub(crate) fn len(&self) -> usize {
        self.model.encoded_len()
    }

    /// Writes the model, whole or not at all.
    pub(crate) fn write(self, path: &Path) -> Result<()> {
        self.write_within(path, MAX_MESSAGE_BYTES)
    }

    fn write_within(mut self, path: &Path, limit: usize) -> Result<()> {
        let data = (self.len() > limit).then(|| self.move_out(path)).transpose()?;
        let written = match self.len() > limit {
            true => {
                Err(OnnxError::Limit { what: "its size without the weights".into(), limit }.into())
            }
            false => self.write_message(path),
        };
        if let (Err(_), Some(data)) = (&written, data) {
            let _ = std::fs::remove_file(data);
        }
        written
    }

    fn write_message(mut self, path: &Path) -> Result<()> {
        let mut outline = Vec::new();
        let room = outline.remaining_mut();
        self.model.encode_raw(&mut outline);
        let gaps = tensors(&mut self.model).into_iter().filter_map(|tensor| tensor.gap.as_ref());
        let places = gaps.map(|gap| room - gap.room_left.load(Ordering::Relaxed));
        let mut gaps = Vec::from_iter(places.zip(&self.payloads));
        gaps.sort_by_key(|gap| gap.0);
        Sink::fill(path, self.replaces_link, |file| {
            let mut done = 0;
            for (place, elements) in gaps {
                file.write(&outline[done..place])?;
                elements.write(file)?;
                done = place;
            }
            file.write(&outline[done..])
        })
    }

    /// Moves the large tensors to a new file beside `path`. No file is replaced: until the model
    /// itself is, the one at `path` may need its old data.
    fn move_out(&mut self, path: &Path) -> Result<PathBuf> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let candidate =
            |n| if n == 0 { format!("{name}.data") } else { format!("{name}.{n}.data") };
        let is_free = |name: &String| path.with_file_name(name).symlink_metadata().is_err();
        let location = (0u64..).map(candidate).find(is_free).expect("some name is free");
        let data = path.with_file_name(&location);
        let with_gaps = tensors(&mut self.model).into_iter().filter(|tensor| tensor.gap.is_some());
        let (mut moved, mut end) = (Vec::new(), 0usize);
        for (tensor, elements) in with_gaps.zip(std::mem::take(&mut self.payloads)) {
            if elements.len() < EXTERNAL_BYTES {
                self.payloads.push(elements);
                continue;
            }
            let (offset, len) = (end.next_multiple_of(ALIGNMENT), elements.len());
            let entry = |key: &str, value| EntryProto { key: key.into(), value };
            (tensor.gap, tensor.fields.data_location) = (None, 1);
            tensor.fields.external_data = vec![
                entry("location", location.clone()),
                entry("offset", offset.to_string()),
                entry("length", len.to_string()),
            ];
            moved.push((offset - end, elements));
            end = offset + len;
        }
        Sink::fill(&data, false, |file| {
            moved.iter().try_for_each(|(padding, elements)| {
                file.write(&[0; ALIGNMENT][..*padding])?;
                elements.write(file)
            })
        })?;
        Ok(data)
    }
}

/// The main graph's dense initialisers, and then every other tensor, in subgraphs and functions too.
fn tensors(model: &mut ModelProto) -> Vec<&mut TensorProto> {
    let (model, mut tensors) = (&mut **model, Vec::new());
    let mut graphs: Vec<&mut GraphProto> = model.graph.iter_mut().collect();
    let mut attributes: Vec<&mut AttributeProto> = Vec::new();
    for function in model.functions.iter_mut().map(|function| &mut **function) {
        attributes.extend(&mut function.attribute_proto);
        attributes.extend(function.node.iter_mut().flat_map(|node| &mut node.attribute));
    }
    while let Some(graph) = graphs.pop().map(|graph| &mut **graph) {
        tensors.extend(&mut graph.initializer);
        tensors.extend(graph.sparse_initializer.iter_mut().flat_map(parts));
        attributes.extend(graph.node.iter_mut().flat_map(|node| &mut node.attribute));
        for attribute in attributes.drain(..).map(|attribute| &mut **attribute) {
            tensors.extend(attribute.tensor.as_deref_mut());
            tensors.extend(attribute.sparse_tensor.as_deref_mut().into_iter().flat_map(parts));
            graphs.extend(attribute.graph.as_deref_mut());
        }
    }
    tensors
}

fn parts(sparse: &mut SparseTensorProto) -> impl Iterator<Item = &mut TensorProto> {
    let sparse = &mut **sparse;
    sparse.values.iter_mut().chain(&mut sparse.indices)
}

#[cfg(test)]
mod tests {
    use super::super::proto::{GraphFields, ModelFields};
    use super::*;

    #[test]
    fn a_model_over_the_limit_gets_a_data_file_and_spoils_no_earlier_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("m.onnx");
        let arrays = |base: i32| {
            [300, 2, 500].map(|n| Array::from_vec(&[n], (base..).take(n).collect()).unwrap())
        };
        let mut sources = Vec::new();
        for base in [0, 1000] {
            let (names, arrays) = (["a", "b", "c"], arrays(base));
            let initializer = (0..3).map(|i| TensorProto::new(names[i], &arrays[i])).collect();
            let graph = Some(GraphFields { initializer, ..Default::default() }.into());
            let model = ModelFields { graph, ..Default::default() }.into();
            let new = names.into_iter().zip(arrays.iter().map(Elements::Array)).collect();
            ModelWriter::new(model, &new, None).unwrap().write_within(&path, 1000).unwrap();
            sources.push((base, Arc::new(FileReader::open(&path).unwrap())));
        }
        for (base, source) in sources {
            assert!(source.len() <= 1000);
            let graph = super::super::decode_model(&source).unwrap().graph.take().unwrap();
            let external = &mut ExternalFiles::beside(Some(&path));
            let read = |t| StoredTensor::new(t, &source, external).unwrap().read().unwrap();
            assert_eq!(Vec::from_iter(graph.initializer.iter().map(read)), arrays(base));
        }
    }
}
