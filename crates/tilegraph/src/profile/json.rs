//! A profile as a stored document.

use std::num::NonZeroU32;

use serde::Deserialize;

use super::{Contents, Profile};
use crate::{Error, Result};

pub(super) const VERSION: u32 = 2;

impl Profile {
    /// The whole profile as one line of JSON: a `version`, the `target`, `replicas`, any `samples`, and a list for each of
    /// `labels`, `findings`, `blocks`, `events`, `steps`, `variables` and `tiles`, with the fields of their types.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&self.0).expect("a profile is only numbers, text and lists")
    }

    /// Reads what [`to_json`](Self::to_json) wrote, in this release or an earlier one. Keys that
    /// it does not know are ignored, but for those of the target.
    pub fn from_json(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: NonZeroU32,
        }
        let refuse = |problem: String| Error::BadProfile { problem };
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let Header { version } = serde_json::from_str(text).map_err(|e| refuse(e.to_string()))?;
        if version.get() > VERSION {
            return Err(refuse(format!(
                "it has format version {version}, but this release reads up to {VERSION}; \
                 upgrade tilegraph"
            )));
        }
        let mut contents: Contents =
            serde_json::from_str(text).map_err(|e| refuse(e.to_string()))?;
        // In version 1 every step could use the whole machine.
        if std::mem::replace(&mut contents.version, VERSION) == 1 {
            contents.steps.iter_mut().for_each(|step| step.tiles = 0..contents.target.tiles());
        }
        match contents.first_bad_table() {
            Some(table) => Err(refuse(format!("its `{table}` do not match the rest of it"))),
            None => Ok(Self(contents)),
        }
    }
}

impl Contents {
    /// The first table that refers to a tile, event or step that does not exist.
    fn first_bad_table(&self) -> Option<&'static str> {
        let (tiles, chips) = (self.target.tiles(), self.target.chips());
        let (events, steps) = (self.events.len(), self.steps.len());
        let within = |span: &std::ops::Range<usize>| span.start <= span.end && span.end <= events;
        let steps_fit = self.steps.iter().all(|step| {
            step.tiles.end <= tiles
                && [&step.copied, &step.compute, &step.buffers]
                    .iter()
                    .all(|tally| tally.is_within(tiles))
                && [&step.inputs, &step.outputs].iter().all(|exchange| {
                    exchange.sent.is_within(tiles)
                        && exchange.received.is_within(tiles)
                        && exchange.link_sent.is_within(chips)
                        && exchange.link_received.is_within(chips)
                })
        });
        let peaks_fit = self.tiles.iter().all(|peak| peak.event.is_none_or(|at| at < events));
        let nested = self.blocks.iter().enumerate().all(|(at, block)| block.depth <= at);
        let checks = [
            ("tiles", self.tiles.len() == tiles && peaks_fit),
            ("replicas", self.replicas > 0),
            ("steps", steps_fit),
            (
                "events",
                self.events
                    .iter()
                    .all(|it| it.step < steps && it.label.is_none_or(|at| at < self.labels.len())),
            ),
            ("blocks", nested && self.blocks.iter().all(|block| within(&block.events))),
            ("findings", self.findings.iter().all(|f| f.step.is_none_or(|step| step < steps))),
            (
                "variables",
                self.variables
                    .iter()
                    .all(|v| v.bytes.is_within(tiles) && v.live.iter().all(within)),
            ),
        ];
        checks.into_iter().find(|check| !check.1).map(|check| check.0)
    }
}
