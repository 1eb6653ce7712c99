//! Names for errors and profiles.

use std::fmt;
use std::sync::Arc;

/// A path such as `encoder/layer0/qkv`: the [scopes](crate::Graph::scope) that were open when a
/// thing was made, and then its own name. Names need not be unique and change no result.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DebugName(Arc<str>);

impl DebugName {
    /// This path with one more part.
    pub fn join(&self, part: &str) -> Self {
        match (&*self.0, part) {
            (_, "") => self.clone(),
            ("", _) => Self(part.into()),
            (path, _) => Self(format!("{path}/{part}").into()),
        }
    }

    /// The whole path.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for DebugName {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for DebugName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for DebugName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
