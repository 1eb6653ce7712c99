//! Tensors that are stored as their non-zeros.

use std::sync::Arc;

use formats::Array;
use tilegraph::DType;

use super::proto::SparseTensorProto;
use super::stored::shape_and_bytes;
use super::{ExternalFiles, FileReader, StoredTensor};
use crate::onnx::OnnxError;
use crate::{Data, Result, ValueInfo};

impl SparseTensorProto {
    pub(crate) fn name(&self) -> &str {
        self.values.as_ref().map_or("", |values| &values.fields.name)
    }

    /// The dense tensor, which is filled in only when it is needed.
    pub(crate) fn to_data(
        &self,
        source: &Arc<FileReader>,
        external: &mut ExternalFiles,
    ) -> Result<Data> {
        let name = self.name().to_owned();
        let malformed = move |defect: &str| OnnxError::MalformedTensor {
            name: name.clone(),
            defect: defect.into(),
        };
        let (Some(values), Some(indices)) = (&self.values, &self.indices) else {
            return Err(malformed("it is sparse, but lacks values or indices").into());
        };
        let values = StoredTensor::new(values, source, external)?.into_data()?;
        let indices = StoredTensor::new(indices, source, external)?.into_data()?;
        let (dtype, count) = (values.info().dtype(), values.info().len());
        let (shape, _) = shape_and_bytes(dtype, &self.dims)
            .ok_or_else(|| malformed(&format!("no tensor has the shape {:?}", self.dims)))?;
        let info = ValueInfo::new(dtype, &shape);
        // An index is a flat position, or a coordinate for each dimension.
        let bounds = match indices.info().shape() {
            given if given == [count] => vec![info.len()],
            given if given == [count, shape.len()] && !shape.is_empty() => shape.clone(),
            _ => return Err(malformed("its indices do not match its values").into()),
        };
        Ok(Data::deferred(dtype, info.shape(), move || {
            let (values, indices) = (values.load()?, indices.load()?.convert(DType::I64)?);
            let (mut dense, size) = (Array::zeros(dtype, &shape)?, dtype.size());
            let indices = indices.as_slice::<i64>()?.chunks(bounds.len());
            for (index, value) in indices.zip(values.as_bytes().chunks(size)) {
                let place = index.iter().zip(&bounds).try_fold(0, |place, (&at, &bound)| {
                    Some(place * bound + usize::try_from(at).ok().filter(|&at| at < bound)?)
                });
                let place =
                    place.ok_or_else(|| malformed(&format!("{index:?} lies outside it")))?;
                dense.as_mut_bytes()[place * size..][..size].copy_from_slice(value);
            }
            Ok(dense)
        }))
    }
}
