//! How many chips a program needs.

use tilegraph::{Executable, Target};

use crate::Result;

/// The search ends once this many more chips in a row have not relieved the fullest tile.
const PATIENCE: usize = 3;
const MAX_CHIPS: usize = 64;

/// The fewest chips of `target`'s kind on which no tile overflows, with what was compiled for them.
/// There may be none, as when one operator overflows a chip by itself.
///
/// `compile` is called for one count after another, and must
/// [allow overflows](tilegraph::CompileOptions::allow_out_of_memory).
pub fn fewest_chips(
    target: &Target,
    mut compile: impl FnMut(Target) -> Result<Executable>,
) -> Result<Option<Executable>> {
    let (mut least, mut in_vain) = (u64::MAX, 0);
    for chips in 1..=MAX_CHIPS {
        let executable = compile(target.clone().with_chips(chips)?)?;
        let Some(overflow) = executable.profile().overflow() else { return Ok(Some(executable)) };
        let fullest = overflow.memory.total();
        (least, in_vain) = if fullest < least { (fullest, 0) } else { (least, in_vain + 1) };
        if in_vain == PATIENCE {
            break;
        }
    }
    Ok(None)
}
