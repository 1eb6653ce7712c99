//! A tensor of a file, checked but perhaps not yet read.

use std::sync::Arc;

use bytes::Bytes;
use formats::Array;
use tilegraph::DType;

use super::proto::TensorProto;
use super::tensor_proto::{DOUBLE_DATA, FLOAT_DATA, TensorFields};
use super::{ExternalFiles, FileReader, element_type};
use crate::onnx::OnnxError;
use crate::{Data, ValueInfo};

/// Where the little-endian elements of a tensor are. There are known to be enough of them.
#[derive(Clone, Debug)]
pub(crate) struct StoredTensor {
    dtype: DType,
    shape: Vec<usize>,
    place: Place,
}

#[derive(Clone, Debug)]
enum Place {
    Memory(Bytes),
    File { source: Arc<FileReader>, offset: usize },
}

impl StoredTensor {
    /// Checks `proto`, which was decoded from `source`.
    pub(crate) fn new(
        proto: &TensorProto,
        source: &Arc<FileReader>,
        external: &mut ExternalFiles,
    ) -> Result<Self, OnnxError> {
        let fields = &proto.fields;
        let malformed = |defect| OnnxError::MalformedTensor { name: fields.name.clone(), defect };
        let dtype = element_type::from_code(fields.data_type.into()).map_err(|kind| {
            OnnxError::UnsupportedType { what: format!("tensor `{}`", fields.name), kind }
        })?;
        let (shape, needed) = shape_and_bytes(dtype, &fields.dims)
            .ok_or_else(|| malformed(format!("no tensor has the shape {:?}", fields.dims)))?;
        let needed = element_type::stored_bytes(dtype, needed);
        if fields.segment.is_some() {
            return Err(malformed("it is stored in segments, which is not supported".into()));
        }
        let (place, len) = if fields.data_location == 1 {
            locate(fields, needed, external)?
        } else if let Some(deferred) = proto.deferred {
            if (deferred.field == FLOAT_DATA && dtype != DType::F32)
                || (deferred.field == DOUBLE_DATA && dtype != DType::F64)
            {
                return Err(malformed(format!("its elements are not stored as {dtype}")));
            }
            let offset = source.len() - deferred.from_end;
            (Place::File { source: source.clone(), offset }, deferred.len)
        } else {
            let raw = fields.raw_data.clone().filter(|raw| !raw.is_empty());
            let bytes = raw.unwrap_or_else(|| typed_elements(fields, dtype).into());
            (Place::Memory(bytes.clone()), bytes.len())
        };
        if len != needed {
            let defect = format!("{dtype} {shape:?} takes {needed} bytes, but it has {len}");
            return Err(malformed(defect));
        }
        Ok(Self { dtype, shape, place })
    }

    pub(crate) fn into_data(self) -> crate::Result<Data> {
        let info = ValueInfo::new(self.dtype, &self.shape);
        // Every import reads the shapes, which are small.
        if matches!(self.place, Place::Memory(_)) || info.bytes() <= 512 {
            return Ok(self.read()?.into());
        }
        Ok(Data::readable(info, move |start, bytes| Ok(self.read_into(start, bytes)?)))
    }

    /// Fills `bytes` with whole elements from byte `start` on, in this machine's order.
    fn read_into(&self, start: usize, bytes: &mut [u8]) -> Result<(), OnnxError> {
        if !element_type::is_nibble(self.dtype) {
            self.read_stored(start, bytes)?;
            element_type::swap_if_big_endian(self.dtype, bytes);
            return Ok(());
        }
        let mut pairs = vec![0; (start + bytes.len()).div_ceil(2) - start / 2];
        self.read_stored(start / 2, &mut pairs)?;
        for (to, place) in bytes.iter_mut().zip(start % 2..) {
            *to = pairs[place / 2] >> (4 * (place % 2)) & 15;
        }
        Ok(())
    }

    fn read_stored(&self, start: usize, bytes: &mut [u8]) -> Result<(), OnnxError> {
        match &self.place {
            Place::Memory(all) => bytes.copy_from_slice(&all[start..][..bytes.len()]),
            Place::File { source, offset } => source.read(offset + start, bytes)?,
        }
        Ok(())
    }

