//! Which keys a causal query sees.

use kernels::internal::Band;

use super::AttentionOptions;
use super::sequences::Span;
use crate::call::Call;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(super) struct Causality {
    from_end: bool,
    /// The most keys that a query sees.
    pub(super) window: Option<usize>,
}

impl Causality {
    /// Checks the options, and gives nothing unless they are causal.
    pub(super) fn new(call: &Call, options: &AttentionOptions) -> Result<Option<Self>> {
        let &AttentionOptions { causal, causal_from_end: from_end, window, .. } = options;
        if window == Some(0) {
            let (name, parameter) = (call.name(), "the window");
            return Err(Error::BadParameter { name, parameter, value: 0.0, rule: "at least 1" });
        }
        if window.is_some() && !causal {
            let (option, needed) = ("window", "`causal`");
            return Err(Error::MissingOption { name: call.name(), option, needed });
        }
        Ok(causal.then_some(Self { from_end, window }))
    }

    /// The band of the scores of some of a sequence's queries with some of its keys.
    pub(super) fn band(self, [queries, keys]: [&Span; 2]) -> Band {
        let origin = |span: &Span| if self.from_end { span.sequence_len as isize } else { 0 };
        let [query, key] = [queries, keys].map(|it| it.in_sequence.start as isize - origin(it));
        Band::new(query - key, self.window)
    }
}
