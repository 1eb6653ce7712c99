//! The values of constants and the first values of weights.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use formats::{Array, BlockFormat, Blocks};
use ops_elementwise::Scalar;
use tilegraph::{DType, with_element};

use crate::error::require;
use crate::{Result, ValueInfo, random};

/// An array that is cheap to clone, and need not be in memory until a session runs.
#[derive(Clone)]
pub struct Data(Arc<(ValueInfo, Storage, OnceLock<Option<usize>>)>);

enum Storage {
    Array(Array),
    Zeros,
    Deferred(Box<dyn Fn() -> Result<Array> + Send + Sync>),
    Readable(Box<ReadBytes>, Option<(BlockFormat, Arc<ReadBlocks>)>),
}

type ReadBlocks = dyn Fn(Range<usize>) -> Result<Blocks> + Send + Sync;
type ReadBytes = dyn Fn(usize, &mut [u8]) -> Result<()> + Send + Sync;

impl Data {
    /// Zeros, which take no memory here. They suit a graph that is only profiled.
    pub fn zeros(dtype: DType, shape: impl AsRef<[usize]>) -> Self {
        Self::new(ValueInfo::new(dtype, shape), Storage::Zeros)
    }

    /// Values that `load` makes each time they are needed, with this type and shape.
    pub fn deferred(
        dtype: DType,
        shape: impl AsRef<[usize]>,
        load: impl Fn() -> Result<Array> + Send + Sync + 'static,
    ) -> Self {
        Self::new(ValueInfo::new(dtype, shape), Storage::Deferred(Box::new(load)))
    }

    /// Random floats, spread evenly over `range` and then rounded to `dtype`, as the first values of
    /// a weight. A seed gives the same ones on every machine, so give each weight its own.
    pub fn uniform(
        dtype: DType,
        shape: impl AsRef<[usize]>,
        range: Range<f64>,
        seed: u64,
    ) -> Result<Self> {
        let (shape, width) = (shape.as_ref().to_vec(), range.end - range.start);
        require!(dtype.is_float(), "uniform values are floats, not {dtype}");
        require!(width >= 0.0 && width.is_finite(), "the range {range:?} must be finite and rise");
        Ok(Self::deferred(dtype, shape.clone(), move || {
            let mut array = Array::zeros(dtype, &shape)?;
            let value = |position| Scalar::from(range.start + width * random::unit(seed, position));
            with_element!(dtype, T => {
                for (element, position) in array.as_mut_slice::<T>()?.iter_mut().zip(0..) {
                    *element = value(position).to_element();
                }
            });
            Ok(array)
        }))
    }

    /// Values that can be read a part at a time, and so are never in memory twice. `read` fills a slice
    /// with whole elements, from a byte offset on. Several threads may call it at once.
    pub fn readable(
        info: ValueInfo,
        read: impl Fn(usize, &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(info, Storage::Readable(Box::new(read), None))
    }

    /// A matrix of `f32` whose rows are stored in blocks, which `read` gives for a range of rows.
    ///
    /// Where inference looks its rows up, or multiplies by its transpose, it stays in its bits, and the
    /// activations are rounded to bytes in the same blocks. Any other use gets floats.
    pub fn quantised(
        format: BlockFormat,
        shape: [usize; 2],
        read: impl Fn(Range<usize>) -> Result<Blocks> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (width, block) = (shape[1], format.block());
        require!(
            width > 0 && width.is_multiple_of(block),
            "rows of {width} are not whole blocks of {block}"
        );
        let blocks: Arc<ReadBlocks> = Arc::new(move |rows| {
            let blocks = read(rows.clone())?;
            let (len, given) =
                (rows.len() * width, [blocks.scales().len(), blocks.offsets().len()]);
            require!(
                blocks.levels().len() == len
                    && given == [1, format.has_offsets().into()].map(|it| it * len / block),
                "the rows {rows:?} of a quantised matrix {shape:?} were read in another format or shape"
            );
            Ok(blocks)
        });
        let (source, row_bytes) = (blocks.clone(), width * size_of::<f32>());
        let floats = move |start: usize, bytes: &mut [u8]| {
            let floats =
                source(start / row_bytes..(start + bytes.len()).div_ceil(row_bytes))?.to_floats();
            bytes.copy_from_slice(
                &bytemuck::cast_slice(&floats)[start % row_bytes..][..bytes.len()],
            );
            Ok(())
        };
        let storage = Storage::Readable(Box::new(floats), Some((format, blocks)));
        Ok(Self::new(ValueInfo::new(DType::F32, shape), storage))
    }

    /// One number of rank 0, cast to `dtype`.
    pub fn scalar(dtype: DType, value: impl Into<Scalar>) -> Result<Self> {
        let (mut array, value) = (Array::zeros(dtype, &[])?, value.into());
        with_element!(dtype, T => array.as_mut_slice::<T>()?[0] = value.to_element());
        Ok(array.into())
    }

    /// The type and shape.
    pub fn info(&self) -> &ValueInfo {
        &self.0.0
    }

    /// The values.
    pub fn load(&self) -> Result<Cow<'_, Array>> {
        let info = self.info();
        match &self.0.1 {
            Storage::Array(array) => Ok(Cow::Borrowed(array)),
            Storage::Zeros => Ok(Cow::Owned(Array::zeros(info.dtype(), info.shape())?)),
            Storage::Readable(read, _) => {
                let mut array = Array::zeros(info.dtype(), info.shape())?;
                read(0, array.as_mut_bytes())?;
                Ok(Cow::Owned(array))
            }
            Storage::Deferred(load) => {
                let array = load()?;
                let loaded = ValueInfo::new(array.dtype(), array.shape());
                require!(loaded == *info, "deferred data promised {info} but gave {loaded}");
                Ok(Cow::Owned(array))
            }
        }
    }

