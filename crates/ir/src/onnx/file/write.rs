//! Writes a model to a file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use prost::Message;

use super::proto::{AttributeProto, GraphProto, ModelProto, SparseTensorProto, TensorProto};
use super::tensor_proto::EntryProto;
use super::{ExternalFiles, Source, StoredTensor};
use crate::Result;
use crate::onnx::OnnxError;

/// Protobuf libraries refuse longer messages.
const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;
/// Smaller tensors stay in the model, where other tools' shape inference can see them.
const EXTERNAL_BYTES: usize = 1024;
/// Lets a runtime map each external tensor.
const ALIGNMENT: usize = 4096;

/// Reads in every tensor that is still in `source` or in an external file.
pub(crate) fn read_all_tensors(
    model: &mut ModelProto,
    source: &Arc<Source>,
    external: &mut ExternalFiles,
) -> Result<()> {
    for tensor in tensors(model) {
        if tensor.deferred.is_some() || tensor.fields.data_location == 1 {
            tensor.set_elements(&StoredTensor::new(tensor, source, external)?.read()?);
        }
    }
    Ok(())
}

/// Writes a model whose tensors are all in memory, whole or not at all.
pub(crate) fn write_model(model: ModelProto, path: &Path) -> Result<()> {
    write_within(model, path, MAX_MESSAGE_BYTES)
}

fn write_within(mut model: ModelProto, path: &Path, limit: usize) -> Result<()> {
    let data = (model.encoded_len() > limit).then(|| move_out(&mut model, path)).transpose()?;
    let written = if model.encoded_len() > limit {
        Err(OnnxError::Limit { what: "its size without the weights".into(), limit }.into())
    } else {
        let bytes = model.encode_to_vec();
        formats::write_atomically(path, |file| file.write_all(&bytes)).map_err(Into::into)
    };
    if let (Err(_), Some(data)) = (&written, data) {
        let _ = std::fs::remove_file(data);
    }
    written
}

/// Moves the large tensors to a new file beside `path`. No file is replaced: until the model itself
/// is, the one at `path` may need its old data.
fn move_out(model: &mut ModelProto, path: &Path) -> Result<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let candidate = |n| if n == 0 { format!("{name}.data") } else { format!("{name}.{n}.data") };
    let is_free = |name: &String| path.with_file_name(name).symlink_metadata().is_err();
    let location = (0u64..).map(candidate).find(is_free).expect("some name is free");
    let data = path.with_file_name(&location);
    formats::write_atomically(&data, |file| {
        let mut end = 0usize;
        for TensorProto { fields, .. } in tensors(model) {
            let Some(raw) = fields.raw_data.take_if(|raw| raw.len() >= EXTERNAL_BYTES) else {
                continue;
            };
            let offset = end.next_multiple_of(ALIGNMENT);
            file.write_all(&[0; ALIGNMENT][..offset - end])?;
            file.write_all(&raw)?;
            end = offset + raw.len();
            let entry = |key: &str, value| EntryProto { key: key.into(), value };
            fields.data_location = 1;
            fields.external_data = vec![
                entry("location", location.clone()),
                entry("offset", offset.to_string()),
                entry("length", raw.len().to_string()),
            ];
        }
        Ok(())
    })?;
    Ok(data)
}

/// Every initialiser and tensor attribute, in subgraphs and functions too.
fn tensors(model: &mut ModelProto) -> Vec<&mut TensorProto> {
    let mut tensors = Vec::new();
    let mut graphs: Vec<&mut GraphProto> = model.graph.iter_mut().collect();
    let mut attributes: Vec<&mut AttributeProto> = Vec::new();
    for function in &mut model.functions {
        attributes.extend(&mut function.attribute_proto);
        attributes.extend(function.node.iter_mut().flat_map(|node| &mut node.attribute));
    }
    loop {
        for attribute in attributes.drain(..) {
            tensors.extend(attribute.tensor.as_deref_mut());
            tensors.extend(attribute.sparse_tensor.as_deref_mut().into_iter().flat_map(parts));
            graphs.extend(attribute.graph.as_deref_mut());
        }
        let Some(graph) = graphs.pop() else { return tensors };
        tensors.extend(&mut graph.initializer);
        tensors.extend(graph.sparse_initializer.iter_mut().flat_map(parts));
        attributes.extend(graph.node.iter_mut().flat_map(|node| &mut node.attribute));
    }
}

fn parts(sparse: &mut SparseTensorProto) -> impl Iterator<Item = &mut TensorProto> {
    sparse.values.iter_mut().chain(&mut sparse.indices)
}

#[cfg(test)]
mod tests {
    use formats::Array;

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
            let initializer = arrays(base).iter().map(|a| TensorProto::new("w", a)).collect();
            let graph = Some(GraphProto { initializer, ..Default::default() });
            write_within(ModelProto { graph, ..Default::default() }, &path, 1000).unwrap();
            sources.push((base, Arc::new(Source::open(&path).unwrap())));
        }
        for (base, source) in sources {
            assert!(source.len() <= 1000);
            let graph = super::super::decode_model(&source).unwrap().graph.unwrap();
            let external = &mut ExternalFiles::beside(Some(&path));
            let read = |t| StoredTensor::new(t, &source, external).unwrap().read().unwrap();
            assert_eq!(Vec::from_iter(graph.initializer.iter().map(read)), arrays(base));
        }
    }
}
