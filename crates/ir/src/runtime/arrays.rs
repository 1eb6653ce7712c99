//! Arrays with names.

use std::ops::Index;
use std::sync::Arc;

use formats::Array;
use indexmap::IndexMap;

use crate::{Error, Result};

/// Arrays by name, in order: the outputs of a run, or trained weights. Indexing panics on an
/// unknown name, where [`get`](Self::get) returns an error.
///
/// ```
/// use ir::{Array, NamedArrays};
///
/// let arrays = NamedArrays::from_iter([("x", Array::from_vec(&[2], vec![1i64, 2])?)]);
/// assert_eq!(arrays["x"].shape(), [2]);
/// let inputs: &[(&str, &Array)] = &arrays.pairs();
/// # Ok::<(), ir::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamedArrays(IndexMap<Arc<str>, Array, foldhash::fast::RandomState>);

impl NamedArrays {
    pub(crate) fn new(names: &[Arc<str>], arrays: Vec<Array>) -> Self {
        Self(names.iter().cloned().zip(arrays).collect())
    }

    /// The array with this name.
    pub fn get(&self, name: &str) -> Result<&Array> {
        self.0.get(name).ok_or_else(|| self.unknown(name))
    }

    /// Removes the array with this name, and returns it without a copy.
    pub fn take(&mut self, name: &str) -> Result<Array> {
        self.0.shift_remove(name).ok_or_else(|| self.unknown(name))
    }

    /// Every name and array. A run's outputs are in the graph's order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Array)> {
        self.0.iter().map(|(name, array)| (&**name, array))
    }

    /// The same, in the form that running, training and saving take.
    pub fn pairs(&self) -> Vec<(&str, &Array)> {
        self.iter().collect()
    }

    fn unknown(&self, name: &str) -> Error {
        Error::unknown_name("array", name, self.0.keys().map(|name| &**name))
    }
}

/// Of two arrays with one name, the later stays.
impl<N: AsRef<str>> FromIterator<(N, Array)> for NamedArrays {
    fn from_iter<I: IntoIterator<Item = (N, Array)>>(arrays: I) -> Self {
        Self(arrays.into_iter().map(|(name, array)| (name.as_ref().into(), array)).collect())
    }
}

impl Index<&str> for NamedArrays {
    type Output = Array;

    fn index(&self, name: &str) -> &Array {
        self.get(name).unwrap_or_else(|error| panic!("{error}"))
    }
}
