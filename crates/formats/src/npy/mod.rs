//! NumPy's `.npy` files.

mod defect;
mod header;
mod reorder;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use kernels::{DType, memory};

use self::defect::Defect;
use self::header::{Header, MAGIC};
use crate::array::byte_count;
use crate::error::Failure;
use crate::{Array, Error, ForeignFormat, Result, write_atomically};

/// Reads an array of bools, integers or floats from a file or a pipe.
///
/// Versions 1 to 3 of the format are accepted, in either byte order and in C or Fortran order; the
/// result is always row-major. As in NumPy, bytes after the array are ignored. Memory is allocated
/// only for data that is really there, whatever the header claims.
pub fn read(path: impl AsRef<Path>) -> Result<Array> {
    let path = path.as_ref();
    let read = || {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        decode(&mut file, metadata.is_file().then_some(metadata.len()))
    };
    read().map_err(|failure| failure.in_file(path, None))
}

/// Writes an array as `numpy.save` would, [whole or not at all](write_atomically).
///
/// NumPy has no `bf16` or FP8, so those are written as `f32`, which holds their values exactly. 4-bit
/// integers are written as bytes.
pub fn write(path: impl AsRef<Path>, array: &Array) -> Result<()> {
    let wider = match array.dtype() {
        DType::I4 => Some(DType::I8),
        DType::U4 => Some(DType::U8),
        dtype => (dtype == DType::BF16 || dtype.is_fp8()).then_some(DType::F32),
    };
    if let Some(wider) = wider {
        return write(path, &array.convert(wider)?);
    }
    write_atomically(path, |writer| {
        writer.write_all(&header::encode(array.dtype(), array.shape())?)?;
        if array.dtype() == DType::Bool {
            // NumPy relies on true being 1.
            array.as_bytes().iter().try_for_each(|&byte| writer.write_all(&[byte.min(1)]))
        } else {
            writer.write_all(array.as_bytes())
        }
    })
}

/// Writes a matrix of `f32`, [whole or not at all](write_atomically), from rows that need not all be in
/// memory. `next` gives some whole rows each time, and then nothing.
pub fn write_rows<E: From<Error>>(
    path: impl AsRef<Path>,
    shape: [usize; 2],
    mut next: impl FnMut() -> Result<Option<Vec<f32>>, E>,
) -> Result<(), E> {
    let (mut failure, mut given) = (None, 0);
    let written = write_atomically(path, |writer| {
        writer.write_all(&header::encode(DType::F32, &shape)?)?;
        while let Some(rows) =
            next().map_err(|it| failure = Some(it)).or(Err(io::ErrorKind::Other))?
        {
            writer.write_all(bytemuck::cast_slice(&rows))?;
            given += rows.len();
        }
        match shape[0].checked_mul(shape[1]) == Some(given) {
            true => Ok(()),
            false => {
                Err(io::Error::other(format!("{given} values were given for the shape {shape:?}")))
            }
        }
    });
    failure.map_or_else(|| Ok(written?), Err)
}

/// Reads the bytes of a file, of which there are `len` if that is known.
pub(crate) fn decode(file: &mut dyn Read, len: Option<u64>) -> Result<Array, Failure> {
    let (header, header_len) = read_header(file)?;
    let Header { dtype, ref shape, .. } = header;
    let needed = byte_count(dtype, shape)?;
    let check = |found: u64| match found < needed as u64 {
        true => Err(Defect::DataCutShort { dtype, shape: shape.clone(), needed, found }),
        false => Ok(()),
    };
    let mut array;
    if let Some(len) = len {
        check(len.saturating_sub(header_len))?;
        array = Array::zeros(dtype, shape)?;
        file.read_exact(array.as_mut_bytes())?;
    } else {
        // A pipe's length is known only once it has been read.
        let _counted = memory::reserve(needed).map_err(|it| Error::no_memory(dtype, shape, it))?;
        let bytes = read_up_to(file, needed as u64)?;
        check(bytes.len() as u64)?;
        array = Array::zeros(dtype, shape)?;
        array.as_mut_bytes().copy_from_slice(&bytes);
    }

    if header.foreign_byte_order {
        reorder::swap_bytes(&mut array);
    }
    if header.fortran_order {
        array = reorder::from_column_major(&array)?;
    }
    Ok(array)
}

/// Reads up to the first element, and says how many bytes that took.
fn read_header(file: &mut dyn Read) -> Result<(Header, u64), Failure> {
    let mut start = read_up_to(file, MAGIC.len() as u64)?;
    if start.is_empty() {
        return Err(Defect::Empty.into());
    }
    if !MAGIC.starts_with(&start) {
        start.extend(ForeignFormat::prefix(file)?);
        return Err(ForeignFormat::recognise(&start)
            .map_or(Defect::NotNpy, Defect::Foreign)
            .into());
    }

    let mut consumed = MAGIC.len() as u64;
    let mut next = |count: u64| -> Result<Vec<u8>, Failure> {
        let bytes = read_up_to(file, count)?;
        consumed += count;
        if bytes.len() as u64 == count { Ok(bytes) } else { Err(Defect::HeaderCutShort.into()) }
    };
    let version = next(2)?;
    let length_field = match (version[0], version[1]) {
        (1, 0) => next(2)?,
        (2 | 3, 0) => next(4)?,
        (major, minor) => return Err(Defect::Version { major, minor }.into()),
    };
    let length = length_field.iter().rfold(0, |length, &byte| length << 8 | u64::from(byte));
    if length > header::MAX_LEN {
        return Err(Defect::Header(format!("it claims to be {length} bytes long")).into());
    }
    let header = Header::parse(&String::from_utf8_lossy(&next(length)?))?;
    Ok((header, consumed))
}

/// The buffer grows with the bytes that arrive, not with `limit`.
fn read_up_to(file: &mut dyn Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
