//! NumPy's arrays as ours and ours as NumPy's, with no copy.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use ir::tilegraph::with_element;
use ir::{Array, ArrayView, DType, NamedArrays};
use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use crate::errors::{Result, invalid};

/// Each type with its names in NumPy and in onnxruntime. Those from `ML_DTYPES` on are that package's.
const TYPES: [(DType, &str, &str); 19] = [
    (DType::F32, "float32", "float"),
    (DType::I64, "int64", "int64"),
    (DType::I32, "int32", "int32"),
    (DType::F16, "float16", "float16"),
    (DType::F64, "float64", "double"),
    (DType::Bool, "bool", "bool"),
    (DType::U8, "uint8", "uint8"),
    (DType::I8, "int8", "int8"),
    (DType::I16, "int16", "int16"),
    (DType::U16, "uint16", "uint16"),
    (DType::U32, "uint32", "uint32"),
    (DType::U64, "uint64", "uint64"),
    (DType::BF16, "bfloat16", "bfloat16"),
    (DType::F8E4M3, "float8_e4m3fn", "float8e4m3fn"),
    (DType::F8E4M3Fnuz, "float8_e4m3fnuz", "float8e4m3fnuz"),
    (DType::F8E5M2, "float8_e5m2", "float8e5m2"),
    (DType::F8E5M2Fnuz, "float8_e5m2fnuz", "float8e5m2fnuz"),
    (DType::I4, "int4", "int4"),
    (DType::U4, "uint4", "uint4"),
];
const ML_DTYPES: usize = 12;

/// Such as `tensor(float)`.
pub(crate) fn type_string(dtype: DType) -> String {
    format!("tensor({})", TYPES.iter().find(|it| it.0 == dtype).map_or(dtype.name(), |it| it.2))
}

fn descriptor(py: Python<'_>, place: usize) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static MADE: [PyOnceLock<Py<PyArrayDescr>>; TYPES.len()] =
        [const { PyOnceLock::new() }; TYPES.len()];
    let made = MADE[place].get_or_try_init(py, || {
        let (dtype, name, _) = TYPES[place];
        let found = match place < ML_DTYPES {
            true => PyArrayDescr::new(py, name)?,
            false => PyArrayDescr::new(py, py.import("ml_dtypes")?.getattr(name)?)?,
        };
        // Both directions rely on this.
        match found.itemsize() == dtype.size() && !found.has_object() {
            true => Ok(found.unbind()),
            false => Err(PyErr::from(invalid(format_args!("NumPy's {name} is not {dtype}")))),
        }
    })?;
    Ok(made.bind(py))
}

fn dtype_of(given: &Bound<'_, PyArrayDescr>) -> PyResult<Option<DType>> {
    for (place, known) in TYPES.iter().enumerate() {
        if given.itemsize() == known.0.size() && given.is_equiv_to(descriptor(given.py(), place)?) {
            return Ok(Some(known.0));
        }
    }
    Ok(None)
}

/// A dense, aligned array in this machine's byte order, which is kept alive.
pub(crate) struct Input<'py> {
    array: Bound<'py, PyUntypedArray>,
    dtype: DType,
    /// A copy, since another thread may reshape the array.
    shape: Vec<usize>,
}

impl<'py> Input<'py> {
    /// Takes `value` as it is if it is such an array, and otherwise has NumPy make one.
    pub(crate) fn new(name: &str, value: &Bound<'py, PyAny>) -> Result<Self> {
        if let Some(input) = Self::as_it_is(value)? {
            return Ok(input);
        }
        let refuse = |problem: String| {
            invalid(format_args!("`{name}` must be an array of numbers or bools, but {problem}"))
        };
        let numpy = value.py().import("numpy")?;
        let array = numpy
            .call_method1("asarray", (value,))
            .map_err(|error| refuse(format!("NumPy says: {error}")))?;
        let dtype = array.getattr("dtype")?;
        let is_native = dtype.getattr("isnative")?.is_truthy()?;
        let native =
            if is_native { dtype.clone() } else { dtype.call_method1("newbyteorder", ("=",))? };
        let dense = numpy.call_method1("require", (array, native, "CA"))?;
        Self::as_it_is(&dense)?.ok_or_else(|| refuse(format!("has the type {dtype}")))
    }