    pub(crate) fn read(&self) -> crate::Result<Array> {
        let mut array = Array::zeros(self.dtype, &self.shape)?;
        self.read_into(0, array.as_mut_bytes())?;
        Ok(array)
    }
}

impl TensorProto {
    pub(crate) fn new(name: &str, array: &Array) -> Self {
        let mut proto = Self::without_elements(name, &ValueInfo::new(array.dtype(), array.shape()));
        proto.fields.raw_data =
            Some(element_type::to_stored(array.dtype(), array.as_bytes()).into());
        proto
    }

    pub(crate) fn without_elements(name: &str, info: &ValueInfo) -> Self {
        let fields = TensorFields {
            name: name.into(),
            dims: info.shape().iter().map(|&size| size as i64).collect(),
            data_type: element_type::to_code(info.dtype()),
            ..Default::default()
        };
        Self { fields: fields.into(), ..Default::default() }
    }

    /// Forgets the elements, wherever they were, and keeps the rest.
    pub(crate) fn remove_elements(&mut self) {
        let TensorFields { name, dims, data_type, doc_string, metadata_props, .. } =
            std::mem::take(&mut *self.fields);
        *self.fields = TensorFields {
            name,
            dims,
            data_type,
            doc_string,
            metadata_props,
            ..Default::default()
        };
        self.deferred = None;
    }
}

pub(super) fn shape_and_bytes(dtype: DType, dims: &[i64]) -> Option<(Vec<usize>, usize)> {
    let shape: Vec<usize> = dims.iter().map(|&size| size.try_into().ok()).collect::<Option<_>>()?;
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &n| bytes.checked_mul(n.max(1)))?;
    let bytes = if shape.contains(&0) { 0 } else { bytes };
    Some((shape, bytes))
}

/// The elements in the repeated field for `dtype`. Narrow ones are the low bits of each entry.
fn typed_elements(fields: &TensorFields, dtype: DType) -> Vec<u8> {
    let low = |bits: u64| bits.to_le_bytes().into_iter().take(dtype.size());
    match dtype {
        DType::F32 => fields.float_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::F64 => fields.double_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::I64 => fields.int64_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => fields.uint64_data.iter().flat_map(|&x| low(x)).collect(),
        DType::Bool => fields.int32_data.iter().map(|&x| u8::from(x != 0)).collect(),
        _ => fields.int32_data.iter().flat_map(|&x| low(x as u64)).collect(),
    }
}

/// The place of external elements, and how many bytes the tensor says that they take.
fn locate(
    fields: &TensorFields,
    needed: usize,
    external: &mut ExternalFiles,
) -> Result<(Place, usize), OnnxError> {
    let entry = |key| fields.external_data.iter().find(|entry| entry.key == key);
    let location = entry("location").map_or("", |entry| &entry.value);
    let refuse = |reason| OnnxError::ExternalData {
        tensor: fields.name.clone(),
        location: location.into(),
        reason,
    };
    let number = |key, default: usize| {
        entry(key).map_or(Ok(default), |entry| {
            entry.value.parse().map_err(|_| refuse(format!("has the {key} `{}`", entry.value)))
        })
    };
    let (offset, len) = (number("offset", 0)?, number("length", needed)?);
    let source = external.open(&fields.name, location)?;
    if offset.checked_add(len).is_none_or(|end| end > source.len()) {
        let has = source.len();
        let reason = match super::foreign_format(&source)? {
            Some(foreign) => format!("is too short: {foreign}"),
            None => format!("has {has} bytes, too few for {len} at offset {offset}"),
        };
        return Err(refuse(reason));
    }
    if let Some(stated) =
        entry("checksum").map(|entry| entry.value.trim()).filter(|it| !it.is_empty())
    {
        let found = external.checksum(location, &source)?;
        if !stated.eq_ignore_ascii_case(&found) {
            let reason =
                format!("has the SHA-1 checksum {found}, not {stated}; get the file again");
            return Err(refuse(reason));
        }
    }
    Ok((Place::File { source, offset }, len))
}