    /// Visits the bytes of the values in order. [Readable](Self::readable) ones are never all in
    /// memory.
    pub(crate) fn for_each_part(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        const PART_ELEMENTS: usize = 1 << 18;
        let Some(read) = self.reader() else { return visit(self.load()?.as_bytes()) };
        let (info, bytes) = (self.info(), self.info().bytes());
        let mut buffer = Array::zeros(info.dtype(), &[info.len().clamp(1, PART_ELEMENTS)])?;
        let buffer = buffer.as_mut_bytes();
        for start in (0..bytes).step_by(buffer.len()) {
            let len = buffer.len().min(bytes - start);
            read(start, &mut buffer[..len])?;
            visit(&buffer[..len])?;
        }
        Ok(())
    }

    /// Some of the values, by their row-major positions.
    pub(crate) fn elements(&self, positions: Range<usize>) -> Result<Array> {
        let dtype = self.info().dtype();
        let (mut part, start) =
            (Array::zeros(dtype, &[positions.len()])?, positions.start * dtype.size());
        let bytes = part.as_mut_bytes();
        match &self.0.1 {
            Storage::Readable(read, _) => read(start, bytes)?,
            Storage::Zeros => {}
            _ => bytes.copy_from_slice(&self.load()?.as_bytes()[start..][..bytes.len()]),
        }
        Ok(part)
    }

    /// What reads a part of the values, if they are [readable](Self::readable).
    pub(crate) fn reader(&self) -> Option<&ReadBytes> {
        match &self.0.1 {
            Storage::Readable(read, _) => Some(read),
            _ => None,
        }
    }

    /// The format and the reader of a [quantised](Self::quantised) matrix.
    pub(crate) fn blocks(&self) -> Option<(BlockFormat, &ReadBlocks)> {
        match &self.0.1 {
            Storage::Readable(_, Some((format, read))) => Some((*format, &**read)),
            _ => None,
        }
    }

    fn new(info: ValueInfo, source: Storage) -> Self {
        Self(Arc::new((info, source, OnceLock::new())))
    }

    /// The number of floats other than zero, unless a sample shows that most are. It is found once
    /// for all clones. Deferred data is not loaded for this, and counts as dense.
    pub(crate) fn nonzeros_if_few(&self) -> Result<Option<usize>> {
        const SAMPLES: usize = 4;
        const SAMPLE_BYTES: usize = 1024;
        if let Some(&known) = self.0.2.get() {
            return Ok(known);
        }
        let (size, len) = (self.info().dtype().size(), self.info().len());
        let count = |bytes: &[u8]| match size {
            2 => bytes.as_chunks().0.iter().filter(|&&x| u16::from_ne_bytes(x) << 1 != 0).count(),
            4 => bytes.as_chunks().0.iter().filter(|&&x| u32::from_ne_bytes(x) << 1 != 0).count(),
            _ => bytes.len() / size,
        };
        let (mut sample, mut found) = (vec![0; SAMPLE_BYTES.min(len * size)], 0);
        for index in 0..SAMPLES {
            let start = (len - sample.len() / size) / (2 * SAMPLES) * (2 * index + 1) * size;
            found += match &self.0.1 {
                Storage::Array(array) => count(&array.as_bytes()[start..][..sample.len()]),
                Storage::Readable(read, _) => read(start, &mut sample).map(|()| count(&sample))?,
                Storage::Zeros => return Ok(Some(0)),
                Storage::Deferred(_) => return Ok(None),
            };
        }
        let is_dense = 8 * found > 7 * SAMPLES * sample.len() / size;
        let nonzeros = if is_dense { None } else { Some(count(self.load()?.as_bytes())) };
        Ok(*self.0.2.get_or_init(|| nonzeros))
    }

    /// Whether there is another clone.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Whether this came from [`zeros`](Self::zeros).
    pub(crate) fn is_zeros(&self) -> bool {
        matches!(self.0.1, Storage::Zeros)
    }

    /// A number that clones share, and no other data has while this one lives.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl From<Array> for Data {
    fn from(array: Array) -> Self {
        Self::new(ValueInfo::new(array.dtype(), array.shape()), Storage::Array(array))
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Data({})", self.info())
    }
}
