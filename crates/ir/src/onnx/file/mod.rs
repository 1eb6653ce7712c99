//! ONNX's file format, with no knowledge of what its operators mean.

pub(crate) mod element_type;
mod external;
mod lossless;
pub(crate) mod proto;
mod source;
mod sparse;
mod stored;
mod tensor_proto;
mod write;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub(crate) use external::ExternalFiles;
use formats::{Array, ForeignFormat};
use prost::Message;
use proto::{ModelProto, TensorProto};
pub(crate) use source::FileReader;
pub(crate) use stored::StoredTensor;
pub(crate) use write::{Elements, ModelWriter};

use super::OnnxError;
use crate::Result;

/// Decodes a model, which then has a graph.
pub(crate) fn decode_model(source: &FileReader) -> Result<ModelProto, OnnxError> {
    match source.decode::<ModelProto>()? {
        Ok(model) if model.graph.is_some() => Ok(model),
        Ok(_) => Err(diagnose(source, "model", "it has no graph")),
        // Only subgraphs nest, and the decoder gives up a little past our own limit.
        Err(cause) if cause.ends_with("recursion limit reached") => Err(OnnxError::too_deep()),
        Err(_) => Err(diagnose(source, "model", DAMAGED)),
    }
}

/// The main graph's operators, such as `1 Add, 2 MatMul`. Checkpoints store it, so it depends on the
/// file alone, and not on which operators a release knows or inlines.
pub(crate) fn census(model: &ModelProto) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    for node in model.graph.iter().flat_map(|graph| &graph.node) {
        *counts.entry(&node.op_type).or_default() += 1;
    }
    Vec::from_iter(counts.iter().map(|(name, count)| format!("{count} {name}"))).join(", ")
}

const DAMAGED: &str = "it is cut short, damaged, or of another format";

/// Reads a `.pb` file of one tensor, as ONNX's test cases have them.
pub fn read_tensor(path: impl AsRef<Path>) -> Result<Array> {
    let path = path.as_ref();
    let source = Arc::new(FileReader::open(path)?);
    let proto = source.decode::<TensorProto>()?.ok().filter(|proto| proto.fields.data_type != 0);
    let proto = proto.ok_or_else(|| diagnose(&source, "tensor", DAMAGED))?;
    StoredTensor::new(&proto, &source, &mut ExternalFiles::beside(Some(path)))?.read()
}

/// Writes a `.pb` file of one tensor, whole or not at all.
pub fn write_tensor(path: impl AsRef<Path>, array: &Array) -> Result<()> {
    let bytes = TensorProto::new("", array).encode_to_vec();
    Ok(formats::write_atomically(path, |file| file.write_all(&bytes))?)
}

fn prefix(source: &FileReader) -> Result<Vec<u8>, OnnxError> {
    let mut prefix = vec![0; source.len().min(ForeignFormat::PREFIX_LEN as usize)];
    source.read(0, &mut prefix)?;
    Ok(prefix)
}

fn foreign_format(source: &FileReader) -> Result<Option<ForeignFormat>, OnnxError> {
    Ok(ForeignFormat::recognise(&prefix(source)?))
}

/// Says what a file is, given that it is not what was `expected`.
fn diagnose(source: &FileReader, expected: &'static str, otherwise: &str) -> OnnxError {
    const EXPORT: &str = "export the model with `torch.onnx.export`";
    let prefix = match prefix(source) {
        Ok(prefix) => prefix,
        Err(error) => return error,
    };
    let reason = match (ForeignFormat::recognise(&prefix), &prefix[..]) {
        (Some(ForeignFormat::PyTorch), _) if expected == "model" => {
            format!("it is a PyTorch file; {EXPORT}")
        }
        (Some(ForeignFormat::Pickle), _) if expected == "model" => {
            format!("it is a Python pickle; load it in Python, and {EXPORT}")
        }
        (Some(ForeignFormat::Npy), _) => "it is a NumPy array".into(),
        (Some(ForeignFormat::Npz), _) => "it is an .npz archive of NumPy arrays".into(),
        (Some(foreign), _) => foreign.to_string(),
        (_, []) => "it is empty".into(),
        (_, [b'G', b'G', b'U', b'F', ..]) => "it is a GGUF file".into(),
        (_, [_, _, _, _, b'O', b'R', b'T', b'M', ..]) => {
            "it is in onnxruntime's own format; use the .onnx file that it was made from".into()
        }
        (_, [_, _, _, _, 0, 0, 0, 0, b'{', ..]) => {
            format!("it is a safetensors file, which holds weights but no graph; {EXPORT}")
        }
        _ => otherwise.into(),
    };
    OnnxError::NotOnnx { path: source.path().into(), expected, reason }
}
