//! ONNX's ways of naming dimensions and sizes.

use crate::error::require;
use crate::graph::info::Shape;
use crate::limits::MAX_LIST;
use crate::onnx::Reader;
use crate::{Error, Result, Size, Value};

/// The dimension that `axis` names among `rank`, counting from the end if it is negative.
pub(super) fn dim_of(axis: i64, rank: usize) -> Result<usize> {
    let dim = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
    dim.filter(|&dim| dim < rank)
        .ok_or_else(|| Error::invalid(format_args!("the axis {axis} is outside a rank of {rank}")))
}

/// Like [`dim_of`], for axes that must all differ.
pub(super) fn dims_of(axes: &[i64], rank: usize) -> Result<Shape> {
    let mut seen = vec![false; rank];
    let once = |&axis: &i64| {
        let dim = dim_of(axis, rank)?;
        require!(!std::mem::replace(&mut seen[dim], true), "the axes {axes:?} repeat {dim}");
        Ok(dim)
    };
    axes.iter().map(once).collect()
}

/// Numbers that cannot be negative. `what` names them.
pub(super) fn sizes_of(what: &str, numbers: &[i64]) -> Result<Shape> {
    let negative = |_| Error::invalid(format_args!("{what} cannot be negative: {numbers:?}"));
    numbers.iter().map(|&number| usize::try_from(number).map_err(negative)).collect()
}

/// Like [`sizes_of`], for numbers that may vary.
pub(super) fn not_negative(what: &str, sizes: Vec<Size>) -> Result<Vec<Size>> {
    require!(!sizes.iter().any(Size::is_negative), "{what} cannot be negative: {sizes:?}");
    Ok(sizes)
}

impl Reader<'_> {
    /// The dimension of `x` that the attribute `axis` names.
    pub(super) fn axis(&self, x: Value, default: i64) -> Result<usize> {
        dim_of(self.attribute_or("axis", default)?, self.info(x)?.rank())
    }

    /// A list that is the attribute `name` before opset `since`, and input `index` from then on.
    pub(super) fn list(
        &mut self,
        name: &str,
        since: i64,
        index: usize,
    ) -> Result<Option<Vec<i64>>> {
        if self.opset() < since {
            return Ok(self.optional_attribute::<&[i64]>(name)?.map(<[i64]>::to_vec));
        }
        // A few nodes can make a list that is far too long to hold, or to print in an error.
        let len = self.optional_input(index).map_or(0, |list| self.graph()[list].info.len());
        require!(len <= MAX_LIST, "its list `{name}` has {len} entries; the limit is {MAX_LIST}");
        self.optional_ints(index)
    }

    /// Like [`list`](Self::list), for one that must be there.
    pub(super) fn required_list(
        &mut self,
        name: &str,
        since: i64,
        index: usize,
    ) -> Result<Vec<i64>> {
        let missing = || Error::invalid(format_args!("its list `{name}` is missing"));
        self.list(name, since, index)?.ok_or_else(missing)
    }

    /// Like [`required_list`](Self::required_list), for numbers that may vary with the shapes.
    pub(super) fn size_list(&mut self, name: &str, since: i64, index: usize) -> Result<Vec<Size>> {
        let input = if self.opset() < since { None } else { self.optional_input(index) };
        match input.and_then(|list| self.graph().sizes_in(list)) {
            Some(sizes) => Ok(sizes),
            None => {
                Ok(self.required_list(name, since, index)?.into_iter().map(Size::signed).collect())
            }
        }
    }

    /// An integer attribute that is true unless it is 0, and that exists from opset `since`.
    pub(super) fn flag(&self, name: &str, since: i64, default: bool) -> Result<bool> {
        Ok(if self.opset() < since {
            default
        } else {
            self.attribute_or(name, default as i64)? != 0
        })
    }

    /// A float attribute, whose default ONNX also holds in single precision.
    pub(super) fn number(&self, name: &str, default: f32) -> Result<f64> {
        self.attribute_or(name, default).map(f64::from)
    }

    /// A string attribute, which is the first of `choices` by default.
    pub(super) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.attribute_or(name, choices[0].0)?;
        let found = choices.iter().find(|choice| choice.0 == given).map(|choice| choice.1);
        found.ok_or_else(|| {
            let (known, opset) = (Vec::from_iter(choices.iter().map(|c| c.0)), self.opset());
            Error::invalid(format_args!(
                "its attribute `{name}` is {given:?}, but at opset {opset} must be one of {known:?}"
            ))
        })
    }

    /// An input of one element, with rank 0.
    pub(super) fn optional_scalar(&mut self, index: usize) -> Result<Option<Value>> {
        let Some(value) = self.optional_input(index) else { return Ok(None) };
        let info = self.info(value)?;
        require!(info.len() == 1, "its input {index} must have one element, but is {info}");
        self.reshape(value, []).map(Some)
    }
}
