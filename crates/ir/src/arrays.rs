//! What a run returns.

use std::ops::Index;
use std::sync::Arc;

use formats::Array;
use indexmap::IndexMap;

use crate::{Error, Result};

/// The arrays that a run returned, by name. Indexing panics on an unknown name.
#[derive(Clone, Debug)]
pub struct Outputs(IndexMap<Arc<str>, Array>);

impl Outputs {
    pub(crate) fn new(names: &[Arc<str>], arrays: Vec<Array>) -> Self {
        Self(names.iter().cloned().zip(arrays).collect())
    }

    /// The output with this name.
    pub fn get(&self, name: &str) -> Result<&Array> {
        self.0.get(name).ok_or_else(|| self.unknown(name))
    }

    /// Removes the output with this name, and returns it without a copy.
    pub fn take(&mut self, name: &str) -> Result<Array> {
        self.0.shift_remove(name).ok_or_else(|| self.unknown(name))
    }

    /// Every output, in the graph's order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Array)> {
        self.0.iter().map(|(name, array)| (&**name, array))
    }

    fn unknown(&self, name: &str) -> Error {
        Error::unknown_name("output", name, self.0.keys().map(|name| &**name))
    }
}

impl Index<&str> for Outputs {
    type Output = Array;

    fn index(&self, name: &str) -> &Array {
        self.get(name).unwrap_or_else(|error| panic!("{error}"))
    }
}
