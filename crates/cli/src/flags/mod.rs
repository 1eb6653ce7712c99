//! The flags that several commands share.

mod job;
mod lists;
mod machine;
mod model;
mod source;
mod values;

use std::fmt;

pub(crate) use job::{BitsFlags, CompilerFlags, JobFlags, Weights};
pub(crate) use lists::spread_lists;
pub(crate) use machine::{DeploymentFlags, PlanFlags, stages_short_of_batches, too_few_batches};
pub(crate) use model::{ShapeFlags, input_paths, read_inputs};
pub(crate) use source::{AnyModel, SourceFlags, TextModelFlags};
pub(crate) use values::{device_type, find_target, float_type};

/// Flags that make no sense together, whatever the files hold. The exit status is then 2.
#[derive(Debug)]
pub(crate) struct BadUsage(pub(crate) String);

impl fmt::Display for BadUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadUsage {}

/// Returns [`BadUsage`] with a formatted message unless the condition holds.
macro_rules! ensure_usage {
    ($condition:expr, $($message:tt)+) => {
        anyhow::ensure!($condition, $crate::flags::BadUsage(format!($($message)+)))
    };
}
pub(crate) use ensure_usage;

/// Leaves out of a command's help the shared flags that it has no use for.
pub(crate) fn hiding(names: &'static [&str]) -> impl FnMut(clap::Arg) -> clap::Arg {
    |flag| if names.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag }
}