    fn as_it_is(value: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        let Ok(array) = value.cast::<PyUntypedArray>() else { return Ok(None) };
        let Some(dtype) = dtype_of(&array.dtype())? else { return Ok(None) };
        let input = Self { array: array.clone(), dtype, shape: array.shape().into() };
        Ok((array.is_c_contiguous() && input.start().addr().is_multiple_of(dtype.size()))
            .then_some(input))
    }

    fn start(&self) -> *const u8 {
        // SAFETY: The pointer is to a live array, and this thread has the GIL.
        unsafe {
            (*npyffi::_PyArray_GET_ITEM_DATA(self.array.as_array_ptr())).data.cast_const().cast()
        }
    }

    pub(crate) fn view(&self) -> Result<ArrayView<'_>> {
        let len = self.shape.iter().product::<usize>() * self.dtype.size();
        // SAFETY: The array is dense, and so has `len` bytes. NumPy neither frees nor resizes it while
        // `self` refers to it. As with NumPy's own functions, no other thread may write it meanwhile.
        let bytes = (len > 0).then(|| unsafe { std::slice::from_raw_parts(self.start(), len) });
        with_element!(self.dtype, T => Ok(ArrayView::new::<T>(&self.shape, bytes.map_or(&[], bytemuck::cast_slice))?))
    }
}

/// The arrays of a dictionary, by name.
pub(crate) fn inputs<'py>(feed: &Bound<'py, PyDict>) -> Result<Vec<(String, Input<'py>)>> {
    // Converting a value may run code that changes the dictionary.
    let pairs = Vec::from_iter(feed.iter()).into_iter();
    pairs
        .map(|(name, value)| {
            let name: String = name
                .extract()
                .map_err(|_| invalid(format_args!("the name {name} is not a string")))?;
            Input::new(&name, &value).map(|input| (name, input))
        })
        .collect()
}

pub(crate) fn copies(feed: &Bound<'_, PyDict>) -> Result<NamedArrays> {
    inputs(feed)?.into_iter().map(|(name, input)| Ok((name, input.view()?.to_array()?))).collect()
}

/// Owns the elements that a NumPy array shows.
#[pyclass(frozen, module = "tilegraph._native")]
struct Elements(#[allow(dead_code, reason = "it is only kept alive")] Array);

pub(crate) fn to_numpy(py: Python<'_>, mut array: Array) -> Result<Bound<'_, PyAny>> {
    let place = TYPES.iter().position(|it| it.0 == array.dtype());
    let place = place.ok_or_else(|| invalid(format_args!("NumPy has no {}", array.dtype())))?;
    let mut shape = Vec::from_iter(array.shape().iter().map(|&size| size as npy_intp));
    let (descriptor, start) = (descriptor(py, place)?.clone(), array.as_mut_bytes().as_mut_ptr());
    let owner = Bound::new(py, Elements(array))?;
    // SAFETY: `start` is on the heap, and has the dense, aligned elements of this shape and type. Only
    // `owner` has them, and never touches them; as the new array's base it outlives every view of
    // that. Each call takes over the reference that it is given, and a null result is an error.
    unsafe {
        let new = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            shape.len() as _,
            shape.as_mut_ptr(),
            null_mut(),
            start.cast(),
            npyffi::NPY_ARRAY_WRITEABLE,
            null_mut(),
        );
        let new = Bound::from_owned_ptr_or_err(py, new)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, new.as_ptr().cast(), owner.into_ptr()) {
            0 => Ok(new),
            _ => Err(PyErr::fetch(py).into()),
        }
    }
}
